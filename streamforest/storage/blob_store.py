"""Stores of whole files by name, for snapshots and checkpoints."""

import errno
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from streamforest.errors import StorageError, UnavailableError
from streamforest.storage import model_file
from streamforest.utils.atomic_write import fsync_directory
from streamforest.utils.serialization import State

_NO_SPACE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class BlobMetadata(NamedTuple):
    size: int
    modified_at: datetime


class BlobStore(ABC):
    """`save` is atomic, and durable once it returns."""

    @abstractmethod
    def get_child(self, name: str) -> BlobStore:
        """The store under the prefix `name`. Nothing is created until a blob is saved in it."""

    @abstractmethod
    def list_blobs(self) -> dict[str, BlobMetadata]: ...

    @abstractmethod
    def read(self, name: str) -> bytes:
        """Raises FileNotFoundError only if the blob is known not to exist."""

    @abstractmethod
    def save(self, name: str, state: State) -> None: ...

    @abstractmethod
    def delete(self, name: str) -> None: ...

    @abstractmethod
    def clear(self) -> None: ...


@contextmanager
def translate_disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        error_type = StorageError if error.errno in _NO_SPACE_ERRORS else UnavailableError
        raise error_type(
            f"The data directory cannot be used ({error.strerror}), so nothing was changed. "
            "Check its disk, then retry."
        ) from error


class LocalBlobStore(BlobStore):
    def __init__(self, path: Path) -> None:
        self.path = path

    def __str__(self) -> str:
        return str(self.path)

    def get_child(self, name: str) -> LocalBlobStore:
        return LocalBlobStore(self.path / name)

    def list_blobs(self) -> dict[str, BlobMetadata]:
        blobs = {}
        with translate_disk_errors():
            for path in self._list_paths():
                with suppress(FileNotFoundError):  # It was deleted concurrently.
                    stat = path.stat()
                    modified_at = datetime.fromtimestamp(stat.st_mtime, UTC)
                    blobs[path.name] = BlobMetadata(stat.st_size, modified_at)
        return blobs

    def read(self, name: str) -> bytes:
        with translate_disk_errors(), suppress(FileNotFoundError):
            return (self.path / name).read_bytes()
        if name in self.list_blobs():
            raise UnavailableError("The snapshot directory was unavailable. Retry.")
        raise FileNotFoundError(name)

    def save(self, name: str, state: State) -> None:
        with translate_disk_errors():
            self.path.mkdir(mode=0o700, exist_ok=True)  # It holds users' rows.
            fsync_directory(self.path.parent)
            model_file.save_state(state, self.path / name)

    def delete(self, name: str) -> None:
        with translate_disk_errors():
            (self.path / name).unlink(missing_ok=True)

    def clear(self) -> None:
        with translate_disk_errors(), suppress(FileNotFoundError):
            shutil.rmtree(self.path)

    def _list_paths(self) -> list[Path]:
        """`Path.glob` would report an unreadable directory as empty."""
        try:
            return list(self.path.iterdir())
        except FileNotFoundError:
            self.path.parent.stat()  # Without its parent, the volume may just be unmounted.
            return []
