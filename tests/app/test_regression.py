"""The HTTP contract of regression."""

import time

import numpy as np
import pytest

from streamforest import Client
from streamforest.errors import ConflictError, InvalidInputError

CONFIG = {"kind": "pdsrf", "params": {"n_estimators": 5}, "seed": 0}
RNG = np.random.default_rng(0)
ROWS = [{"x": x, "noise": noise} for x, noise in RNG.uniform(0, 10, (1200, 2)).tolist()]
TARGETS = [3 * row["x"] + RNG.normal() for row in ROWS]


@pytest.fixture
def client(server, model):
    with Client(server.url, model=model.url.rpartition("/")[2]) as client:
        client.create(**CONFIG)
        yield client


@pytest.fixture
def regressor(client, model):
    body = {"rows": ROWS[:1000], "labels": TARGETS[:1000]}
    assert model.post("/learn?block=100", json=body).json()["mae"] < 2
    return client


def test_predictions_have_intervals_at_chosen_level(regressor, model):
    default = model.get("/predict?x=5&noise=1").json()
    narrow = model.get("/predict?x=5&noise=1&_level=0.5").json()
    assert default.keys() == {
        "value",
        "interval",
        "level",
        "revision",
        "unknown_columns",
        "warnings",
    }
    assert (default["level"], default["value"]) == (0.9, pytest.approx(15, abs=2))
    (lower, upper), (narrow_lower, narrow_upper) = default["interval"], narrow["interval"]
    assert lower < narrow_lower < narrow["value"] < narrow_upper < upper
    assert regressor.predict_one({"x": 5, "noise": 1}, level=0.5) == narrow
    lower, upper = np.transpose(regressor.predict(ROWS[1000:])["intervals"])
    assert 0.8 < np.mean((lower <= TARGETS[1000:]) & (upper >= TARGETS[1000:])) < 0.98
    for level in ("0", "1", "nan", "high"):
        assert "_level" in model.get(f"/predict?x=5&_level={level}").json()["detail"]
        assert model.post(f"/predict?level={level}", json={"rows": ROWS[:1]}).is_client_error


def test_reports(regressor, server):
    stats = regressor.stats()
    assert (stats["task"], "accuracy" in stats) == ("regression", False)
    assert stats["rmse"] < stats["baselines"]["mean"]["rmse"] / 3
    assert len(stats["history"]) == 9
    assert regressor.curves() == {"curves": []}
    assert regressor.features()["features"][0]["column"] == "x"
    explanation = regressor.predict_one({"x": 9, "noise": 1}, "a", explain=3)["explanation"]
    assert explanation["contributions"]["x"] == pytest.approx(12, abs=3)
    assert all(similar["label"] in TARGETS for similar in explanation["similar_rows"])
    pending = regressor.explanation("a")
    assert pending["predicted_label"] == pending["label"] == pytest.approx(27, abs=2)
    regressor.predict([row for row in ROWS if row["x"] > 7])
    assert regressor.inputs()["predictions"]["shift"] > 0.4
    gauge = f'streamforest_recent_rmse{{model="{regressor.model}"}} '
    assert gauge in server.http.get(f"{server.url}/metrics").text
    regressor.reset_stats()
    assert (regressor.stats()["mae"], regressor.stats()["rows_seen"]) == (None, 1000)


def test_open_inference_protocol(regressor, server):
    url = f"{server.url}/v2/models/{regressor.model}"
    body = {"inputs": [{"name": "m", "shape": [2, 2], "datatype": "FP64", "data": [1, 2, 3, 4]}]}
    outputs = server.http.post(f"{url}/infer", json=body | {"parameters": {"level": 0.5}}).json()[
        "outputs"
    ]
    expected = regressor.predict([[1, 2], [3, 4]], columns=["x", "noise"], level=0.5)
    assert [o["name"] for o in server.http.get(url).json()["outputs"]] == ["value", "interval"]
    assert [o["data"] for o in outputs] == [
        expected["values"],
        np.ravel(expected["intervals"]).tolist(),
    ]
    response = server.http.post(f"{url}/infer", json=body | {"outputs": [{"name": "label"}]})
    assert "value, interval" in response.json()["error"]


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_many_whole_numbers_need_declared_task(client, task):
    client.learn(ROWS[:80], list(range(80)))
    with pytest.raises(InvalidInputError, match="task"):
        client.learn(ROWS[80:160], list(range(80, 160)))
    assert client.update(task=task)["task_declared"]
    assert client.learn(ROWS[80:160], list(range(80, 160)))["rows_seen"] == 160
    assert client.stats()["task"] == task


