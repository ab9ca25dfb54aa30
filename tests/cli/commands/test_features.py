import json
from pathlib import Path

import numpy as np
import pytest

from streamforest import PDSRFClassifier
from streamforest.errors import InvalidInputError, NotTrainedError

IRRELEVANT_COLUMNS = ["id", "a=b\x1b[31m"]


@pytest.fixture
def table(sample_frame):
    noise = np.random.default_rng(1).random(len(sample_frame))
    extended = sample_frame.with_row_index("id").with_columns(**{IRRELEVANT_COLUMNS[1]: noise})
    return extended.select(*IRRELEVANT_COLUMNS, *sample_frame.columns)


@pytest.fixture
def source(table, tmp_path):
    table.write_parquet(tmp_path / "fruit.parquet")
    return tmp_path / "fruit.parquet"


def test_ranking_is_sorted_and_escapes_control_characters(run_cli, source):
    result = run_cli("features", source, "--keep", 1)
    header, first, second, *_ = map(str.split, result.stdout.splitlines())
    assert header == ["Column", "Type", "Mutual", "information"]
    assert (first[0], first[-1], second[:2]) == ("size", "selected", ["color", "category"])
    assert "\x1b" not in result.stdout
    assert "4 columns on 1,200 rows" in result.stderr


def test_selection_file_works_with_evaluate_replay_service_and_estimators(
    run_cli, source, table, client, server
):
    options = "--select", "wrapper", "--column", "color=category", "--output", "selection.json"
    result = run_cli("features", source, *options, "--json").json
    assert result["selected"] == ["size", "color"]
    schema = {"size": "number", "color": "category"} | dict.fromkeys(IRRELEVANT_COLUMNS, "ignore")
    body = Path("selection.json").read_bytes()

    model_options = "--kind", "pdsrf", "--columns", "selection.json", "--json"
    assert run_cli("evaluate", source, *model_options, "--save", "model").json["accuracy"] > 0.98
    assert PDSRFClassifier.load("model").stream_.encoder.column_types == schema
    assert (
        run_cli("replay", source, *model_options, "--model", client.model).json["accuracy"] > 0.98
    )
    assert client.describe()["schema"] == schema
    assert [entry["column"] for entry in client.features()["features"]] == result["selected"]

    client.delete()
    server.http.put(f"/models/{client.model}", content=body).raise_for_status()
    client.learn(table, "fruit")
    assert client.describe()["schema"] == schema

    estimator = PDSRFClassifier(**json.loads(body)).fit(table[:, :-1], table["fruit"])
    assert estimator.stream_.encoder.column_types == schema


def test_features_route_accepts_valid_options_and_rejects_invalid_ones(client, table):
    client.create("pdsrf")
    with pytest.raises(NotTrainedError):
        client.features()
    client.learn(table, "fruit")
    ranking = client.features("splits", rows=300, order="shift", limit=1)
    assert (ranking["method"], ranking["rows"], ranking["columns_ranked"]) == ("splits", 300, 4)
    assert [entry["column"] for entry in ranking["features"]] == ["id"]
    for invalid_options in ({"method": "magic"}, {"rows": 10**6}, {"limit": 0}):
        with pytest.raises(InvalidInputError):
            client.features(**invalid_options)


@pytest.mark.parametrize(
    "content", ["", "[]", "{}", '{"columns": ["id"]}', '{"columns": {"a": 1}}']
)
def test_malformed_columns_file_is_rejected(run_cli, source, content):
    Path("bad.json").write_text(content)
    result = run_cli("evaluate", source, "--columns", "bad.json")
    assert result.exit_code == 2
    assert "takes a JSON file" in result.stderr


def test_features_rejects_overwriting_source_and_empty_feature_set(run_cli, sample_csv):
    assert "overwrite the input" in run_cli("features", sample_csv, "--output", sample_csv).stderr
    result = run_cli("features", sample_csv, "--column", "size=ignore", "--column", "color=ignore")
    assert (result.exit_code, "no column to rank" in result.stderr) == (1, True)
