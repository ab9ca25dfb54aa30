"""Alerts on broken inputs, and their absence on stationary streams."""

import pickle

import numpy as np
import polars as pl
import pytest

from streamforest.streaming.monitoring.column_comparison import MIN_SHIFT
from streamforest.streaming.monitoring.prediction_log import LoggedRows, PredictionLog
from streamforest.streaming.monitoring.two_sample import compute_numeric_shift
from streamforest.streaming.stream import StreamingModel

WORDS = ["late", "order", "refund", "thanks", "please", "broken", "great", "parcel", "box", "help"]
FAULTS = [
    ("amount", "shift", pl.col("amount") * 100),
    ("centered", "shift", pl.col("centered") * 2.54),
    ("mostly_zero", "shift", pl.col("mostly_zero") * 100),
    ("epoch", "shift", pl.col("epoch") * 1000),
    ("amount", "missing", pl.lit(None)),
    ("mostly_null", "missing", pl.lit(None)),
    ("message", "missing", pl.lit(None)),
    ("country", "unseen", pl.col("country").replace("fr", "France")),
    ("product", "unseen", pl.col("product").replace("p2", "renamed")),
]


def make_rows(start, row_count):
    rng, index = np.random.default_rng(start), np.arange(start, start + row_count)
    rows = pl.DataFrame(
        {
            "amount": rng.lognormal(size=row_count),
            "centered": rng.normal(size=row_count),
            "mostly_zero": rng.lognormal(size=row_count) * (rng.random(row_count) < 0.1),
            "mostly_null": [value if value < 0.1 else None for value in rng.random(row_count)],
            "country": rng.choice(["us", "de", "fr"], row_count, p=[0.7, 0.25, 0.05]),
            "product": [f"p{number}" for number in rng.zipf(1.2, row_count)],
            "message": [" ".join(rng.choice(WORDS, 8)) for _ in index],
            "counter": index,
            "order_id": [f"order-{number}" for number in index],
            "epoch": 1.7e9 + 7 * index,
            "created": (1_700_000_000_000 + 7000 * index).astype("datetime64[ms]"),
        }
    )
    return rows, (rows["amount"] > 1).to_list()


def list_alerts(model):
    return [(alert["column"], alert["type"]) for alert in model.compare_inputs()["alerts"]]


@pytest.fixture(scope="module")
def pickled_model():
    model = StreamingModel("pdsrf", {"n_estimators": 5})
    for start in range(0, 3000, 500):
        model.learn(*make_rows(start, 500))
    return pickle.dumps(model)


@pytest.fixture
def model(pickled_model):
    return pickle.loads(pickled_model)


@pytest.mark.parametrize(("column", "alert_type", "fault"), FAULTS)
def test_fault_raises_alert_until_repaired(model, column, alert_type, fault):
    model.predict(make_rows(3000, 1000)[0].with_columns(fault.alias(column)))
    assert list_alerts(model) == [(column, alert_type)]
    model.predict(make_rows(4000, 1000)[0])
    assert list_alerts(model) == []


def test_absent_column_in_single_rows_raises_alert(model):
    model.predict_records(make_rows(3000, 150)[0].drop("country").to_dicts())
    assert list_alerts(model) == [("country", "missing")]
    assert model.compare_inputs()["columns"]["country"]["missing_rate"] == 1


def test_fault_raises_alert_while_it_is_learned(model):
    for start in range(3000, 4000, 100):
        rows, labels = make_rows(start, 100)
        model.predict(rows := rows.with_columns(pl.col("amount") * 100))
        model.learn(rows, labels)
    assert list_alerts(model) == [("amount", "shift")]


def test_stationary_stream_raises_no_alert_long_after_learning(model):
    for start in (3000, 3200, 10**4, 10**5, 10**6, 10**7):
        model.predict(make_rows(start, 300)[0])
        assert list_alerts(model) == []


def test_wide_stationary_stream_raises_no_alert():
    rows = pl.from_numpy(np.random.default_rng(0).normal(size=(1500, 300)))
    model = StreamingModel("linear")
    model.learn(rows[:500], rows[:500, 0] > 0)
    for start in range(500, 1500, 250):
        model.predict(rows[start : start + 250])
        assert list_alerts(model) == []
    assert len(model.compare_inputs()["columns"]) == 300


def test_new_column_is_not_missing_in_earlier_predictions(model):
    model.predict(make_rows(3000, 500)[0])
    for start in range(3500, 6500, 500):
        rows, labels = make_rows(start, 500)
        model.learn(rows.with_columns(extra=pl.col("centered")), labels)
    assert list_alerts(model) == []


def test_prediction_distribution_shifts(model):
    model.predict(make_rows(3000, 1000)[0])
    assert model.compare_inputs()["predictions"]["shift"] < 0.1
    model.predict(make_rows(4000, 1000)[0].with_columns(pl.col("amount") * 100))
    assert model.compare_inputs()["predictions"]["shift"] > 0.3


def test_log_keeps_newest_rows_within_budget():
    log, values = PredictionLog(64 * 8 * 5 * 10), np.arange(50.0)
    for part in np.split(values, [1, 2, 9, 13, 40, 41, 47]):
        log.append(np.column_stack([part, part]), part, 0)
        rows = log.copy_rows()
        expected = values[: int(part[-1]) + 1][-10:].tolist()
        assert rows.features[:, 0].tolist() == rows.outputs.tolist() == expected


def test_merge_prefers_newest_rows():
    stale, active = PredictionLog(2**30), PredictionLog(2**30)
    stale.append(np.zeros((1000, 1)), np.zeros(1000), 0)
    active.append(np.ones((1000, 2)), np.ones(1000), 0)
    assert (LoggedRows.merge([active.copy_rows(), stale.copy_rows()], 2).features == 1).all()


def test_log_takes_only_the_unused_budget():
    budget, row_bytes, values = 64 * 400, 40, np.arange(20.0)
    log = PredictionLog(budget)
    for free_rows, expected_count in [(99, 10), (3, 3), (0, 0), (-1, 0), (5, 5)]:
        log.limit_memory(budget - free_rows * row_bytes)
        assert len(log.copy_rows().outputs) <= expected_count
        log.append(np.column_stack([values, values]), values, 0)
        assert log.copy_rows().outputs.tolist() == values[20 - expected_count :].tolist()
        assert log.get_reserved_bytes(2) == expected_count * row_bytes


@pytest.mark.parametrize(("period", "sigma"), [(1, 4), (20, 3), (50, 1), (100, 0.5)])
def test_unit_change_of_skewed_or_rare_values_is_significant(period, sigma):
    rng = np.random.default_rng(0)

    def draw_values(count):
        return rng.lognormal(0, sigma, count) * (np.arange(count) % period == 0)

    for _ in range(10):
        reference, recent = draw_values(2000), draw_values(1000)
        assert not compute_numeric_shift(reference, recent).is_significant
        size, is_significant = compute_numeric_shift(reference, recent * 100)
        assert (is_significant, size >= MIN_SHIFT) == (True, True)


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_log_counts_against_the_budget(task):
    model = StreamingModel("pdsrf", {"memory_mb": 1}, task=task)
    rows = pl.from_numpy(np.random.default_rng(0).normal(size=(2000, 20)))
    model.learn(rows, (rows[:, 0] > 0).cast(int))
    model.predict(rows)
    log_bytes = sum(array.nbytes for array in model.copy_predicted_rows())
    assert 0 < log_bytes == model.model_bytes - model.model.memory_bytes
    assert model.model_bytes <= 1e6
