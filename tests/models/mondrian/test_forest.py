"""The Mondrian kernels, compared with naive implementations of the paper's definitions."""

import math

import numpy as np
import pytest
from scipy import stats

from streamforest.models import Model
from streamforest.models.base import Samples
from streamforest.models.mondrian import builder, online_update, predictor
from streamforest.models.mondrian.tree import (
    BOX_SCALE,
    LOWER,
    NODE_COUNT,
    UPPER,
    MondrianProcess,
    MondrianTree,
    create_empty_trees,
    resize_trees,
)
from streamforest.models.numerics.arrays import pad_to_lanes, resize_array
from streamforest.models.numerics.rng import create_generators
from streamforest.models.window import NO_ROW
from tests.models.streams import compute_prequential_accuracy, make_batch, make_blobs

N_CLASSES = 3


def make_samples(n_rows, n_features=3, seed=0):
    rng = np.random.default_rng(seed)
    features = rng.random((n_rows, n_features), np.float32)
    labels = rng.integers(N_CLASSES, size=n_rows, dtype=np.int32)
    padded_features = resize_array(features, n_rows, pad_to_lanes(n_features))
    return Samples(padded_features, labels, np.ones(n_rows, np.float32))


def make_process(samples, lifetime=np.inf, gamma=3.0):
    scales = np.linspace(0.5, 4, samples.features.shape[1], dtype=np.float32)
    return MondrianProcess(scales, lifetime, gamma, 1.0)


def build_trees(samples, process, n_trees, n_batch_rows, seed=0):
    """Build trees on the first `n_batch_rows` rows, and add the other rows online."""
    n_rows, width = samples.features.shape
    trees = create_empty_trees(create_generators(seed, n_trees))
    trees = resize_trees(trees, 2 * n_rows, n_rows, width, N_CLASSES)
    trees.list_next[:] = NO_ROW
    batch_rows = np.arange(n_batch_rows, dtype=np.int32)
    for index in range(n_trees):
        builder.rebuild_tree(trees, index, samples, batch_rows, process)
    online_update.extend_trees(trees, np.arange(n_trees), samples, n_batch_rows, n_rows, process)
    return trees


def unstack_trees(trees):
    return [MondrianTree(*arrays) for arrays in zip(*trees, strict=True)]


def get_children(tree, node):
    left = int(tree.nodes[node]["left"])
    return [] if left == node else [left, left + 1]


def find_path(tree, x):
    path = [0]
    while children := get_children(tree, path[-1]):
        node = tree.nodes[path[-1]]
        path.append(children[int(x[node["feature"]] > node["threshold"])])
    return path


def group_rows_by_node(tree, samples):
    node_rows = {node: [] for node in range(tree.header[NODE_COUNT])}
    for row, x in enumerate(samples.features):
        for node in find_path(tree, x):
            node_rows[node].append(row)
    return node_rows


def predict_naive(tree, samples, node_rows, process, x):
    """The paper's root-to-leaf recursion, in the terms of the Chinese restaurant process."""

    def count_tables(node):
        return np.minimum(count_customers(node), 1)

    def count_customers(node):
        if children := get_children(tree, node):
            return sum(count_tables(child) for child in children)
        return np.bincount(samples.labels[node_rows[node]], minlength=N_CLASSES)

    def smooth_counts(customers, tables, discount, prior):
        return (customers - discount * tables + discount * tables.sum() * prior) / customers.sum()

    probabilities, p_reach, parent_time, gamma = 0, 1.0, 0.0, process.gamma
    posterior = np.full(N_CLASSES, 1 / N_CLASSES)
    for node in find_path(tree, x):
        lower, upper = tree.boxes[node] / BOX_SCALE
        distance = (np.maximum(lower - x, 0) + np.maximum(x - upper, 0)) @ process.scales
        split_time, tables = float(tree.split_times[node]), count_tables(node)
        delta, parent_time = split_time - parent_time, split_time
        if distance > 0:
            p_branch = 1 - math.exp(-distance * delta)
            discount = distance / (distance + gamma) * -math.expm1(-(distance + gamma) * delta)
            branch_posterior = smooth_counts(tables, tables, discount / p_branch, posterior)
            probabilities += p_reach * p_branch * branch_posterior
            p_reach *= 1 - p_branch
        posterior = smooth_counts(
            count_customers(node), tables, math.exp(-gamma * delta), posterior
        )
    return probabilities + p_reach * posterior


