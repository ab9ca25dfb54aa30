import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sklearn.metrics

from streamforest.errors import DamagedStateError
from streamforest.streaming.metrics import PrequentialMetrics, compute_class_curves, drift
from streamforest.streaming.metrics.accumulators import HISTORY_POINTS, RECENT_ROWS

CLASSES = ["a", "b", "c", "d"]


def make_scored_rows(n_rows, seed=0):
    """Return labels, predicted classes, overconfident probabilities and weights."""
    rng = np.random.default_rng(seed)
    true_probabilities = rng.dirichlet([0.6, 0.4, 0.3, 0.1], n_rows)
    labels = rng.multinomial(1, true_probabilities).argmax(axis=1)
    probabilities = true_probabilities**2 / (true_probabilities**2).sum(axis=1, keepdims=True)
    return labels, probabilities.argmax(axis=1), probabilities, rng.uniform(0.1, 3, n_rows)


def build_metrics(rows, block_size):
    metrics = PrequentialMetrics()
    for start in range(0, len(rows[0]), block_size):
        metrics.record_predictions(*(array[start : start + block_size] for array in rows))
    return metrics


def record_errors(metrics, error_rate, n_rows, block_size=100):
    """Return whether a drift was detected, for each block."""
    predicted = (np.random.default_rng(0).random(n_rows) < error_rate).astype(int)
    labels, weights = np.zeros(block_size, int), np.ones(block_size)
    return [
        metrics.record_predictions(labels, block, np.eye(2)[block], weights)
        for block in predicted.reshape(-1, block_size)
    ]


@pytest.mark.parametrize("block_size", [1, 333, 5000])
@pytest.mark.parametrize("recent", [False, True])
def test_metrics_match_scikit_learn(block_size, recent):
    rows = make_scored_rows(3500)
    report = build_metrics(rows, block_size).build_report(CLASSES)
    if recent:
        report, rows = report["recent"], [array[-RECENT_ROWS:] for array in rows]
    labels, predicted, probabilities, weights = rows

    expected = sklearn.metrics.accuracy_score(labels, predicted, sample_weight=weights)
    assert report["accuracy"] == pytest.approx(expected)
    expected = sklearn.metrics.cohen_kappa_score(labels, predicted, sample_weight=weights)
    assert report["kappa"] == pytest.approx(expected)
    expected = sklearn.metrics.log_loss(labels, probabilities, sample_weight=weights)
    assert report["log_loss"] == pytest.approx(expected)
    expected = sklearn.metrics.precision_recall_fscore_support(
        labels, predicted, average=None, sample_weight=weights
    )
    for name, values in zip(["precision", "recall", "f1", "support"], expected, strict=True):
        assert [entry[name] for entry in report["per_class"]] == pytest.approx(values)
    shares = [entry["predicted_share"] for entry in report["per_class"]]
    assert shares == pytest.approx(np.bincount(predicted, weights) / weights.sum())
    for index, entry in enumerate(report["per_class"]):
        expected = sklearn.metrics.average_precision_score(
            labels == index, probabilities[:, index], sample_weight=weights
        )
        assert entry["average_precision"] == pytest.approx(expected, abs=0.005)


def test_calibration_error_is_mean_gap_between_confidence_and_accuracy():
    # 6 of 10 rows are correct at confidence 0.9, and 24 of 30 at 0.55.
    confidence = np.repeat([0.9, 0.55], [10, 30])
    labels = np.repeat([0, 1, 0, 1], [6, 4, 24, 6])
    metrics = PrequentialMetrics()
    metrics.record_predictions(labels, np.zeros(40), np.c_[confidence, 1 - confidence], np.ones(40))
    expected = 0.25 * (0.9 - 0.6) + 0.75 * (0.8 - 0.55)
    assert metrics.build_report("ab")["calibration_error"] == pytest.approx(expected)


def test_rows_without_prediction_are_counted_but_not_scored():
    metrics = PrequentialMetrics()
    assert metrics.record_predictions(np.array([0, 1]), None, None, np.ones(2)) is False
    report = json.loads(json.dumps(metrics.build_report("ab"), allow_nan=False))
    assert (report["rows_seen"], report["accuracy"], report["history"]) == (2, None, [])

    assert (
        metrics.record_predictions(np.array([0, 1]), np.array([-1, 1]), np.eye(2), np.ones(2))
        is False
    )
    assert metrics.accuracy == 1
    assert metrics.build_report("ab")["recent"]["rows"] == 1


