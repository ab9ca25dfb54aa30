import io
import re
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest

from streamforest.cli.plotting import plot_history
from streamforest.storage.model_file import load_model

FAST_OPTIONS = ("--kind", "pdsrf", "--block", 100)


def test_bundled_dataset_is_evaluated_up_to_limit(run_cli):
    result = run_cli("evaluate", "covertype", "--kind", "pdsrf", "--limit", 2200, "--json").json
    assert result["rows"] == 2200
    assert result["accuracy"] > result["baselines"]["majority"]
    assert result["rows_per_second"] == pytest.approx(2200 / result["seconds"])


def test_text_summary_lists_metrics_and_column_types(run_cli, sample_csv):
    result = run_cli("evaluate", sample_csv, *FAST_OPTIONS)
    assert re.search(r"Rows +1,200\nAccuracy +9\d\.\d\d%\n +majority class", result.stdout)
    assert "The target is the last column, 'fruit'" in result.stderr
    assert "Read as number: 'size'\nRead as category: 'color'" in result.stderr


def test_single_block_warns_that_no_row_was_scored(run_cli, sample_csv):
    assert "smaller --block" in run_cli("evaluate", sample_csv, "--limit", 50).stderr


def test_seed_makes_run_reproducible(run_cli, sample_csv):
    first, repeated, other = (
        run_cli("evaluate", sample_csv, *FAST_OPTIONS, "--seed", seed, "--json").json["log_loss"]
        for seed in (1, 1, 2)
    )
    assert first == repeated != other


def test_options_are_stored_in_saved_model(run_cli, sample_csv):
    model_options = [
        "--param",
        "memory_mb=32",
        "--param",
        "preset=paper",
        "--column",
        "size=ignore",
    ]
    result = run_cli(
        "evaluate",
        sample_csv,
        *FAST_OPTIONS,
        *model_options,
        "--target",
        "Color",
        "--save",
        "model",
    )
    assert result.exit_code == 0
    saved = load_model("model").describe()
    assert (saved["params"]["memory_mb"], saved["params"]["preset"]) == (32, "paper")
    assert saved["schema"] == {"size": "ignore", "fruit": "category"}
    assert (sorted(saved["classes"]), saved["rows_seen"]) == (["green", "red"], 1200)


def test_label_delay_reduces_scored_rows(run_cli, sample_csv):
    result = run_cli("evaluate", sample_csv, *FAST_OPTIONS, "--delay", 250, "--json").json
    assert result["rows"] == 1200
    assert sum(entry["support"] for entry in result["per_class"]) == 900
    assert result["accuracy"] > 0.9


def test_rows_whose_label_never_arrives_are_scored(run_cli, sample_frame):
    frame = pl.concat([sample_frame.filter(pl.col("fruit") != "melon"), sample_frame])
    frame.write_csv("late.csv")
    result = run_cli("evaluate", "late.csv", *FAST_OPTIONS, "--delay", "melon=never", "--json").json
    melon_count = (frame["fruit"] == "melon").sum()
    (melon,) = [entry for entry in result["per_class"] if entry["label"] == "melon"]
    assert (melon["support"], melon["recall"]) == (melon_count, 0)
    assert result["rows_scored"] == len(frame) - 100
    assert result["rows_learned"] <= len(frame) - melon_count
    assert result["accuracy"] <= 1 - melon_count / result["rows_scored"]


def test_selective_labels_are_reported_once(run_cli, sample_csv):
    delays = ("--delay", "never", "--delay", "apple=100")
    result = run_cli("evaluate", sample_csv, *FAST_OPTIONS, *delays, "--json").json
    counts = {warning["code"]: warning["count"] for warning in result["warnings"]}
    assert counts == {"selective_labels": result["deferred_ids"]}
    assert "--label-policy" in run_cli("evaluate", sample_csv, *FAST_OPTIONS, *delays).stderr


def test_label_policy_replaces_labels_that_never_arrive(run_cli, sample_csv):
    def run_evaluation(*options):
        return run_cli("evaluate", sample_csv, *FAST_OPTIONS, "--delay", 200, *options, "--json")

    expected = run_evaluation().json
    result = run_evaluation("--delay", "lime=never", "--label-policy", "lime=200").json
    assert drop_timings(result) == drop_timings(expected)


def test_delay_for_unknown_class_gives_warning(run_cli, sample_csv):
    result = run_cli("evaluate", sample_csv, *FAST_OPTIONS, "--delay", "aple=5", "--limit", 300)
    assert "No row has the label 'aple'" in result.stderr
    assert re.search(r"Rows scored +200\nRows learned +300", result.stdout)


