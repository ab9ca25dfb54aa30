"""The HTTP fields for classes, label policies, warnings and statistics."""

import pytest
from pydantic import TypeAdapter

from streamforest import schemas
from tests.support.rows import PROBE, make_learn_body

POLICY = {"default_label": "down", "timeout_seconds": 3600}


def parse_response(response_type, response):
    content = response.raise_for_status().content
    return TypeAdapter(response_type).validate_json(content, extra="forbid")


def test_responses_have_warnings_and_new_classes(model):
    first = parse_response(schemas.LearnResponse, model.post("/learn", json=make_learn_body(0)))
    assert (sorted(first["new_classes"]), first["warnings"]) == (["down", "up"], [])
    batch = parse_response(schemas.BatchPredictionResponse, model.post("/predict", json=PROBE))
    single = parse_response(schemas.PredictionResponse, model.get("/predict?x=1&_id=a"))
    assert batch["warnings"] == single["warnings"] == []
    response = model.post("/labels", json={"ids": ["a"], "labels": ["flat"]})
    assert parse_response(schemas.LabelsResponse, response)["new_classes"] == ["flat"]


def test_labels_response_tells_ids_apart(trained):
    trained.get("/predict?x=1&_id=a")
    trained.post("/labels", json={"ids": ["a"], "labels": ["up"]}).raise_for_status()
    result = trained.post("/labels", json={"ids": ["a", "b"], "labels": ["up", "up"]}).json()
    keys = ("already_learned_ids", "unknown_ids", "expired_ids", "deferred", "learned")
    assert [result[key] for key in keys] == [["a"], ["b"], [], 0, 0]


def test_closed_class_set_can_be_opened(model):
    body = {"rows": [{"x": 1}], "labels": ["flat"]}
    description = model.put(model.url, json={"classes": ["up", "down"]}).json()
    assert (description["classes"], description["closed_classes"]) == (["up", "down"], True)
    assert model.post("/learn", json=body).status_code == 422
    assert not model.patch(model.url, json={"classes": []}).json()["closed_classes"]
    assert model.post("/learn", json=body).json()["new_classes"] == ["flat"]


def test_only_explicit_null_removes_label_policy(model):
    assert model.put(model.url, json={"label_policy": POLICY}).json()["label_policy"] == POLICY
    assert model.patch(model.url, json={"paused": False}).json()["label_policy"] == POLICY
    assert model.patch(model.url, json={"label_policy": None}).json()["label_policy"] is None
    assert model.patch(model.url, json={"label_policy": POLICY}).json()["label_policy"] == POLICY


@pytest.mark.parametrize(
    "config",
    [
        '{"label_policy": {"default_label": "a"}}',
        '{"label_policy": {"default_label": null, "timeout_seconds": 1}}',
        '{"label_policy": {"default_label": "a", "timeout_seconds": 0}}',
        '{"label_policy": {"default_label": "a", "timeout_seconds": true}}',
        '{"label_policy": {"default_label": "a", "timeout_seconds": Infinity}}',
        '{"label_policy": {"default_label": "a", "timeout_seconds": 1, "timeout": 1}}',
        '{"classes": "ab"}',
        '{"classes": [["a"]]}',
        '{"classes": [NaN]}',
    ],
)
def test_invalid_label_options_create_no_model(model, config):
    assert model.put(model.url, content=config).status_code == 422
    assert model.get(model.url).status_code == 404


def test_reset_clears_statistics_and_keeps_model(trained):
    trained.post("/learn", json=make_learn_body(1))
    before = trained.post("/predict", json=PROBE).json()
    assert trained.delete("/stats").status_code == 204
    assert trained.get("/stats").json()["accuracy"] is None
    assert trained.post("/predict", json=PROBE).json()["probabilities"] == before["probabilities"]


def test_curves_cover_requested_rows(trained):
    trained.post("/learn", json=(body := make_learn_body(1, 100)))
    [curves] = trained.get("/curves?label=up&rows=40").json()["curves"]
    assert (curves["rows"], curves["positives"]) == (40, body["labels"][-40:].count("up"))
    assert curves["true_positives"][-1] == curves["positives"]
    statuses = [trained.get(f"/curves?rows={rows}").status_code for rows in (0, 100_000, 100_001)]
    assert statuses == [422, 200, 422]