def test_new_class_has_zero_probability_in_earlier_rows():
    metrics = PrequentialMetrics()
    metrics.record_predictions(np.zeros(6), np.zeros(6), np.ones((6, 1)), np.ones(6))
    metrics.record_predictions(np.ones(1), np.zeros(1), np.ones((1, 1)), np.ones(1))
    metrics.record_predictions(np.ones(1), np.ones(1), np.array([[0.2, 0.8]]), np.ones(1))
    expected = sklearn.metrics.average_precision_score([0] * 6 + [1, 1], [0] * 7 + [0.8])
    report = metrics.build_report("ab")
    assert report["per_class"][1]["average_precision"] == pytest.approx(expected)
    assert report["recent"]["per_class"] == report["per_class"]


def test_baselines_use_only_labels_of_earlier_requests():
    metrics = PrequentialMetrics()
    metrics.record_predictions(np.array([0, 0, 0, 1]), None, None, np.ones(4))
    metrics.record_predictions(np.array([1, 0, 0, 0]), np.zeros(4), np.ones((4, 1)), np.ones(4))
    assert metrics.build_report("ab")["baselines"] == {"majority": 0.75, "last_label": 0.25}


def test_delayed_labels_use_baselines_from_prediction_time():
    metrics = PrequentialMetrics()
    metrics.record_predictions(np.zeros(1), None, None, np.ones(1))
    earlier_baselines = metrics.baselines
    metrics.record_predictions(np.ones(5), None, None, np.ones(5))
    metrics.record_predictions(
        np.ones(1), np.zeros(1), np.ones((1, 1)), np.ones(1), earlier_baselines[None]
    )
    assert metrics.build_report("ab")["baselines"] == {"majority": 0, "last_label": 0}


def test_history_is_bounded_and_covers_all_rows():
    metrics = PrequentialMetrics()
    record_errors(metrics, 0, 64_000, block_size=8000)
    record_errors(metrics, 1, 56_000, block_size=8000)
    history = metrics.build_report("ab")["history"]
    assert HISTORY_POINTS / 2 <= len(history) <= HISTORY_POINTS
    assert history[-1]["row"] == 120_000
    assert all(point["accuracy"] == (point["row"] <= 64_000) for point in history)


@pytest.mark.parametrize("block_size", [1, 100])
def test_drift_is_detected_only_when_error_rate_rises(block_size):
    metrics = PrequentialMetrics()
    assert not any(record_errors(metrics, 0.5, 2000, block_size))
    assert not any(record_errors(metrics, 0.05, 6000, block_size))
    assert any(record_errors(metrics, 0.4, 300, block_size))
    report = metrics.build_report("ab")
    (event,) = report["drift_events"]
    assert report["drift_count"] == 1
    assert 8000 < event["row"] <= 8300
    assert event["error_before"] < 0.1 < event["error_after"]


def test_long_stationary_stream_has_no_false_alarm_and_stays_sensitive():
    metrics = PrequentialMetrics()
    assert not any(record_errors(metrics, 0.1, 300_000, block_size=1000))
    assert len(metrics.to_state()["drift"]["error_counts"]) <= drift.MAX_GROUPS
    assert any(record_errors(metrics, 0.2, 1000))


def test_class_summary_matches_recent_report():
    metrics = build_metrics(make_scored_rows(2500), 700)
    metrics.record_predictions(np.zeros(10), None, None, np.ones(10))
    keys = ("label", "precision", "recall", "predicted_share")
    expected = [
        pytest.approx({key: entry[key] for key in keys})
        for entry in metrics.build_report(CLASSES)["recent"]["per_class"]
    ]
    unseen = {"label": "e", "precision": None, "recall": None, "predicted_share": 0}
    assert metrics.summarize_classes([*CLASSES, "e"]) == [*expected, unseen]
    assert metrics.summarize_classes(CLASSES[:2]) == expected[:2]
    assert PrequentialMetrics().summarize_classes(["e"]) == [unseen | {"predicted_share": None}]


def test_class_summary_is_valid_while_another_thread_adds_rows_and_classes():
    metrics = PrequentialMetrics()

    def record_blocks():
        rng = np.random.default_rng(0)
        for n_classes in range(2, 100):
            labels, predicted = rng.integers(n_classes, size=(2, 700))
            metrics.record_predictions(labels, None, None, np.ones(700))
            metrics.record_predictions(
                labels, predicted, np.eye(n_classes)[predicted], rng.uniform(1, 9, 700)
            )

    with ThreadPoolExecutor(1) as executor:
        recording, is_done = executor.submit(record_blocks), False
        while not is_done:
            is_done = recording.done()
            for entry in metrics.summarize_classes(range(9)):
                del entry["label"]
                assert all(rate is None or 0 <= rate <= 1 for rate in entry.values())
        recording.result()


