"""What all persistent models share: a journal and a blob store."""

import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from weakref import WeakSet

import filelock

from streamforest.errors import ConflictError, StorageError, UnavailableError
from streamforest.storage.blob_store import BlobStore, LocalBlobStore, translate_disk_errors
from streamforest.storage.databases import SQLite
from streamforest.storage.journal import Journal
from streamforest.storage.memory_budget import MemoryBudget
from streamforest.storage.snapshots import SnapshotPolicy, SnapshotStore
from streamforest.utils.atomic_write import fsync_directory

log = logging.getLogger(__name__)

JOURNAL_FILE = "journal.sqlite"
MODELS_DIRECTORY = "models"


class Storage:
    def __init__(
        self, journal: Journal, blobs: BlobStore, snapshot_seconds: float, n_jobs: int | None = None
    ) -> None:
        self.journal = journal
        self.blobs = blobs
        self.snapshot_seconds = snapshot_seconds
        self.n_jobs = n_jobs
        self.memory = MemoryBudget()
        self.host = ""  # In a cluster, the actor on which this process creates models.
        self.needs_purge = True  # A deleted model may still have data.
        self._snapshot_policies: WeakSet[SnapshotPolicy] = WeakSet()
        # One thread, because a snapshot holds a copy of its model while it is written.
        self.snapshot_executor = ThreadPoolExecutor(1, "snapshots")

    def open_snapshots(self, model_id: str) -> SnapshotStore:
        return SnapshotStore(self.blobs.get_child(model_id))

    def create_snapshot_policy(self) -> SnapshotPolicy:
        self._snapshot_policies.add(policy := SnapshotPolicy())
        return policy

    def is_snapshot_due(self, policy: SnapshotPolicy, model_bytes: int) -> bool:
        return policy.is_due(self.snapshot_seconds, len(self._snapshot_policies), model_bytes)

    def purge_deleted_models(self) -> None:
        """Remove the deleted models' data. If the storage fails, `needs_purge` stays set."""
        self.needs_purge = False
        try:
            for model_id in self.journal.list_deleted_ids():
                self.open_snapshots(model_id).clear()  # First, to make room for the journal.
                self.journal.delete_record(model_id)
        except StorageError, UnavailableError:
            self.needs_purge = True

    def close(self) -> None:
        self.snapshot_executor.shutdown()
        self.journal.database.close()


class LocalStorage(Storage):
    """A data directory with a SQLite journal, locked by one server at a time."""

    def __init__(self, path: Path, snapshot_seconds: float, n_jobs: int | None = None) -> None:
        self._lock = filelock.FileLock(path / "lock", thread_local=False)
        journal_path, models_path = path / JOURNAL_FILE, path / MODELS_DIRECTORY
        with translate_disk_errors():
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            # These hold users' rows, and `path` may already exist with wider permissions.
            models_path.mkdir(mode=0o700, exist_ok=True)
            if not journal_path.exists():
                journal_path.touch(mode=0o600)
            fsync_directory(path)
            try:
                self._lock.acquire(blocking=False)
            except filelock.Timeout:
                raise ConflictError(
                    f"Another server is using {path}. Stop it, or give this one its own --data-dir."
                ) from None
        journal = Journal(SQLite(journal_path))
        super().__init__(journal, LocalBlobStore(models_path), snapshot_seconds, n_jobs)
        try:
            journal.database.release_reserve()
            self.identity = journal.initialize()
        except BaseException:
            self.close()
            raise
        self.purge_deleted_models()
        with suppress(StorageError, UnavailableError):  # Each write tries again.
            journal.database.allocate_reserve()
        model_ids = {record.id for record in journal.list_models().values()}
        for directory in models_path.glob("*"):
            if directory.name not in model_ids:
                log.warning("The journal lists no model for %s. It is left unchanged.", directory)

    def close(self) -> None:
        super().close()
        self._lock.release()