def predict_with_kernel(trees, samples, features, process):
    sums = np.zeros((len(features), pad_to_lanes(N_CLASSES)), np.float32)
    predictor.accumulate_predictions(
        trees, samples, process, N_CLASSES, features, sums[np.newaxis], 0, len(features)
    )
    total_weight = sums.sum(axis=1, keepdims=True) if process.sharpness else len(trees.header)
    return sums[:, :N_CLASSES] / total_weight


@pytest.fixture(params=[(120, np.inf), (1, np.inf), (30, 2.0)], ids=["batch", "online", "finite"])
def fitted_forest(request):
    n_batch_rows, lifetime = request.param
    samples = make_samples(120, n_features=20)
    samples.features[:, 3:19] = 0
    process = make_process(samples, lifetime)
    return samples, process, build_trees(samples, process, 4, n_batch_rows)


def test_boxes_are_tightest_quantized_bounds(fitted_forest):
    samples, _, trees = fitted_forest
    for tree in unstack_trees(trees):
        for node, rows in group_rows_by_node(tree, samples).items():
            features = samples.features[rows] * BOX_SCALE
            expected = [np.floor(features.min(axis=0)), np.ceil(features.max(axis=0))]
            np.testing.assert_array_equal(tree.boxes[node], expected)


def test_parents_contain_children_and_split_earlier(fitted_forest):
    _, process, trees = fitted_forest
    for tree in unstack_trees(trees):
        assert tree.header[NODE_COUNT] > 5
        for node in range(tree.header[NODE_COUNT]):
            for child in get_children(tree, node):
                assert (tree.boxes[node, LOWER] <= tree.boxes[child, LOWER]).all()
                assert (tree.boxes[node, UPPER] >= tree.boxes[child, UPPER]).all()
                assert 0 < tree.split_times[node] < tree.split_times[child] <= process.lifetime


def test_pure_nodes_are_paused_leaves_with_row_lists(fitted_forest):
    samples, process, trees = fitted_forest
    for tree in unstack_trees(trees):
        for node, rows in group_rows_by_node(tree, samples).items():
            linked_rows, row = [], tree.list_head[node]
            while row != NO_ROW:
                linked_rows, row = [row, *linked_rows], tree.list_next[row]
            if len(set(samples.labels[rows])) == 1:
                assert linked_rows == rows
                assert not get_children(tree, node)
            else:
                assert not linked_rows
                assert get_children(tree, node) or process.lifetime < np.inf


@pytest.mark.parametrize("gamma", [0.3, 30.0])
def test_prediction_matches_naive_implementation(fitted_forest, gamma):
    samples, process, trees = fitted_forest
    process = process._replace(gamma=gamma)
    features = np.concatenate(
        [samples.features[:4], samples.features[4:10] * 1.1 - 0.02, samples.features[:2] * 5]
    )
    expected = []
    for tree in unstack_trees(trees):
        node_rows = group_rows_by_node(tree, samples)
        expected.append([predict_naive(tree, samples, node_rows, process, x) for x in features])
    actual = predict_with_kernel(trees, samples, features, process)
    np.testing.assert_allclose(actual, np.mean(expected, axis=0), atol=3e-4)


