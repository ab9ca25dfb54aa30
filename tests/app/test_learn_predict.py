import gzip
import io
import json
import time
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

from tests.support.rows import PROBE, make_learn_body

IDEMPOTENCY_HEADERS = {"Idempotency-Key": "k"}


def test_first_write_creates_default_model(start_threaded_server):
    http = start_threaded_server()
    assert http.get("/stats").json()["rows_seen"] == 0
    assert http.get("/predict?a=1").json()["code"] == "not_trained"
    assert http.get("/models").json() == {"models": []}

    body = {"rows": [{"a": 1.5, "b": "x"}], "labels": ["yes"], "weights": [1]}
    first = http.post("/learn", json=body).json()
    assert (first["learned"], first["rows_seen"], first["accuracy"]) == (1, 1, None)
    assert first["new_columns"] == ["a", "b"]
    assert http.post("/partial_fit", json=body).json()["accuracy"] == 1
    prediction = http.get("/models/default/predict?a=1.5&b=x&c=2").json()
    assert (prediction["label"], prediction["probabilities"]) == ("yes", {"yes": 1.0})
    assert prediction["unknown_columns"] == ["c"]
    assert http.get("/models/default").json()["kind"] == "auto"


def test_batch_is_scored_before_it_is_learned(trained):
    batch = make_learn_body(1, 700)
    before = trained.post("/predict", json={"rows": batch["rows"]}).json()
    correct = sum(a == b for a, b in zip(before["labels"], batch["labels"], strict=True))
    assert trained.post("/learn", json=batch).json()["accuracy"] == pytest.approx(correct / 700)
    assert correct > 600
    assert trained.post("/predict", json=PROBE).json()["revision"] > before["revision"]


def test_get_and_post_predict_agree(trained):
    batch = trained.post("/predict", json=PROBE).json()
    single = trained.get("/predict", params=PROBE["rows"][3]).json()
    expected = dict(zip(batch["classes"], batch["probabilities"][3], strict=True))
    assert single["probabilities"] == pytest.approx(expected)


def test_concurrent_queries_get_their_own_predictions(trained):
    def predict_value(x):
        return trained.get("/predict", params={"x": x}).json()

    values = [*range(-10, 10), "text"] * 2
    with ThreadPoolExecutor(8) as executor:
        assert list(executor.map(predict_value, values)) == list(map(predict_value, values))


def make_encoder(write_table):
    def encode_table(table):
        buffer = io.BytesIO()
        write_table(table, buffer)
        return buffer.getvalue()

    return encode_table


def encode_arff(table):
    header = "@relation r\n@attribute x real\n@attribute y real\n"
    header += "@attribute colour {red,green,blue}\n@attribute label {up,down}\n@data\n"
    return (header + table.write_csv(include_header=False)).encode()


@pytest.mark.parametrize(
    ("content_type", "encode"),
    [
        ("text/csv", make_encoder(pl.DataFrame.write_csv)),
        ("text/csv", lambda table: gzip.compress(table.write_csv().encode())),
        ("application/json", make_encoder(pl.DataFrame.write_json)),
        ("application/x-ndjson", make_encoder(pl.DataFrame.write_ndjson)),
        ("text/x-arff", encode_arff),
        ("application/vnd.apache.arrow.stream", make_encoder(pl.DataFrame.write_ipc_stream)),
        ("application/vnd.apache.parquet", make_encoder(pl.DataFrame.write_parquet)),
    ],
)
def test_every_format_trains_same_model(model, content_type, encode):
    batch, predictions = make_learn_body(0, 100), []
    content = encode(pl.DataFrame(batch["rows"]).with_columns(label=pl.Series(batch["labels"])))
    file_request = {"content": content, "headers": {"Content-Type": content_type}}
    for request in ({"json": batch}, file_request | {"params": "target=label"}):
        model.delete(model.url)
        model.put(model.url, json={"seed": 1})
        model.post("/learn", **request).raise_for_status()
        predictions.append(model.post("/predict", json=PROBE).json())
    assert predictions[0] == predictions[1]
    assert model.post("/predict", **file_request).json()["unknown_columns"] == ["label"]


