"""Rows of sparse values."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamforest.models.numerics.arrays import Float32Array

type Int64Array = NDArray[np.int64]


class SparseRows(NamedTuple):
    """The CSR layout with 64-bit keys. SciPy's costs more to slice than a row does to predict."""

    offsets: Int64Array  # Row i has the entries from offsets[i] to offsets[i + 1].
    keys: Int64Array
    values: Float32Array

    @classmethod
    def create_empty(cls, n_rows: int) -> Self:
        return cls(np.zeros(n_rows + 1, np.int64), np.zeros(0, np.int64), np.zeros(0, np.float32))

    @classmethod
    def concatenate(cls, parts: Sequence[SparseRows]) -> Self:
        offsets, keys, values = zip(*parts, strict=True)
        lengths = np.concatenate([[0], *map(np.diff, offsets)])
        return cls(lengths.cumsum(), np.concatenate(keys), np.concatenate(values))

    def take(self, index: Any) -> SparseRows:
        """Select rows by a slice, a mask or an array of indices."""
        starts, stops = self.offsets[:-1][index], self.offsets[1:][index]
        offsets = np.zeros(len(starts) + 1, np.int64)
        np.cumsum(stops - starts, out=offsets[1:])
        entries: slice | Int64Array
        if isinstance(index, slice) and not index.step and len(starts):
            entries = slice(starts[0], stops[-1])
        else:
            entries = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], stops - starts)
        return SparseRows(offsets, self.keys[entries], self.values[entries])
