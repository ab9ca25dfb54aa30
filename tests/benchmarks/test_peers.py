"""The comparison is only fair if peers and streamforest follow the same protocol."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from benchmarks.peers.contenders import measure_run, supports_stream
from benchmarks.peers.runs import BenchmarkRun, append_result, read_results
from benchmarks.peers.scoring import score_values, score_votes
from benchmarks.peers.summaries import summarize_results
from benchmarks.peers.tables import format_report


def make_run(contender, delay=0, seed=0):
    return BenchmarkRun("toy", 100, delay, None, contender, seed, threads=1)


@pytest.mark.parametrize("delay", [0, 130])
def test_peer_is_scored_on_same_rows_with_same_label_delay(tmp_path, delay):
    rng = np.random.default_rng(0)
    path = tmp_path / "noise.parquet"
    pl.DataFrame({"x": rng.random(650), "y": rng.integers(0, 3, 650)}).write_parquet(path)
    ours, peer = (
        measure_run(make_run(name, delay), path, None) for name in ("pdsrf", "extra-trees")
    )
    assert ours["baselines"] == peer["baselines"]
    assert [row for row, _ in ours["curve"]] == [row for row, _ in peer["curve"]]
    # The labels are random, so higher accuracy would mean label leakage.
    assert max(ours["accuracy"], peer["accuracy"]) < 0.45


def test_scoring_does_not_overflow_on_large_votes():
    votes = np.tile([0, 1.7e308, 1e308], (200, 1))
    assert score_votes(votes, np.ones(200, np.int32), make_run("moa-arf"))["accuracy"] == 1


def test_tables_average_seeds_and_report_ratios(tmp_path):
    file = tmp_path / "results.jsonl"
    runs = [("auto", 0, 0.1, 9), ("auto", 0, 0.9, 1), ("auto", 1, 0.8, 3), ("river-arf", 0, 0.7, 8)]
    for contender, seed, accuracy, seconds in runs:
        measured = {
            **dict.fromkeys(["accuracy", "log_loss", "calibration_error"], accuracy),
            "rows": 1000,
            "baselines": {"majority": 0.5, "last_label": 0.4},
            "cost": {"seconds": seconds, "cpu_seconds": seconds, "memory_growth": 5e6},
            "versions": {},
        }
        append_result(file, make_run(contender, seed=seed), measured)
    tables = format_report(summarize_results(read_results([file])))
    assert "| toy, block 100 | **85.0** | 70.0 | 50.0 | 40.0 | +15.0 |" in tables
    assert "| auto | 1 | 500 | 2.0 | 5 | 4.00 |" in tables


def write_table(path, is_regression=False, is_noise=False, row_count=450):
    """The target depends on a category whose values contain Vowpal Wabbit's separators."""
    rng = np.random.default_rng(0)
    groups = rng.integers(0, 3, row_count)
    targets = rng.integers(0, 3, row_count) if is_noise else groups
    pl.DataFrame(
        {
            "group": np.array(["a|b", "a:c", "a d"])[groups],
            "amount": pl.Series(rng.random(row_count)).scatter(range(0, row_count, 7), None),
            "time": (rng.integers(0, 10**6, row_count) * 10**6).astype("datetime64[us]"),
            "message": [f"ratio 1:{index % 5} | sent" for index in range(row_count)],
            "y": 1e5 + 1e3 * targets if is_regression else targets,
        }
    ).write_parquet(path)
    return path


@pytest.fixture(params=["vowpal-wabbit", "lightgbm", "tfidf"])
def tabular_peer(request):
    if request.param != "tfidf":
        pytest.importorskip(request.param.replace("-", ""))
    return request.param


def test_tabular_peer_learns_signal_but_not_noise(tmp_path, tabular_peer):
    path, run = tmp_path / "sms_spam.parquet", make_run(tabular_peer, delay=130)
    assert measure_run(run, write_table(path))["accuracy"] > 0.9
    assert measure_run(run, write_table(path, is_noise=True))["accuracy"] < 0.45


