"""The base class of the non-forest estimators that are stacked with gcForest's forests.

Additional forests add little, because their errors are correlated. Other model families make
their errors on different rows.
"""

from abc import ABC, abstractmethod
from typing import ClassVar

from streamforest.models.forest.builder import TrainingData
from streamforest.models.numerics.arrays import Float32Array
from streamforest.models.numerics.parallel import ParallelExecutor
from streamforest.models.state import Serializable, stored


@stored("is_memory_limited")
class AuxiliaryEstimator(Serializable, ABC):
    """Probabilities are indexed by row and padded class. Sample weights must have mean 1."""

    NAME: ClassVar[str]

    def __init__(self, executor: ParallelExecutor) -> None:
        self.executor = executor
        self.is_memory_limited = False

    @abstractmethod
    def fit(self, data: TrainingData, budget: int, seed: int) -> Float32Array:
        """Fit within `budget` bytes, and return out-of-fold probabilities."""

    @abstractmethod
    def predict_proba(self, features: Float32Array, n_classes: int) -> Float32Array: ...

    @abstractmethod
    def validate_fit(self, width: int, n_classes: int) -> None:
        """Raise `InvalidStateError` unless the fitted arrays match `width` and `n_classes`."""
