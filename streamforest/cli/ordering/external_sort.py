"""A stable external merge sort. Polars' own sort needs one schema, which JSON chunks lack."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl

from streamforest.cli.ordering.spill_file import TableSpillFile
from streamforest.data import Table
from streamforest.data.concat import concat_tables

RUN_BYTES = 32 * 2**20  # sorted in memory at a time
MERGE_FAN_IN = 16
MIN_CELL_BYTES = 16  # a string view, which `estimated_size` omits
INDEX_COLUMN = "index"  # the last key: a row's position in the input


class KeyedRows(NamedTuple):
    keys: Table  # compared column by column, with nulls last
    rows: Table

    @property
    def size_bytes(self) -> int:
        return sum(
            int(table.estimated_size()) + MIN_CELL_BYTES * table.height * table.width
            for table in self
        )

    def slice(self, offset: int, length: int | None = None) -> KeyedRows:
        return KeyedRows(self.keys.slice(offset, length), self.rows.slice(offset, length))


def sort_rows(chunks: Iterable[KeyedRows]) -> Generator[KeyedRows]:
    """Read all of `chunks`, then yield their rows in key order, with `INDEX_COLUMN` in the keys."""
    with ExitStack() as open_files:
        levels: list[list[Iterator[KeyedRows]]] = []  # each merges MERGE_FAN_IN runs of the last

        def add_run(parts: Iterable[KeyedRows], level: int) -> None:
            if level == len(levels):
                levels.append([])
            file = open_files.enter_context(closing(TableSpillFile()))
            levels[level].append(_spill_run(parts, file))
            if len(levels[level]) == MERGE_FAN_IN:
                runs, levels[level] = levels[level], []
                add_run(_merge_runs(runs), level + 1)

        buffer: list[KeyedRows] = []
        row_count = buffer_bytes = 0
        for keys, rows in chunks:
            indices = pl.Series(INDEX_COLUMN, np.arange(row_count, row_count + len(rows)))
            buffer.append(KeyedRows(keys.with_columns(indices), rows))
            row_count, buffer_bytes = row_count + len(rows), buffer_bytes + buffer[-1].size_bytes
            if buffer_bytes >= RUN_BYTES:
                add_run([_sort_in_memory(buffer)], 0)
                buffer, buffer_bytes = [], 0
        last_run = _split_run([_sort_in_memory(buffer)] if buffer else [])
        del buffer
        yield from _merge_runs([*chain.from_iterable(levels), last_run])


def _argsort_keys(keys: Table) -> pl.Series:
    return keys.select(pl.arg_sort_by(keys.columns, nulls_last=True)).to_series()


def _concat_parts(parts: list[KeyedRows]) -> KeyedRows:
    keys, rows = zip(*parts, strict=True)
    return KeyedRows(pl.concat(keys), concat_tables(list(rows)))


def _sort_in_memory(parts: list[KeyedRows]) -> KeyedRows:
    keys, rows = _concat_parts(parts)
    order = _argsort_keys(keys)
    return KeyedRows(keys[order], rows[order])


def _split_run(parts: Iterable[KeyedRows]) -> Iterator[KeyedRows]:
    """Yield blocks so small that one from each run of a merge fits in `RUN_BYTES`."""
    for part in parts:
        block_rows = max(1, len(part.rows) * RUN_BYTES // (MERGE_FAN_IN * max(1, part.size_bytes)))
        for offset in range(0, len(part.rows), block_rows):
            yield part.slice(offset, block_rows)


def _spill_run(parts: Iterable[KeyedRows], file: TableSpillFile) -> Iterator[KeyedRows]:
    """Write a run now, and return an iterator that reads it back."""
    for table in chain.from_iterable(_split_run(parts)):
        file.append(table)
    tables = file.read_tables()
    return map(KeyedRows, tables, tables, strict=True)


def _merge_runs(runs: list[Iterator[KeyedRows]]) -> Iterator[KeyedRows]:
    """Each step yields the buffered rows that no unread row can precede."""
    heads = {run: head for run in runs if (head := next(run, None))}
    while heads:
        order = _argsort_keys(pl.concat(head.keys for head in heads.values())).to_numpy()
        ends = np.cumsum([len(head.rows) for head in heads.values()])
        order = order[: np.isin(order, ends - 1).argmax() + 1]  # up to the first head's last row
        counts = np.bincount(np.searchsorted(ends, order, side="right"), minlength=len(heads))
        parts = []
        for (run, head), count in zip(list(heads.items()), counts.tolist(), strict=True):
            if not count:
                continue
            parts.append(head.slice(0, count))
            remainder = head.slice(count)
            # Refill early, or each step would yield only the few rows of the shortest head.
            is_short = not len(remainder.rows) or remainder.size_bytes < RUN_BYTES // MERGE_FAN_IN
            if is_short and (block := next(run, None)):
                remainder = _concat_parts([remainder, block])
            if len(remainder.rows):
                heads[run] = remainder
            else:
                del heads[run]
        yield _sort_in_memory(parts)
