import asyncio
import json
import logging
import uuid

import pytest

from streamforest.app import request_log
from streamforest.app.request_log import RequestFailure, RequestLog
from streamforest.serving.logging_config import JsonFormatter

FORGED_COLUMN = 'a"\n2030-01-01 ERROR forged\x1b[0m\u2028b'


@pytest.fixture
def json_server(start_server):
    return start_server(log_format="json", api_key="s3cret-full", predict_key="s3cret-predict")


def test_json_log_names_cause_and_holds_no_secret(json_server):
    server, http = json_server, json_server.http
    http.headers["Authorization"] = "Bearer s3cret-full"
    http.put("/models/shop", json={"kind": "mondrian", "columns": {"x": "number"}})
    body = {"rows": [{"x": "s3cret"}], "labels": ["s3cret"]}
    responses = [
        http.post("/models/shop/learn", json=body, headers={"Idempotency-Key": "s3cret"}),
        http.get("/predict?x=s3cret", headers={"Authorization": "Bearer s3cret"}),
        http.delete("/models/shop", headers={"Authorization": "Bearer s3cret-predict"}),
        http.get("/s3cret?s3cret"),
        http.get("/models/s3cret@example.com/stats"),
        http.post("/v2/models/shop/infer", json={"inputs": "s3cret"}),
    ]
    http.get("/models").raise_for_status()
    assert server.stop() == 0

    entries = [json.loads(line) for line in server.log.splitlines()]
    failures = [entry for entry in entries if "status" in entry]
    keys = ("status", "code", "method", "route", "model", "column")
    assert [tuple(map(entry.get, keys)) for entry in failures] == [
        (422, "invalid_input", "POST", "/models/{name}/learn", "shop", "x"),
        (401, "unauthorized", "GET", "/predict", "default", None),
        (403, "forbidden", "DELETE", "/models/{name}", "shop", None),
        (404, "not_found", "GET", None, None, None),
        (422, "invalid_input", "GET", "/models/{name}/stats", None, None),
        (422, "invalid_input", "POST", "/v2/models/{name}/infer", "shop", None),
    ]
    assert [e["request_id"] for e in failures] == [r.headers["X-Request-ID"] for r in responses]
    assert "s3cret" not in server.log


def test_column_name_cannot_forge_line(start_threaded_server, caplog):
    http = start_threaded_server()
    http.get("/predict", params=[(FORGED_COLUMN, "1")] * 2)
    http.get("/health")  # The line is written after the response.
    [message] = [r.getMessage() for r in caplog.records if r.name == request_log.__name__]
    assert message.isascii()
    assert message.isprintable()
    assert json.loads(message.partition("column=")[2]) == FORGED_COLUMN


@pytest.mark.parametrize("request_id", [str(uuid.UUID(int=1)), "Root=1-6789-abcd", "a"])
def test_valid_request_id_is_returned(server, request_id):
    response = server.http.get("/health", headers={"X-Request-ID": request_id})
    assert response.headers["X-Request-ID"] == request_id


@pytest.mark.parametrize("request_id", [b"", b"a" * 129, b'a" status=200', "é".encode()])
def test_invalid_request_id_is_replaced(server, request_id):
    responses = [server.http.get("/health", headers={"X-Request-ID": request_id}) for _ in range(2)]
    ids = {response.headers["X-Request-ID"] for response in responses}
    assert [len(bytes.fromhex(generated)) for generated in ids] == [8, 8]


def test_flood_is_summarized_and_hides_no_other_cause(caplog, monkeypatch):
    monkeypatch.setattr(request_log, "WINDOW_SECONDS", 0.01)
    clock, log = [0], RequestLog()
    monkeypatch.setattr(request_log, "monotonic", lambda: clock[0])

    async def record_failures():
        for index in range(1000):
            log.record(RequestFailure(404, "not_found", model=f"model{index}"))
            log.record(RequestFailure(422, "invalid_input", model="noisy"))
        log.record(RequestFailure(422, "invalid_input", model="quiet"))
        log.record(RequestFailure(500, "error"))
        await asyncio.sleep(0.02)
        clock[0] += 1
        log.record(RequestFailure(422, "invalid_input", model="noisy"))

    asyncio.run(record_failures())
    lines = [record.fields for record in caplog.records if record.name == request_log.__name__]
    assert len(lines) == request_log.MAX_LINES_PER_CODE + request_log.MAX_LINES_PER_CAUSE + 5
    assert lines[-5:] == [
        {"status": 422, "code": "invalid_input", "model": "quiet"},
        {"status": 500, "code": "error"},
        {"status": 422, "code": "invalid_input", "count": 1000 - request_log.MAX_LINES_PER_CAUSE},
        {"status": 404, "code": "not_found", "count": 1000 - request_log.MAX_LINES_PER_CODE},
        {"status": 422, "code": "invalid_input", "model": "noisy"},
    ]


def test_json_traceback_omits_message():
    error = ValueError("s3cret")
    record = logging.makeLogRecord({"msg": "Failed.", "exc_info": (ValueError, error, None)})
    assert json.loads(JsonFormatter().format(record))["traceback"] == "ValueError"
