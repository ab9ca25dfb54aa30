"""The random forest's training-set diagnostics, on data with a known ground truth."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_selection import SelectFromModel

from streamforest import RandomForestClassifier
from streamforest.errors import InvalidInputError


def fit_forest(X, y=None, sample_weight=None, **params):
    params = {"n_estimators": 60, "random_state": 0} | params
    return RandomForestClassifier(**params).fit(X, y, sample_weight)


def make_two_clusters(n_rows=300, separation=8.0):
    rng = np.random.default_rng(0)
    is_far = rng.random(n_rows) < 0.5
    X = rng.normal(size=(n_rows, 4)) + separation * is_far[:, None]
    return X, np.where(is_far, "far", "near")


def test_oob_probabilities_match_naive_computation():
    X, y = make_two_clusters(separation=1)
    weights = np.resize([1.0, 0, 1], len(X))
    forest, has_weight = fit_forest(X, y, weights, n_estimators=5), weights > 0
    model, leaves, labels = forest.stream_.model, forest.apply(X[has_weight]), y[has_weight]
    bags = model.learner.draw_bags()[:, model.get_fit_order(has_weight.sum()).argsort()]
    votes = np.zeros((has_weight.sum(), 2))
    for tree_leaves, bag in zip(leaves.T, bags, strict=True):
        leaf_labels = dict(zip(tree_leaves[bag > 0], labels[bag > 0], strict=True))
        for row in np.flatnonzero(bag == 0):
            votes[row] += forest.classes_ == leaf_labels[tree_leaves[row]]
    has_votes, actual = votes.any(axis=1), forest.oob_decision_function_
    assert np.isnan(actual[~has_weight]).all()
    assert np.isnan(actual[has_weight][~has_votes]).all()
    expected = votes[has_votes] / votes[has_votes].sum(axis=1, keepdims=True)
    np.testing.assert_allclose(actual[has_weight][has_votes], expected, atol=1e-6)
    is_correct = forest.classes_[expected.argmax(axis=1)] == labels[has_votes]
    assert forest.oob_score_ == pytest.approx(is_correct.mean())


@pytest.mark.parametrize("n_shops", [40, 1000, 10**9])
def test_random_labels_score_at_chance_for_any_cardinality(n_shops):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"shop": rng.integers(n_shops, size=3000), "x": rng.random(3000)})
    forest = fit_forest(X, rng.integers(2, size=3000), columns={"shop": "category"})
    assert forest.oob_score_ == pytest.approx(0.5, abs=0.03)
    assert np.abs(forest.permutation_importances_).max() < 0.02


@pytest.mark.parametrize("informative", ["number", "color", "shop", "missing", "day"])
def test_only_informative_column_has_importance(informative):
    rng = np.random.default_rng(0)
    values = rng.integers(60, size=(5, 1200))
    X = pd.DataFrame(
        {
            "shop": [f"shop {index}" for index in values[0]],
            "number": values[1],
            "note": "ignored",
            "missing": np.where(values[2] % 2, np.nan, rng.random(1200)),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(values[3], "D"),
            "color": np.array(["red", "green", "blue", "grey"])[values[4] % 4],
        }
    )
    y = {
        "shop": values[0] % 2,
        "number": values[1] < 30,
        "missing": values[2] % 2,
        "day": values[3] % 7 < 3,
        "color": values[4] % 2,
    }[informative]
    forest = fit_forest(X, y, columns={"note": "ignore"})
    importances = dict(zip(forest.feature_names_in_, forest.permutation_importances_, strict=True))
    assert 0.4 < importances.pop(informative) < 0.55  # a perfect tree would lose 0.5
    assert np.abs(list(importances.values())).max() < 0.02
    assert importances["note"] == 0
    assert forest.feature_importances_.sum() == pytest.approx(1)


def test_select_from_model_uses_importances():
    X = np.random.default_rng(0).normal(size=(400, 12))
    selector = SelectFromModel(RandomForestClassifier(random_state=0))
    assert selector.fit(X, X[:, 2] > X[:, 10]).get_support(indices=True).tolist() == [2, 10]


def test_interactions_detect_xor_columns():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(1500, 4)), columns=list("dcba"))
    forest = fit_forest(X, (X["a"] > 0) ^ (X["c"] > 0))
    matrix = forest.interactions()
    assert matrix[1, 3] == matrix[3, 1] > 0.3
    assert (np.abs(matrix) > 0.03).sum() == 2
    assert forest.interactions(["a", 0, "c"])[0, 2] == pytest.approx(matrix[1, 3], abs=0.02)
    with pytest.raises(InvalidInputError, match="distinct"):
        forest.interactions(["a", 3])


def test_proximities_match_leaves_from_apply():
    X, y = make_two_clusters(separation=1)
    forest = fit_forest(X, y)
    leaves = forest.apply(X)
    expected = (leaves[:, None] == leaves).mean(axis=2)
    np.testing.assert_allclose(forest.proximities(X), expected, rtol=1e-6)
    np.testing.assert_allclose(forest.proximities(X[:5], X[9:]), expected[:5, 9:], rtol=1e-6)


def test_mislabeled_rows_have_highest_outlier_scores():
    X, y = make_two_clusters()
    mislabeled = [3, 120, 299]
    y[mislabeled] = np.where(y[mislabeled] == "far", "near", "far")
    scores = fit_forest(X, y).outlier_scores_
    assert sorted(scores.argsort()[-3:]) == mislabeled
    assert scores[mislabeled].min() > 10
    assert np.median(scores) == pytest.approx(0, abs=0.01)


def test_unsupervised_forest_finds_clusters_and_outlier():
    X, y = make_two_clusters()
    X[17] = [0, 8, 0, 8]
    forest = fit_forest(X)
    assert forest.oob_score_ > 0.85
    assert forest.outlier_scores_.shape == (300,)
    assert forest.outlier_scores_.argmax() == 17
    assert forest.predict([[0, 0, 0, 0], [8, 0, 0, 8]]).tolist() == ["real", "shuffled"]
    proximities, is_same_cluster = forest.proximities(X), y[:, None] == y
    assert proximities[is_same_cluster].mean() > 20 * proximities[~is_same_cluster].mean()


def test_unsupervised_forest_hides_shuffled_rows_and_ignores_ids():
    X = pd.DataFrame(np.random.default_rng(0).random((800, 2)), columns=["a", "b"])
    X["id"] = [f"row {index}" for index in range(800)]
    forest, records = fit_forest(X), X.to_dict("records")
    assert forest.oob_score_ < 0.53
    for explanation in forest.explain(X[:30]):
        assert all(similar["row"] in records for similar in explanation["similar_rows"])
    assert list(forest.prototypes()) == ["real"]


def test_diagnostics_are_invariant_to_n_jobs_and_pickling():
    X, y = make_two_clusters(separation=1)
    serial = fit_forest(X, y, n_jobs=1)
    restored = pickle.loads(pickle.dumps(fit_forest(X, y, n_jobs=3)))
    for name in ("oob_decision_function_", "permutation_importances_error_", "outlier_scores_"):
        np.testing.assert_array_equal(getattr(serial, name), getattr(restored, name))
    np.testing.assert_array_equal(serial.interactions(), restored.interactions())


def test_unavailable_diagnostics_raise_attribute_error():
    X, y = make_two_clusters()
    assert not hasattr(RandomForestClassifier(), "oob_score_")
    assert not hasattr(fit_forest(X, y).partial_fit(X[:9], y[:9]), "oob_score_")
    with pytest.raises(AttributeError, match="bootstrap=True"):
        _ = fit_forest(X, y, tree_type="extra").feature_importances_
    windowed = fit_forest(X, y, window=100)
    assert windowed.oob_score_ > 0.95
    with pytest.raises(AttributeError, match="need all 300 rows, but the forest stores only"):
        _ = windowed.outlier_scores_
