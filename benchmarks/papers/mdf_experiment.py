"""The measurements behind the Mondrian deep forest's claims, on one dataset."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.measurement import ResourceUsage
from benchmarks.papers.splits import LabeledFrame, TrainTestSplit, load_split
from benchmarks.result_cache import Metrics, ResultCache
from streamforest import (
    DeepForestClassifier,
    MondrianDeepForestClassifier,
    MondrianForestClassifier,
)
from streamforest.models.warmup import warm_up

MODELS: dict[str, tuple[type, dict[str, Any]]] = {
    "mondrian": (MondrianForestClassifier, {"preset": "paper"}),
    "mdf": (MondrianDeepForestClassifier, {"preset": "paper"}),
    "gcforest": (
        DeepForestClassifier,
        {"forests": ("best", "completely_random") * 3, "n_estimators": 20, "answer": "mean"},
    ),
    "default mdf": (MondrianDeepForestClassifier, {}),
    "default gcforest": (DeepForestClassifier, {}),
}

MAX_TREES_PER_PART = 125
FIRST_BATCH_FRACTION, LATER_BATCHES = 0.2, 80
TIMED_BATCHES = (0, 40, 80)
WARM_UP_ROWS = 150


@dataclass
class MDFExperiment:
    name: str
    data_dir: Path
    cache: ResultCache
    n_seeds: int
    n_threads: int

    @cached_property
    def split(self) -> TrainTestSplit:
        if self.name == "dna60":
            dna = load_split("dna", self.data_dir)
            return TrainTestSplit(*(LabeledFrame(X[:, 60:120], y) for X, y in dna))
        n_train = 15_000 if self.name == "letter" else None
        return load_split(self.name, self.data_dir, n_train=n_train)

    def score_forest(self, n_trees: int, noisy: bool = False) -> float:
        """Trees are independent, so a forest too large for memory is the mean of smaller ones."""
        n_parts = -(-n_trees // MAX_TREES_PER_PART)

        def measure(seed: int) -> Metrics:
            train, test = add_noise_features(self.split, seed) if noisy else self.split
            probabilities = 0.0
            for part in range(n_parts):
                forest = self._create_estimator(
                    "mondrian", seed * n_parts + part, n_estimators=n_trees // n_parts
                )
                probabilities += forest.fit(*train).predict_proba(test.features)
            predictions = forest.classes_[np.argmax(probabilities, axis=1)]
            return {"accuracy": 100 * float(np.mean(predictions == test.labels.to_numpy()))}

        return self._get_mean("mondrian", measure, trees=n_trees, noisy=noisy)["accuracy"]

    def score_batch_fit(self, model: str, noisy: bool = False, **params: Any) -> float:
        def measure(seed: int) -> Metrics:
            split = add_noise_features(self.split, seed) if noisy else self.split
            estimator = self._create_estimator(model, seed, **params).fit(*split.train)
            return {"accuracy": split.score_estimator(estimator)}

        return self._get_mean(model, measure, noisy=noisy, **params)["accuracy"]

    def measure_incremental(self, model: str, **params: Any) -> Metrics:
        """The accuracy after the last batch, and the time to learn them all."""

        def measure(seed: int) -> Metrics:
            rows, ends = self._shuffle_into_batches(seed)
            self._warm_up(model, rows)
            estimator, usage = self._create_estimator(model, seed, **params), ResourceUsage()
            with usage.track_time():
                estimator.fit(*rows.take(slice(ends[0])))
                for start, stop in pairwise(ends):
                    estimator.partial_fit(*rows.take(slice(start, stop)))
            accuracy = self.split.score_estimator(estimator)
            return {"accuracy": accuracy, "cpu_seconds": usage.cpu_seconds}

        return self._get_mean(f"incremental {model}", measure, **params)

    def estimate_refit_seconds(self, model: str) -> float:
        """Time to refit after every batch. Only TIMED_BATCHES are timed; the rest interpolated."""

        def measure(seed: int) -> Metrics:
            rows, ends = self._shuffle_into_batches(seed)
            self._warm_up(model, rows)
            seconds = []
            for batch in TIMED_BATCHES:
                usage = ResourceUsage()
                with usage.track_time():
                    self._create_estimator(model, seed).fit(*rows.take(slice(ends[batch])))
                seconds.append(usage.cpu_seconds)
            return {"cpu_seconds": np.interp(range(len(ends)), TIMED_BATCHES, seconds).sum()}

        return self._get_mean(f"refitted {model}", measure)["cpu_seconds"]

    def _shuffle_into_batches(self, seed: int) -> tuple[LabeledFrame, list[int]]:
        """Return the shuffled training rows and each batch's end index."""
        n_rows = len(self.split.train.labels)
        ends = np.linspace(FIRST_BATCH_FRACTION * n_rows, n_rows, LATER_BATCHES + 1).round()
        order = np.random.default_rng(seed).permutation(n_rows)
        return self.split.train.take(order), ends.astype(int).tolist()

    def _create_estimator(self, model: str, seed: int, **params: Any) -> Any:
        estimator, fixed_params = MODELS[model]
        return estimator(**fixed_params, **params, random_state=seed, n_jobs=self.n_threads)

    def _warm_up(self, model: str, rows: LabeledFrame) -> None:
        warm_up()
        self._create_estimator(model, 0).fit(*rows.take(slice(WARM_UP_ROWS)))

    def _get_mean(self, model: str, measure: Any, **fixed_params: Any) -> Metrics:
        parts = [f"{name} {value}" for name, value in sorted(fixed_params.items())]
        return self.cache.get_mean(", ".join([self.name, model, *parts]), self.n_seeds, measure)


def add_noise_features(split: TrainTestSplit, seed: int) -> TrainTestSplit:
    """Append a permuted copy of each feature: the same distribution, but no information."""
    rng = np.random.default_rng(seed)

    def append_noise(part: LabeledFrame) -> LabeledFrame:
        noise = rng.permuted(part.features.to_numpy(), axis=0)
        names = [f"noise {name}" for name in part.features.columns]
        features = part.features.hstack(pl.DataFrame(noise, names, orient="row"))
        return LabeledFrame(features, part.labels)

    return TrainTestSplit(*map(append_noise, split))
