"""Results averaged over seeds."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from benchmarks.peers.contenders import PEERS
from benchmarks.peers.runs import BenchmarkRun, RunRecord
from benchmarks.result_cache import average_metrics


class BenchmarkTask(NamedTuple):
    """Runs of one task saw the same rows with the same label delay."""

    stream: str
    block: int
    delay: int
    limit: int | None

    def __str__(self) -> str:
        delay = f", delay {self.delay:,}" if self.delay else ""
        limit = f", first {self.limit:,}" if self.limit else ""
        return f"{self.stream}, block {self.block:,}{delay}{limit}"


@dataclass
class ContenderSummary:
    """The runs of one contender on one task."""

    results: list[RunRecord]

    @property
    def is_peer(self) -> bool:
        return self.results[0]["contender"] in PEERS

    def has_metric(self, metric: str) -> bool:
        return all(result.get(metric) is not None for result in self.results)

    def get_mean(self, metric: str) -> float:
        """Each seed counts once, even if it ran with several thread counts."""
        return fmean({result["seed"]: result[metric] for result in self.results}.values())

    def get_usage_by_threads(self) -> dict[int, dict[str, float]]:
        """The mean resource usage of the timed runs."""
        usages = defaultdict(list)
        for result in self.results:
            if result["cost"]:
                usages[result["threads"]].append(result["cost"])
        return {threads: average_metrics(runs) for threads, runs in sorted(usages.items())}

    def get_cpu_seconds(self) -> float | None:
        """The CPU time at the contender's lowest thread count."""
        return next((usage["cpu_seconds"] for usage in self.get_usage_by_threads().values()), None)

    def get_best_speed(self) -> float | None:
        """Rows per second, at the contender's fastest thread count."""
        usages = self.get_usage_by_threads().values()
        return max((self.get_mean("rows") / usage["seconds"] for usage in usages), default=None)


type Summaries = dict[BenchmarkTask, dict[str, ContenderSummary]]


def summarize_results(results: Mapping[BenchmarkRun, RunRecord]) -> Summaries:
    summaries: Summaries = {}
    for run, result in results.items():
        if result.get("accuracy", result.get("rmse")) is not None:
            task = BenchmarkTask(run.stream, run.block, run.delay, run.limit)
            entries = summaries.setdefault(task, {})
            entries.setdefault(run.contender, ContenderSummary([])).results.append(result)
    return summaries


def select_by_metric(summaries: Summaries, metric: str) -> Summaries:
    """Keep the runs that have a value for `metric`, such as "rmse" for regression."""
    selected = {
        task: {name: entry for name, entry in entries.items() if entry.has_metric(metric)}
        for task, entries in summaries.items()
    }
    return {task: entries for task, entries in selected.items() if entries}


def list_contenders(summaries: Summaries) -> list[str]:
    """Streamforest's kinds first, then the peers."""
    names = {name for entries in summaries.values() for name in entries}
    return sorted(names - set(PEERS)) + [name for name in PEERS if name in names]
