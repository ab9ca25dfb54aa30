import gzip
import json
import socket
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from streamforest.app.admission import MAX_CONCURRENT_TRANSFERS, MAX_PARSED_BODIES
from streamforest.app.parsing import MAX_JSON_CONTAINERS, RequestPayload
from streamforest.models import Model
from streamforest.serving.service import ModelService
from tests.support.rows import make_learn_body

JSON_HEADERS = {"Content-Type": "application/json"}
BLOCKED_ROW_COUNT = 77
EXPORT_BYTES = 32 * 2**20


def test_body_limit_covers_chunked_and_compressed_bodies(start_threaded_server):
    http = start_threaded_server(max_body_mb=0.1, max_rows=100)
    large = json.dumps(make_learn_body(0)).encode() + b" " * 200_000
    for content in (large, iter([large[:10], large[10:]]), gzip.compress(large)):
        response = http.post("/learn", content=content, headers=JSON_HEADERS)
        assert (response.status_code, response.json()["code"]) == (413, "limit_exceeded")
    assert http.post("/learn", json=make_learn_body(0, 101)).status_code == 413
    assert http.post("/learn", json=make_learn_body(0, 100)).json()["rows_seen"] == 100


def test_json_limit_counts_nested_containers_but_not_as_rows(start_threaded_server):
    http = start_threaded_server(max_rows=100)
    rows = [{"user": {"tags": ["a"], "home": {"zip": index}}} for index in range(100)]
    assert http.post("/learn", json={"rows": rows, "labels": [0, 1] * 50}).json()["learned"] == 100
    response = http.post("/learn", json={"rows": [[[]] * MAX_JSON_CONTAINERS], "labels": [1]})
    assert response.status_code == 413
    assert "arrays and objects" in response.json()["detail"]


def test_config_limit_applies_after_decompression(model):
    assert model.put(model.url, content=gzip.compress(b"{}" + b" " * 5_000_000)).status_code == 413


def test_model_memory_is_limited(start_threaded_server):
    http = start_threaded_server(max_models=1, max_memory_mb=0.01)
    assert http.put("/models/a", json={"params": {"memory_mb": 5000}}).status_code == 413
    assert http.put("/models/a").is_success
    http.post("/models/a/learn", json=make_learn_body(0, 500))
    assert http.post("/models/a/learn", json=make_learn_body(1)).status_code == 507
    http.delete("/models/a")
    assert http.put("/models/b").is_success


def test_memory_limit_admits_retries_and_delayed_labels(start_threaded_server):
    http, key = start_threaded_server(max_memory_mb=0.1), {"Idempotency-Key": "k"}
    http.get("/predict?x=1&_id=a").raise_for_status()
    first = http.post("/learn", json=make_learn_body(0, 500), headers=key)
    assert http.get("/predict?x=1&_id=b").status_code == http.put("/models/b").status_code == 507
    assert http.post("/learn", json=make_learn_body(0, 500), headers=key).json() == first.json()
    assert http.post("/labels", json={"ids": ["a"], "labels": ["up"]}).json()["learned"] == 1


def test_model_count_is_limited(start_threaded_server):
    http = start_threaded_server(max_models=1)
    assert http.put("/models/a").is_success
    assert http.put("/models/b").status_code == 413
    assert http.post("/models/b/learn", json=make_learn_body(0)).status_code == 413


@pytest.fixture
def block_predictions(monkeypatch):
    """Block the prediction of any `BLOCKED_ROW_COUNT` rows until `resume` is set."""
    blocked, resume, predict = threading.Event(), threading.Event(), Model.predict

    def predict_or_block(self, rows, *args, **kwargs):
        if len(rows) == BLOCKED_ROW_COUNT:
            blocked.set()
            resume.wait(60)
        return predict(self, rows, *args, **kwargs)

    monkeypatch.setattr(Model, "predict", predict_or_block)
    yield blocked, resume
    resume.set()


def test_full_queue_rejects_only_its_own_path(start_threaded_server, block_predictions):
    http, (blocked, resume) = start_threaded_server(max_queued_requests=1), block_predictions
    http.post("/learn", json=make_learn_body(0))
    with ThreadPoolExecutor() as executor:
        slow = executor.submit(http.post, "/learn", json=make_learn_body(1, BLOCKED_ROW_COUNT))
        assert blocked.wait(60)
        rejected = http.post("/learn", json=make_learn_body(2))
        others = [
            http.get("/predict?x=1"),
            http.get("/predict?x=1&_id=1"),
            http.post("/models/other/learn", json=make_learn_body(0)),
        ]
        assert not slow.done()
        resume.set()
    assert (rejected.status_code, rejected.headers["Retry-After"]) == (429, "1")
    assert all(response.is_success for response in others)
    assert http.post("/learn", json=make_learn_body(2)).json()["rows_seen"] == 117


