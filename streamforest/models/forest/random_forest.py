"""The random forest (Breiman, 2001), with any of the six tree types."""

from typing import Any, Self

from pydantic import Field, model_validator

from streamforest.models.base import Features, Learner, LearnerOutput
from streamforest.models.forest import builder, sampling
from streamforest.models.forest.builder import ForestConfig, TrainingData, TreeType
from streamforest.models.forest.predictor import Forest
from streamforest.models.forest.windowed import (
    MAX_BATCH_TREES,
    MIN_BATCH_TREE_BYTES,
    WindowedBatchLearner,
    WindowedBatchParams,
)
from streamforest.models.numerics.arrays import Float32Array, Int32Array
from streamforest.models.numerics.parallel import ParallelExecutor
from streamforest.models.numerics.rng import derive_seed
from streamforest.models.params import MaxFeatures
from streamforest.models.state import state_path, stored
from streamforest.models.task import TASKS, get_min_samples_split


class RandomForestParams(WindowedBatchParams):
    TASKS = TASKS

    n_estimators: int = Field(
        default=100, ge=1, le=MAX_BATCH_TREES, description="The number of trees."
    )
    tree_type: TreeType = Field(
        default="best",
        description="The splitter: the `best` threshold among the candidate features; the best of "
        "one random threshold per candidate (`extra`); one random feature and threshold "
        "(`completely_random`); `best` on a random half of the features per tree (`subspace`); "
        "a count of conditions that hold (`x_of_n`); or the hyperplane midway between two class "
        "means (`oblique`).",
    )
    max_features: MaxFeatures = 0.5
    bootstrap: bool | None = Field(
        default=None,
        description="Whether each tree is trained on a bootstrap sample, which out-of-bag "
        "estimates require. By default, true for `best` and `x_of_n` trees only.",
    )

    @model_validator(mode="after")
    def _validate_budget(self) -> Self:
        if self.n_estimators * MIN_BATCH_TREE_BYTES > self.budget:
            raise ValueError(
                f"memory_mb={self.memory_mb:g} is too small for n_estimators={self.n_estimators}"
            )
        return self

    @property
    def uses_bootstrap(self) -> bool:
        return self.tree_type in ("best", "x_of_n") if self.bootstrap is None else self.bootstrap

    @property
    def trees_per_forest(self) -> int:
        return self.n_estimators

    @property
    def n_trees(self) -> int:
        return self.n_estimators

    def build_learner(self, budget: int, seed: int, executor: ParallelExecutor) -> Learner:
        return RandomForest(self, budget, seed, executor)


@stored("forest")
class RandomForest(WindowedBatchLearner):
    params: RandomForestParams

    def __init__(
        self, params: RandomForestParams, budget: int, seed: int, executor: ParallelExecutor
    ) -> None:
        super().__init__(params, budget, seed, executor)
        self.forest = Forest.create_empty()

    def draw_bags(self) -> sampling.Bags:
        """Redraw the bags of the last refit, over the rows that the window held then."""
        if self.params.uses_bootstrap:
            seed = derive_seed(self.fit_seed, 0)
            return sampling.draw_bootstrap_bags(self.params.n_estimators, self.rows_fitted, seed)
        return sampling.create_full_bags(self.params.n_estimators, self.rows_fitted)

    def fit_estimators(self, data: TrainingData, budget: int) -> bool:
        seed = derive_seed(self.fit_seed, 1)
        params, min_samples = self.params, get_min_samples_split(data.samples.labels)
        config = ForestConfig(params.tree_type, params.max_features, budget, seed, min_samples)
        self.forest = builder.build_forest(data, config, self.draw_bags(), self.executor)
        return builder.is_memory_limited(self.forest, data, config)

    def predict(self, features: Features) -> LearnerOutput:
        return LearnerOutput(self.predict_rows(features.dense))

    def predict_rows(
        self, features: Float32Array, bags: sampling.Bags | None = None
    ) -> Float32Array:
        """With `bags`, each tree votes only on its out-of-bag rows."""
        n_classes, task = self.shape[1], self.params.task
        return self.forest.predict_proba(features, n_classes, self.executor, bags, task)

    def find_leaves(self, features: Float32Array) -> Int32Array:
        return self.forest.apply(features, self.executor)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"nodes": self.forest.n_nodes}

    def validate_estimators(self) -> None:
        with state_path("forest"):
            self.forest.validate_state(*self.shape, self.params.task)
