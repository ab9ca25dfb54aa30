import os
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from streamforest.serving.cluster.placement import is_shared
from streamforest.storage.databases import PostgreSQL
from streamforest.storage.journal import Journal, JournalWriter
from tests.support.cluster import wait_until
from tests.support.model_pair import ModelPair
from tests.support.rows import make_learn_body


@pytest.fixture
def journal(server):
    with closing(PostgreSQL(server.settings["database"])) as database:
        yield Journal(database)


def test_new_models_start_no_actor(create_pair, find_actors, journal):
    first, before = create_pair("auto"), find_actors("HostActor")
    models = [first, *(create_pair("mondrian") for _ in range(5))]
    assert all(model.predictions_match() for model in models)
    assert all(is_shared(journal.find_model(model.name).host) for model in models)
    assert set(find_actors("HostActor")) <= set(before)


def test_front_ends_that_create_one_name_on_two_hosts_get_one_model(server, second_front_end):
    path = f"/models/{uuid.uuid4().hex}"

    def create(front_end, memory_mb):
        return front_end.http.put(path, json={"params": {"memory_mb": memory_mb}}).status_code

    with ThreadPoolExecutor() as executor:  # Each budget has its own dedicated host.
        statuses = executor.map(create, (server, second_front_end), (501, 502))
    assert sorted(statuses) == [200, 201]
    for front_end in (server, second_front_end):
        front_end.http.post(f"{path}/learn", json=make_learn_body(0)).raise_for_status()
    assert server.http.get(f"{path}/stats").json()["rows_seen"] == 40
    server.http.delete(path).raise_for_status()


def test_growing_model_moves_without_failed_request(cluster):
    storage = cluster.create_storage()
    with (
        cluster.create_front_end(**storage, max_memory_mb=40) as front_end,
        closing(PostgreSQL(storage["database"])) as database,
    ):
        small, growing = ModelPair(front_end.http, "pdsrf"), ModelPair(front_end.http, "auto")
        small.learn(make_learn_body(0))
        journal, body = Journal(database), make_learn_body(0, 2000)
        while growing.reference.model_bytes < 8e6:
            growing.learn(body)

        def learn_until_moved():
            growing.learn(make_learn_body(growing.reference.revision), retry=False)
            assert growing.predictions_match()
            return not is_shared(journal.find_model(growing.name).host)

        wait_until(learn_until_moved)
        learn_until_moved()
        assert is_shared(journal.find_model(small.name).host)
        assert small.predictions_match()
        for model in (small, growing):
            front_end.http.delete(model.path).raise_for_status()


def test_model_that_is_loading_at_a_crash_is_isolated(server, create_pair, find_actors, journal):
    stuck, other = create_pair("pdsrf"), create_pair("pdsrf")
    record = journal.find_model(stuck.name)
    (directory := server.settings["snapshots"] / record.id).mkdir(exist_ok=True)
    os.mkfifo(snapshot := directory / f"{record.position}.snapshot")  # Reading it blocks.

    def kill_hosts():
        for host in find_actors("HostActor"):
            host.kill()

    kill_hosts()
    wait_until(lambda: journal.find_model(stuck.name).is_loading)
    other.learn(make_learn_body(1))
    assert stuck.http.get(f"{stuck.path}/stats").status_code == 503

    kill_hosts()
    snapshot.unlink()
    for model in (stuck, other):
        model.learn(make_learn_body(2))
        assert model.predictions_match()
    assert not is_shared(journal.find_model(stuck.name).host)
    assert is_shared(journal.find_model(other.name).host)


def test_fenced_model_is_reloaded_without_restarting_its_host(create_pair, find_actors, journal):
    model, hosts = create_pair("pdsrf"), find_actors("HostActor")
    JournalWriter(journal, journal.find_model(model.name)).acquire()
    assert model.http.post(f"{model.path}/learn", json=make_learn_body(1)).status_code == 503
    model.learn(make_learn_body(1))
    assert model.predictions_match()
    assert set(find_actors("HostActor")) <= set(hosts)
