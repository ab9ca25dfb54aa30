"""Compatibility of every exported estimator with scikit-learn's checks and meta-estimators."""

import pickle

import joblib
import numpy as np
import pytest
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import streamforest

pytestmark = pytest.mark.filterwarnings("ignore:sorted_by_class")  # as iris is

EXPORTS = [getattr(streamforest, name) for name in streamforest.__all__]
ESTIMATORS = [cls for cls in EXPORTS if isinstance(cls, type) and issubclass(cls, BaseEstimator)]

# The checks fit each estimator about a hundred times.
FAST_PARAMS = {"n_estimators": 5, "members": [{"kind": "pdsrf", "params": {"n_estimators": 5}}] * 2}
EXPECTED_FAILURES = {
    f"check_sample_weight_equivalence_on_{data}_data": "a repeated row changes the random draws"
    for data in ("dense", "sparse")
}


@pytest.fixture(params=ESTIMATORS, ids=lambda estimator: estimator.__name__)
def estimator(request):
    accepted = request.param().get_params()
    return request.param(**{name: value for name, value in FAST_PARAMS.items() if name in accepted})


def test_passes_estimator_checks(estimator):
    results = check_estimator(estimator, expected_failed_checks=EXPECTED_FAILURES, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > (
        50 if is_classifier(estimator) else 45
    )


def test_predict_is_argmax_of_tied_probabilities():
    X, y = load_iris(return_X_y=True)
    model = streamforest.RandomForestClassifier(n_estimators=2, random_state=0).fit(X, 2 - y)
    probabilities = model.predict_proba(X)
    assert (probabilities.max(axis=1) == 0.5).any()
    np.testing.assert_array_equal(model.predict(X), probabilities.argmax(axis=1))


def test_partial_fit_after_memory_mapped_load(tmp_path):
    X, y = load_iris(return_X_y=True)
    model = streamforest.StreamForestClassifier().fit(X, y)
    joblib.dump(model, tmp_path / "model")
    mapped = joblib.load(tmp_path / "model", mmap_mode="r")
    expected = model.partial_fit(X, y).predict_proba(X)
    np.testing.assert_array_equal(mapped.partial_fit(X, y).predict_proba(X), expected)


def test_grid_search_over_pipeline_can_be_pickled_and_cloned(estimator):
    X, y = load_iris(return_X_y=True, as_frame=True)
    pipeline = Pipeline([("scale", StandardScaler()), ("model", estimator)])
    grid = {"model__random_state": np.array([1, 2])}
    scoring, method = (
        ("roc_auc_ovr", "predict_proba") if is_classifier(estimator) else ("r2", "predict")
    )
    folds = list(StratifiedKFold(2).split(X, y))
    search = GridSearchCV(pipeline, grid, cv=folds, scoring=scoring).fit(X, y)
    assert search.best_score_ > (0.9 if is_classifier(estimator) else 0.7)
    for copy in (pickle.loads(pickle.dumps(search)), clone(search.best_estimator_).fit(X, y)):
        np.testing.assert_array_equal(getattr(copy, method)(X), getattr(search, method)(X))
