"""k-nearest neighbors over a sliding window, with online metric learning."""

from functools import partial
from typing import Any

import numpy as np
from pydantic import Field

from streamforest.models.base import (
    UNBOUNDED,
    Features,
    FeatureTransform,
    LearnerOutput,
    MiniBatch,
    Samples,
)
from streamforest.models.knn import kernels
from streamforest.models.knn.kernels import FIRST_FEATURE, TILE_SIZE, KNNIndex, KNNResult
from streamforest.models.numerics.arrays import pad_to_lanes, resize_array
from streamforest.models.numerics.parallel import ParallelExecutor
from streamforest.models.params import Params
from streamforest.models.provisional import ProvisionalLearner, ProvisionalSample
from streamforest.models.state import check_finite, check_range, check_shape, check_state, stored
from streamforest.models.window import (
    Window,
    get_max_capacity,
    get_max_window_size,
    get_min_window_bytes,
    get_row_bytes,
)

COST_PER_QUERY = 80  # In tree traversals.
CHUNKS_PER_THREAD = 4  # Other threads join late, after they finish the other members.

INITIAL_AGE_WEIGHT_AND_EXPONENT = (0.4, 4.0)
ROWS_PER_STEP = 100
LEARNING_RATE = 0.12
WEIGHT_DECAY = 0.002


class KNNParams(Params):
    """The window size is `values_per_search` / n_features, clipped to the given range."""

    values_per_search: int = Field(ge=1, le=10**9)
    min_window: int = Field(ge=16, le=10**6)
    max_window: int = Field(ge=16, le=10**6)

    @property
    def n_trees(self) -> int:
        return 0

    def get_min_bytes(self, width: int, n_classes: int, block_size: int) -> int:
        """The tiles copy the window and round it up. Six vectors hold the metric's state."""
        window_bytes = get_min_window_bytes(2 * get_row_bytes(width), n_classes, block_size)
        return window_bytes + (TILE_SIZE + 6) * get_row_bytes(width)

    def build_learner(self, budget: int, seed: int, threads: ParallelExecutor) -> OnlineKNN:
        return OnlineKNN(self, budget, threads)


