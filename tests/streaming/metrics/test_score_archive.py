"""Curves over windows that are longer than the recent rows."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from streamforest.errors import InvalidInputError
from streamforest.storage.migrations.format_2.metrics import migrate_metrics
from streamforest.streaming.metrics import MAX_WINDOW_ROWS, PrequentialMetrics, compute_class_curves
from streamforest.streaming.metrics.accumulators import NO_PREDICTION, RECENT_ROWS
from streamforest.streaming.metrics.curves import MIN_CLASS_ROWS


def make_binary_rows(rng, n_rows, positive_share):
    """Return labels and their posterior probabilities under two Gaussians."""
    labels = (rng.random(n_rows) < positive_share).astype(int)
    odds = np.exp(3 * rng.normal(3 * labels) - 4.5) * positive_share / (1 - positive_share)
    return labels, np.c_[1 / (1 + odds), odds / (1 + odds)]


def record_rows(metrics, labels, probabilities):
    predicted = probabilities.argmax(axis=1)
    metrics.record_predictions(labels, predicted, probabilities, np.ones(len(labels)))
    return metrics


def get_curves(metrics, n_classes=2, **options):
    return compute_class_curves(metrics.get_score_window(), range(n_classes), **options)


@pytest.mark.parametrize("seed", range(3))
def test_threshold_for_target_precision_delivers_it_on_later_rows(seed):
    rng = np.random.default_rng(seed)
    metrics = record_rows(PrequentialMetrics(), *make_binary_rows(rng, 120_000, 0.005))
    [curves] = get_curves(metrics, labels=[1])
    assert curves["positives"] == MIN_CLASS_ROWS
    labels, probabilities = make_binary_rows(rng, 1_000_000, 0.005)
    for target in (0.3, 0.5, 0.7, 0.9):
        point = np.flatnonzero(np.array(curves["precision"]) >= target)[-1]
        is_flagged = probabilities[:, 1] >= curves["threshold"][point]
        assert labels[is_flagged].mean() == pytest.approx(target, abs=0.06)
        assert is_flagged[labels == 1].mean() == pytest.approx(curves["recall"][point], abs=0.06)


@pytest.mark.parametrize("decimals", [1, 17])
@pytest.mark.parametrize("rows", [None, 50, 900, 1001, 4321, MAX_WINDOW_ROWS])
def test_thresholds_are_exact_for_reported_counts(rows, decimals):
    rng = np.random.default_rng(decimals)
    probabilities = rng.dirichlet([2, 1, 0.3], 7300).round(decimals)
    labels = (probabilities * rng.random((7300, 3))).argmax(axis=1)
    predicted = np.where(rng.random(7300) < 0.05, NO_PREDICTION, probabilities.argmax(axis=1))
    arrays = labels, predicted, probabilities, rng.uniform(0.1, 3, 7300)
    metrics = PrequentialMetrics()
    for block in np.split(np.arange(7300), [1, 999, 1000, 1001, 3500, 6000, 6700]):
        metrics.record_predictions(*(array[block] for array in arrays))

    scored = [array[predicted != NO_PREDICTION] for array in arrays]
    class_curves = get_curves(metrics, 3, rows=rows)
    assert len(class_curves) == 3
    for curves in class_curves:
        assert rows is None or curves["rows"] == min(rows, len(scored[0]))
        labels, _, probabilities, weights = (array[-curves["rows"] :] for array in scored)
        is_positive, scores = labels == curves["label"], probabilities[:, curves["label"]]
        is_flagged = scores >= np.array(curves["threshold"])[:, None]
        assert curves["positives"] == is_positive.sum()
        assert curves["true_positives"] == (is_flagged & is_positive).sum(axis=1).tolist()
        expected = is_flagged @ (weights * is_positive) / (is_flagged @ weights)
        assert curves["precision"] == pytest.approx(expected)
        expected = roc_auc_score(is_positive, scores, sample_weight=weights)
        assert curves["roc_auc"] == pytest.approx(expected)


def test_default_window_is_shortest_with_enough_positives_and_negatives():
    labels = np.tile([2] + [0, 1] * 12, 1000)
    metrics = record_rows(PrequentialMetrics(), labels, np.eye(3)[labels])
    windows = [(curves["rows"], curves["positives"]) for curves in get_curves(metrics, 3)]
    assert windows == [(1000, 480), (1000, 480), (25 * MIN_CLASS_ROWS, MIN_CLASS_ROWS)]

    labels = labels // 2
    metrics = record_rows(PrequentialMetrics(), labels, np.eye(2)[labels])
    assert [curves["rows"] for curves in get_curves(metrics)] == [25 * MIN_CLASS_ROWS] * 2


def test_default_window_of_new_class_excludes_rows_that_predate_it():
    metrics = record_rows(PrequentialMetrics(), np.zeros(5000), np.ones((5000, 1)))
    record_rows(metrics, np.arange(2000) % 100 == 0, np.full((2000, 2), 0.5))
    [curves] = get_curves(metrics, labels=[1])
    assert (curves["rows"], curves["positives"], curves["roc_auc"]) == (2000, 20, 0.5)
    for recorder in (metrics, PrequentialMetrics.from_state(metrics.to_state())):
        [curves] = get_curves(recorder, labels=[1], rows=7000)
        assert (curves["threshold"], curves["true_positives"]) == ([0.5, 0], [20, 20])


@pytest.mark.parametrize(
    ("n_classes", "expected_rows", "max_megabytes"),
    [(2, MAX_WINDOW_ROWS, 2.1), (20, MAX_WINDOW_ROWS, 9.5), (1000, 2500, 20.5)],
)
def test_memory_is_bounded_for_any_number_of_classes(n_classes, expected_rows, max_megabytes):
    metrics, labels = PrequentialMetrics(), np.arange(500) % n_classes
    probabilities = np.eye(n_classes)[labels]
    for _ in range(expected_rows // 1000 * 2 + 7):
        record_rows(metrics, labels, probabilities)
    assert get_curves(metrics, n_classes, labels=[0], rows=100_000)[0]["rows"] == expected_rows
    assert metrics.memory_bytes < max_megabytes * 1e6


def test_score_window_is_unchanged_by_later_rows():
    rng = np.random.default_rng(0)
    metrics = record_rows(PrequentialMetrics(), *make_binary_rows(rng, 2500, 0.1))
    window = metrics.get_score_window()
    expected = [get_curves(metrics, rows=rows) for rows in (1000, 2500)]
    record_rows(metrics, *make_binary_rows(rng, 1700, 0.1))
    assert [compute_class_curves(window, [0, 1], rows=rows) for rows in (1000, 2500)] == expected


@pytest.mark.parametrize("rows", [-1, 0, MAX_WINDOW_ROWS + 1])
def test_rows_outside_limits_are_rejected(rows):
    with pytest.raises(InvalidInputError, match=f"rows must be from 1 to 100,000, got {rows}"):
        get_curves(PrequentialMetrics(), rows=rows)


@pytest.mark.parametrize("n_rows", [0, 300, 2000, 2345])
def test_migration_seeds_archive_with_recent_rows(n_rows):
    rng = np.random.default_rng(0)
    original = record_rows(PrequentialMetrics(), *make_binary_rows(rng, n_rows, 0.1))
    state = original.to_state()
    del state["archive"]
    migrated = PrequentialMetrics.from_state(migrate_metrics(state))
    later_rows = make_binary_rows(rng, 1500, 0.1)
    for metrics in (original, migrated):
        record_rows(metrics, *later_rows)
    expected = get_curves(original, rows=RECENT_ROWS + 1500)
    assert get_curves(migrated, rows=MAX_WINDOW_ROWS) == expected
