"""Commands treat a file with unlabeled rows as the same file with those rows deleted."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

FAST_OPTIONS = ("--kind", "pdsrf", "--block", 100, "--seed", 3, "--json")
UNLABELED_ROWS = [0, 1, 99, 100, 530, *range(1150, 1200)]


def clear_labels(table, rows):
    return table.with_columns(pl.when(~pl.int_range(pl.len()).is_in(rows)).then("fruit"))


@pytest.fixture
def partly_labeled_files(sample_frame, run_cli):
    clear_labels(sample_frame, UNLABELED_ROWS).write_csv("partial.csv")
    clear_labels(sample_frame, UNLABELED_ROWS).drop_nulls().write_csv("complete.csv")


@pytest.mark.usefixtures("partly_labeled_files")
def test_commands_skip_unlabeled_rows(run_cli, client):
    expected = run_cli("evaluate", "complete.csv", *FAST_OPTIONS).json
    result = run_cli("evaluate", "partial.csv", *FAST_OPTIONS)
    assert "Rows skipped, with no label in 'fruit': 55." in result.stderr
    replayed = run_cli("replay", "partial.csv", "--model", client.model, *FAST_OPTIONS).json
    for metrics in (result.json, replayed):
        assert (metrics["rows"], metrics["rows_without_label"]) == (1145, 55)
    assert result.json["log_loss"] == client.stats()["log_loss"] == expected["log_loss"]
    rankings = [
        run_cli("features", name, "--json").json for name in ("partial.csv", "complete.csv")
    ]
    assert rankings[0]["features"] == rankings[1]["features"]


@pytest.mark.usefixtures("partly_labeled_files")
def test_limit_counts_source_rows(run_cli):
    assert run_cli("evaluate", "partial.csv", *FAST_OPTIONS, "--limit", 200).json["rows"] == 196


@pytest.mark.parametrize("command", ["evaluate", "replay", "features", "analyze"])
@pytest.mark.parametrize("invalid_row", [2, 101, 777])
def test_error_reports_source_row(run_cli, client, sample_frame, command, invalid_row):
    sample_frame[invalid_row, "size"] = np.inf
    clear_labels(sample_frame, UNLABELED_ROWS).write_csv("invalid.csv")
    extra_options = ["--model", client.model] if command == "replay" else []
    result = run_cli(command, "invalid.csv", "--column", "size=number", *extra_options)
    assert f"data row {invalid_row + 1}:" in result.stderr


def test_whole_chunk_of_records_may_omit_label(run_cli, sample_frame):
    records = [*sample_frame.to_dicts(), *[{"size": 1.0, "color": "red" * 300}] * 3000]
    Path("rows.ndjson").write_text("\n".join(map(json.dumps, records)))
    result = run_cli("evaluate", "rows.ndjson", "--target", "Fruit", *FAST_OPTIONS).json
    assert (result["rows"], result["rows_without_label"]) == (1200, 3000)


def test_target_without_any_label_is_rejected(run_cli, sample_frame):
    sample_frame.with_columns(note=None).write_csv("empty.csv")
    assert "No row has a label in the column 'note'" in run_cli("evaluate", "empty.csv").stderr


def test_resume_sends_trailing_rows_once_labeled(run_cli, client, sample_frame):
    def run_replay(unlabeled_rows, *extra_options):
        clear_labels(sample_frame, unlabeled_rows).write_csv("orders.csv")
        return run_cli(
            "replay", "orders.csv", "--model", client.model, *FAST_OPTIONS, *extra_options
        )

    assert run_replay(UNLABELED_ROWS).json["rows_seen"] == 1145
    assert (
        run_replay(UNLABELED_ROWS[:5] + UNLABELED_ROWS[30:], "--resume").json["rows_seen"] == 1170
    )
    assert "gained or lost a label" in run_replay(UNLABELED_ROWS[:4], "--resume").stderr
    assert client.stats()["rows_seen"] == 1170


@pytest.mark.parametrize("command", ["evaluate", "replay"])
@pytest.mark.parametrize("writer", ["write_parquet", "write_ndjson"])
def test_target_may_be_a_field_of_an_ignored_object(run_cli, client, sample_frame, command, writer):
    meta = pl.struct("fruit", copy="fruit")
    getattr(sample_frame.select("size", "color", meta=meta), writer)("nested")
    options = "--target", "meta.fruit", "--column", "Meta=ignore"
    model_options = ("--model", client.model) if command == "replay" else ()
    result = run_cli(command, "nested", *options, *model_options, *FAST_OPTIONS).json
    assert (result["rows"], result["warnings"]) == (1200, [])
