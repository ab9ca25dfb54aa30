"""A server with many models."""

from functools import partial

import psutil

from benchmarks.grid.service import send_get
from benchmarks.grid.shapes import TARGET, Measurements, TableShape
from benchmarks.harness import start_temporary_server
from benchmarks.measurement import measure_mean_ms, measure_ms
from benchmarks.request_bodies import BODY_ENCODERS


def time_many_models(n_models: int) -> Measurements:
    """Each model is of the default kind, and learns 1,000 rows of 20 features."""
    history, batches = TableShape(1).generate_tables()
    body, row = BODY_ENCODERS["Arrow"](history), batches[0].drop(TARGET).row(0, named=True)
    models = [f"/models/m{index}" for index in range(n_models)]
    with start_temporary_server() as server:

        def learn(model: str) -> None:
            server.http.post(f"{model}/learn?target={TARGET}", content=body).raise_for_status()

        def predict(model: str) -> None:
            server.http.get(f"{model}/predict", params=row).raise_for_status()

        def start_and_predict_all() -> None:
            server.start()
            measure_mean_ms(predict, models)

        process = psutil.Process(server.process.pid)
        initial_rss = process.memory_info().rss
        yield "a model's first /learn", measure_mean_ms(learn, models)
        yield "GET /predict", measure_mean_ms(predict, models * (200 // n_models))
        for path in ("/models", "/metrics"):
            yield f"GET {path}", measure_mean_ms(partial(send_get, server), [path] * 5)
        yield "the server's growth, MB", (process.memory_info().rss - initial_rss) / 1e6
        server.kill()
        yield "start after a kill", measure_ms(start_and_predict_all)
        yield "stop", measure_ms(server.stop)
        yield "start after a stop", measure_ms(start_and_predict_all)
