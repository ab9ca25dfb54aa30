"""Input whose writer may pause for any length of time, such as a pipe or a growing file."""

import codecs
import io
import math
import os
import select
import time
from collections.abc import Buffer, Callable, Iterator
from typing import IO

READ_BYTES = 2**20  # Linux's largest pipe buffer, so that one read drains a pipe
POLL_SECONDS = 0.05


class LiveStream(io.RawIOBase):
    """A blocking stream that also ends, after one more read, once `should_stop` returns True.

    A row may wait `flush_seconds` in total: a quarter for its chunk, half for its block, and the
    rest for the request.
    """

    is_endless = False  # if True, a format that must be read to its end is refused

    def __init__(self, flush_seconds: float, should_stop: Callable[[], bool]) -> None:
        self.chunk_timeout, self.block_timeout = flush_seconds / 4, flush_seconds / 2
        self.is_complete = True  # False if it ended early, so that its last line may be partial
        self._should_stop = should_stop
        self._data = memoryview(b"")
        self._has_started = self._has_ended = self._is_interrupted = False
        self._wait_seconds = 0.0

    def _poll_data(self, timeout: float) -> bytes | None:
        """Return the next bytes, b"" at the end, or None if there are none within `timeout`."""
        raise NotImplementedError

    def is_slow(self) -> bool:
        """Whether the total time spent waiting for the writer exceeds `chunk_timeout`."""
        return self._wait_seconds >= self.chunk_timeout

    def interrupt(self) -> None:
        """End the stream. Any thread may call this."""
        self._is_interrupted = True

    def wait_readable(self, timeout: float = math.inf) -> bool:
        """Return whether a read would not block."""
        deadline = time.monotonic() + timeout
        while not (self._data or self._has_ended):
            is_last_read = self._is_interrupted or self._should_stop()
            if (data := self._poll_data(0)) is None and not is_last_read:
                if (start_time := time.monotonic()) >= deadline:
                    return False
                data = self._poll_data(min(POLL_SECONDS, deadline - start_time))
                if self._has_started:
                    self._wait_seconds += time.monotonic() - start_time
            self._data = memoryview(data or b"")
            self._has_started |= bool(data)
            self._has_ended = is_last_read or data == b""
            if is_last_read and data != b"":
                self.is_complete = False
        return True

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        self.wait_readable()
        target = memoryview(buffer)
        size = min(len(target), len(self._data))
        target[:size], self._data = self._data[:size], self._data[size:]
        return size


class PipeStream(LiveStream):
    def __init__(
        self, pipe: IO[bytes], flush_seconds: float, should_stop: Callable[[], bool]
    ) -> None:
        super().__init__(flush_seconds, should_stop)
        self._pipe = pipe

    def _poll_data(self, timeout: float) -> bytes | None:
        is_readable = select.select([self._pipe], [], [], timeout)[0]
        return os.read(self._pipe.fileno(), READ_BYTES) if is_readable else None


class LiveTextReader:
    """Reads complete lines. Unlike a `TextIOWrapper`, it returns a short chunk after a timeout."""

    def __init__(self, file: io.BufferedReader, charset: str, errors: str, newline: str) -> None:
        assert isinstance(file.raw, LiveStream)
        self._file, self._stream, self._newline = file, file.raw, newline
        self._decoder = codecs.getincrementaldecoder(charset)(errors)
        self._lines: list[str] = []
        self._partial_line: list[str] = []
        self._has_ended = False

    def readlines(self, hint: int, /) -> list[str]:
        """Wait for a line that is not blank, then briefly for up to `hint` characters."""
        checked_count = character_count = 0
        while not self._has_ended and all(map(str.isspace, self._lines[checked_count:])):
            checked_count = len(self._lines)
            character_count += self._read_text()
        deadline = time.monotonic() + self._stream.chunk_timeout
        while (
            character_count < hint
            and not self._has_ended
            and self._stream.wait_readable(deadline - time.monotonic())
        ):
            character_count += self._read_text()
        lines, self._lines = self._lines, []
        return lines

    def __iter__(self) -> Iterator[str]:
        while self._lines or not self._has_ended:
            if self._lines:
                yield self._lines.pop(0)
            else:
                self._read_text()

    def _read_text(self) -> int:
        """Read once, and return the number of characters."""
        self._has_ended = not (data := self._file.read1(READ_BYTES))
        is_final = self._has_ended and self._stream.is_complete
        self._partial_line.append(text := self._decoder.decode(data, is_final))
        if is_final or "\n" in text or "\r" in text:
            lines = io.StringIO("".join(self._partial_line), self._newline).readlines()
            self._partial_line = [] if is_final or lines[-1].endswith("\n") else [lines.pop()]
            self._lines += lines
        return len(text)
