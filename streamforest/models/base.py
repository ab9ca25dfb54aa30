"""The interface between a `Model` and the learning algorithm that it wraps."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamforest.models.numerics.arrays import Float32Array, Float64Array, Int32Array
from streamforest.models.numerics.sparse import SparseRows
from streamforest.models.state import Serializable, stored
from streamforest.models.task import LabelArray, TargetRescaling

type FeatureTransform = Callable[[Float32Array], Float32Array]

UNBOUNDED = 2**62
MIN_WEIGHT, MAX_WEIGHT = 1e-12, 1e12  # Keeps the squares of weight sums within float32.


def clip_weights(weights: Float64Array | Float32Array) -> Float32Array:
    return np.minimum(np.maximum(weights, MIN_WEIGHT), MAX_WEIGHT).astype(np.float32)


@dataclass(slots=True)
class Features:
    """What a learner predicts from."""

    dense: Float32Array  # Finite, and padded to `LANES`.
    hashed: SparseRows | None = None  # Tokens, categories and ids, if the learner uses them.

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, index: Any) -> Features:
        return Features(self.dense[index], self.hashed and self.hashed.take(index))

    def with_dense(self, dense: Float32Array) -> Features:
        return Features(dense, self.hashed)


@stored("labels", "weights", "features")
class Samples(NamedTuple):
    """Transformed rows. `features` are finite and padded to `LANES`; `weights` are positive."""

    features: Float32Array
    labels: LabelArray  # See `task`.
    weights: Float32Array

    def take(self, indices: Any) -> Samples:
        return Samples(self.features[indices], self.labels[indices], self.weights[indices])


@stored("relevance", "std", "value_range")
class FeatureStatistics(NamedTuple):
    """Each transformed feature's impurity importance, standard deviation and range."""

    relevance: Float32Array
    std: Float32Array
    value_range: Float32Array


class MemoryLimits(NamedTuple):
    """What the model's memory budget allows at its current number of features and classes."""

    budget_factor: float = 1  # Below 1 if much of the budget is taken by what cannot be evicted.
    block_size: int = UNBOUNDED  # The rows that a window may hold in addition to its budget.
    chunk_size: int = UNBOUNDED  # The rows whose temporary arrays fit the budget.

    def scale_budget(self, budget: int) -> int:
        return int(budget * self.budget_factor)


class MiniBatch(NamedTuple):
    """Training samples with their context. Features added since the last batch were 0 before it."""

    samples: Samples
    n_classes: int
    n_features: int
    feature_statistics: FeatureStatistics
    suggested_window_size: int  # The number of recent rows that follow the current distribution.
    mean_weight: float  # A moving average of the sample weights.
    votes: Float32Array | None = None  # See `EncodedBatch.votes`.
    max_lookback: int = UNBOUNDED  # Older rows are known to be obsolete.
    n_fit_rows: int = 0  # The row count of the `fit` that this batch is part of, if any.
    memory: MemoryLimits = MemoryLimits()
    hashed: SparseRows | None = None  # See `Features.hashed`.

    @property
    def features(self) -> Features:
        return Features(self.samples.features, self.hashed)

    def take(self, indices: Any) -> MiniBatch:
        votes = None if self.votes is None else self.votes[indices]
        hashed = self.hashed and self.hashed.take(indices)
        return self._replace(samples=self.samples.take(indices), votes=votes, hashed=hashed)

    def scale_weights(self, factors: Float64Array) -> MiniBatch:
        """Return a copy with the weights multiplied by `factors`, whose mean should be about 1."""
        weights = clip_weights(self.samples.weights * factors)
        return self._replace(samples=self.samples._replace(weights=weights))

    def get_window_size(self, requested: int | None) -> int:
        """Return `requested`, or the suggested size for None, capped at `max_lookback`."""
        return min(requested or self.suggested_window_size, self.max_lookback)

    def get_feature_weights(self, exponent: float) -> Float32Array:
        """Return a positive weight per feature, above 1 for those of above-average relevance."""
        return (self.feature_statistics.relevance * self.n_features + 0.1) ** exponent


@dataclass
class LearnerOutput:
    probabilities: Float32Array  # [row, padded class]; in regression, the mean and 1
    cache: Any = None  # Intermediate results that `learn` can reuse.
    votes: Float32Array | None = None  # [row, vote, padded class], from an ensemble's members


class Learner(Serializable, ABC):
    """An incremental model of transformed features that stays within a memory budget.

    It holds at most `MemoryLimits.scale_budget` of its budget plus `Params.get_min_bytes`, and
    evicts before it allocates for new features or classes.
    """

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """The padded feature count and the class count; (0, 0) before training."""

    @property
    def n_votes(self) -> int:
        """The number of `LearnerOutput.votes` that it needs back with a delayed label."""
        return 0

    @property
    def window_size(self) -> int:
        """The row count of the largest window that its trees are built on."""
        return 0

    @abstractmethod
    def predict(self, features: Features) -> LearnerOutput:
        """Predict each row independently, without side effects. Requires a trained learner."""

    @abstractmethod
    def learn(self, batch: MiniBatch, output: LearnerOutput | None) -> None:
        """Train on `batch`. `output` is its prediction, if one was made since the last update."""

    def learn_without_refit(self, batch: MiniBatch, output: LearnerOutput | None) -> None:
        """Like `learn`, but a slow refit and its effects may wait for `run_deferred_refit`."""
        self.learn(batch, output)

    def run_deferred_refit(self) -> Callable[[], None] | None:
        """Run a pending refit, concurrently with `predict`. Return the function that commits it."""
        return None

    def apply_deferred_refit(self) -> None:
        if commit_refit := self.run_deferred_refit():
            commit_refit()

    @property
    def needs_refit_before_learning(self) -> bool:
        """Whether a deferred refit is pending that cannot be merged with the next batch's."""
        return False

    def fit(self, batch: MiniBatch) -> None:
        """Train on a shuffled first batch of any size."""
        self.learn(batch, None)

    def finish_fit(self) -> None:
        """End a `fit` that arrived through several `learn` calls, so all its rows count in full."""

    @abstractmethod
    def apply_rescaling(self, rescale: FeatureTransform) -> None:
        """Convert the stored samples, and what depends on them, to the new feature scale."""

    def apply_target_rescaling(self, rescale: TargetRescaling) -> None:
        """The same for the scale of the targets. Only regression calls it."""
        raise NotImplementedError(f"{type(self).__name__} does not support regression.")

    def react_to_drift(self) -> None:
        """Handle a rise in the error rate. The suggested window size has already been reset."""

    @abstractmethod
    def describe(self) -> dict[str, Any]: ...

    def find_leaves(self, features: Float32Array) -> Int32Array:
        """Return the leaf indices [row, tree] that define proximity, without side effects."""
        return np.zeros((len(features), 0), np.int32)

    def get_known_features(self, batch: MiniBatch) -> Features:
        """Return the batch's features without the newly added ones, as `predict` requires."""
        dense = np.ascontiguousarray(batch.samples.features[:, : self.shape[0]])
        return Features(dense, batch.hashed)
