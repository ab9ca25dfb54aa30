"""A block of consecutively predicted rows, which is compressed once it is full."""

import math
from collections.abc import Sequence
from compression import zstd
from itertools import accumulate
from typing import Self

import numpy as np
from numpy.typing import NDArray

from streamforest.errors import InvalidInputError
from streamforest.models.numerics.arrays import resize_array
from streamforest.models.state import check_equal, check_finite, check_range, check_shape
from streamforest.streaming.delayed_labels.rows import (
    MAX_OUTPUTS,
    MAX_PENDING_BYTES_PER_REQUEST,
    PREDICTED_VALUE,
    PendingPrediction,
    stack_probabilities,
)
from streamforest.utils.serialization import State

COHORT_ROWS = 1024
PARTS_PER_ROW = 4  # Its outputs, and the three parts of its `SerializedRow`.
ID_OVERHEAD_BYTES = 150  # A string, and its entry in the store's index.

# A row's status. The values are stored. Only rows from PENDING on keep their data.
FREE = 0
EXPIRED = 1  # It never got a label.
PENDING = 2
DEFERRED = 3  # It has a label, and waits for its turn.
LEARNED = 4  # It is kept so that a rollback can make it PENDING again.
REPLACED = 5  # Its id was predicted again. It is kept for a label that is being committed.

type Indices = NDArray[np.intp]

_STORED_ARRAYS = (
    "status",
    "labels",
    "targets",
    "thresholds",
    "predicted_at",
    "expires_at",
    "output_counts",
    "predicted",
)


