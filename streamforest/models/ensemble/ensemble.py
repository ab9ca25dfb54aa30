"""Members plus a combination strategy: the learner behind `auto` and every ensemble kind."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamforest.models.base import Features, FeatureTransform, LearnerOutput, MiniBatch
from streamforest.models.batches import BLOCK_ROWS
from streamforest.models.ensemble.members import MemberPredictions
from streamforest.models.ensemble.meta_learner import N_CONTEXT_FEATURES, OnlineMetaLearner
from streamforest.models.ensemble.strategy import (
    CombinationStrategy,
    MemberScores,
    apply_decay,
    score_votes,
)
from streamforest.models.numerics.arrays import Float32Array, Int32Array, pad_to_lanes, resize_array
from streamforest.models.params import Params
from streamforest.models.provisional import ProvisionalLearner, ProvisionalSample
from streamforest.models.state import check_finite, check_range, check_shape, stored

FIRST_CHUNK_SIZE = 16
Z_THRESHOLD = 2.0  # The z-score above which a member replaces the strategy's prediction.


def count_class_vectors(members: Sequence[Params]) -> int:
    """See `Params.n_class_vectors`. The votes are copied for new classes and for the strategy."""
    n_votes = N_CONTEXT_FEATURES + sum(1 + params.n_members for params in members)
    return 3 * n_votes + sum(params.n_class_vectors for params in members)


def get_min_ensemble_bytes(
    members: Sequence[Params], width: int, n_classes: int, block_size: int
) -> int:
    """See `Params.get_min_bytes`. Of all strategies, stacking holds the most."""
    strategy_bytes = OnlineMetaLearner.get_bytes(len(members) + 1, n_classes) + len(members) * width
    return strategy_bytes + sum(p.get_min_bytes(width, n_classes, block_size) for p in members)


@stored(
    "members", "width", "n_classes", "strategy", "prediction_counts", correct_counts="score_sums"
)
class Ensemble(ProvisionalLearner):
    SCORE_NAME = "accuracy"

    def __init__(self, strategy: CombinationStrategy) -> None:
        self.members, self.strategy = strategy.members, strategy
        self.n_context_features = strategy.n_context_features
        self.width = self.n_classes = 0
        self.score_sums = np.zeros(self.members.n_own_votes)  # By vote, with decay.
        self.prediction_counts = np.zeros(self.members.n_own_votes)

    @property
    def shape(self) -> tuple[int, int]:
        return self.width, self.n_classes

    @property
    def n_votes(self) -> int:
        return self.members.n_own_votes + self.n_context_features + self.members.n_nested_votes

    @property
    def window_size(self) -> int:
        return self.members.window_size

    def find_leaves(self, features: Float32Array) -> Int32Array:
        return self.strategy.compute_leaves(features)

    def predict(self, features: Features) -> LearnerOutput:
        predictions = self.members.allocate_predictions(len(features), self.n_votes, self.n_classes)
        probabilities = self.strategy.predict_proba(features, predictions)
        return LearnerOutput(probabilities, predictions, predictions.votes)

    @property
    def provisional_capacity(self) -> int | None:
        return self.strategy.provisional_capacity

    def add_provisional_sample(self, sample: ProvisionalSample) -> None:
        self.strategy.add_provisional_sample(sample)

    def rollback_provisional(self, n_samples: int) -> None:
        self.strategy.rollback_provisional(n_samples)

    def learn(self, batch: MiniBatch, output: LearnerOutput | None) -> None:
        self.learn_without_refit(batch, output)
        self.apply_deferred_refit()

    def learn_without_refit(self, batch: MiniBatch, output: LearnerOutput | None) -> None:
        lacks_inputs = not self.n_classes and self.strategy.uses_votes_as_features
        if lacks_inputs and len(batch.samples.labels) > FIRST_CHUNK_SIZE:
            self._learn_in_chunks(batch, growth_rate=1)  # The first chunk has no votes to use.
            return
        predictions = self._get_predictions(batch, output)
        scores = self._update_scores(batch, predictions.votes)
        self.width, self.n_classes = batch.samples.features.shape[1], batch.n_classes
        self.strategy.learn(batch, predictions, scores)

    def run_deferred_refit(self) -> Callable[[], None] | None:
        return self.members.run_deferred_refits()

    @property
    def needs_refit_before_learning(self) -> bool:
        """Remote members refit within `learn`, and the result must not depend on where they run."""
        return self.members.has_deferred_refits

    def fit(self, batch: MiniBatch) -> None:
        """Learn the rows as a stream, so that the strategy gets only out-of-sample votes."""
        self._learn_in_chunks(
            batch._replace(n_fit_rows=len(batch.samples.labels)), growth_rate=1 / 8
        )
        self.finish_fit()

    def finish_fit(self) -> None:
        self.strategy.finish_fit()

    def apply_rescaling(self, transform: FeatureTransform) -> None:
        self.strategy.apply_rescaling(transform)

    def react_to_drift(self) -> None:
        self.strategy.react_to_drift()

    def describe(self) -> dict[str, Any]:
        counts = zip(self.score_sums.tolist(), self.prediction_counts.tolist(), strict=True)
        scores = [{self.SCORE_NAME: total / count if count else None} for total, count in counts]
        entries = zip(self.members.describe(), scores, self.strategy.describe(), strict=True)
        return {"members": [member | score | weight for member, score, weight in entries]}

    def validate_state(self) -> None:
        check_shape("correct_counts", self.score_sums, (self.members.n_own_votes,))
        check_shape("prediction_counts", self.prediction_counts, (self.members.n_own_votes,))
        self.strategy.validate_shapes(*self.shape)

    def _get_predictions(self, batch: MiniBatch, output: LearnerOutput | None) -> MemberPredictions:
        """Delayed labels use their recorded votes, as the members have since learned newer rows."""
        n_rows = len(batch.samples.labels)
        if batch.votes is None and self.n_classes:
            output = output or self.predict(self.get_known_features(batch))
            predictions: MemberPredictions = output.cache
        else:
            predictions = self.members.allocate_predictions(n_rows, self.n_votes, self.n_classes)
        votes = predictions.votes if batch.votes is None else batch.votes
        votes = resize_array(votes, n_rows, self.n_votes, pad_to_lanes(batch.n_classes))
        return predictions._replace(votes=np.ascontiguousarray(votes))

    def _update_scores(self, batch: MiniBatch, votes: Float32Array) -> MemberScores:
        scores = score_votes(votes, batch.samples.labels, self.members.n_own_votes, self.n_classes)
        self._add_scores(scores.is_correct, scores.has_prediction)
        return scores

    def _add_scores(self, scores: NDArray[Any], has_prediction: NDArray[Any]) -> None:
        n_rows, n_predicted = len(scores), has_prediction.sum(axis=0)
        self.score_sums = apply_decay(self.score_sums, n_rows) + scores.sum(axis=0)
        self.prediction_counts = apply_decay(self.prediction_counts, n_rows) + n_predicted

    def _learn_in_chunks(self, batch: MiniBatch, growth_rate: float) -> None:
        start, max_size = 0, min(BLOCK_ROWS, batch.memory.chunk_size)
        while start < len(batch.samples.labels):
            stop = start + min(max_size, FIRST_CHUNK_SIZE + int(start * growth_rate))
            self.learn(batch.take(slice(start, stop)), None)
            start = stop


@stored("variances", "accuracy_differences")
class FallbackEnsemble(Ensemble):
    """Predicts with a member that has recently been significantly more accurate than the strategy.

    As in McNemar's test, only rows where exactly one of the two was correct count. The strategy
    keeps running, and its prediction is recorded after the votes, so that it can take over again.
    """

    def __init__(self, strategy: CombinationStrategy) -> None:
        super().__init__(strategy)
        self.n_context_features = 1  # The strategy's prediction.
        self.accuracy_differences = np.zeros(len(self.members))  # Sums by member, with decay.
        self.variances = np.zeros(len(self.members))

    @property
    def fallback_index(self) -> int | None:
        margins = self.accuracy_differences - Z_THRESHOLD * np.sqrt(self.variances)
        best = int(margins.argmax())
        return best if margins[best] > 0 else None

    def predict(self, features: Features) -> LearnerOutput:
        output = super().predict(features)
        votes = output.cache.votes
        votes[:, len(self.members)] = output.probabilities
        if (index := self.fallback_index) is not None:
            has_prediction = votes[:, index].any(axis=1, keepdims=True)
            output.probabilities = np.where(has_prediction, votes[:, index], output.probabilities)
        return output

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"stand_in": self.fallback_index}

    def validate_state(self) -> None:
        super().validate_state()
        check_shape("accuracy_differences", self.accuracy_differences, (len(self.members),))
        check_shape("variances", self.variances, (len(self.members),))
        check_finite("accuracy_differences", self.accuracy_differences)
        check_range("variances", self.variances, np.inf)

    def _update_scores(self, batch: MiniBatch, votes: Float32Array) -> MemberScores:
        scores, n_rows = super()._update_scores(batch, votes), len(votes)
        all_scores = score_votes(votes, batch.samples.labels, len(self.members) + 1, self.n_classes)
        baseline = all_scores.is_correct[:, -1:]  # The strategy's.
        deltas = (scores.is_correct.astype(np.float64) - baseline) * scores.has_prediction
        deltas *= (batch.samples.weights / batch.mean_weight)[:, None]
        self.accuracy_differences = apply_decay(self.accuracy_differences, n_rows)
        self.accuracy_differences += deltas.sum(axis=0)
        self.variances = apply_decay(self.variances, n_rows) + (deltas**2).sum(axis=0)
        return scores