def test_invalid_settings_are_refused(regressor):
    for change in ({"classes": [1]}, {"thresholds": {"1": 0.5}}, {"task": "classification"}):
        with pytest.raises(InvalidInputError, match="task"):
            regressor.update(**change)
    with pytest.raises(InvalidInputError, match="does not support task=regression"):
        regressor.create("mdf", task="regression")
    with pytest.raises(ConflictError):
        regressor.create(**CONFIG, task="classification")


def test_predictions_with_ids_before_any_label(client):
    client.predict(ROWS[:50], list(range(50)))
    assert client.labels([0], [3])["learned"] == 1
    client.predict(ROWS[50:60], list(range(50, 60)))
    first = client.labels(list(range(1, 60)), TARGETS[1:60], idempotency_key="k")
    assert (first["rows_seen"], first["mae"]) == (60, None)
    assert client.labels(list(range(1, 60)), TARGETS[1:60], idempotency_key="k") == first
    assert client.predict_one(ROWS[0])["value"] > 0


def test_label_policy_gives_default_target(client):
    policy = {"default_label": 0, "timeout_seconds": 0.2}
    client.create(**CONFIG, task="regression", label_policy=policy)
    assert client.predict(ROWS[:2], ["a", "b"])["intervals"] == [[None, None]] * 2
    deadline = time.monotonic() + 30
    while client.stats()["rows_seen"] < 2 and time.monotonic() < deadline:
        time.sleep(0.05)
    assert (client.stats()["default_labels"], client.predict_one(ROWS[0])["value"]) == (2, 0)


def test_checkpoint_and_export_keep_predictions_and_pending_rows(regressor):
    expected = regressor.predict(ROWS[-5:], list("abcde"))
    regressor.checkpoint("before")
    exported = regressor.export()
    scored = regressor.labels(list("abcde"), TARGETS[-5:])
    for restore in (
        lambda: regressor.restore("before"),
        lambda: regressor.import_(exported, replace=True),
    ):
        restore()
        assert regressor.predict(ROWS[-5:])["intervals"] == expected["intervals"]
        assert regressor.labels(list("abcde"), TARGETS[-5:]) == scored


def test_task_survives_rollback_to_whole_numbers(client):
    client.learn(ROWS[:1], [3])
    client.checkpoint("first")
    client.learn(ROWS[1:20], TARGETS[1:20])
    assert client.restore("first")["task"] == "regression"
    assert client.predict_one(ROWS[0])["value"] == 3


def test_weights_decide_between_conflicting_targets(client):
    client.learn([{"x": 1}] * 400, [0.5, 10.5] * 200, [9, 1] * 200)
    assert client.predict_one({"x": 1})["value"] == pytest.approx(1.5, abs=0.7)


def test_challenger_is_compared_and_promoted(client, server):
    client.create(**CONFIG, columns={"x": "category"})
    with Client(server.url, model=f"{client.model}-next") as challenger:
        with pytest.raises(InvalidInputError, match="champion's task"):
            challenger.create(**CONFIG, task="regression", shadow_of=client.model)
        challenger.create(**CONFIG, columns={"x": "number"}, shadow_of=client.model)
        client.learn(ROWS[:1], [3])
        client.learn(ROWS[1:100], TARGETS[1:100])
        client.predict(ROWS[100:], list(range(1100)))
        client.labels(list(range(1100)), TARGETS[100:])
        deadline = time.monotonic() + 30
        while challenger.comparison()["lag_writes"] and time.monotonic() < deadline:
            time.sleep(0.05)
        comparison = challenger.comparison()
        assert (comparison["metric"], comparison["winner"]) == ("squared_error", "challenger")
        assert challenger.promote()["rows_seen"] == 1200
        assert client.predict_one({"x": 9})["value"] == pytest.approx(27, abs=3)
        challenger.delete()
