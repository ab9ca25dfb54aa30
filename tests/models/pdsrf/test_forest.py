"""PDSRF's kernels, compared with a naive implementation, and its replacement policy."""

import numpy as np
import pytest

from streamforest.models import EncodedRows, Model
from streamforest.models.base import Features
from tests.models.streams import (
    compute_prequential_accuracy,
    make_batch,
    make_blobs,
    run_prequential,
)


def train_model(**params):
    model = Model("pdsrf", {"preset": "paper", "window": 300, "n_estimators": 18} | params)
    run_prequential(model, make_blobs(1000, noise=1.5), block=70)
    return model


def densify_leaf_values(forest):
    """Probabilities, indexed by tree, node and padded class."""
    values = forest.trees.leaf_values
    probabilities = np.zeros((*values.shape, 16))
    trees, nodes = np.nonzero(np.arange(values.shape[1]) < forest.trees.node_counts[:, None])
    slots = nodes
    while len(slots):
        entries = values[trees, slots]
        probabilities[trees, nodes, entries["label"]] = entries["probability"]
        has_next = entries["next"] > 0
        trees, nodes, slots = trees[has_next], nodes[has_next], entries["next"][has_next]
    return probabilities


def find_leaves(trees, x):
    leaves = []
    for nodes in trees.nodes:
        node = 0
        while nodes[node]["left"] != node:
            node = nodes[node]["left"] + (x[nodes[node]["feature"]] > nodes[node]["threshold"])
        leaves.append(node)
    return np.array(leaves)


def find_window_leaves(forest):
    return np.array([find_leaves(forest.trees, x) for x in forest.window.get_samples().features])


def predict_naive(forest, window_leaves, x):
    """Returns `None` if a tie makes the set of neighbors ambiguous."""
    params, (features, labels, _) = forest.params, forest.window.get_samples()
    trees, leaves = np.arange(params.n_estimators), find_leaves(forest.trees, x)
    probabilities = densify_leaf_values(forest)
    errors = 1 - probabilities[trees, window_leaves, labels[:, None]]
    if params.weighting in ("proximity", "euclidean"):
        similarities = (window_leaves == leaves).mean(axis=1)
        if params.weighting == "euclidean":
            similarities = 1 / (1 + np.linalg.norm(features - x, axis=1))
        order = np.argsort(-similarities)
        if similarities[order[4]] == similarities[order[5]]:
            return None
        tree_errors = np.average(errors[order[:5]], axis=0, weights=similarities[order[:5]])
    else:
        tree_errors = errors.mean(axis=0) * (params.weighting == "awe")
    weights = 1 / (tree_errors**2 + params.epsilon)
    return np.average(probabilities[trees, leaves], axis=0, weights=weights)


@pytest.mark.parametrize("weighting", ["proximity", "euclidean", "awe", "none"])
def test_prediction_matches_naive_implementation(weighting):
    model = train_model(weighting=weighting, accuracy_threshold=int(weighting != "awe"))
    forest = model.learner
    features = model.transformer.transform_with_status(
        make_blobs(60, seed=1, noise=1.5).rows.dense
    )[0]
    window_leaves = find_window_leaves(forest)
    expected = [predict_naive(forest, window_leaves, x) for x in features]
    unambiguous = [index for index, result in enumerate(expected) if result is not None]
    assert len(unambiguous) > 15
    actual = forest.predict(Features(features)).probabilities[unambiguous]
    np.testing.assert_allclose(actual, [expected[index] for index in unambiguous], atol=1e-5)


def test_leaf_of_identical_rows_predicts_weighted_class_frequencies():
    rng = np.random.default_rng(0)
    values, labels = rng.integers(6, size=300), rng.integers(40, size=300)
    weights = rng.random(300) + 0.1
    model = Model("pdsrf", {"weighting": "none"})
    model.learn(make_batch(values[:, None], labels, weights))
    expected = np.zeros((6, 40))
    np.add.at(expected, (values, labels), weights)
    actual = model.predict(EncodedRows(np.arange(6.0)[:, None])).probabilities
    np.testing.assert_allclose(actual, expected / expected.sum(axis=1, keepdims=True), atol=1e-6)


def test_memory_does_not_scale_with_class_count():
    rows, memory_bytes = np.random.default_rng(0).normal(size=(1000, 4)), []
    for n_classes in (10, 500):
        model = Model("pdsrf")
        model.learn(make_batch(rows, np.arange(1000) % n_classes))
        memory_bytes.append(model.learner.memory_bytes)
    assert memory_bytes[1] < 1.5 * memory_bytes[0]


def test_leaf_lists_contain_exactly_their_window_rows():
    forest = train_model().learner
    trees, window, leaves = forest.trees, forest.window, find_window_leaves(forest)
    for tree in range(18):
        for leaf in range(trees.node_counts[tree]):
            linked_rows, row = [], trees.list_head[tree, leaf]
            while row >= window.start:
                linked_rows, row = [row - window.start, *linked_rows], trees.list_next[tree, row]
            assert linked_rows == np.flatnonzero(leaves[:, tree] == leaf).tolist()


def test_worst_tree_is_replaced_first():
    model = Model("pdsrf", {"window": 500, "replacements": 2.5, "n_estimators": 6})
    model.learn(make_blobs(500))
    trees = model.learner.trees
    trees.leaf_values[4]["label"] = (trees.leaf_values[4]["label"] + 1) % 3
    old_generators = trees.generators.copy()
    model.learn(make_blobs(250, seed=1))
    is_rebuilt = (model.learner.trees.generators != old_generators).any(axis=1)
    assert np.flatnonzero(is_rebuilt).tolist() == [4]


def test_trees_are_replaced_only_below_accuracy_threshold():
    model, batch = Model("pdsrf", {"accuracy_threshold": 0.9}), make_blobs(2000)
    compute_prequential_accuracy(model, batch)
    assert model.describe()["trees_replaced"] == 0
    compute_prequential_accuracy(model, make_batch(batch.rows.dense, (batch.labels + 1) % 3))
    assert model.describe()["trees_replaced"] > 10


def test_new_row_affects_predictions_before_any_rebuild():
    model = Model("pdsrf", {"accuracy_threshold": 0})
    model.learn(make_blobs(500, noise=2))
    batch = make_batch([[0.0, 0, 0, 0]], [3])
    model.learn(batch)
    assert model.describe()["trees_replaced"] == 0
    assert model.predict(batch.rows).probabilities[0, 3] > 0.1
