"""The labels and probabilities of up to 100,000 scored rows, for the curves of rare classes.

Rows are archived in immutable chunks, one each time the ring buffer of recent rows wraps around.
Recording a row therefore costs nothing extra, a new class resizes nothing, and a reader needs no
copy of the archive.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from streamforest.models.numerics.arrays import Float32Array, Float64Array, Int32Array
from streamforest.models.state import check_finite, check_range, check_shape, dump, load, stored
from streamforest.streaming.metrics.accumulators import RECENT_ROWS, ScoredRows

MAX_WINDOW_ROWS = 100_000
MAX_CHUNKS = MAX_WINDOW_ROWS // RECENT_ROWS
MAX_PROBABILITIES = 2_000_000  # 8 MB. With more than 20 classes, the archive holds fewer rows.


class ScoreChunk(NamedTuple):
    """Consecutive scored rows, with a column for each class that was known at their end."""

    labels: Int32Array
    weights: Float64Array
    probabilities: Float32Array

    @classmethod
    def from_rows(cls, rows: ScoredRows) -> Self:
        # Rounded down, so that for a float32 threshold `rounded >= threshold` holds if and only
        # if `probability >= threshold`. Non-negative floats are ordered like their bit patterns.
        rounded = rows.probabilities.astype(np.float32)
        bits = rounded.view(np.int32)
        bits -= rounded > rows.probabilities
        return cls(rows.labels, rows.weights, rounded)

    def get_scores(self, class_index: int) -> Float32Array:
        if class_index < self.probabilities.shape[1]:
            return self.probabilities[:, class_index]
        return np.zeros(len(self.labels), np.float32)


@stored("row_counts", "class_counts", "labels", "weights", "probabilities")
class _FlatArchive(NamedTuple):
    """The stored form: five arrays, however many chunks there are."""

    row_counts: Int32Array = np.zeros(0, np.int32)
    class_counts: Int32Array = np.zeros(0, np.int32)
    labels: Int32Array = np.zeros(0, np.int32)
    weights: Float64Array = np.zeros(0)
    probabilities: Float32Array = np.zeros(0, np.float32)


@dataclass(frozen=True)
class ScoreArchive:
    chunks: tuple[ScoreChunk, ...] = ()  # oldest first

    @property
    def memory_bytes(self) -> int:
        return sum(array.nbytes for chunk in self.chunks for array in chunk)

    def with_chunk(self, chunk: ScoreChunk) -> ScoreArchive:
        """Append `chunk`, and evict the oldest chunks beyond the limits."""
        chunks = (*self.chunks, chunk)[-MAX_CHUNKS:]
        excess = sum(chunk.probabilities.size for chunk in chunks) - MAX_PROBABILITIES
        while excess > 0 and len(chunks) > 1:
            excess -= chunks[0].probabilities.size
            chunks = chunks[1:]
        return ScoreArchive(chunks)

    def to_state(self) -> Any:
        if not self.chunks:
            return dump(_FlatArchive())
        labels, weights, probabilities = zip(*self.chunks, strict=True)
        row_counts, class_counts = np.array([array.shape for array in probabilities], np.int32).T
        columns = (np.concatenate(arrays, axis=None) for arrays in (labels, weights, probabilities))
        return dump(_FlatArchive(row_counts, class_counts, *columns))

    @classmethod
    def from_state(cls, state: Mapping[str, Any], n_classes: int) -> Self:
        row_counts, class_counts, labels, weights, probabilities = load(_FlatArchive(), state)
        check_range("number of chunks", len(row_counts), MAX_CHUNKS + 1)
        check_shape("class_counts", class_counts, row_counts.shape)
        check_range("row_counts", row_counts, RECENT_ROWS + 1)
        check_range("class_counts", class_counts, n_classes + 1)
        check_shape("labels", labels, (int(row_counts.sum()),))
        check_shape("weights", weights, labels.shape)
        check_shape("probabilities", probabilities, (int(row_counts @ class_counts),))
        check_range("labels", labels, n_classes)
        check_range("weights", weights, np.inf)
        check_finite("probabilities", probabilities)
        chunks, row, cell = [], 0, 0
        for shape in zip(row_counts.tolist(), class_counts.tolist(), strict=True):
            rows, cells = slice(row, row + shape[0]), slice(cell, cell + shape[0] * shape[1])
            views = labels[rows], weights[rows], probabilities[cells].reshape(shape)
            chunks.append(ScoreChunk(*map(np.copy, views)))  # A view would not free its memory.
            row, cell = rows.stop, cells.stop
        return cls(tuple(chunks))


class ScoreWindow(NamedTuple):
    """A snapshot of the scored rows, oldest first, that later learning does not change."""

    chunks: tuple[ScoreChunk, ...]  # all rows; never an empty tuple
    recent: ScoredRows  # the last of them again, in full precision

    def concat_labels(self) -> Int32Array:
        return np.concatenate([chunk.labels for chunk in self.chunks])[-MAX_WINDOW_ROWS:]

    def concat_weights(self) -> Float64Array:
        return np.concatenate([chunk.weights for chunk in self.chunks])[-MAX_WINDOW_ROWS:]

    def get_scores(self, class_index: int, n_rows: int) -> Float32Array | Float64Array:
        """Return the probability of one class in each of the last `n_rows` rows."""
        if n_rows <= len(self.recent.labels):
            return self.recent.probabilities[-n_rows:, class_index]
        return np.concatenate([chunk.get_scores(class_index) for chunk in self.chunks])[-n_rows:]
