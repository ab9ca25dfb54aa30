import pytest

from tests.support.model_pair import ModelPair
from tests.support.rows import make_learn_body


@pytest.fixture
def create_pair(server):
    pairs = []

    def create(kind):
        pairs.append(ModelPair(server.http, kind))
        pairs[-1].learn(make_learn_body(0, 200))
        return pairs[-1]

    yield create
    for pair in pairs:
        server.http.delete(pair.path)


@pytest.fixture(scope="session")
def second_front_end(cluster, server):
    storage = {key: server.settings[key] for key in ("database", "snapshots")}
    with cluster.create_front_end(**storage) as front_end:
        yield front_end


@pytest.fixture
def find_actors(cluster):
    """The processes on the head that are actors of this class, oldest first."""

    def find_by_class(kind):
        processes = [each for each in cluster.head.list_processes() if _is_actor(each, kind)]
        return sorted(processes, key=lambda process: process.create_time())

    return find_by_class


def _is_actor(process, kind):
    command = process.as_dict(["cmdline"])["cmdline"] if process.is_running() else None
    return bool(command) and command[0].startswith(f"ray::{kind}")
