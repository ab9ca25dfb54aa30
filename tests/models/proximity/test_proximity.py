"""Computations on the leaf index, compared with the dense proximity matrix."""

from itertools import islice

import numpy as np
import pytest

from streamforest.models import Model
from streamforest.models.numerics.arrays import resize_array
from streamforest.models.numerics.parallel import ParallelExecutor
from streamforest.models.proximity import index as index_module
from streamforest.models.proximity.imputation import Donors, impute_rows
from streamforest.models.proximity.index import LeafIndex
from streamforest.models.proximity.neighbors import find_neighbors
from streamforest.models.proximity.outliers import compute_class_support, compute_outlier_scores
from streamforest.models.proximity.prototypes import generate_prototypes
from streamforest.models.window import NO_ROW
from tests.models.streams import make_blobs

# Few leaves trigger a full scan of the rows; many trigger index lookups.
parametrize_leaf_count = pytest.mark.parametrize("n_leaves", [2, 40, 3000])


def make_leaves(n_rows, n_leaves, seed=0, n_trees=21):
    return np.random.default_rng(seed).integers(n_leaves, size=(n_rows, n_trees), dtype=np.int32)


def compute_naive_proximities(query_leaves, indexed_leaves):
    return (query_leaves[:, None] == indexed_leaves).mean(axis=2)


@parametrize_leaf_count
def test_proximity_is_fraction_of_shared_leaves(n_leaves):
    indexed, queries = make_leaves(300, n_leaves), make_leaves(50, n_leaves + 5, seed=1)
    actual = LeafIndex.from_leaves(indexed).compute_proximities(queries)
    np.testing.assert_allclose(actual, compute_naive_proximities(queries, indexed), rtol=1e-6)


@parametrize_leaf_count
def test_neighbors_are_sorted_by_proximity_then_distance(n_leaves):
    indexed, queries = make_leaves(300, n_leaves), make_leaves(40, n_leaves, seed=1)
    features = resize_array(np.random.default_rng(0).random((340, 3), np.float32), 340, 16)
    neighbors, _ = find_neighbors(
        LeafIndex.from_leaves(indexed), features[:300], queries, features[300:], 7
    )
    for query, proximities in enumerate(compute_naive_proximities(queries, indexed)):
        distances = np.linalg.norm(features[:300] - features[300 + query], axis=1)
        order = np.lexsort([distances, -proximities])[:7]
        expected_rows = np.where(proximities[order], order, NO_ROW)
        assert neighbors.rows[query].tolist() == expected_rows.tolist()
        np.testing.assert_allclose(neighbors.similarities[query], proximities[order], rtol=1e-6)


@parametrize_leaf_count
def test_support_is_sum_of_squared_proximities_within_class(n_leaves):
    leaves, labels = make_leaves(300, n_leaves), np.arange(300, dtype=np.int32) % 3
    support = compute_class_support(LeafIndex.from_leaves(leaves), labels, ParallelExecutor())
    squares = compute_naive_proximities(leaves, leaves) ** 2
    np.testing.assert_allclose(support, (squares * (labels[:, None] == labels)).sum(axis=1))


def test_sampling_large_leaves_approximates_exact_support(monkeypatch):
    batch, model = make_blobs(6000, noise=0.8), Model("pdsrf")
    model.fit(batch)
    index = LeafIndex.from_leaves(
        model.learner.find_leaves(model.transformer.transform(batch.rows.dense))
    )
    exact = compute_class_support(index, batch.labels, ParallelExecutor())
    monkeypatch.setattr(index_module, "MAX_ENTRIES_PER_PASS", 0)
    approximate = compute_class_support(index, batch.labels, ParallelExecutor())
    relative_errors = np.abs(approximate / exact - 1)
    assert 1e-3 < relative_errors.mean() < 0.03
    assert relative_errors.max() < 0.2


def test_outlier_scores_are_normalized_within_class():
    raw_scores, labels = np.array([1, 2, 3, 4, 30, 100, 100, 150]), np.repeat([0, 1], [5, 3])
    scores = compute_outlier_scores(1 / raw_scores, labels)
    np.testing.assert_allclose(scores, [*(raw_scores[:5] - 3) / 6.2, 0, 0, 2], atol=1e-9)


def test_prototypes_summarize_distinct_clusters():
    leaves = np.repeat([[1, 1], [2, 2]], [5, 3], axis=0)
    rows = np.array([[1, 2, 3, 4, 99, 7, 8, 9], [6, 6, 6, 1, 9, np.nan, np.nan, 5]]).T
    index, labels = LeafIndex.from_leaves(leaves), np.zeros(8, np.int32)
    support = compute_class_support(index, labels, ParallelExecutor())
    prototypes = generate_prototypes(index, rows, np.array([False, True]), support, np.arange(8))
    np.testing.assert_equal(list(islice(prototypes, 9)), [[3, 6], [8, np.nan]])


@parametrize_leaf_count
def test_imputation_uses_mean_or_mode_weighted_by_squared_proximity(n_leaves):
    rng = np.random.default_rng(0)
    indexed, queries = make_leaves(900, n_leaves), make_leaves(30, n_leaves, seed=1)
    donors = np.column_stack([np.zeros(900), rng.normal(size=900), rng.integers(4, size=900)])
    donors[rng.random(donors.shape) < 0.1] = np.nan
    rows = np.column_stack([np.arange(30), np.full((30, 2), np.nan)])
    imputed = impute_rows(
        rows,
        LeafIndex.from_leaves(indexed),
        Donors.from_rows(donors, np.array([False, False, True])),
        lambda chunk: queries[chunk[:, 0].astype(int)],
        ParallelExecutor(),
    )
    weights, is_present = compute_naive_proximities(queries, indexed) ** 2, ~np.isnan(donors[:, 1])
    means = weights[:, is_present] @ donors[is_present, 1] / weights[:, is_present].sum(axis=1)
    votes = weights @ (donors[:, [2]] == np.arange(4))
    np.testing.assert_allclose(imputed[:, :2], np.column_stack([rows[:, 0], means]))
    np.testing.assert_allclose(votes[range(30), imputed[:, 2].astype(int)], votes.max(axis=1))
