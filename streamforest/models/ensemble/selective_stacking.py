"""Stacking that skips the work that changes no answer. What it skips depends only on the rows.

A member that adds too little for its cost is suspended, and tested again later. If one member
dominates, it becomes the leader: the rows on which it is confident are easy, and the other members
neither predict nor learn them. The vote of a member that did not run is all zeros.
"""

from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np

from streamforest.models.base import Features, MiniBatch
from streamforest.models.ensemble.member_schedule import MemberSchedule
from streamforest.models.ensemble.members import MemberBatch, MemberPredictions, Members
from streamforest.models.ensemble.meta_learner import MetaLearnerSettings, OnlineMetaLearner
from streamforest.models.ensemble.saliency import measure_saliencies, restrict_votes
from streamforest.models.ensemble.stacking import MAX_PROVISIONAL_SAMPLES, Stacking
from streamforest.models.ensemble.strategy import MemberScores
from streamforest.models.numerics.arrays import BoolArray, Float32Array
from streamforest.models.state import check_range, stored

EASY_CONFIDENCE = 0.97
REVIEW_INTERVAL = 500  # In hard rows, which are all rows if there is no leader.


@stored(
    "schedule", "easy_meta_learner", "n_hard_rows", "n_unreviewed_rows", "n_unreviewed_hard_rows"
)
class SelectiveStacking(Stacking):
    meta_learner: OnlineMetaLearner

    def __init__(
        self, members: Members, settings: MetaLearnerSettings, costs: Sequence[float]
    ) -> None:
        super().__init__(members, OnlineMetaLearner(members.n_own_votes, settings))
        # Calibrates the leader on easy rows. It uses the context of `meta_learner`.
        self.easy_meta_learner = OnlineMetaLearner(members.n_own_votes, settings)
        self.schedule = MemberSchedule(costs)
        self.n_hard_rows = self.n_unreviewed_rows = self.n_unreviewed_hard_rows = 0
        self.member_by_vote = np.repeat(range(len(members)), [len(m.vote_names) for m in members])
        self._cache_schedule()

    def predict_proba(self, features: Features, predictions: MemberPredictions) -> Float32Array:
        votes, n_classes = predictions.votes[:, : self.n_inputs], predictions.n_classes
        self.meta_learner.fill_context(votes)
        is_hard = None
        if self.leader is not None:
            self.members.predict_member(self.leader, features, predictions)
            is_hard = votes[:, self.leader_vote].max(axis=1) < EASY_CONFIDENCE
            if not is_hard.any():
                return self.easy_meta_learner.predict_proba(np.ascontiguousarray(votes), n_classes)
        self.members.predict_subset(self.followers, features, predictions, is_hard)
        if is_hard is None:
            return self.meta_learner.predict_proba(np.ascontiguousarray(votes), n_classes)
        probabilities = self.easy_meta_learner.predict_proba(np.ascontiguousarray(votes), n_classes)
        probabilities[is_hard] = self.meta_learner.predict_proba(votes[is_hard], n_classes)
        return probabilities

    def learn(self, batch: MiniBatch, predictions: MemberPredictions, scores: MemberScores) -> None:
        # With delayed labels, the votes are those of an earlier schedule.
        is_hard = scores.has_prediction[:, self.is_follower_vote].any(axis=1)
        if self.leader is None or not predictions.n_classes:
            is_hard[:] = True
        else:
            is_hard |= scores.confidence[:, self.leader_vote] < EASY_CONFIDENCE
        votes = predictions.votes[:, : self.n_inputs].copy()
        votes[:, self.suspended_votes] = 0
        tasks = [partial(self._learn_weights, votes, batch, is_hard, predictions.n_classes)]
        if predictions.n_classes:
            is_correct = scores.is_correct[is_hard]
            is_correct[:, self.suspended_votes] = is_correct[:, self.is_follower_vote][:, :1]
            self._update_max_lookbacks(scores._replace(is_correct=is_correct))
        # A member releases memory for new features and classes only when it learns.
        shape = batch.samples.features.shape[1], batch.n_classes
        if is_reshaped := self.members.members[self.followers[0]].learner.shape != shape:
            predictions = predictions._replace(outputs=[None] * len(self.members))
            batches = dict.fromkeys(range(len(self.members)), batch)
        else:
            batches = dict.fromkeys(self.followers, batch if is_hard.all() else batch.take(is_hard))
            batches |= {} if self.leader is None else {self.leader: batch}
        member_batches = [
            MemberBatch(self.limit_lookback(index, batches[index])) if index in batches else None
            for index in range(len(self.members))
        ]
        self.members.learn(member_batches, predictions, *tasks)
        self._update_schedule(len(is_hard), int(is_hard.sum()), is_reshaped or batch.n_fit_rows > 0)

    @property
    def provisional_members(self) -> Sequence[int]:
        return self.followers if self.leader is None else [self.leader]

    @property
    def provisional_capacity(self) -> int | None:
        """The members that are left may have no provisional updates, and so set no limit."""
        capacity = super().provisional_capacity
        return MAX_PROVISIONAL_SAMPLES if capacity is None else capacity

    def react_to_drift(self) -> None:
        super().react_to_drift()
        self.schedule.react_to_drift()

    def describe(self) -> list[dict[str, Any]]:
        is_active = self.schedule.is_active[self.member_by_vote].tolist()
        entries = zip(super().describe(), is_active, strict=True)
        return [entry | {"suspended": not active} for entry, active in entries]

    def validate_state(self) -> None:
        self.easy_meta_learner.validate_experts(OnlineMetaLearner(self.members.n_own_votes))
        check_range(
            "n_unreviewed_hard_rows", self.n_unreviewed_hard_rows, self.n_unreviewed_rows + 1
        )
        self._cache_schedule()

    def _learn_weights(
        self, votes: Float32Array, batch: MiniBatch, is_hard: BoolArray, n_classes: int
    ) -> None:
        for meta_learner, mask in (
            (self.meta_learner, is_hard),
            (self.easy_meta_learner, ~is_hard),
        ):
            if mask.any():
                rows = slice(None) if mask.all() else mask
                samples = batch.samples.take(rows)
                meta_learner.update_weights(votes[rows], samples, batch.mean_weight, n_classes)
        self.meta_learner.observe_labels(votes, batch.samples.labels)

    def _update_schedule(self, n_rows: int, n_hard_rows: int, needs_all_members: bool) -> None:
        self.n_hard_rows += n_hard_rows
        self.n_unreviewed_rows += n_rows
        self.n_unreviewed_hard_rows += n_hard_rows
        if not needs_all_members and self.n_unreviewed_hard_rows < REVIEW_INTERVAL:
            return
        schedule, previous_leader = self.schedule, self.leader
        if needs_all_members:
            schedule.resume_all()
        else:
            masks = [self.member_by_vote == index for index in range(len(self.members))]
            saliencies = measure_saliencies(self.meta_learner, masks, self.n_hard_rows)
            schedule.review(saliencies, self.n_unreviewed_rows, self.n_unreviewed_hard_rows)
        self.n_unreviewed_rows = self.n_unreviewed_hard_rows = 0
        previously_suspended = self.suspended_votes
        self._cache_schedule()
        if self.suspended_votes != previously_suspended:
            restrict_votes(self.meta_learner, schedule.is_active[self.member_by_vote])
        if self.leader not in (None, previous_leader):
            self.easy_meta_learner.experts = deepcopy(self.meta_learner.experts)
            restrict_votes(self.easy_meta_learner, schedule.is_leader[self.member_by_vote])

    def _cache_schedule(self) -> None:
        is_active, is_leader = self.schedule.is_active, self.schedule.is_leader
        self.leader = int(is_leader.argmax()) if is_leader.any() else None
        self.leader_vote = int(is_leader[self.member_by_vote].argmax())
        self.followers: list[int] = np.flatnonzero(is_active & ~is_leader).tolist()
        self.is_follower_vote = (is_active & ~is_leader)[self.member_by_vote]
        self.suspended_votes: list[int] = np.flatnonzero(~is_active[self.member_by_vote]).tolist()
