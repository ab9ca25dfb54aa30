"""One model's rows that were predicted with ids, from their prediction until they are learned."""

import hashlib
import math
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from streamforest.errors import NotFoundError, StorageError
from streamforest.models.numerics.arrays import Float64Array, Int32Array
from streamforest.models.state import check_range, state_path
from streamforest.streaming.delayed_labels.cohort import (
    COHORT_ROWS,
    DEFERRED,
    EXPIRED,
    FREE,
    ID_OVERHEAD_BYTES,
    LEARNED,
    PENDING,
    REPLACED,
    Cohort,
    Indices,
)
from streamforest.streaming.delayed_labels.rows import PendingPrediction
from streamforest.streaming.delayed_labels.scheduler import LabelScheduler, SequenceNumbers
from streamforest.utils.retention import RetentionPolicy
from streamforest.utils.rwlock import ReadWriteLock
from streamforest.utils.serialization import State

MAX_FINISHED_IDS = 250_000  # At least this many are remembered, to tell them from unknown ones.
COUNTERS = ("predicted", "labeled", "defaulted", "expired", "discarded")


class StoreChanges(NamedTuple):
    """What one `LabelUpdate` does to the store. Rows are given by sequence number."""

    labeled: SequenceNumbers
    labels: Int32Array
    learned: SequenceNumbers
    discarded: SequenceNumbers  # Labeled rows that will never be learned.
    expired: SequenceNumbers
    default_count: int  # How many of `labels` come from the label policy.
    retain_learned: bool  # The model has a checkpoint, so a rollback may need the learned rows.
    now: float
    scheduler: LabelScheduler
    targets: Float64Array | None = None  # `labels` as numbers, if the task may be regression.


class StoredRow(NamedTuple):
    id: str
    status: int
    label: int
    prediction: PendingPrediction
    target: float = math.nan


