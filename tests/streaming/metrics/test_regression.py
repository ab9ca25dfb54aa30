import numpy as np
import pytest
from sklearn import metrics as reference

from streamforest.errors import DamagedStateError
from streamforest.streaming.metrics import RegressionMetrics


def record_rows(targets, values, weights=None, block_size=100, metrics=None):
    metrics = metrics or RegressionMetrics()
    weights = np.ones(len(targets)) if weights is None else weights
    for start in range(0, len(targets), block_size):
        rows = slice(start, start + block_size)
        baselines = np.tile(metrics.baselines, (len(block := values[rows]), 1))
        estimates = np.column_stack([block, baselines, block - 1, block + 1])
        metrics.record_predictions(targets[rows], estimates, weights[rows])
    return metrics


@pytest.mark.parametrize("offset", [0, 1e12])
def test_metrics_equal_scikit_learn(offset):
    rng = np.random.default_rng(0)
    targets, weights = offset + rng.normal(size=30_000) * 3, rng.uniform(0.1, 2, 30_000)
    values = targets + rng.normal(size=30_000)
    report = record_rows(targets, values, weights, block_size=1000).build_report()
    for part, rows in [(report, slice(1000, None)), (report["recent"], slice(-1000, None))]:
        pair, options = (targets[rows], values[rows]), {"sample_weight": weights[rows]}
        assert part["mae"] == pytest.approx(reference.mean_absolute_error(*pair, **options))
        assert part["rmse"] == pytest.approx(reference.root_mean_squared_error(*pair, **options))
        assert part["r2"] == pytest.approx(reference.r2_score(*pair, **options), abs=1e-4)
        assert part["interval_coverage"] == pytest.approx(0.68, abs=0.04)
    last_errors = np.abs(targets[1000:] - targets[999:-1:1000].repeat(1000))
    expected = np.average(last_errors, weights=weights[1000:])
    assert report["baselines"]["last_value"]["mae"] == pytest.approx(expected)
    assert report["baselines"]["mean"]["r2"] == pytest.approx(0, abs=0.01)
    assert [point["row"] for point in report["history"]] == list(range(1200, 30_001, 200))
    assert report["recent"]["points"]["actual"] == targets[-250:].tolist()


def test_constant_target_has_no_r2():
    report = record_rows(np.full(500, 0.1), np.full(500, 0.1)).build_report()
    assert (report["rmse"], report["r2"], report["baselines"]["mean"]["mae"]) == (0, None, 0)


@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_one_drift_event_despite_outlier_recovery_and_restart(scale):
    errors = np.random.default_rng(0).standard_t(3, 12_000) * scale
    errors[2000] *= 1e30
    errors[6000:7000] *= 5
    metrics = record_rows(errors[:5990], np.zeros(5990))
    restored = RegressionMetrics.from_state(metrics.to_state())
    report, restored_report = (
        record_rows(errors[5990:], np.zeros(6010), metrics=each).build_report()
        for each in (metrics, restored)
    )
    [event] = report["drift_events"]
    assert 6000 < event["row"] < 6300
    assert event["error_before"] == pytest.approx(scale, rel=0.3)
    assert restored_report == report


@pytest.mark.parametrize("key", ["baselines", "moments", "recent", "history"])
def test_damaged_state_is_refused(key):
    with pytest.raises(DamagedStateError):
        RegressionMetrics.from_state(RegressionMetrics().to_state() | {key: np.zeros(7)})
