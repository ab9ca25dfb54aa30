"""Stacking (Wolpert, 1992): all members learn all rows, and a meta-learner combines their votes."""

from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from streamforest.models.base import UNBOUNDED, Features, MiniBatch
from streamforest.models.ensemble.members import MemberBatch, MemberPredictions, Members
from streamforest.models.ensemble.meta_learner import MetaLearner, OnlineMetaLearner
from streamforest.models.ensemble.strategy import CombinationStrategy, MemberScores
from streamforest.models.numerics.arrays import Float32Array, pad_to_lanes
from streamforest.models.provisional import ProvisionalSample
from streamforest.models.state import check_range, check_shape, stored
from streamforest.models.task import TargetRescaling

MAX_PROVISIONAL_SAMPLES = 15  # Bounds the lag of the meta-learner and of non-provisional members.
EVALUATION_INTERVAL = 400  # In rows.
RESET_ACCURACY_GAP = 0.4  # A member this far below the best in an interval drops its older rows.


@stored(
    "meta_learner",
    "max_lookbacks",
    "interval_correct_counts",
    "interval_row_count",
    "rollback_context",
)
class Stacking(CombinationStrategy):
    def __init__(
        self, members: Members, meta_learner: MetaLearner | None = None, defer_refits: bool = False
    ) -> None:
        """A deferred refit adds a revision to the stream, so stored classifiers must not defer."""
        super().__init__(members)
        self.defer_refits = defer_refits
        self.meta_learner = meta_learner or OnlineMetaLearner(members.n_own_votes)
        self.n_context_features = self.meta_learner.n_context_features
        self.n_inputs = members.n_own_votes + self.n_context_features
        self.max_lookbacks = [UNBOUNDED] * len(members)
        self.interval_correct_counts = np.zeros(members.n_own_votes)
        self.interval_row_count = 0
        self.rollback_context = np.zeros((0, 0), np.float32)  # From before any provisional sample.

    def predict_proba(self, features: Features, predictions: MemberPredictions) -> Float32Array:
        self.members.predict_all([features] * len(self.members), predictions)
        self.meta_learner.fill_context(predictions.votes[:, : self.n_inputs])
        inputs = np.ascontiguousarray(predictions.votes[:, : self.n_inputs])
        return self.meta_learner.predict_proba(inputs, predictions.n_classes)

    def learn(self, batch: MiniBatch, predictions: MemberPredictions, scores: MemberScores) -> None:
        if predictions.n_classes:
            self._update_max_lookbacks(scores)
        batches = [MemberBatch(self.limit_lookback(i, batch)) for i in range(len(self.members))]
        inputs = np.ascontiguousarray(predictions.votes[:, : self.n_inputs])
        arguments = (inputs, batch.samples, batch.mean_weight, predictions.n_classes)
        learn_weights = partial(self.meta_learner.learn, *arguments)
        self.members.learn(batches, predictions, learn_weights, defer_refits=self.defer_refits)

    def limit_lookback(self, member_index: int, batch: MiniBatch) -> MiniBatch:
        max_lookback = self.max_lookbacks[member_index]
        return (
            batch
            if max_lookback >= batch.max_lookback
            else batch._replace(max_lookback=max_lookback)
        )

    @property
    def provisional_members(self) -> Sequence[int]:
        return range(len(self.members))

    @property
    def provisional_capacity(self) -> int | None:
        capacity = self.members.get_provisional_capacity(self.provisional_members)
        return capacity and min(capacity, MAX_PROVISIONAL_SAMPLES)

    def add_provisional_sample(self, sample: ProvisionalSample) -> None:
        context, n_rows_seen = self.meta_learner.context, self.meta_learner.n_rows_seen
        if not sample.position:
            self.rollback_context = context.copy()
        votes = np.zeros((1, self.n_inputs, pad_to_lanes(context.shape[1])), np.float32)
        votes[:, :, : sample.votes.shape[2]] = sample.votes[:, : self.n_inputs]
        self.meta_learner.update_context(
            votes, np.array([sample.label]), n_rows_seen + sample.position
        )
        self.members.add_provisional_sample(self.provisional_members, sample)

    def rollback_provisional(self, n_samples: int) -> None:
        self.meta_learner.context[:] = self.rollback_context
        self.members.rollback_provisional(self.provisional_members, n_samples)

    def apply_target_rescaling(self, rescale: TargetRescaling) -> None:
        super().apply_target_rescaling(rescale)
        self.meta_learner.apply_target_rescaling(rescale)

    def describe(self) -> list[dict[str, Any]]:
        weights = self.meta_learner.compute_vote_importances(self.members.n_own_votes)
        return [{"weight": weight} for weight in weights.tolist()]

    def validate_shapes(self, width: int, n_classes: int) -> None:
        super().validate_shapes(width, n_classes)
        n_votes, lookbacks = self.members.n_own_votes, np.array(self.max_lookbacks, float)
        check_shape("interval_correct_counts", self.interval_correct_counts, (n_votes,))
        check_range("max_lookbacks", lookbacks, np.inf, start=EVALUATION_INTERVAL)
        self.meta_learner.validate_shapes(n_votes, n_classes)

    def _update_max_lookbacks(self, scores: MemberScores) -> None:
        n_rows, correct_counts = len(scores.is_correct), self.interval_correct_counts
        correct_counts += scores.is_correct.sum(axis=0)
        self.interval_row_count += n_rows
        self.max_lookbacks = [min(lookback + n_rows, UNBOUNDED) for lookback in self.max_lookbacks]
        if self.interval_row_count < EVALUATION_INTERVAL:
            return
        accuracy_gaps = iter((correct_counts.max() - correct_counts) / self.interval_row_count)
        for index, member in enumerate(self.members):
            if min(islice(accuracy_gaps, len(member.vote_names))) > RESET_ACCURACY_GAP:
                self.max_lookbacks[index] = self.interval_row_count
        correct_counts[:], self.interval_row_count = 0, 0
