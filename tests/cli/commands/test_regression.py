"""The commands, on a numeric target."""

import io
from pathlib import Path

import numpy as np
import polars as pl
import pytest

MODEL = ["--kind", "pdsrf", "--param", "n_estimators=5", "--seed", 0, "--block", 100]


@pytest.fixture(autouse=True)
def write_files(tmp_path):
    x, noise, error = np.random.default_rng(0).uniform(0, 10, (3, 800))
    frame = pl.DataFrame({"noise": noise, "x": x, "y": 30 * x + error})
    frame.write_csv(tmp_path / "prices.csv")
    frame.with_columns(pl.col("y").cast(int)).write_csv(tmp_path / "counts.csv")


def test_evaluate_saves_model_and_plot_for_predict(run_cli):
    result = run_cli("evaluate", "prices.csv", *MODEL, "--plot", "e.svg", "--save", "model")
    for text in ("RMSE", "  running mean", "  last value", "Interval coverage"):
        assert text in result.stdout
    assert "Test-then-train RMSE" in Path("e.svg").read_text()
    output = run_cli("predict", "prices.csv", "--from", "model", "--keep", "y", "--level", 0.5)
    table = pl.read_csv(io.StringIO(output.stdout))
    assert table.columns == ["y", "prediction", "lower", "upper"]
    assert 0.4 < table["y"].is_between(table["lower"], table["upper"]).mean() < 0.9


def test_comparison_is_sorted_by_error(run_cli):
    lines = run_cli("evaluate", "prices.csv", *MODEL, "--kind", "mondrian").stdout.splitlines()
    errors = [float(line.split()[1]) for line in lines[3:5]]
    assert (lines[2].split()[:3], errors) == (["Kind", "RMSE", "MAE"], sorted(errors))


def test_delayed_labels(run_cli):
    result = run_cli("evaluate", "prices.csv", *MODEL, "--delay", 200, "--json").json
    assert (result["rows_learned"], result["rows_scored"]) == (800, 500)
    assert result["r2"] > 0.9 > result["baselines"]["mean"]["r2"]


@pytest.mark.parametrize("command", ["evaluate", "features", "analyze"])
def test_whole_numbers_need_task(run_cli, command):
    result = run_cli(command, "counts.csv", *(MODEL if command == "evaluate" else []))
    assert result.exit_code
    assert "--task regression or --task classification" in result.stderr


def test_features_and_analyze(run_cli):
    ranking = run_cli("features", "counts.csv", "--task", "regression", "--json").json
    assert ranking["features"][0]["column"] == "x"
    assert "regression target" in run_cli("analyze", "prices.csv").stderr


def test_replay_equals_evaluate(run_cli, client):
    expected = run_cli("evaluate", "prices.csv", *MODEL, "--json").json
    replay = ["replay", "prices.csv", *MODEL, "--model", client.model, "--json"]
    assert run_cli(*replay, "--limit", 300).json["rows"] == 300
    result = run_cli(*replay, "--resume").json
    for name in ("mae", "rmse", "r2", "interval_coverage"):
        assert result[name] == pytest.approx(expected[name])
    for name, errors in expected["baselines"].items():
        assert result["baselines"][name] == pytest.approx(errors)


def test_refused_replay_resumes_with_task(run_cli, client):
    replay = ["replay", "counts.csv", *MODEL, "--model", client.model, "--json"]
    assert "--task regression" in run_cli(*replay, "--rejects", "rejects").stderr
    assert Path("rejects").read_text() == ""
    result = run_cli(*replay, "--resume", "--task", "regression").json
    assert (result["resumed_at"], result["rows_seen"], result["r2"] > 0.9) == (100, 800, True)
