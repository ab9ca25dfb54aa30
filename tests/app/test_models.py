import json
import re

import pytest

from streamforest.data import table_from_rows
from streamforest.models import KINDS
from streamforest.storage.model_file import load_model, save_model
from streamforest.streaming.stream import StreamingModel
from tests.support.rows import PROBE, make_learn_body


def predict_probabilities(model):
    return model.post("/predict", json=PROBE).json()["probabilities"]


@pytest.mark.parametrize("kind", KINDS)
def test_create_describe_list_and_delete(server, model, kind):
    config = {"kind": kind, "params": {"memory_mb": 20}, "columns": {"y": "ignore"}}
    assert model.put(model.url, json=config).status_code == 201
    model.post("/learn", json=make_learn_body(0))
    description = model.get(model.url).json()
    assert (description["kind"], description["params"]["memory_mb"]) == (kind, 20)
    assert description["schema"] == {"x": "number", "y": "ignore", "colour": "category"}
    assert description["model"]["relevance"].keys() == {"x", "colour"}
    summaries = {entry["name"]: entry for entry in server.http.get("/models").json()["models"]}
    assert summaries[description["name"]]["rows_seen"] == 20
    assert model.delete(model.url).status_code == 204
    assert model.get("/stats").status_code == model.delete(model.url).status_code == 404


def test_trained_model_is_not_replaced_implicitly(trained):
    assert trained.put(trained.url, json={"kind": "mondrian"}).status_code == 409
    assert trained.put(trained.url, json={"columns": {"x": "ignore"}}).status_code == 409
    assert trained.put("/export", content=trained.get("/export").content).status_code == 409
    assert trained.put(trained.url, json={}).json()["rows_seen"] == 200


@pytest.mark.parametrize(
    "body", [{"kind": "oak"}, {"params": {"leaves": 1}}, {"columns": {"a": "b"}}, {"seed": -1}]
)
def test_invalid_config_creates_nothing(model, body):
    assert model.put(model.url, json=body).status_code == 422
    assert model.get(model.url).status_code == 404


@pytest.mark.parametrize("name", ["%2e%2e", "..%2fx", ".hidden", "a%00", "a%0a", "a b", "x" * 65])
def test_invalid_names_are_rejected(server, name):
    assert server.http.put(f"/models/{name}", json={}).status_code in (404, 422)
    response = server.http.post(f"/models/{name}/learn", json=make_learn_body(0))
    assert response.status_code in (404, 422)


def test_invalid_name_error_states_rule(server, trained):
    for response in (
        server.http.put("/models/a b"),
        server.http.get("/models/a b/stats"),
        server.http.post("/models/a b/learn", json=make_learn_body(0)),
        trained.put("/checkpoints/.hidden"),
    ):
        assert response.status_code == 422
        assert "up to 64 letters" in response.json()["detail"]
    assert trained.delete(f"/checkpoints/{'x' * 999}").status_code == 404


def test_type_error_suggests_working_patch(server, trained):
    trained.patch(trained.url, json={"columns": {"zip": "number"}})
    trained.post("/learn", json={"rows": [{"zip": 10115}], "labels": ["up"]})
    text_row = {"rows": [{"zip": "K1A"}], "labels": ["up"]}
    detail = trained.post("/learn", json=text_row).json()["detail"]
    path, body = detail.split("PATCH ")[1].split(" ")
    before = predict_probabilities(trained)
    assert server.http.patch(path, json=json.loads(body)).json()["schema"]["zip"] == "number"
    assert predict_probabilities(trained) == before
    assert trained.post("/learn", json=text_row).is_success


def test_thresholds_change_labels_but_not_probabilities(trained):
    before = trained.post("/predict", json=PROBE).json()
    trained.patch(trained.url, json={"thresholds": {"up": 0.05}})
    after = trained.post("/predict", json=PROBE).json()
    assert after["probabilities"] == before["probabilities"]
    assert after["labels"].count("up") > before["labels"].count("up")
    description = trained.patch(trained.url, json={"costs": {"up": 2}}).json()
    assert description["thresholds"] == {"up": 0.05}
    assert trained.patch(trained.url, json={"thresholds": {"up": 2}}).status_code == 422


def test_restore_rolls_back_wrong_labels(trained):
    expected = predict_probabilities(trained)
    batch, key = make_learn_body(1, 500), {"Idempotency-Key": "k"}
    assert trained.put("/checkpoints/good").json()["tag"] == "good"
    trained.post("/learn", json=batch | {"labels": ["wrong"] * 500}, headers=key)
    revision = trained.get("/predict?x=1&_id=pending").json()["revision"]
    trained.patch(trained.url, json={"paused": True})
    assert trained.post("/learn", json=batch).json()["code"] == "learning_paused"

    restored = trained.post("/checkpoints/good/restore").json()
    assert (restored["rows_seen"], restored["paused"]) == (200, True)
    assert restored["revision"] > revision
    assert predict_probabilities(trained) == expected
    trained.patch(trained.url, json={"paused": False})
    labels = {"ids": ["pending"], "labels": ["up"]}
    assert trained.post("/labels", json=labels).json()["learned"] == 1
    assert trained.post("/learn", json=batch, headers=key).json()["rows_seen"] == 701

    assert [entry["tag"] for entry in trained.get("/checkpoints").json()["checkpoints"]] == ["good"]
    assert trained.delete("/checkpoints/good").status_code == 204
    assert trained.post("/checkpoints/good/restore").status_code == 404


def test_model_moves_between_python_and_service(model, tmp_path):
    local, path, probe = StreamingModel(), tmp_path / "model", table_from_rows(PROBE["rows"])
    local.learn(table_from_rows(make_learn_body(0)["rows"]), make_learn_body(0)["labels"])
    save_model(local, path)
    assert model.put("/export", content=path.read_bytes()).status_code == 201
    assert predict_probabilities(model) == local.predict(probe).probabilities.tolist()

    model.post("/learn", json=make_learn_body(1))
    exported = model.get("/export").content
    assert model.put("/export?replace=true", content=path.read_bytes()).json()["rows_seen"] == 20
    path.write_bytes(exported)
    local.learn(table_from_rows(make_learn_body(1)["rows"]), make_learn_body(1)["labels"])
    loaded = load_model(path)
    assert (loaded.predict(probe).probabilities == local.predict(probe).probabilities).all()


def test_import_rejects_corrupt_or_newer_file(trained):
    exported, before = trained.get("/export").content, predict_probabilities(trained)
    newer = re.sub(rb"streamforest \d+", b"streamforest 99", exported, count=1)
    for content, code in [
        (exported[:-9], "damaged_state"),
        (b"", "damaged_state"),
        (newer, "newer_format"),
    ]:
        response = trained.put("/export?replace=true", content=content)
        assert (response.status_code, response.json()["code"]) == (422, code)
    assert predict_probabilities(trained) == before


def test_auto_create_can_be_disabled(start_threaded_server):
    http = start_threaded_server(auto_create=False)
    assert http.post("/learn", json=make_learn_body(0)).status_code == 404
    assert http.get("/predict?x=1&_id=1").status_code == 404
    http.put("/models/default")
    assert http.post("/learn", json=make_learn_body(0)).is_success