class PendingLabelStore:
    """Thread-safe. `add` may run while a `LabelUpdate` is built, which holds `lock` for reading."""

    def __init__(self) -> None:
        self.cohorts: dict[int, Cohort] = {}  # In ascending order.
        self.numbers: dict[str, int] = {}  # The sequence number of each id's newest row.
        self.next_number = 0
        self.scheduler = LabelScheduler()
        self.counters = dict.fromkeys(COUNTERS, 0)
        self.lock = ReadWriteLock()
        self._finished_ids = array("Q")  # Hashes, with the lowest bit set if the row was learned.

    @property
    def memory_bytes(self) -> int:
        cohort_bytes = sum(cohort.memory_bytes for cohort in list(self.cohorts.values()))
        return cohort_bytes + 8 * len(self._finished_ids)

    def check_capacity(
        self, rows: Mapping[str, PendingPrediction], limits: RetentionPolicy
    ) -> None:
        """Learned rows do not count, because `add` evicts them when it has to."""
        count = sum(row_id not in self.numbers for row_id in rows)
        size = sum(row.size + ID_OVERHEAD_BYTES for row in rows.values())
        for cohort in list(self.cohorts.values()):
            count += (waiting_count := cohort.counts[PENDING] + cohort.counts[DEFERRED])
            size += cohort.memory_bytes * waiting_count // max(1, cohort.row_count)
        if count > limits.max_count or size > limits.max_bytes:
            raise StorageError(
                f"With this request, {count:,} rows of {size / 1e6:,.1f} MB would wait for labels, "
                f"over STREAMFOREST_MAX_PENDING_IDS={limits.max_count} or "
                f"STREAMFOREST_MAX_PENDING_MB={limits.max_bytes / 1e6:g}. Nothing was stored. Send "
                "labels, set a label_policy, lower STREAMFOREST_MAX_PENDING_SECONDS or "
                "raise the limit."
            )

    def add(self, rows: Mapping[str, PendingPrediction], max_bytes: float = math.inf) -> None:
        with self.lock.lock_for_writing():
            previous = np.array(
                [self.numbers[key] for key in rows if key in self.numbers], np.int64
            )
            if self._renew_repeated_rows(previous, list(rows.values())):
                return
            for cohort, indices in self._group_by_cohort(np.sort(previous)):
                replaced = indices[cohort.status[indices] == PENDING]
                self.counters["predicted"] -= len(replaced)
                cohort.set_status(replaced, REPLACED)
            self._append_rows(list(rows), list(rows.values()))
            self.counters["predicted"] += len(rows)
            excess = self.memory_bytes - max_bytes
            for index, cohort in list(self.cohorts.items()) if excess > 0 else ():
                if excess > 0 and cohort.counts[LEARNED]:
                    excess -= cohort.memory_bytes * cohort.counts[LEARNED] // cohort.row_count
                    self._finish_rows(_select_rows(index, cohort.status == LEARNED), FREE)

    def apply_changes(self, changes: StoreChanges) -> None:
        with self.lock.lock_for_writing():
            start, new_count = 0, 0
            for cohort, indices in self._group_by_cohort(changes.labeled):
                new_count += int(np.count_nonzero(cohort.status[indices] != DEFERRED))
                span = slice(start, start := start + len(indices))
                cohort.labels[indices] = changes.labels[span]
                cohort.targets[indices] = (
                    np.nan if changes.targets is None else changes.targets[span]
                )
                cohort.set_status(indices, DEFERRED)
            for cohort, indices in self._group_by_cohort(changes.learned):
                cohort.set_status(indices, LEARNED)
            if not changes.retain_learned:
                self._finish_rows(changes.learned, FREE)
            self._finish_rows(changes.discarded, EXPIRED)
            self._finish_rows(changes.expired, EXPIRED)
            cutoff = changes.now if changes.retain_learned else math.inf
            for index, cohort in list(self.cohorts.items()):
                if cohort.counts[REPLACED] or (
                    cohort.counts[LEARNED] and cohort.first_learned_expiry <= cutoff
                ):
                    is_obsolete = (cohort.status == LEARNED) & (cohort.expires_at <= cutoff)
                    is_obsolete |= cohort.status == REPLACED
                    self._finish_rows(_select_rows(index, is_obsolete), FREE)
            self.scheduler = changes.scheduler
            self.counters["labeled"] += new_count - changes.default_count
            self.counters["defaulted"] += changes.default_count
            self.counters["expired"] += len(changes.expired)
            self.counters["discarded"] += len(changes.discarded)

    def remove_learned(self, expiry_times: Mapping[str, float]) -> None:
        """For journal entries that name their rows by id and expiry time."""
        with self.lock.lock_for_writing():
            numbers = [
                number
                for row_id, expires_at in expiry_times.items()
                if (number := self.numbers.get(row_id)) is not None
                and self.cohorts[number // COHORT_ROWS].expires_at[number % COHORT_ROWS]
                == expires_at
            ]
            for cohort, indices in self._group_by_cohort(
                learned := np.sort(np.array(numbers, int))
            ):
                cohort.set_status(indices, LEARNED)
            self._finish_rows(learned, FREE)
            self.counters["labeled"] += len(numbers)

    def clear_labels(self, classes: Sequence[int]) -> None:
        """Make the deferred rows of `classes` pending again."""
        with self.lock.lock_for_writing():
            for cohort in self.cohorts.values():
                is_cleared = (cohort.status == DEFERRED) & np.isin(cohort.labels, classes)
                cohort.set_status(np.flatnonzero(is_cleared), PENDING)
                self.counters["labeled"] -= int(is_cleared.sum())

    def get_finished_status(self, ids: Sequence[str]) -> list[int]:
        """For ids that are not stored: LEARNED, EXPIRED, or FREE if an id is unknown.

        The caller holds `lock`, because `_finished_ids` cannot grow while NumPy views it.
        """
        hashes, finished = list(map(_hash_id, ids)), np.frombuffer(self._finished_ids, np.uint64)
        candidates = np.array([item | bit for item in hashes for bit in (0, 1)], np.uint64)
        matches = finished[np.isin(finished, candidates)].tolist()
        status = {item & ~1: LEARNED if item & 1 else EXPIRED for item in matches}
        return [status.get(item, FREE) for item in hashes]

    def add_finished_ids(self, other: PendingLabelStore) -> None:
        self._finished_ids = (self._finished_ids + other._finished_ids)[-2 * MAX_FINISHED_IDS :]

    def read_rows(self, numbers: SequenceNumbers) -> list[PendingPrediction]:
        groups = self._group_by_cohort(numbers)
        return [row for cohort, indices in groups for row in cohort.read_rows(indices)]

    def get_row(self, row_id: str) -> PendingPrediction:
        with self.lock.lock_for_reading():
            if (number := self.numbers.get(row_id)) is None:
                raise NotFoundError(
                    f"No row is stored for id={row_id!r}. It was never predicted, or it has been "
                    "learned or has expired."
                )
            return self.read_rows(np.array([number]))[0]

    def iterate_rows(self) -> Iterator[StoredRow]:
        for cohort in self.cohorts.values():
            indices = np.flatnonzero((cohort.status >= PENDING) & (cohort.status <= LEARNED))
            ids = map(cohort.ids.__getitem__, indices.tolist())
            status, labels = cohort.status[indices].tolist(), cohort.labels[indices].tolist()
            rows, targets = cohort.read_rows(indices), cohort.targets[indices].tolist()
            yield from map(StoredRow, ids, status, labels, rows, targets, strict=True)

    def copy_with_rows(self, rows: Sequence[StoredRow]) -> PendingLabelStore:
        """A store with this one's counters and observed delays, which holds only `rows`."""
        store = PendingLabelStore()
        store._append_rows([row.id for row in rows], [row.prediction for row in rows])
        status = np.array([row.status for row in rows], np.int8)
        labels = np.array([row.label for row in rows], np.int32)
        for index, cohort in store.cohorts.items():
            span = slice(index * COHORT_ROWS, (index + 1) * COHORT_ROWS)
            cohort.labels[: len(labels[span])] = labels[span]
            cohort.targets[: len(labels[span])] = [row.target for row in rows[span]]
            for value in (DEFERRED, LEARNED):
                cohort.set_status(np.flatnonzero(status[span] == value), value)
        store.counters, store._finished_ids = dict(self.counters), self._finished_ids[:]
        store.scheduler = replace(
            self.scheduler,
            newest_labeled=int(np.flatnonzero(status != PENDING).max(initial=-1)),
            cursor=0,
            has_backlog=bool((status == DEFERRED).any()),
            is_selective=False,
        )
        return store

    def get_counts(self, expiry_time: float) -> dict[str, Any]:
        """Takes no lock. Pending rows up to `expiry_time` count as expired already."""
        pending_count = deferred_count = overdue_count = 0
        for cohort in list(self.cohorts.values()):
            pending_count += cohort.counts[PENDING]
            deferred_count += cohort.counts[DEFERRED]
            if cohort.first_expiry <= expiry_time:
                is_overdue = (cohort.status == PENDING) & (cohort.expires_at <= expiry_time)
                overdue_count += int(is_overdue.sum())
        predicted, labeled = self.counters["predicted"], self.counters["labeled"]
        return {
            "pending_ids": pending_count - overdue_count,
            "deferred_ids": deferred_count,
            "expired_ids": self.counters["expired"] + overdue_count,
            "discarded_labels": self.counters["discarded"],
            "default_labels": self.counters["defaulted"],
            "label_coverage": min(max(labeled / predicted, 0.0), 1.0) if predicted > 0 else None,
        }

    def reset_counters(self) -> None:
        """The rows that still wait remain counted, so that their labels give a true coverage."""
        counts = self.get_counts(-math.inf)
        predicted, labeled = counts["pending_ids"] + counts["deferred_ids"], counts["deferred_ids"]
        self.counters = dict.fromkeys(COUNTERS, 0) | {"predicted": predicted, "labeled": labeled}

    def to_state(self) -> State:
        with self.lock.lock_for_reading():
            return {
                "cohorts": [c.to_state() | {"index": index} for index, c in self.cohorts.items()],
                "next_number": self.next_number,
                "scheduler": self.scheduler.to_state(),
                "counters": dict(self.counters),
                "finished_ids": np.array(self._finished_ids, np.uint64),
            }

    @classmethod
    def from_state(cls, state: State, n_classes: int) -> Self:
        store = cls()
        store.next_number, start = int(state["next_number"]), 0
        check_range("next_number", np.array(store.next_number), 2**62)
        for position, cohort_state in enumerate(state["cohorts"]):
            with state_path("cohorts"), state_path(str(position)):
                index, cohort = int(cohort_state["index"]), Cohort.from_state(cohort_state)
                numbers = _select_rows(index, cohort.status >= PENDING)
                check_range("sequence numbers", numbers, store.next_number, start)
                check_range("labels", cohort.labels[cohort.status == DEFERRED], n_classes)
            store.cohorts[index], start = cohort, (index + 1) * COHORT_ROWS
            store.numbers.update((cohort.ids[n % COHORT_ROWS], n) for n in numbers.tolist())
        with state_path("scheduler"):
            store.scheduler = LabelScheduler.from_state(state["scheduler"])
        store.counters = {name: int(state["counters"][name]) for name in COUNTERS}
        store._finished_ids.frombytes(state["finished_ids"].astype(np.uint64).tobytes())
        return store

    def _renew_repeated_rows(self, numbers: SequenceNumbers, rows: list[PendingPrediction]) -> bool:
        """A retry of the newest request keeps its numbers, as a gap would change deferrals."""
        newest = np.arange(self.next_number - len(rows), self.next_number)
        if not (rows and np.array_equal(numbers, newest)):
            return False
        groups = list(self._group_by_cohort(numbers))
        if any((cohort.status[indices] != PENDING).any() for cohort, indices in groups):
            return False
        stored = (row for cohort, indices in groups for row in cohort.read_rows(indices))
        renewed = (
            old._replace(predicted_at=rows[0].predicted_at, expires_at=rows[0].expires_at)
            for old in stored
        )
        if list(renewed) != rows:
            return False
        for cohort, indices in groups:
            cohort.set_times(indices, rows[0].predicted_at, rows[0].expires_at)
        return True

    def _append_rows(self, ids: Sequence[str], rows: Sequence[PendingPrediction]) -> None:
        first, start = self.next_number, 0
        while start < len(rows):
            index, offset = divmod(first + start, COHORT_ROWS)
            span = slice(start, start := start + COHORT_ROWS - offset)
            cohort = self.cohorts.get(index) or Cohort()
            cohort.write_rows(offset, ids[span], rows[span])
            self.cohorts[index] = cohort
        self.next_number += len(rows)
        self.numbers.update(zip(ids, range(first, self.next_number), strict=True))

    def _finish_rows(self, numbers: SequenceNumbers, status: int) -> None:
        """Drop the rows' data, and remember what became of their ids."""
        for cohort, indices in self._group_by_cohort(numbers):
            first = int(numbers[0]) // COHORT_ROWS * COHORT_ROWS
            numbers = numbers[len(indices) :]
            for index, was in zip(indices.tolist(), cohort.status[indices].tolist(), strict=True):
                if self.numbers.get(row_id := cohort.ids[index]) == first + index:
                    del self.numbers[row_id]
                    self._finished_ids.append(_hash_id(row_id) | (was == LEARNED))
            cohort.set_status(indices, status)
            if not cohort.row_count:
                del self.cohorts[first // COHORT_ROWS]
        if len(self._finished_ids) > 2 * MAX_FINISHED_IDS:
            del self._finished_ids[:-MAX_FINISHED_IDS]

    def _group_by_cohort(self, numbers: SequenceNumbers) -> Iterable[tuple[Cohort, Indices]]:
        """`numbers` must be sorted."""
        quotients, indices = np.divmod(numbers, COHORT_ROWS)
        bounds = np.flatnonzero(np.diff(quotients, prepend=-1, append=-1)).tolist()
        return [(self.cohorts[int(quotients[a])], indices[a:b]) for a, b in pairwise(bounds)]


def _select_rows(cohort_index: int, mask: Any) -> SequenceNumbers:
    return cohort_index * COHORT_ROWS + np.flatnonzero(mask)


def _hash_id(row_id: str) -> int:
    return int.from_bytes(hashlib.blake2b(row_id.encode(), digest_size=8).digest()) & ~1
