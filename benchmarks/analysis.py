"""Random forest diagnostics and explanations, compared with scikit-learn where possible."""

from functools import partial
from itertools import product
from pathlib import Path
from statistics import mean, median

import numpy as np
import polars as pl
import typer
from sklearn import ensemble, impute, inspection

from benchmarks.markdown import format_table
from benchmarks.measurement import measure_seconds
from benchmarks.options import DataDirectory, SeedCount
from streamforest import PDSRFClassifier, RandomForestClassifier
from streamforest.streaming.stream import StreamingModel

SMALL_DATASETS = ("iris", "wine", "sonar", "ionosphere", "vehicle", "segment")
MISSING_FRACTION = 0.2

app = typer.Typer()


@app.command("errors")
def compare_oob_error(data: DataDirectory, seeds: SeedCount = 5) -> None:
    """Out-of-bag error, in percent."""
    forests = [RandomForestClassifier, partial(ensemble.RandomForestClassifier, oob_score=True)]
    rows = []
    for name in SMALL_DATASETS:
        X, y = _load_arrays(data, name)
        errors = []
        for n_trees, forest in product((100, 1000), forests):
            fits = (forest(n_estimators=n_trees, random_state=s).fit(X, y) for s in range(seeds))
            errors.append(mean(100 - 100 * fit.oob_score_ for fit in fits))
        rows.append([name, *errors])
    header = ["set", "100 trees", "scikit-learn", "1,000 trees", "scikit-learn"]
    print(format_table("Out-of-bag error", header, rows))


@app.command("imputation")
def compare_imputation(data: DataDirectory) -> None:
    """Mean absolute error, in standard deviations, on masked values of a 25% test split."""
    rows = []
    for name in SMALL_DATASETS:
        X, y = _load_arrays(data, name)
        rng, X = np.random.default_rng(0), X[:, X.std(axis=0) > 0]
        X, is_train = (X - X.mean(axis=0)) / X.std(axis=0), rng.random(len(X)) < 0.75
        X_test, X_train = X[~is_train], X[is_train]
        is_missing = rng.random(X_test.shape) < MISSING_FRACTION
        imputers = [
            RandomForestClassifier(random_state=0).fit(X_train, y[is_train]).impute,
            PDSRFClassifier(random_state=0).fit(X_train, y[is_train]).impute,
            impute.KNNImputer().fit(X_train).transform,
            impute.SimpleImputer(strategy="median").fit(X_train).transform,
        ]
        X_missing = np.where(is_missing, np.nan, X_test)
        errors = [np.abs(imputer(X_missing) - X_test)[is_missing].mean() for imputer in imputers]
        rows.append([name, *errors])
    header = ["set", "random forest", "pdsrf", "KNNImputer", "median"]
    print(format_table("Imputation", header, rows))


@app.command("speed")
def measure_speed(data: DataDirectory) -> None:
    """Seconds per diagnostic of a 100-tree forest, and milliseconds per explanation."""
    _time_diagnostics(*_load_arrays(data, "iris"))  # JIT warm-up
    rows = [[name, *_time_diagnostics(*_load_arrays(data, name))] for name in ("segment", "letter")]
    header = ["set", "fit", "votes", "importances", "pairs", "outliers", "scikit-learn importances"]
    print(format_table("Diagnostics", header, rows))
    rows = [[name, *_time_explanations(data, name)] for name in ("segment", "adult")]
    header = ["set", "rows remembered", "first after learning", "later", "1,000 rows"]
    print(format_table("Explanations by auto", header, rows))


def _time_diagnostics(X: np.ndarray, y: np.ndarray) -> list[float]:
    forest = RandomForestClassifier(random_state=0)
    peer = ensemble.RandomForestClassifier(random_state=0, n_jobs=-1).fit(X, y)
    steps = [
        lambda: forest.fit(X, y),
        lambda: forest.oob_score_,
        lambda: forest.feature_importances_,
        forest.interactions,
        lambda: forest.outlier_scores_,
        # 1/e of the rows are out of bag for each tree.
        lambda: inspection.permutation_importance(peer, X, y, n_repeats=1, max_samples=0.368),
    ]
    return [measure_seconds(step) for step in steps]


def _time_explanations(data: Path, name: str) -> list[float | int]:
    X = pl.read_parquet(data / f"{name}.parquet")
    y, model = X.drop_in_place("class"), StreamingModel()
    model.learn(X, y)
    times = []
    for row in range(9):
        model.learn(X[row], y[row : row + 1])
        queries = [X[row], X[row + 1], X[:1000]]
        times.append([measure_seconds(partial(model.predict, rows, explain=5)) for rows in queries])
    medians = [1000 * median(samples) for samples in zip(*times, strict=True)]
    return [len(model.get_explainer().search.rows), *medians]


def _load_arrays(data: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    frame = pl.read_parquet(data / f"{name}.parquet")
    return frame.drop("class").to_numpy().astype(float), frame["class"].to_numpy()


if __name__ == "__main__":
    app()
