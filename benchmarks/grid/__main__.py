"""python -m benchmarks.grid RESULTS [--quick] [--part estimators] [--shape '300 classes']"""

import gc
from collections.abc import Callable, Collection, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Annotated

import typer
from typer import BadParameter, Option

from benchmarks.grid import in_process, service
from benchmarks.grid.case import GridCase
from benchmarks.grid.commands import time_commands
from benchmarks.grid.many_models import time_many_models
from benchmarks.grid.shapes import (
    SCALING_PAIRS,
    SHAPES,
    Measurements,
    ScalingPair,
    TableShape,
    build_scaled_shapes,
)
from benchmarks.harness import start_temporary_server
from benchmarks.markdown import format_significant, format_table
from benchmarks.options import ResultsFile
from benchmarks.result_cache import Metrics, ResultCache
from streamforest.streaming.stream import warm_up

PARTS: dict[str, Callable[[GridCase], Measurements]] = {
    "estimators": in_process.time_estimators,
    "forests": in_process.time_batch_forests,
    "river": in_process.time_river,
    "formats": service.time_formats,
    "clients": service.time_clients,
    "storage": service.time_storage,
    "commands": time_commands,
}
MODEL_COUNTS = {"1 model": 1, "20 models": 20, "200 models": 200}
QUICK_HISTORY_ROWS = 200
QUICK_HELP = """Run only text, nested events, sparse rows, regression and deferred labels, with
`auto`, two formats and two commands, on one server that is never restarted."""


def format_part(part: str, columns: Mapping[str, Metrics], pairs: list[ScalingPair]) -> str:
    """The last columns are a metric's largest growth for a tenfold larger input, and its shape."""
    columns = {name: column for name, column in columns.items() if column}
    rows = []
    for metric in dict.fromkeys(name for column in columns.values() for name in column):
        values = {name: column[metric] for name, column in columns.items() if metric in column}
        growths = [
            (values[larger] / values[smaller] * 10 / size_ratio, larger)
            for larger, smaller, size_ratio in pairs
            if larger in values and values.get(smaller)
        ]
        growth, shape = max(growths, default=(None, None))
        rows.append([metric, *map(_format_value, [*map(values.get, columns), growth]), shape])
    return format_table(part, ["ms", *columns, "growth", "at"], rows)


def _format_value(value: float | None) -> str | None:
    return None if value is None else format_significant(value, 2)


def _check_choices(option: str, values: list[str] | None, choices: Collection[str]) -> None:
    for value in values or []:
        if value not in choices:
            raise BadParameter(f"{option} takes one of {list(choices)}, got {value!r}.")


def main(
    results: ResultsFile,
    part: Annotated[list[str] | None, Option(help=", ".join([*PARTS, "models"]))] = None,
    shape: Annotated[list[str] | None, Option(help="; ".join(SHAPES))] = None,
    quick: Annotated[bool, Option(help=QUICK_HELP)] = False,
    quick_rows: Annotated[int, Option(min=50, help="--quick runs this many and 10 times.")] = 200,
) -> None:
    shapes, pairs, parts = SHAPES, SCALING_PAIRS, [*PARTS, "models"]
    _check_choices("--part", part, parts)
    if quick:
        base = TableShape(quick_rows, history_rows=QUICK_HISTORY_ROWS, min_timed_rows=0)
        shapes, pairs = build_scaled_shapes(base)
        parts = [name for name in PARTS if name != "forests"]
    _check_choices("--shape", shape, shapes)
    cache = ResultCache(results)
    warm_up()
    gc.freeze()  # or a full garbage collection would inflate a random cell
    with start_temporary_server() if quick else nullcontext() as server:

        def measure_column(part_name: str, column: str) -> Metrics:
            if part_name == "models":
                return dict(time_many_models(MODEL_COUNTS[column]))
            return dict(PARTS[part_name](GridCase(shapes[column], quick, server)))

        for name in part or parts:
            columns = {}
            for column in MODEL_COUNTS if name == "models" else shape or shapes:
                key = f"{'quick ' if quick else ''}{name}, {column}"
                columns[column] = cache.get_or_measure(key, partial(measure_column, name, column))
            print(format_part(name, columns, pairs), end="\n\n", flush=True)


if __name__ == "__main__":
    typer.run(main)