@stored(
    "budget",
    "window",
    "tiles",
    "metric",
    "log_factors",
    "gradient",
    "squared_gradient",
    "last_nonzero_rows",
    "active_features",
    "n_rows_scored",
)
class OnlineKNN(ProvisionalLearner):
    """The distance is a weighted L1 distance over the features, plus a term for a row's age.

    The weights are learned by gradient ascent on the likelihood of new labels, as in neighborhood
    components analysis, so they adapt to the features' importance and to the rate of drift.
    """

    def __init__(self, params: KNNParams, budget: int, threads: ParallelExecutor) -> None:
        self.params, self.budget, self.threads = params, budget, threads
        self.window = Window()
        self.tiles = np.zeros((0, 0, TILE_SIZE), np.float32)
        self.last_nonzero_rows = np.zeros(0, np.int32)  # By feature.
        self.active_features = np.zeros(0, np.int32)
        self.metric = np.zeros(FIRST_FEATURE, np.float32)
        self.log_factors = np.zeros(FIRST_FEATURE, np.float32)
        self.gradient = np.zeros(FIRST_FEATURE, np.float32)
        self.squared_gradient = np.zeros(FIRST_FEATURE, np.float32)
        self.n_rows_scored = 0

    @property
    def shape(self) -> tuple[int, int]:
        return self.window.shape

    def predict(self, features: Features) -> LearnerOutput:
        n_rows = len(features)
        result = KNNResult(*np.empty((2, n_rows, TILE_SIZE), np.float32))
        votes = np.zeros((n_rows, 2, pad_to_lanes(self.window.n_classes)), np.float32)
        task = partial(kernels.predict_votes, self.get_index(), features.dense, result, votes)
        self.threads.run_chunks(task, n_rows, n_rows * COST_PER_QUERY, CHUNKS_PER_THREAD)
        return LearnerOutput(votes[:, kernels.KRIGING_VOTE], result, votes)

    @property
    def provisional_capacity(self) -> int:
        return min(ROWS_PER_STEP, get_max_window_size(self.budget // 2, self.window.width) // 4)

    def add_provisional_sample(self, sample: ProvisionalSample) -> None:
        labels, weights = np.array([sample.label], np.int32), np.array([sample.weight], np.float32)
        samples = Samples(sample.features, labels, weights)
        self.window.append(samples, self.window.n_classes, UNBOUNDED)
        self._fill_tiles(self.window.end - 1)

    def rollback_provisional(self, n_samples: int) -> None:
        self.window.remove_newest(n_samples)

    def learn(self, batch: MiniBatch, output: LearnerOutput | None) -> None:
        params, window = self.params, self.window
        has_stepped = len(window) > 0 and self._learn_metric(batch, output)
        first_changed_row = 0 if window.compact(window.start) else window.end
        size = params.values_per_search // max(1, batch.n_features)
        size = batch.get_window_size(min(max(size, params.min_window), params.max_window))
        # The tiles take the other half of the budget.
        budget = batch.memory.scale_budget(self.budget) // 2
        max_size = get_max_window_size(budget, batch.samples.features.shape[1])
        max_capacity = get_max_capacity(max_size, batch.memory.block_size)
        if not window.append(batch.samples, batch.n_classes, min(size, max_size), max_capacity):
            first_changed_row = 0
        if has_stepped or len(self.metric) != FIRST_FEATURE + window.width:
            self._update_metric(batch)
        self._fill_tiles(first_changed_row)

    def apply_rescaling(self, transform: FeatureTransform) -> None:
        self.window.apply_rescaling(transform)
        self._fill_tiles(0)

    def describe(self) -> dict[str, Any]:
        return {"window_rows": len(self.window)}

    def validate_state(self) -> None:
        width, end, capacity = self.window.width, self.window.end, self.window.capacity
        for name in ("metric", "log_factors", "gradient", "squared_gradient"):
            check_shape(name, getattr(self, name), (FIRST_FEATURE + width,))
            check_finite(name, getattr(self, name))
        n_tiles = len(self.tiles)
        check_shape("tiles", self.tiles, (n_tiles, width, TILE_SIZE))
        check_finite("tiles", self.tiles)
        check_state(n_tiles * TILE_SIZE >= end, f"tiles for {end} rows", n_tiles=n_tiles)
        check_shape("last_nonzero_rows", self.last_nonzero_rows, (width,))
        check_range("active_features", self.active_features, width)
        check_state(capacity < 2**24, "row indices that fit a float32", capacity=capacity)

    def get_index(self) -> KNNIndex:
        samples, start, end = self.window.samples, self.window.start, self.window.end
        return KNNIndex(samples, start, end, self.tiles, self.active_features, self.metric)

    def _fill_tiles(self, first_row: int) -> None:
        window, n_tiles = self.window, -(-self.window.capacity // TILE_SIZE)
        self.tiles = resize_array(self.tiles, n_tiles, window.width, TILE_SIZE)
        last_rows = self.last_nonzero_rows = resize_array(self.last_nonzero_rows, window.width)
        if not first_row:
            last_rows[:] = -1
        kernels.fill_tiles(self.tiles, last_rows, window.samples.features, first_row, window.end)
        self.active_features = (last_rows >= window.start).nonzero()[0].astype(np.int32)

    def _learn_metric(self, batch: MiniBatch, output: LearnerOutput | None) -> bool:
        """Accumulate the gradient, and return whether any optimizer step was taken."""
        result = (output or self.predict(self.get_known_features(batch))).cache
        index, start, n_rows = self.get_index(), 0, len(batch.samples.labels)
        n_previous_steps = self.n_rows_scored // ROWS_PER_STEP
        while start < n_rows:
            stop = min(n_rows, start + ROWS_PER_STEP - self.n_rows_scored % ROWS_PER_STEP)
            kernels.add_gradient(index, batch.samples, result, start, stop, self.gradient)
            self.n_rows_scored += stop - start
            start = stop
            if self.n_rows_scored % ROWS_PER_STEP == 0:
                self._apply_gradient()
        return self.n_rows_scored // ROWS_PER_STEP > n_previous_steps

    def _apply_gradient(self) -> None:
        """RMSProp, damped by the overall RMS so that entries with little evidence move less."""
        alpha = max(0.05, ROWS_PER_STEP / self.n_rows_scored)
        self.squared_gradient += alpha * (self.gradient**2 - self.squared_gradient)
        scale = np.sqrt(self.squared_gradient) + 0.3 * np.sqrt(self.squared_gradient.mean()) + 1e-6
        self.log_factors += LEARNING_RATE * self.gradient / scale - WEIGHT_DECAY * self.log_factors
        self.log_factors.clip(-8, 8, out=self.log_factors)
        self.gradient[:] = 0

    def _update_metric(self, batch: MiniBatch) -> None:
        size = FIRST_FEATURE + self.window.width
        self.log_factors = resize_array(self.log_factors, size)
        self.gradient = resize_array(self.gradient, size)
        self.squared_gradient = resize_array(self.squared_gradient, size)
        initial = (INITIAL_AGE_WEIGHT_AND_EXPONENT, batch.get_feature_weights(0.2))
        self.metric = np.concatenate(initial, dtype=np.float32) * np.exp(self.log_factors)
