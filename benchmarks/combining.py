"""Ensemble kinds compared with their members: python -m benchmarks.combining --help"""

import json
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
import typer

from benchmarks.markdown import format_table
from benchmarks.measurement import ResourceUsage
from benchmarks.options import DataDirectory, DatasetNames, ResultsFile, SeedCount, ThreadCount
from benchmarks.peers.streams import locate_stream, parse_stream_spec
from benchmarks.result_cache import Metrics, ResultCache
from streamforest.models import KINDS
from streamforest.models.ensemble.params import EnsembleParams
from streamforest.streaming.prequential import evaluate
from streamforest.streaming.stream import StreamingModel, warm_up

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

ENSEMBLE_KINDS = {kind: cls for kind, cls in KINDS.items() if issubclass(cls, EnsembleParams)}
COMPARED_KINDS = [*ENSEMBLE_KINDS, "pdsrf", "auto"]
STREAMS = "covertype,electricity,weather,insects,outdoor,spam"
CHEAP_MEMBER = {"kind": "pdsrf", "params": {"n_estimators": 8}}


@app.command("accuracy")
def compare_accuracy(
    results: ResultsFile, data: DataDirectory, streams: DatasetNames = STREAMS, seeds: SeedCount = 1
) -> None:
    """Each kind's accuracy with its default members, and its gain over the best member alone."""
    cache, names = ResultCache(results), streams.split(",")

    def get_accuracy(name: str, kind: str, params: dict[str, Any]) -> float:
        key = f"{name}, {kind}, {json.dumps(params)}"
        measure = partial(_evaluate_model, name, data, kind, params)
        return cache.get_mean(key, seeds, measure)["accuracy"]

    def format_cell(name: str, kind: str) -> str:
        accuracy = get_accuracy(name, kind, {})
        if kind not in ENSEMBLE_KINDS:
            return f"{accuracy:.1f}"
        members = ENSEMBLE_KINDS[kind]().members
        best = max(
            get_accuracy(name, member.kind, member.params.model_dump(exclude_unset=True))
            for member in members
        )
        return f"{accuracy:.1f} ({accuracy - best:+.1f})"

    table_rows = [[kind, *(format_cell(name, kind) for name in names)] for kind in COMPARED_KINDS]
    print(format_table("Accuracy, % (and over the best member)", ["kind", *names], table_rows))


@app.command("speed")
def measure_speed(
    data: DataDirectory,
    streams: DatasetNames = "covertype,electricity,spam",
    threads: ThreadCount = 2,
) -> None:
    """Test-then-train rows per second, for each kind with its default members."""
    warm_up()
    names, table_rows = streams.split(","), []
    for kind in COMPARED_KINDS:
        speeds = (_evaluate_model(name, data, kind, {}, 0, threads)["speed"] for name in names)
        table_rows.append([kind, *(f"{speed:,.0f}" for speed in speeds)])
    print(format_table("Rows a second", ["kind", *names], table_rows))


@app.command("cascading")
def measure_cascading(
    costly: str = "auto", confidences: str = "0.9,0.8", threads: ThreadCount = 2
) -> None:
    """On CoverType, a costly kind alone and behind a PDSRF of 8 trees."""
    warm_up()
    models = {costly: StreamingModel(costly, n_jobs=threads)}
    for confidence in confidences.split(","):
        params = {"members": [CHEAP_MEMBER, costly], "confidence": float(confidence)}
        name = f"cascading, confidence {confidence}"
        models[name] = StreamingModel("cascading", params, n_jobs=threads)
    usages = {name: ResourceUsage() for name in models}
    rows = pl.read_parquet(locate_stream("covertype", None, Path()))
    for block in rows.iter_slices(500):
        features, labels = block[:, :-1], block[:, -1]
        for name, model in models.items():  # interleaved, so that load affects all equally
            if model.model.n_classes:
                with usages[name].track_time():
                    model.predict(features)
            model.learn(features, labels)
    table_rows = [
        [
            name,
            100 * models[name].metrics.accuracy,
            f"{len(rows) / usage.seconds:,.0f}",
            usages[costly].seconds / usage.seconds,
            usage.cpu_seconds,
        ]
        for name, usage in usages.items()
    ]
    header = ["model", "accuracy, %", "answers a second", "times as fast", "CPU seconds"]
    print(format_table("Cascading", header, table_rows))


def _evaluate_model(
    name: str, data: Path, kind: str, params: dict[str, Any], seed: int, threads: int = 1
) -> Metrics:
    name, block = parse_stream_spec(name)
    rows = pl.read_parquet(locate_stream(name, data, Path()))
    model, usage = StreamingModel(kind, params, seed=seed, n_jobs=threads), ResourceUsage()
    with usage.track_time():
        for _ in evaluate(model, rows.iter_slices(block)):
            pass
    return {"accuracy": 100 * model.metrics.accuracy, "speed": len(rows) / usage.seconds}


if __name__ == "__main__":
    app()
