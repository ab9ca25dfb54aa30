"""Provisional updates: a sample counts in predictions at once, and is learned later in a block."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from streamforest.models.base import Learner
from streamforest.models.numerics.arrays import Float32Array
from streamforest.models.task import Label


class ProvisionalSample(NamedTuple):
    position: int  # The number of provisional samples before it.
    features: Float32Array  # [1, feature]
    label: Label
    weight: float
    votes: Float32Array  # [1, vote, class], from its prediction


class ProvisionalLearner(Learner, ABC):
    """A learner that can add a sample far more cheaply than it learns a block of one."""

    @property
    @abstractmethod
    def provisional_capacity(self) -> int | None:
        """How many samples it can add now. None for an ensemble that cannot add any."""

    @abstractmethod
    def add_provisional_sample(self, sample: ProvisionalSample) -> None: ...

    @abstractmethod
    def rollback_provisional(self, n_samples: int) -> None:
        """Remove the provisional samples. Required before any other change, and before storing."""
