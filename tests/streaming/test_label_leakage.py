"""Detection of columns that are a recoding of the label."""

from datetime import datetime, timedelta

import numpy as np
import pytest

from streamforest.data import Table
from streamforest.streaming import label_leakage
from streamforest.streaming.stream import StreamingModel

RECODINGS = {
    "same": lambda label: f"class {label}",
    "id": lambda label: [70, -3, 12][label],
    "null_for_one_class": lambda label: [None, "b", "c"][label],
}


def create_stream(**options):
    return StreamingModel("pdsrf", {"n_estimators": 1}, **options)


def draw_labels(n_rows, shares=(0.5, 0.3, 0.2)):
    return np.random.default_rng(0).choice(len(shares), n_rows, p=shares).tolist()


def learn_columns(stream, columns, labels, batch_size):
    """Return the first row of each batch that got a leakage warning, and the warning."""
    table = Table(columns | {"noise": np.random.default_rng(1).normal(size=len(labels))})
    names, found = [f"class {label}" for label in labels], []
    for start in range(0, len(labels), batch_size):
        rows = slice(start, start + batch_size)
        warnings = stream.learn(table[rows], names[rows]).warnings
        found += [(start, warning) for warning in warnings if warning["code"] == "label_leakage"]
    return found


@pytest.mark.parametrize("batch_size", [1, 50, 300])
@pytest.mark.parametrize("recode", RECODINGS.values(), ids=RECODINGS)
def test_recoded_label_is_reported_once(recode, batch_size):
    labels = draw_labels(300)
    columns = {"outcome": list(map(recode, labels))}
    [(start, warning)] = learn_columns(create_stream(), columns, labels, batch_size)
    assert start < 100
    assert warning["column"] == "outcome"
    assert "'outcome'" in warning["detail"]
    assert f"{warning['count']} rows" in warning["detail"]


@pytest.mark.parametrize("batch_size", [10, 500])
def test_late_column_is_reported_promptly(batch_size):
    stream, labels = create_stream(), draw_labels(10_000)
    assert not learn_columns(stream, {}, labels, 1000)
    [(start, warning)] = learn_columns(stream, {"late": labels[:500]}, labels[:500], batch_size)
    assert (warning["column"], start < 100) == ("late", True)


def test_copy_of_rare_label_is_reported():
    labels = draw_labels(5000, (0.995, 0.005))
    assert learn_columns(create_stream(), {"flag": [bool(y) for y in labels]}, labels, 250)


def test_copy_in_half_of_the_rows_is_reported():
    labels = draw_labels(300)
    copy = [label if index % 2 else None for index, label in enumerate(labels)]
    assert learn_columns(create_stream(), {"copy": copy}, labels, 100)


def test_fit_reports_copy_in_sorted_table():
    labels = sorted(draw_labels(100))
    [warning] = create_stream().fit(Table({"row": range(100), "copy": labels}), labels)
    assert (warning["code"], warning["column"]) == ("label_leakage", "copy")


def test_batches_that_are_prepared_together_report_once():
    stream, labels = create_stream(), draw_labels(400)
    table = Table({"row": range(400), "copy": labels})
    [result] = stream.apply_batches([stream.preparer.prepare_blocks(table, labels, None, 50)])
    assert [warning["column"] for warning in result.warnings] == ["copy"]


def test_ignored_column_is_not_reported():
    stream, labels = create_stream(), draw_labels(300)
    assert not learn_columns(stream, {"copy": labels[:30]}, labels[:30], 30)
    stream.apply_config(stream.prepare_config(columns={"copy": "ignore"}))
    assert not learn_columns(stream, {"copy": labels}, labels, 10)


@pytest.mark.parametrize(
    "labels",
    [draw_labels(1000), list(range(100)), [0] * 500 + [1] * 500, np.repeat(draw_labels(20), 50)],
    ids=["random", "singletons", "two_runs", "many_runs"],
)
def test_ids_and_timestamps_are_not_reported(labels):
    runs = np.cumsum(np.diff(labels, prepend=0) != 0).tolist()
    columns = {
        "id": [f"row {index}" for index in range(len(labels))],
        "seconds": range(len(labels)),
        "run": runs,
        "run_start": [datetime(2024, 1, 1) + timedelta(days=run) for run in runs],
        "constant": [1] * len(labels),
    }
    assert not learn_columns(create_stream(), columns, list(labels), 25)


def test_strong_feature_is_not_reported():
    labels = draw_labels(2000, (0.5, 0.5))
    feature = [label ^ (index % 20 == 0) for index, label in enumerate(labels)]
    assert not learn_columns(create_stream(), {"feature": feature}, labels, 100)


@pytest.mark.parametrize("labels", [[0, 1] * 10, [0] * 200 + [1] * 5, [0] * 100])
def test_insufficient_sample_is_not_reported(labels):
    assert not learn_columns(create_stream(), {"copy": labels}, labels, len(labels))


def test_checks_become_rare(monkeypatch):
    samples, sample_rows = [], label_leakage._sample_rows
    monkeypatch.setattr(
        label_leakage,
        "_sample_rows",
        lambda *args: samples.append(sample_rows(*args)) or samples[-1],
    )
    learn_columns(create_stream(), {"row": range(20_000)}, draw_labels(20_000), 200)
    assert 0 < len(samples) <= 10
    assert max(len(rows) for rows, *_ in samples) <= 2 * label_leakage.SAMPLE_ROWS
