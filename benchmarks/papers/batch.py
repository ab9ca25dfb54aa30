"""The batch forests compared with scikit-learn's and DF21, on the same arrays and threads."""

import json
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from statistics import stdev
from typing import Annotated, Any

import numpy as np
from sklearn import ensemble
from typer import Option

import streamforest
from benchmarks.markdown import format_table
from benchmarks.measurement import ResourceUsage
from benchmarks.options import DataDirectory, DatasetNames, ResultsFile, SeedCount, ThreadCount
from benchmarks.papers import splits
from benchmarks.result_cache import Metrics, ResultCache, average_metrics

WARM_UP_ROWS = 200
FORESTS = {
    "scikit-learn's random forest": partial(ensemble.RandomForestClassifier, n_estimators=120),
    "our random forest": partial(streamforest.RandomForestClassifier, n_estimators=120),
    "scikit-learn's extra trees": partial(ensemble.ExtraTreesClassifier, n_estimators=120),
    "our extra trees": partial(
        streamforest.RandomForestClassifier, n_estimators=120, tree_type="extra"
    ),
}
DEEP_FORESTS = {
    "our gcForest": streamforest.DeepForestClassifier,
    "our MDF": streamforest.MondrianDeepForestClassifier,
}
FOREST_SEED_FACTOR = 3  # plain forests get more seeds: they are fast and have higher variance
REFERENCES = {
    "our random forest": "scikit-learn's random forest",
    "our extra trees": "scikit-learn's extra trees",
    "our gcForest": "DF21",
}


def compare_batch_forests(
    results: ResultsFile,
    data: DataDirectory,
    sets: DatasetNames = "dna,satimage,letter,usps",
    seeds: SeedCount = 10,
    threads: ThreadCount = 2,
    df21: Annotated[
        Path | None, Option(help="A Python with deep-forest-py310 installed. DF21 runs once.")
    ] = None,
) -> None:
    """Accuracy and fit-plus-predict time, compared with scikit-learn's forests and DF21."""
    cache, rows = ResultCache(results), []
    for name in sets.split(","):
        arrays = _to_arrays(splits.load_split(name, data))
        measured = {}
        for model, factory in (FORESTS | DEEP_FORESTS).items():
            n_seeds = FOREST_SEED_FACTOR * seeds if model in FORESTS else seeds
            measure = partial(_measure_model, factory, arrays, threads)
            measured[model] = cache.get_runs(f"batch, {name}, {model}", n_seeds, measure)
        if df21:
            run = partial(_measure_df21, df21, arrays, threads)
            measured["DF21"] = cache.get_runs(f"batch, {name}, DF21", 1, run)
        for model, runs in measured.items():
            metrics, reference = average_metrics(runs), measured.get(REFERENCES.get(model, ""))
            deviation = stdev(run["accuracy"] for run in runs) if len(runs) > 1 else None
            ratio = reference and average_metrics(reference)["seconds"] / metrics["seconds"]
            accuracy, *times = metrics.values()
            rows.append([name, model, accuracy, deviation, *times, ratio])
    header = ["set", "model", "accuracy (%)", "deviation", "s", "CPU s", "times its peer's speed"]
    print(format_table("Fit and predict", header, rows))


def _to_arrays(split: splits.TrainTestSplit) -> list[Any]:
    train, test = (part.features.to_numpy(order="c").astype(np.float32) for part in split)
    labels = np.concatenate([part.labels.to_numpy() for part in split])
    class_indices = np.unique(labels, return_inverse=True)[1]
    return [train, class_indices[: len(train)], test, class_indices[len(train) :]]


def _measure_model(factory: Any, arrays: list[Any], threads: int, seed: int) -> Metrics:
    train, labels, test, test_labels = arrays
    model, usage = factory(random_state=seed, n_jobs=threads), ResourceUsage()
    model.fit(train[:WARM_UP_ROWS], labels[:WARM_UP_ROWS]).predict(test[:WARM_UP_ROWS])
    with usage.track_time():
        accuracy = 100 * float(np.mean(model.fit(train, labels).predict(test) == test_labels))
    return {"accuracy": accuracy, "seconds": usage.seconds, "cpu_seconds": usage.cpu_seconds}


def _measure_df21(python: Path, arrays: list[Any], threads: int, seed: int) -> Metrics:
    with tempfile.TemporaryDirectory() as temporary_dir:
        np.savez(path := Path(temporary_dir, "arrays.npz"), *arrays)
        command = [python, "-I", Path(__file__).with_name("df21.py"), path, str(seed), str(threads)]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
