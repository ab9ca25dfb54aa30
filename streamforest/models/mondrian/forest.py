"""The Mondrian forest, and the process parameters that it shares with the deep forest."""

from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from streamforest.models.base import Features, FeatureTransform, Learner, LearnerOutput, MiniBatch
from streamforest.models.mondrian.tree import MondrianProcess
from streamforest.models.mondrian.tree_ensemble import MemoryBudget, MondrianTreeEnsemble
from streamforest.models.numerics.arrays import Float32Array, Int32Array
from streamforest.models.numerics.parallel import ParallelExecutor
from streamforest.models.params import PresetParams, WindowSize
from streamforest.models.state import stored
from streamforest.models.task import TASKS, TargetRescaling
from streamforest.models.tree.nodes import compute_leaves

MIN_RELEVANCE = 0.02
"""A fraction of the mean. It keeps all side lengths positive, so distinct rows stay separable."""

Gamma = Annotated[
    float,
    Field(
        ge=1e-9,
        le=1e9,
        description="The decay rate of smoothing toward the parent node, per feature.",
    ),
]


class MondrianProcessParams(PresetParams):
    PAPER: ClassVar[dict[str, Any]] = {
        "scaling": "range",
        "gamma": 10,
        "window": 10**9,
        "memory_mb": 8000,
    }

    window: WindowSize = Field(
        default=None,
        description="The sliding window size. Trees cover one to two windows, within the memory "
        "budget. By default it grows while the stream is stationary and shrinks under drift.",
    )
    scaling: Literal["relevance", "spread", "range"] = Field(
        default="relevance",
        description="How features are scaled: by learned importance divided by spread "
        "(`relevance`), to equal spread (`spread`), or to [0, 1] (`range`).",
    )
    lifetime: float | None = Field(
        default=None, ge=1e-9, le=1e30, description="The maximum split time. Unlimited by default."
    )
    gamma: Gamma = 0.3

    @property
    def scales_by_range(self) -> bool:
        return self.scaling == "range"

    def build_process(self, batch: MiniBatch, relevance_power: float = 1.0) -> MondrianProcess:
        """Scale the features so that the root's box has a mean side length of about 1."""
        relevance, deviations, ranges = batch.feature_statistics
        n_features = max(1, batch.n_features)
        # The range alone is sensitive to one outlier; the deviation alone inflates rare indicators.
        spreads = ranges if self.scaling == "range" else np.sqrt(4 * deviations * ranges)
        scales = 1 / np.where(spreads > 1e-3, spreads, 1)
        if self.scaling == "relevance":
            weights = (relevance * n_features + MIN_RELEVANCE) ** relevance_power
            scales *= weights * (n_features / weights[:n_features].sum())
        lifetime, gamma = self.lifetime or np.inf, float(self.gamma * n_features)
        return MondrianProcess(scales.astype(np.float32), lifetime, gamma, table_weight=1.0)


class MondrianParams(MondrianProcessParams):
    TASKS = TASKS

    n_estimators: int = Field(default=10, ge=1, le=5000, description="The number of trees.")
    gamma: Gamma = 1

    @property
    def n_trees(self) -> int:
        return self.n_estimators

    def get_min_bytes(self, width: int, n_classes: int, block_size: int) -> int:
        return MemoryBudget(0, self.n_estimators, width, n_classes).get_min_bytes(block_size)

    def build_learner(self, budget: int, seed: int, threads: ParallelExecutor) -> Learner:
        return MondrianForest(self, budget, seed, threads)


@stored("ensemble")
class MondrianForest(Learner):
    """Online trees whose splits are random and independent of the labels."""

    def __init__(
        self, params: MondrianParams, budget: int, seed: int, threads: ParallelExecutor
    ) -> None:
        self.params, self.budget = params, budget
        self.ensemble = MondrianTreeEnsemble(
            params.n_estimators, budget, seed, threads, params.task
        )

    @property
    def shape(self) -> tuple[int, int]:
        return self.ensemble.window.shape

    @property
    def window_size(self) -> int:
        return len(self.ensemble.window)

    def find_leaves(self, features: Float32Array) -> Int32Array:
        return compute_leaves(self.ensemble.trees.nodes, features)

    def predict(self, features: Features) -> LearnerOutput:
        return LearnerOutput(self.ensemble.predict(features.dense)[:, 0])

    def learn(self, batch: MiniBatch, output: LearnerOutput | None) -> None:
        process = self.params.build_process(batch)
        self.ensemble.budget = batch.memory.scale_budget(self.budget)
        self.ensemble.learn(batch, process, batch.get_window_size(self.params.window))

    def apply_rescaling(self, transform: FeatureTransform) -> None:
        self.ensemble.apply_rescaling(transform)

    def apply_target_rescaling(self, rescale: TargetRescaling) -> None:
        self.ensemble.apply_target_rescaling(rescale)

    def describe(self) -> dict[str, Any]:
        return self.ensemble.describe()

    def validate_state(self) -> None:
        self.ensemble.check_tree_count(self.params.n_estimators)
