"""The table of models and each model's numbered writes, in a SQL database."""

import logging
import threading
import time
import uuid
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from enum import StrEnum
from typing import Any, NamedTuple

import sqlalchemy as sql

from streamforest.errors import UnavailableError
from streamforest.storage.blob_store import BlobStore
from streamforest.storage.databases import Database
from streamforest.storage.idempotency import KeyRecord
from streamforest.storage.migrations import FORMAT_VERSION, SCHEMA_MIGRATIONS
from streamforest.storage.model_file import check_version
from streamforest.storage.tables import ENTRIES, HEADER, KEYS, LOSSES, METADATA, MODELS

log = logging.getLogger(__name__)

DELETE_BATCH_ROWS = 200  # In one transaction, for which the other models wait.


class EntryType(StrEnum):
    STATE = "state"  # A whole model: new, imported or restored.
    CONFIG = "config"
    PENDING = "pending"
    LEARN = "learn"
    SOURCES = "sources"  # Offsets that change without any rows.
    SHADOW = "shadow"  # A challenger's progress through entries that hold no rows.
    REPLACEMENT = "replacement"  # Tells a champion's challengers about the STATE entry before it.
    ABORTED = "aborted"  # A LEARN entry that failed to apply and was never acknowledged.


class ModelRecord(NamedTuple):
    """A row of the models table."""

    id: str
    name: str
    position: int = 0  # Of its last entry.
    # A LEARN entry is unconfirmed from its commit until just before it is acknowledged. Counting
    # the attempts to apply it identifies an entry that kills the process.
    unconfirmed_position: int = 0
    attempt_count: int = 0
    # What a cluster needs to schedule the model before loading it:
    budget_bytes: int = 0
    replicas: int = 0
    spread_members: bool = False
    host: str = ""  # The name of the actor that writes it, or empty until a cluster assigns one.
    is_loading: bool = False  # Stays set if loading it kills its host.
    # Of a challenger. Its champion may delete the entries up to this position:
    champion_id: str | None = None
    champion_position: int = 0

    @property
    def committed_position(self) -> int:
        """No entry up to this position can still be aborted."""
        return self.unconfirmed_position - 1 if self.unconfirmed_position else self.position


class FencedWriterError(UnavailableError):
    """Another writer has taken over the journal or a commit was lost, so this copy is stale."""


_RECORD_COLUMNS = MODELS.c[ModelRecord._fields]
_SELECT_MODELS = sql.select(*_RECORD_COLUMNS).where(MODELS.c.name.is_not(None))
_SELECT_ENTRY = sql.select(ENTRIES.c.entry_type, ENTRIES.c.payload).filter_by(
    model_id=sql.bindparam("model_id"), position=sql.bindparam("position")
)
_INSERT_ENTRY = ENTRIES.insert()
_FENCED_UPDATE = MODELS.update().filter_by(
    id=sql.bindparam("model_id"), writer=sql.bindparam("token"), position=sql.bindparam("last")
)
_SELECT_KEYS = sql.select(*KEYS.c[KeyRecord._fields]).where(
    KEYS.c.model_id == sql.bindparam("model_id"), KEYS.c.key.in_(sql.bindparam("keys"))
)
# Recovery inserts the keys of the entries that it replays, most of which are stored already.
_INSERT_KEY = sql.text(
    f"INSERT INTO {KEYS.name} ({', '.join(KEYS.c.keys())}) "
    f"VALUES (:{', :'.join(KEYS.c.keys())}) ON CONFLICT DO NOTHING"
)
CONFIRMED = {"unconfirmed_position": 0, "attempt_count": 0}


