"""Boosted trees on a stream: refitted to a long window, and extended on the newest rows between."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from pydantic import Field

from streamforest.models.base import Features, FeatureTransform, LearnerOutput, MiniBatch, Samples
from streamforest.models.boosting.binning import MAX_FEATURES, bin_rows
from streamforest.models.boosting.rounds import (
    BoostingConfig,
    TreeSequence,
    boost_trees,
    sum_leaf_values,
)
from streamforest.models.forest.builder import TrainingData
from streamforest.models.forest.windowed import (
    WINDOW_BUDGET_FRACTION,
    WindowedBatchLearner,
    WindowedBatchParams,
)
from streamforest.models.numerics.arrays import LANES, Float32Array, Int32Array
from streamforest.models.numerics.parallel import ParallelExecutor
from streamforest.models.numerics.rng import create_generators
from streamforest.models.state import check_finite, check_range, check_shape, state_path, stored
from streamforest.models.task import MEAN, TOTAL_WEIGHT, TargetRescaling
from streamforest.models.tree.nodes import compute_leaves
from streamforest.models.weights import clip_largest_weights

UPDATED_VOTE, REFITTED_VOTE = range(2)

REFIT_CONFIG = BoostingConfig(
    learning_rate=0.25, l2_penalty=8.0, half_age=5000.0, sampling_rate=0.5
)
UPDATE_CONFIG = BoostingConfig(
    learning_rate=0.4, l2_penalty=60.0, half_age=200.0, sampling_rate=1.0
)
UPDATE_INTERVAL = 100  # In rows.
UPDATE_WINDOW_SIZE = 1000
MAX_TREES_PER_UPDATE = 30
FIT_ROUND_FACTOR = 4  # At the end of a `fit`: this many times the trees, and smaller steps.
BYTES_PER_FEATURE = 12_000  # The temporary histograms of one binned feature.
MIN_FEATURES = 8


class BoostedTreesParams(WindowedBatchParams):
    TASKS = ("regression",)

    n_estimators: int = Field(ge=1, le=2000)  # In a refit.
    n_leaves: int = Field(ge=2, le=256)
    update_rate: float = Field(gt=0, le=1)  # The trees added per new row, between refits.

    @property
    def trees_per_forest(self) -> int:
        return self.n_estimators

    @property
    def n_trees(self) -> int:
        return self.n_estimators

    @property
    def min_tree_count(self) -> int:
        return 0

    def get_min_bytes(self, width: int, n_classes: int, block_size: int) -> int:
        own_bytes = TreeSequence.get_tree_bytes(self.n_leaves) + 4 * (width + block_size + 4)
        return own_bytes + super().get_min_bytes(width, n_classes, block_size)

    def get_refit_row_bytes(self, n_classes: int) -> int:
        return 32

    def build_learner(self, budget: int, seed: int, executor: ParallelExecutor) -> BoostedTrees:
        return BoostedTrees(self, budget, seed, executor)


@stored("trees", "updates", "intercept", "recent_scores", "ranked_features", "rows_since_update")
class BoostedTrees(WindowedBatchLearner):
    """Updates follow drift but add variance, so it votes both with and without them."""

    params: BoostedTreesParams

    def __init__(
        self, params: BoostedTreesParams, budget: int, seed: int, executor: ParallelExecutor
    ) -> None:
        super().__init__(params, budget, seed, executor)
        self.trees = self.updates = TreeSequence.allocate(0, params.n_leaves)
        self.intercept = np.zeros(1, np.float32)
        self.recent_scores = np.zeros(0, np.float32)  # All trees' sum, for the newest window rows.
        self.ranked_features = np.zeros(0, np.int32)
        self.rows_since_update = 0

    def predict(self, features: Features) -> LearnerOutput:
        refitted = sum_leaf_values(self.trees, features.dense)
        scores = refitted + sum_leaf_values(self.updates, features.dense)
        votes = np.zeros((len(scores), 2, LANES), np.float32)
        votes[:, UPDATED_VOTE, MEAN] = scores + self.intercept
        votes[:, REFITTED_VOTE, MEAN] = refitted + self.intercept
        votes[:, :, TOTAL_WEIGHT] = 1
        return LearnerOutput(votes[:, UPDATED_VOTE], scores, votes)

    def find_leaves(self, features: Float32Array) -> Int32Array:
        return compute_leaves(self.trees.nodes, features)

    def learn(self, batch: MiniBatch, output: LearnerOutput | None) -> None:
        self.learn_without_refit(batch, output)
        self.apply_deferred_refit()

    def learn_without_refit(self, batch: MiniBatch, output: LearnerOutput | None) -> None:
        relevance = batch.feature_statistics.relevance[: batch.n_features]
        self.ranked_features = np.argsort(-relevance, kind="stable").astype(np.int32)
        n_fits, self.rows_since_update = (
            self.n_fits,
            self.rows_since_update + len(batch.samples.labels),
        )
        super().learn_without_refit(batch, output)
        if self.n_fits == n_fits:
            scores = (output or self.predict(batch.features)).cache
            n_kept = min(UPDATE_WINDOW_SIZE, len(self.window))
            self.recent_scores = np.concatenate([self.recent_scores, scores])[-n_kept:]

    def run_deferred_refit(self) -> Callable[[], None] | None:
        if not (self.rows_fitted and self.rows_until_refit):
            return super().run_deferred_refit()
        if self.rows_since_update < UPDATE_INTERVAL:
            return None
        updated = copy.copy(self)
        updated._add_trees()
        return lambda: vars(self).update(vars(updated))

    def fit_estimators(self, data: TrainingData, budget: int) -> bool:
        return self._replace_trees(self.params.n_estimators, REFIT_CONFIG)

    def finish_fit(self) -> None:
        """The rows were shuffled, so none is newer than another."""
        config = REFIT_CONFIG._replace(learning_rate=REFIT_CONFIG.learning_rate / 2, half_age=1e12)
        self._replace_trees(FIT_ROUND_FACTOR * self.params.n_estimators, config)

    def apply_rescaling(self, transform: FeatureTransform) -> None:
        """Refit at once, since an ensemble predicts the next batch before learning it."""
        self.window.apply_rescaling(transform)
        self._refit()

    def apply_target_rescaling(self, rescale: TargetRescaling) -> None:
        self.window.apply_target_rescaling(rescale)
        self._refit()

    def react_to_drift(self) -> None:
        """Updates adapt sooner than a refit, whose window has few rows from after the drift."""

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"trees": len(self.trees.nodes) + len(self.updates.nodes)}

    def validate_estimators(self) -> None:
        for name in ("trees", "updates"):
            with state_path(name):
                getattr(self, name).validate_state(self.window.width, self.params.n_leaves)
        check_range("number of trees", len(self.trees.nodes), np.inf, start=1)
        check_shape("intercept", self.intercept, (1,))
        check_finite("intercept", self.intercept)
        check_range("length of recent_scores", len(self.recent_scores), len(self.window) + 1, 1)
        check_finite("recent_scores", self.recent_scores)
        check_range("ranked_features", self.ranked_features, self.window.width)

    @property
    def _max_trees(self) -> int:
        budget = int(self.budget * (1 - WINDOW_BUDGET_FRACTION)) - 4 * len(self.window)
        return max(1, budget // TreeSequence.get_tree_bytes(self.params.n_leaves))

    def _replace_trees(self, n_trees: int, config: BoostingConfig) -> bool:
        """Return whether the budget reduced `n_trees`. Half of it is left for updates."""
        n_affordable, scores = -(-self._max_trees // 2), np.zeros(len(self.window), np.float32)
        self.updates = TreeSequence.allocate(0, self.params.n_leaves)
        self.trees = self._boost_trees(min(n_trees, n_affordable), scores, config)
        return n_affordable < n_trees

    def _add_trees(self) -> None:
        n_trees = min(round(self.params.update_rate * self.rows_since_update), MAX_TREES_PER_UPDATE)
        if len(self.trees.nodes) + len(self.updates.nodes) + n_trees > self._max_trees:
            self._refit()
            return
        config = UPDATE_CONFIG._replace(
            half_age=max(UPDATE_CONFIG.half_age, 1.0 * self.rows_since_update)
        )
        self.updates = self.updates.concatenate(
            self._boost_trees(n_trees, self.recent_scores, config)
        )

    def _boost_trees(
        self, n_trees: int, scores: Float32Array, config: BoostingConfig
    ) -> TreeSequence:
        """Continue from `scores`, which are those of the window's newest rows."""
        features, targets, weights = self.window.get_samples().take(slice(-len(scores), None))
        weights = clip_largest_weights(weights)
        samples = Samples(features, targets - scores, weights / weights.mean())
        max_features = min(max(self.budget // BYTES_PER_FEATURE, MIN_FEATURES), MAX_FEATURES)
        binned = bin_rows(features, self.ranked_features, max_features)
        trees = TreeSequence.allocate(n_trees, self.params.n_leaves)
        [rng] = create_generators(self.fit_seed + len(self.updates.nodes), 1)
        self.intercept = np.array([boost_trees(trees, samples, binned, config, rng)], np.float32)
        self.recent_scores = (targets - samples.labels)[-UPDATE_WINDOW_SIZE:].copy()
        self.rows_since_update = 0
        return trees
