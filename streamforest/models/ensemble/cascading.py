"""Cascading (Alpaydin and Kaynak, 1998) and delegating (Ferri et al., 2004)."""

from typing import Any

import numpy as np

from streamforest.models.base import Features, MiniBatch
from streamforest.models.ensemble.members import MemberBatch, MemberPredictions, Members
from streamforest.models.ensemble.strategy import CombinationStrategy, MemberScores, apply_decay
from streamforest.models.numerics.arrays import BoolArray, Float32Array
from streamforest.models.state import check_range, check_shape, stored

# A prediction's bin is the number of edges below its confidence. Bin 0 means no prediction.
BIN_EDGES = np.array([0, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.99], np.float32)
N_BINS = len(BIN_EDGES) + 1


@stored("seed", "min_accuracy", "sampling_rate", "correct_weights", "total_weights", "n_rows_seen")
class ConfidenceCascade(CombinationStrategy):
    """Runs the members in order, until one predicts in a confidence bin that has `min_accuracy`.

    Raw confidence is not calibrated: a small forest gives probability 1 to many wrong predictions.
    """

    def __init__(
        self, members: Members, min_accuracy: float, sampling_rate: float, seed: int
    ) -> None:
        super().__init__(members)
        self.min_accuracy, self.sampling_rate, self.seed = min_accuracy, sampling_rate, seed
        # By member and bin, decayed sums of the weights of the rows that reached the member:
        self.correct_weights = np.zeros((len(members), N_BINS))
        self.total_weights = np.zeros((len(members), N_BINS))
        self.n_rows_seen = 0

    def predict_proba(self, features: Features, predictions: MemberPredictions) -> Float32Array:
        self.members.predict_member(0, features, predictions)
        probabilities, is_deferred = predictions.votes[:, 0].copy(), np.ones(len(features), bool)
        for index in range(1, len(self.members)):
            bins = BIN_EDGES.searchsorted(probabilities.max(axis=1))
            is_deferred &= ~self._get_accurate_bins(index - 1)[bins]
            if not is_deferred.any():
                break
            self.members.predict_member(index, features, predictions, is_deferred)
            np.copyto(probabilities, predictions.votes[:, index], where=is_deferred[:, None])
        return probabilities

    def learn(self, batch: MiniBatch, predictions: MemberPredictions, scores: MemberScores) -> None:
        n_rows, weights = len(predictions.votes), batch.samples.weights / batch.mean_weight
        draws = np.random.default_rng([self.seed, self.n_rows_seen]).random(n_rows)
        self.n_rows_seen += n_rows
        self.correct_weights = apply_decay(self.correct_weights, n_rows)
        self.total_weights = apply_decay(self.total_weights, n_rows)
        is_hard, batches = np.ones(n_rows, bool), []
        for index, bins in enumerate(BIN_EDGES.searchsorted(scores.confidence.T)):
            batches.append(MemberBatch(batch, is_hard | (draws < self.sampling_rate)))
            is_correct = scores.is_correct[:, index]
            is_hard &= ~(self._get_accurate_bins(index)[bins] & is_correct)
            self.correct_weights[index] += np.bincount(bins, weights * is_correct, N_BINS)
            self.total_weights[index] += np.bincount(bins, weights, N_BINS)
        self.members.learn(batches, predictions)

    def describe(self) -> list[dict[str, Any]]:
        reached = self.total_weights[:, 1:].sum(axis=1)
        decided_fractions = (reached - np.append(reached[1:], 0)) / (reached[0] or 1)
        return [{"weight": weight} for weight in decided_fractions.clip(0, 1).tolist()]

    def validate_shapes(self, width: int, n_classes: int) -> None:
        super().validate_shapes(width, n_classes)
        self.members.validate_fitted(n_classes)
        for name in ("correct_weights", "total_weights"):
            check_shape(name, getattr(self, name), (len(self.members), N_BINS))
            check_range(name, getattr(self, name), np.inf)

    def _get_accurate_bins(self, index: int) -> BoolArray:
        """Each bin has a pseudocount of one error, so that a few correct rows are not enough."""
        required_weights = self.min_accuracy * (self.total_weights[index] + 1)
        return np.asarray(self.correct_weights[index] >= required_weights)