@pytest.mark.parametrize("n_earlier_rows", [1, 2345, 25_599, 25_600])
def test_reset_removes_earlier_rows_from_every_metric(n_earlier_rows):
    labels, predicted, probabilities, weights = make_scored_rows(n_earlier_rows, seed=1)
    labels[-1], weights[-1] = 3, 1e12
    original = build_metrics((labels, predicted, probabilities, weights), 5000)
    original_report, metrics = original.build_report(CLASSES), original.reset()
    report = metrics.build_report(CLASSES)
    assert (report["rows_seen"], report["accuracy"], report["history"]) == (len(labels), None, [])
    assert [entry["support"] for entry in report["per_class"]] == [0] * 4
    assert compute_class_curves(metrics.get_score_window(), CLASSES) == []

    metrics, fresh = PrequentialMetrics.from_state(metrics.to_state()), PrequentialMetrics()
    for recorder in (metrics, fresh):
        recorder.record_predictions(np.zeros(1), None, None, np.ones(1))
        recorder.record_predictions(*make_scored_rows(1700))
    report, expected = metrics.build_report(CLASSES), fresh.build_report(CLASSES)
    for key in expected.keys() - {"rows_seen", "history"}:
        assert report[key] == expected[key]
    curves = compute_class_curves(metrics.get_score_window(), CLASSES)
    assert curves == compute_class_curves(fresh.get_score_window(), CLASSES)
    assert original.build_report(CLASSES) == original_report


def test_history_and_drift_rows_continue_after_reset():
    original = PrequentialMetrics()
    for error_rate, n_rows in [(0, 3000), (1, 500), (0, 21_500)]:
        record_errors(original, error_rate, n_rows)
    metrics = original.reset()
    assert (original.drift_count, metrics.drift_count) == (1, 0)
    assert metrics.build_report("ab")["drift_events"] == []
    for recorder in (original, metrics):
        record_errors(recorder, 0, 1000)
        record_errors(recorder, 1, 400)

    report = metrics.build_report("ab")
    history = {point["row"]: point["accuracy"] for point in report["history"]}
    assert history == {row: row <= 26_000 for row in range(25_200, 26_401, 200)}
    assert report["drift_events"] == original.build_report("ab")["drift_events"][1:]
    assert report["drift_count"] == 1
    assert metrics.drift_rows == original.drift_rows


def test_baselines_predict_first_rows_after_reset():
    metrics = PrequentialMetrics()
    record_errors(metrics, 0, 100)
    metrics = metrics.reset()
    record_errors(metrics, 0, 100)
    assert metrics.build_report("ab")["baselines"] == {"majority": 1, "last_label": 1}


@pytest.mark.parametrize(
    "restore",
    [
        lambda metrics: PrequentialMetrics.from_state(metrics.to_state()),
        lambda metrics: pickle.loads(pickle.dumps(metrics)),
    ],
)
def test_restored_metrics_continue_identically(restore):
    original = build_metrics(make_scored_rows(90_007), 4001)
    restored = restore(original)
    for metrics in (original, restored):
        record_errors(metrics, 0.7, 2100, block_size=7)
    assert original.build_report(CLASSES)["drift_count"] > 0
    assert restored.build_report(CLASSES) == original.build_report(CLASSES)
    for rows in (None, 100_000):
        expected = compute_class_curves(original.get_score_window(), CLASSES, rows=rows)
        assert compute_class_curves(restored.get_score_window(), CLASSES, rows=rows) == expected


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda state: state.pop("recent"),
        lambda state: state.update(rows_seen=-1),
        lambda state: state.update(overall=None),
        lambda state: state["recent"]["labels"].fill(4),
        lambda state: state["recent"]["predicted"].fill(-2),
        lambda state: state["history"]["baselines"].fill(9),
        lambda state: state["history"].update(sums=np.zeros((2, 5))),
        lambda state: state["drift"].update(error_counts=["x"]),
        lambda state: state["drift"].update(partial_group_rows=99),
        lambda state: state.pop("archive"),
        lambda state: state["archive"]["labels"].fill(4),
        lambda state: state["archive"]["weights"].fill(np.nan),
        lambda state: state["archive"]["probabilities"].fill(np.inf),
        lambda state: state["archive"]["row_counts"].fill(999),
        lambda state: state["archive"]["class_counts"].fill(3),
    ],
)
def test_from_state_rejects_corrupt_state(corrupt):
    state = build_metrics(make_scored_rows(2050), 50).to_state()
    corrupt(state)
    with pytest.raises(DamagedStateError):
        PrequentialMetrics.from_state(state)
