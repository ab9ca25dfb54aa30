"""Reserved disk space, because deleting or recovering a model must write to the journal."""

import shutil
import uuid
from contextlib import suppress
from pathlib import Path

from streamforest.errors import StorageError
from streamforest.storage.blob_store import translate_disk_errors

RESERVE_BYTES = 8 * 2**20  # Twice the size at which SQLite starts to reuse its WAL.


class DiskReserve:
    def __init__(self, directory: Path) -> None:
        self._path = directory / "reserve"

    def allocate(self) -> None:
        """Raises StorageError while the disk is too full, so no new data takes the freed space."""
        with translate_disk_errors():
            if self._path.exists():
                return
            if (free_bytes := self._get_free_bytes()) < 2 * RESERVE_BYTES:
                raise StorageError(
                    f"The data directory's disk has {free_bytes:,} bytes free and needs "
                    f"{2 * RESERVE_BYTES:,}, so nothing was changed. Free some space, then retry."
                )
            partial_path = self._path.with_suffix(f".{uuid.uuid4().hex}.partial")
            try:
                partial_path.touch(mode=0o600)
                partial_path.write_bytes(bytes(RESERVE_BYTES))
                partial_path.replace(self._path)
            finally:
                partial_path.unlink(missing_ok=True)

    def release_if_full(self) -> None:
        with suppress(OSError):  # The write that follows reports a failing disk.
            if self._get_free_bytes() < RESERVE_BYTES:
                self._path.unlink()

    def _get_free_bytes(self) -> int:
        return shutil.disk_usage(self._path.parent).free
