"""Service throughput and latency, with references: python -m benchmarks.service.speed"""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated
from unittest import mock

import numpy as np
import typer

from benchmarks.harness import start_temporary_server
from benchmarks.measurement import measure_seconds
from benchmarks.service import load
from benchmarks.service.load import TARGET, load_covertype
from streamforest.streaming.stream import StreamingModel, warm_up
from tests.support.server import Server

IMPORT_STATEMENT = "import fastapi, numba, numpy, polars, river.drift, sqlalchemy, uvicorn"
WARM_UP_ROWS = 20_000


def print_ratio(metric: str, value: float, reference_name: str, reference: float) -> None:
    ratio = value / reference
    print(f"| {metric} | {value:,.2f} | {reference_name} | {reference:,.2f} | {ratio:.2f} |")


def measure_command_speed(*arguments: str) -> float:
    command = [sys.executable, "-m", "streamforest", *arguments, "--json"]
    return json.loads(subprocess.check_output(command))["rows_per_second"]


def measure_replay(server: Server, rows: int) -> None:
    for kind in ("auto", "pdsrf"):
        source = ["covertype", "--kind", kind, "--limit", str(rows)]
        destination = ["--url", server.url, "--model", f"replay-{kind}"]
        served = measure_command_speed("replay", *source, *destination)
        local = measure_command_speed("evaluate", *source)
        print_ratio(f"replay, {kind}, rows/s", served, "evaluate", local)


def measure_predict(server: Server, seconds: float) -> None:
    requests = load.build_predict_requests("/predict", load_covertype()[WARM_UP_ROWS:][:2000])
    value = load.measure_throughput(server, requests, 8, seconds)
    program = ("-m", "benchmarks.service.river_app")
    with start_temporary_server(program, peer_rows=WARM_UP_ROWS) as peer:
        reference = load.measure_throughput(peer, requests, 8, seconds)
    metric = "GET /predict, 8 connections, requests/s"
    print_ratio(metric, value, "river ARF (10) on FastAPI", reference)


def measure_predict_while_learning(server: Server, rows: int) -> None:
    batch = load_covertype()[WARM_UP_ROWS:][:rows]
    warm_up()
    model, history = StreamingModel(), load_covertype()[:WARM_UP_ROWS]
    model.learn(history.drop(TARGET), history[TARGET])
    start_time = time.perf_counter()
    for block in batch.iter_slices(500):
        model.learn(block.drop(TARGET), block[TARGET])
    two_block_ms = (time.perf_counter() - start_time) / len(batch) * 1000 * 1000

    requests = load.build_predict_requests("/predict", batch[:2000])
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(load.learn_block, server, "default", batch, "large")
        seconds = load.measure_latencies(server, requests, 1, future.done)
    future.result()
    for name, quantile in (("p99", 0.99), ("slowest", 1)):
        metric = f"GET /predict while {len(batch):,} rows are learned, {name}, ms"
        print_ratio(metric, np.quantile(seconds, quantile) * 1000, "two blocks", two_block_ms)


def measure_single_row_learn(server: Server, seconds: float) -> None:
    requests = load.build_learn_requests("/learn", load_covertype()[WARM_UP_ROWS:][:30_000])
    many, one = (load.measure_throughput(server, requests, clients, seconds) for clients in (32, 1))
    print_ratio("one-row /learn, 32 clients, rows/s", many, "one client", one)


def measure_startup(server: Server, cold: bool) -> None:
    command = [sys.executable, "-c", IMPORT_STATEMENT]
    import_seconds = min(measure_seconds(subprocess.check_call, command) for _ in range(3))
    start_seconds = []
    for _ in range(3):
        server.stop()
        start_seconds.append(measure_seconds(server.start))
    print_ratio("start to /ready, s", min(start_seconds), "importing its libraries", import_seconds)
    if cold:
        server.stop()
        with mock.patch.dict(os.environ, NUMBA_CACHE_DIR=str(Path(server.data_dir, "kernels"))):
            print_ratio("first start, compiling, s", measure_seconds(server.start), "a minute", 60)


def main(
    only: Annotated[
        list[str] | None, typer.Option(help="predict, busy, learn, replay, start")
    ] = None,
    rows: int = 581_012,
    seconds: float = 10,
    cold: Annotated[bool, typer.Option(help="Also time a start with an empty JIT cache.")] = False,
) -> None:
    print("| measure | streamforest | beside | figure | ratio |\n|---|---|---|---|---|")
    with start_temporary_server() as server:
        load.learn_block(server, "default", load_covertype()[:WARM_UP_ROWS], "warm")
        benchmarks = {
            "start": lambda: measure_startup(server, cold),
            "predict": lambda: measure_predict(server, seconds),
            "busy": lambda: measure_predict_while_learning(server, min(rows, 100_000)),
            "learn": lambda: measure_single_row_learn(server, seconds),
            "replay": lambda: measure_replay(server, rows),
        }
        for name in only or benchmarks:
            benchmarks[name]()


if __name__ == "__main__":
    typer.run(main)
