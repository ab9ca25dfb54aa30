import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
from fastapi.testclient import TestClient
from prometheus_client import CollectorRegistry, generate_latest, parser
from prometheus_client.openmetrics import parser as openmetrics
from sklearn.metrics import roc_auc_score

from streamforest import Settings, create_app
from streamforest.app.metrics import RATE_WINDOW_SECONDS, RateCounter
from streamforest.app.model_metrics import MAX_CLASS_SERIES, MetricsCollector
from streamforest.streaming.stream import StreamingModel
from tests.support.rows import make_learn_body


def scrape_samples(http):
    families = parser.text_string_to_metric_families(http.get("/metrics").raise_for_status().text)
    return [sample for family in families for sample in family.samples]


def get_value(samples, name, **labels):
    [value] = [s.value for s in samples if (s.name, s.labels) == (f"streamforest_{name}", labels)]
    return value


def make_drifting_bodies():
    bodies = [make_learn_body(seed, 100) for seed in range(24)]
    for body in bodies[20:]:
        body["labels"] = [{"up": "down", "down": "up"}[label] for label in body["labels"]]
    return bodies


def test_metrics_match_requests_and_stats(start_threaded_server):
    http = start_threaded_server()
    http.put("/models/shop", json={"kind": "pdsrf", "params": {"memory_mb": 20}})
    for seed, body in enumerate(make_drifting_bodies()):
        for _ in range(2):
            http.post("/models/shop/learn", json=body, headers={"Idempotency-Key": str(seed)})
    http.get("/models/shop/predict?x=1&_id=a")
    http.get("/models/shop/predict?x=inf")
    http.post("/models/shop/labels", json={"ids": ["a", "b"], "labels": ["up", "up"]})
    http.post("/partial_fit", json=make_learn_body(0, 7))
    samples, stats = scrape_samples(http), http.get("/models/shop/stats").json()

    def get_metric(name, **labels):
        return get_value(samples, name, model="shop", **labels)

    assert get_metric("rows_learned_total") == get_metric("rows_seen") == 2401
    assert get_metric("recent_accuracy") == pytest.approx(stats["recent"]["accuracy"])
    assert get_metric("drift_events_total") == stats["drift_count"] > 0
    assert stats["memory_bytes"] <= get_metric("memory_bytes") < 20e6
    assert get_metric("memory_budget_bytes") == 20e6
    assert (get_metric("model_up"), get_metric("queue_depth")) == (1, 0)
    assert get_metric("request_duration_seconds_count", operation="learn") == 49
    assert get_metric("request_duration_seconds_bucket", operation="learn", le="60.0") == 49
    assert 0 < get_metric("request_duration_seconds_sum", operation="predict") < 60
    for status in ("200", "422"):
        assert get_metric("requests_total", operation="predict", status=status) == 1
    assert get_value(samples, "rows_learned_total", model="default") == 7
    scored = [s.labels["model"] for s in samples if s.name == "streamforest_recent_accuracy"]
    assert scored == ["shop"]


def learn_drifting_rows(http):
    for body in make_drifting_bodies():
        http.post("/learn", json=body).raise_for_status()
    return http.get("/stats").json()["drift_count"]


def test_drift_counter_counts_each_event_once(server, model):
    def get_total():
        name = model.url.rpartition("/")[2]
        return get_value(scrape_samples(server.http), "drift_events_total", model=name)

    model.put(model.url, json={"kind": "pdsrf", "params": {"memory_mb": 20}, "seed": 1})
    model.put("/checkpoints/before").raise_for_status()
    event_count = learn_drifting_rows(model)
    assert event_count > 0
    deadline = time.monotonic() + 30
    while (total := get_total()) < event_count:  # On a cluster, summaries lag.
        assert time.monotonic() < deadline
    model.post("/checkpoints/before/restore").raise_for_status()
    assert model.get("/stats").json()["drift_count"] == 0
    assert get_total() == total


def test_drift_counter_ignores_stored_events_and_keeps_unscraped_ones(tmp_path):
    with TestClient(create_app(Settings(data_dir=tmp_path))) as http:
        http.put("/models/default", json={"kind": "pdsrf", "params": {"memory_mb": 20}, "seed": 1})
        event_count = learn_drifting_rows(http)
        assert event_count > 0
        http.put("/models/default/checkpoints/after").raise_for_status()
        http.delete("/stats").raise_for_status()
        http.post("/models/default/checkpoints/after/restore").raise_for_status()
        assert get_value(scrape_samples(http), "drift_events_total", model="default") == event_count
    with TestClient(create_app(Settings(data_dir=tmp_path))) as http:
        assert get_value(scrape_samples(http), "drift_events_total", model="default") == 0


