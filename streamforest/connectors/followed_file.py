"""Reads a file as it grows, and finds its rotated copies."""

import os
import re
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

from streamforest.data.readers.live_stream import READ_BYTES, LiveStream

_OVERLAP_BYTES = 4096
# As logrotate and Python's logging handlers name them: .1, .2.gz, -20240131, .2024-01-31_08
_ROTATION_SUFFIX = re.compile(r"[.-]\d[\d._-]*(\.gz)?")


class FollowedStream(LiveStream):
    """The content of `file`. It ends on truncation, or once another file at `path` has data."""

    is_endless = True

    def __init__(
        self, file: IO[bytes], path: Path, flush_seconds: float, should_stop: Callable[[], bool]
    ) -> None:
        super().__init__(flush_seconds, should_stop)
        self._file, self._path = file, path
        self._offset = 0
        self._overlap = b""

    def _poll_data(self, timeout: float) -> bytes | None:
        if timeout:
            time.sleep(timeout)
        is_replaced = self._is_replaced()  # before the read, which then includes the last writes
        # Rereading the previous bytes detects a truncation even if the file has grown again since.
        overlap_size = len(self._overlap)
        data = os.pread(self._file.fileno(), overlap_size + READ_BYTES, self._offset - overlap_size)
        if not data.startswith(self._overlap):
            self.is_complete = False
            return b""
        self._offset += len(data) - overlap_size
        self._overlap = data[-_OVERLAP_BYTES:]
        return data[overlap_size:] or (b"" if is_replaced else None)

    def _is_replaced(self) -> bool:
        """Until the new file has data, the writer may still be appending to the old one."""
        try:
            status = self._path.stat()
        except FileNotFoundError:
            return False
        return status.st_size > 0 and not os.path.samestat(status, os.fstat(self._file.fileno()))


def list_sibling_files(path: Path) -> list[Path]:
    """Return the files that could be renamed copies of `path`, newest first."""
    siblings = _stat_siblings(path)
    return sorted(siblings, key=lambda sibling: siblings[sibling].st_mtime_ns, reverse=True)


def find_next_file(path: Path, finished: os.stat_result) -> Path:
    """Return the file that was written after `finished`: a later rotated copy, or else `path`."""
    siblings = _stat_siblings(path)
    later = [
        sibling
        for sibling, status in siblings.items()
        if sibling.name.startswith(path.name)
        and _ROTATION_SUFFIX.fullmatch(sibling.name, len(path.name))
        and status.st_mtime_ns > finished.st_mtime_ns
        and not os.path.samestat(status, finished)
        and not (sibling.suffix == ".gz" and sibling.with_suffix("") in siblings)  # being written
    ]
    return min(later, key=lambda sibling: siblings[sibling].st_mtime_ns, default=path)


def _stat_siblings(path: Path) -> dict[Path, os.stat_result]:
    """Excludes the file that `path` itself links to."""
    siblings, excluded = {}, (path.name, path.resolve().name)
    for sibling in path.parent.iterdir():
        if sibling.name.startswith(path.stem) and sibling.name not in excluded:
            with suppress(FileNotFoundError):
                if stat.S_ISREG((status := sibling.stat()).st_mode):
                    siblings[sibling] = status
    return siblings
