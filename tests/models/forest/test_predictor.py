"""Forest prediction against a naive implementation, and validation of stored trees."""

import numpy as np
import pytest

from streamforest.errors import DamagedStateError
from streamforest.models.forest.predictor import get_tree
from streamforest.models.forest.sampling import draw_bootstrap_bags
from streamforest.models.numerics.parallel import ParallelExecutor
from streamforest.models.tree.multivariate import MULTIVARIATE, OBLIQUE
from tests.models.training_data import fit_forest, make_noisy_data, parametrize_tree_types


def find_leaf_naively(tree, sample):
    node = 0
    while tree.nodes[node]["left"] != node:
        feature, threshold, left, _ = tree.nodes[node]
        if feature >= MULTIVARIATE:
            terms = tree.terms[feature % MULTIVARIATE]
            products = [(sample[index] - origin) * weight for index, origin, weight in terms]
            is_oblique = feature >= OBLIQUE
            value = sum(products) if is_oblique else sum(product > 0 for product in products)
        else:
            value = sample[feature]
        node = left + (value > threshold)
    return node


@parametrize_tree_types
@pytest.mark.parametrize("width", [6, 200])
def test_out_of_bag_probabilities_match_naive_implementation(tree_type, width):
    data = make_noisy_data(120, width)
    (features, labels, weights), bags = data.samples, draw_bootstrap_bags(6, 120, seed=1)
    forest = fit_forest(data, tree_type, bags=bags)
    forest.validate_state(features.shape[1], data.n_classes)
    trees = [get_tree(forest, index) for index in range(6)]
    leaves = np.array([[find_leaf_naively(tree, sample) for tree in trees] for sample in features])
    np.testing.assert_array_equal(forest.apply(features, ParallelExecutor()), leaves)
    expected = np.zeros((120, 16))
    for tree, row in np.argwhere(bags == 0):
        counts_in_leaf = bags[tree] * (leaves[:, tree] == leaves[row, tree])
        expected[row] += np.bincount(labels, weights * counts_in_leaf, 16) / counts_in_leaf.sum()
    expected /= expected.sum(axis=1, keepdims=True).clip(1e-9)
    probabilities = forest.predict_proba(features, data.n_classes, ParallelExecutor(), bags)
    np.testing.assert_allclose(probabilities, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("corruption", "message"),
    [("terms", "term rows"), ("cycle", "parent links"), ("disconnected", "descend from the root")],
)
def test_validate_state_rejects_corrupt_tree(corruption, message):
    forest = fit_forest(make_noisy_data(), "oblique")
    nodes = forest.trees.nodes
    if corruption == "terms":
        nodes["feature"][0] = OBLIQUE + len(forest.trees.terms)
    elif corruption == "cycle":
        nodes["left"][1] = 1
    else:  # Node 1 becomes its own parent, and the root takes its children.
        grandchild = nodes["left"][1]
        nodes["left"][:2] = grandchild, 1
        nodes["parent"][1:3] = 1
        nodes["parent"][grandchild : grandchild + 2] = 0
    with pytest.raises(DamagedStateError, match=message):
        forest.validate_state(16, 6)
