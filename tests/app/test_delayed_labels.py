"""Label ordering through the service. tests/streaming/delayed_labels covers the algorithm."""

import numpy as np
import pytest

from streamforest.models import KINDS
from tests.support.cluster import wait_until
from tests.support.rows import PROBE, make_learn_body

BODY = make_learn_body(1, 200)
IDS = [f"id{index}" for index in range(200)]
UP_IDS = [row_id for row_id, label in zip(IDS, BODY["labels"], strict=True) if label == "up"]


def post(http, path, body=None):
    return http.post(path, json=body).raise_for_status().json()


def get_counts(http):
    stats = http.get("/stats").json()
    return stats["rows_seen"], stats["pending_ids"], stats["deferred_ids"]


def predict_rows(http):
    post(http, "/predict", {"rows": BODY["rows"], "ids": IDS})


def send_up_labels(http, ids=UP_IDS[5:]):
    return post(http, "/labels", {"ids": ids, "labels": ["up"] * len(ids)})


def send_all_labels(http, labels=BODY["labels"]):
    return post(http, "/labels", {"ids": IDS, "labels": labels})


@pytest.mark.parametrize("kind", KINDS)
def test_one_sided_labels_wait_for_the_others(model, kind):
    model.put(model.url, json={"kind": kind}).raise_for_status()
    post(model, "/learn", make_learn_body(0, 200))
    before = post(model, "/predict", PROBE)["probabilities"]
    predict_rows(model)
    response = send_up_labels(model)
    assert (response["learned"], response["deferred"]) == (0, len(UP_IDS) - 5)
    for body in (response, model.get("/stats").json()):
        assert "label_policy" in body["warnings"][0]["detail"]
    assert post(model, "/predict", PROBE)["probabilities"] == before

    response = send_all_labels(model)
    assert (response["learned"], response["deferred"], response["warnings"]) == (200, 0, [])
    assert get_counts(model) == (400, 0, 0)


def test_label_policy_applies_without_requests(trained):
    predict_rows(trained)
    send_up_labels(trained)
    policy = {"default_label": "down", "timeout_seconds": 0.3}
    trained.patch(trained.url, json={"label_policy": policy}).raise_for_status()
    wait_until(lambda: get_counts(trained) == (400, 0, 0))
    assert trained.get("/stats").json()["default_labels"] == 200 - len(UP_IDS) + 5


def test_deferred_labels_and_policy_survive_a_kill(start_server):
    server = start_server()
    post(server.http, "/learn", make_learn_body(0, 200))
    predict_rows(server.http)
    deferred_count = send_up_labels(server.http)["deferred"]
    server.kill()
    assert get_counts(server.start().http) == (200, 200 - deferred_count, deferred_count)
    policy = {"default_label": "down", "timeout_seconds": 0.3}
    server.http.patch("/models/default", json={"label_policy": policy}).raise_for_status()
    server.kill()
    server.start()
    wait_until(lambda: get_counts(server.http) == (400, 0, 0))


def test_rows_labeled_after_a_checkpoint_are_pending_after_its_restore(trained):
    trained.put("/checkpoints/good").raise_for_status()
    predict_rows(trained)
    assert send_all_labels(trained, [*BODY["labels"][:180], *["bad"] * 20])["learned"] == 200
    assert send_all_labels(trained)["already_learned_ids"] == IDS
    post(trained, "/checkpoints/good/restore")
    assert get_counts(trained) == (200, 200, 0)
    assert send_all_labels(trained)["learned"] == 200
    assert "bad" not in trained.get(trained.url).json()["classes"]

    trained.put("/checkpoints/later").raise_for_status()
    for tag, expected in [("good", (200, 200, 0)), ("later", (400, 0, 0))]:
        post(trained, f"/checkpoints/{tag}/restore")
        assert get_counts(trained) == expected


def test_restore_gives_no_default_label_to_rows_that_had_another(trained):
    trained.put("/checkpoints/good").raise_for_status()
    predict_rows(trained)
    assert send_all_labels(trained)["learned"] == 200
    policy = {"default_label": "down", "timeout_seconds": 1e-3}
    trained.patch(trained.url, json={"label_policy": policy}).raise_for_status()
    post(trained, "/checkpoints/good/restore")
    assert get_counts(trained) == (200, 0, 0)


def test_import_and_rollback_across_it_keep_pending_rows_and_settings(model):
    model.put(model.url, json={"kind": "mondrian"}).raise_for_status()
    post(model, "/learn", {"rows": [{"x": -1}, {"x": 1}], "labels": ["other", "up"]})
    other_model = model.get("/export").content
    model.delete(model.url)
    post(model, "/learn", make_learn_body(0, 200))
    model.put("/checkpoints/own").raise_for_status()
    predict_rows(model)
    deferred_count = send_up_labels(model)["deferred"]
    settings = {"thresholds": {"up": 0.3}, "paused": True}
    model.patch(model.url, json=settings).raise_for_status()

    imported = model.put("/export?replace=true", content=other_model).raise_for_status().json()
    assert imported.items() >= (settings | {"kind": "mondrian"}).items()
    assert get_counts(model) == (2, 200 - deferred_count, deferred_count)
    assert post(model, "/checkpoints/own/restore").items() >= (settings | {"kind": "auto"}).items()
    assert get_counts(model) == (200, 200, 0)
    model.patch(model.url, json={"paused": False}).raise_for_status()
    assert send_all_labels(model)["accuracy"] > 0.8


def test_file_sorted_by_class_gives_a_useful_model(model):
    body = make_learn_body(0, 3000)
    order = np.argsort(body["labels"], kind="stable").tolist()
    response = post(model, "/learn?block=100", {k: [v[i] for i in order] for k, v in body.items()})
    assert [warning["code"] for warning in response["warnings"]] == ["sorted_by_class"]
    predicted = post(model, "/predict", {"rows": BODY["rows"]})["labels"]
    assert np.mean(np.array(predicted) == BODY["labels"]) > 0.9
