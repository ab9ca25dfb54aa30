"""Column scores from a fitted forest. Unlike univariate scores, they reflect interactions."""

from typing import cast

import numpy as np

from streamforest.models import EncodedBatch, EncodedRows, Model
from streamforest.models.forest.oob import OutOfBagDiagnostics
from streamforest.models.forest.random_forest import RandomForest
from streamforest.models.numerics.arrays import Float64Array
from streamforest.streaming.inspection.ranking_dataset import RankingDataset

MAX_TRAINING_ROWS = 8000
N_PERMUTATION_TREES = 100
N_SCORING_TREES = 32


def compute_impurity_importance(dataset: RankingDataset) -> Float64Array:
    """Return each column's fraction of the impurity decrease in extremely randomized trees."""
    importances = _fit_model(dataset, "pdsrf", n_trees=1).describe()["relevance"]
    return np.bincount(dataset.column_indices, importances).astype(np.float64)


def compute_permutation_importance(dataset: RankingDataset) -> Float64Array:
    """Return the drop in the trees' out-of-bag accuracy when each column is permuted."""
    return _fit_diagnostics(dataset, N_PERMUTATION_TREES).importances[0]


def compute_oob_score(dataset: RankingDataset) -> float:
    """Return a random forest's mean out-of-bag probability of the true class."""
    diagnostics = _fit_diagnostics(dataset, N_SCORING_TREES)
    probabilities = np.take_along_axis(
        diagnostics.probabilities, diagnostics.labels[:, None], axis=1
    )
    return float(np.nansum(probabilities)) / len(probabilities)


def _fit_diagnostics(dataset: RankingDataset, n_trees: int) -> OutOfBagDiagnostics:
    model = _fit_model(dataset, "random_forest", n_trees)
    forest = cast("RandomForest", model.learner)
    return OutOfBagDiagnostics(forest, model.transformer, dataset.column_indices, dataset.n_columns)


def _fit_model(dataset: RankingDataset, kind: str, n_trees: int) -> Model:
    rows, labels, categorical, _ = dataset.sample_rows(MAX_TRAINING_ROWS)
    # One thread, which leaves the service's other threads for learning and prediction.
    model = Model(kind, {"n_estimators": n_trees}, n_jobs=1)
    model.fit(EncodedBatch(EncodedRows(rows), labels, np.ones(len(labels)), categorical))
    return model
