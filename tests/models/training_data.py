"""Factories for the training data of batch forests, and for forests fitted to it."""

import numpy as np
import pytest

from streamforest.models.base import Samples
from streamforest.models.forest.builder import ForestConfig, TrainingData, build_forest
from streamforest.models.forest.sampling import create_full_bags
from streamforest.models.numerics.arrays import pad_to_lanes, resize_array
from streamforest.models.numerics.parallel import ParallelExecutor

LARGE_BUDGET = 10**9

parametrize_tree_types = pytest.mark.parametrize(
    "tree_type", ["best", "extra", "completely_random", "subspace", "x_of_n", "oblique"]
)


def make_training_data(features, labels, weights=None):
    n_rows, width = np.shape(features)
    weights = np.ones(n_rows) if weights is None else weights
    features = resize_array(np.array(features, np.float32), n_rows, pad_to_lanes(width))
    samples = Samples(features, np.array(labels, np.int32), weights.astype(np.float32))
    return TrainingData(samples, int(max(labels)) + 1, np.arange(width, dtype=np.int32))


def make_noisy_data(n_rows=300, width=6, seed=0):
    """Each feature vector occurs twice, with independent label noise and weights."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(n_rows // 2, width)).round(1).repeat(2, axis=0)
    labels = (features[:, :4] > 0).sum(axis=1) + (rng.random(n_rows) < 0.2)
    return make_training_data(features, labels, rng.uniform(0.5, 2, n_rows))


def fit_forest(data, tree_type, n_trees=1, max_features=0.5, bags=None, budget=LARGE_BUDGET):
    bags = create_full_bags(n_trees, len(data.samples.labels)) if bags is None else bags
    config = ForestConfig(tree_type, max_features, budget, seed=0)
    return build_forest(data, config, bags, ParallelExecutor())