class Journal:
    """Thread-safe. Any process may read it; only a model's `JournalWriter` appends."""

    def __init__(self, database: Database) -> None:
        self.database = database

    def initialize(self, shared_blobs: BlobStore | None = None) -> str:
        """Create or migrate the tables in one transaction, and return the journal's unique id.

        A new journal is committed only once its identity file is saved in `shared_blobs`.
        """
        with self.database.begin_transaction() as connection:
            self.database.lock_schema(connection)
            METADATA.create_all(connection)
            if header := connection.execute(sql.text("SELECT * FROM streamforest")).first():
                identity = str(header.identity)
                _migrate_schema(connection, getattr(header, "format_version", 1))
            else:
                identity = uuid.uuid4().hex
                if shared_blobs:
                    shared_blobs.save(f"{identity}.identity", {})
                values = {"identity": identity, "format_version": FORMAT_VERSION}
                connection.execute(HEADER.insert(), values)
        # A crash may have left unsynced entries, which a retry will now be told are durable.
        self.database.flush().result()
        return identity

    def list_models(self, **filters: Any) -> dict[str, ModelRecord]:
        query = _SELECT_MODELS.filter_by(**filters)
        with self.database.begin_transaction() as connection:
            return {row.name: ModelRecord(*row) for row in connection.execute(query)}

    def count_models(self) -> int:
        with self.database.begin_transaction() as connection:
            return connection.scalar(sql.select(sql.func.count(MODELS.c.name))) or 0

    def find_model(self, name: str) -> ModelRecord | None:
        with self.database.begin_transaction() as connection:
            row = connection.execute(_SELECT_MODELS.where(MODELS.c.name == name)).first()
            return None if row is None else ModelRecord(*row)

    def update_placement(self, record: ModelRecord, **changes: Any) -> None:
        """For a model that no writer has loaded. It does nothing if the host has changed."""
        update = MODELS.update().filter_by(id=record.id, host=record.host)
        with self.database.begin_transaction() as connection:
            connection.execute(update.values(changes))

    def find_last_state(self, model_id: str, end: int) -> int:
        """The position of the last STATE entry up to `end`, or 0."""
        query = sql.select(sql.func.max(ENTRIES.c.position)).where(ENTRIES.c.position <= end)
        query = query.filter_by(model_id=model_id, entry_type=EntryType.STATE)
        with self.database.begin_transaction() as connection:
            return connection.scalar(query) or 0

    def read_entry(self, model_id: str, position: int) -> tuple[EntryType, bytes] | None:
        key = {"model_id": model_id, "position": position}
        with self.database.begin_transaction() as connection:
            entry = connection.execute(_SELECT_ENTRY, key).first()
            return None if entry is None else (EntryType(entry.entry_type), entry.payload)

    def list_deleted_ids(self) -> list[str]:
        """The deleted models whose files may still exist."""
        with self.database.begin_transaction() as connection:
            return list(connection.scalars(sql.select(MODELS.c.id).filter_by(name=None)))

    def delete_expired_keys(self, model_id: str, now: float) -> None:
        self._delete_in_batches(KEYS, model_id, KEYS.c.expires_at <= now)

    def delete_record(self, deleted_id: str) -> None:
        """Delete a deleted model's entries and keys, and then its row."""
        for table in (ENTRIES, LOSSES, KEYS):
            self._delete_in_batches(table, deleted_id)
        with self.database.begin_transaction() as connection:
            connection.execute(MODELS.delete().filter_by(id=deleted_id, name=None))
        self.database.reclaim_space()

    def _delete_in_batches(
        self, table: sql.Table, model_id: str, *conditions: sql.ColumnElement[bool]
    ) -> None:
        batch = sql.select(*table.primary_key).where(table.c.model_id == model_id, *conditions)
        batch = batch.limit(DELETE_BATCH_ROWS).correlate(None)
        statement = table.delete().where(sql.tuple_(*table.primary_key).in_(batch))
        while True:
            with self.database.begin_transaction() as connection:
                if not connection.execute(statement).rowcount:
                    return
            time.sleep(0.001)  # The pool is not fair, so let a waiting thread take the connection.


def _migrate_schema(connection: sql.Connection, version: int) -> None:
    """Payloads carry their own format version, and are migrated when they are read."""
    check_version(version, "journal")
    for statements in SCHEMA_MIGRATIONS[version - 1 :]:
        for statement in statements:
            connection.exec_driver_sql(statement)
        connection.execute(HEADER.update().values(format_version=FORMAT_VERSION))


