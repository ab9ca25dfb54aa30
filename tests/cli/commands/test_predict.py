import os
from pathlib import Path

import polars as pl
import pytest


def test_local_served_and_reexported_models_predict_identically(
    run_cli, client, model_file, sample_frame, sample_csv
):
    model_option = ("--model", client.model)
    assert "1,200 rows" in run_cli("import", model_file, *model_option).stderr
    assert run_cli("export", "exported.model", *model_option).exit_code == 0
    results = [
        run_cli("predict", sample_csv, "--keep", "Fruit", "--block", 500, *source_option)
        for source_option in (model_option, ("--from", model_file), ("--from", "exported.model"))
    ]
    assert results[0].stdout == results[1].stdout == results[2].stdout
    table = pl.read_csv(results[0].stdout.encode())
    assert table["fruit"].equals(sample_frame["fruit"])
    assert (table["prediction"] == table["fruit"]).mean() > 0.98
    probabilities = table.select("probability_apple", "probability_lime", "probability_melon")
    assert probabilities.sum_horizontal().to_numpy() == pytest.approx(1, abs=1e-5)
    assert client.stats()["rows_seen"] == 1200


def test_unknown_columns_are_reported(run_cli, model_file, sample_csv):
    result = run_cli(
        "predict", sample_csv, "--from", model_file, "--limit", 3, "--output", "out.csv"
    )
    assert (result.stdout, len(pl.read_csv("out.csv"))) == ("", 3)
    assert "unknown to the model: 'fruit'" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["export", "old", "--model", "absent"], "absent"),
        (["import", "fruit.csv", "--model", "absent"], "not a streamforest model"),
        (["import", "absent.model"], "absent.model"),
        (["predict", "fruit.csv", "-o", "old", "--model", "absent"], "absent"),
        (["predict", "fruit.csv", "-o", "old", "--from", "fruit.csv"], "not a streamforest model"),
        (["predict", "fruit.csv", "-o", "old", "--keep", "id"], "The columns are"),
        (["predict", "fruit.csv", "-o", "./fruit.csv"], "overwrite the input"),
    ],
)
def test_error_leaves_files_unchanged(run_cli, client, sample_csv, arguments, message):
    Path("old").write_text("original")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = run_cli(*arguments)
    assert result.exit_code > 0
    assert message in result.stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("command", [("predict", "--output"), ("evaluate", "--save")])
def test_output_does_not_replace_symlink_or_fifo(run_cli, model_file, sample_csv, command):
    name, option = command
    model_options = ("--from", model_file) if name == "predict" else ("--kind", "pdsrf")
    os.mkfifo("pipe")
    assert "not a regular file" in run_cli(name, sample_csv, *model_options, option, "pipe").stderr
    assert Path("pipe").is_fifo()
    Path("link").symlink_to("target")
    assert run_cli(name, sample_csv, *model_options, option, "link").exit_code == 0
    assert Path("link").is_symlink()
    assert Path("target").stat().st_size > 0


def test_output_keeps_file_permissions(run_cli, model_file, sample_csv):
    Path("out.csv").touch(0o600)
    assert run_cli("predict", sample_csv, "--from", model_file, "-o", "out.csv").exit_code == 0
    assert Path("out.csv").stat().st_mode & 0o777 == 0o600


def test_ids_store_rows_for_late_labels(run_cli, client, sample_frame):
    rows = sample_frame[:40].with_row_index("order")
    rows.drop("fruit").write_csv("orders.csv")
    client.create("pdsrf")
    arguments = ("predict", "orders.csv", "--model", client.model, "--id", "Order")
    assert run_cli(*arguments).stdout.splitlines()[:2] == ["order,prediction", "0,"]
    assert client.labels(rows["order"], rows["fruit"])["learned"] == 40
    assert client.describe()["schema"].keys() == {"size", "color"}
    assert pl.read_csv(run_cli(*arguments).stdout.encode())["order"].to_list() == [*range(40)]
    assert run_cli(*arguments, "--from", "fruit.model").exit_code == 2
