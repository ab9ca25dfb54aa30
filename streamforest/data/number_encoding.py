"""Vectorized encoding of all of a batch's plain `number` columns at once.

A value that is not a finite number is encoded as infinity, so one scan of the result finds the
columns that need a `ValueEncoder`.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamforest.data.column_types import Float64Array
from streamforest.data.flattening import list_values
from streamforest.data.limits import CHUNK_CELLS, MAX_TEXT_LENGTH
from streamforest.data.scalar_parsers import parse_number, try_parse_numbers
from streamforest.data.table import Table, clear_name

# The dtypes that NumPy converts to floats directly.
NUMERIC_DTYPES = frozenset(
    {pl.Float32, pl.Float64, pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32}
)
PRIMITIVE_DTYPES = NUMERIC_DTYPES | {pl.String, pl.Boolean, pl.Null}


def encode_number_values(values: Sequence[Any]) -> Float64Array:
    if (numbers := try_parse_numbers(values)) is not None:
        return numbers
    return np.array([math.nan if value is None else _parse_or_infinity(value) for value in values])


def encode_number_columns(table: Table) -> NDArray[Any]:
    if NUMERIC_DTYPES.issuperset(map(type, table.dtypes)):
        # Faster than `table.to_numpy` for a small block, as that wakes Polars' threads.
        return np.array([column.to_numpy() for column in table.get_columns()], np.float64).T
    transposed = np.full((table.width, table.height), np.nan)
    for indices, stacked in _stack_columns(table):
        transposed[indices] = _encode_series(clear_name(stacked)).reshape(len(indices), -1)
    return transposed.T


def _parse_or_infinity(value: object) -> float:
    if isinstance(value, bytes) or (isinstance(value, str) and len(value) > MAX_TEXT_LENGTH):
        return math.inf
    try:
        return parse_number(value)
    except ValueError:
        return math.inf


def _stack_columns(table: Table) -> Iterator[tuple[list[int], pl.Series]]:
    """Concatenate the columns of each dtype: a Polars call costs as much as 1,000 values."""
    columns = table.get_columns()
    indices_by_dtype: dict[object, list[int]] = defaultdict(list)
    for index, column in enumerate(columns):
        if column.null_count() < len(column):
            if isinstance(column.dtype, pl.Categorical | pl.Enum):
                columns[index] = column.cast(pl.String)
            dtype = type(columns[index].dtype)
            indices_by_dtype[dtype if dtype in PRIMITIVE_DTYPES else index].append(index)
    for indices in indices_by_dtype.values():
        columns_per_chunk = max(1, CHUNK_CELLS // table.height)
        for start in range(0, len(indices), columns_per_chunk):
            chunk = indices[start : start + columns_per_chunk]
            yield chunk, pl.concat([columns[index] for index in chunk])


def _encode_series(series: pl.Series) -> Float64Array:
    if type(series.dtype) not in PRIMITIVE_DTYPES:
        return encode_number_values(list_values(series))
    parsed = series.cast(pl.Float64, strict=False)
    if parsed.null_count() == series.null_count():
        return parsed.to_numpy()
    numbers = series.str.strip_chars().cast(pl.Float64, strict=False).to_numpy(writable=True)
    if len(unparsed_rows := np.flatnonzero(np.isnan(numbers))):
        unparsed = series.gather(unparsed_rows)
        unique = unparsed.unique().drop_nulls()
        encoded = pl.Series(encode_number_values(unique.to_list()))
        numbers[unparsed_rows] = unparsed.replace_strict(unique, encoded, default=math.nan)
    return numbers
