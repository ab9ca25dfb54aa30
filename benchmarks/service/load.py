"""CoverType as requests, and a load generator light enough to share two cores with the server."""

import asyncio
import itertools
import re
from collections.abc import Callable, Sequence
from functools import cache
from time import perf_counter
from urllib.parse import urlencode

import orjson
import polars as pl

from benchmarks.request_bodies import BODY_ENCODERS
from streamforest.data.sources import read_source
from tests.support.server import Server

TARGET = "class"


@cache
def load_covertype() -> pl.DataFrame:
    return pl.concat(read_source("covertype", 100_000), rechunk=True)


def learn_block(server: Server, model: str, block: pl.DataFrame, key: str) -> None:
    body = BODY_ENCODERS["Arrow"](block)
    headers = {"Content-Type": "application/vnd.apache.arrow.stream", "Idempotency-Key": key}
    path = f"/models/{model}/learn?target={TARGET}"
    server.http.post(path, content=body, headers=headers).raise_for_status()


def build_predict_requests(path: str, rows: pl.DataFrame) -> list[bytes]:
    queries = map(urlencode, rows.drop(TARGET).iter_rows(named=True))
    return [f"GET {path}?{query} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode() for query in queries]


def build_learn_requests(path: str, rows: pl.DataFrame) -> list[bytes]:
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n".encode()
    records = zip(rows.drop(TARGET).iter_rows(named=True), rows[TARGET], strict=True)
    bodies = (orjson.dumps({"rows": [row], "labels": [label]}) for row, label in records)
    return [b"%sContent-Length: %d\r\n\r\n%s" % (head, len(body), body) for body in bodies]


def measure_latencies(
    server: Server, requests: Sequence[bytes], connections: int, should_stop: Callable[[], bool]
) -> list[float]:
    """Each connection sends its next request as soon as the previous response arrives."""
    request_cycle, seconds = itertools.cycle(requests), []

    async def run_connection() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", server.settings["port"])
        while not should_stop():
            start_time = perf_counter()
            writer.write(next(request_cycle))
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            if not head.startswith(b"HTTP/1.1 200"):
                raise RuntimeError(body)
            seconds.append(perf_counter() - start_time)
        writer.close()

    async def run_all() -> None:
        await asyncio.gather(*(run_connection() for _ in range(connections)))

    asyncio.run(run_all())
    return seconds


def measure_throughput(
    server: Server, requests: Sequence[bytes], connections: int, seconds: float
) -> float:
    start_time = perf_counter()
    deadline = start_time + seconds
    latencies = measure_latencies(server, requests, connections, lambda: perf_counter() > deadline)
    return len(latencies) / (perf_counter() - start_time)