def test_class_series_are_bounded_and_escaped():
    labels = ['a "quoted"\nlabel', True, *range(1000)]
    per_class = [
        {"label": label, "precision": None, "recall": 0.5, "predicted_share": 0.25}
        for label in labels
    ]
    summaries = [
        {"name": "up", "status": "ready", "per_class": per_class, "deferred_ids": 3},
        {"name": "down", "status": "unavailable", "per_class": None, "deferred_ids": None},
    ]
    text = generate_latest(MetricsCollector(summaries, CollectorRegistry())).decode()
    samples = {
        family.name: family.samples for family in parser.text_string_to_metric_families(text)
    }
    classes = [sample.labels["class"] for sample in samples["streamforest_class_recall"]]
    assert (classes[:3], len(classes)) == ([labels[0], "true", "0"], MAX_CLASS_SERIES)
    assert samples["streamforest_class_precision"] == []
    assert [sample.value for sample in samples["streamforest_deferred_ids"]] == [3]


def test_only_existing_models_have_series(start_threaded_server):
    http = start_threaded_server()
    for name in ("learn", "deleted", "recreated"):
        http.post(f"/models/{name}/learn", json=make_learn_body(0))
    http.get("/models/learn")
    http.delete("/models/deleted")
    http.delete("/models/recreated")
    http.post("/models/recreated/learn", json=make_learn_body(0, 3))

    def list_series_after_errors(names):
        for name in names:
            http.get(f"/models/{name}/predict?x=1")
            http.post(f"/models/{name}/learn", json={})
            http.get(f"/{name}")
        return [(sample.name, sample.labels) for sample in scrape_samples(http)]

    assert list_series_after_errors("ab") == list_series_after_errors("cdefg")
    samples = scrape_samples(http)
    assert {sample.labels.get("model", "") for sample in samples} == {"", "learn", "recreated"}
    assert get_value(samples, "rows_learned_total", model="recreated") == 3
    labels = {"model": "learn", "operation": "learn"}
    assert get_value(samples, "request_duration_seconds_count", **labels) == 1
    assert get_value(samples, "requests_total", model="", operation="predict", status="404") == 7


def test_scrape_reports_queue_of_busy_model(start_threaded_server, monkeypatch):
    http, resume = start_threaded_server(), Event()
    http.post("/learn", json=make_learn_body(0))
    monkeypatch.setattr("streamforest.models.Model.learn_without_refit", lambda *_: resume.wait(60))
    with ThreadPoolExecutor(3) as executor:
        try:
            for seed in range(3):
                executor.submit(http.post, "/learn", json=make_learn_body(seed))
            deadline = time.monotonic() + 30
            while get_value(scrape_samples(http), "queue_depth", model="default") < 3:
                assert time.monotonic() < deadline
        finally:
            resume.set()
    assert get_value(scrape_samples(http), "queue_depth", model="default") == 0


def test_accept_header_selects_openmetrics(server, trained):
    headers = {"Accept": "application/openmetrics-text;version=1.0.0"}
    response = server.http.get("/metrics", headers=headers)
    assert response.headers["content-type"].startswith("application/openmetrics-text")
    families = openmetrics.text_string_to_metric_families(response.text)
    types = {family.name: family.type for family in families}
    assert types["streamforest_request_duration_seconds"] == "histogram"


def test_rate_covers_last_complete_seconds():
    counter = RateCounter()
    for tenth in range(1000, 1105):
        counter.add(7, now=tenth / 10)
    assert counter.compute_rate(110.4) == 70
    assert counter.compute_rate(111 + RATE_WINDOW_SECONDS) == 0


def test_traffic_separates_learn_from_predict(model):
    assert model.get("/traffic").status_code == 404
    start_time = time.monotonic()
    model.post("/learn", json=make_learn_body(0, 300))
    while not (traffic := model.get("/traffic").json())["rows_per_second"]:
        assert time.monotonic() < start_time + 30
        time.sleep(0.1)
    assert traffic["rows_per_second"] == 300 / RATE_WINDOW_SECONDS
    assert traffic["learn"]["per_second"] == 1 / RATE_WINDOW_SECONDS
    assert 0 < traffic["learn"]["p50_seconds"] < time.monotonic() - start_time
    assert traffic["predict"] is None


def test_curves_and_confusion_match_predictions(trained):
    body = make_learn_body(1, 400)
    body["labels"][::5] = ["up"] * 80
    prediction = trained.post("/predict", json={"rows": body["rows"]}).json()
    trained.post("/learn", json=body)

    [curves] = trained.get("/curves", params={"label": ["up", "unseen"]}).json()["curves"]
    scores = [row[prediction["classes"].index("up")] for row in prediction["probabilities"]]
    expected = roc_auc_score([label == "up" for label in body["labels"]], scores)
    assert (curves["label"], curves["roc_auc"]) == ("up", pytest.approx(expected))
    assert len(trained.get("/curves").json()["curves"]) == 2

    cells = trained.get("/stats").json()["recent"]["confusion"]
    pairs = list(zip(body["labels"], prediction["labels"], strict=True))
    weights = {(cell["label"], cell["predicted"]): cell["weight"] for cell in cells}
    assert weights == {pair: pairs.count(pair) for pair in set(pairs)}


def test_description_has_typical_numeric_values():
    model = StreamingModel("mondrian")
    assert model.describe()["typical"] == {}
    for size in (5, None, 1e9, 3):
        model.learn({"size": size, "color": "red", "day": "2030-01-31", "missing": None}, [1])
    assert model.describe()["typical"] == {"size": 5}
