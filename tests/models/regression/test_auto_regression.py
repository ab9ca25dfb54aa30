"""What `auto` does in regression beyond the contract."""

from dataclasses import replace

import numpy as np
import pytest

from streamforest.errors import InvalidInputError
from streamforest.models import KINDS, Model
from tests.models.streams import (
    compute_rmse,
    compute_signal,
    list_kinds,
    make_curve,
    predict_prequential_values,
)


def create_model():
    return Model("auto", n_jobs=1, task="regression")


def test_other_kinds_refuse_regression():
    kinds = list_kinds("regression")
    assert sorted(kinds) == ["auto", "linear", "mondrian", "pdsrf", "random_forest"]
    for kind in KINDS.keys() - kinds:
        with pytest.raises(
            InvalidInputError, match=f"{kind} does not support task=regression.*auto"
        ):
            Model(kind, task="regression")
    with pytest.raises(InvalidInputError, match="task must be classification or regression"):
        Model(task="ranking")


def test_follows_trend_beyond_the_range_seen():
    batch, trend = make_curve(5000), np.arange(5000) / 100
    values = predict_prequential_values(create_model(), replace(batch, labels=batch.labels + trend))
    errors = (values - trend - compute_signal(batch.rows.dense))[3000:]
    assert compute_rmse(errors, 0) < 0.45  # The trend within a block accounts for 0.29.
    assert abs(errors.mean()) < 0.15  # The last block's mean would lag by 1.


def test_withstands_heavy_tails():
    batch = make_curve(4000, noise=0)
    noisy = replace(batch, labels=batch.labels + np.random.default_rng(0).standard_t(2, 4000))
    values = predict_prequential_values(create_model(), noisy)
    assert compute_rmse(values[2000:], batch.labels[2000:]) < 0.6


def test_predicts_mean_of_skewed_target():
    batch = make_curve(5000, noise=0)
    noise = np.random.default_rng(0).lognormal(size=5000)  # Its median is 0.65 below its mean.
    values = predict_prequential_values(create_model(), replace(batch, labels=batch.labels + noise))
    assert np.mean((values - batch.labels - noise)[2000:]) == pytest.approx(0, abs=0.1)


def test_refit_changes_no_prediction_until_it_is_committed():
    deferred, inline, rows = create_model(), create_model(), make_curve(20, seed=1).rows
    for index, block in enumerate(make_curve(900).iter_blocks(100)):
        inline.learn(block)
        deferred.learn_without_refit(block)
        expected = deferred.predict(rows).values
        commit_refit = deferred.learner.run_deferred_refit()
        np.testing.assert_array_equal(deferred.predict(rows).values, expected)
        if index:
            commit_refit()
            assert not np.array_equal(deferred.predict(rows).values, expected)
    np.testing.assert_equal(deferred.to_state(), inline.to_state())


def test_large_batch_is_refitted_after_each_block():
    whole, blockwise, batch = create_model(), create_model(), make_curve(1500)
    whole.learn(batch)
    for block in batch.iter_blocks():
        blockwise.learn(block)
    np.testing.assert_equal(whole.to_state(), blockwise.to_state())


def test_provisional_sample_counts_at_once_and_is_rolled_back():
    model, batch = create_model(), make_curve(601)
    walk = np.cumsum(np.random.default_rng(1).normal(size=601))
    predict_prequential_values(model, replace(batch, labels=batch.labels + walk)[:600], block=1)
    row = batch.rows[600:]
    output = model.predict(row, with_votes=True)
    assert model.provisional_capacity > 0
    assert not model.add_provisional_sample(0, row, output, 1e9, 1.0)
    assert model.add_provisional_sample(0, row, output, output.values[0] + 5, 1.0)
    assert model.predict(row).values > output.values + 2
    model.rollback_provisional(1)
    assert model.predict(row).values == output.values


def test_describes_errors_of_members_in_target_units():
    model, batch = create_model(), make_curve(1000)
    predict_prequential_values(model, replace(batch, labels=1000 * batch.labels))
    members = model.describe()["members"]
    assert all(200 < member["mae"] < 800 for member in members)
    assert sum(abs(member["weight"]) for member in members) == pytest.approx(1)