def test_sharpness_weights_trees_by_inverse_leaf_distance(fitted_forest):
    samples, process, trees = fitted_forest
    features = samples.features[:10] * 1.1 - 0.02
    expected = np.zeros((len(features), N_CLASSES))
    for tree in unstack_trees(trees):
        node_rows = group_rows_by_node(tree, samples)
        for x, probabilities in zip(features, expected, strict=True):
            leaf = find_path(tree, x)[-1]
            if len(set(samples.labels[node_rows[leaf]])) == 1:
                differences = np.abs(x - samples.features[node_rows[leaf][-1]])
            else:
                lower, upper = tree.boxes[leaf] / BOX_SCALE
                differences = np.maximum(x - lower, upper - x)
            weight = (differences @ process.scales + predictor.MIN_DISTANCE) ** -3
            probabilities += weight * predict_naive(tree, samples, node_rows, process, x)
    expected /= expected.sum(axis=1, keepdims=True)
    actual = predict_with_kernel(trees, samples, features, process._replace(sharpness=3))
    np.testing.assert_allclose(actual, expected, atol=3e-4)


def test_guided_split_is_purest_candidate():
    samples = make_samples(300, n_features=4)
    samples.features[:] = samples.features.round()
    samples.labels[:] = samples.features[:, 1]
    process = make_process(samples)
    probability = process.scales[1] / process.scales[:4].sum()
    for n_candidates in (1, 3):
        trees = build_trees(samples, process._replace(n_candidates=n_candidates), 1000, 300)
        frequency = np.mean(trees.nodes[:, 0]["feature"] == 1)
        assert frequency == pytest.approx(1 - (1 - probability) ** n_candidates, abs=0.045)


@pytest.mark.parametrize("lifetime", [np.inf, 3.0])
def test_online_and_batch_trees_have_same_distribution(lifetime):
    samples = make_samples(25)
    process = make_process(samples, lifetime)
    batch_trees = build_trees(samples, process, 2000, 25)
    online_trees = build_trees(samples, process, 2000, 1, seed=1)

    def compute_statistics(trees):
        depths = [len(find_path(tree, samples.features[3])) for tree in unstack_trees(trees)]
        roots, node_counts = trees.nodes[:, 0], trees.header[:, NODE_COUNT]
        return node_counts, trees.split_times[:, 0], roots["feature"], roots["threshold"], depths

    pairs = zip(compute_statistics(batch_trees), compute_statistics(online_trees), strict=True)
    for batch_values, online_values in pairs:
        assert stats.ks_2samp(batch_values, online_values, method="asymp").pvalue > 0.002
    features = make_samples(20, seed=1).features
    np.testing.assert_allclose(
        predict_with_kernel(online_trees, samples, features, process),
        predict_with_kernel(batch_trees, samples, features, process),
        atol=0.04,
    )


def test_root_split_time_and_feature_follow_side_lengths():
    samples = make_samples(25, n_features=20)
    process = make_process(samples)
    trees = build_trees(samples, process, 3000, 25)
    lengths = (np.ptp(samples.features, axis=0) * process.scales)[:20].astype(float)
    assert stats.kstest(trees.split_times[:, 0], "expon", (0, 1 / lengths.sum())).pvalue > 0.002
    feature_counts = np.bincount(trees.nodes[:, 0]["feature"], minlength=20)
    assert stats.chisquare(feature_counts, 3000 * lengths / lengths.sum()).pvalue > 0.002


def test_relevance_scaling_is_robust_to_noise_features():
    rows = np.random.default_rng(0).normal(size=(2000, 40))
    batch = make_batch(rows, rows[:, 0] > rows[:, 1])
    relevance_accuracy, spread_accuracy = (
        compute_prequential_accuracy(Model("mondrian", {"scaling": scaling}), batch)
        for scaling in ("relevance", "spread")
    )
    assert relevance_accuracy > 0.88 > spread_accuracy + 0.1


def test_round_robin_rebuilds_forget_old_rows():
    model = Model("mondrian", {"window": 500})
    batch = make_blobs(3000)
    compute_prequential_accuracy(model, batch)
    assert len(set(model.learner.ensemble.first_rows)) >= 5
    relabeled = make_batch(batch.rows.dense, (batch.labels + 1) % 3)
    compute_prequential_accuracy(model, relabeled[:1100])
    assert compute_prequential_accuracy(model, relabeled[1100:1500]) > 0.98
