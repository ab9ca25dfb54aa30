"""In-process throughput beside the peers, in one run: python -m benchmarks.throughput"""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import polars as pl
import typer
from scipy.sparse import csr_array
from typer import Option

import streamforest
from benchmarks import one_row
from benchmarks.grid.shapes import SHAPES, TARGET
from benchmarks.markdown import format_significant, format_table
from benchmarks.measurement import ResourceUsage
from benchmarks.options import ThreadCount
from benchmarks.peers.block_learner import BlockLearner, LearnerFactory, run_learner
from benchmarks.peers.contenders import measure_run
from benchmarks.peers.runs import BenchmarkRun
from benchmarks.peers.streams import (
    STREAM_GROUPS,
    Stream,
    index_values,
    locate_stream,
    parse_stream_spec,
    read_stream,
)
from benchmarks.peers.vowpal_wabbit import VowpalWabbitLearner, create_sparse_line_builder
from streamforest.errors import InvalidInputError, StreamForestError
from streamforest.models.numerics.arrays import Float64Array
from streamforest.streaming.stream import warm_up


@dataclass(frozen=True)
class ThroughputOptions:
    data: Path | None
    threads: int
    frames: Literal["pandas", "polars"]
    table_limit: int | None
    one_row_limit: int
    sparse_rows: int
    arf_limit: int | None
    arf_regressor_limit: int | None

    def locate_stream(self, name: str) -> Path:
        return locate_stream(name, self.data, Path())

    def create_run(self, stream: str, contender: str, limit: int | None = None) -> BenchmarkRun:
        return BenchmarkRun(*parse_stream_spec(stream), 0, limit, contender, 0, self.threads)

    def convert_frame(self, table: pl.DataFrame) -> Any:
        return table.to_pandas() if self.frames == "pandas" else table


class Timing(NamedTuple):
    n_rows: int
    usage: ResourceUsage

    @property
    def rate(self) -> float:
        return self.n_rows / self.usage.seconds

    @property
    def cpu_rate(self) -> float:
        return self.n_rows / self.usage.cpu_seconds


class Comparison(NamedTuple):
    workload: str
    timing: Timing
    peer: str
    peer_timing: Timing


class EstimatorLearner(BlockLearner):
    """`auto` through its scikit-learn interface, on raw features with no declared columns."""

    package = "streamforest"

    def __init__(self, stream: Stream, run: BenchmarkRun) -> None:
        super().__init__(stream)
        params = {"random_state": run.seed, "n_jobs": run.threads}
        if stream.task == "regression":
            self.estimator = streamforest.StreamForestRegressor(**params)
        else:
            self.estimator = streamforest.StreamForestClassifier(**params)

    def predict(self, rows: slice, output: Float64Array) -> None:
        with self.usage.track_time():
            features = self.stream.features[rows]
            if self.stream.task == "regression":
                output[:, 0] = self.estimator.predict(features)
            else:
                output[:, self.estimator.classes_] = self.estimator.predict_proba(features)

    def learn(self, rows: slice) -> None:
        with self.usage.track_time():
            self.estimator.partial_fit(self.stream.features[rows], self.stream.targets[rows])


def compare_covertype(options: ThroughputOptions) -> Iterator[Comparison]:
    peer_timing = _time_contender(options, "covertype", "river-arf", options.arf_limit)
    for kind in ("auto", "pdsrf"):
        timing = _time_contender(options, "covertype", kind, None)
        yield Comparison(f"`{kind}`, covertype", timing, "ARFClassifier", peer_timing)


def compare_one_row(options: ThroughputOptions) -> Iterator[Comparison]:
    samples = one_row.read_samples(options.locate_stream("covertype"), options.one_row_limit)
    timing, peer_timing = (
        Timing(len(samples), score.usage) for score in one_row.score_with_arf("auto", samples)
    )
    yield Comparison("`auto`, covertype, one row at a time", timing, "ARFClassifier", peer_timing)


def compare_business(options: ThroughputOptions) -> Iterator[Comparison]:
    for name in STREAM_GROUPS["business"]:
        peer_timing = _time_contender(options, name, "vowpal-wabbit", options.table_limit)
        yield Comparison(
            f"`auto`, {name}", _time_table(options, name), "Vowpal Wabbit", peer_timing
        )


def compare_sparse(options: ThroughputOptions) -> Iterator[Comparison]:
    shape = replace(SHAPES["sparse"], n_rows=options.sparse_rows, min_timed_rows=0)
    (table,) = shape.generate_tables().batches
    targets = index_values(table.drop_in_place(TARGET)).to_numpy()
    inputs = {"SciPy matrix": csr_array(table.to_numpy()), "frame": options.convert_frame(table)}
    create_peer = partial(VowpalWabbitLearner, create_line_builder=create_sparse_line_builder)
    for name, features in inputs.items():
        timing, peer_timing = (
            _time_learner(options, create_learner, Stream(features, targets))
            for create_learner in (EstimatorLearner, create_peer)
        )
        workload = f"`auto`, {table.width:,} sparse columns, {name}"
        yield Comparison(workload, timing, "Vowpal Wabbit", peer_timing)


