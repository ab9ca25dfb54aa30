"""Decides which members of a stacking ensemble are worth their cost, and when to retest them."""

from collections.abc import Sequence

import numpy as np

from streamforest.models.numerics.arrays import BoolArray, Float64Array
from streamforest.models.state import Serializable, check_range, check_shape, check_state, stored

TRIAL_REVIEWS = 6  # A member runs for at least this many reviews.
SALIENCY_RATE = 0.15  # Of the moving average over reviews.
MIN_SALIENCY_PER_COST = 1e-4
MIN_ACTIVE_MEMBERS = 2
FIRST_BACKOFF, MAX_BACKOFF = 10_000, 80_000  # In rows. Each suspension doubles it.

# A member leads from the first ratio of its saliency to the next highest, and down to the second.
LEADER_RATIO, MIN_LEADER_RATIO = 5, 2
MIN_LEADER_SALIENCY = 0.02


@stored("saliencies", "review_counts", "suspended_rows", "backoffs", "is_leader")
class MemberSchedule(Serializable):
    """Each array has one entry per member."""

    def __init__(self, costs: Sequence[float]) -> None:
        self.costs = np.array(costs)
        self.saliencies = np.zeros(len(costs))
        self.review_counts = np.zeros(len(costs), np.int64)  # Since it was last resumed.
        self.suspended_rows = np.zeros(len(costs), np.int64)  # That remain; 0 if it is active.
        self.backoffs = np.full(len(costs), FIRST_BACKOFF, np.int64)
        self.is_leader = np.zeros(len(costs), bool)  # One at most.

    @property
    def is_active(self) -> BoolArray:
        return np.asarray(self.suspended_rows == 0)

    def review(self, saliencies: Float64Array, n_rows: int, n_hard_rows: int) -> None:
        """Suspend and resume one member at most. Since the last call, all ran on `n_hard_rows`."""
        is_active = self.is_active
        self.review_counts += is_active
        rates = np.maximum(SALIENCY_RATE, 1 / np.maximum(1, self.review_counts))
        self.saliencies += rates * is_active * (saliencies - self.saliencies)
        self._select_leader()
        is_tested = is_active & ~self.is_leader & (self.review_counts >= TRIAL_REVIEWS)
        returns = np.where(is_tested, self.saliencies / self.costs, np.inf)
        if is_active.sum() > MIN_ACTIVE_MEMBERS and (
            returns.min() < MIN_SALIENCY_PER_COST * n_hard_rows / n_rows
        ):
            self._suspend_member(int(returns.argmin()))
        self.suspended_rows[~is_active] = np.maximum(1, self.suspended_rows[~is_active] - n_rows)
        for index in np.flatnonzero(self.suspended_rows == 1)[:1]:
            self.suspended_rows[index] = self.review_counts[index] = 0

    def resume_all(self) -> None:
        self.review_counts[:] = self.suspended_rows[:] = 0
        self.is_leader[:] = False

    def react_to_drift(self) -> None:
        self.suspended_rows -= self.suspended_rows // 2

    def validate_state(self) -> None:
        for name in ("saliencies", "review_counts", "suspended_rows", "backoffs", "is_leader"):
            check_shape(name, getattr(self, name), self.costs.shape)
            check_range(name, getattr(self, name), np.inf, -1)
        n_followers = int((self.is_active & ~self.is_leader).sum())
        n_leaders = int(self.is_leader.sum())
        is_valid = n_followers > 0 and n_leaders <= (self.is_active & self.is_leader).any()
        expected = "an active member besides at most one active leader"
        check_state(is_valid, expected, n_followers=n_followers, n_leaders=n_leaders)

    def _select_leader(self) -> None:
        saliencies = self.saliencies * self.is_active
        second, first = np.argsort(saliencies, kind="stable")[-2:]
        ratio = MIN_LEADER_RATIO if self.is_leader[first] else LEADER_RATIO
        self.is_leader[:] = False
        self.is_leader[first] = self.review_counts[first] >= TRIAL_REVIEWS - 2 and (
            saliencies[first] > max(MIN_LEADER_SALIENCY, ratio * saliencies[second])
        )

    def _suspend_member(self, index: int) -> None:
        self.suspended_rows[index] = self.backoffs[index]
        self.backoffs[index] = min(2 * self.backoffs[index], MAX_BACKOFF)
        # Another member may take over its role, so wait for new measurements.
        np.minimum(self.review_counts, TRIAL_REVIEWS - 2, out=self.review_counts)
