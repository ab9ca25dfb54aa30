"""Source offsets, which are stored with the rows and change only by compare-and-set."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from streamforest import Client, errors
from streamforest.storage.source_offsets import MAX_SOURCES
from tests.support.rows import make_learn_body

BODY = make_learn_body(0)
IDS = list(range(20))


@pytest.fixture
def client(server, model):
    with Client(server.url, model=model.url.rpartition("/")[2]) as client:
        client.create("mondrian", {"n_estimators": 1}, seed=0)
        yield client


def make_range(start, end, **fields):
    return {"start": start, "end": end, **fields}


def get_offsets(client):
    return {source["name"]: source["offset"] for source in client.sources()}


def test_every_write_stores_its_offsets(client, server):
    name = 'file:/a b/"é"&.csv'
    client.learn(**BODY, offsets={"t:0": make_range(0, 15), name: make_range(0, 5)})
    client.predict(BODY["rows"], IDS, offsets={"events": make_range(0, 20)})
    client.labels(IDS, BODY["labels"], offsets={"labels": make_range(0, 20)})
    client.advance_sources({"t:0": make_range(15, 2**63 - 1)})
    assert get_offsets(client) == {"events": 20, name: 5, "labels": 20, "t:0": 2**63 - 1}
    assert client.stats()["rows_seen"] == 40
    series = f'streamforest_source_offset{{model="{client.model}",source="events"}} 20.0'
    assert series in server.http.get("/metrics").text
    client.delete_source(name)
    assert name not in get_offsets(client)
    with pytest.raises(errors.NotFoundError):
        client.delete_source(name)


@pytest.mark.parametrize(
    "offsets",
    [
        make_range(0, 20),
        make_range(21, 40),
        make_range(20, 10),
        make_range(20, 40, start_fingerprint="other"),
    ],
)
def test_conflict_changes_nothing_and_carries_offsets(client, offsets):
    client.learn(**BODY, offsets={"a": make_range(0, 20, fingerprint="first")})
    with pytest.raises(errors.OffsetConflictError) as error:
        client.learn(**BODY, offsets={"b": make_range(0, 1), "a": offsets})
    current = [(s["name"], s["offset"], s["fingerprint"]) for s in error.value.sources]
    assert current == [("b", 0, None), ("a", 20, "first")]
    assert (get_offsets(client), client.stats()["rows_seen"]) == ({"a": 20}, 20)


def test_one_of_concurrent_duplicates_succeeds(client):
    with ThreadPoolExecutor(8) as executor:
        offsets = {"a": make_range(0, 20)}
        futures = [executor.submit(client.learn, **BODY, offsets=offsets) for _ in range(8)]
    assert sum(isinstance(f.exception(), errors.OffsetConflictError) for f in futures) == 7
    assert client.stats()["rows_seen"] == 20


def test_retries_succeed(client):
    for _ in range(2):
        client.learn(**BODY, idempotency_key="key", offsets={"a": make_range(0, 20)})
        client.advance_sources({"b": make_range(0, 3)})
    assert (get_offsets(client), client.stats()["rows_seen"]) == ({"a": 20, "b": 3}, 20)


def test_new_fingerprint_may_rewind(client):
    client.advance_sources({"a": make_range(0, 90, fingerprint="old")})
    client.advance_sources({"a": make_range(90, 5, fingerprint="new", start_fingerprint="old")})
    [source] = client.advance_sources({"a": make_range(5, 6)})
    assert (source["offset"], source["fingerprint"]) == (6, "new")


def test_refused_write_keeps_offset(client):
    offsets = {"a": make_range(0, 1)}
    with pytest.raises(errors.InvalidInputError):
        client.learn([{"x": 1}], [None], offsets=offsets)
    with pytest.raises(errors.InvalidInputError, match="requires ids"):
        client.predict([{"x": 1}], offsets=offsets)
    assert client.sources() == []
    client.advance_sources(offsets, type="predict")
    with pytest.raises(errors.ConflictError, match="type='predict'"):
        client.learn(**BODY, offsets={"a": make_range(1, 2)})


@pytest.mark.parametrize(
    "offsets",
    [
        "",
        "[]",
        '{"a":{"start":0}}',
        '{"a":{"start":0,"end":-1}}',
        '{"a":{"start":0,"end":1,"x":1}}',
    ],
)
def test_malformed_offsets_are_refused(model, offsets):
    response = model.post("/learn", params={"offsets": offsets}, json=BODY)
    assert (response.status_code, "at offsets" in response.text) == (422, True)


def test_source_count_is_limited(client):
    client.advance_sources({str(index): make_range(0, 1) for index in range(MAX_SOURCES)})
    with pytest.raises(errors.LimitExceededError):
        client.learn(**BODY, offsets={"extra": make_range(0, 1)})
    assert client.learn(**BODY, offsets={"0": make_range(1, 2)})["rows_seen"] == 20


@pytest.mark.parametrize("is_rollback", [True, False])
def test_replacement_restores_only_learned_offsets(client, is_rollback):
    client.learn(**BODY, offsets={"a": make_range(0, 20)})
    client.predict(BODY["rows"][:5], IDS[:5], offsets={"events": make_range(0, 5)})
    client.checkpoint("before")
    exported = client.export()
    client.learn(**BODY, offsets={"a": make_range(20, 30), "b": make_range(0, 10)})
    client.predict(BODY["rows"][5:], IDS[5:], offsets={"events": make_range(5, 20)})
    client.restore("before") if is_rollback else client.import_(exported, replace=True)
    assert get_offsets(client) == {"a": 20, "events": 20}
    assert client.stats()["pending_ids"] == 20


def test_offsets_survive_kill_and_shutdown(start_server):
    server = start_server()
    with Client(server.url) as client:
        assert client.sources() == []
        client.advance_sources({"a": make_range(0, 3, fingerprint="f"), "b": make_range(0, 1)})
        client.create("mondrian", {"n_estimators": 1})
        client.checkpoint("empty")
        client.predict(BODY["rows"], IDS, offsets={"events": make_range(0, 20)})
        client.restore("empty")
        client.learn(**BODY, offsets={"a": make_range(3, 23)})
        client.delete_source("b")
        expected = client.sources()
        assert get_offsets(client) == {"a": 23, "events": 20}
        for stop in (server.kill, server.stop):
            stop()
            server.start()
            assert client.sources() == expected
