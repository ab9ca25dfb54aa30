"""The splits that each tree type chooses."""

import numpy as np
import pytest

from streamforest.models.forest.predictor import get_tree
from streamforest.models.numerics.parallel import ParallelExecutor
from tests.models.training_data import fit_forest, make_noisy_data, make_training_data


def compute_gain(samples, goes_right):
    def compute_impurity(mask):
        weights = np.bincount(samples.labels[mask], samples.weights[mask])
        return weights.sum() - (weights**2).sum() / weights.sum()

    parent_impurity = compute_impurity(np.ones_like(goes_right))
    return parent_impurity - compute_impurity(goes_right) - compute_impurity(~goes_right)


def get_roots(forest):
    return forest.trees.nodes[forest.offsets[:-1, 0]]


@pytest.mark.parametrize(("n_rows", "min_gain_ratio"), [(8, 0.9999), (16, 0.9999), (600, 0.9)])
@pytest.mark.parametrize("seed", range(5))
def test_best_splitter_matches_exhaustive_search(n_rows, min_gain_ratio, seed):
    data = make_noisy_data(n_rows, seed=seed)
    samples, columns = data.samples, data.samples.features.T
    root = fit_forest(data, "best", max_features=1).trees.nodes[0]
    values, threshold = columns[root["feature"]], root["threshold"]
    best_gain = max(
        compute_gain(samples, column > candidate)
        for column in columns
        for candidate in np.unique(column)[:-1]
    )
    assert compute_gain(samples, values > threshold) >= min_gain_ratio * best_gain
    adjacent_values = values[values <= threshold].max(), values[values > threshold].min()
    assert threshold == pytest.approx(np.mean(adjacent_values), abs=1e-6)


@pytest.mark.parametrize("width", [16, 256])
def test_extra_trees_select_best_candidate_at_any_width(width):
    features = np.zeros((60, width))
    features[:, :16] = np.random.default_rng(0).integers(2, size=(60, 16))
    data = make_training_data(features, features[:, 3].astype(int))
    forest = fit_forest(data, "extra", 600, max_features=np.log(4) / np.log(width))
    assert np.mean(get_roots(forest)["feature"] == 3) == pytest.approx(4 / 16, abs=0.05)


def test_completely_random_trees_ignore_labels():
    features = np.random.default_rng(0).random((60, 4))
    data = make_training_data(features, features[:, 3] > 0.5)
    roots = get_roots(fit_forest(data, "completely_random", 8000))
    np.testing.assert_allclose(np.bincount(roots["feature"]) / 8000, 0.25, atol=0.02)
    assert np.mean(roots["threshold"] < 0.25) == pytest.approx(0.25, abs=0.05)


def test_each_subspace_tree_uses_random_half_of_features():
    forest = fit_forest(make_noisy_data(), "subspace", 8)
    trees = (get_tree(forest, index).nodes for index in range(8))
    subspaces = {frozenset(nodes["feature"][nodes["threshold"] != np.inf]) for nodes in trees}
    assert {len(subspace) for subspace in subspaces} == {3}
    assert len(subspaces) > 3


def test_single_x_of_n_split_learns_majority_of_five():
    features = np.random.default_rng(0).integers(2, size=(2000, 5))
    data = make_training_data(features, (features ^ [0, 1, 0, 0, 1]).sum(axis=1) >= 3)
    assert fit_forest(data, "x_of_n", max_features=1).n_nodes == 3
    assert fit_forest(data, "best", max_features=1).n_nodes == 39


def test_oblique_split_is_midway_between_class_means():
    features = [[0, 2, 5], [2, 0, 5], [1, 1, 5], [1.5, 3, 5], [3, 1.5, 5], [4.5, 4.5, 5]]
    data = make_training_data(features, [0, 0, 0, 1, 1, 1])
    tree = fit_forest(data, "oblique", max_features=1).trees
    terms = tree.terms[tree.terms["weight"] != 0]
    assert len(tree.nodes) == 3
    assert sorted(terms["feature"]) == [0, 1]
    np.testing.assert_allclose([terms["origin"], abs(terms["weight"])], 2, rtol=1e-6)


def test_oblique_trees_separate_classes_with_equal_means():
    data = make_training_data([[0, 0], [1, 1], [0, 1], [1, 0]], [0, 0, 1, 1])
    forest = fit_forest(data, "oblique", 5)
    probabilities = forest.predict_proba(data.samples.features, 2, ParallelExecutor())
    assert probabilities[:, 1].tolist() == [0, 0, 1, 1]
