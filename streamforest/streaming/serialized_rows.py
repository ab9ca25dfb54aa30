"""Table rows as bytes, which can be stored, deleted and reassembled one by one."""

from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any

import numpy as np
import orjson
import polars as pl
from numpy.typing import NDArray

from streamforest.data import Table, as_table, table_from_rows, to_canonical_string
from streamforest.data.number_encoding import NUMERIC_DTYPES, PRIMITIVE_DTYPES
from streamforest.data.series import try_series_to_list
from streamforest.data.table import clear_name

type SerializedRow = tuple[bytes, bytes, bytes]
"""The numeric columns' names as JSON, their values as float64, and the rest as a JSON object.

Numbers are stored separately so that neither direction needs a Python call for each value.
"""


def serialize_rows(table: Table) -> Iterator[SerializedRow]:
    table = as_table(table)
    dtypes = zip(table.columns, table.dtypes, strict=True)
    names = [name for name, dtype in dtypes if type(dtype) in NUMERIC_DTYPES]
    numeric = table if len(names) == table.width else Table([table[name] for name in names])
    numbers = numeric.to_numpy(order="c").astype(np.float64).reshape(len(table), len(names))
    if (np.abs(numbers) >= 2**53).any():  # float64 would round a long integer id.
        names, numbers = [], numbers[:, :0]
    numeric_names = set(names)
    others = [table.get_column(name) for name in table.columns if name not in numeric_names]
    return zip(
        repeat(orjson.dumps(names)),
        rows_to_bytes(numbers),
        _write_json_lines(others) if others else repeat(b"{}"),
    )


def rows_to_bytes(array: NDArray[Any]) -> list[bytes]:
    return list(map(np.ndarray.tobytes, array))


def deserialize_rows(rows: Sequence[SerializedRow]) -> Table:
    headers, numbers, others = zip(*rows, strict=True)
    if headers.count(headers[0]) < len(rows) or headers[0] == b"[]":
        return _build_table([deserialize_record(row) for row in rows])
    names = orjson.loads(headers[0])
    table = table_from_rows(np.frombuffer(b"".join(numbers)).reshape(len(rows), -1), names)
    if others.count(b"{}") < len(rows):
        table = table.hstack(_build_table(list(map(orjson.loads, others))))
    return table


def deserialize_record(row: SerializedRow) -> dict[str, Any]:
    header, numbers, others = row
    record = dict(zip(orjson.loads(header), memoryview(numbers).cast("d"), strict=True))
    return {**record, **orjson.loads(others)}


def _write_json_lines(columns: list[pl.Series]) -> list[bytes]:
    table = Table([_to_json_series(clear_name(column)).alias(column.name) for column in columns])
    return table.write_ndjson().encode().splitlines()


def _to_json_series(series: pl.Series) -> pl.Series:
    """Convert to a dtype whose JSON values encode as the original values do."""
    dtype = series.dtype
    if isinstance(dtype, pl.Categorical | pl.Enum):  # marked as a list of one string
        return series.cast(pl.String).reshape((-1, 1))
    if isinstance(dtype, pl.Float32):
        return series.cast(pl.Float64)
    if type(dtype) in PRIMITIVE_DTYPES:
        return series
    # Bytes and dates out of range are only accepted in an ignored column.
    values = None if isinstance(dtype, pl.Binary) else try_series_to_list(series)
    texts = [None if v is None else to_canonical_string(v) for v in values or [None] * len(series)]
    return pl.Series(texts, dtype=pl.String)


def _build_table(records: list[dict[str, Any]]) -> Table:
    categorical: set[str] = set()
    for record in records:
        if list in map(type, record.values()):
            unwrapped = {name: cell[0] for name, cell in record.items() if isinstance(cell, list)}
            record |= unwrapped
            categorical |= unwrapped.keys()
    table = table_from_rows(records)
    for index, series in enumerate(table.get_columns() if categorical else ()):
        if series.name in categorical:
            values = clear_name(series).cast(pl.String).cast(pl.Categorical)
            table.replace_column(index, values.alias(series.name))
    return table
