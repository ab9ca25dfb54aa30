"""Where a cluster stores its models, in a form that can be sent to any node."""

from pathlib import Path
from typing import NamedTuple, Self

from streamforest.errors import UnavailableError
from streamforest.settings import Settings
from streamforest.storage.blob_store import BlobStore, LocalBlobStore, translate_disk_errors
from streamforest.storage.databases import PostgreSQL, SQLite
from streamforest.storage.journal import Journal
from streamforest.storage.s3 import S3BlobStore
from streamforest.storage.storage import JOURNAL_FILE, MODELS_DIRECTORY, LocalStorage, Storage

FRONT_END_CONNECTIONS = 2  # So that a copy's replay does not delay the lookup of a model.


class StorageConfig(NamedTuple):
    database: str | Path  # A PostgreSQL URL or, for a single-machine cluster, a SQLite file.
    blobs: BlobStore
    identity: str = ""

    @classmethod
    def initialize(cls, settings: Settings) -> tuple[Self, Storage]:
        """Create or migrate the storage. Returns the actors' config and the front end's storage."""
        data_dir = settings.data_dir.resolve()
        if settings.database is None:
            local = LocalStorage(data_dir, settings.snapshot_seconds, settings.n_jobs)
            return cls(data_dir / JOURNAL_FILE, local.blobs, local.identity), local
        blobs = _open_blob_store(settings.snapshots or str(data_dir / MODELS_DIRECTORY))
        config = cls(settings.database.get_secret_value(), blobs)
        storage = config.open_storage(settings, FRONT_END_CONNECTIONS)
        try:
            config = config._replace(identity=storage.journal.initialize(blobs))
        except UnavailableError:
            raise UnavailableError("The service cannot start, for the reason above.") from None
        config.check_blob_store()
        return config, storage

    def open_storage(self, settings: Settings, pool_size: int) -> Storage:
        location = self.database
        database = (
            SQLite(location) if isinstance(location, Path) else PostgreSQL(location, pool_size)
        )
        return Storage(Journal(database), self.blobs, settings.snapshot_seconds, settings.n_jobs)

    def check_blob_store(self) -> None:
        """Snapshots in a node-local directory would be lost with the node, after truncation."""
        identity_file = f"{self.identity}.identity"
        if isinstance(self.database, str) and identity_file not in self.blobs.list_blobs():
            raise UnavailableError(
                f"{self.blobs} does not hold this database's snapshots: the file {identity_file} "
                "is missing. Every node must see the same files at --snapshots."
            )


def _open_blob_store(location: str) -> BlobStore:
    if location.startswith("s3://"):
        return S3BlobStore(location)
    with translate_disk_errors():
        Path(location).mkdir(mode=0o700, parents=True, exist_ok=True)
    return LocalBlobStore(Path(location).resolve())