def test_every_column_that_is_not_a_number_is_listed(run_cli, sample_frame):
    names = [f"color{index}" for index in range(30)]
    sample_frame.select(*(pl.col("color").alias(name) for name in names), "fruit").write_csv("wide")
    stderr = run_cli("evaluate", "wide", *FAST_OPTIONS, "--limit", 200).stderr
    assert f"Read as category: {', '.join(map(repr, names))}\n" in stderr


def drop_timings(result):
    return {name: value for name, value in result.items() if "second" not in name}


@pytest.mark.parametrize("delay", [0, 250])
def test_comparison_on_stdin_matches_separate_runs(run_cli, sample_csv, monkeypatch, delay):
    shared_options = ("--block", 100, "--delay", delay, "--param", "n_estimators=4", "--json")
    separate = [
        run_cli("evaluate", sample_csv, *shared_options, "--kind", "mondrian").json,
        run_cli(
            "evaluate", sample_csv, *shared_options, "--kind", "pdsrf", "--param", "n_estimators=7"
        ).json,
    ]
    monkeypatch.setattr("sys.stdin", SimpleNamespace(buffer=io.BytesIO(sample_csv.read_bytes())))
    kinds = ("--kind", "mondrian, pdsrf", "--kind", "pdsrf", "--param", "pdsrf.n_estimators=7")
    combined = run_cli("evaluate", "-", *kinds, *shared_options).json
    assert list(map(drop_timings, combined["results"])) == list(map(drop_timings, separate))
    best = max(separate, key=lambda result: result["accuracy"])
    assert [combined[name] for name in ("rows", "kind", "accuracy")] == [
        1200,
        best["kind"],
        best["accuracy"],
    ]


def test_comparison_table_is_sorted_by_accuracy(run_cli, sample_csv):
    stdout = run_cli("evaluate", sample_csv, "--block", 100, "--kind", "mondrian,pdsrf").stdout
    names, accuracies = zip(*re.findall(r"(?m)^(\w+ ?\w+) +([\d.]+)%", stdout), strict=True)
    assert (sorted(names[:2]), names[2:]) == (
        ["mondrian", "pdsrf"],
        ("majority class", "last label"),
    )
    assert float(accuracies[0]) >= float(accuracies[1]) > 90


@pytest.mark.parametrize(
    ("name", "magic_bytes", "limit"), [("curve.png", b"\x89PNG", 50), ("curve.SVG", b"<?xml", 1200)]
)
def test_plot_format_follows_file_extension(run_cli, sample_frame, name, magic_bytes, limit):
    sample_frame.write_csv("$\\not{maths$.csv")
    result = run_cli(
        "evaluate", "$\\not{maths$.csv", *FAST_OPTIONS, "--limit", limit, "--plot", name, "--json"
    )
    assert result.json["rows"] == limit
    assert Path(name).read_bytes().startswith(magic_bytes)


def test_plot_shows_kinds_baselines_and_drift(run_cli, sample_frame):
    swapped = sample_frame.with_columns(pl.col("fruit").replace({"melon": "lime", "lime": "melon"}))
    pl.concat([sample_frame, swapped]).write_csv("drift.csv")
    results = run_cli("evaluate", "drift.csv", *FAST_OPTIONS, "--kind", "mondrian", "--json").json[
        "results"
    ]
    markers, curves = plot_history(results, "drift.csv").axes
    lines = {line.get_label().rpartition(" ")[0]: list(line.get_ydata()) for line in curves.lines}
    assert list(lines) == ["pdsrf", "mondrian", "majority class", "last label"]
    for result, marker in zip(results, markers.lines, strict=True):
        history = result["history"]
        assert lines[result["kind"]] == pytest.approx([point["accuracy"] for point in history])
        baseline = [point["baselines"]["last_label"] for point in history]
        assert lines["last label"] == pytest.approx(baseline)
        assert 1200 < marker.get_xdata()[0] <= 1500


