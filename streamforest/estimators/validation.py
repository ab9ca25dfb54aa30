"""Validation and conversion of scikit-learn's `X`, `y` and `sample_weight`."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_array, column_or_1d

from streamforest.data import Rows, Table, as_table, table_from_rows, to_rows
from streamforest.data.column_names import make_default_names
from streamforest.data.column_types import MATRIX_TYPE
from streamforest.data.table import get_column_names
from streamforest.errors import InvalidInputError
from streamforest.estimators.label_map import LabelColumn
from streamforest.estimators.sparse_input import MatrixLayout


class InputSchema(NamedTuple):
    """The columns of the first training input, to which later arrays map by position."""

    names: list[str]
    is_named: bool
    is_ordered: bool = True
    layout: MatrixLayout | None = None  # if that input was a wide sparse matrix

    @classmethod
    def infer(cls, X: Any, estimator: Any) -> tuple[Rows, Self]:
        is_named = _has_column_names(X)
        X = X if is_named else _as_array(X, estimator)
        if sparse.issparse(X) and X.shape[1] > estimator.MAX_DENSE_COLUMNS:
            layout = MatrixLayout.infer(X, estimator.columns or ())
            return layout.split_matrix(X), cls(layout.names, is_named=False, layout=layout)
        rows = to_rows(X)
        return rows, cls(list(map(str, get_column_names(rows))), is_named)

    @classmethod
    def from_stored_types(cls, column_types: Mapping[str, str]) -> Self:
        """A model file stores column names, but not in an order that a caller can rely on."""
        for name in (name for name, type_name in column_types.items() if type_name == MATRIX_TYPE):
            layout = MatrixLayout.from_names(name, column_types)
            return cls(layout.names, is_named=False, layout=layout)
        names = list(column_types)
        if set(names) == set(make_default_names(len(names))):
            return cls(make_default_names(len(names)), is_named=False)
        return cls(names, is_named=True, is_ordered=False)

    @property
    def width(self) -> int:
        return self.layout.width if self.layout else len(self.names)

    def read_table(self, X: Any, estimator: object) -> Table:
        if self.layout and not _has_column_names(X):
            return as_table(self.read_rows(X, estimator)).drop(self.names[-1])
        return table_from_rows(self._validate_input(X, estimator), self.names)

    def read_rows(self, X: Any, estimator: object) -> Rows:
        X = self._validate_input(X, estimator)
        if self.layout and not _has_column_names(X):
            return self.layout.split_matrix(X)
        return to_rows(X, self.names)

    def _validate_input(self, X: Any, estimator: object) -> Any:
        if _has_column_names(X):
            return X
        if not self.is_ordered:
            raise InvalidInputError("This model matches columns by name: pass a frame or records.")
        array = _as_array(X, estimator)
        if array.shape[1] != self.width:
            raise InvalidInputError(
                f"X has {array.shape[1]} features, but {type(estimator).__name__} is expecting"
                f" {self.width} features as input. Only named columns may be added or omitted."
            )
        return array


def as_labels(y: Any) -> LabelColumn:
    if y is None:
        raise InvalidInputError("This requires y to be passed, but the target y is None.")
    if isinstance(y, list | tuple) and not (y and isinstance(y[0], list | tuple | np.ndarray)):
        return LabelColumn(y)  # an array would convert [1, "a"] to two strings
    array = np.asarray(y)  # `column_or_1d` would convert nullable booleans and integers to floats
    if array.ndim != 1:
        array = column_or_1d(array, warn=True)
    # `tolist` converts a time in nanoseconds to an integer.
    return LabelColumn(list(array) if array.dtype.kind in "mM" else array.tolist(), array.dtype)


def as_weights(sample_weight: Any) -> Any:
    return None if sample_weight is None else np.atleast_1d(np.asarray(sample_weight))


def get_frame_names(X: Any) -> list[str]:
    """Return the column names that are strings, or [] if `X` is not a data frame."""
    if nw.dependencies.is_pandas_like_dataframe(X):  # narwhals refuses duplicate names
        return [name for name in X.columns.tolist() if isinstance(name, str)]
    frame = nw.from_native(X, pass_through=True)
    return frame.columns if isinstance(frame, nw.DataFrame | nw.LazyFrame) else []


def _has_column_names(X: Any) -> bool:
    if isinstance(X, list | tuple):
        return bool(X) and isinstance(X[0], Mapping)
    return not isinstance(X, np.ndarray) and bool(get_frame_names(X))


def _as_array(X: Any, estimator: object) -> Any:
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind != "c":
        return X  # `check_array` takes longer than predicting one row
    dtype = object if isinstance(X, list | tuple) else None
    return check_array(X, "csr", dtype=dtype, ensure_all_finite=False, estimator=estimator)