@pytest.mark.parametrize(
    ("path", "parser_name"),
    [("/predict", "parse_predict_command"), ("/learn?target=label", "parse_learn_command")],
)
def test_queued_bodies_stay_compressed(
    start_threaded_server, block_predictions, monkeypatch, path, parser_name
):
    http, (blocked, resume) = start_threaded_server(), block_predictions
    http.post("/learn", json=make_learn_body(0))
    calls, parse = [], getattr(RequestPayload, parser_name)
    monkeypatch.setattr(RequestPayload, parser_name, lambda *args: calls.append(1) or parse(*args))
    body = gzip.compress(b"x,label\n" + b"1,up\n" * BLOCKED_ROW_COUNT)
    with ThreadPoolExecutor(6) as executor:
        # The first goes alone, because two bodies that are learned together would not block.
        futures = [executor.submit(http.post, path, content=body)]
        assert blocked.wait(60)
        futures += [executor.submit(http.post, path, content=body) for _ in range(5)]
        time.sleep(0.2)
        parsed_count = len(calls)
        small = http.post("/predict", json={"rows": [{"x": 1}]})
        resume.set()
    assert parsed_count <= MAX_PARSED_BODIES
    assert all(response.is_success for response in [small, *(f.result() for f in futures)])


@pytest.mark.parametrize("missing_bytes", [0, 10])
def test_retry_after_disconnect_is_learned_once(server, trained, missing_bytes):
    body = json.dumps(make_learn_body(1, 600)).encode()
    head = (
        f"POST {trained.base_url.path}learn HTTP/1.1\r\nHost: localhost\r\nIdempotency-Key: k\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    with socket.create_connection(("127.0.0.1", server.settings["port"])) as connection:
        connection.sendall(head.encode() + body[: len(body) - missing_bytes])
    retry = trained.post("/learn", content=body, headers=JSON_HEADERS | {"Idempotency-Key": "k"})
    assert retry.json()["rows_seen"] == trained.get("/stats").json()["rows_seen"] == 800


@pytest.mark.parametrize(
    "start",
    [
        b"GET /health HTTP/1.1\r\nPadding: ",
        b"POST /learn HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nX: ",
    ],
)
def test_header_size_is_limited(server, start):
    with socket.create_connection(("127.0.0.1", server.settings["port"])) as connection:
        connection.sendall(start)
        with pytest.raises(ConnectionError):
            connection.sendall(b"x" * 64 * 2**20)


@pytest.fixture
def large_exports(monkeypatch):
    """Make each export larger than a socket's buffers. Returns the names of those that began."""
    names = []

    async def export_model(_, name):
        names.append(name)
        return bytes(EXPORT_BYTES)

    monkeypatch.setattr(ModelService, "export_model", export_model)
    return names


def request_export(http, name):
    connection = socket.create_connection(("127.0.0.1", http.base_url.port), timeout=60)
    connection.sendall(f"GET /models/{name}/export HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
    return connection


def test_export_holds_its_slot_until_it_is_read(start_threaded_server, large_exports):
    http = start_threaded_server()
    with ExitStack() as connections:
        for _ in range(20):
            connections.enter_context(request_export(http, "stalled"))
        assert len(http.get("/models/other/export").content) == EXPORT_BYTES
        assert large_exports.count("stalled") == MAX_PARSED_BODIES
        for index in range(20):
            connections.enter_context(request_export(http, f"stalled{index}"))
        for _ in range(3):  # Round trips, in which the server reads the earlier connections.
            http.get("/health")
        assert len(large_exports) == MAX_CONCURRENT_TRANSFERS + 1
    assert len(http.get("/models/stalled/export").content) == EXPORT_BYTES


def test_stalled_export_releases_its_slot(start_threaded_server, large_exports, monkeypatch):
    monkeypatch.setattr("streamforest.app.responses.DOWNLOAD_IDLE_TIMEOUT_SECONDS", 0.1)
    http = start_threaded_server()
    with ExitStack() as connections:
        for _ in range(MAX_PARSED_BODIES + 1):
            last = connections.enter_context(request_export(http, "stalled"))
        assert last.recv(12) == b"HTTP/1.1 200"


def test_uploaded_body_is_held_once(start_threaded_server):
    http, chunk = start_threaded_server(), bytes(2**20)
    tracemalloc.start()
    try:
        response = http.put("/models/a/export", content=(chunk for _ in range(32)))
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert response.json()["code"] == "damaged_state"
    assert peak_bytes < 1.5 * 32 * len(chunk)
