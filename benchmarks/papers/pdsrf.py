"""Zhukov and Sidorov, 2016: PDSRF on CoverType, test-then-train."""

from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Annotated, Any

from typer import Option

from benchmarks.harness import evaluate_source
from benchmarks.markdown import format_table
from benchmarks.options import ResultsFile, SeedCount, ThreadCount
from benchmarks.result_cache import Metrics, ResultCache
from streamforest.streaming.stream import StreamingModel

BLOCKS, WINDOWS, NEIGHBOR_COUNTS = (300, 500), (500, 1000, 1500), (5, 10, 20)

# (block, window): (weighted with k = 5, unweighted)
PUBLISHED = {(300, 1500): (81.11, 77.67), (500, 1500): (86.49, 82.75)}
PUBLISHED_BEST = (87.42, 82.79)
PUBLISHED_ON_FIRST_BLOCKS = ("78 to 80", "74 to 75")
FIRST_ROWS = 100 * 500


@dataclass
class CoverTypeExperiment:
    cache: ResultCache
    limit: int | None
    n_seeds: int
    n_threads: int

    def measure_accuracy(self, block: int, window: int, **params: Any) -> float:
        """Accuracy in percent, with `params` overriding the paper's preset."""
        params = {"n_neighbors": 5, "weighting": "proximity", "window": window} | params

        def measure(seed: int) -> Metrics:
            preset_params = {"preset": "paper"} | params
            model = StreamingModel("pdsrf", preset_params, seed=seed, n_jobs=self.n_threads)
            evaluate_source(model, "covertype", block, self.limit)
            return {"accuracy": 100 * model.stats()["accuracy"]}

        settings = ", ".join(f"{name} {value}" for name, value in sorted(params.items()))
        key = f"pdsrf, {self.limit or 'all'} rows, block {block}, {settings}"
        return self.cache.get_mean(key, self.n_seeds, measure)["accuracy"]


def reproduce_pdsrf(
    results: ResultsFile,
    limit: Annotated[int | None, Option(min=1000, help="Use only the first rows.")] = None,
    seeds: SeedCount = 1,
    threads: ThreadCount = 2,
) -> None:
    """Zhukov and Sidorov, 2016: the grid on CoverType, and the vote weighting methods."""
    cache = ResultCache(results)
    full = CoverTypeExperiment(cache, limit, seeds, threads)
    prefix = CoverTypeExperiment(cache, min(limit or FIRST_ROWS, FIRST_ROWS), seeds, threads)
    print(_format_grid(full), _format_weightings(full), _format_first_blocks(prefix), sep="\n\n")


def _format_grid(experiment: CoverTypeExperiment) -> str:
    rows: list[list[Any]] = []
    for block, window in product(BLOCKS, WINDOWS):
        measure = partial(experiment.measure_accuracy, block, window)
        weighted = [measure(n_neighbors=k) for k in NEIGHBOR_COUNTS]
        euclidean, unweighted = measure(weighting="euclidean"), measure(weighting="none")
        published = PUBLISHED.get((block, window), (None, None))
        rows.append([f"{block}, {window:,}", *weighted, euclidean, unweighted, *published])
    best = [max(column) for column in list(zip(*rows, strict=True))[1:-2]]
    header = ["block, window", *(f"k = {k}" for k in NEIGHBOR_COUNTS), "Euclidean, k = 5"]
    header += ["unweighted", "paper, weighted", "paper, unweighted"]
    return format_table("The grid", header, [*rows, ["best", *best, *PUBLISHED_BEST]])


def _format_weightings(experiment: CoverTypeExperiment) -> str:
    """The paper omits the tree replacement rate, which determines the gain from weighting."""
    names = {"proximity": "proximity", "euclidean": "Euclidean", "awe": "AWE", "none": "unweighted"}
    rows: list[list[Any]] = []
    for rate in ({}, {"replacements": 3}, {"replacements": 1}, {"replacements": 0.3}):
        scores = [experiment.measure_accuracy(500, 1500, weighting=name, **rate) for name in names]
        rows.append([str(rate.get("replacements", "default")), *scores])
    weighted, unweighted = PUBLISHED[500, 1500]
    rows.append(["paper", weighted, None, None, unweighted])
    header = ["replacements", *names.values()]
    return format_table("Weightings: block 500, window 1,500", header, rows)


def _format_first_blocks(experiment: CoverTypeExperiment) -> str:
    neighbor_counts = range(1, 6)
    rows: list[list[Any]] = []
    for n_trees in (5, 10, 15, 20):
        measure = partial(experiment.measure_accuracy, 500, 1000, n_estimators=n_trees)
        weighted = [measure(n_neighbors=k) for k in neighbor_counts]
        rows.append([n_trees, *weighted, measure(weighting="none")])
    weighted_range, unweighted_range = PUBLISHED_ON_FIRST_BLOCKS
    rows.append(["paper", *[weighted_range] * len(neighbor_counts), unweighted_range])
    header = ["trees", *(f"k = {k}" for k in neighbor_counts), "unweighted"]
    return format_table("The first 100 blocks: block 500, window 1,000", header, rows)
