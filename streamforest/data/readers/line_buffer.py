"""Reads the lines of a text file in chunks of bounded size."""

from collections.abc import Iterator
from typing import Protocol

_MIN_CHUNK_CHARACTERS, _MAX_CHUNK_CHARACTERS = 2**20, 2**24
_MIN_CHUNK_LINES = 200  # with fewer, the per-column overhead dominates for a wide table


class LineReader(Protocol):
    def readlines(self, hint: int, /) -> list[str]: ...

    def __iter__(self) -> Iterator[str]: ...


class LineBuffer:
    def __init__(self, file: LineReader) -> None:
        self.n_lines_read = 0
        self._file = file
        self._next_chunk: list[str] = []
        self._chunk_characters = _MIN_CHUNK_CHARACTERS

    def peek_chunk(self) -> list[str]:
        """Return the next chunk without consuming it. It is empty at the end of the file."""
        if not self._next_chunk:
            self._next_chunk = self._file.readlines(self._chunk_characters)
            if 0 < len(self._next_chunk) < _MIN_CHUNK_LINES:
                self._chunk_characters = min(4 * self._chunk_characters, _MAX_CHUNK_CHARACTERS)
        return self._next_chunk

    def read_chunk(self) -> list[str]:
        chunk, self._next_chunk = self.peek_chunk(), []
        self.n_lines_read += len(chunk)
        return chunk

    def skip_lines(self, count: int) -> None:
        """Consume the first `count` lines of the chunk that `peek_chunk` returned."""
        del self._next_chunk[:count]
        self.n_lines_read += count

    def __iter__(self) -> Iterator[str]:
        """Yield the remaining lines. After any peeked chunk, it does not read ahead."""
        if self._next_chunk:
            yield from self.read_chunk()
        for line in self._file:
            self.n_lines_read += 1
            yield line
