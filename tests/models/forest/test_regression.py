"""The variance criterion in every splitter, and the diagnostics of a regression forest."""

from typing import get_args

import numpy as np
import pytest

from streamforest.models import Model
from streamforest.models.forest.builder import TreeType
from streamforest.models.forest.oob import OutOfBagDiagnostics
from tests.models.streams import compute_rmse, compute_signal, make_curve, make_regression_batch


def fit_forest(batch, **params):
    model = Model("random_forest", {"n_estimators": 20} | params, task="regression")
    model.fit(batch)
    return model


@pytest.mark.parametrize("tree_type", get_args(TreeType))
def test_every_tree_type_learns_a_curve(tree_type):
    model, rows = fit_forest(make_curve(1000), tree_type=tree_type), make_curve(300, seed=1).rows
    max_rmse = 1 if tree_type == "subspace" else 0.35  # A subspace may lack a relevant feature.
    assert compute_rmse(model.predict(rows).values, compute_signal(rows.dense)) < max_rmse


def test_extra_trees_find_the_relevant_features_of_sparse_rows():
    rows = np.random.default_rng(0).random((2000, 200)) < 0.015
    batch = make_regression_batch(rows, 5 * rows[:, 17] - 3 * rows[:, 150])
    model = fit_forest(batch[:1500], tree_type="extra", max_features=1)
    np.testing.assert_allclose(
        model.predict(batch.rows[1500:]).values, batch.labels[1500:], atol=0.01
    )


def test_out_of_bag_estimates_are_in_target_units_and_r2():
    batch = make_curve(1000)
    model = fit_forest(batch, n_estimators=40)
    diagnostics = OutOfBagDiagnostics(model.learner, model.transformer, np.arange(3), 3)
    targets = batch.labels[model.get_fit_order(1000)]
    rmse = compute_rmse(diagnostics.compute_values(model.target_scaler), targets)
    assert 0.3 < rmse < 0.42
    assert diagnostics.compute_r2() == pytest.approx(1 - rmse**2 / targets.var(), abs=1e-4)
    importances, _ = diagnostics.importances
    assert 2.5 > importances[0] > importances[1] > 0.3
    assert abs(importances[2]) < 0.03