def compare_regression(options: ThroughputOptions) -> Iterator[Comparison]:
    peer_limit = options.arf_regressor_limit or options.table_limit
    for name in STREAM_GROUPS["regression"]:
        peer_timing = _time_contender(options, name, "river-arf", peer_limit)
        yield Comparison(f"`auto`, {name}", _time_table(options, name), "ARFRegressor", peer_timing)


WORKLOADS: dict[str, Callable[[ThroughputOptions], Iterator[Comparison]]] = {
    "covertype": compare_covertype,
    "one-row": compare_one_row,
    "business": compare_business,
    "sparse": compare_sparse,
    "regression": compare_regression,
}


def _time_contender(
    options: ThroughputOptions, stream: str, contender: str, limit: int | None
) -> Timing:
    run = options.create_run(stream, contender, limit)
    result = measure_run(run, options.locate_stream(stream))
    return Timing(result["rows"], ResourceUsage(**result["cost"]))


def _time_table(options: ThroughputOptions, name: str) -> Timing:
    stream = read_stream(options.locate_stream(name), options.table_limit)
    features = options.convert_frame(stream.features)
    return _time_learner(options, EstimatorLearner, Stream(features, stream.targets))


def _time_learner(
    options: ThroughputOptions, create_learner: LearnerFactory, stream: Stream
) -> Timing:
    output = run_learner(create_learner, stream, options.create_run("table", "learner"))
    return Timing(len(stream.targets), output.usage)


def format_comparisons(comparisons: list[Comparison]) -> str:
    rows = []
    for workload, timing, peer, peer_timing in comparisons:
        if peer_timing.n_rows < timing.n_rows:
            peer += f", rate from the first {peer_timing.n_rows:,} rows"
        ratios = timing.rate / peer_timing.rate, timing.cpu_rate / peer_timing.cpu_rate
        cells = [*_format_timing(timing), peer, *_format_timing(peer_timing)]
        rows.append([workload, *cells, *(format_significant(ratio, 3) for ratio in ratios)])
    columns = ["rows", "rows/s", "CPU s"]
    header = ["workload", *columns, "peer", *columns, "speedup, wall-clock", "speedup, CPU"]
    return format_table("Throughput, test-then-train", header, rows)


def _format_timing(timing: Timing) -> list[str]:
    return [f"{timing.n_rows:,}", f"{timing.rate:,.0f}", f"{timing.usage.cpu_seconds:,.2f}"]


def main(
    data: Annotated[
        Path | None, Option(help="A directory of Parquet files, for business and regression.")
    ] = None,
    workloads: Annotated[str, Option(help="Comma-separated names.")] = ",".join(WORKLOADS),
    threads: ThreadCount = 2,
    frames: Annotated[Literal["pandas", "polars"], Option(help="The frame library.")] = "pandas",
    table_limit: Annotated[
        int | None, Option(min=1, help="Use the first rows of business and regression tables.")
    ] = None,
    one_row_limit: Annotated[int, Option(min=1, help="The rows of one-row.")] = 50_000,
    sparse_rows: Annotated[int, Option(min=1, help="The rows of sparse.")] = 5000,
    arf_limit: Annotated[
        int | None, Option(min=1, help="Time ARFClassifier on the first rows of covertype.")
    ] = None,
    arf_regressor_limit: Annotated[
        int | None, Option(min=1, help="Time ARFRegressor on the first rows of each table.")
    ] = None,
) -> None:
    """Time each workload directly before or after its peer, each after a warm-up."""
    options = ThroughputOptions(
        data,
        threads,
        frames,
        table_limit,
        one_row_limit,
        sparse_rows,
        arf_limit,
        arf_regressor_limit,
    )
    names = workloads.split(",")
    for name in names:  # fail before any measurement
        if name not in WORKLOADS:
            raise InvalidInputError(f"--workloads takes {', '.join(WORKLOADS)}, got {name!r}.")
        for stream in STREAM_GROUPS.get(name, []):
            options.locate_stream(stream)
    warm_up()
    comparisons = []
    try:
        for name in names:
            for comparison in WORKLOADS[name](options):
                print(comparison.workload, file=sys.stderr)
                comparisons.append(comparison)
    finally:  # an interrupted run keeps its results
        print(format_comparisons(comparisons))


if __name__ == "__main__":
    try:
        typer.run(main)
    except StreamForestError as error:
        sys.exit(f"Error: {error}")
