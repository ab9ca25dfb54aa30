"""When batch forests refit on a stream, and how their window respects the budget."""

import numpy as np
import pytest

from streamforest.models import EncodedRows, Model
from streamforest.models.numerics.arrays import resize_array
from tests.models.streams import make_batch, make_blobs, run_prequential


def test_refits_periodically_and_immediately_for_new_class():
    model = Model("random_forest", {"window": 400, "refit_after": 0.5, "n_estimators": 9})
    run_prequential(model, make_blobs(1000))
    n_fits = model.describe()["fits"]
    run_prequential(model, make_blobs(1000, seed=1))
    assert model.describe() | {"fits": n_fits + 5, "window_rows": 400} == model.describe()
    model.learn(make_batch([[50, 50, 50, 50]] * 3, [3] * 3))
    assert model.predict(EncodedRows(np.full((1, 4), 50.0))).probabilities.argmax() == 3


@pytest.mark.parametrize(
    ("kind", "params"),
    [("random_forest", {}), ("gcforest", {}), ("gcforest", {"answer": "stack_all"})],
)
def test_previous_trees_predict_until_refit_is_committed(kind, params):
    model, test_rows = Model(kind, params), make_blobs(50, seed=1).rows
    model.learn(make_blobs(400))
    expected = resize_array(model.predict(test_rows).probabilities, 50, 20)
    wider_batch = make_batch(np.random.default_rng(0).normal(size=(20, 24)), np.arange(20))
    model.learn_without_refit(wider_batch)
    commit_refit = model.learner.run_deferred_refit()
    for uncommitted in (model, Model.from_state(model.to_state())):
        np.testing.assert_array_equal(uncommitted.predict(test_rows).probabilities, expected)
    commit_refit()
    assert model.predict(wider_batch.rows).probabilities[:, 3:].any(axis=0).all()
    assert model.learner.run_deferred_refit() is None


def test_bags_of_many_trees_stay_within_budget():
    model = Model("random_forest", {"n_estimators": 1000, "memory_mb": 1})
    rows = np.random.default_rng(0).normal(size=(1500, 2))
    model.fit(make_batch(rows, (rows[:, 0] > 0).astype(int)))
    assert model.learner.draw_bags().nbytes <= 1e6
    assert model.describe()["short_of_memory"]
