"""Hashes of rows, which the service stores to recognize a file when its replay is resumed.

A row's dtypes and absent columns depend on the rows that were read with it, so the hash covers
only its names and values. Polars' own hashes do not serve, because they change between versions.
"""

import zlib
from collections import defaultdict

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamforest.data import Table
from streamforest.data.column_names import normalize_name
from streamforest.data.scalar_parsers import MISSING_TOKENS
from streamforest.data.table import clear_name
from streamforest.data.tags import format_tags

type Hashes = NDArray[np.uint64]

_EMPTY_STRINGS = [*MISSING_TOKENS, format_tags([])]


def hash_rows(rows: Table) -> Hashes:
    columns_by_dtype: dict[pl.DataType, list[pl.Series]] = defaultdict(list)
    for column in rows:
        if column.dtype not in (pl.Binary, pl.Null):  # no model learns these
            columns_by_dtype[column.dtype].append(column)
    hashes = np.zeros(len(rows), np.uint64)
    for columns in columns_by_dtype.values():  # stacked, since each Polars call has an overhead
        names = [zlib.crc32(normalize_name(column.name).encode()) for column in columns]
        values = _hash_values(clear_name(pl.concat(columns))).reshape(len(columns), -1)
        # The name's odd multiplier keeps the 0 of a missing value at 0.
        hashes += (values * (_mix_bits(np.array(names, np.uint64)) | 1)[:, None]).sum(axis=0)
    return hashes


def compute_checksum(hashes: Hashes, first_index: int) -> int:
    """Depends on the rows' order. The checksums of adjacent ranges add up, modulo 2**64."""
    indices = np.arange(first_index, first_index + len(hashes), dtype=np.uint64)
    return int(_mix_bits(hashes ^ _mix_bits(indices)).sum())


def _hash_values(values: pl.Series) -> Hashes:
    """A number equals its string, as in a column of mixed types. A missing value is 0."""
    if not values.dtype.is_numeric():
        values = (values.to_physical() if values.dtype.is_temporal() else values).cast(pl.String)
    numbers = values.cast(pl.Float64, strict=False)
    floats = numbers.to_numpy() + 0.0  # -0.0 becomes 0.0
    hashes = _mix_bits(floats.view(np.uint64))
    hashes[np.isnan(floats)] = 0
    if numbers.null_count() > values.null_count():
        is_text = numbers.is_null() & ~values.str.strip_chars().is_in(_EMPTY_STRINGS).fill_null(
            True
        )
        strings = values.filter(is_text).str.strip_chars().cast(pl.Binary).to_list()
        hashes[is_text.to_numpy()] = _mix_bits(np.fromiter(map(zlib.crc32, strings), np.uint64))
    return hashes


def _mix_bits(values: Hashes) -> Hashes:
    """The SplitMix64 function. It works in place on one copy, because the arrays are large."""
    mixed = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> shift
        mixed *= np.uint64(multiplier)
    mixed ^= mixed >> 31
    return mixed
