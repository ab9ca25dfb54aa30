"""Formats, routes and restarts of a real server, with journaling and the default kind."""

import itertools
from functools import partial

import numpy as np
import polars as pl
import psutil
import tritonclient.http as triton

from benchmarks.grid.case import GridCase
from benchmarks.grid.shapes import EARLY_CLASS, TARGET, Measurements
from benchmarks.measurement import ResourceUsage, measure_mean_ms, measure_ms
from streamforest import Client
from tests.support.server import Server

MONITORING_ROUTES = {
    "the description": "/models/default",
    "/stats": "/stats",
    "/curves": "/curves?label=c0&label=c1",
    "/traffic": "/traffic",
    "/features": "/features",
}
EXPLAINED_ROWS = 100


def time_formats(case: GridCase) -> Measurements:
    unlabeled = [batch.drop(TARGET) for batch in case.batches]
    requests = [("/predict", "", unlabeled), ("/learn", f"?target={TARGET}", case.batches)]
    if case.shape.has_deferred_labels:
        requests = [("/predict", "?id=id", [batch.with_row_index("id") for batch in unlabeled])]
    encoders = case.get_body_encoders()
    with case.start_trained_server() as (server, client):

        def post(path: str, media_type: str, body: bytes) -> None:
            headers = {"Content-Type": media_type}
            server.http.post(path, content=body, headers=headers).raise_for_status()

        usage = ResourceUsage()
        with usage.track_memory(psutil.Process(server.process.pid)):
            for name in case.select_variants(encoders):
                media_type = "application/" + ("x-ndjson" if name == "NDJSON" else "octet-stream")
                for route, query, tables in requests:
                    bodies = list(map(encoders[name], tables))
                    send = partial(post, route + query, media_type)
                    yield f"POST {route}, {name}", measure_mean_ms(send, bodies)
                client.restore("history")
        if not case.shared_server:  # which would reuse the memory of earlier models
            yield "the server's growth, MB", usage.memory_growth / 1e6


def time_clients(case: GridCase) -> Measurements:
    with case.start_trained_server() as (server, client):
        if case.shape.has_deferred_labels:
            yield from _time_deferred_labels(client, case.batches[0])
        else:
            yield from _time_predict_and_learn(server, client, case)
        rows = case.to_client_rows(case.batches[0][:EXPLAINED_ROWS].drop(TARGET))
        yield f"explaining up to {EXPLAINED_ROWS} rows", measure_ms(client.predict, rows, explain=1)
        for name, path in MONITORING_ROUTES.items():
            if name != "/curves" or not case.shape.is_regression:
                yield f"GET {name}", measure_ms(send_get, server, path)


def _time_predict_and_learn(server: Server, client: Client, case: GridCase) -> Measurements:
    unlabeled = [batch.drop(TARGET) for batch in case.batches]
    if not case.is_nested:  # a V2 tensor holds scalars
        with triton.InferenceServerClient(server.url.removeprefix("http://")) as inference:
            tensors = [list(map(_to_tensor, batch)) for batch in unlabeled]
            yield "V2 infer", measure_mean_ms(partial(inference.infer, "default"), tensors)
    features = list(map(case.to_client_rows, unlabeled))
    yield "Client.predict", measure_mean_ms(client.predict, features)
    labeled = list(map(case.to_client_rows, case.batches))
    yield "Client.learn", measure_mean_ms(partial(client.learn, labels=TARGET), labeled)
    client.restore("history")

    id_counter = itertools.count()

    def predict_then_label(index: int) -> None:
        ids = list(itertools.islice(id_counter, len(features[index])))
        client.predict(features[index], ids)
        client.labels(ids, case.batches[index][TARGET])

    yield "Client, late labels", measure_mean_ms(predict_then_label, range(len(features)))


def _time_deferred_labels(client: Client, table: pl.DataFrame) -> Measurements:
    yield from _defer_labels(client, table)
    late = table.with_row_index("id").filter(pl.col(TARGET) != EARLY_CLASS)
    yield "Client.labels, releasing", measure_ms(client.labels, late["id"], late[TARGET])


def _defer_labels(client: Client, table: pl.DataFrame) -> Measurements:
    """Predict with ids, then label one class, whose rows must wait for the other labels."""
    table = table.with_row_index("id")
    yield "Client.predict", measure_ms(client.predict, table.drop(TARGET), "id")
    early = table.filter(pl.col(TARGET) == EARLY_CLASS)
    yield "Client.labels, deferring", measure_ms(client.labels, early["id"], early[TARGET])
    if not client.stats()["deferred_ids"]:
        raise RuntimeError(f"None of the {len(early)} labels of {EARLY_CLASS!r} was deferred.")


def send_get(server: Server, path: str) -> None:
    server.http.get(path).raise_for_status()


def _to_tensor(column: pl.Series) -> triton.InferInput:
    datatype = "FP64" if column.dtype.is_numeric() else "BYTES"
    tensor = triton.InferInput(column.name, [len(column)], datatype)
    return tensor.set_data_from_numpy(np.asarray(column.to_numpy()))


def time_storage(case: GridCase) -> Measurements:
    with case.start_trained_server() as (server, client):
        if case.shape.has_deferred_labels:
            list(_defer_labels(client, case.batches[0]))
        else:
            for batch in case.batches:
                client.learn(case.to_client_rows(batch), TARGET)
        if not case.is_quick:
            server.kill()
            yield "start after a kill", measure_ms(lambda: (server.start(), client.stats()))
        yield "checkpoint", measure_ms(client.checkpoint, "all")
        yield "restore", measure_ms(client.restore, "all")
        yield "export", measure_ms(client.export)
        exported = client.export()
        yield "exported file, MB", len(exported) / 1e6
        yield "import", measure_ms(client.import_, exported, replace=True)
        if not case.is_quick:
            yield "stop", measure_ms(server.stop)
            yield "start after a stop", measure_ms(lambda: (server.start(), client.stats()))
