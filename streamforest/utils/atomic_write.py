"""Atomic, durable file writes."""

import errno
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from streamforest.errors import InvalidInputError


def resolve_regular_file(path: Path) -> Path:
    """Follow symlinks, and refuse a device or directory, which a rename would replace."""
    if path.exists() and not path.is_file():
        raise InvalidInputError(f"{str(path)!r} is not a regular file. Name a file to write to.")
    return path.resolve()


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Replace `path` once the new content is synced. If the block fails, `path` is unchanged."""
    path = resolve_regular_file(path)
    partial_path = path.with_name(f"{path.name}.partial")
    try:
        with partial_path.open("wb") as file:
            if path.exists():
                shutil.copymode(path, partial_path)
            yield file
            file.flush()
            sync_descriptor(file.fileno())
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)
    fsync_directory(path.parent)


def fsync_directory(directory: Path) -> None:
    """Make the directory's entries durable. Windows needs no such step."""
    if sys.platform != "win32":
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            sync_descriptor(descriptor)
        finally:
            os.close(descriptor)


def sync_descriptor(descriptor: int, *, data_only: bool = False) -> None:
    """Make a file or directory survive power loss. `data_only` may omit its timestamps."""
    if sys.platform == "darwin":  # There, fsync leaves the data in the drive's cache.
        import fcntl

        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):
                raise
            os.fsync(descriptor)  # A network file system offers no more than this.
    elif data_only and sys.platform == "linux":
        os.fdatasync(descriptor)
    else:
        os.fsync(descriptor)