@pytest.mark.parametrize("delay", [0, 150])
def test_error_reports_source_row(run_cli, sample_frame, delay):
    sample_frame[776, "fruit"] = "long" * 100
    sample_frame.write_parquet("invalid.parquet")
    result = run_cli("evaluate", "invalid.parquet", *FAST_OPTIONS, "--delay", delay)
    assert "data row 777: A label exceeds the limit" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.csv"], "absent.csv"),
        (["fruit.csv", "--target", "frut"], "'size', 'color', 'fruit'"),
        (["fruit.csv", "--target", "size", "--task", "classification"], "this is a classifier"),
        (["fruit.csv", "--kind", "oak"], "pdsrf"),
        (["fruit.csv", "--param", "leaves=3"], "memory_mb"),
        (["fruit.csv", "--param", "leaves"], "NAME=VALUE"),
        (["fruit.csv", "--column", "size=huge"], "category"),
        (["fruit.csv", "--charset", "klingon"], "klingon"),
        (["fruit.csv", "--block", "0"], "--block"),
        (["fruit.csv", "--delay", "-1"], "CLASS=ROWS"),
        (["fruit.csv", "--delay", "lime=soon"], "CLASS=ROWS"),
        (["fruit.csv", "--delay", "5", "--label-policy", "lime"], "LABEL=ROWS"),
        (["fruit.csv", "--label-policy", "lime=5"], "requires --delay"),
        (["fruit.csv", "--save", "nowhere/model"], "does not exist"),
        (["fruit.csv", "--save", "fruit.csv"], "overwrite the input"),
        (["fruit.csv", "--kind", "pdsrf,oak"], "'oak'"),
        (["fruit.csv", "--kind", "pdsrf,mdf", "--save", "model"], "one model"),
        (["fruit.csv", "--param", "mdf.max_layers=2"], "not a --kind"),
        (["fruit.csv", "--plot", "curve.txt"], ".png"),
        (["fruit.csv", "--plot", "nowhere/curve.png"], "does not exist"),
        (["fruit.csv", "--plot", "both.png", "--save", "both.png"], "the same file"),
    ],
)
def test_invalid_arguments_print_error(run_cli, sample_csv, arguments, message):
    result = run_cli("evaluate", *arguments, "--json")
    assert (result.exit_code > 0, result.stdout) == (True, "")
    assert message in result.stderr


@pytest.mark.parametrize("command", ["evaluate", "features", "analyze", "replay"])
def test_column_option_rejects_unknown_name(run_cli, client, sample_csv, command):
    result = run_cli(command, sample_csv, "--column", "Size=number", "--column", "colr=ignore")
    assert (result.exit_code, "names 'colr'" in result.stderr) == (1, True), result.stderr


def test_only_the_model_kind_and_its_nested_kinds_are_warmed_up(run_cli, sample_csv, monkeypatch):
    calls = []
    monkeypatch.setattr(
        "streamforest.streaming.stream.warm_up", lambda kinds, *_: calls.append(kinds)
    )
    nested = 'members=["pdsrf", {"kind": "bagging", "params": {"members": ["mondrian"]}}]'
    for kind, param in [("pdsrf", "n_estimators=2"), ("stacking", nested)]:
        result = run_cli("evaluate", sample_csv, "--limit", 20, "--kind", kind, "--param", param)
        assert result.exit_code == 0, result.stderr
    assert calls == [{"pdsrf"}, {"stacking", "pdsrf", "bagging", "mondrian"}]


@pytest.mark.parametrize(
    ("values", "target", "expected"),
    [
        ([1.5, 2.5], ["a", "b"], (["classification"], (False, False, False))),
        (["red", "blue"], [0.5, 1.7], (["regression"], (True, False, False))),
    ],
)
def test_only_the_task_and_column_types_in_use_are_warmed_up(
    run_cli, tmp_path, monkeypatch, values, target, expected
):
    calls = []
    monkeypatch.setattr(
        "streamforest.streaming.stream.warm_up", lambda _, *arguments: calls.append(arguments)
    )
    pl.DataFrame({"x": values * 20, "y": target * 20}).write_csv(tmp_path / "rows.csv")
    result = run_cli("evaluate", tmp_path / "rows.csv", "--kind", "linear")
    assert (result.exit_code, calls) == (0, [expected]), result.stderr


def test_classes_that_are_variants_are_accepted_with_the_suggested_options(run_cli, tmp_path):
    labels = ["a", "b"] * 50 + ["A", "b"] * 50
    pl.DataFrame({"x": range(200), "y": labels}).write_csv(tmp_path / "letters.csv")
    command = "evaluate", "letters.csv", "--kind", "pdsrf", "--json", "--block"
    assert "--shuffle or a larger --block" in run_cli(*command, 50).stderr
    assert run_cli(*command, 50, "--shuffle").json["rows"] == 200
    assert run_cli(*command, 150).json["rows"] == 200
