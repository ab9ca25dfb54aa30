"""Monitoring without labels, and explanations for pending ids."""

import re
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from streamforest import Client
from streamforest.app.input_metrics import MAX_COLUMN_SERIES
from streamforest.errors import NotFoundError
from tests.support.rows import make_learn_body

ALERT_RULES = Path(__file__).parents[2] / "docs" / "prometheus-alerts.yml"


@pytest.fixture
def client(server, model):
    with Client(server.url, model=model.url.rpartition("/")[2]) as client:
        yield client


def read_samples(client, server, name):
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return [s for s in samples if s.name == name and s.labels["model"] == client.model]


def test_untrained_model_has_empty_report(client):
    client.create()
    client.predict([{"x": 1}], ["a"])
    assert (client.inputs()["rows"], client.inputs()["alerts"]) == (0, [])


def test_alert_reaches_prometheus_and_clears(server, client):
    for seed in range(2):
        client.learn(**make_learn_body(seed, 200))
    rows = make_learn_body(2, 1000)["rows"]
    client.predict([row | {"x": 100 * row["x"]} for row in rows], list(range(1000)))
    assert [alert["column"] for alert in client.inputs()["alerts"]] == ["x"]
    [sample] = read_samples(client, server, "streamforest_input_alert")
    assert sample.labels == {"model": client.model, "column": "x", "type": "shift"}
    for name in re.findall(r"streamforest_\w+", ALERT_RULES.read_text()):
        assert read_samples(client, server, name)
    client.predict(rows)
    assert read_samples(client, server, "streamforest_input_alert") == []


def test_column_series_are_limited(server, client):
    client.create("linear")
    client.learn([{f"x{i}": row for i in range(70)} for row in range(100)], [0, 1] * 50)
    client.predict([{"x0": row} for row in range(100)])
    for name in ("streamforest_input_alert", "streamforest_input_shift"):
        assert len(read_samples(client, server, name)) == MAX_COLUMN_SERIES
    assert sum(s.value for s in read_samples(client, server, "streamforest_input_alerts")) == 69


def test_pending_id_is_explained(trained, client):
    row = {"x": 2.0, "y": 0.0, "colour": "red"}
    prediction = client.predict_one(row, "a/b c", explain=2)
    response = client.explanation("a/b c", explain=2)
    assert response["explanation"] == prediction["explanation"]
    assert response["label"] == response["predicted_label"] == prediction["label"]
    assert client.inputs()["rows"] == 1
    with pytest.raises(NotFoundError, match="id='7'"):
        client.explanation(7)
