"""Klemen, 2018: gcForest and its extensions, over repeated runs."""

from statistics import fmean, stdev
from typing import Annotated, Any

from scipy.stats import wilcoxon
from typer import Option

from benchmarks.markdown import Cell, format_table
from benchmarks.measurement import ResourceUsage
from benchmarks.options import DataDirectory, ResultsFile, ThreadCount
from benchmarks.papers import splits
from benchmarks.result_cache import Metrics, ResultCache
from streamforest import DeepForestClassifier

FORESTS = ("best", "extra", "extra", "completely_random")
BASE = {"forests": FORESTS, "answer": "mean"}
VARIANTS: dict[str, dict[str, Any]] = {
    "base": BASE,
    "stacking": BASE | {"answer": "stack_last"},
    "subspace": BASE | {"forests": (*FORESTS, "subspace", "subspace")},
    "X-of-N": BASE | {"forests": (*FORESTS, "x_of_n", "x_of_n")},
    "default": {},
}
PUBLISHED = {
    "yeast": {"base": 62.26, "stacking": 62.26, "subspace": 62.50, "X-of-N": 62.97},
    "letter": {"base": 97.51, "stacking": 97.53, "subspace": 97.40},
    "adult": {"base": 85.83, "stacking": 85.83, "subspace": 86.53},
    "mnist15k": {"base": 97.74, "stacking": 97.78, "subspace": 97.73},
    "olivetti": {"base": 94.10, "stacking": 94.35, "subspace": 94.01},
}
IMAGE_SHAPES = {"mnist15k": (28, 28), "olivetti": (64, 64)}
MIN_WILCOXON_PAIRS = 6  # with fewer pairs, p cannot fall below 0.05


def reproduce_klemen(
    results: ResultsFile,
    data: DataDirectory,
    sets: Annotated[
        str, Option(help="Comma-separated DATASET:RUNS pairs.")
    ] = "yeast:60,letter:6,adult:2,mnist15k:1,olivetti:6",
    variants: Annotated[str, Option(help="Comma-separated variants.")] = ",".join(VARIANTS),
    threads: ThreadCount = 2,
) -> None:
    """Klemen, 2018: gcForest with stacking, random subspace forests and X-of-N forests."""
    cache, rows, requested = ResultCache(results), [], variants.split(",")

    def get_runs(name: str, variant: str, n_runs: int) -> list[Metrics]:
        def measure(seed: int) -> Metrics:
            split, usage = splits.load_split(name, data, seed), ResourceUsage()
            params = VARIANTS[variant] | {"shape": IMAGE_SHAPES.get(name), "n_jobs": threads}
            with usage.track_time():
                model = DeepForestClassifier(random_state=seed, **params).fit(*split.train)
                accuracy = split.score_estimator(model)
            return {"accuracy": accuracy, "cpu_seconds": usage.cpu_seconds}

        return cache.get_runs(f"klemen, {name}, {variant}", n_runs, measure)

    for name, _, count in (spec.partition(":") for spec in sets.split(",")):
        n_runs = int(count or 1)
        base = get_runs(name, "base", n_runs) if "base" in requested else []
        for variant in (item for item in [*PUBLISHED[name], "default"] if item in requested):
            summary = _summarize_runs(get_runs(name, variant, n_runs), base)
            rows.append([name, variant, n_runs, PUBLISHED[name].get(variant), *summary])
    header = ["set", "variant", "runs", "published", "ours", "deviation", "p", "CPU s"]
    print(format_table("Accuracy (%), and Wilcoxon's p against the base", header, rows))


def _summarize_runs(runs: list[Metrics], base: list[Metrics]) -> list[Cell]:
    accuracies, base_accuracies = ([run["accuracy"] for run in item] for item in (runs, base))
    is_testable = len(base) >= MIN_WILCOXON_PAIRS and accuracies != base_accuracies
    return [
        fmean(accuracies),
        stdev(accuracies) if len(runs) > 1 else None,
        float(wilcoxon(accuracies, base_accuracies).pvalue) if is_testable else None,
        round(fmean(run["cpu_seconds"] for run in runs)),
    ]
