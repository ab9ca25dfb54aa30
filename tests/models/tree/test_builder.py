"""The tree builder, with the extra-trees splitter."""

import numpy as np
import pytest

from streamforest.models.base import Samples
from streamforest.models.numerics.arrays import resize_array
from streamforest.models.numerics.rng import create_generators
from streamforest.models.tree.builder import NODE, build_tree, sort_by_label
from streamforest.models.tree.extra_splitter import build_sparse_rows, create_extra_trees_splitter


def build_extra_tree(samples, n_candidates, seed, sparse_rows=None):
    indices = sort_by_label(samples, np.arange(len(samples.labels), dtype=np.int32))
    sparse_rows = build_sparse_rows(samples, indices) if sparse_rows is None else sparse_rows
    splitter = create_extra_trees_splitter(n_candidates, samples.features.shape[1], sparse_rows)
    nodes = np.empty(2 * len(indices), NODE)
    return nodes, build_tree(nodes, samples, indices, splitter, 2, create_generators(seed, 1)[0])


def compute_weighted_gini(samples, indices):
    weights = np.bincount(samples.labels[indices], samples.weights[indices])
    return weights.sum() - (weights**2).sum() / weights.sum()


@pytest.mark.parametrize("seed", range(3))
def test_build_tree_partitions_with_reported_gains_until_leaves_are_unsplittable(seed):
    rng = np.random.default_rng(seed)
    features = np.tile(rng.integers(3, size=(100, 20)), (2, 1)).astype(np.float32)
    labels = rng.integers(20, size=200, dtype=np.int32)
    weights = rng.uniform(0.5, 3, 200).astype(np.float32)
    samples = Samples(resize_array(features, 200, 32), labels, weights)
    nodes, (all_indices, starts, stops, gains) = build_extra_tree(samples, 4, seed)
    node_indices = [all_indices[start:stop] for start, stop in zip(starts, stops, strict=True)]
    assert sorted(node_indices[0]) == list(range(200))
    for node, indices in enumerate(node_indices):
        feature, threshold, left, _ = nodes[node]
        if left == node:
            assert len(set(labels[indices])) == 1 or not np.ptp(features[indices], axis=0).any()
            continue
        children = node_indices[left], node_indices[left + 1]
        assert set(children[0]) == set(indices[features[indices, feature] <= threshold])
        assert set(children[1]) == set(indices[features[indices, feature] > threshold])
        child_impurity = sum(compute_weighted_gini(samples, child) for child in children)
        expected_gain = compute_weighted_gini(samples, indices) - child_impurity
        assert gains[node] == pytest.approx(expected_gain, abs=1e-3)


@pytest.mark.parametrize("n_candidates", [1, 4, 10])
def test_splitter_selects_best_of_n_non_constant_features(n_candidates):
    features = np.zeros((60, 32), np.float32)
    features[:, 12:22] = np.random.default_rng(0).integers(2, size=(60, 10))
    samples = Samples(features, features[:, 17].astype(np.int32), np.ones(60, np.float32))
    trees = [build_extra_tree(samples, n_candidates, seed) for seed in range(600)]
    root_features = np.array([nodes[0]["feature"] for nodes, _ in trees])
    assert np.mean(root_features == 17) == pytest.approx(n_candidates / 10, abs=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_sparse_and_dense_paths_build_same_tree(seed):
    rng = np.random.default_rng(seed)
    is_entry = rng.random((300, 256)) < np.append([1, 0.5], np.full(254, 0.015))
    features = np.where(is_entry, rng.normal(size=(300, 256)), rng.integers(-1, 2, 256))
    labels = np.sort(rng.integers(5, size=300)).astype(np.int32)
    weights = rng.integers(1, 4, 300).astype(np.float32)
    samples = Samples(features.astype(np.float32), labels, weights)
    indices = np.arange(300, dtype=np.int32)
    dense = build_sparse_rows(
        samples._replace(features=rng.random((300, 256), np.float32)), indices
    )
    assert (len(dense.starts), len(build_sparse_rows(samples, indices).starts)) == (0, 300)
    nodes, partition = build_extra_tree(samples, 30, seed)
    expected_nodes, expected_partition = build_extra_tree(samples, 30, seed, dense)
    n_nodes = len(partition.gains)
    np.testing.assert_array_equal(partition.gains, expected_partition.gains)
    np.testing.assert_array_equal(nodes[:n_nodes], expected_nodes[:n_nodes])