class Cohort:
    """The rows whose sequence numbers have one quotient by `COHORT_ROWS`, by remainder."""

    def __init__(self) -> None:
        self.ids = [""] * COHORT_ROWS
        self.status = np.zeros(COHORT_ROWS, np.int8)
        self.labels = np.zeros(COHORT_ROWS, np.int32)
        # Each label as a number. In regression, `labels` tells whether it exceeds its threshold.
        self.targets, self.thresholds = np.full((2, COHORT_ROWS), np.nan)
        self.predicted_at = np.zeros(COHORT_ROWS)
        self.expires_at = np.zeros(COHORT_ROWS)
        self.output_counts = np.ones(COHORT_ROWS, np.int32)
        self.predicted = np.zeros((COHORT_ROWS, 3), np.int32)
        self.probabilities = np.zeros((COHORT_ROWS, 0), np.float16)  # For the selection test.
        self._parts: list[bytes] | None = [b""] * (PARTS_PER_ROW * COHORT_ROWS)
        self._compressed, self._offsets = b"", np.zeros(0, np.int64)  # In place of `_parts`.
        self._data_bytes = self._id_bytes = 0
        self._update_summary()

    @property
    def memory_bytes(self) -> int:
        return 96 * COHORT_ROWS + self.probabilities.nbytes + self._data_bytes + self._id_bytes

    def write_rows(self, start: int, ids: Sequence[str], rows: Sequence[PendingPrediction]) -> None:
        span = slice(start, start + len(rows))
        predicted_at, expires_at, predicted, output_counts, *_ = zip(*rows, strict=True)
        self.ids[span], self.status[span], self.predicted[span] = ids, PENDING, predicted
        self.predicted_at[span], self.expires_at[span] = predicted_at, expires_at
        self.output_counts[span] = output_counts
        probabilities, self.thresholds[span] = stack_probabilities(rows)
        n_classes = max(self.probabilities.shape[1], probabilities.shape[1])
        self.probabilities = resize_array(self.probabilities, COHORT_ROWS, n_classes)
        self.probabilities[span, : probabilities.shape[1]] = probabilities
        if not self._parts:  # A restored cohort is compressed even if it is not full.
            self._parts = self._read_parts(range(COHORT_ROWS))
            self._compressed, self._data_bytes = b"", sum(map(len, self._parts))
        parts = [part for row in rows for part in (row.outputs, *row.row)]
        self._parts[PARTS_PER_ROW * span.start : PARTS_PER_ROW * span.stop] = parts
        self._data_bytes += sum(map(len, parts))
        self._id_bytes += sum(map(len, ids)) + ID_OVERHEAD_BYTES * len(ids)
        if span.stop == COHORT_ROWS:
            self._seal()
        self._update_summary()

    def read_rows(self, indices: Indices) -> list[PendingPrediction]:
        parts = self._read_parts(indices.tolist())
        rows = map(
            PendingPrediction,
            self.predicted_at[indices].tolist(),
            self.expires_at[indices].tolist(),
            map(tuple, self.predicted[indices].tolist()),
            self.output_counts[indices].tolist(),
            parts[::PARTS_PER_ROW],
            zip(*(parts[offset::PARTS_PER_ROW] for offset in (1, 2, 3)), strict=True),
            strict=True,
        )
        return list(rows)

    def set_times(self, indices: Indices, predicted_at: float, expires_at: float) -> None:
        self.predicted_at[indices], self.expires_at[indices] = predicted_at, expires_at
        self._update_summary()

    def set_status(self, indices: Indices, status: int) -> None:
        if status < PENDING:
            for index in indices[self.status[indices] >= PENDING].tolist():
                self._id_bytes -= len(self.ids[index]) + ID_OVERHEAD_BYTES
                self.ids[index] = ""
                if self._parts:
                    span = slice(PARTS_PER_ROW * index, PARTS_PER_ROW * (index + 1))
                    self._data_bytes -= sum(map(len, self._parts[span]))
                    self._parts[span] = [b""] * PARTS_PER_ROW
        self.status[indices] = status
        self._update_summary()
        if not self._parts:
            sealed_count = np.count_nonzero(np.diff(self._offsets[::PARTS_PER_ROW]))
            if 0 < 4 * self.row_count < sealed_count:  # Most of the data is of removed rows.
                self._seal()

    def to_state(self) -> State:
        data, offsets = self._compress() if self._parts else (self._compressed, self._offsets)
        return {
            "ids": list(self.ids),
            **{key: getattr(self, key).copy() for key in _STORED_ARRAYS},
            "probabilities": self.probabilities.copy(),
            "data": np.frombuffer(data, np.uint8),
            "offsets": offsets,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        """The compressed rows are validated only when they are read."""
        cohort = cls()
        for key in _STORED_ARRAYS:
            check_shape(key, state[key], getattr(cohort, key).shape)
            getattr(cohort, key)[...] = state[key]
        cohort.ids = list(map(str, state["ids"]))
        cohort.probabilities = state["probabilities"].astype(np.float16).reshape(COHORT_ROWS, -1)
        cohort._parts, cohort._compressed = None, state["data"].tobytes()
        cohort._offsets = state["offsets"].astype(np.int64)
        check_equal("number of ids", len(cohort.ids), COHORT_ROWS)
        check_range("status", cohort.status, REPLACED + 1)
        check_range("output_counts", cohort.output_counts, MAX_OUTPUTS + 1, 1)
        check_range("predicted", cohort.predicted, 2**31, PREDICTED_VALUE)
        check_finite("probabilities", cohort.probabilities)
        check_shape("offsets", cohort._offsets, (PARTS_PER_ROW * COHORT_ROWS + 1,))
        check_range("offsets", cohort._offsets, 8 * MAX_PENDING_BYTES_PER_REQUEST)
        cohort._data_bytes = len(cohort._compressed)
        cohort._id_bytes = sum(len(row_id) + ID_OVERHEAD_BYTES for row_id in cohort.ids if row_id)
        cohort._update_summary()
        return cohort

    def _update_summary(self) -> None:
        """Cache what lets the store skip a cohort without reading its arrays."""
        self.counts: list[int] = np.bincount(self.status, minlength=REPLACED + 1).tolist()
        self.row_count = sum(self.counts[PENDING:])
        is_pending, is_learned = self.status == PENDING, self.status == LEARNED
        is_waiting = is_pending | (self.status == DEFERRED)
        self.first_pending_at = float(self.predicted_at.min(where=is_pending, initial=math.inf))
        self.first_expiry = float(self.expires_at.min(where=is_waiting, initial=math.inf))
        self.first_learned_expiry = float(self.expires_at.min(where=is_learned, initial=math.inf))

    def _read_parts(self, indices: Sequence[int]) -> list[bytes]:
        slots = [PARTS_PER_ROW * index + part for index in indices for part in range(PARTS_PER_ROW)]
        if self._parts:
            return [self._parts[slot] for slot in slots]
        offsets = self._offsets.tolist()
        try:
            data = zstd.ZstdDecompressor().decompress(self._compressed, offsets[-1])
        except zstd.ZstdError:
            raise InvalidInputError("The stored row is damaged.") from None
        return [data[offsets[slot] : offsets[slot + 1]] for slot in slots]

    def _compress(self) -> tuple[bytes, NDArray[np.int64]]:
        has_data = (self.status >= PENDING).repeat(PARTS_PER_ROW).tolist()
        parts = self._read_parts(range(COHORT_ROWS))
        parts = [part if keep else b"" for part, keep in zip(parts, has_data, strict=True)]
        offsets = np.fromiter(accumulate(map(len, parts), initial=0), np.int64)
        return zstd.compress(b"".join(parts), 1), offsets

    def _seal(self) -> None:
        self._compressed, self._offsets = self._compress()
        self._parts, self._data_bytes = None, len(self._compressed)
