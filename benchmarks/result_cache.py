"""An append-only file of measurements, so that a long benchmark can resume."""

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean

type Metrics = dict[str, float]


class ResultCache:
    """Runs are keyed by name only, so use a new file after changing the code."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.touch()
        records = map(json.loads, path.read_text("utf-8").splitlines())
        self.entries: dict[str, Metrics] = {record["run"]: record["metrics"] for record in records}

    def get_or_measure(self, key: str, measure: Callable[[], Metrics]) -> Metrics:
        if key not in self.entries:
            print(key, file=sys.stderr)
            self.entries[key] = measure()
            with self.path.open("a", encoding="utf-8") as file:
                file.write(json.dumps({"run": key, "metrics": self.entries[key]}) + "\n")
        return self.entries[key]

    def get_runs(self, key: str, n_seeds: int, measure: Callable[[int], Metrics]) -> list[Metrics]:
        seeds = range(n_seeds)
        return [self.get_or_measure(f"{key}, seed {s}", partial(measure, s)) for s in seeds]

    def get_mean(self, key: str, n_seeds: int, measure: Callable[[int], Metrics]) -> Metrics:
        return average_metrics(self.get_runs(key, n_seeds, measure))


def average_metrics(runs: list[Metrics]) -> Metrics:
    return {name: fmean(run[name] for run in runs) for name in runs[0]}
