import numpy as np
import pytest
from river import checks

from streamforest import PDSRFClassifier, PDSRFRegressor, RandomForestRegressor, RiverRegressor
from streamforest.errors import InvalidInputError

RNG = np.random.default_rng(0)
X = RNG.uniform(0, 10, (1500, 2))
Y = 3 * X[:, 0] + RNG.normal(size=1500)


def test_saved_regressor_keeps_its_intervals(tmp_path):
    model = PDSRFRegressor(n_estimators=5, random_state=0).fit(X[:1000], Y[:1000])
    lower, upper = (intervals := model.predict_interval(X[1000:], level=0.8)).T
    assert np.mean((lower <= Y[1000:]) & (upper >= Y[1000:])) == pytest.approx(0.8, abs=0.1)
    assert next(iter(model.explain([[9, 5]])[0]["contributions"])) == "x0"
    model.save(path := tmp_path / "model")
    assert (PDSRFRegressor.load(path).predict_interval(X[1000:], 0.8) == intervals).all()
    with pytest.raises(InvalidInputError, match=r"PDSRFRegressor\.load"):
        PDSRFClassifier.load(path)


@pytest.mark.parametrize("level", [0.8, 0.9])
def test_intervals_after_fit_reach_their_level_on_average(level):
    coverages = []
    for seed in range(20):
        model = PDSRFRegressor(n_estimators=5, random_state=seed).fit(X[:1000], Y[:1000])
        lower, upper = model.predict_interval(X[1000:], level).T
        coverages.append(np.mean((lower <= Y[1000:]) & (upper >= Y[1000:])))
    assert np.mean(coverages) == pytest.approx(level, abs=0.03)


def test_classifier_never_infers_regression():
    model = PDSRFClassifier(n_estimators=2).fit(X[:300], np.arange(300) % 150)
    assert len(model.partial_fit(X[:1], [0.5]).classes_) == 151


def test_forest_diagnostics():
    forest = RandomForestRegressor(n_estimators=30, random_state=0).fit(X, Y)
    assert forest.oob_score_ > 0.95
    assert forest.feature_importances_[0] > 0.9
    assert np.nanmean(np.abs(forest.oob_prediction_ - Y)) < 1.5


def test_passes_river_estimator_checks():
    model = RiverRegressor("pdsrf", n_estimators=4)
    assert not model._unit_test_skips()
    checks.check_estimator(model)


@pytest.mark.parametrize("delay", [0, 30])
def test_river_regressor_learns_single_rows(delay):
    model, errors = RiverRegressor("pdsrf", n_estimators=5, seed=0), []
    records = [dict(zip("ab", row, strict=True)) for row in X[:700].tolist()]
    assert model.predict_interval_one(records[0]) == (-np.inf, np.inf)
    for index, record in enumerate(records):
        errors.append(abs(model.predict_one(record) - Y[index]))
        if index >= delay:
            model.learn_one(records[index - delay], Y[index - delay])
    assert np.mean(errors[-200:]) < 1.5
    lower, upper = model.predict_interval_one(records[0])
    assert lower < model.predict_one(records[0]) < upper
    with pytest.raises(InvalidInputError, match="must be a number"):
        model.learn_one(records[0], float("nan"))
