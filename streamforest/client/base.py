"""The base class of `Client` and `AsyncClient`, in which each route's method is written once."""

import functools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any, Concatenate, Literal, Protocol, overload
from urllib.parse import quote
from uuid import uuid4

import httpx

from streamforest import schemas
from streamforest.client.decoding import parse_single_prediction, parse_sources
from streamforest.client.encoding import (
    ColumnLike,
    Offsets,
    RequestBody,
    RowsLike,
    add_level,
    add_offsets,
    add_query_option,
    encode_json_body,
    encode_query,
    encode_rows_body,
)
from streamforest.client.transport import RequestSpec, RetryingTransport, parse_object

DEFAULT_URL = "http://127.0.0.1:8000"


class ClientMethod[**P, T](Protocol):
    """Tells type checkers that a method returns its result or, on `AsyncClient`, a coroutine."""

    @overload
    def __get__(
        self, client: BaseClient[httpx.BaseTransport], owner: type, /
    ) -> Callable[P, T]: ...

    @overload
    def __get__(
        self, client: BaseClient[httpx.AsyncBaseTransport], owner: type, /
    ) -> Callable[P, Coroutine[Any, Any, T]]: ...


def route[**P, T](build_spec: Callable[Concatenate[Any, P], RequestSpec[T]]) -> ClientMethod[P, T]:
    """Turn a method that builds a `RequestSpec` into one that sends it."""

    @functools.wraps(build_spec)
    def method(client: Any, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        return client._send(lambda: build_spec(client, *args, **kwargs))

    return method


class BaseClient[Transport](ABC):
    def __init__(
        self,
        url: str | None = None,
        *,
        model: str = "default",
        api_key: str | None = None,
        timeout: float = 300,
        patience: float = 120,
        transport: Transport | None = None,
    ) -> None:
        url = url or os.environ.get("STREAMFOREST_URL") or DEFAULT_URL
        # The service reads the same variable, which is a list during key rotation.
        api_key = (api_key or os.environ.get("STREAMFOREST_API_KEY", "")).split(",")[0].strip()
        self._transport = RetryingTransport(url, api_key, timeout, retry_timeout=patience)
        self._path = f"/models/{_quote_segment(model)}"
        self.url = self._transport.url
        self.model = model
        self._create_http_client(transport)

    @abstractmethod
    def _create_http_client(self, transport: Transport | None) -> None: ...

    @route
    def learn(
        self,
        rows: RowsLike,
        labels: ColumnLike | str,
        weights: ColumnLike | str | None = None,
        *,
        columns: Sequence[str] | None = None,
        idempotency_key: str | None = None,
        keep_order: bool = False,
        offsets: Offsets | None = None,
    ) -> RequestSpec[schemas.LearnResponse]:
        """Score the rows, then learn them. A repeated `idempotency_key` learns nothing.

        Rows that are sorted by class are shuffled, unless `keep_order` is True. `offsets` maps
        source names to `{"start": ..., "end": ...}`. Each `end` is stored with the rows, unless a
        `start` differs from the stored offset, which raises `OffsetConflictError`.
        """
        body = encode_rows_body(rows, columns, labels=labels, weights=weights)
        body = add_offsets(add_query_option(body, "keep_order", keep_order), offsets)
        return RequestSpec("POST", f"{self._path}/learn", body, idempotency_key or uuid4().hex)

    partial_fit = learn

    @route
    def learn_body(
        self,
        body: RequestBody,
        idempotency_key: str | None = None,
        *,
        keep_order: bool = False,
        offsets: Offsets | None = None,
    ) -> RequestSpec[schemas.LearnResponse]:
        """Like `learn`, for rows that are already encoded in one of the service's formats."""
        body = add_offsets(add_query_option(body, "keep_order", keep_order), offsets)
        return RequestSpec("POST", f"{self._path}/learn", body, idempotency_key or uuid4().hex)

    @route
    def predict(
        self,
        rows: RowsLike,
        ids: ColumnLike | str | None = None,
        *,
        columns: Sequence[str] | None = None,
        explain: int = False,
        level: float | None = None,
        offsets: Offsets | None = None,
    ) -> RequestSpec[schemas.BatchPredictionResponse]:
        """Predict rows. With `ids`, the service stores them until `labels` is called.

        `explain` is True, or the number of similar training rows to return for each row.
        `level` is the coverage of a regression model's intervals, by default 0.9.
        `offsets` is as in `learn`, and requires `ids`.
        """
        body = add_query_option(encode_rows_body(rows, columns, ids=ids), "explain", explain)
        return RequestSpec(
            "POST", f"{self._path}/predict", add_offsets(add_level(body, level), offsets)
        )

    @route
    def predict_one(
        self,
        row: Mapping[str, Any],
        id: schemas.RowId | None = None,
        *,
        explain: int = False,
        level: float | None = None,
    ) -> RequestSpec[schemas.PredictionResponse]:
        """Return what GET /predict would. The row is posted, which keeps it out of proxy logs."""
        body = encode_rows_body([row], None, ids=None if id is None else [id])
        body = add_level(add_query_option(body, "explain", explain), level)
        return RequestSpec("POST", f"{self._path}/predict", body, parse=parse_single_prediction)

    @route
    def labels(
        self,
        ids: ColumnLike,
        labels: ColumnLike,
        *,
        idempotency_key: str | None = None,
        offsets: Offsets | None = None,
    ) -> RequestSpec[schemas.LabelsResponse]:
        """Score the predictions that were made for `ids`, then learn their rows."""
        body = add_offsets(encode_json_body({"ids": ids, "labels": labels}), offsets)
        return RequestSpec("POST", f"{self._path}/labels", body, idempotency_key or uuid4().hex)

    @route
    def sources(self) -> RequestSpec[list[schemas.Source]]:
        """Get each source's offset. A source that is not listed is at offset 0."""
        return RequestSpec("GET", f"{self._path}/sources", parse=parse_sources)

    @route
    def advance_sources(
        self, offsets: Offsets, *, type: schemas.SourceType = "learn"
    ) -> RequestSpec[list[schemas.Source]]:
        """Store `offsets` as `learn` or `predict` would, but without any rows."""
        body = encode_json_body({"offsets": dict(offsets), "type": type})
        return RequestSpec("POST", f"{self._path}/sources", body, parse=parse_sources)

    @route
    def delete_source(self, name: str) -> RequestSpec[None]:
        query = encode_query(source=name)
        return RequestSpec("DELETE", f"{self._path}/sources", query, parse=lambda _: None)

    @route
    def stats(self) -> RequestSpec[schemas.StatsResponse]:
        return RequestSpec("GET", f"{self._path}/stats")

    @route
    def reset_stats(self) -> RequestSpec[None]:
        """Reset the statistics. The model keeps what it has learned."""
        return RequestSpec("DELETE", f"{self._path}/stats", parse=lambda _: None)

    @route
    def curves(self, *, rows: int | None = None) -> RequestSpec[schemas.CurvesResponse]:
        """Get each class's curves over the last `rows` rows, or over the default window."""
        return RequestSpec("GET", f"{self._path}/curves", encode_query(rows=rows))

    @route
    def features(
        self,
        method: str = "mutual_information",
        *,
        rows: int | None = None,
        order: str = "score",
        limit: int | None = None,
    ) -> RequestSpec[schemas.RankingResponse]:
        """Rank the columns on recent rows, and compare them with those before the last drift."""
        query = encode_query(method=method, rows=rows, order=order, limit=limit)
        return RequestSpec("GET", f"{self._path}/features", query)

    @route
    def inputs(self) -> RequestSpec[schemas.InputsResponse]:
        """Compare recently predicted rows with recently learned ones, and list the alerts."""
        return RequestSpec("GET", f"{self._path}/inputs")

    @route
    def explanation(
        self, id: schemas.RowId, *, explain: int | None = None
    ) -> RequestSpec[schemas.PendingExplanation]:
        """Explain the current prediction for a pending id, with `explain` similar rows."""
        return RequestSpec("GET", f"{self._path}/explanation", encode_query(id=id, explain=explain))

    @route
    def traffic(self) -> RequestSpec[schemas.TrafficResponse]:
        return RequestSpec("GET", f"{self._path}/traffic")

    @route
    def create(
        self,
        kind: str = "auto",
        params: Mapping[str, Any] | None = None,
        columns: Mapping[str, str] | None = None,
        seed: int | None = None,
        *,
        classes: ColumnLike | None = None,
        label_policy: schemas.LabelPolicy | None = None,
        shadow_of: str | None = None,
        task: schemas.Task | None = None,
    ) -> RequestSpec[schemas.ModelDescription]:
        """Create the model. Raises `ConflictError` if it is trained and configured differently.

        With `shadow_of`, it is a challenger, which gets that model's rows, ids and labels.
        Without `task`, the labels choose between classification and regression.
        """
        config: dict[str, Any] = {"kind": kind, "params": params, "columns": columns, "seed": seed}
        config |= {"classes": classes, "label_policy": label_policy, "shadow_of": shadow_of}
        return RequestSpec("PUT", self._path, encode_json_body(config | {"task": task}))

    @route
    def update(
        self,
        *,
        columns: Mapping[str, str] | None = None,
        thresholds: Mapping[Any, float] | None = None,
        costs: Mapping[Any, float] | None = None,
        paused: bool | None = None,
        classes: ColumnLike | None = None,
        label_policy: schemas.LabelPolicy | Literal[False] | None = None,
        task: schemas.Task | None = None,
    ) -> RequestSpec[schemas.ModelDescription]:
        """Change the options that are not None.

        `classes=[]` accepts any label again, and `label_policy=False` removes the policy.
        """
        changes = {"columns": columns, "thresholds": thresholds, "costs": costs, "paused": paused}
        body = encode_json_body(
            {**changes, "classes": classes, "label_policy": label_policy, "task": task},
            null_fields=["label_policy"] if label_policy is False else [],
        )
        return RequestSpec("PATCH", self._path, body)

    @route
    def describe(self) -> RequestSpec[schemas.ModelDescription]:
        return RequestSpec("GET", self._path)

    @route
    def delete(self) -> RequestSpec[None]:
        return RequestSpec("DELETE", self._path, parse=lambda _: None)

    @route
    def export(self) -> RequestSpec[bytes]:
        """Download the model as one file."""
        return RequestSpec("GET", f"{self._path}/export", parse=bytes)

    @route
    def import_(
        self, exported: bytes, *, replace: bool = False
    ) -> RequestSpec[schemas.ModelDescription]:
        """Serve an exported model. A trained model is overwritten only with `replace`."""
        query = {"replace": "true"} if replace else {}
        body = RequestBody(exported, "application/octet-stream", query)
        return RequestSpec("PUT", f"{self._path}/export", body, uuid4().hex)

    @route
    def checkpoints(self) -> RequestSpec[list[schemas.Checkpoint]]:
        path = f"{self._path}/checkpoints"
        return RequestSpec("GET", path, parse=lambda content: parse_object(content)["checkpoints"])

    @route
    def checkpoint(self, tag: str) -> RequestSpec[schemas.Checkpoint]:
        return RequestSpec("PUT", f"{self._path}/checkpoints/{_quote_segment(tag)}")

    @route
    def restore(self, tag: str) -> RequestSpec[schemas.ModelDescription]:
        path = f"{self._path}/checkpoints/{_quote_segment(tag)}/restore"
        return RequestSpec("POST", path, idempotency_key=uuid4().hex)

    @route
    def delete_checkpoint(self, tag: str) -> RequestSpec[None]:
        path = f"{self._path}/checkpoints/{_quote_segment(tag)}"
        return RequestSpec("DELETE", path, parse=lambda _: None)

    @route
    def comparison(self, *, rows: int | None = None) -> RequestSpec[schemas.Comparison]:
        """Compare this challenger with its champion, on the last `rows` rows of both."""
        return RequestSpec("GET", f"{self._path}/comparison", encode_query(rows=rows))

    @route
    def promote(self) -> RequestSpec[schemas.ModelDescription]:
        """Exchange this challenger's model with its champion's, and describe the new champion."""
        return RequestSpec("POST", f"{self._path}/promote", idempotency_key=uuid4().hex)

    @route
    def undo_promotion(self) -> RequestSpec[schemas.ModelDescription]:
        """Exchange the two models back."""
        return RequestSpec("POST", f"{self._path}/promote/undo", idempotency_key=uuid4().hex)

    @route
    def placement(self) -> RequestSpec[schemas.Placement]:
        """Get the cluster nodes that run the model, and the lag of its replicas."""
        return RequestSpec("GET", f"{self._path}/placement")

    @route
    def place(
        self, replicas: int = 0, spread_members: bool = False
    ) -> RequestSpec[schemas.Placement]:
        """On a cluster, add read replicas, or run each ensemble member in its own actor."""
        body = encode_json_body({"replicas": replicas, "spread_members": spread_members})
        return RequestSpec("PUT", f"{self._path}/placement", body)

    @route
    def models(self) -> RequestSpec[list[schemas.ModelSummary]]:
        """List all models on the service."""
        return RequestSpec("GET", "/models", parse=lambda content: parse_object(content)["models"])

    @route
    def health(self) -> RequestSpec[schemas.ProbeResponse]:
        return RequestSpec("GET", "/health")

    @route
    def ready(self) -> RequestSpec[schemas.ProbeResponse]:
        """Wait until the service is ready."""
        return RequestSpec("GET", "/ready")


def _quote_segment(name: str) -> str:
    """Also escape dots, since a name such as `..` would resolve to another route."""
    return quote(name, safe="").replace(".", "%2E")
