"""Arbitrating (Ortega, Koppel and Argamon, 2001)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamforest.models.base import Features, FeatureTransform, MiniBatch
from streamforest.models.ensemble.augmentation import FeatureAugmenter
from streamforest.models.ensemble.members import MemberBatch, MemberPredictions, Members
from streamforest.models.ensemble.strategy import CombinationStrategy, MemberScores, apply_decay
from streamforest.models.numerics.arrays import Float32Array
from streamforest.models.state import check_range, check_shape, stored

CORRECT = 1  # A referee's class for a correct prediction.


@stored("referees", "augmenter", "selection_counts")
class Arbitrating(CombinationStrategy):
    """Selects for each row the member that is most likely to be correct.

    Each member's referee predicts that from the features and the member's confidence.
    """

    def __init__(self, members: Members, referees: Members) -> None:
        super().__init__(members)
        self.referees = referees
        self.augmenter = FeatureAugmenter()
        self.selection_counts = np.zeros(len(members))  # With decay.

    def predict_proba(self, features: Features, predictions: MemberPredictions) -> Float32Array:
        self.members.predict_all([features] * len(self.members), predictions)
        confidence = predictions.votes[:, : len(self.members)].max(axis=2)
        referee_predictions = self._run_referees(features, confidence)
        predictions.auxiliary.append(referee_predictions)
        selected = _select_members(referee_predictions.votes, confidence)
        return predictions.votes[np.arange(len(features)), selected]

    def learn(self, batch: MiniBatch, predictions: MemberPredictions, scores: MemberScores) -> None:
        [referee_predictions] = predictions.auxiliary or [
            self._run_referees(batch.features, scores.confidence)
        ]
        selected = _select_members(referee_predictions.votes, scores.confidence)
        selected = selected[scores.has_prediction[:, 0]]
        self.selection_counts = apply_decay(self.selection_counts, len(selected))
        self.selection_counts += np.bincount(selected, minlength=len(self.members))
        referee_batches = []
        for confidence, is_correct in zip(scores.confidence.T, scores.is_correct.T, strict=True):
            samples = batch.samples._replace(labels=is_correct.astype(np.int32))
            binary_batch = batch._replace(samples=samples, n_classes=2, votes=None)
            augmented = self.augmenter.augment_batch(binary_batch, confidence[:, None])
            referee_batches.append(MemberBatch(augmented, confidence > 0))
        self.referees.learn(referee_batches, referee_predictions)
        self.members.learn([MemberBatch(batch)] * len(self.members), predictions)

    def describe(self) -> list[dict[str, Any]]:
        weights = self.selection_counts / (self.selection_counts.sum() or 1)
        entries = zip(weights.tolist(), self.referees.describe(), strict=True)
        return [{"weight": weight, "referee": referee} for weight, referee in entries]

    def apply_rescaling(self, transform: FeatureTransform) -> None:
        super().apply_rescaling(transform)
        referee_transform = self.augmenter.wrap_transform(transform)
        self.referees.apply_rescaling([referee_transform] * len(self.referees))

    def finish_fit(self) -> None:
        super().finish_fit()
        self.referees.finish_fit()

    def react_to_drift(self) -> None:
        super().react_to_drift()
        self.referees.react_to_drift()

    def validate_shapes(self, width: int, n_classes: int) -> None:
        super().validate_shapes(width, n_classes)
        self.referees.validate_shapes([self.augmenter.width] * len(self.members), 2)
        check_shape("selection_counts", self.selection_counts, (len(self.members),))
        check_range("selection_counts", self.selection_counts, np.inf)

    def _run_referees(self, features: Features, confidence: Float32Array) -> MemberPredictions:
        n_votes = self.referees.n_own_votes + self.referees.n_nested_votes
        predictions = self.referees.allocate_predictions(len(features), n_votes, n_classes=2)
        inputs = [self.augmenter.augment_features(features, row[:, None]) for row in confidence.T]
        self.referees.predict_all(inputs, predictions)
        return predictions


def _select_members(referee_votes: Float32Array, confidence: Float32Array) -> NDArray[np.intp]:
    """A small referee is noisy, so the member's own confidence gets equal weight."""
    reliability = referee_votes[:, : confidence.shape[1], CORRECT] + confidence
    return np.asarray(reliability.argmax(axis=1))
