"""Content encodings, and the formats that every route takes."""

import gzip
import io
import json
import zlib
from compression import zstd

import polars as pl
import pytest

from tests.support.rows import PROBE, make_learn_body

BODY = json.dumps(make_learn_body(0)).encode()
ENCODINGS = [
    ("gzip", gzip.compress),
    ("X-GZIP", gzip.compress),
    ("deflate", zlib.compress),
    ("deflate", lambda body: zlib.compress(body, wbits=-15)),
    ("zstd", lambda body: zstd.compress(body[:9]) + zstd.compress(body[9:])),
    ("deflate, zstd", lambda body: zstd.compress(zlib.compress(body))),
]


def write_parquet(table):
    table.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


FORMATS = {
    "csv": lambda table: table.write_csv(),
    "records": lambda table: table.write_json(),
    "ndjson": lambda table: table.write_ndjson(),
    "arrow": lambda table: table.write_ipc_stream(None).getvalue(),
    "parquet": write_parquet,
    "split": lambda table: json.dumps({"columns": table.columns, "data": table.rows()}),
    "pandas split": lambda table: table.to_pandas().to_json(orient="split"),
    "pandas table": lambda table: table.to_pandas().to_json(orient="table", index=False),
}


@pytest.mark.parametrize(("encoding", "compress"), ENCODINGS)
def test_retry_in_another_encoding_gets_first_response(model, encoding, compress):
    headers = {"Idempotency-Key": "k", "Content-Encoding": encoding}
    first = model.post("/learn", content=compress(BODY), headers=headers)
    assert first.json()["learned"] == 20
    for content in (BODY, gzip.compress(BODY, mtime=1), gzip.compress(BODY, mtime=2)):
        retry = model.post("/learn", content=content, headers={"Idempotency-Key": "k"})
        assert (retry.json(), retry.headers["Idempotent-Replayed"]) == (first.json(), "true")
    other = model.post("/learn", content=compress(BODY + b" "), headers=headers)
    assert other.json()["code"] == "idempotency_key_reused"


@pytest.mark.parametrize(("encoding", "compress"), ENCODINGS)
def test_corrupt_or_oversized_encoding_is_rejected(model, encoding, compress):
    def put_config(content):
        return model.put(model.url, content=content, headers={"Content-Encoding": encoding})

    assert put_config(compress(b"{}" + b" " * 5_000_000)).status_code == 413
    assert put_config(compress(b"{}" + b" " * 100)[:-3]).status_code == 422
    assert put_config(b"garbage").status_code == 422
    assert model.get(model.url).status_code == 404


@pytest.mark.parametrize("encoding", ["br", "compress", "gzip, br", "gzip, gzip, gzip"])
def test_other_encodings_are_415(model, encoding):
    response = model.post("/learn", content=BODY, headers={"Content-Encoding": encoding})
    assert (response.status_code, response.json()["code"]) == (415, "unsupported_media_type")
    assert response.headers["Accept-Encoding"] == "gzip, deflate, zstd"


def test_import_is_decoded_before_its_key_is_matched(trained):
    exported, key = trained.get("/export").content, {"Idempotency-Key": "k"}
    headers = key | {"Content-Encoding": "deflate"}
    first = trained.put("/export?replace=true", content=zlib.compress(exported), headers=headers)
    assert first.json()["rows_seen"] == 200
    trained.post("/learn", content=BODY, headers={"Content-Encoding": "identity"})
    retry = trained.put("/export?replace=true", content=exported, headers=key)
    assert retry.json()["rows_seen"] == 220


@pytest.mark.parametrize("encode", FORMATS.values(), ids=FORMATS)
def test_predict_and_labels_take_every_format(trained, encode):
    batch = make_learn_body(1)
    table = pl.DataFrame(batch["rows"])
    expected = trained.post("/predict", json={"rows": batch["rows"]}).json()
    assert trained.post("/predict", content=encode(table)).json() == expected

    table = table.with_columns(order=pl.int_range(20))
    assert trained.post("/predict?id=order", content=encode(table)).json() == expected
    labels = encode(table.with_columns(truth=pl.Series(batch["labels"])))
    result = trained.post("/labels?id=order&target=truth", content=labels).json()
    correct = sum(a == b for a, b in zip(expected["labels"], batch["labels"], strict=True))
    assert (result["learned"], result["accuracy"]) == (20, pytest.approx(correct / 20))


@pytest.mark.parametrize("body", ["{}", '{"rows": 1}', '{"rows": [{"x": 1}], "id": ["a"]}', "{"])
def test_malformed_prediction_request_is_not_read_as_record(trained, body):
    assert trained.post("/predict", content=body).status_code == 422


def test_predict_takes_one_record(trained):
    row = PROBE["rows"][0]
    expected = trained.post("/predict", json={"rows": [row]}).json()
    assert trained.post("/predict", json=row).json() == expected


def test_split_json_keeps_fields_of_request(trained):
    split = {"columns": ["x"], "data": [[1], [-1]], "index": [0, 1]}
    assert len(trained.post("/predict", json=split | {"explain": 1}).json()["explanations"]) == 2
    trained.post("/predict", json=split | {"ids": ["a", "b"]}).raise_for_status()
    assert trained.get("/stats").json()["pending_ids"] == 2
    assert trained.post("/learn", json=split | {"labels": ["up", "down"]}).json()["learned"] == 2


@pytest.mark.parametrize(
    "query", ["", "id=order", "target=truth", "id=order&target=order", "id=none&target=truth"]
)
def test_labels_file_needs_both_columns(trained, query):
    trained.get("/predict?x=1&_id=a")
    response = trained.post(f"/labels?{query}", content="order,truth\na,up\n")
    assert response.status_code == 422
    assert "truth" in response.json()["detail"]
    assert trained.get("/stats").json()["pending_ids"] == 1
