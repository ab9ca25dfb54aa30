"""Run with `python -m benchmarks.peers --help`."""

import os
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from benchmarks.peers import contenders as registry
from benchmarks.peers.runs import BenchmarkRun, append_result, read_results
from benchmarks.peers.streams import STREAM_GROUPS, SYNTHETIC, locate_stream, parse_stream_spec
from benchmarks.peers.summaries import select_by_metric, summarize_results
from benchmarks.peers.tables import format_report
from streamforest.errors import InvalidInputError, StreamForestError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

THREAD_VARIABLES = ["POLARS_MAX_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"]
STREAMS_HELP = f"""Comma-separated: covertype, {", ".join(SYNTHETIC)}, the name of a
Parquet file under --data, or the groups {", ".join(STREAM_GROUPS)}. NAME:ROWS sets the block,
which is otherwise 500 for covertype and 100 for the rest."""
CONTENDERS_HELP = f"""Comma-separated: a kind, with optional parameters (mdf:memory_mb=64),
{", ".join(registry.PEERS)}, or the groups {", ".join(registry.GROUPS)}."""


@app.command("run")
def run_benchmarks(
    results: Annotated[Path, typer.Argument(help="A JSON Lines file. Runs in it are skipped.")],
    streams: Annotated[str, Option(help=STREAMS_HELP)] = "synthetic",
    contenders: Annotated[str, Option(help=CONTENDERS_HELP)] = "ours,peers",
    data: Annotated[Path | None, Option(help="A directory of Parquet files, target last.")] = None,
    limit: Annotated[int | None, Option(min=1, help="Use only the first rows.")] = None,
    delay: Annotated[int, Option(min=0, help="The label delay, in rows.")] = 0,
    seeds: Annotated[int, Option(min=1, help="Runs of each streamforest kind.")] = 3,
    peer_seeds: Annotated[int, Option(min=1, help="Runs of each peer.")] = 1,
    threads: Annotated[int, Option(min=1, help="For the contenders that can use them.")] = 2,
    moa_jar: Annotated[Path | None, Option(exists=True, help="Needed for MOA, with a JDK.")] = None,
    timed: Annotated[bool, Option(help="Record time and memory usage.")] = True,
) -> None:
    """Run each contender on each stream that it supports, in a fresh process, and print tables."""
    names = _expand_groups(contenders, registry.GROUPS)
    if moa_jar is None and set(names) & set(registry.GROUPS["moa"]):
        raise InvalidInputError("MOA requires --moa-jar. The capymoa wheel contains a moa.jar.")
    results.touch()
    records = read_results([results])
    completed = {run for run, record in records.items() if record["cost"] or not timed}
    os.environ |= dict.fromkeys(THREAD_VARIABLES, str(threads))
    _run_in_new_process(registry.prepare_contenders, names)
    with tempfile.TemporaryDirectory() as temporary_dir:
        stream_specs = list(map(parse_stream_spec, _expand_groups(streams, STREAM_GROUPS)))
        paths = {name: locate_stream(name, data, Path(temporary_dir)) for name, _ in stream_specs}
        for (stream, block), name in product(stream_specs, names):
            if not registry.supports_stream(name, paths[stream]):
                continue
            for seed in range(peer_seeds if name in registry.PEERS else seeds):
                run = BenchmarkRun(stream, block, delay, limit, name, seed, threads)
                if run not in completed:
                    print(f"{stream}:{block}, {name}, seed {seed}", file=sys.stderr)
                    result = _run_in_new_process(registry.measure_run, run, paths[stream], moa_jar)
                    append_result(results, run, result if timed else result | {"cost": None})
    print_report([results])


@app.command("report")
def print_report(
    results: Annotated[list[Path], typer.Argument(exists=True, help="Later files override.")],
    plot: Annotated[Path | None, Option(help="Also save a plot, as PNG or SVG.")] = None,
) -> None:
    """Print Markdown tables of the results."""
    summaries = summarize_results(read_results(results))
    print(format_report(summaries))
    if plot:
        from benchmarks.peers.plot import save_plot

        save_plot(select_by_metric(summaries, "accuracy"), plot)


def _run_in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """The process is forked from a fork server that has only imported the libraries."""
    context = get_context("forkserver")
    context.set_forkserver_preload([registry.__name__])
    with ProcessPoolExecutor(1, context) as executor:
        return executor.submit(function, *arguments).result()


def _expand_groups(names: str, groups: dict[str, list[str]]) -> list[str]:
    members = (member for name in names.split(",") for member in groups.get(name, [name]))
    return list(dict.fromkeys(members))


if __name__ == "__main__":
    try:
        app()
    except StreamForestError as error:
        sys.exit(f"Error: {error}")
