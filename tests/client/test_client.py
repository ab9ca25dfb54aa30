import asyncio
import uuid
from datetime import date

import httpx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from streamforest import AsyncClient, Client, errors
from streamforest.client.encoding import RequestBody

RECORDS = [{"a": float(index % 10), "b": float(index % 3)} for index in range(60)]
LABELS = [int(record["a"] > 4) for record in RECORDS]
ARRAYS = [list(record.values()) for record in RECORDS]
LEARN_RESPONSE = {"learned": 1, "rows_seen": 1, "accuracy": None}


class BlockingAsyncClient:
    """Runs each call of an `AsyncClient` to completion, so that it can share `Client`'s tests."""

    def __init__(self, url, **options):
        self.runner, self.client = asyncio.Runner(), AsyncClient(url, **options)
        self.model = self.client.model

    def __getattr__(self, name):
        return lambda *args, **kwargs: self.runner.run(getattr(self.client, name)(*args, **kwargs))

    def close(self):
        self.aclose()
        self.runner.close()


both_clients = pytest.mark.parametrize("client_class", [Client, BlockingAsyncClient])


@pytest.fixture
def client_class():
    return Client


@pytest.fixture
def make_client(server, client_class):
    clients = []

    def make_client(**options):
        clients.append(client_class(server.url, **{"model": f"m{uuid.uuid4().hex}"} | options))
        return clients[-1]

    yield make_client
    for client in clients:
        client.close()


@pytest.fixture
def client(make_client):
    client = make_client()
    client.create("pdsrf", {"memory_mb": 16}, seed=0)
    return client


@pytest.mark.parametrize(
    ("rows", "labels", "columns"),
    [
        (ARRAYS, np.array(LABELS), ["a", "b"]),
        (np.array(ARRAYS), LABELS, ["a", "b"]),
        (list(np.array(ARRAYS, np.float32)), list(np.array(LABELS)), ["a", "b"]),
        (pd.DataFrame(RECORDS, range(60, 0, -1)), pd.Series(LABELS), None),
        (pl.DataFrame(RECORDS), pl.Series(LABELS), None),
        (pa.Table.from_pylist(RECORDS), pa.chunked_array([LABELS]), None),
        (pl.DataFrame(RECORDS).with_columns(y=pl.Series(LABELS)), "y", None),
        ([record | {"y": label} for record, label in zip(RECORDS, LABELS, strict=True)], "y", None),
    ],
)
def test_every_input_type_trains_same_model(client, make_client, rows, labels, columns):
    weights = np.arange(60) % 4
    client.learn(RECORDS, LABELS, weights.tolist())
    other = make_client()
    other.create("pdsrf", {"memory_mb": 16}, seed=0)
    assert other.partial_fit(rows, labels, weights, columns=columns)["learned"] == 45
    expected, actual = client.predict(RECORDS), other.predict(rows, columns=columns)
    assert actual["labels"] == expected["labels"] == LABELS
    assert actual["probabilities"] == expected["probabilities"]


def test_non_json_values_keep_their_meaning(client):
    client.learn([{"a": float("nan"), "on": date(2024, 5, 1)}, {"a": 1.5}], ["x", "y"])
    assert client.describe()["schema"] == {"a": "number", "on": "datetime"}
    with pytest.raises(errors.InvalidInputError) as error:
        client.learn([{"a": 1.0}, {"a": float("inf")}], ["x", "y"])
    assert type(error.value) is errors.InvalidInputError
    assert (error.value.row, error.value.column) == (1, "a")


def test_remedy_is_worded_for_python(client):
    client.learn(RECORDS, LABELS)
    client.update(columns={"a": "number"})
    with pytest.raises(errors.InvalidInputError, match=r"columns=\{'a': 'inferred'\}") as error:
        client.learn([{"a": "text"}], [0])
    assert "PATCH" not in str(error.value)


@pytest.mark.parametrize("rows", [RECORDS, pl.DataFrame(RECORDS)])
@pytest.mark.parametrize("labels", [LABELS[1:], None])
def test_missing_labels_are_rejected(client, rows, labels):
    with pytest.raises(errors.InvalidInputError):
        client.learn(rows, labels)
    assert client.stats()["rows_seen"] == 0


