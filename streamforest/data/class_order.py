"""Detects rows that are sorted by class, which a streaming model would take for concept drift."""

from collections import Counter
from collections.abc import Hashable, Iterable
from itertools import groupby

from streamforest.data.limits import MAX_CLASSES

MAX_RUNS_PER_CLASS = 2  # as in a sorted training set followed by a sorted test set
MIN_MEAN_RUN_LENGTH = 20
MIN_MINORITY_ROWS = 10


class ClassRunCounter:
    """Counts the runs of equal labels in a sequence that arrives in parts.

    Counting stops once `can_be_sorted` is false, since no later label can change the result.
    """

    def __init__(self, min_mean_run_length: int = MIN_MEAN_RUN_LENGTH) -> None:
        self.run_count = 0
        self.can_be_sorted = True
        self._min_mean_run_length = min_mean_run_length
        self._row_counts: Counter[Hashable] = Counter()
        self._run_counts: Counter[Hashable] = Counter()
        self._last_label: Hashable = object()

    def update(self, labels: Iterable[Hashable]) -> None:
        for label, run in groupby(labels if self.can_be_sorted else ()):
            if label != self._last_label:
                self.run_count += 1
                self._run_counts[label] += 1
                self._last_label = label
            if self._run_counts[label] > MAX_RUNS_PER_CLASS or len(self._run_counts) > MAX_CLASSES:
                self.can_be_sorted = False
                return
            self._row_counts[label] += len(list(run))

    @property
    def row_count(self) -> int:
        return self._row_counts.total()

    @property
    def is_sorted(self) -> bool:
        return (
            self.can_be_sorted
            and self.row_count - max(self._row_counts.values(), default=0) >= MIN_MINORITY_ROWS
            and self.row_count >= self._min_mean_run_length * self.run_count
        )
