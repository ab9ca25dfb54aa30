"""Histogram-based growth, against an exhaustive search."""

import numpy as np
import pytest

from streamforest.models.base import Samples
from streamforest.models.boosting.binning import MAX_BINS_PER_FEATURE, bin_rows
from streamforest.models.boosting.rounds import (
    BoostingConfig,
    TreeSequence,
    boost_trees,
    sum_leaf_values,
)
from streamforest.models.numerics.rng import create_generators

FEATURES = np.arange(16, dtype=np.int32)


def compute_best_gain(features, targets, l2_penalty):
    def score(values):
        return values.sum() ** 2 / (len(values) + l2_penalty)

    masks = (column > threshold for column in features.T for threshold in np.unique(column))
    splits = ((targets[mask], targets[~mask]) for mask in masks)
    return max(score(a) + score(b) for a, b in splits if min(len(a), len(b)) > 2) - score(targets)


@pytest.mark.parametrize("seed", range(5))
def test_each_split_has_the_highest_gain_in_its_node(seed):
    """Few distinct values get a bin each. With under 150 rows, the intercept is the mean."""
    generator = np.random.default_rng(seed)
    features = generator.binomial(6, generator.random(16), (140, 16)).astype(np.float32)
    targets = generator.uniform(-1, 1, 140).astype(np.float32)
    trees, residuals = TreeSequence.allocate(1, 6), targets.copy()
    samples, config = Samples(features, residuals, np.ones(140, np.float32)), (1.0, 2.0, 1e12, 1.1)
    binned, [rng] = bin_rows(features, FEATURES, 16), create_generators(seed, 1)
    boost_trees(trees, samples, binned, BoostingConfig(*config), rng)
    np.testing.assert_allclose(sum_leaf_values(trees, features), targets - residuals, atol=1e-6)

    centered, rows = targets - targets.mean(), {0: np.arange(140)}
    assert trees.node_counts[0] == 11
    for index, node in enumerate(trees.nodes[0]):
        node_features, values = features[rows[index]], centered[rows[index]]
        assert trees.values[0, index] == pytest.approx(values.sum() / (len(values) + 2), abs=1e-5)
        if node["left"] != index:
            goes_right = node_features[:, node["feature"]] > node["threshold"]
            rows[node["left"]], rows[node["left"] + 1] = (
                rows[index][~goes_right],
                rows[index][goes_right],
            )
            best_gain = compute_best_gain(node_features, values, 2)
            assert compute_best_gain(goes_right[:, None], values, 2) == pytest.approx(best_gain)


def test_bins_are_bounded_and_skip_constant_features_and_defaults():
    generator = np.random.default_rng(0)
    features = np.zeros((3000, 16), np.float32)
    features[:, 3], features[::100, 7] = generator.standard_t(3, 3000), 1
    features[:, 9] = generator.random(3000)
    binned = bin_rows(features, FEATURES, 2)
    counts = np.bincount(binned.bins["feature"], minlength=16)
    assert np.flatnonzero(counts).tolist() == [3, 7]
    assert 10 < counts[3] <= MAX_BINS_PER_FEATURE
    entries = binned.entries[: binned.offsets[-1]]
    assert np.count_nonzero(binned.bins["feature"][entries] == 7) == 30