@pytest.mark.parametrize("convert_label", [bool, float, "{}.50".format])
def test_predict_one_matches_get(client, server, convert_label):
    client.learn(RECORDS, list(map(convert_label, LABELS)))
    expected = server.http.get(f"/models/{client.model}/predict?a=7&c=1").json()
    assert client.predict_one({"a": 7, "c": 1}) == expected


@pytest.mark.parametrize("rows", [RECORDS, pl.DataFrame(RECORDS)])
@both_clients
def test_delayed_labels(client, rows):
    with pytest.raises(errors.NotTrainedError):
        client.predict(rows)
    assert client.predict(rows, np.arange(60))["labels"] == [None] * 60
    response = client.labels(range(61), [*LABELS, 0])
    assert (response["learned"], response["unknown_ids"]) == (60, [60])


@both_clients
def test_classes_and_label_policy(make_client):
    client, policy = make_client(), {"default_label": 0, "timeout_seconds": 3600}
    description = client.create("mondrian", classes=np.array([0, 1]), label_policy=policy)
    assert (description["classes"], description["closed_classes"]) == ([0, 1], True)
    description = client.update(classes=[])
    assert (description["label_policy"], description["closed_classes"]) == (policy, False)
    assert client.update(label_policy=False)["label_policy"] is None


@both_clients
def test_curves_and_reset_stats(client):
    for _ in range(2):
        client.learn(RECORDS, LABELS)
    assert [curves["rows"] for curves in client.curves(rows=30)["curves"]] == [30, 30]
    assert client.reset_stats() is None
    assert client.stats()["accuracy"] is None


def test_keep_order_is_sent_only_if_set():
    client, requests = make_mock_client(httpx.Response(200, json=LEARN_RESPONSE))
    body = RequestBody(b"a,y\n1,x\n", "text/csv", {"target": "y"})
    client.learn(RECORDS, LABELS)
    client.learn(RECORDS, LABELS, keep_order=True)
    client.learn_body(body, keep_order=True)
    queries = [request.url.query for request in requests]
    assert queries == [b"", b"keep_order=True", b"target=y&keep_order=True"]


def test_ids_accept_uuids(client):
    ids = [uuid.uuid4()]
    client.predict(RECORDS[:1], ids)
    assert client.labels(ids, LABELS[:1])["learned"] == 1


@both_clients
def test_model_management(client):
    assert client.health()
    client.learn(RECORDS, LABELS)
    client.checkpoint("good.1")
    client.update(thresholds={1: 0.001}, paused=True)
    assert client.describe()["thresholds"] == {"1": 0.001}
    with pytest.raises(errors.PausedError):
        client.learn(RECORDS, LABELS)
    client.update(paused=False)
    client.learn(RECORDS, LABELS)
    assert [checkpoint["tag"] for checkpoint in client.checkpoints()] == ["good.1"]
    client.restore("good.1")
    assert client.stats()["rows_seen"] == 60
    client.delete_checkpoint("good.1")
    assert client.checkpoints() == []
    client.delete()
    assert client.model not in [model["name"] for model in client.models()]
    with pytest.raises(errors.NotFoundError):
        client.stats()


@pytest.mark.parametrize("name", ["..", ".", "", "a/../b", "a?b", "a#b", "b/checkpoints/c"])
def test_model_name_cannot_reach_other_route(make_client, name):
    with pytest.raises(errors.StreamForestError):
        make_client(model=name).learn(RECORDS, LABELS)


class LossyTransport(httpx.HTTPTransport):
    """Drops responses up to and including the first successful one."""

    def __init__(self, on_drop=lambda: None):
        super().__init__()
        self.on_drop, self.has_dropped = on_drop, False

    def handle_request(self, request):
        response = super().handle_request(request)
        if not self.has_dropped:
            response.read()
            self.has_dropped = response.is_success
            self.on_drop()
            raise httpx.ReadError("reset")
        return response


def test_retried_batch_is_learned_once(make_client):
    transport = LossyTransport()
    client = make_client(transport=transport)
    client.learn(RECORDS, LABELS)
    assert transport.has_dropped
    assert client.stats()["rows_seen"] == 60


def test_retried_delete_succeeds(client, make_client):
    client.checkpoint("old")
    for delete in (lambda c: c.delete_checkpoint("old"), lambda c: c.delete()):
        delete(make_client(model=client.model, transport=(transport := LossyTransport())))
        assert transport.has_dropped
        with pytest.raises(errors.NotFoundError):
            delete(client)


