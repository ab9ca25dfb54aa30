"""The SQL databases that can hold a journal, and how each makes a commit durable."""

import logging
import re
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sql

from streamforest.errors import InvalidInputError, StorageError, StreamForestError, UnavailableError
from streamforest.storage.disk_reserve import DiskReserve
from streamforest.utils.atomic_write import sync_descriptor

log = logging.getLogger(__name__)

_SQLITE_PRAGMAS = (
    "page_size = 16384",
    "auto_vacuum = FULL",  # Truncating the journal frees disk space.
    "journal_mode = WAL",
    "synchronous = NORMAL",  # FULL would only add a sync of the WAL, which `_sync_wal` does.
    "fullfsync = ON",  # For SQLite's own syncs on macOS; see `sync_descriptor`.
    "wal_autocheckpoint = 256",
    "journal_size_limit = 8388608",
)
# Local to each transaction, since a connection pooler shares the session with other clients. The
# timeout releases the row lock of a dead client.
_POSTGRESQL_SETTINGS = """
    SELECT set_config('idle_in_transaction_session_timeout', '20s', true),
        CASE current_setting('synchronous_commit')
            WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END
"""
_POSTGRESQL_TIMEOUTS = {"connect_timeout": 10, "keepalives_idle": 10, "tcp_user_timeout": 30_000}
_SQLSTATE_DISK_FULL = "53100"
_SYNC_FAILURE = (
    "Syncing the journal failed. Check the data directory's disk, and retry with the same "
    "Idempotency-Key."
)


class Database(ABC):
    """A pool of connections, which are opened on demand and shared by all threads."""

    def __init__(self, url: sql.URL, pool_size: int, **connect_args: Any) -> None:
        self._engine = sql.create_engine(
            url,
            pool_size=pool_size,
            max_overflow=0,
            pool_timeout=None,
            hide_parameters=True,
            connect_args=connect_args,
        )
        # Increases whenever unflushed commits may have been lost, which makes every writer stale.
        self.generation = 0

    @contextmanager
    def begin_transaction(self) -> Iterator[sql.Connection]:
        try:
            with self._engine.begin() as connection:
                yield connection
        except sql.exc.IntegrityError:
            raise
        except sql.exc.DBAPIError as error:
            raise self._translate_error(error) from error

    @abstractmethod
    def flush(self) -> Future[None]:
        """Done once all commits so far, except asynchronous ones, survive power loss."""

    @abstractmethod
    def lock_schema(self, connection: sql.Connection) -> None:
        """Make this transaction's DDL atomic, and exclude other callers until it ends."""

    def disable_sync_commit(self, connection: sql.Connection) -> None:  # noqa: B027
        """Commit this transaction asynchronously. The next commit makes it durable."""

    def allocate_reserve(self) -> None:  # noqa: B027
        """Before new data is written: raise StorageError unless a deletion would still fit."""

    def release_reserve(self) -> None:  # noqa: B027
        """Before a deletion or a recovery: make room for it if the disk is full."""

    def reclaim_space(self) -> None:  # noqa: B027
        """Return the disk space of deleted rows, unless the database does so by itself."""

    def release_connections(self) -> None:  # noqa: B027
        """Close the idle connections, if they are a scarce resource."""

    def close(self) -> None:
        self._engine.dispose()

    @abstractmethod
    def _translate_error(self, error: sql.exc.DBAPIError) -> StreamForestError: ...


