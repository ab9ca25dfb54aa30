"""Thread scaling of each kind on CoverType: python -m benchmarks.threads"""

from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Annotated

import polars as pl
import typer

from benchmarks.grid.in_process import BATCH_CLASSIFIERS, create_estimator
from benchmarks.harness import evaluate_source
from benchmarks.markdown import format_table
from benchmarks.measurement import ResourceUsage
from streamforest.data.sources import BUNDLED_DATASETS
from streamforest.streaming.stream import StreamingModel, warm_up

DEFAULT_KINDS = "auto,mdf,pdsrf,mondrian,random_forest,gcforest"
BLOCK_ROWS = 500

type Job = Callable[[int], object]  # takes a thread count; its result must not depend on it


def evaluate_online(kind: str, n_rows: int, n_threads: int) -> float:
    model = StreamingModel(kind, seed=0, n_jobs=n_threads)
    evaluate_source(model, "covertype", BLOCK_ROWS, n_rows)
    return model.stats()["log_loss"]


def evaluate_batch(kind: str, rows: pl.DataFrame, n_threads: int) -> bytes:
    features, labels = rows[:, :-1], rows[:, -1]
    estimator = create_estimator(BATCH_CLASSIFIERS[kind], n_jobs=n_threads)
    return estimator.fit(features[::2], labels[::2]).predict_proba(features[1::2]).tobytes()


def measure_scaling(job: Job, thread_counts: list[int], repeats: int) -> list[str]:
    """Thread counts are interleaved, so that background load affects all of them equally."""
    usages = {n_threads: [ResourceUsage() for _ in range(repeats)] for n_threads in thread_counts}
    outputs = set()
    for repeat in range(repeats):
        for n_threads in thread_counts:
            with usages[n_threads][repeat].track_time():
                outputs.add(job(n_threads))
    seconds = [median(usage.seconds for usage in runs) for runs in usages.values()]
    cpu_seconds = [median(usage.cpu_seconds for usage in runs) for runs in usages.values()]
    speedups = [
        f"{seconds[0] / wall:.2f} ({cpu / cpu_seconds[0]:.1f})"
        for wall, cpu in zip(seconds, cpu_seconds, strict=True)
    ]
    return [f"{seconds[0]:.2f} s", *speedups[1:], "yes" if len(outputs) == 1 else "NO"]


def main(
    kinds: Annotated[str, typer.Option(help="Comma-separated names.")] = DEFAULT_KINDS,
    threads: Annotated[str, typer.Option(help="Comma-separated counts.")] = "1,2,4,8,16",
    streamed_rows: int = 200_000,
    fitted_rows: Annotated[int, typer.Option(help="Also the number predicted.")] = 10_000,
    repeats: int = 3,
) -> None:
    warm_up()
    thread_counts, rows = [int(n_threads) for n_threads in threads.split(",")], []
    sample = pl.read_parquet(BUNDLED_DATASETS["covertype"]).sample(
        2 * fitted_rows, shuffle=True, seed=0
    )
    for kind in kinds.split(","):
        job: Job = partial(evaluate_online, kind, streamed_rows)
        if kind in BATCH_CLASSIFIERS:
            job = partial(evaluate_batch, kind, sample)
        rows.append([f"`{kind}`", *measure_scaling(job, thread_counts, repeats)])
    header = ["kind", *map(str, thread_counts), "same answers"]
    print(format_table("Times as fast, and in brackets times the CPU, by threads", header, rows))


if __name__ == "__main__":
    typer.run(main)
