"""Decides which labeled rows are due: a reorder buffer with a watermark and a selection test."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamforest.models.numerics.arrays import Float64Array, Int32Array, resize_array
from streamforest.models.state import check_finite, check_shape
from streamforest.streaming.delayed_labels.cohort import COHORT_ROWS, DEFERRED, EXPIRED, PENDING
from streamforest.streaming.delayed_labels.selection import N_SUMS, SampleStatistics
from streamforest.utils.serialization import State

type SequenceNumbers = NDArray[np.int64]

MAX_ROWS_PER_UPDATE = 50_000  # Bounds one journal entry. The remainder is a backlog.
MIN_SAMPLE_ROWS = 20  # Fewer labels are tested together with those before them.
MIN_LATE_LABELS = 5  # Fewer recent late labels of a class are outliers, and move no watermark.
LATENESS_DECAY = 0.99  # For each label of the class.
LATENESS_MARGIN = 1.25
SAMPLING_RATE_MEMORY = 200  # In labels.


class CohortView(NamedTuple):
    """A cohort as it will be once the new labels are stored."""

    status: NDArray[np.int8]
    labels: Int32Array
    probabilities: NDArray[np.float16]
    has_deferred: bool


@dataclass(frozen=True)
class LabelScheduler:
    """Immutable. Time is measured in sequence numbers, which count the rows predicted with ids.

    A labeled row waits for the unlabeled rows before it, except those behind the watermark. The
    watermark trails the newest labeled row by as much as labels have recently been out of order.
    Where rows are skipped, the labeled ones among them must also pass the selection test.
    """

    newest_labeled: int = -1
    lateness: Float64Array = field(default_factory=lambda: np.zeros(0))  # Decayed max, by class.
    late_counts: Float64Array = field(default_factory=lambda: np.zeros(0))  # Decayed, by class.
    cursor: int = 0  # Every deferred row before it has failed the selection test.
    has_backlog: bool = False
    is_selective: bool = False  # The verdict on the newest sample.
    unlabeled_fraction: float = 0.0  # A moving average over the samples that passed.
    # Small samples each pass the test, so unlikely labels and a run of one class accumulate here.
    suspects: SampleStatistics = field(default_factory=SampleStatistics.create_empty)

    @property
    def watermark(self) -> int:
        lateness = self.lateness.max(where=self.late_counts >= MIN_LATE_LABELS, initial=0)
        return self.newest_labeled - int(LATENESS_MARGIN * lateness)

    def observe_labels(self, numbers: SequenceNumbers, labels: Int32Array) -> Self:
        """Labels that arrive together are in order with each other."""
        if not len(numbers):
            return self
        n_classes = max(len(self.lateness), int(labels.max()) + 1)
        decay = LATENESS_DECAY ** np.bincount(labels, minlength=n_classes)
        lateness = resize_array(self.lateness, n_classes) * decay
        np.maximum.at(lateness, labels, self.newest_labeled - numbers)
        late_counts = resize_array(self.late_counts, n_classes) * decay
        late_counts += np.bincount(labels[numbers < self.newest_labeled], minlength=n_classes)
        newest = max(self.newest_labeled, int(numbers.max()))
        return replace(self, newest_labeled=newest, lateness=lateness, late_counts=late_counts)

    def select_labeled_prefix(
        self, cohorts: Mapping[int, CohortView], end: int
    ) -> tuple[SequenceNumbers, Self]:
        """Under a label policy every row gets a label, so none is skipped and nothing is tested."""
        limit = _find_first_pending(cohorts, 0, end)
        due, has_backlog = np.zeros(0, np.int64), False
        for index, cohort in takewhile(lambda c: c[0] * COHORT_ROWS < limit, cohorts.items()):
            if has_backlog := len(due) >= MAX_ROWS_PER_UPDATE:
                break
            first = index * COHORT_ROWS
            due = np.append(due, first + np.flatnonzero(cohort.status[: limit - first] == DEFERRED))
        return due, replace(self, cursor=0, has_backlog=has_backlog, is_selective=False)

    def select_due_rows(
        self, cohorts: Mapping[int, CohortView], changed: set[int], watermark: int, end: int
    ) -> tuple[SequenceNumbers, Self]:
        """`changed` holds the cohorts with new labels, and `end` is the next sequence number."""
        limit = _find_first_pending(cohorts, watermark + 1, end)
        scheduler = replace(self, cursor=limit, has_backlog=False)
        due: list[SequenceNumbers] = []
        held: list[int] = []  # The cohorts so far whose deferred rows stay.
        for index, cohort in takewhile(lambda c: c[0] * COHORT_ROWS < limit, cohorts.items()):
            if not cohort.has_deferred:
                continue
            if index not in changed and (index + 1) * COHORT_ROWS <= self.cursor:
                held.append(index)
                continue
            if sum(map(len, due)) >= MAX_ROWS_PER_UPDATE:
                scheduler = replace(scheduler, cursor=index * COHORT_ROWS, has_backlog=True)
                break
            if not (sample := _take_sample(cohort, index, limit)):
                continue
            (numbers, statistics), n_pooled = sample, 0
            while statistics.labeled_count < MIN_SAMPLE_ROWS and n_pooled < len(held):
                n_pooled += 1
                if earlier := _take_sample(cohorts[held[-n_pooled]], held[-n_pooled], limit):
                    numbers, statistics = (
                        np.append(earlier[0], numbers),
                        statistics.pool(earlier[1]),
                    )
            scheduler = scheduler._test_sample(statistics, limit < (index + 1) * COHORT_ROWS)
            if scheduler.is_selective:
                held.append(index)
            else:
                due.append(numbers)
                del held[len(held) - n_pooled :]
        return np.sort(np.concatenate([np.zeros(0, np.int64), *due])), scheduler

    def _test_sample(self, sample: SampleStatistics, is_partial: bool) -> Self:
        """`is_partial` means that the sample's cohort will be tested again, with more rows."""
        scheduler, pooled = self, sample.pool(self.suspects)
        is_small = sample.labeled_count < MIN_SAMPLE_ROWS
        if not (
            pooled.has_one_class or (is_small and self.suspects.labeled_count < MIN_SAMPLE_ROWS)
        ):
            scheduler, pooled = self._accept_sample(self.suspects), sample
        usual_fraction = scheduler.unlabeled_fraction
        if sample.unlabeled_count:
            is_selective = pooled.is_selective(usual_fraction) or (
                not is_small and pooled is not sample and sample.is_selective(usual_fraction)
            )
        else:  # It may end just before the next row of a rare class that gets no labels.
            is_selective = is_partial and self.is_selective and pooled.is_selective(usual_fraction)
        if is_selective:
            return replace(scheduler, is_selective=True)
        if pooled.has_one_class or (
            pooled.labeled_count < MIN_SAMPLE_ROWS and pooled.compute_surprise().max() > 1
        ):
            return replace(scheduler, is_selective=False, suspects=pooled)
        return replace(scheduler._accept_sample(pooled), is_selective=False)

    def _accept_sample(self, sample: SampleStatistics) -> Self:
        """`sample` includes the suspects, and is taken as unbiased."""
        if not (count := sample.labeled_count):
            return self
        rate = count / (count + SAMPLING_RATE_MEMORY)
        fraction = (1 - rate) * self.unlabeled_fraction + rate * sample.unlabeled_fraction
        return replace(self, suspects=SampleStatistics.create_empty(), unlabeled_fraction=fraction)

    def to_state(self) -> State:
        return {
            "newest_labeled": self.newest_labeled,
            "lateness": self.lateness,
            "late_counts": self.late_counts,
            "cursor": self.cursor,
            "has_backlog": self.has_backlog,
            "is_selective": self.is_selective,
            "unlabeled_fraction": self.unlabeled_fraction,
            "suspect_sums": self.suspects.sums,
            "suspect_unlabeled_count": self.suspects.unlabeled_count,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        arrays = {key: state[key].astype(np.float64) for key in ("lateness", "late_counts")}
        sums = state["suspect_sums"].astype(np.float64).reshape(N_SUMS, -1)
        for key, array in arrays.items():
            check_shape(key, array, (len(arrays["lateness"]),))
            check_finite(key, array)
        return cls(
            newest_labeled=int(state["newest_labeled"]),
            cursor=int(state["cursor"]),
            has_backlog=bool(state["has_backlog"]),
            is_selective=bool(state["is_selective"]),
            unlabeled_fraction=float(state["unlabeled_fraction"]),
            suspects=SampleStatistics(sums, float(state["suspect_unlabeled_count"])),
            **arrays,
        )


def _find_first_pending(cohorts: Mapping[int, CohortView], start: int, end: int) -> int:
    for index, cohort in cohorts.items():
        if (offset := start - index * COHORT_ROWS) < COHORT_ROWS:
            pending = np.flatnonzero(cohort.status == PENDING)
            if len(pending := pending[pending >= offset]):
                return index * COHORT_ROWS + int(pending[0])
    return end


def _take_sample(
    cohort: CohortView, index: int, limit: int
) -> tuple[SequenceNumbers, SampleStatistics] | None:
    """The deferred rows before `limit`, with the run of unlabeled rows before each."""
    status = cohort.status[: limit - index * COHORT_ROWS]
    if not len(labeled := np.flatnonzero(status == DEFERRED)):
        return None
    status = status[: labeled[-1] + 1]
    boundaries = np.flatnonzero((status != PENDING) & (status != EXPIRED))
    in_sample = status[boundaries[boundaries.searchsorted(np.arange(len(status)))]] == DEFERRED
    probabilities, is_labeled = cohort.probabilities[: len(status)], status == DEFERRED
    statistics = SampleStatistics.from_rows(
        probabilities[in_sample], is_labeled[in_sample], cohort.labels[labeled]
    )
    return index * COHORT_ROWS + labeled, statistics
