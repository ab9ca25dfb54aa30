"""Cascade generalization (Gama and Brazdil, 2000)."""

from typing import Any

import numpy as np

from streamforest.models.base import Features, FeatureTransform, MiniBatch
from streamforest.models.ensemble.augmentation import FeatureAugmenter
from streamforest.models.ensemble.members import MemberBatch, MemberPredictions, Members
from streamforest.models.ensemble.strategy import CombinationStrategy, MemberScores
from streamforest.models.numerics.arrays import Float32Array, Int32Array
from streamforest.models.numerics.jit import kernel
from streamforest.models.numerics.rng import mix_bits
from streamforest.models.state import stored

# Further classes are hashed into these columns with random signs, so as not to swamp the features.
MAX_VOTE_COLUMNS = 8


@stored("augmenters")
class CascadeGeneralization(CombinationStrategy):
    """Each member gets the features and all earlier members' votes. The last one predicts."""

    uses_votes_as_features = True

    def __init__(self, members: Members) -> None:
        super().__init__(members)
        self.augmenters = [FeatureAugmenter() for _ in range(1, len(members))]

    def predict_proba(self, features: Features, predictions: MemberPredictions) -> Float32Array:
        self.members.predict_member(0, features, predictions)
        for index, augmenter in enumerate(self.augmenters, 1):
            outputs = _encode_votes(predictions.votes, index, predictions.n_classes)
            augmented = augmenter.augment_features(features, outputs)
            self.members.predict_member(index, augmented, predictions)
        return predictions.votes[:, len(self.members) - 1].copy()

    def learn(self, batch: MiniBatch, predictions: MemberPredictions, scores: MemberScores) -> None:
        batches = [MemberBatch(batch)]
        for index, augmenter in enumerate(self.augmenters, 1):
            outputs = _encode_votes(predictions.votes, index, batch.n_classes)
            batches.append(MemberBatch(augmenter.augment_batch(batch, outputs)))
        self.members.learn(batches, predictions)

    def describe(self) -> list[dict[str, Any]]:
        return [{"weight": 0.0}] * (len(self.members) - 1) + [{"weight": 1.0}]

    def compute_leaves(self, features: Float32Array) -> Int32Array:
        """Only the first member's leaves depend on the features alone."""
        return self.members.compute_leaves(features, n_members=1)

    def apply_rescaling(self, transform: FeatureTransform) -> None:
        wrapped = [augmenter.wrap_transform(transform) for augmenter in self.augmenters]
        self.members.apply_rescaling([transform, *wrapped])

    def validate_shapes(self, width: int, n_classes: int) -> None:
        augmented_widths = [augmenter.width for augmenter in self.augmenters]
        self.members.validate_shapes([width, *augmented_widths], n_classes)
        self.members.validate_fitted(n_classes)


@kernel
def _encode_votes(votes: Float32Array, n_members: int, n_classes: int) -> Float32Array:
    """The first `n_members` votes in class-major order, so that a new class appends columns."""
    outputs = np.zeros((len(votes), min(n_classes, MAX_VOTE_COLUMNS) * n_members), np.float32)
    for row in range(len(votes)):
        for member in range(n_members):
            encoded = outputs[row, member::n_members]
            encoded[:] = votes[row, member, : len(encoded)]
            for label in range(MAX_VOTE_COLUMNS, n_classes):
                value, signs = votes[row, member, label], mix_bits(np.uint64(label))
                for bit in range(MAX_VOTE_COLUMNS):
                    encoded[bit] += value if signs >> np.uint64(bit) & np.uint64(1) else -value
    return outputs
