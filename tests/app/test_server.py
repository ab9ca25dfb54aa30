"""Behavior that needs a real process: kills, signals, a full disk, memory use and the log."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from streamforest.app.server import serve
from streamforest.errors import ConflictError
from streamforest.settings import Settings
from tests.support.kills import run_kill_test
from tests.support.rows import PROBE, make_learn_body

# A server that exits when it learns a batch of 13 rows, and raises on a batch of 14.
FAULTY_SERVER = """
import os
from streamforest import Settings
from streamforest.app.server import serve
from streamforest.models import Model

def learn_and_fail(self, batch, output=None, learn=Model.learn_without_refit):
    learn(self, batch, output)
    if len(batch) == 13:
        os._exit(9)
    if len(batch) == 14:
        raise ValueError(batch.rows.tolist())

Model.learn_without_refit = learn_and_fail
serve(Settings())
"""


def test_kills_neither_lose_nor_duplicate_rows(start_server):
    result = run_kill_test(start_server(snapshot_seconds=0.1), kill_count=3, seed=1)
    assert result["requests"] > 10


def test_sigterm_finishes_request_in_flight(start_server):
    server = start_server()
    with ThreadPoolExecutor() as executor:
        future = executor.submit(server.http.post, "/learn", json=make_learn_body(0, 10_000))
        while not server.http.get("/stats").json()["rows_seen"]:
            time.sleep(0.005)
        assert server.stop() == 0
    assert future.result().json()["learned"] == 10_000
    assert len(list(server.data_dir.glob("models/*/*.snapshot"))) == 1


def test_locked_directory_or_busy_port_is_rejected(server, tmp_path):
    with pytest.raises(ConflictError, match="Another server"):
        serve(Settings(data_dir=server.data_dir, port=0))
    with pytest.raises(ConflictError, match="Cannot listen"):
        serve(Settings(data_dir=tmp_path, port=server.settings["port"]))


def test_failing_batch_is_aborted_and_not_logged(start_server):
    server = start_server(program=("-c", FAULTY_SERVER), api_key="s3cret")
    http = server.http
    http.headers["Authorization"] = "Bearer s3cret"
    http.post("/learn", json=make_learn_body(0))
    before = http.post("/predict", json=PROBE).json()
    http.get("/predict?x=987654")

    failing = {"rows": [{"x": 987654}] * 14, "labels": ["new"] * 14}
    assert http.post("/learn", json=failing).status_code == 500
    assert http.post("/predict", json=PROBE).json() == before

    with pytest.raises(httpx.TransportError):
        http.post("/learn", json=make_learn_body(1, 13))
    server.process.wait()
    with pytest.raises(RuntimeError, match="did not start"):  # Recovery retries the batch once.
        server.start()
    server.start()
    assert http.post("/predict", json=PROBE).json() == before
    assert http.post("/learn", json=make_learn_body(2)).json()["rows_seen"] == 40
    assert "ValueError" in server.log
    assert "987654" not in server.log
    assert "s3cret" not in server.log


@pytest.mark.skipif(sys.platform != "linux", reason="sets another process's limits")
def test_full_disk_leaves_model_unchanged(server, trained):
    before = trained.post("/predict", json=PROBE).json()
    process = psutil.Process(server.process.pid)
    limits = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (1, limits[1]))
    try:
        responses = [
            trained.post("/learn", json=make_learn_body(1), headers={"Idempotency-Key": "k"}),
            trained.get("/predict?x=1&_id=1"),
            trained.patch(trained.url, json={"paused": True}),
            trained.put("/checkpoints/now"),
        ]
        assert [response.status_code for response in responses] == [507] * 4
        assert trained.post("/predict", json=PROBE).json() == before
    finally:
        process.rlimit(psutil.RLIMIT_FSIZE, limits)
    assert trained.get("/checkpoints").json() == {"checkpoints": []}
    retry = trained.post("/learn", json=make_learn_body(1), headers={"Idempotency-Key": "k"})
    assert retry.json()["rows_seen"] == 220


def test_small_models_use_little_memory_and_release_it(server):
    def measure_memory_mb():
        return psutil.Process(server.process.pid).memory_info().rss / 1e6

    def measure_disk_mb():
        files = (path for path in server.data_dir.rglob("*") if path.is_file())
        return sum(path.stat().st_size for path in files) / 1e6

    initial_memory, initial_disk = measure_memory_mb(), measure_disk_mb()
    for index in range(50):
        server.http.post(f"/models/small{index}/learn", json=make_learn_body(index, index + 1))
    for index in range(50):
        assert server.http.get(f"/models/small{index}/stats").json()["rows_seen"] == index + 1
    assert measure_memory_mb() < initial_memory + 50 * 4
    for index in range(50, 100):
        server.http.post(f"/models/small{index}/learn", json=make_learn_body(index, 100))
    growth = measure_memory_mb() - initial_memory
    for index in range(100):
        server.http.delete(f"/models/small{index}")
    assert measure_memory_mb() < initial_memory + growth / 4
    assert measure_disk_mb() <= initial_disk + 0.1
