"""The kind `linear`: a linear model of tokens, categories, ids, binned numbers and crosses."""

from typing import Any, ClassVar

import numpy as np

from streamforest.models.base import Features, FeatureTransform, Learner, LearnerOutput, MiniBatch
from streamforest.models.linear.model import SparseLinearModel
from streamforest.models.numerics.arrays import Float32Array, Int32Array
from streamforest.models.numerics.parallel import ParallelExecutor
from streamforest.models.numerics.sparse import SparseRows
from streamforest.models.params import Params
from streamforest.models.state import check_finite, stored
from streamforest.models.task import TASKS, TargetRescaling, Task

MIN_FIT_UPDATES, MAX_FIT_PASSES = 1000, 10
MAX_WINDOW_SIZE = 5000  # The rows that are kept for inspection. The model itself keeps none.
N_GRIDS, GRID_AXES, GRID_CELLS = 32, 3, 8
GROUP_BYTES_PER_FEATURE = 100


class LinearParams(Params):
    TASKS = TASKS
    RELEVANCE_TREES: ClassVar[int] = 16

    @property
    def n_trees(self) -> int:
        return 0

    @property
    def uses_hashed_features(self) -> bool:
        return True

    def get_min_bytes(self, width: int, n_classes: int, block_size: int) -> int:
        return SparseLinearModel.get_min_bytes(n_classes) + GROUP_BYTES_PER_FEATURE * (width + 32)

    def build_learner(self, budget: int, seed: int, threads: ParallelExecutor) -> LinearLearner:
        return LinearLearner(budget, seed, self.task)


@stored("budget", "seed", "model", "feature_weights")
class LinearLearner(Learner):
    def __init__(self, budget: int, seed: int, task: Task) -> None:
        self.budget, self.seed, self.task = budget, seed, task
        self.model = SparseLinearModel()
        self.feature_weights = np.zeros(0, np.float32)  # Of the dense features, for `find_leaves`.

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.feature_weights), self.model.n_classes

    @property
    def window_size(self) -> int:
        return min(self.model.n_rows_seen, MAX_WINDOW_SIZE)

    def predict(self, features: Features) -> LearnerOutput:
        return LearnerOutput(self.model.predict_proba(_get_hashed(features), self.task))

    def learn(self, batch: MiniBatch, output: LearnerOutput | None) -> None:
        self.feature_weights = batch.feature_statistics.relevance
        _, labels, weights = batch.samples
        budget, rows = batch.memory.scale_budget(self.budget), _get_hashed(batch.features)
        self.model.learn(rows, labels, weights / batch.mean_weight, batch.n_classes, budget)

    def fit(self, batch: MiniBatch) -> None:
        """One pass over a small batch would leave the weights near their prior."""
        for _ in range(max(1, min(MAX_FIT_PASSES, MIN_FIT_UPDATES // len(batch.samples.labels)))):
            self.learn(batch, None)

    def apply_rescaling(self, transform: FeatureTransform) -> None:
        """A bin's key includes its scale, so a rescaled feature gets new weights."""

    def apply_target_rescaling(self, rescale: TargetRescaling) -> None:
        self.model.apply_target_rescaling(rescale)

    def react_to_drift(self) -> None:
        self.model.react_to_drift()

    def describe(self) -> dict[str, Any]:
        return {"hashed_features": self.model.n_features}

    def find_leaves(self, features: Float32Array) -> Int32Array:
        """Without trees, proximity is that of grids on random projections (Datar et al., 2004)."""
        generator = np.random.default_rng(self.seed)
        axes = generator.normal(size=(len(self.feature_weights), N_GRIDS * GRID_AXES))
        offsets = generator.random(N_GRIDS * GRID_AXES)
        cells = (features * np.sqrt(self.feature_weights)) @ axes * 2 + offsets
        digits = np.floor(cells).reshape(-1, N_GRIDS, GRID_AXES) % GRID_CELLS
        return np.asarray(digits @ GRID_CELLS ** np.arange(GRID_AXES), np.int32)

    def validate_state(self) -> None:
        check_finite("feature_weights", self.feature_weights)


def _get_hashed(features: Features) -> SparseRows:
    assert features.hashed is not None, "LinearParams.uses_hashed_features requests them"
    return features.hashed
