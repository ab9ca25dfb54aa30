"""Readers that split a command's SOURCE argument into blocks of rows."""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Self

import polars as pl

from streamforest.cli.output import console
from streamforest.cli.skipped_rows import SkippedRows
from streamforest.connectors.model_setup import check_columns_exist
from streamforest.data import Table, TextOptions, sources, split_target, to_canonical_string
from streamforest.data.column_encoding import series_to_list
from streamforest.data.readers.detect import NoRowsError
from streamforest.data.readers.live_stream import LiveStream
from streamforest.data.scalar_parsers import is_missing
from streamforest.errors import (
    StreamForestError,
    offset_error_rows,
    remap_error_rows,
)


class SourceReader:
    """Reads the first block eagerly, so that an invalid source fails before any other work.

    With a `stream`, the rows come from it, and a block that fills slowly is cut short.
    """

    target: str | None = None

    def __init__(
        self,
        source: str,
        block_size: int,
        limit: int | None = None,
        text_options: TextOptions | None = None,
        stream: LiveStream | None = None,
    ) -> None:
        self.source, self.block_size, self.text_options = source, block_size, text_options
        self.total_rows = min(filter(None, [sources.count_rows(source), limit]), default=None)
        self.limit, self.stream, self.n_read = limit, stream, 0
        self.skipped_rows = SkippedRows()
        start_time = time.perf_counter()
        with ExitStack() as self._resources:
            if stream is None:
                chunks, timeout = sources.read_chunks(source, text_options), math.inf
            else:
                chunks = sources.read_live_chunks(stream, text_options)
                timeout = stream.block_timeout
            self._resources.callback(chunks.close)
            blocks = sources.split_into_blocks(
                self._select_rows(chunks, limit), block_size, timeout
            )
            with remap_error_rows(self.get_source_index):
                self.first_block = next(blocks)
            self._resources = self._resources.pop_all()
        self.open_seconds = time.perf_counter() - start_time
        self.blocks: Iterator[Table] = chain([self.first_block], blocks)

    def _select_rows(self, chunks: Iterator[Table], limit: int | None) -> Iterator[Table]:
        for chunk in sources.slice_blocks(chunks, 0, limit):
            self.n_read += len(chunk)
            yield chunk

    @property
    def n_skipped(self) -> int:
        return len(self.skipped_rows)

    def get_source_index(self, row: int) -> int:
        """Map a row's index in `blocks` to its index in the source."""
        return self.skipped_rows.get_source_index(row)

    def check_columns_exist(self, names: Iterable[str]) -> None:
        check_columns_exist(names, self.first_block.columns)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._resources.close()


class LabeledSourceReader(SourceReader):
    """Skips rows with a missing label. Errors still report row indices of the source.

    `is_target_verified` accepts a first chunk that lacks the column `target`.
    """

    def __init__(
        self,
        source: str,
        block_size: int,
        limit: int | None,
        text_options: TextOptions,
        target: str | None,
        weight: str | None = None,
        stream: LiveStream | None = None,
        is_target_verified: bool = False,
    ) -> None:
        self.target, self.weight, self._is_target_verified = target, weight, is_target_verified
        super().__init__(source, block_size, limit, text_options, stream)
        if target is None and source not in sources.BUNDLED_DATASETS:
            console.print(f"The target is the last column, {self.target!r}. --target overrides it.")

    def _select_rows(self, chunks: Iterator[Table], limit: int | None) -> Iterator[Table]:
        return self._drop_unlabeled(sources.slice_blocks(self._resolve_target(chunks), 0, limit))

    def _resolve_target(self, chunks: Iterator[Table]) -> Iterator[Table]:
        """Set `target` to a column of the first chunk, and return all of the chunks."""
        if self._is_target_verified:
            return chunks
        if (first_chunk := next(filter(len, chunks), None)) is None:
            raise NoRowsError("The data has no rows.")
        self.target = split_target(first_chunk, self.target, self.weight)[1].name
        return chain([first_chunk], chunks)

    def _drop_unlabeled(self, chunks: Iterable[Table]) -> Iterator[Table]:
        # Read errors already hold source indices: cancel the later `get_source_index`.
        with remap_error_rows(lambda index: index - self.n_skipped):
            for chunk in chunks:
                with offset_error_rows(self.n_read):
                    has_label = sources.compute_value_mask(chunk, str(self.target))
                n_kept = self.n_read - self.n_skipped
                self.skipped_rows.add_positions((n_kept + has_label.cumsum()[~has_label]).tolist())
                self.n_read += len(chunk)
                yield chunk if has_label.all() else chunk.filter(has_label)
        if self.n_skipped == self.n_read > 0:
            raise NoRowsError(f"No row has a label in the column {self.target!r}.")

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, StreamForestError) and error.row is not None:
            error.row = self.get_source_index(error.row)
        super().__exit__(_, error, __)
        if error is None and self.n_skipped:
            console.print(f"Rows skipped, with no label in {self.target!r}: {self.n_skipped:,}.")


def is_seekable_source(source: str) -> bool:
    """Whether `source` can be read again, unlike a pipe."""
    is_file = source != sources.STANDARD_INPUT and Path(source).is_file()
    return is_file or source in sources.BUNDLED_DATASETS


def get_canonical_labels(column: pl.Series) -> list[str]:
    """Return a string for each label, equal for labels of one class, and empty if missing."""
    labels = series_to_list(column)
    strings = {y: "" if is_missing(y) else to_canonical_string(y) for y in set(labels)}
    return list(map(strings.__getitem__, labels))
