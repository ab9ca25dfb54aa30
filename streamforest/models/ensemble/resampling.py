"""Online bagging and boosting (Oza and Russell, 2001). Both predict by soft voting."""

from typing import Any

import numpy as np

from streamforest.models.base import Features, MiniBatch
from streamforest.models.ensemble.members import MemberBatch, MemberPredictions, Members
from streamforest.models.ensemble.strategy import CombinationStrategy, MemberScores, apply_decay
from streamforest.models.numerics.arrays import Float32Array
from streamforest.models.state import check_range, check_shape, check_state, stored

MIN_VOTE_WEIGHT = 0.01  # For a member at chance level, so that the weights never sum to 0.
MAX_BOOST_FACTOR = 30  # Otherwise mislabeled rows would take all of the sample weight.


class SoftVoting(CombinationStrategy):
    """Predicts the weighted mean of all members' probabilities."""

    def __init__(self, members: Members) -> None:
        super().__init__(members)
        self.vote_weights = np.ones(len(members))

    def predict_proba(self, features: Features, predictions: MemberPredictions) -> Float32Array:
        self.members.predict_all([features] * len(self.members), predictions)
        # Not a matrix product, whose rounding would depend on the number of rows.
        weights = (self.vote_weights / self.vote_weights.sum()).astype(np.float32)
        return np.asarray((predictions.votes[:, : len(weights)] * weights[:, None]).sum(axis=1))

    def describe(self) -> list[dict[str, Any]]:
        weights = self.vote_weights / self.vote_weights.sum()
        return [{"weight": weight} for weight in weights.tolist()]


@stored("rate", "seed", "n_rows_seen")
class Bagging(SoftVoting):
    """Each member weights each row by a Poisson count, which approximates a bootstrap sample."""

    def __init__(self, members: Members, rate: float, seed: int) -> None:
        super().__init__(members)
        self.rate, self.seed = rate, seed
        self.n_rows_seen = 0

    def learn(self, batch: MiniBatch, predictions: MemberPredictions, scores: MemberScores) -> None:
        generator = np.random.default_rng([self.seed, self.n_rows_seen])
        counts = generator.poisson(self.rate, (len(self.members), len(predictions.votes)))
        self.n_rows_seen += len(predictions.votes)
        if batch.n_classes > predictions.n_classes:  # A new class may not recur for a long time.
            first_rows = np.unique(batch.samples.labels, return_index=True)[1]
            counts[:, first_rows] = counts[:, first_rows].clip(1)
        mean_nonzero_count = self.rate / -np.expm1(-self.rate)
        batches = [
            MemberBatch(batch.scale_weights(row / mean_nonzero_count), row > 0) for row in counts
        ]
        self.members.learn(batches, predictions)

    def validate_state(self) -> None:
        check_state(0 < self.rate <= 100, "rate in (0, 100]", rate=self.rate)


@stored("error_weights", "total_weights", "vote_weights")
class Boosting(SoftVoting):
    """Each member upweights the rows that earlier ones misclassified, as in SAMME (Zhu, 2009)."""

    def __init__(self, members: Members) -> None:
        super().__init__(members)
        # By member, decayed sums of the boosted sample weights that it was trained with:
        self.error_weights = np.zeros(len(members))
        self.total_weights = np.zeros(len(members))

    def learn(self, batch: MiniBatch, predictions: MemberPredictions, scores: MemberScores) -> None:
        weights, has_prediction = batch.samples.weights / batch.mean_weight, scores.has_prediction
        self.error_weights = apply_decay(self.error_weights, len(weights))
        self.total_weights = apply_decay(self.total_weights, len(weights))
        factors, batches = np.ones(len(weights)), []
        for index, is_error in enumerate((has_prediction & ~scores.is_correct).T):
            batches.append(MemberBatch(batch.scale_weights(factors)))
            boosted_weights = weights * factors
            self.error_weights[index] += boosted_weights[is_error].sum()
            self.total_weights[index] += boosted_weights[has_prediction[:, index]].sum()
            error_rate = (self.error_weights[index] + 1) / (self.total_weights[index] + 2)
            odds = max(1, (1 - error_rate) / error_rate * max(1, predictions.n_classes - 1))
            self.vote_weights[index] = np.log(odds) + MIN_VOTE_WEIGHT
            factors = factors * np.where(is_error, odds, 1) / (1 + error_rate * (odds - 1))
            factors = factors.clip(1 / MAX_BOOST_FACTOR, MAX_BOOST_FACTOR)
        self.members.learn(batches, predictions)

    def validate_state(self) -> None:
        for name in ("error_weights", "total_weights", "vote_weights"):
            check_shape(name, getattr(self, name), (len(self.members),))
        check_range("total_weights", self.total_weights, np.inf)
        check_range("error_weights", self.error_weights, self.total_weights + 1)
        check_range("vote_weights", self.vote_weights, 1000, start=np.nextafter(0, 1))
