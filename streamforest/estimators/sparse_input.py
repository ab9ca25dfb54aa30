"""Passes a wide SciPy matrix to the encoder without making it dense."""

import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from streamforest.data.table import NamedArray
from streamforest.errors import InvalidInputError

MAX_FREQUENT_COLUMNS = 64
MIN_FREQUENCY = 0.25


class MatrixLayout(NamedTuple):
    """Columns that are often nonzero stay columns of their own, so that trees can split on them.

    All others are the entries of one column, whose name gives the range, such as `x0:x4999`.
    """

    width: int
    dense_indices: tuple[int, ...]

    @classmethod
    def infer(cls, matrix: Any, declared_names: Collection[str]) -> Self:
        n_rows, width = matrix.shape
        indices, counts = np.unique(matrix.indices[matrix.data != 0], return_counts=True)
        ranked = np.argsort(-counts, kind="stable")[:MAX_FREQUENT_COLUMNS]
        frequent = indices[ranked[counts[ranked] >= MIN_FREQUENCY * n_rows]].tolist()
        return cls(width, tuple(sorted({*frequent, *_parse_indices(declared_names, width)})))

    @classmethod
    def from_names(cls, matrix_name: str, names: Collection[str]) -> Self:
        width = 1 + int(matrix_name.removeprefix("x0:x"))
        return cls(width, tuple(sorted(_parse_indices(names, width))))

    @property
    def names(self) -> list[str]:
        return [*(f"x{index}" for index in self.dense_indices), f"x0:x{self.width - 1}"]

    def split_matrix(self, values: Any) -> NamedArray:
        matrix = sparse.csr_array(values, dtype=np.float64, copy=True)
        matrix.sum_duplicates()
        rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
        if len(infinite := np.flatnonzero(np.isinf(matrix.data))):
            name, row = f"x{matrix.indices[infinite[0]]}", int(rows[infinite[0]])
            raise InvalidInputError(f"Column {name!r} has an infinite value.", row=row, column=name)
        is_dense = np.isin(matrix.indices, self.dense_indices)
        dense = np.zeros((matrix.shape[0], len(self.dense_indices) + 1))
        columns = np.searchsorted(self.dense_indices, matrix.indices[is_dense])
        dense[rows[is_dense], columns] = matrix.data[is_dense]
        matrix.data[is_dense | np.isnan(matrix.data)] = 0
        matrix.eliminate_zeros()
        return NamedArray(dense, self.names, matrix)


def _parse_indices(names: Collection[str], width: int) -> Sequence[int]:
    indices = [int(name[1:]) for name in names if re.fullmatch("x(0|[1-9][0-9]*)", name)]
    return [index for index in indices if index < width]