class JournalWriter:
    """The exclusive, fenced right to write one model's journal. The last writer to acquire it wins.

    Each transaction first updates the model's row, on condition that the row holds this writer's
    token and position. That locks the row, so a rival's `acquire` either waits and then sees the
    whole transaction, or comes first and makes it fail. The position detects a commit whose
    acknowledgment was lost on the network.
    """

    def __init__(self, journal: Journal, record: ModelRecord) -> None:
        self.record = record
        self._database = journal.database
        self._token = uuid.uuid4().hex
        self._has_acquired = False
        self._generation = journal.database.generation
        self._unsaved_keys: list[KeyRecord] = []
        self._lock = threading.Lock()

    def acquire(self) -> None:
        """The first call fences any other writer. Later calls only refresh `record`."""
        update = MODELS.update().filter_by(id=self.record.id, name=self.record.name)
        self._database.release_reserve()
        with self._lock:
            with self._database.begin_transaction() as connection:
                generation = self._database.generation
                if self._has_acquired and generation == self._generation:  # Or it may be lost.
                    update = update.filter_by(writer=self._token)
                update = update.values(writer=self._token)
                row = connection.execute(update.returning(*_RECORD_COLUMNS)).first()
            if row is None:
                if generation != self._generation:  # Its creation was lost, or it is deleted.
                    self.record = ModelRecord(
                        self.record.id, self.record.name, host=self.record.host
                    )
                raise self._build_fenced_error()
            self.record, self._has_acquired = ModelRecord(*row), True
            self._generation, self._unsaved_keys = generation, []

    def append(self, entry_type: EntryType, payload: bytes, **changes: Any) -> Future[None]:
        return self.append_all([(entry_type, payload)], (), **changes)

    def append_all(
        self, entries: Sequence[tuple[EntryType, bytes]], keys: Sequence[KeyRecord], **changes: Any
    ) -> Future[None]:
        """Commit entries and keys atomically. The first commit inserts the model's row.

        They survive a crash, and also power loss once the returned future is done and a LEARN entry
        is confirmed. A sync can take as long as learning a block, so callers overlap the two.
        """
        first_position, first_type = self.record.position + 1, entries[0][0]
        if first_type == EntryType.LEARN:
            changes |= {"unconfirmed_position": first_position, "attempt_count": 1}
        elif first_type == EntryType.STATE:
            changes |= CONFIRMED
        self._database.allocate_reserve()
        changes["position"] = self.record.position + len(entries)
        with self._begin_fenced(**changes) as connection:
            for position, (entry_type, payload) in enumerate(entries, first_position):
                entry = {"model_id": self.record.id, "position": position, "payload": payload}
                connection.execute(_INSERT_ENTRY, entry | {"entry_type": entry_type})
            self._insert_keys(connection, keys)
            if first_type == EntryType.LEARN:
                self._database.disable_sync_commit(connection)
        return self.flush()

    def flush(self) -> Future[None]:
        flushed = self._database.flush()
        self._check_generation()
        return flushed

    def find_keys(self, keys: Collection[str]) -> list[KeyRecord]:
        """Every record of these keys, also the expired and undone ones."""
        if not keys:
            return []
        with self._database.begin_transaction() as connection:
            self._check_generation()
            rows = connection.execute(_SELECT_KEYS, {"model_id": self.record.id, "keys": [*keys]})
            return [KeyRecord(*row) for row in rows]

    def update_record(self, **changes: Any) -> None:
        """With no `changes`, this only verifies that the writer is not fenced."""
        with self._begin_fenced(**changes):
            pass

    def confirm_entry(self, keys: Sequence[KeyRecord] = (), losses: bytes | None = None) -> None:
        """Also store the applied entries' `keys`, which the next call does if this one fails."""
        entry = {"model_id": self.record.id, "position": self.record.unconfirmed_position}
        self._unsaved_keys += keys
        if self.record.unconfirmed_position or self._unsaved_keys:
            with self._begin_fenced(**CONFIRMED) as connection:
                self._insert_keys(connection, self._unsaved_keys)
                if losses:
                    connection.execute(LOSSES.insert(), entry | {"payload": losses})
            self._unsaved_keys = []

    def abort_entry(self) -> None:
        """Mark the unconfirmed entry so that no replay applies it."""
        key = {"model_id": self.record.id, "position": self.record.unconfirmed_position}
        update = ENTRIES.update().filter_by(**key).values(entry_type=EntryType.ABORTED)
        with self._begin_fenced(**CONFIRMED) as connection:
            connection.execute(update)
        log.error("Aborted write %d of model %r.", key["position"], self.record.name)
        self.flush().result()

    def truncate(self, end: int) -> None:
        """Delete the entries up to position `end`."""
        with self._begin_fenced() as connection:
            for table in (ENTRIES, LOSSES):
                rows = table.delete().filter_by(model_id=self.record.id)
                connection.execute(rows.where(table.c.position <= end))

    def delete_model(self) -> None:
        """One small write, which fits on a full disk. `Journal.delete_record` removes the data."""
        tombstone = MODELS.update().filter_by(id=self.record.id).values(name=None, writer=None)
        if not self._has_acquired or self._generation != self._database.generation:
            self.acquire()
        self._database.release_reserve()
        with self._begin_fenced() as connection:
            connection.execute(tombstone)
        self.flush().result()

    @contextmanager
    def _begin_fenced(self, **changes: Any) -> Iterator[sql.Connection]:
        with self._lock:
            record, token = self.record, self._token
            fence = {"model_id": record.id, "token": token, "last": record.position}
            try:
                with self._database.begin_transaction() as connection:
                    self._check_generation()
                    if not record.position:
                        connection.execute(MODELS.insert(), record._asdict() | {"writer": token})
                    values = fence | changes | {"writer": token}
                    if not connection.execute(_FENCED_UPDATE, values).rowcount:
                        raise self._build_fenced_error()
                    yield connection
            except sql.exc.IntegrityError:  # Another process inserted this name first.
                raise self._build_fenced_error() from None
            self.record, self._has_acquired = record._replace(**changes), True

    def _insert_keys(self, connection: sql.Connection, keys: Sequence[KeyRecord]) -> None:
        if keys:
            model = {"model_id": self.record.id}
            rows = [model | key._asdict() | {"scope": int(key.scope)} for key in keys]
            connection.execute(_INSERT_KEY, rows)

    def _check_generation(self) -> None:
        if self._generation != self._database.generation:
            raise self._build_fenced_error()

    def _build_fenced_error(self) -> FencedWriterError:
        return FencedWriterError(f"Model {self.record.name!r} is being recovered. Retry shortly.")
