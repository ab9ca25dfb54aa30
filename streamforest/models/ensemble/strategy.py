"""The base class of combination strategies, and the scoring of the members' votes."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np

from streamforest.models.base import Features, FeatureTransform, MiniBatch
from streamforest.models.ensemble.members import MemberPredictions, Members
from streamforest.models.numerics.arrays import BoolArray, Float32Array, Float64Array, Int32Array
from streamforest.models.numerics.jit import kernel
from streamforest.models.provisional import ProvisionalSample
from streamforest.models.state import Serializable
from streamforest.models.task import TargetRescaling

DECAY_SPAN = 2000  # In rows.


def apply_decay(sums: Float64Array, n_rows: int) -> Float64Array:
    """Discount running sums for `n_rows` new rows."""
    return sums * (DECAY_SPAN / (DECAY_SPAN + n_rows))


class MemberScores(NamedTuple):
    confidence: Float32Array  # [row, vote]: the top probability, or 0 without a prediction
    is_correct: BoolArray  # [row, vote]

    @property
    def has_prediction(self) -> BoolArray:
        return self.confidence > 0


@kernel
def score_votes(
    votes: Float32Array, labels: Int32Array, n_votes: int, n_classes: int
) -> MemberScores:
    confidence = np.zeros((len(labels), n_votes), np.float32)
    is_correct = np.zeros((len(labels), n_votes), np.bool_)
    for row, true_label in enumerate(labels):
        for vote in range(n_votes):
            predicted, highest = -1, np.float32(0)
            for label in range(n_classes):
                value = votes[row, vote, label]
                predicted, highest = (label, value) if value > highest else (predicted, highest)
            confidence[row, vote], is_correct[row, vote] = highest, predicted == true_label
    return MemberScores(confidence, is_correct)


class CombinationStrategy(Serializable, ABC):
    """Decides which members predict a row, how their votes combine, and what each is trained on.

    It learns only from out-of-sample votes. Methods without a docstring mirror `Learner`'s.
    """

    n_context_features = 0  # Entries that it adds to the vote axis.
    uses_votes_as_features: ClassVar[bool] = False

    def __init__(self, members: Members) -> None:
        self.members = members  # Stored by the ensemble.

    @abstractmethod
    def predict_proba(self, features: Features, predictions: MemberPredictions) -> Float32Array:
        """Fill in the required votes, and return probabilities by row and class."""

    @abstractmethod
    def learn(self, batch: MiniBatch, predictions: MemberPredictions, scores: MemberScores) -> None:
        """Update the strategy from the votes, and train the members."""

    @abstractmethod
    def describe(self) -> list[dict[str, Any]]:
        """One entry per vote, with its `weight`."""

    @property
    def provisional_capacity(self) -> int | None:
        """None for a strategy that samples or reweights each member's rows."""
        return None

    def add_provisional_sample(self, sample: ProvisionalSample) -> None: ...

    def rollback_provisional(self, n_samples: int) -> None: ...

    def compute_leaves(self, features: Float32Array) -> Int32Array:
        return self.members.compute_leaves(features)

    def apply_rescaling(self, transform: FeatureTransform) -> None:
        self.members.apply_rescaling([transform] * len(self.members))

    def apply_target_rescaling(self, rescale: TargetRescaling) -> None:
        self.members.apply_target_rescaling(rescale)

    def finish_fit(self) -> None:
        self.members.finish_fit()

    def react_to_drift(self) -> None:
        self.members.react_to_drift()

    def validate_shapes(self, width: int, n_classes: int) -> None:
        """The part of `validate_state` that depends on the ensemble's shape."""
        self.members.validate_shapes([width] * len(self.members), n_classes)
