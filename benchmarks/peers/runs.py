"""A run's configuration and output, and the results file."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.measurement import ResourceUsage
from streamforest.models.numerics.arrays import Float64Array

WARM_UP_ROWS = 1000

type RunRecord = dict[str, Any]


class PeerOutput(NamedTuple):
    predictions: Float64Array  # per row, a value or each class's votes; zeros if there is none
    usage: ResourceUsage
    versions: dict[str, str]


@dataclass(frozen=True)
class BenchmarkRun:
    """Each block is predicted in full. Then all rows but the newest `delay` are learned."""

    stream: str
    block: int
    delay: int
    limit: int | None
    contender: str
    seed: int
    threads: int

    @classmethod
    def from_record(cls, result: RunRecord) -> BenchmarkRun:
        return cls(**{field.name: result[field.name] for field in fields(cls)})


def read_results(files: Iterable[Path]) -> dict[BenchmarkRun, RunRecord]:
    """Return the latest result of each run."""
    lines = [line for file in files for line in file.read_text("utf-8").splitlines()]
    return {BenchmarkRun.from_record(result): result for result in map(json.loads, lines)}


def append_result(file: Path, run: BenchmarkRun, measured: RunRecord) -> None:
    with file.open("a", encoding="utf-8") as results:
        results.write(json.dumps(asdict(run) | measured) + "\n")
