"""He, Pang and Jiang, 2020: checks each claim made for the Mondrian deep forest."""

from typing import Any

from benchmarks.markdown import Cell, format_table
from benchmarks.options import DataDirectory, DatasetNames, ResultsFile, SeedCount, ThreadCount
from benchmarks.papers.mdf_experiment import MDFExperiment
from benchmarks.result_cache import ResultCache

PUBLISHED_DNA_WITH_ALPHA_5 = 92.53
TOLERANCE_POINTS = 1.5  # our reading of the paper's "close to" and "a little less"


def reproduce_mdf(
    results: ResultsFile,
    data: DataDirectory,
    sets: DatasetNames = "usps,satimage,letter,dna,dna60",
    seeds: SeedCount = 1,
    threads: ThreadCount = 1,
) -> None:
    """He, Pang and Jiang, 2020: each claim for the Mondrian deep forest. It takes up to 7 GB."""
    cache = ResultCache(results)
    experiments = [MDFExperiment(name, data, cache, seeds, threads) for name in sets.split(",")]
    print(format_report(experiments))


def format_report(experiments: list[MDFExperiment]) -> str:
    accuracies = {experiment.name: _measure_accuracies(experiment) for experiment in experiments}
    times = {experiment.name: _measure_times(experiment) for experiment in experiments}
    claims = {name: _check_claims(name, accuracies[name], times[name]) for name in accuracies}
    tables = {"Accuracy (%)": accuracies, "CPU seconds for 81 batches": times, "Claims": claims}
    return "\n\n".join(_format_by_dataset(title, columns) for title, columns in tables.items())


def _measure_accuracies(experiment: MDFExperiment) -> dict[str, Any]:
    is_dna = experiment.name == "dna"
    no_reserve = experiment.measure_incremental("mdf", reserve_layers=0)
    return {
        "Mondrian forest, 120 trees": experiment.score_forest(120),
        "Mondrian forest, 2,000 trees": experiment.score_forest(2000),
        "MDF": experiment.score_batch_fit("mdf"),
        "MDF, alpha 1": experiment.score_batch_fit("mdf", alpha=1),
        "MDF, alpha 5": experiment.score_batch_fit("mdf", alpha=5) if is_dna else None,
        "MDF, alpha 5, published": PUBLISHED_DNA_WITH_ALPHA_5 if is_dna else None,
        "gcForest": experiment.score_batch_fit("gcforest"),
        "Mondrian forest, 120 trees, with noise": experiment.score_forest(120, noisy=True),
        "MDF, with noise": experiment.score_batch_fit("mdf", noisy=True),
        "incremental MDF": experiment.measure_incremental("mdf")["accuracy"],
        "incremental MDF, no reserve": no_reserve["accuracy"],
        "default MDF": experiment.score_batch_fit("default mdf"),
        "default MDF, with noise": experiment.score_batch_fit("default mdf", noisy=True),
        "default MDF, incremental": experiment.measure_incremental("default mdf")["accuracy"],
    }


def _measure_times(experiment: MDFExperiment) -> dict[str, Any]:
    times = {}
    for prefix in ("", "default "):
        incremental = experiment.measure_incremental(f"{prefix}mdf")["cpu_seconds"]
        refitting = experiment.estimate_refit_seconds(f"{prefix}gcforest")
        times[f"{prefix}MDF, incremental"] = incremental
        times[f"{prefix}gcForest, refitted"] = refitting
        times[f"{prefix}ratio"] = refitting / incremental
    return times


def _check_claims(name: str, accuracy: dict[str, Any], times: dict[str, Any]) -> dict[str, Any]:
    def check_gain(model: str, other: str, min_gain: float = 0) -> str:
        gain = accuracy[model] - accuracy[other]
        return _format_verdict(gain > min_gain, f"{gain:+.1f}")

    def compute_noise_loss(model: str) -> float:
        return accuracy[model] - accuracy[f"{model}, with noise"]

    mdf_loss, forest_loss = map(compute_noise_loss, ["MDF", "Mondrian forest, 120 trees"])
    return {
        "beats 120 Mondrian trees": check_gain("MDF", "Mondrian forest, 120 trees"),
        "beats 2,000 Mondrian trees": check_gain("MDF", "Mondrian forest, 2,000 trees"),
        "is close to gcForest": check_gain("MDF", "gcForest", -TOLERANCE_POINTS),
        "alpha = D / D' beats 1 (not claimed for dna60)": check_gain("MDF", "MDF, alpha 1"),
        "reaches 92.53 with alpha 5": (
            check_gain("MDF, alpha 5", "MDF, alpha 5, published") if name == "dna" else None
        ),
        "loses less to noise than 120 trees": _format_verdict(
            mdf_loss < forest_loss, f"{mdf_loss:.1f} against {forest_loss:.1f}"
        ),
        "reserve layers help (not claimed for dna)": check_gain(
            "incremental MDF", "incremental MDF, no reserve"
        ),
        "incremental is close to batch": check_gain("incremental MDF", "MDF", -TOLERANCE_POINTS),
        "takes a tenth of refitting's time": _format_verdict(
            times["ratio"] >= 10, f"{times['ratio']:.1f}x"
        ),
    }


def _format_verdict(holds: bool, evidence: str) -> str:
    return f"{'yes' if holds else '**no**'}, {evidence}"


def _format_by_dataset(title: str, columns: dict[str, dict[str, Cell]]) -> str:
    titles = next(iter(columns.values()))
    rows = [[row, *(column[row] for column in columns.values())] for row in titles]
    return format_table(title, ["", *columns], rows)
