import numpy as np
import pytest
from scipy import signal, stats

from streamforest.streaming.comparison import BATCH_COUNT, MAX_COMPARISON_ROWS, PairedLosses


def make_losses(values, weights=1.0):
    return np.column_stack(np.broadcast_arrays(weights, values, values))


def compare(champion, challenger, weights=1.0):
    pairs = PairedLosses()
    pairs.add(make_losses(champion, weights), make_losses(challenger, weights))
    return pairs.compare_losses(["loss"], len(champion))["loss"]


def test_equals_paired_t_test_on_batch_means():
    champion, challenger = np.random.default_rng(0).exponential(size=(2, 2000))
    means = (values.reshape(BATCH_COUNT, -1).mean(axis=1) for values in (challenger, champion))
    expected, actual = stats.ttest_rel(*means), compare(champion, challenger)
    assert actual["p_value"] == pytest.approx(expected.pvalue)
    assert actual["interval"] == pytest.approx(expected.confidence_interval(0.99))


def test_autocorrelated_noise_is_rarely_significant():
    noise = signal.lfilter([1], [1, -0.98], np.random.default_rng(0).normal(size=(200, 10_000)))
    assert np.mean(stats.ttest_1samp(noise, 0, axis=1).pvalue < 0.01) > 0.5
    base = np.full(10_000, 100.0)
    assert np.mean([compare(base, base + each)["significant"] for each in noise]) <= 0.03
    assert np.mean([compare(base, base + each + 3)["significant"] for each in noise]) > 0.95


def test_equal_models_and_small_samples_are_not_significant():
    assert compare(np.zeros(1000), np.zeros(1000))["p_value"] == 1
    assert not compare(np.ones(1000), np.ones(1000) + 1e-8)["significant"]
    assert compare(np.ones(999), np.zeros(999))["p_value"] is None


def test_means_are_weighted_and_omit_unpaired_rows():
    result = compare(np.array([1, 5, np.nan]), np.array([0, 0, 9]), np.array([3, 1, 1]))
    assert (result["champion"], result["challenger"]) == (2, 0)


def test_only_newest_rows_are_kept():
    pairs, values = PairedLosses(), np.arange(3 * MAX_COMPARISON_ROWS)
    for chunk in np.split(values, [1, 2, 50, 150_000, 160_000, 180_000, 240_000]):
        pairs.add(make_losses(chunk), make_losses(chunk))
    restored = PairedLosses.from_state(pairs.to_state())
    assert restored.to_state()[:, 1].tolist() == values[-MAX_COMPARISON_ROWS:].tolist()