def test_vowpal_wabbit_learns_binary_labels_from_text_alone(tmp_path):
    pytest.importorskip("vowpalwabbit")
    path = tmp_path / "sms_spam.parquet"
    messages = ["FREE prize: call now", "see you | at lunch", None] * 100
    pl.DataFrame({"message": messages, "y": ["spam", "ham", "ham"] * 100}).write_parquet(path)
    assert measure_run(make_run("vowpal-wabbit"), path)["accuracy"] == 1


@pytest.mark.parametrize(
    ("contender", "package"),
    [("vowpal-wabbit", "vowpalwabbit"), ("lightgbm", "lightgbm"), ("river-arf", "river")],
)
def test_regression_peer_learns_large_targets(tmp_path, contender, package):
    pytest.importorskip(package)
    path = write_table(tmp_path / "sms_spam.parquet", is_regression=True)
    assert measure_run(make_run(contender), path)["r2"] > 0.1


def test_refitted_peer_predicts_the_only_class_that_it_has_seen(tmp_path):
    path = tmp_path / "sms_spam.parquet"
    pl.DataFrame({"message": ["hello"] * 300, "y": [0] * 250 + [1] * 50}).write_parquet(path)
    assert measure_run(make_run("tfidf"), path)["accuracy"] == 0.75


def test_peers_skip_unsupported_streams(tmp_path):
    text = write_table(tmp_path / "sms_spam.parquet")
    no_text = write_table(tmp_path / "other.parquet")
    regression = write_table(tmp_path / "prices.parquet", is_regression=True)
    paths = [text, no_text, regression]
    assert [supports_stream("tfidf", path) for path in paths] == [True, False, False]
    assert [supports_stream("river-srp", path) for path in paths] == [True, True, False]


@pytest.mark.parametrize(("delay", "first_scored_row"), [(0, 100), (130, 200), (200, 300)])
def test_regression_scores_start_after_the_first_target(delay, first_scored_row):
    predictions = np.zeros((600, 1))
    predictions[first_scored_row:] = 7
    predictions[first_scored_row] = 9
    scores = score_values(predictions, np.full(600, 7.0), make_run("lightgbm", delay))
    assert scores["mae"] == pytest.approx(2 / (600 - first_scored_row))


def test_peer_interval_uses_only_past_errors():
    targets, run = np.random.default_rng(0).normal(size=5000), make_run("lightgbm")
    predictions = np.zeros((5000, 1))
    assert 0.88 < score_values(predictions, targets, run)["interval_coverage"] < 0.92
    assert score_values(predictions, np.arange(5000.0), run)["interval_coverage"] == 0


def test_report_has_business_and_regression_tables_with_cpu_seconds(tmp_path):
    file = tmp_path / "results.jsonl"
    for contender, error, seconds in [("auto", 0.25, 2), ("lightgbm", 0.5, 30)]:
        common = {
            "rows": 1000,
            "cost": {"seconds": 1, "cpu_seconds": seconds, "memory_growth": 0},
            "versions": {},
        }
        classification = {
            "accuracy": 1 - error,
            "log_loss": error,
            "calibration_error": error,
            "baselines": {"majority": 0.5, "last_label": 0.4},
        }
        regression = {"rmse": 5e6 * error, "interval_coverage": 1 - error}
        for stream, metrics in [
            ("sms_spam", classification),
            ("credit_gmsc", classification),
            ("house_sales", regression),
        ]:
            append_result(file, replace(make_run(contender), stream=stream), common | metrics)
    tables = format_report(summarize_results(read_results([file])))
    assert "| sms_spam, block 100 | accuracy, % | **75.0** (2.0) | 50.0 (30.0) |" in tables
    assert "| credit_gmsc, block 100 | log loss | **0.250** (2.0) | 0.500 (30.0) |" in tables
    assert "| house_sales, block 100 | RMSE | **1,250,000** (2.0) | 2,500,000 (30.0) |" in tables
    assert "| house_sales, block 100 | 75.0 | 50.0 |" in tables
