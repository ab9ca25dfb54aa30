"""Each combination strategy, on a stream where it must improve on its members."""

import numpy as np
import pytest

from streamforest.models import EncodedRows
from streamforest.models.pdsrf.forest import PDSRF
from tests.models.ensemble.specs import ENSEMBLE_KINDS, build_model, make_ensemble, make_pdsrf
from tests.models.streams import make_batch, run_prequential

N_ROWS = 8000
TIME = np.arange(N_ROWS)
X, Y, Z = np.random.default_rng(0).random((3, N_ROWS))
ROWS = np.column_stack([X, Y, Z])
SHORT_WINDOW, LONG_WINDOW = make_pdsrf(window=150), make_pdsrf(window=N_ROWS)


def measure_accuracy(spec, labels, block=200, rows=ROWS):
    return run_prequential(build_model(spec), make_batch(rows, labels), block)[N_ROWS // 2 :].mean()


def measure_gain(kind, members, labels, **options):
    """The ensemble's accuracy minus that of its best member trained alone."""
    best_accuracy = max(measure_accuracy(member, labels, **options) for member in members)
    return measure_accuracy(make_ensemble(kind, *members), labels, **options) - best_accuracy


def make_checkerboard(size, x=X, y=Y):
    return (np.floor(x * size) + np.floor(y * size)) % 2 == 1


def test_bagging_reduces_variance_on_noisy_labels():
    labels = (X > Y) ^ (np.random.default_rng(1).random(N_ROWS) < 0.2)
    assert measure_gain("bagging", [make_pdsrf(1, copies=12, window=1000)], labels) > 0.05


def test_boosting_reduces_bias_more_than_bagging():
    weak = {"kind": "mondrian", "params": {"n_estimators": 1, "lifetime": 1.5}, "copies": 12}
    labels = np.hypot(X - 0.5, Y - 0.5) < 0.25
    boosted = measure_accuracy(make_ensemble("boosting", weak), labels)
    bagged = measure_accuracy(make_ensemble("bagging", weak), labels)
    assert boosted > max(measure_accuracy(weak, labels), bagged) + 0.04


def test_stacking_tracks_the_better_window_size():
    is_drifting = TIME // 1000 % 2 == 1
    labels = np.where(is_drifting, (Z > 0.5) ^ (TIME // 333 % 2 == 1), make_checkerboard(4))
    rows = np.column_stack([ROWS, is_drifting])
    assert measure_gain("stacking", [SHORT_WINDOW, LONG_WINDOW], labels, block=50, rows=rows) > 0.02


def test_cascade_generalization_remaps_the_classes_of_an_earlier_member():
    """The short window cannot learn the grid, nor the long one which class is relabeled now."""
    classes = (np.floor(X * 4) + np.floor(Y * 4)) % 3
    labels = np.where(classes == TIME // 500 % 3, 3, classes)
    members = [LONG_WINDOW, SHORT_WINDOW]
    assert measure_gain("cascade_generalization", members, labels, block=50) > 0.15


def test_cascading_matches_its_expensive_member_and_rarely_calls_it(monkeypatch):
    labels, cheap, expensive = X + Y > 2 * Z, make_pdsrf(4), make_pdsrf(48)
    cascade = make_ensemble("cascading", cheap, expensive)
    baseline = max(measure_accuracy(expensive, labels) - 0.005, measure_accuracy(cheap, labels))
    assert measure_accuracy(cascade, labels) > baseline

    model, row_counts, predict = build_model(cascade), [], PDSRF.predict
    model.learn(make_batch(ROWS[:-1000], labels[:-1000]))

    def record_predict(forest, features):
        row_counts.append(len(features))
        return predict(forest, features)

    monkeypatch.setattr(PDSRF, "predict", record_predict)
    model.predict(EncodedRows(ROWS[-1000:]))
    assert row_counts[0] == 1000
    assert 0 < row_counts[1] < 300
    assert model.describe()["members"][1]["weight"] == pytest.approx(row_counts[1] / 1000, abs=0.1)


def test_cascading_skips_an_overconfident_member():
    labels = (X > Y) ^ (np.random.default_rng(1).random(N_ROWS) < 0.15)
    members = [make_pdsrf(1, neighbor_vote=0), make_pdsrf(32)]
    assert measure_gain("cascading", members, labels) > -0.015


def test_delegating_dedicates_a_window_to_the_hard_region():
    labels = np.where(X < 0.2, make_checkerboard(4, Y, Z), X > 0.6)
    assert measure_gain("delegating", [make_pdsrf(16, copies=2, window=500)], labels) > 0.02


def test_arbitrating_selects_the_better_member_by_region():
    labels = np.where(Z < 0.5, make_checkerboard(4), (X > 0.5) ^ (TIME // 400 % 2 == 1))
    assert measure_gain("arbitrating", [SHORT_WINDOW, LONG_WINDOW], labels, block=50) > 0.03


@pytest.mark.parametrize("kind", ENSEMBLE_KINDS)
def test_inaccurate_member_barely_lowers_accuracy(kind):
    assert measure_gain(kind, [LONG_WINDOW, make_pdsrf(1, window=16)], make_checkerboard(5)) > -0.03


def test_fallback_ends_when_the_member_is_no_longer_better():
    model = build_model(make_ensemble("bagging", LONG_WINDOW, SHORT_WINDOW | {"copies": 3}))
    run_prequential(model, make_batch(ROWS, make_checkerboard(5))[:3000])
    assert model.describe()["stand_in"] == 0
    run_prequential(model, make_batch(ROWS, Z > 0.5)[3000:4000])
    assert model.describe()["stand_in"] != 0
