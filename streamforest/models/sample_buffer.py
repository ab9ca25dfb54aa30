"""Buffers of raw rows, for display: a `Window`'s transformed features have no exact inverse."""

import numpy as np

from streamforest.models import state
from streamforest.models.numerics.arrays import Float64Array, IndexArray, Int32Array, resize_array
from streamforest.models.numerics.jit import kernel
from streamforest.models.state import Serializable, stored
from streamforest.models.task import (
    NO_CLASS,
    LabelArray,
    Task,
    count_classes,
    get_class,
    get_classes,
    is_numeric,
)
from streamforest.models.window import get_min_class_count, select_window_rows

EMPTY = NO_CLASS  # The class of an unused slot.
MAX_REFERENCE_ROWS = 1000
DRIFT_COOLDOWN_ROWS = 2000  # Signals within this many rows of the first count as the same drift.


def _create_empty_labels(size: int, is_regression: bool) -> LabelArray:
    """An unused slot has a NaN target. Unlike a learner's, these targets are not scaled."""
    return np.full(size, np.nan) if is_regression else np.full(size, EMPTY, np.int32)


@kernel
def _write_rows(
    ring_rows: Float64Array,
    ring_labels: LabelArray,
    class_counts: Int32Array,
    slot: int,
    min_class_count: int,
    rows: Float64Array,
    labels: LabelArray,
) -> int:
    """Overwrite the oldest rows, skipping those of rare classes. Return the next slot."""
    for row, label in enumerate(labels):
        evicted = get_class(ring_labels[slot])
        while evicted != EMPTY and class_counts[evicted] <= min_class_count:
            slot = (slot + 1) % len(ring_rows)
            evicted = get_class(ring_labels[slot])
        if evicted != EMPTY:
            class_counts[evicted] -= 1
        source, target = rows[row], ring_rows[slot]
        for feature in range(len(source)):
            target[feature] = source[feature]
        ring_labels[slot] = label
        class_counts[get_class(label)] += 1
        slot = (slot + 1) % len(ring_rows)
    return slot


@stored("rows", "labels", "oldest_slot", "class_counts", "window_size")
class SampleBuffer(Serializable):
    """A ring buffer, so each row is copied once. Like `Window`, it retains rows of every class."""

    def __init__(self, task: Task = "classification") -> None:
        self.rows: Float64Array = np.zeros((0, 0))
        self.labels = _create_empty_labels(0, task == "regression")
        self.class_counts: Int32Array = np.zeros(0, np.int32)
        self.oldest_slot = self.window_size = 0

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.shape[1], len(self.class_counts)

    def append(
        self, rows: Float64Array, labels: LabelArray, n_classes: int, size: int, max_capacity: int
    ) -> None:
        """Append `rows`, which have every input feature, and set `window_size` to `size`."""
        self.window_size = size = min(size, max_capacity)
        capacity_fits = size <= len(self.labels) <= min(4 * size, max_capacity)
        if not capacity_fits or self.shape != (rows.shape[1], n_classes):
            self._reallocate(min(size * 3 // 2, max_capacity), rows.shape[1], n_classes)
        if size:
            min_count = get_min_class_count(size, n_classes)
            self.oldest_slot = _write_rows(
                self.rows, self.labels, self.class_counts, self.oldest_slot, min_count, rows, labels
            )

    def get_window_rows(self) -> tuple[Float64Array, LabelArray]:
        """Return up to `window_size` rows and labels, newest first, including rare classes."""
        slots = self._get_newest_slots(len(self.labels))
        classes = get_classes(self.labels[slots])
        in_window = select_window_rows(classes, len(self.class_counts), self.window_size)
        return self.rows[slots[in_window]], self.labels[slots[in_window]]

    def get_newest_rows(self, n_rows: int) -> tuple[Float64Array, LabelArray]:
        """Return up to `n_rows` rows and labels, newest first, regardless of `window_size`."""
        slots = self._get_newest_slots(n_rows)
        return self.rows[slots], self.labels[slots]

    def drop_class(self, label: int) -> None:
        self.rows[self.labels == label] = np.nan
        self.labels[self.labels == label] = EMPTY
        self.class_counts[label] = 0

    def validate_state(self) -> None:
        capacity, n_classes = len(self.rows), len(self.class_counts)
        state.check_shape("labels", self.labels, (capacity,))
        state.check_range("window_size", self.window_size, capacity + 1)
        state.check_range("oldest_slot", self.oldest_slot, max(1, capacity))
        state.check_absent("infinite values in rows", np.isinf(self.rows))
        state.check_absent("infinite labels", np.isinf(self.labels))
        state.check_range("labels", classes := get_classes(self.labels), n_classes, EMPTY)
        counts = count_classes(classes[classes != EMPTY], n_classes)
        state.check_equal("class_counts", self.class_counts.tolist(), counts.tolist())

    def _get_newest_slots(self, n_slots: int) -> IndexArray:
        capacity = len(self.labels)
        slots = (self.oldest_slot - 1 - np.arange(min(n_slots, capacity))) % max(1, capacity)
        return np.compress(get_classes(self.labels[slots]) != EMPTY, slots)

    def _reallocate(self, capacity: int, n_features: int, n_classes: int) -> None:
        self.class_counts = resize_array(self.class_counts, n_classes)
        rows, labels = self.get_window_rows()
        self.rows = np.full((capacity, n_features), np.nan)
        self.labels = _create_empty_labels(capacity, is_numeric(labels))
        self.rows[: len(rows), : rows.shape[1]] = rows[::-1]
        self.labels[: len(rows)] = labels[::-1]
        self.class_counts = count_classes(labels, n_classes).astype(np.int32)
        self.oldest_slot = len(rows) % max(1, capacity)


@stored("budget", "rows", "labels", "rows_seen")
class ReferenceWindow(Serializable):
    """Rows from before the last drift. Its arrays are replaced, never modified in place."""

    def __init__(self, budget: int, task: Task = "classification") -> None:
        self.budget = budget
        self.rows: Float64Array = np.zeros((0, 0))
        self.labels = _create_empty_labels(0, task == "regression")
        self.rows_seen = 0

    def capture_rows(self, sample_buffer: SampleBuffer, rows_seen: int) -> None:
        """Copy rows before the buffer evicts them. Detection lags, so skip the newest half."""
        if len(self.labels) and rows_seen < self.rows_seen + DRIFT_COOLDOWN_ROWS:
            return
        rows, labels = sample_buffer.get_newest_rows(2 * MAX_REFERENCE_ROWS)
        start = len(labels) - min(
            len(labels) // 2, self.budget // (8 * rows.shape[1] + labels.itemsize)
        )
        self.rows, self.labels = rows[start:].copy(), labels[start:].copy()
        self.rows_seen = rows_seen

    def validate_bounds(self, n_features: int, n_classes: int) -> None:
        state.check_shape("labels", self.labels, (len(self.rows),))
        state.check_range("width of rows", self.rows.shape[1], n_features + 1)
        state.check_range("labels", get_classes(self.labels), n_classes)
        state.check_absent("infinite labels", np.isinf(self.labels))
        state.check_absent("infinite values in rows", np.isinf(self.rows))
