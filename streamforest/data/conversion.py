"""Converts records, arrays and data frames to flat tables, without coercing values."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain, repeat
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamforest.data.column_names import normalize_name, resolve_names
from streamforest.data.flattening import flatten_record, flatten_table
from streamforest.data.limits import check_cell_count, check_column_count
from streamforest.data.series import CONVERSION_ERRORS, JSON_SCALAR_TYPES, build_series
from streamforest.data.table import NamedArray, Record, Rows, Table
from streamforest.errors import InvalidInputError

if TYPE_CHECKING:
    import narwhals as nw


def to_rows(rows: Any, columns: Sequence[str] | None = None) -> Rows:
    """Like `table_from_rows`, but returns the container that is cheapest to encode."""
    if _is_numeric_matrix(rows) and rows.dtype.kind != "b":
        return NamedArray(rows, resolve_names(columns, rows.shape[1]))
    if _is_pandas_frame(rows) and (values := _try_get_numbers(rows)) is not None:
        return NamedArray(values, resolve_names(rows.columns.tolist(), rows.shape[1]))
    return to_record_or_table(rows, columns)


def to_record_or_table(rows: Any, columns: Sequence[str] | None = None) -> Record | Table:
    """Like `table_from_rows`, but returns a single row of JSON scalars as a record."""
    row, names = None, columns
    if _is_pandas_frame(rows):
        if len(rows) == 1 and not any(dtype.name == "category" for dtype in set(rows.dtypes)):
            row, names = rows.to_numpy(object, na_value=None)[0], rows.columns.tolist()
    elif isinstance(rows, list | tuple | np.ndarray) and len(rows) == 1:
        row = rows[0]
    if isinstance(row, np.ndarray) and row.dtype.kind in "biufOU":
        row = row.tolist()
    if isinstance(row, dict):
        if JSON_SCALAR_TYPES.issuperset(map(type, row.values())):
            return row
        if JSON_SCALAR_TYPES.issuperset(map(type, (record := flatten_record(row)).values())):
            return record
    if isinstance(row, list | tuple) and JSON_SCALAR_TYPES.issuperset(map(type, row)):
        return dict(zip(resolve_names(names, len(row)), row, strict=True))
    return table_from_rows(rows, columns)


def as_table(rows: Rows) -> Table:
    if isinstance(rows, NamedArray):
        return flatten_table(rows.to_table())
    return flatten_table(rows) if isinstance(rows, Table) else table_from_records([rows])


def table_from_rows(rows: Any, columns: Sequence[str] | None = None) -> Table:
    """Convert records, arrays, a matrix or a data frame. `columns` defaults to x0, x1, ..."""
    if isinstance(rows, Table):
        return flatten_table(rows)
    if _is_pandas_frame(rows):
        return flatten_table(_table_from_pandas(rows))
    if (frame := _try_wrap_frame(rows)) is not None:
        return flatten_table(_table_from_frame(frame))
    if hasattr(rows, "toarray"):  # a sparse matrix; its absent values are zeros, not missing
        check_cell_count(*rows.shape)
        rows = rows.toarray()
    if _is_numeric_matrix(rows):
        return NamedArray(rows, resolve_names(columns, rows.shape[1])).to_table()
    if isinstance(rows, np.ndarray):
        rows = (rows.astype("datetime64[us]") if rows.dtype.kind == "M" else rows).tolist()
    if not isinstance(rows, list | tuple):
        raise InvalidInputError(
            f"The rows must be a list of records or arrays, or a table; got {type(rows).__name__}."
        )
    if not rows:
        return Table(schema=resolve_names(columns or [], len(columns or [])))
    row_types = set(map(type, rows))
    if all(issubclass(row_type, Mapping) for row_type in row_types):
        return table_from_records(rows)
    if all(issubclass(row_type, list | tuple | np.ndarray) for row_type in row_types):
        return table_from_arrays(rows, resolve_names(columns, len(columns or rows[0])))
    raise InvalidInputError(
        'The rows must be all records, as in [{"a": 1, "b": 2}], or all arrays, as in [[1, 2]].'
    )


def table_from_arrays(
    rows: Sequence[Sequence[Any]], names: Sequence[str], prevalidated: bool = False
) -> Table:
    """`prevalidated` guarantees scalar values, and no column with both booleans and numbers."""
    if set(map(len, rows)) - {len(names)}:
        row = next(index for index, values in enumerate(rows) if len(values) != len(names))
        raise InvalidInputError(
            f"A row has {len(rows[row])} values, but there are {len(names)} columns.", row=row
        )
    if len(rows) == 1 and JSON_SCALAR_TYPES.issuperset(map(type, rows[0])):
        with suppress(*CONVERSION_ERRORS):
            return pl.from_dicts([dict(zip(names, rows[0], strict=True))])
    table = Table(list(map(build_series, zip(*rows, strict=True), names, repeat(prevalidated))))
    return table if prevalidated else flatten_table(table)


def table_from_columns(columns: Sequence[Any], names: Sequence[str]) -> Table:
    """Each of `columns` is a list of values or a numeric NumPy array."""
    table = Table(
        [
            build_series(values, name) if isinstance(values, list) else pl.Series(name, values)
            for name, values in zip(resolve_names(names, len(columns)), columns, strict=True)
        ]
    )
    return flatten_table(table)


def table_from_records(records: Sequence[Mapping[str, Any]]) -> Table:
    keys = list(records[0])
    if len(keys) > 1 and set(map(len, records)) == {len(keys)}:
        with suppress(KeyError):  # fast path: all records have the same keys
            rows = list(map(itemgetter(*keys), records))
            return table_from_arrays(rows, resolve_names(keys, len(keys)))
    keys = list(dict.fromkeys(chain.from_iterable(records)))
    check_column_count(len(keys))
    if len(records) * len(keys) > 2 * sum(map(len, records)):  # sparse records grow when densified
        check_cell_count(len(records), len(keys))
    first_keys = {normalize_name(str(key)): key for key in reversed(keys)}
    if len(first_keys) < len(keys):
        # Merge keys that differ only in case or whitespace, unless some record has both.
        merged = [
            {first_keys[normalize_name(str(key))]: record[key] for key in record}
            for record in records
        ]
        if list(map(len, merged)) == list(map(len, records)):
            return table_from_records(merged)
    columns: dict[str, list[Any]] = {key: [None] * len(records) for key in keys}
    for row, record in enumerate(records):
        for key, value in record.items():
            columns[key][row] = value
    return table_from_columns(list(columns.values()), keys)


def _try_wrap_frame(rows: Any) -> nw.DataFrame[Any] | None:
    if isinstance(rows, list | tuple | np.ndarray):
        return None
    import narwhals as nw  # only callers that pass a frame pay for the import

    frame = nw.from_native(rows, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        return frame
    is_arrow_table = hasattr(rows, "__arrow_c_stream__") and hasattr(rows, "column_names")
    return nw.from_arrow(rows, backend="pyarrow") if is_arrow_table else None


def _table_from_frame(frame: nw.DataFrame[Any]) -> Table:
    import narwhals as nw

    columns = []
    for name, column in zip(
        resolve_names(frame.columns, frame.shape[1]), frame.iter_columns(), strict=True
    ):
        try:
            series = column.to_polars()
        except (*CONVERSION_ERRORS, pl.exceptions.PanicException):  # a dtype that Polars lacks
            series = build_series(column.to_list())
        if column.dtype == nw.Categorical:  # Polars would convert numeric categories to numbers
            series = series.alias("").cast(pl.String).cast(pl.Categorical)
        columns.append(series.alias(name))
    return Table(columns)


def _is_numeric_matrix(rows: Any) -> bool:
    is_matrix = isinstance(rows, np.ndarray) and rows.ndim == 2
    return is_matrix and rows.dtype.kind in "biuf" and rows.itemsize <= 8


def _is_pandas_frame(rows: Any) -> bool:
    return hasattr(rows, "iloc") and hasattr(rows, "columns")


def _try_get_numbers(frame: Any) -> NDArray[Any] | None:
    """Return a pandas frame's values, if one NumPy dtype holds them all exactly."""
    dtypes = frame.dtypes.tolist()
    if not (frame.size and all(isinstance(d, np.dtype) and d.kind in "iuf" for d in dtypes)):
        return None
    values, dtypes = frame.to_numpy(), set(dtypes)
    is_exact = len(dtypes) == 1 or (
        np.dtype(np.float16) not in dtypes and not (np.abs(values) >= 2**53).any()
    )
    return values if is_exact and _is_numeric_matrix(values) else None


def _table_from_pandas(frame: Any) -> Table:
    names = resolve_names(frame.columns.tolist(), frame.shape[1])
    columns = (column for _, column in frame.items())
    return Table(list(map(_series_from_pandas, columns, names, strict=True)))


def _series_from_pandas(column: Any, name: str) -> pl.Series:
    dtype = column.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf" and dtype.itemsize <= 8:
        return pl.Series(name, column.to_numpy())
    if dtype.name == "category":  # Polars would convert numeric categories to numbers
        categories = build_series(column.cat.categories.tolist()).cast(pl.String)
        codes = pl.Series(column.cat.codes.to_numpy())  # -1 for a missing value
        return categories.extend_constant(None, 1).gather(codes).cast(pl.Categorical).alias(name)
    if dtype.name != "object":
        import pyarrow as pa  # pandas has loaded it, and other callers do not need it

        with suppress(*CONVERSION_ERRORS):
            return pl.Series(name, pa.array(column.array, from_pandas=True))
    return build_series(column.to_numpy(object, na_value=None).tolist(), name)
