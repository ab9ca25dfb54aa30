"""Memory, disk and latency over a long stream: python -m benchmarks.service.soak"""

import itertools
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import typer

from benchmarks.harness import start_temporary_server
from benchmarks.service.load import TARGET, learn_block, load_covertype

BLOCK_SIZE = 500
PERIODS = 10


def measure_disk_usage(directory: Path) -> int:
    total = 0
    for path in directory.rglob("*"):
        with suppress(FileNotFoundError):  # a snapshot was deleted meanwhile
            total += path.stat().st_size
    return total


def main(rows: int = 6_000_000, kind: str = "auto") -> None:
    """Loop over CoverType, with an idempotency key per block and a prediction after it."""
    print("| rows | peak memory, MB | peak disk, MB | learn p50, p99, ms | predict p50, p99, ms |")
    print("|---|---|---|---|---|")
    blocks = enumerate(itertools.cycle(load_covertype().iter_slices(BLOCK_SIZE)))
    with start_temporary_server() as server:
        server.http.put("/models/soak", json={"kind": kind}).raise_for_status()
        process = psutil.Process(server.process.pid)
        for _ in range(PERIODS):
            samples = []
            for index, block in itertools.islice(blocks, max(1, rows // BLOCK_SIZE // PERIODS)):
                query = block.drop(TARGET).row(0, named=True)
                start_time = time.perf_counter()
                learn_block(server, "soak", block, key=str(index))
                learned_time = time.perf_counter()
                server.http.get("/models/soak/predict", params=query).raise_for_status()
                seconds = [learned_time - start_time, time.perf_counter() - learned_time]
                disk_bytes = measure_disk_usage(server.data_dir)
                samples.append([process.memory_info().rss, disk_bytes, *seconds])
            memory, disk = np.max(samples, axis=0)[:2] / 1e6
            p50, p99 = np.quantile(samples, [0.5, 0.99], axis=0)[:, 2:] * 1000
            rows_seen = server.http.get("/models/soak/stats").json()["rows_seen"]
            print(
                f"| {rows_seen:,} | {memory:.0f} | {disk:.0f} | {p50[0]:.1f}, {p99[0]:.1f} "
                f"| {p50[1]:.1f}, {p99[1]:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    typer.run(main)
