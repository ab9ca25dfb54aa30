"""The most recently predicted rows. They are in memory only, and no part of a model's state."""

import threading
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamforest.models.numerics.arrays import Float64Array

MAX_ROWS = 1000
BUDGET_DIVISOR = 64  # The log takes at most this fraction of the model's memory budget.
UNRECORDED = np.inf  # For a feature that is newer than the row. An encoded value is never infinite.


class LoggedRows(NamedTuple):
    features: Float64Array
    outputs: Float64Array  # Each row's prediction: its class index, or its value.
    times: Float64Array
    rows_seen: Float64Array  # The number of rows that the model had learned by then.

    @classmethod
    def allocate(cls, row_count: int, width: int) -> LoggedRows:
        return cls(np.full((row_count, width), UNRECORDED), *np.zeros((3, row_count)))

    @classmethod
    def merge(cls, parts: Sequence[LoggedRows], width: int) -> LoggedRows:
        """Return the newest rows of several processes, oldest first, with `width` features."""
        merged = cls(*map(np.concatenate, zip(*(p.resize(width) for p in parts), strict=True)))
        return merged.take(np.argsort(merged.times, kind="stable")[-MAX_ROWS:])

    def take(self, indices: NDArray[np.intp]) -> LoggedRows:
        return LoggedRows(*(array[indices] for array in self))

    def resize(self, width: int) -> LoggedRows:
        features = np.full((len(self.features), width), UNRECORDED)
        features[:, : self.features.shape[1]] = self.features[:, :width]
        return self._replace(features=features)


class PredictionLog:
    """A thread-safe ring buffer. Appending only copies, and all statistics wait for a request."""

    def __init__(self, model_budget_bytes: int) -> None:
        self._model_budget_bytes = model_budget_bytes
        self._max_bytes = model_budget_bytes // BUDGET_DIVISOR
        self._lock = threading.Lock()
        self._ring = LoggedRows.allocate(0, 0)
        self._append_count = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return PredictionLog, (self._model_budget_bytes,), {"_max_bytes": self._max_bytes}

    def get_reserved_bytes(self, width: int) -> int:
        """Its size when it is full, so that predictions do not change a model's reported size."""
        return self._get_capacity(width) * _get_row_bytes(width)

    def limit_memory(self, used_bytes: int) -> None:
        """Evict rows to fit in what the model's other `used_bytes` leave of its budget."""
        budget = self._model_budget_bytes
        with self._lock:
            self._max_bytes = max(0, min(budget // BUDGET_DIVISOR, budget - used_bytes))
            capacity, width = self._ring.features.shape
            if capacity != self._get_capacity(width):
                self._reallocate(width)

    def append(self, features: Float64Array, outputs: NDArray[Any], rows_seen: int) -> None:
        row_count, width = features.shape
        if not (row_count and width):
            return
        with self._lock:
            if width != self._ring.features.shape[1]:
                self._reallocate(width)
            ring, capacity = self._ring, len(self._ring.times)
            if not capacity:
                return
            slots: int | NDArray[np.intp]
            source: int | slice
            if row_count == 1:  # Integer indices are several times faster.
                slots, source = self._append_count % capacity, 0
            else:
                row_count = min(row_count, capacity)
                slots = (self._append_count + np.arange(row_count)) % capacity
                source = slice(-row_count, None)
            ring.features[slots], ring.outputs[slots] = features[source], outputs[source]
            ring.times[slots], ring.rows_seen[slots] = time.time(), rows_seen
            self._append_count += row_count

    def copy_rows(self) -> LoggedRows:
        """Oldest first."""
        with self._lock:
            return self._copy_newest(MAX_ROWS)

    def _copy_newest(self, max_rows: int) -> LoggedRows:
        capacity, stop = len(self._ring.times), self._append_count
        return self._ring.take(np.arange(stop - min(stop, capacity, max_rows), stop) % capacity)

    def _get_capacity(self, width: int) -> int:
        return min(MAX_ROWS, self._max_bytes // _get_row_bytes(width)) if width else 0

    def _reallocate(self, width: int) -> None:
        capacity = self._get_capacity(width)
        retained = self._copy_newest(capacity).resize(width)
        self._ring, self._append_count = LoggedRows.allocate(capacity, width), len(retained.times)
        for target, source in zip(self._ring, retained, strict=True):
            target[: len(source)] = source


def _get_row_bytes(width: int) -> int:
    return 8 * (width + len(LoggedRows._fields) - 1)
