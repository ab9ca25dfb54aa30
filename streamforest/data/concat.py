"""Concatenates the chunks of a file or request, promoting the dtypes of their columns."""

from collections import defaultdict
from collections.abc import Iterable

import polars as pl

from streamforest.data.column_names import match_names
from streamforest.data.flattening import flatten_table
from streamforest.data.limits import check_cell_count, check_column_count, check_row_count
from streamforest.data.series import fits_float64
from streamforest.data.table import Table


def concat_with_limits(tables: Iterable[Table], max_rows: int) -> Table:
    """Concatenate a request's chunks. Raises as soon as one of them exceeds a limit."""
    chunks, n_rows, names = [], 0, set()
    for table in map(flatten_table, tables):
        n_rows += table.height
        names.update(table.columns)
        check_row_count(n_rows, max_rows)
        check_column_count(len(names))
        check_cell_count(n_rows, len(names))
        chunks.append(table)
    return concat_tables(chunks)


def concat_tables(tables: list[Table]) -> Table:
    """Each value in the result is encoded as if `tables` had been read as a single chunk."""
    chunks = [flatten_table(table) for table in tables if table.height] or tables[:1] or [Table()]
    first, *others = chunks
    if not others:
        return first
    if all((table.columns, table.dtypes) == (first.columns, first.dtypes) for table in others):
        return pl.concat(chunks)
    series_by_name: dict[str, dict[int, pl.Series]] = defaultdict(dict)
    for index, chunk in enumerate(chunks):
        for name, series in zip(match_names(chunk.columns, series_by_name), chunk, strict=True):
            series_by_name[name][index] = series
    return Table([_concat_column(by_chunk, chunks) for by_chunk in series_by_name.values()])


def _concat_column(by_chunk: dict[int, pl.Series], chunks: list[Table]) -> pl.Series:
    """`by_chunk` maps a chunk's index to its part of the column. Absent parts become nulls."""
    dtype = _promote_dtypes([series for series in by_chunk.values() if series.dtype != pl.Null])
    empty = pl.Series(dtype=dtype)
    parts = [
        _cast_series(by_chunk[index], dtype) if index in by_chunk else empty.clear(chunk.height)
        for index, chunk in enumerate(chunks)
    ]
    return pl.concat(parts).alias(next(iter(by_chunk.values())).name)


def _promote_dtypes(parts: list[pl.Series]) -> pl.DataType:
    """Polars' own supertype would convert True to 1, and round long integers."""
    dtypes = {part.dtype for part in parts}
    if len(dtypes) < 2:
        return dtypes.pop() if dtypes else pl.Null()
    if pl.Binary() in dtypes:  # bytes, or markers of values that cannot be flattened
        return pl.Binary()
    is_lossless = all(
        part.dtype.is_float() or (part.dtype.is_integer() and fits_float64(part)) for part in parts
    )
    return pl.Float64() if is_lossless else pl.String()


def _cast_series(series: pl.Series, dtype: pl.DataType) -> pl.Series:
    if dtype == pl.Binary and series.dtype != dtype:  # the column is refused or ignored anyway
        return pl.Series(dtype=dtype).clear(len(series))
    return series.cast(dtype)
