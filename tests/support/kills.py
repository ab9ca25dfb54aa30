"""Kills a busy server at random moments, and checks what each restart has kept."""

import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor

import httpx

from streamforest.data import table_from_rows
from streamforest.streaming.stream import StreamingModel
from tests.support.cluster import wait_until
from tests.support.rows import PROBE, make_learn_body

CONCURRENT_WRITERS = 4
ID_COUNT = 60
LABEL_POLICY = {"default_label": "down", "timeout_seconds": 0.2}


class RetryingWriter:
    """Sends numbered requests one after another, and after a kill repeats the unanswered one."""

    def __init__(self, model, make_request):
        self.model = model
        self.make_request = make_request
        self.acknowledged = 0
        self.replayed = 0

    def send(self, url, limit=None):
        with httpx.Client(base_url=f"{url}/models/{self.model}", timeout=120) as http:
            for _ in itertools.islice(itertools.count(), limit):
                route, body = self.make_request(self.acknowledged)
                key = {"Idempotency-Key": f"{id(self)}-{self.acknowledged}"}
                try:
                    response = http.post(route, json=body, headers=key).raise_for_status()
                except httpx.TransportError:
                    return
                self.acknowledged += 1
                self.replayed += "Idempotent-Replayed" in response.headers


def make_scripted_request(step):
    """Each cycle sends a batch, rows with ids, and two requests with labels.

    The labels "up" come first and are deferred. Most others follow a cycle later.
    """
    cycle, phase = divmod(step, 4)
    if phase == 0:
        return "/learn", make_learn_body(step, [1, 30, 200, 1200][cycle % 4])
    if phase == 1:
        return "/predict", {
            "rows": make_learn_body(step, ID_COUNT)["rows"],
            "ids": _make_ids(cycle),
        }
    cycle, label = (cycle, "up") if phase == 2 else (cycle - 1, "down")
    labels = make_learn_body(abs(4 * cycle + 1), ID_COUNT)["labels"]
    ids = [row_id for row_id, y in zip(_make_ids(cycle), labels[:-2], strict=False) if y == label]
    return "/labels", {"ids": ids, "labels": [label] * len(ids)}


def make_policy_request(step):
    """One row with an id, which the label policy must learn exactly once."""
    return "/predict", {"rows": make_learn_body(step, 1)["rows"], "ids": [step]}


def _make_ids(cycle):
    return [f"{cycle}/{row}" for row in range(ID_COUNT)]


def run_kill_test(server, kill_count, seed, kind="auto"):
    """Raises AssertionError if a row is lost or doubled, or a prediction differs by a bit."""
    rng = random.Random(seed)
    for model in ("sequential", "concurrent"):
        server.http.put(f"/models/{model}", json={"kind": kind, "seed": seed}).raise_for_status()
    config = {"kind": kind, "label_policy": LABEL_POLICY}
    server.http.put("/models/policy", json=config).raise_for_status()
    unlabeled = RetryingWriter("policy", make_policy_request)
    sequential = RetryingWriter("sequential", make_scripted_request)
    concurrent = [
        RetryingWriter("concurrent", lambda step: ("/learn", make_learn_body(step, 1)))
        for _ in range(CONCURRENT_WRITERS)
    ]
    writers, killed, deferred_count = [sequential, unlabeled, *concurrent], 0, 0
    while killed < kill_count:
        with ThreadPoolExecutor(len(writers)) as executor:
            futures = [executor.submit(writer.send, server.url) for writer in writers]
            time.sleep(rng.uniform(0.1, 0.7))
            server.kill()
            killed += 1
        for future in futures:
            future.result()
        if killed < kill_count and rng.random() < 0.2:
            killed += _kill_while_loading(server, rng)
        server.start()
        deferred_count += _get_stats(server, "sequential")["deferred_ids"]
        acknowledged = sum(writer.acknowledged for writer in concurrent)
        assert (
            acknowledged
            <= _get_stats(server, "concurrent")["rows_seen"]
            <= acknowledged + CONCURRENT_WRITERS
        )

    for writer in writers:
        writer.send(server.url, limit=1)
    assert _get_stats(server, "concurrent")["rows_seen"] == sum(
        writer.acknowledged for writer in concurrent
    )
    wait_until(lambda: not _get_stats(server, "policy")["pending_ids"])
    wait_until(lambda: _get_stats(server, "policy")["rows_seen"] >= unlabeled.acknowledged)
    # A prediction that a kill left unanswered is repeated, and may have timed out meanwhile.
    stats = _get_stats(server, "policy")
    assert stats["default_labels"] == stats["rows_seen"] <= unlabeled.acknowledged + killed
    reference = _run_without_kills(kind, seed, sequential.acknowledged)
    served = server.http.post("/models/sequential/predict", json=PROBE).json()
    expected = reference.predict(table_from_rows(PROBE["rows"]))
    assert served["probabilities"] == expected.probabilities.tolist()
    assert _get_stats(server, "sequential") == reference.stats()
    return {
        "kills": killed,
        "deferred_labels_at_restarts": deferred_count,
        "requests": sum(writer.acknowledged for writer in writers),
        "retries_of_committed_requests": sum(writer.replayed for writer in writers),
    }


def _kill_while_loading(server, rng):
    starts = server.log.count("Listening")
    server.launch()
    while server.log.count("Listening") == starts and server.process.poll() is None:
        time.sleep(0.02)
    time.sleep(rng.uniform(0, 1))
    server.kill()
    return 1


def _get_stats(server, model):
    return server.http.get(f"/models/{model}/stats").raise_for_status().json()


def _run_without_kills(kind, seed, steps):
    stream = StreamingModel(kind, seed=seed)
    for route, body in map(make_scripted_request, range(steps)):
        if route == "/learn":
            stream.learn(table_from_rows(body["rows"]), body["labels"])
        elif route == "/predict":
            stream.predict(table_from_rows(body["rows"]), body["ids"])
        else:
            stream.label(body["ids"], body["labels"])
    return stream
