"""Importances and interactions, against permuting entire columns and predicting all rows again."""

from itertools import combinations

import numpy as np
import pytest

from streamforest.models import Model
from streamforest.models.forest.permutation_importance import PermutationImportance
from streamforest.models.forest.predictor import Forest, get_tree
from streamforest.models.numerics.parallel import ParallelExecutor
from tests.models.streams import make_batch, make_blobs

N_TREES, N_COLUMNS = 4, 4
FEATURE_COLUMNS = np.array([0, 1, -1, 2, 3, 3] + [-1] * 10, np.int32)
"""Columns of one or more features, and one feature that belongs to no column."""


@pytest.fixture(params=["best", "x_of_n", "oblique"])
def permutation(request):
    """Rounded features give the forest some impure leaves."""
    rng, batch = np.random.default_rng(1), make_blobs(400, noise=2)
    rows = np.column_stack([batch.rows.dense.round()[:, :3], rng.integers(3, size=400)])
    params = {"n_estimators": N_TREES, "tree_type": request.param, "bootstrap": True}
    model = Model("random_forest", params)
    model.fit(make_batch(rows, batch.labels, rng.uniform(1, 3, 400), categorical=[3]))
    learner = model.learner
    samples = learner.window.get_samples()
    return PermutationImportance(
        learner.forest, samples, learner.draw_bags(), 7, ParallelExecutor()
    )


def compute_naive_accuracies(permutation, permuted_columns):
    accuracies = []
    for index in range(N_TREES):
        context = permutation.create_context(index, FEATURE_COLUMNS, N_COLUMNS, max_rows=400)
        assert sorted(context.oob_indices) == np.flatnonzero(permutation.bags[index] == 0).tolist()
        features, labels, weights = context.samples.take(context.oob_indices)
        for column in permuted_columns:
            mask = column == FEATURE_COLUMNS
            features[:, mask] = np.roll(features[:, mask], -context.shifts[column], axis=0)
        single_tree = Forest.from_trees([get_tree(permutation.forest, index)])
        probabilities = single_tree.predict_proba(features, 3, ParallelExecutor())
        scores = probabilities[np.arange(len(labels)), labels]
        accuracies.append(np.average(scores, weights=weights))
    return np.array(accuracies)


def compute_naive_decreases(permutation, *columns):
    baseline = compute_naive_accuracies(permutation, [])
    return baseline - compute_naive_accuracies(permutation, columns)


def test_importance_is_decrease_in_tree_accuracy(permutation):
    expected = np.column_stack(
        [compute_naive_decreases(permutation, column) for column in range(N_COLUMNS)]
    )
    assert expected.all()
    importances = permutation.compute_importances(FEATURE_COLUMNS, N_COLUMNS)
    np.testing.assert_allclose(importances, expected, atol=1e-5)


def test_interaction_is_sum_of_decreases_minus_joint_decrease(permutation):
    def compute_mean_decrease(*columns):
        return compute_naive_decreases(permutation, *columns).mean()

    expected = np.zeros((N_COLUMNS, N_COLUMNS))
    for first, second in combinations(range(N_COLUMNS), 2):
        separate = compute_mean_decrease(first) + compute_mean_decrease(second)
        joint = compute_mean_decrease(first, second)
        expected[first, second] = expected[second, first] = separate - joint
    interactions = permutation.compute_interactions(FEATURE_COLUMNS, N_COLUMNS)
    np.testing.assert_allclose(interactions, expected, atol=1e-5)