@pytest.mark.parametrize("operation", ["import", "overwrite", "restore"])
def test_retried_replacement_keeps_later_rows(client, make_client, operation):
    client.learn(RECORDS, LABELS)
    client.checkpoint("first")
    exported, target = client.export(), make_client() if operation == "import" else client
    transport = LossyTransport(on_drop=lambda: target.learn(RECORDS[:5], LABELS[:5]))
    retrying_client = make_client(model=target.model, transport=transport)
    if operation == "restore":
        description = retrying_client.restore("first")
    else:
        description = retrying_client.import_(exported, replace=target is client)
    assert transport.has_dropped
    assert description["rows_seen"] == target.stats()["rows_seen"] == 65


def test_streamed_response_equals_concatenated_responses(client):
    client.learn(RECORDS, np.arange(60))
    short, long = client.predict(RECORDS), client.predict(RECORDS * 30)
    assert long == short | {key: short[key] * 30 for key in ("labels", "probabilities")}


def test_concurrent_tasks_retry_independently(client, server):
    class LossyAsyncTransport(httpx.AsyncHTTPTransport):
        async def handle_async_request(self, request):
            response = await super().handle_async_request(request)
            if (key := request.headers["Idempotency-Key"]) not in dropped_keys:
                dropped_keys.add(key)
                await response.aread()
                raise httpx.ReadError("reset")
            return response

    async def learn_concurrently():
        transport = LossyAsyncTransport()
        async with AsyncClient(server.url, model=client.model, transport=transport) as shared:
            valid = [shared.learn(RECORDS[:size], LABELS[:size]) for size in range(1, 9)]
            invalid = shared.learn(pl.DataFrame(RECORDS), [])
            return await asyncio.gather(*valid, invalid, return_exceptions=True)

    dropped_keys = set()
    *responses, error = asyncio.run(learn_concurrently())
    assert [response["learned"] for response in responses] == list(range(1, 9))
    assert isinstance(error, errors.InvalidInputError)
    assert (len(dropped_keys), client.stats()["rows_seen"]) == (8, 36)


def make_mock_client(*responses, **options):
    """Return a client that receives `responses`, repeating the last, and its list of requests."""
    requests = []

    def handle_request(request):
        requests.append(request)
        return responses[min(len(requests), len(responses)) - 1]

    return Client(transport=httpx.MockTransport(handle_request), **options), requests


def test_retry_after_is_honored(monkeypatch):
    delays = []
    monkeypatch.setattr("time.sleep", delays.append)
    client, requests = make_mock_client(
        httpx.Response(429, headers={"Retry-After": "3"}),
        httpx.Response(502),
        httpx.Response(200, json=LEARN_RESPONSE),
    )
    assert client.learn([{"a": 1}], ["x"]) == LEARN_RESPONSE
    assert delays[0] == 3 > delays[1]
    assert len({request.headers["Idempotency-Key"] for request in requests}) == 1


def test_retry_timeout_raises_last_error():
    response = httpx.Response(503, json={"code": "starting", "detail": "Not yet."})
    client, requests = make_mock_client(response, patience=0.3)
    with pytest.raises(errors.ServiceError, match="Not yet") as error:
        client.ready()
    assert (error.value.code, len(requests) > 1) == ("starting", True)


@pytest.mark.parametrize("status", [200, 301, 404, 500])
def test_unrelated_server_is_detected(status):
    client, requests = make_mock_client(httpx.Response(status, text="<html>"))
    with pytest.raises(errors.ServiceError, match="Is that a streamforest service"):
        client.stats()
    assert len(requests) == 1


@pytest.mark.parametrize("keys", ["secret\n", "secret, older"])
def test_url_and_key_default_to_environment(monkeypatch, keys):
    monkeypatch.setenv("STREAMFOREST_URL", "forest.test:9000/api/")
    monkeypatch.setenv("STREAMFOREST_API_KEY", keys)
    client, requests = make_mock_client(httpx.Response(200, json={}))
    client.stats()
    assert requests[0].url == "http://forest.test:9000/api/models/default/stats"
    assert requests[0].headers["Authorization"] == "Bearer secret"


@pytest.mark.parametrize("url", ["ftp://forest.test", "http://", "localhost:port", "a:99999"])
def test_malformed_url_is_rejected(url):
    with pytest.raises(errors.InvalidInputError, match="not a URL"):
        Client(url)
