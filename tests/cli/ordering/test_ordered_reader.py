"""`evaluate` and `replay` on a file that is sorted by class."""

import io
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

FAST_OPTIONS = ("--kind", "pdsrf", "--block", 100, "--seed", 3, "--json")
ORDER_OPTIONS = [("--shuffle",), ("--order-by", "Time")]


@pytest.fixture
def sorted_frame(sample_frame, run_cli, monkeypatch):
    monkeypatch.setattr("streamforest.cli.ordering.external_sort.RUN_BYTES", 100_000)
    frame = sample_frame.with_row_index("time")
    frame.write_csv("original.csv")
    frame.sort("fruit", maintain_order=True).write_csv("sorted.csv")
    return frame.sort("fruit", maintain_order=True)


@pytest.fixture
def run_command(run_cli, client, sorted_frame, monkeypatch):
    def run_on_sorted_file(command, *options, source="sorted.csv"):
        stdin = SimpleNamespace(buffer=io.BytesIO(Path("sorted.csv").read_bytes()))
        monkeypatch.setattr("sys.stdin", stdin)
        model_options = ("--model", client.model) if command == "replay" else ()
        return run_cli(command, source, *FAST_OPTIONS, *model_options, *options)

    return run_on_sorted_file


@pytest.mark.parametrize("command", ["evaluate", "replay"])
@pytest.mark.parametrize("source", ["sorted.csv", "-"])
@pytest.mark.parametrize("options", [(), ("--limit", 50)])
def test_sorted_source_is_refused_before_learning(run_command, client, command, source, options):
    result = run_command(command, *options, source=source)
    assert (result.exit_code, result.stdout) == (1, "")
    assert all(name in result.stderr for name in ("--shuffle", "--order-by", "--keep-order"))
    assert client.model not in [model["name"] for model in client.models()]


def test_stream_is_accepted_although_its_first_rows_look_sorted(run_command, sorted_frame):
    pl.concat([sorted_frame, sorted_frame.sort("time")]).write_csv("sorted.csv")
    assert run_command("evaluate", "--limit", 1000).json["rows"] == 1000


def test_order_by_restores_the_original_run(run_command):
    expected = run_command("evaluate", source="original.csv").json
    for source in ("sorted.csv", "-"):
        result = run_command("evaluate", "--order-by", "time", source=source).json
        assert (result["log_loss"], result["warnings"]) == (expected["log_loss"], [])


def test_shuffle_is_seeded_and_gives_a_useful_model(run_command, client, sample_frame):
    options = ("--shuffle", "--column", "time=ignore", "--limit", 600)
    expected = run_command("evaluate", *options).json
    assert run_command("evaluate", *options, "--seed", 4).json["baselines"] != expected["baselines"]
    result = run_command("replay", *options, source="-").json
    assert (result["rows"], client.stats()["log_loss"]) == (600, expected["log_loss"])
    assert result["baselines"] == pytest.approx(expected["baselines"])
    predicted = client.predict(sample_frame.drop("fruit"))["labels"]
    assert (pl.Series(predicted) == sample_frame["fruit"]).mean() > 0.95


def test_keep_order_learns_the_rows_as_they_are(run_command, client):
    expected = run_command("evaluate", "--keep-order", "--block", 400).json
    result = run_command("replay", "--keep-order", "--block", 400).json
    assert client.stats()["log_loss"] == expected["log_loss"]
    assert "sorted_by_class" not in str([expected["warnings"], result["warnings"]])


def test_order_by_warns_if_the_result_is_sorted_by_class(run_command):
    result = run_command("evaluate", "--order-by", "fruit")
    assert "sorted_by_class" in [warning["code"] for warning in result.json["warnings"]]


@pytest.mark.parametrize("command", ["evaluate", "replay"])
@pytest.mark.parametrize("options", ORDER_OPTIONS)
def test_error_reports_row_of_the_file(run_command, sorted_frame, command, options):
    sorted_frame[[0, 5, 300], "fruit"] = None
    sorted_frame[776, "fruit"] = "long" * 100
    sorted_frame.write_csv("sorted.csv")
    assert "data row 777: A label exceeds" in run_command(command, *options).stderr


@pytest.mark.parametrize("options", ORDER_OPTIONS)
def test_resume_is_exact(run_command, client, lose_response, options):
    expected = run_command("evaluate", *options).json
    assert run_command("replay", *options, "--limit", 200).json["rows"] == 200
    with lose_response(lambda response: response["rows_seen"] > 500):
        assert run_command("replay", *options, "--resume").exit_code == 130
    result = run_command("replay", *options, "--resume").json
    assert (result["rows_seen"], client.stats()["log_loss"]) == (1200, expected["log_loss"])
    assert result["baselines"] == pytest.approx(expected["baselines"])


def test_resume_accepts_only_new_rows_that_sort_last(run_command, client, sorted_frame):
    def replay_times(is_selected, *options):
        sorted_frame.filter(is_selected).write_csv("sorted.csv")
        return run_command("replay", "--resume", *options)

    time, order = pl.col("time"), ("--order-by", "time")
    assert replay_times((time < 300) & (time != 7), *order).json["rows_seen"] == 299
    assert replay_times((time < 500) & (time != 7), *order).json["rows_seen"] == 499
    assert "the source has changed" in replay_times(time < 700, *order).stderr
    assert "the source has changed" in replay_times(time < 700, "--shuffle").stderr
    assert client.stats()["rows_seen"] == 499


def test_resume_refuses_a_shuffled_file_that_changed(run_command, client, sorted_frame):
    sorted_frame.head(1190).write_csv("sorted.csv")
    run_command("replay", "--shuffle")
    sorted_frame.write_csv("sorted.csv")
    assert run_command("replay", "--shuffle", "--resume").exit_code == 1
    assert client.stats()["rows_seen"] == 1190


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--shuffle", "--keep-order"), "mutually exclusive"),
        (("--shuffle", "--order-by", "time"), "mutually exclusive"),
        (("--order-by", "tim"), "The columns are"),
    ],
)
def test_invalid_order_is_rejected(run_command, options, message):
    result = run_command("evaluate", *options)
    assert (result.exit_code > 0, message in result.stderr) == (True, True), result.stderr


def test_shuffle_is_independent_of_data_generated_with_its_seed(run_cli):
    values = np.random.default_rng(3).random(300)
    pl.DataFrame({"x": values, "y": values > 0.5}).write_csv("uniform.csv")
    result = run_cli("evaluate", "uniform.csv", "--shuffle", *FAST_OPTIONS).json
    assert "sorted_by_class" not in [warning["code"] for warning in result["warnings"]]
