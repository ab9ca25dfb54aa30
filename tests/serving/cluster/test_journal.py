"""The journal's guarantees under concurrent connections."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy

from streamforest.errors import UnavailableError
from streamforest.storage.databases import PostgreSQL
from streamforest.storage.journal import (
    EntryType,
    FencedWriterError,
    Journal,
    JournalWriter,
    ModelRecord,
)
from tests.support.cluster import wait_until


@pytest.fixture
def connect(cluster):
    url, databases = cluster.postgres.create_database(), []

    def connect():
        databases.append(PostgreSQL(url))
        return Journal(databases[-1])

    yield connect
    for database in databases:
        database.close()


def test_concurrent_front_ends_get_one_identity(connect):
    with ThreadPoolExecutor(4) as executor:
        assert len(set(executor.map(lambda _: connect().initialize(), range(4)))) == 1


def test_rival_writers_never_overwrite_each_other(connect):
    (journal := connect()).initialize()
    JournalWriter(journal, ModelRecord("id", "m")).append(EntryType.STATE, b"")

    def write_as_rival(number):
        rival_journal, written = connect(), {}
        for _ in range(30):
            (writer := JournalWriter(rival_journal, ModelRecord("id", "m"))).acquire()
            with contextlib.suppress(FencedWriterError):
                for _ in range(3):
                    writer.append(EntryType.PENDING, b"%d" % number)
                    written[writer.record.position] = b"%d" % number
        return written

    with ThreadPoolExecutor(4) as executor:
        acknowledged = sorted(
            item for each in executor.map(write_as_rival, range(4)) for item in each.items()
        )
    assert 0 < len(acknowledged) < 4 * 30 * 3
    stored = [
        (position, journal.read_entry("id", position)[1])
        for position in range(2, journal.find_model("m").position + 1)
    ]
    assert acknowledged == stored


def test_writer_is_fenced_after_lost_commit_acknowledgment(connect, monkeypatch):
    (journal := connect()).initialize()
    (writer := JournalWriter(journal, ModelRecord("id", "m"))).append(EntryType.STATE, b"")
    begin_transaction = journal.database.begin_transaction

    @contextlib.contextmanager
    def disconnect_after_commit():
        with begin_transaction() as connection:
            yield connection
        raise UnavailableError("The connection broke.")

    with monkeypatch.context() as patch:
        patch.setattr(journal.database, "begin_transaction", disconnect_after_commit)
        with pytest.raises(UnavailableError):
            writer.append(EntryType.PENDING, b"unheard")
    with pytest.raises(FencedWriterError):
        writer.update_record(replicas=1)


def test_idle_model_holds_no_connection(connect):
    idle, observer = connect(), connect()
    idle.initialize()
    count = sqlalchemy.text(
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
    )

    def count_connections():
        with observer.database.begin_transaction() as connection:
            return connection.scalar(count)

    assert count_connections() == 2
    idle.database.release_connections()
    idle.database.release_connections()
    wait_until(lambda: count_connections() == 1)
    assert idle.list_models() == {}
