"""A batch algorithm on a stream: it is periodically refitted to a sliding window of rows."""

import copy
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from pydantic import Field

from streamforest.models.base import FeatureTransform, Learner, LearnerOutput, MiniBatch
from streamforest.models.forest.builder import TrainingData, get_min_tree_bytes
from streamforest.models.numerics.parallel import ParallelExecutor
from streamforest.models.numerics.rng import derive_seed
from streamforest.models.params import Params, WindowSize
from streamforest.models.state import check_state, stored
from streamforest.models.task import TargetRescaling
from streamforest.models.window import (
    MIN_WINDOW_SIZE,
    Window,
    get_max_capacity,
    get_max_window_size,
    get_min_window_bytes,
    get_row_bytes,
)

DEFAULT_WINDOW_SIZE = 5000
WINDOW_BUDGET_FRACTION = 0.3  # The rest is for trees.
MIN_BATCH_TREE_BYTES = 1000
MAX_BATCH_TREES = 10_000  # In a random forest, or in one layer of a cascade.


class WindowedBatchParams(Params):
    RELEVANCE_TREES = 4  # Splitters select their own features, so a rough estimate suffices.

    window: WindowSize = Field(
        default=None,
        description="The number of most recent rows used in a refit, memory permitting. By "
        "default up to 5,000, or the number passed to `fit`, and fewer during concept drift.",
    )
    refit_after: float = Field(
        default=0.25,
        gt=0,
        le=100,
        description="The number of new rows that triggers a refit, as a fraction of the rows in "
        "the last fit. A new class triggers one immediately.",
    )

    @property
    @abstractmethod
    def trees_per_forest(self) -> int: ...

    @property
    def min_tree_count(self) -> int:
        return self.trees_per_forest

    def get_min_bytes(self, width: int, n_classes: int, block_size: int) -> int:
        window_bytes = get_min_window_bytes(get_row_bytes(width), n_classes, block_size)
        return window_bytes + self.min_tree_count * get_min_tree_bytes(n_classes)

    def get_refit_row_bytes(self, n_classes: int) -> int:
        """The budget that a refit needs for each row's temporary arrays. A bag takes one byte."""
        return self.trees_per_forest


@stored(
    "budget",
    "seed",
    "window",
    "n_fits",
    "rows_fitted",
    "rows_until_refit",
    "default_window_size",
    "is_memory_limited",
    "n_features",
)
class WindowedBatchLearner(Learner):
    """Between refits, new rows are only appended to the window."""

    def __init__(
        self, params: WindowedBatchParams, budget: int, seed: int, executor: ParallelExecutor
    ) -> None:
        self.params, self.budget, self.seed, self.executor = params, budget, seed, executor
        self.max_budget = budget  # `budget` follows `MemoryLimits`, for the next refit.
        self.window = Window(params.task)
        self.default_window_size = DEFAULT_WINDOW_SIZE
        self.n_features = 0
        self.n_fits = 0
        self.rows_fitted = 0  # 0 until the trees match the current feature scaling.
        self.rows_until_refit = 0.0
        self.is_memory_limited = False

    @abstractmethod
    def fit_estimators(self, data: TrainingData, budget: int) -> bool:
        """Fit from scratch, and return whether `budget` truncated any estimator.

        Readers may be using the previous estimators, so replace them and never mutate them.
        """

    @abstractmethod
    def validate_estimators(self) -> None:
        """Raise `InvalidStateError` unless the fitted estimators are compatible with `shape`."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.window.shape

    @property
    def window_size(self) -> int:
        return len(self.window)

    @property
    def fit_seed(self) -> int:
        return derive_seed(self.seed, self.n_fits)

    def learn(self, batch: MiniBatch, output: LearnerOutput | None) -> None:
        self.learn_without_refit(batch, output)
        if not self.rows_until_refit:
            self._refit()

    def learn_without_refit(self, batch: MiniBatch, output: LearnerOutput | None) -> None:
        has_new_shape = self.shape != (batch.samples.features.shape[1], batch.n_classes)
        self.default_window_size = max(self.default_window_size, batch.n_fit_rows)
        self._append_to_window(batch, batch.get_window_size(self.params.window))
        self.rows_until_refit = max(0.0, self.rows_until_refit - len(batch.samples.labels))
        if not self.rows_fitted:
            self._refit()
        elif has_new_shape or 2 * len(self.window) < self.rows_fitted:
            self.rows_until_refit = 0.0

    def run_deferred_refit(self) -> Callable[[], None] | None:
        if self.rows_until_refit or not self.rows_fitted:
            return None
        refitted = copy.copy(self)
        refitted._refit()
        return lambda: vars(self).update(vars(refitted))

    def fit(self, batch: MiniBatch) -> None:
        self.default_window_size = max(DEFAULT_WINDOW_SIZE, len(batch.samples.labels))
        requested_size = min(
            self.params.window or self.default_window_size, len(batch.samples.labels)
        )
        self._append_to_window(batch, requested_size)
        self.window.shrink_to_fit()
        self._refit()
        self.is_memory_limited |= len(self.window) < requested_size

    def finish_fit(self) -> None:
        if self.rows_until_refit < self.params.refit_after * self.rows_fitted:
            was_memory_limited = self.is_memory_limited
            self._refit()
            self.is_memory_limited |= was_memory_limited

    def apply_rescaling(self, transform: FeatureTransform) -> None:
        self.window.apply_rescaling(transform)
        self.rows_fitted = 0

    def apply_target_rescaling(self, rescale: TargetRescaling) -> None:
        self.window.apply_target_rescaling(rescale)
        self.rows_fitted = 0

    def react_to_drift(self) -> None:
        self.rows_until_refit = 0.0

    def describe(self) -> dict[str, Any]:
        return {
            "window_rows": len(self.window),
            "fits": self.n_fits,
            "short_of_memory": self.is_memory_limited,
        }

    def validate_state(self) -> None:
        width, size, min_size = self.window.width, self.default_window_size, DEFAULT_WINDOW_SIZE
        check_state(self.n_features <= width, f"at most {width}", n_features=self.n_features)
        check_state(size >= min_size, f"at least {min_size}", default_window_size=size)
        if len(self.window):
            self.validate_estimators()

    def _append_to_window(self, batch: MiniBatch, requested_size: int) -> None:
        params, width = self.params, batch.samples.features.shape[1]
        self.budget = batch.memory.scale_budget(self.max_budget)
        max_size = get_max_window_size(int(self.budget * WINDOW_BUDGET_FRACTION), width)
        max_refit_size = self.max_budget // params.get_refit_row_bytes(batch.n_classes)
        size = min(
            requested_size,
            params.window or self.default_window_size,
            max_size,
            max(MIN_WINDOW_SIZE, max_refit_size),
        )
        max_capacity = get_max_capacity(max_size, batch.memory.block_size)
        self.window.append(batch.samples, batch.n_classes, size, max_capacity)
        self.window.compact(self.window.start)
        self.n_features = batch.n_features

    def _refit(self) -> None:
        self.n_fits += 1
        self.rows_fitted = len(self.window)
        self.rows_until_refit = self.params.refit_after * self.rows_fitted
        feature_indices = np.arange(self.n_features, dtype=np.int32)
        data = TrainingData(self.window.get_samples(), self.window.n_classes, feature_indices)
        budget = int(self.budget * (1 - WINDOW_BUDGET_FRACTION))
        self.is_memory_limited = self.fit_estimators(data, budget)
