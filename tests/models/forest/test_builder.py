"""Forest construction: bags, the memory budget and degenerate data."""

import numpy as np
import pytest

from streamforest.models.base import Samples
from streamforest.models.forest.builder import TrainingData
from streamforest.models.forest.sampling import draw_bootstrap_bags, draw_fold_bags
from streamforest.models.numerics.parallel import ParallelExecutor
from tests.models.training_data import fit_forest, make_training_data, parametrize_tree_types


def test_bootstrap_bags_have_expected_size_and_out_of_bag_fraction():
    bags = draw_bootstrap_bags(50, 400, seed=0)
    assert (bags.sum(axis=1) == 400).all()
    assert np.mean(bags == 0) == pytest.approx(1 / np.e, abs=0.02)


def test_fold_bags_are_distinct_and_cover_rows_equally():
    bags = draw_fold_bags(12, 400, seed=0)
    assert (bags.sum(axis=0) == 8).all()
    assert len(np.unique(bags, axis=0)) == 12


@parametrize_tree_types
@pytest.mark.parametrize("n_classes", [2, 200])
def test_forest_stays_within_budget(tree_type, n_classes):
    rng = np.random.default_rng(0)
    data = make_training_data(rng.normal(size=(900, 6)), rng.integers(n_classes, size=900))
    forest = fit_forest(data, tree_type, n_trees=4, budget=40_000)
    assert 4000 < sum(array.nbytes for array in forest.trees) <= 40_000


@parametrize_tree_types
@pytest.mark.parametrize("n_features", [0, 1, 2])
def test_build_forest_handles_few_or_no_features(tree_type, n_features):
    features, labels = np.zeros((60, 16), np.float32), np.arange(60, dtype=np.int32) % 2
    features[:, :n_features] = labels[:, None]
    samples = Samples(features, labels, np.ones(60, np.float32))
    forest = fit_forest(TrainingData(samples, 2, np.arange(n_features, dtype=np.int32)), tree_type)
    probabilities = forest.predict_proba(features, 2, ParallelExecutor())
    np.testing.assert_allclose(probabilities[np.arange(60), labels], 1 if n_features else 0.5)
