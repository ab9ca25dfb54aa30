"""The part of the contract that is specific to regression."""

from dataclasses import replace

import numpy as np
import pytest

from streamforest.errors import InvalidInputError
from streamforest.models import Model
from tests.models.streams import (
    append_categorical,
    compute_rmse,
    compute_signal,
    list_kinds,
    make_curve,
    make_regression_batch,
    predict_prequential_values,
)

pytestmark = pytest.mark.parametrize("kind", list_kinds("regression"))

TEST_BATCH = make_curve(1000, seed=99)
SIGNAL = compute_signal(TEST_BATCH.rows.dense)
MAX_RMSE = 0.4  # From the signal, whose standard deviation is 1.4.


def create_model(kind, **params):
    params |= {"n_estimators": 15} if kind == "random_forest" else {}
    return Model(kind, params, n_jobs=1, task="regression")


def compute_coverage(model, batch):
    lower, upper = model.compute_intervals(model.predict(batch.rows)).T
    return np.mean((lower <= batch.labels) & (batch.labels <= upper))


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (-1e15, 0), (1, 1e12)])
def test_learns_target_of_any_scale(kind, scale, offset):
    model, batch = create_model(kind), make_curve(1200)
    predict_prequential_values(model, replace(batch, labels=batch.labels * scale + offset))
    values = (model.predict(TEST_BATCH.rows).values - offset) / scale
    assert compute_rmse(values, SIGNAL) < MAX_RMSE


def test_fit_learns_sorted_rows_and_calibrates_intervals(kind):
    model, batch = create_model(kind), make_curve(2000)
    model.fit(batch[np.argsort(batch.labels)])
    assert compute_rmse(model.predict(TEST_BATCH.rows).values, SIGNAL) < MAX_RMSE
    assert compute_coverage(model, TEST_BATCH) == pytest.approx(0.9, abs=0.05)


def test_predicts_constant_target_exactly_until_it_varies(kind):
    model, batch = create_model(kind), make_curve(1500)
    predict_prequential_values(model, replace(batch[:30], labels=np.full(30, 0.1)), block=10)
    output = model.predict(TEST_BATCH.rows[:5])
    np.testing.assert_array_equal(output.values, 0.1)
    np.testing.assert_array_equal(model.compute_intervals(output), 0.1)
    predict_prequential_values(model, batch)
    assert compute_rmse(model.predict(TEST_BATCH.rows).values, SIGNAL) < MAX_RMSE


@pytest.mark.parametrize("index", [0, 2, 700])
def test_absurd_target_does_not_affect_later_rows(kind, index):
    model, batch = create_model(kind), make_curve(1500)
    batch.labels[index] = 1e30
    predict_prequential_values(model, batch[:8], block=1)
    predict_prequential_values(model, batch[8:])
    output = model.predict(TEST_BATCH.rows)
    assert np.median(np.abs(output.values - SIGNAL)) < 0.25
    assert np.diff(model.compute_intervals(output)).mean() < 2


def test_predicts_weighted_mean_of_duplicate_rows(kind):
    is_high = np.random.default_rng(0).random(2000) < 0.2
    batch = make_regression_batch(np.ones((2000, 2)), 10 * is_high, np.where(is_high, 2, 1))
    values = predict_prequential_values(create_model(kind), batch)
    assert values[1000:].mean() == pytest.approx(10 / 3, abs=0.5)  # The median is 0.


def test_learns_categories_without_leaking_targets(kind):
    generator = np.random.default_rng(0)
    codes, effects = generator.integers(60, size=2000), generator.normal(size=60)
    batch = append_categorical(make_curve(2000), codes)
    batch = replace(batch, labels=effects[codes] + 0.5 * generator.normal(size=2000))
    values = predict_prequential_values(create_model(kind), batch)
    assert 0.48 < compute_rmse(values[1000:], batch.labels[1000:]) < 0.7


def test_delayed_labels_keep_accuracy_and_coverage(kind):
    model, pending, is_covered = create_model(kind), [], []
    for block in make_curve(3500).iter_blocks(100):
        output = model.predict(block.rows, with_votes=True)
        assert output.votes.shape == (100, model.n_votes, 1)
        lower, upper = model.compute_intervals(output).T
        is_covered.extend((lower <= block.labels) & (block.labels <= upper))
        pending.append(replace(block, votes=output.votes))
        if len(pending) > 4:
            model.learn(pending.pop(0))
    assert np.mean(is_covered[500:]) == pytest.approx(0.9, abs=0.03)
    assert compute_rmse(model.predict(TEST_BATCH.rows).values, SIGNAL) < MAX_RMSE


def test_similar_rows_have_similar_raw_targets(kind):
    model, batch = create_model(kind), make_curve(800)
    model.learn(replace(batch, labels=batch.labels + 100))
    rows, targets = model.sample_buffer.get_window_rows()
    np.testing.assert_array_equal(targets[::-1], batch.labels + 100)
    neighbors, _ = model.build_proximity_search(rows, targets).find_similar(
        TEST_BATCH.rows.dense, 3
    )
    assert compute_rmse(targets[neighbors.rows].mean(axis=1) - 100, SIGNAL) < 0.5


@pytest.mark.parametrize("target", [np.nan, np.inf, -1e101])
def test_invalid_target_is_refused_before_any_row_is_learned(kind, target):
    model, batch = create_model(kind), make_curve(600)
    batch.labels[-1] = target
    for method in (model.learn, model.fit):
        with pytest.raises(InvalidInputError, match=r"target must be a number from -1e\+100"):
            method(batch)
    assert not model.is_trained
    assert np.isnan(model.compute_intervals(model.predict(batch.rows))).all()
