"""The journal in a real PostgreSQL, without Ray."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import sqlalchemy as sql

from streamforest.errors import InvalidInputError
from streamforest.storage.blob_store import LocalBlobStore
from streamforest.storage.databases import PostgreSQL
from streamforest.storage.journal import Journal
from streamforest.storage.persistent_model import PersistentModel
from streamforest.storage.storage import Storage
from tests.support.cluster import find_free_port, postgres
from tests.support.storage import create_small_stream, learn, make_command, reopen_model


@pytest.fixture(scope="module")
def database_server(on_ray):
    with postgres() as server:
        yield server


@pytest.fixture
def open_storage(tmp_path):
    def open_url(url):
        storage = Storage(Journal(PostgreSQL(url)), LocalBlobStore(tmp_path), 1e9)
        stack.callback(storage.close)
        storage.journal.initialize()
        return storage

    with ExitStack() as stack:
        yield open_url


def test_results_are_binary(database_server, open_storage):
    """As text, a payload over 512 MiB would exceed the limit of 1 GiB for a value."""
    database = open_storage(database_server.create_database()).journal.database
    with database.begin_transaction() as connection:
        result = connection.execute(sql.select(sql.literal(bytes(1000), sql.LargeBinary)))
        assert result.cursor.pgresult.get_value(0, 0) == bytes(1000)


def test_transaction_pooling_keeps_synchronous_commit(database_server, open_storage):
    def write_batches(name):
        storage = open_storage(pooled_url)
        model = PersistentModel.create_unsaved(storage, name, create_small_stream())
        for index in range(30):
            learn(model, make_command(index, 1, key=str(index)))
            with storage.journal.database.begin_transaction() as connection:
                assert connection.scalar(sql.text("SHOW synchronous_commit")) == "on"
        return model.stream.metrics.rows_seen

    url, port = database_server.create_database(), find_free_port()
    pooled_url = url.replace(f":{database_server.port}/", f":{port}/")
    with open_storage(url).journal.database.begin_transaction() as connection:
        name = url.rpartition("/")[2]
        connection.exec_driver_sql(f"ALTER DATABASE {name} SET synchronous_commit = off")
    with database_server.start_pooler(port) as pooler, ThreadPoolExecutor(3) as executor:
        pooler.wait_for("process up")
        assert list(executor.map(write_batches, "mno")) == [30] * 3
        model = reopen_model(storage := open_storage(pooled_url))
        assert learn(model, make_command(0, 1, key="0"))[0].replayed
        model.delete()
        assert storage.journal.list_deleted_ids() == []


def test_url_may_list_several_hosts(database_server, open_storage):
    url = database_server.create_database().replace("@", f"@127.0.0.1:{find_free_port()},")
    assert open_storage(url).journal.list_models() == {}


@pytest.mark.usefixtures("on_ray")
def test_malformed_url_is_not_quoted():
    with pytest.raises(InvalidInputError, match=r"^The database URL is malformed\.$"):
        PostgreSQL("postgresql://user:s3cret%zz@127.0.0.1/models")
