"""Flattens nested values: an object to columns with dotted names, and a list to a set of tags.

Flattening never raises, because it cannot know which columns a model ignores. A value that cannot
be flattened becomes a marker of type `bytes`, which encoding refuses with the marker's message.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl

from streamforest.data.column_names import check_names, list_parent_names, normalize_name
from streamforest.data.limits import (
    MAX_CELLS,
    MAX_COLUMN_NAME_LENGTH,
    MAX_NESTED_COLUMNS,
    MAX_NESTING_DEPTH,
)
from streamforest.data.series import (
    JSON_SCALAR_TYPES,
    LIST_TYPES,
    build_series,
    try_series_to_list,
)
from streamforest.data.table import NamedArray, Record, Rows, Table
from streamforest.data.tags import format_tags

type _ValuesByRow = dict[int, object]

OUT_OF_RANGE = b"has a date or time out of range"
_TOO_DEEP = f"has objects nested more than {MAX_NESTING_DEPTH} levels deep".encode()
_TOO_WIDE = f"has objects with more than {MAX_NESTED_COLUMNS:,} distinct fields".encode()
_TOO_SPARSE = f"has objects that flatten to more than {MAX_CELLS:,} values".encode()
_NAME_TOO_LONG = f"has a field name of more than {MAX_COLUMN_NAME_LENGTH:,} characters".encode()
_NESTED_LIST = b"has non-scalar values (lists, objects or bytes) in a list"
_COLLISION = b"occurs twice in a row whose objects are flattened to dotted names: rename one field"
_MARKERS = {
    OUT_OF_RANGE,
    _TOO_DEEP,
    _TOO_WIDE,
    _TOO_SPARSE,
    _NAME_TOO_LONG,
    _NESTED_LIST,
    _COLLISION,
}

_FLAT_TYPES = JSON_SCALAR_TYPES | {date, datetime, time, timedelta, Decimal, np.float64}
_CONVERTED_DTYPES = frozenset({pl.Struct, pl.List, pl.Array, pl.Map, pl.Object, pl.Float16})


def describe_bytes(value: bytes) -> str:
    """Complete the sentence "Column NAME ..." for a marker, or for the caller's own bytes."""
    return value.decode() if value in _MARKERS else "has non-scalar values (bytes)"


def flatten_rows(rows: Rows) -> Rows:
    if isinstance(rows, Table):
        return flatten_table(rows)
    if isinstance(rows, NamedArray):
        return flatten_table(rows.to_table()) if rows.values.dtype == np.float16 else rows
    return flatten_record(rows)


def flatten_record(record: Record) -> Record:
    if _FLAT_TYPES.issuperset(map(type, record.values())):
        return record
    columns: dict[str, _ValuesByRow] = defaultdict(dict)
    for name, value in record.items():
        _merge_columns(columns, _flatten_column(str(name), [value]))
    return {name: values.get(0) for name, values in columns.items()}


def flatten_table(table: Table) -> Table:
    if _CONVERTED_DTYPES.isdisjoint(map(type, table.dtypes)):
        return table
    nested: dict[str, _ValuesByRow] = defaultdict(dict)
    flat: dict[str, pl.Series] = {}
    names: list[str] = []
    for series in map(_widen_float16, table):
        if type(series.dtype) in _CONVERTED_DTYPES:
            columns = _flatten_column(series.name, list_values(series))
            _merge_columns(nested, columns)
            names += columns
        else:
            flat[series.name] = series
            names.append(series.name)
    check_names(names := list(dict.fromkeys(names)))
    for name, values in nested.items():
        if name in flat:
            _merge_columns(nested, _flatten_column(name, list_values(flat[name])))
        flat[name] = build_series(list(map(values.get, range(len(table)))), name)
    return Table([flat[name] for name in names])


def list_values(series: pl.Series) -> list[Any]:
    """Convert `series` to Python values, with markers if some are outside Python's range."""
    values = try_series_to_list(series)
    return [OUT_OF_RANGE] * len(series) if values is None else values


def _widen_float16(series: pl.Series) -> pl.Series:
    """Convert through the shortest decimal, so that float16 0.1 equals float64 0.1."""
    if not isinstance(series.dtype, pl.Float16):
        return series
    return pl.Series(series.name, series.to_numpy().astype(np.float16).astype(str).astype(float))


def _flatten_column(name: str, values: list[Any]) -> dict[str, _ValuesByRow]:
    columns: dict[str, _ValuesByRow] = defaultdict(dict)
    for row, value in enumerate(values):
        if value is None:
            continue
        for path, leaf in _iter_leaves(name, value, MAX_NESTING_DEPTH):
            _set_value(columns[path], row, leaf)
            if len(columns) > MAX_NESTED_COLUMNS:
                return {name: {row: _TOO_WIDE}}
    if len(columns) > 1 and len(columns) * len(values) > MAX_CELLS:
        return {name: {0: _TOO_SPARSE}}
    # A null in one row and an object in another is a missing object, not a separate column.
    parents = {parent for path in columns for parent in list_parent_names(path)}
    fields = {path: v for path, v in columns.items() if v or normalize_name(path) not in parents}
    return fields or {name: {}}


def _iter_leaves(name: str, value: Any, max_depth: int) -> Iterator[tuple[str, object]]:
    if type(value) in _FLAT_TYPES:
        yield name, value
    elif isinstance(value, Mapping):
        for key, child in value.items():
            if not max_depth or len(path := f"{name}.{str(key).strip()}") > MAX_COLUMN_NAME_LENGTH:
                yield name, _NAME_TOO_LONG if max_depth else _TOO_DEEP
                return
            yield from _iter_leaves(path, child, max_depth - 1)
    elif isinstance(value, np.generic | np.ndarray) and not value.ndim:
        yield name, _unwrap_numpy_scalar(value)
    elif isinstance(value, LIST_TYPES):
        is_nested = any(isinstance(item, (Mapping, bytes, *LIST_TYPES)) for item in value)
        yield name, _NESTED_LIST if is_nested else format_tags(map(_unwrap_numpy_scalar, value))
    else:
        yield name, value


def _unwrap_numpy_scalar(value: Any) -> object:
    if isinstance(value, np.float16):
        return float(str(value))
    if isinstance(value, np.datetime64 | np.timedelta64):
        return value.astype(f"{value.dtype.kind}8[us]").item()
    return value.item() if isinstance(value, np.generic | np.ndarray) else value


def _merge_columns(target: dict[str, _ValuesByRow], source: dict[str, _ValuesByRow]) -> None:
    for name, values in source.items():
        merged = target[name]
        for row, value in values.items():
            _set_value(merged, row, value)


def _set_value(values: _ValuesByRow, row: int, value: object) -> None:
    if value is not None:
        values[row] = _COLLISION if row in values else value
