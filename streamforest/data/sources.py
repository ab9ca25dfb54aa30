"""Streams rows from a file, standard input or a bundled dataset, in bounded memory."""

import math
import sys
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import IO, cast

import numpy as np
from numpy.typing import NDArray

from streamforest.data import Table, TextOptions
from streamforest.data.column_encoding import series_to_list
from streamforest.data.column_names import find_column
from streamforest.data.concat import concat_tables
from streamforest.data.flattening import flatten_table
from streamforest.data.readers.detect import PARQUET_MAGIC, NoRowsError, read_tables
from streamforest.data.readers.live_stream import POLL_SECONDS, LiveStream
from streamforest.data.scalar_parsers import is_missing
from streamforest.errors import InvalidInputError
from streamforest.utils.prefetch import prefetch_items

BUNDLED_DATASETS = {"covertype": Path(__file__).parent / "datasets" / "covertype.parquet"}
STANDARD_INPUT = "-"


def read_source(
    source: str, block_size: int, options: TextOptions | None = None
) -> Generator[Table]:
    """Yield tables of `block_size` rows. The last may be shorter."""
    yield from split_into_blocks(read_chunks(source, options), block_size)


def read_chunks(source: str, options: TextOptions | None = None) -> Generator[Table]:
    """Yield flat tables of the size that the format's reader chooses."""
    with _open_source(source) as file:
        yield from map(flatten_table, read_tables(file, options or TextOptions()))


def read_live_chunks(stream: LiveStream, options: TextOptions | None = None) -> Generator[Table]:
    """Like `read_chunks`, but yield empty tables while waiting, so that callers can time out."""
    with closing(read_tables(cast(IO[bytes], stream), options or TextOptions())) as tables:
        chunks = prefetch_items(map(flatten_table, tables), POLL_SECONDS, stream.interrupt)
        with closing(chunks):
            yield from (Table() if chunk is None else chunk for chunk in chunks)


def count_rows(source: str) -> int | None:
    """Return the row count from a Parquet file's metadata, or None for any other source."""
    path = BUNDLED_DATASETS.get(source, Path(source))
    if source == STANDARD_INPUT or not path.is_file():  # a pipe can be read only once
        return None
    with _open_source(source) as file:
        if file.read(len(PARQUET_MAGIC)) != PARQUET_MAGIC:
            return None
        from streamforest.data.readers.arrow_reader import count_parquet_rows

        return count_parquet_rows(file)


def slice_blocks(blocks: Iterable[Table], start: int, stop: int | None) -> Iterator[Table]:
    """Yield the rows from `start` to `stop`, without consuming any block after them."""
    offset = 0
    for block in blocks:
        selected = block[max(0, start - offset) : None if stop is None else stop - offset]
        if len(selected) or block.is_empty():
            yield selected
        offset += len(block)
        if stop is not None and offset >= stop:
            return


def split_into_blocks(
    chunks: Iterable[Table], block_size: int, timeout: float = math.inf
) -> Iterator[Table]:
    """A block is shorter at the end, or if it is not full `timeout` seconds after its first row."""
    if block_size < 1:
        raise InvalidInputError(f"The block size must be at least 1, got {block_size}.")
    parts: list[Table] = []
    n_remaining, is_empty, deadline = block_size, True, math.inf
    for chunk in chunks:
        offset = 0
        while offset < chunk.height:
            if not parts:
                deadline = time.monotonic() + timeout
            parts.append(chunk.slice(offset, n_remaining))
            offset += parts[-1].height
            n_remaining -= parts[-1].height
            is_empty = False
            if not n_remaining:
                yield concat_tables(parts)
                parts, n_remaining = [], block_size
        if parts and time.monotonic() >= deadline:
            yield concat_tables(parts)
            parts, n_remaining = [], block_size
    if is_empty:
        raise NoRowsError("The data has no rows.")
    if parts:
        yield concat_tables(parts)


def compute_value_mask(chunk: Table, name: str) -> NDArray[np.bool_]:
    """Return which rows have a value in the column `name`, such as a label."""
    try:
        column = find_column(chunk.columns, name, "target")
    except InvalidInputError:  # every JSON record of a chunk may omit the key
        return np.zeros(len(chunk), bool)
    values = series_to_list(chunk[column])
    if not any(map(is_missing, set(values))):
        return np.ones(len(values), bool)
    return ~np.fromiter(map(is_missing, values), bool)


def _open_source(source: str) -> IO[bytes]:
    if source == STANDARD_INPUT:
        return sys.stdin.buffer
    try:
        return BUNDLED_DATASETS.get(source, Path(source)).open("rb")
    except OSError as error:
        raise InvalidInputError(
            f"Cannot read {source!r}: {error.strerror}. A source is a file, {STANDARD_INPUT} for"
            f" standard input, or {' or '.join(BUNDLED_DATASETS)}."
        ) from None
