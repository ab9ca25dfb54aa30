"""gcForest's layers: cross-fitted forests, stacking and parameters."""

import numpy as np
import pytest

from streamforest.errors import InvalidInputError
from streamforest.models import Model
from streamforest.models.forest.builder import ForestConfig
from streamforest.models.forest.sampling import draw_fold_bags
from streamforest.models.gcforest.cascade import (
    MAX_STACKING_ROWS,
    build_meta_features,
    cross_val_predict,
    fit_meta_learner,
)
from streamforest.models.gcforest.out_of_fold import build_cross_fitted_forest
from streamforest.models.numerics.parallel import ParallelExecutor
from tests.models.training_data import (
    LARGE_BUDGET,
    fit_forest,
    make_training_data,
    parametrize_tree_types,
)


@parametrize_tree_types
def test_cross_fitted_tree_keeps_fold_splits_and_extends_to_fit_all_rows(tree_type):
    rng, executor = np.random.default_rng(0), ParallelExecutor()
    data = make_training_data(rng.normal(size=(300, 6)), rng.integers(3, size=300))
    (features, labels, _), bags = data.samples, draw_fold_bags(1, 300, seed=0)
    fold_forest = fit_forest(data, tree_type, bags=bags)
    config = ForestConfig(tree_type, 0.5, LARGE_BUDGET, seed=0)
    forest, out_of_fold = build_cross_fitted_forest(data, config, 1, executor)
    expected = fold_forest.predict_proba(features, 3, executor, bags)
    np.testing.assert_array_equal(out_of_fold, expected)
    fold_nodes, extended_nodes = fold_forest.trees.nodes, forest.trees.nodes[: fold_forest.n_nodes]
    is_split = fold_nodes["threshold"] != np.inf
    np.testing.assert_array_equal(extended_nodes[is_split], fold_nodes[is_split])
    assert np.mean(fold_forest.predict_proba(features, 3, executor).argmax(axis=1) == labels) < 0.9
    assert (forest.predict_proba(features, 3, executor).argmax(axis=1) == labels).all()


def test_stacking_subsample_keeps_both_of_two_alternating_classes():
    labels = np.arange(2 * MAX_STACKING_ROWS) % 2
    samples = make_training_data(np.zeros((len(labels), 1)), labels).samples
    biased_vectors = np.tile(np.float32([0.9, 0.1] + [0] * 14), (len(labels), 1, 1))
    votes = build_meta_features([biased_vectors], [])
    meta_learner = fit_meta_learner(votes, samples, 2)
    assert meta_learner.predict_proba(votes[:1], 2)[0, 0] == pytest.approx(0.5, abs=0.02)
    probabilities = cross_val_predict(votes, samples, 2, ParallelExecutor())
    np.testing.assert_allclose(probabilities[:, :2], 0.5, atol=0.02)


def test_params_reject_layer_over_tree_limit():
    Model("gcforest", {"n_estimators": 2500})
    with pytest.raises(InvalidInputError, match="10,004 trees; the limit is 10,000"):
        Model("gcforest", {"n_estimators": 2501})


def test_params_reject_max_features_over_one():
    with pytest.raises(InvalidInputError, match="max_features"):
        Model("gcforest", {"max_features": 1.5})
