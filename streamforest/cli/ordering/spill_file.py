"""Anonymous temporary files, which the operating system deletes even if the process is killed."""

import os
import tempfile
from collections.abc import Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamforest.data import Table

INDEX_BYTES = 8


class TableSpillFile:
    """A sequence of tables, which may have different schemas. It is written, then read once."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115

    def append(self, table: Table) -> None:
        # In newer layouts, a slice of a string column carries the whole column's buffers.
        buffer = table.write_ipc_stream(
            None, compression="lz4", compat_level=pl.CompatLevel.oldest()
        ).getbuffer()
        self._file.write(len(buffer).to_bytes(INDEX_BYTES))
        self._file.write(buffer)

    def read_tables(self) -> Iterator[Table]:
        with self._file:
            self._file.seek(0)
            while header := self._file.read(INDEX_BYTES):
                yield pl.read_ipc_stream(self._file.read(int.from_bytes(header)))

    def close(self) -> None:
        self._file.close()


class IndexSpillFile:
    """An append-only array of row indices. One thread may read while another appends."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115

    def extend(self, indices: NDArray[np.int64]) -> None:
        self._file.write(indices.astype(">i8").tobytes())
        self._file.flush()

    def __getitem__(self, position: int) -> int:
        return int.from_bytes(os.pread(self._file.fileno(), INDEX_BYTES, position * INDEX_BYTES))

    def close(self) -> None:
        self._file.close()