def test_json_accepts_gzip_named_columns_and_nan(model):
    body = json.dumps({"columns": ["a", "b"], "rows": [[1, float("nan")]], "labels": [True]})
    headers = {"Content-Type": "application/json; charset=utf-8", "Content-Encoding": "gzip"}
    assert model.post("/learn", content=gzip.compress(body.encode()), headers=headers).is_success
    prediction = model.get("/predict?a=1").json()
    assert (prediction["label"], prediction["probabilities"]) == (True, {"true": 1.0})


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ('{"rows": [{"x": 1}, {"x": [[1]]}], "labels": [1, 2]}', {"row": 1, "column": "x"}),
        ('{"rows": [null], "labels": [1]}', {}),
        ('{"rows": [1, {"x": 2}], "labels": [1, 2]}', {}),
        ('{"rows": ["{}", "{}"], "labels": [1, 2]}', {}),
        ('{"rows": [{"x": 1}, {"x": Infinity}], "labels": [1, 2]}', {"row": 1, "column": "x"}),
        ('{"rows": [{"x": 1}, {"new": 2}], "labels": [1, null]}', {"row": 1}),
        ('{"rows": [{"x": 1}, {"x": 2}], "labels": [1]}', {}),
        ('{"rows": [{"x": 1}], "labels": [1], "weights": [-1]}', {"row": 0}),
        ('{"rows": [{"x": 1}], "labels": [1], "weight": [2]}', {}),
        ('{"rows": [], "labels": []}', {}),
        ('{"rows": [{"x": 1}]', {}),
        ("[" * 5000, {}),
        ("[]", {}),
        ("", {}),
    ],
    ids=lambda value: str(value)[:40],
)
def test_invalid_batch_changes_nothing(trained, body, expected):
    before = trained.get(trained.url).json()
    response = trained.post("/learn", content=body, headers={"Content-Type": "application/json"})
    assert response.status_code == 422
    assert response.json().keys() >= {"code", "detail"}
    assert response.json().items() >= expected.items()
    assert trained.get(trained.url).json() == before


def test_rejected_first_write_creates_no_model(model):
    assert model.post("/learn", json={"rows": [{"x": 1}], "labels": [None]}).status_code == 422
    assert model.get(model.url).status_code == 404


def test_curl_default_content_type_is_accepted(model):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    body = json.dumps(make_learn_body(0))
    assert model.post("/learn", content=body, headers=form).json()["learned"] == 20
    assert model.post("/learn?target=c", content="x,c\n1,up\n", headers=form).json()["learned"] == 1


def test_charset_parameter_decodes_text_file(model):
    model.post("/learn?target=c&charset=cp1252", content="x;c\n1,5;süß\n".encode("cp1252"))
    assert model.get("/predict?x=1.5").json()["label"] == "süß"


def test_missing_target_error_lists_columns(model):
    response = model.post("/learn", content="a,b\n1,x\n", headers={"Content-Type": "text/csv"})
    assert "?target=" in response.json()["detail"]
    assert "'b'" in response.json()["detail"]


@pytest.mark.parametrize("query", ["", "z=1", "x=1&x=2", "x=1&_idd=3", "x=%ff", "x=1&_id="])
def test_invalid_query_is_rejected(trained, query):
    assert trained.get(f"/predict?{query}").status_code == 422


@pytest.mark.parametrize("path", ["/learn?target=label&weights=w", "/predict?ids=w"])
def test_misspelled_parameter_is_rejected(trained, path):
    response = trained.post(path, content="x,w,label\n1,5,up\n")
    assert response.status_code == 422
    assert response.json()["detail"].startswith("Unknown query parameter")


def test_ids_ignore_surrounding_whitespace(trained):
    trained.post("/predict?id=key", content="x, key\n1, a\n2, 7\n")
    assert trained.post("/labels", json={"ids": ["a", 7], "labels": [1, 1]}).json()["learned"] == 2


def test_repeated_key_gets_first_response(trained):
    first = trained.post("/learn", json=make_learn_body(1), headers=IDEMPOTENCY_HEADERS)
    trained.post("/learn", json=make_learn_body(2))
    retry = trained.post("/learn", json=make_learn_body(1), headers=IDEMPOTENCY_HEADERS)
    assert retry.json() == first.json()
    assert retry.headers["Idempotent-Replayed"] == "true"
    reused = trained.post("/learn", json=make_learn_body(3), headers=IDEMPOTENCY_HEADERS)
    assert reused.status_code == 409
    assert trained.get("/stats").json()["rows_seen"] == 240


def test_concurrent_requests_with_same_key_are_learned_once(trained):
    def send_batch(_):
        return trained.post("/learn", json=make_learn_body(1), headers=IDEMPOTENCY_HEADERS).json()

    with ThreadPoolExecutor(8) as executor:
        assert {body["rows_seen"] for body in executor.map(send_batch, range(8))} == {220}
    assert trained.get("/stats").json()["rows_seen"] == 220