class SQLite(Database):
    def __init__(self, path: Path) -> None:
        # It has one writer at a time, so more connections would only wait for its lock.
        super().__init__(sql.URL.create("sqlite", database=str(path)), pool_size=1, timeout=60)
        sql.event.listen(self._engine, "connect", self._configure_connection)
        self._reserve = DiskReserve(path.parent)
        self._wal_path = path.with_name(f"{path.name}-wal")
        self._sync_executor = ThreadPoolExecutor(1, "journal")
        self._needs_repair = False

    @contextmanager
    def begin_transaction(self) -> Iterator[sql.Connection]:
        if self._needs_repair:
            self._sync_executor.submit(self._repair_wal).result()
        with super().begin_transaction() as connection:
            yield connection

    def flush(self) -> Future[None]:
        return self._sync_executor.submit(self._sync_wal, self.generation)

    def lock_schema(self, connection: sql.Connection) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")  # The driver would autocommit each DDL.

    def allocate_reserve(self) -> None:
        self._reserve.allocate()

    def release_reserve(self) -> None:
        self._reserve.release_if_full()

    def reclaim_space(self) -> None:
        with suppress(StorageError), self.begin_transaction() as connection:
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._sync_executor.shutdown()
        super().close()

    def _configure_connection(self, connection: Any, pool_record: object) -> None:
        for pragma in _SQLITE_PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    def _translate_error(self, error: sql.exc.DBAPIError) -> StreamForestError:
        return StorageError(
            f"The journal cannot be used ({error.orig}), so nothing was changed. "
            "Check the data directory's disk, then retry."
        )

    def _sync_wal(self, generation: int) -> None:
        try:
            with self._wal_path.open("r+b", buffering=0) as file:
                sync_descriptor(file.fileno(), data_only=True)
        except OSError as error:
            log.error("Syncing the journal failed: %s", error.strerror)
            self._needs_repair = True
            self.generation += 1
        if self._needs_repair or generation != self.generation:
            raise StorageError(_SYNC_FAILURE)

    def _repair_wal(self) -> None:
        """After a failed sync, a second one may succeed although the data never reached the disk.

        So SQLite reopens the WAL, which discards the frames that fail their checksums, and then
        writes and syncs the others anew in the database file.
        """
        if not self._needs_repair:
            return
        with self._engine.connect() as connection:
            driver: Any = connection.connection.driver_connection
            driver.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE)
            connection.invalidate()
        with super().begin_transaction() as connection:
            if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():  # Busy.
                raise StorageError(_SYNC_FAILURE)
        self._needs_repair = False
        self._sync_wal(self.generation)


class PostgreSQL(Database):
    """It keeps no session state, so it works through PgBouncer in transaction mode."""

    def __init__(self, url: str, pool_size: int = 1) -> None:
        import psycopg

        try:  # Unlike SQLAlchemy's parser, libpq's accepts several hosts.
            options = psycopg.conninfo.conninfo_to_dict(re.sub(r"^[\w+]+:", "postgresql:", url))
        except psycopg.ProgrammingError:  # Its message may quote part of a password.
            raise InvalidInputError("The database URL is malformed.") from None
        if "," in str(options.get("host")):
            options.setdefault("target_session_attrs", "read-write")  # Skip the standbys.
        arguments = _POSTGRESQL_TIMEOUTS | options | {"prepare_threshold": None}
        super().__init__(sql.URL.create("postgresql+psycopg"), pool_size, **arguments)

        @sql.event.listens_for(self._engine, "before_cursor_execute")
        def request_binary_results(connection: object, cursor: Any, *_: object) -> None:
            """As text, a payload doubles in size, and one over 512 MiB cannot be read."""
            cursor.format = psycopg.pq.Format.BINARY

    @contextmanager
    def begin_transaction(self) -> Iterator[sql.Connection]:
        with super().begin_transaction() as connection:
            connection.exec_driver_sql(_POSTGRESQL_SETTINGS)
            yield connection

    def flush(self) -> Future[None]:
        flushed: Future[None] = Future()
        flushed.set_result(None)  # A synchronous commit has already waited for the disk.
        return flushed

    def lock_schema(self, connection: sql.Connection) -> None:
        connection.exec_driver_sql("SELECT pg_advisory_xact_lock(hashtext('streamforest'))")

    def disable_sync_commit(self, connection: sql.Connection) -> None:
        connection.exec_driver_sql("SET LOCAL synchronous_commit = off")

    def release_connections(self) -> None:
        pool: Any = self._engine.pool
        if pool.checkedin() and not pool.checkedout():
            self._engine.dispose()

    def _translate_error(self, error: sql.exc.DBAPIError) -> StreamForestError:
        log.warning("The database failed: %s", str(error.orig).partition("\n")[0])
        if getattr(error.orig, "sqlstate", None) == _SQLSTATE_DISK_FULL:
            return StorageError("The database's disk is full, so nothing was changed.")
        return UnavailableError(
            "The database is unavailable. Retry, with the same Idempotency-Key if there is one."
        )