def test_delayed_labels_alone_can_train_model(model):
    assert model.get("/predict?x=1&_id=7").json()["label"] is None
    csv = {"content": "n,x\n8,2\n9,3\n", "headers": {"Content-Type": "text/csv"}}
    assert model.post("/predict?id=n", **csv).json()["labels"] == [None, None]
    body = model.post("/labels", json={"ids": [7, "8", 10], "labels": ["a", "b", "c"]}).json()
    assert (body["learned"], body["accuracy"], body["unknown_ids"]) == (2, None, [10])
    assert model.get(model.url).json()["classes"] == ["a", "b"]
    assert model.get("/stats").json()["pending_ids"] == 1


def test_unlabeled_ids_expire_and_are_counted(start_threaded_server):
    http, deadline = start_threaded_server(max_pending_seconds=0.01), time.monotonic() + 30
    http.post("/predict", json={"rows": make_learn_body(0, 2)["rows"], "ids": [0, 1]})
    while (stats := http.get("/stats").json())["pending_ids"]:
        assert time.monotonic() < deadline
    assert stats["expired_ids"] == 2
    result = http.post("/labels", json={"ids": [1, 2], "labels": [1, 1]}).json()
    assert (result["expired_ids"], result["unknown_ids"]) == ([1], [2])


def test_pending_limit_refuses_new_ids_and_keeps_stored_ones(start_threaded_server):
    http = start_threaded_server(max_pending_ids=3)
    statuses = [http.get(f"/predict?x=1&_id={index}").status_code for index in range(4)]
    assert statuses == [200, 200, 200, 507]
    stats = http.get("/stats").json()
    assert (stats["pending_ids"], stats["expired_ids"]) == (3, 0)


def test_readers_see_only_complete_blocks(trained):
    def learn_batches(seed):
        bodies = (make_learn_body(seed, row_count) for row_count in (1, 40, 1, 600))
        return [trained.post("/learn", json=body).json()["rows_seen"] for body in bodies]

    def predict_until_done(_):
        predictions = []
        while not all(writer.done() for writer in writers):
            predictions.append(trained.post("/predict", json=PROBE).json())
        return predictions

    with ThreadPoolExecutor(16) as executor:
        writers = [executor.submit(learn_batches, seed) for seed in range(8)]
        predictions = [p for reader in executor.map(predict_until_done, range(8)) for p in reader]
    counts = [count for writer in writers for count in writer.result()]
    assert len(set(counts)) == 32
    assert max(counts) == trained.get("/stats").json()["rows_seen"] == 200 + 8 * 642
    by_revision = {prediction["revision"]: prediction for prediction in predictions}
    assert len(by_revision) > 1
    assert all(prediction == by_revision[prediction["revision"]] for prediction in predictions)


def test_block_parameter_equals_separate_requests(server):
    body = make_learn_body(0, 95)
    body["weights"] = [index % 3 for index in range(95)]
    body["labels"][70] = "late"
    for index, row in enumerate(body["rows"]):
        row["new"] = index if index > 50 else None
    for name in ("separate", "combined"):
        server.http.put(f"/models/{name}", json={"seed": 1})
    for start in range(0, 95, 10):
        block = {field: values[start : start + 10] for field, values in body.items()}
        server.http.post("/models/separate/learn", json=block).raise_for_status()
    result = server.http.post("/models/combined/learn?block=10", json=body).json()
    for method, route in (("POST", "predict"), ("GET", "stats")):
        separate, combined = (
            server.http.request(method, f"/models/{name}/{route}", json=PROBE).json()
            for name in ("separate", "combined")
        )
        assert combined == separate
    assert (result["learned"], result["accuracy"]) == (63, pytest.approx(separate["accuracy"]))
    assert result["new_columns"] == ["x", "y", "colour", "new"]


def test_request_with_blocks_is_atomic(trained):
    body = make_learn_body(1, 1001)
    assert trained.post("/learn?block=1", json=body).status_code == 413
    assert trained.post("/learn?block=0", json=body).status_code == 422
    extra_labels = body | {"labels": [*body["labels"], "up"] * 2}
    assert "1001 rows but 2004 labels" in trained.post("/learn?block=7", json=extra_labels).text
    body["rows"][500]["x"] = "Infinity"
    assert trained.post("/learn?block=7", json=body).json()["row"] == 500
    assert trained.get("/stats").json()["rows_seen"] == 200
