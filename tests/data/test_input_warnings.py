from datetime import UTC, datetime

import pytest

from streamforest.data import table_from_rows
from tests.data.helpers import learn_batches, make_column, summarize_warnings

ZONED = ["2024-03-31T14:30Z", "2024-03-31 16:30:00+02:00"], [datetime(2024, 3, 31, tzinfo=UTC)] * 2
NAIVE = ["2024-03-31T14:30", "31 Mar 2024 2:30 pm"], [datetime(2024, 3, 31)] * 2


def get_prediction_warnings(encoder, rows):
    encoder.encode(rows, warnings := [])
    return summarize_warnings(warnings)


def test_clean_and_sparse_records_give_no_warning():
    records = [
        {"n": "NA" if row == 1 else row, "c": f"c{row % 3}", "t": ZONED[0][0], "b": True}
        | {"tags": [row % 2], "meta": {"id": row}, f"rare{row % 50}": 1}
        for row in range(200)
    ]
    table = table_from_rows(records)
    encoder, warnings = learn_batches(table, columns={"c": "category", "meta": "ignore"})
    assert warnings == learn_batches(table, table_from_rows(records[:10]), {"n": 1})[1] == []
    for rows in (table, table_from_rows(records[:10]), {"n": 1}):
        assert get_prediction_warnings(encoder, rows) == []


@pytest.mark.parametrize("zoned", ZONED)
@pytest.mark.parametrize("naive", NAIVE)
def test_time_zone_mismatch(zoned, naive):
    for learned, other in ((zoned, naive), (naive, zoned)):
        encoder, _ = learn_batches(make_column(learned))
        assert get_prediction_warnings(encoder, make_column(other)) == [
            ("time_zone_mismatch", "a", 2)
        ]
        assert get_prediction_warnings(encoder, make_column([*learned, "2024-03-31"])) == []


def test_frame_that_lacks_trained_columns():
    table = table_from_rows([{"a": 1, "b": 2, "c": None}, {"a": 1, "b": 2, "c": "x"}] * 50)
    encoder, _ = learn_batches(table)
    expected = [("missing_column", "b", 100), ("missing_column", "c", 100)]
    assert get_prediction_warnings(encoder, table[["a"]]) == expected
    assert summarize_warnings(learn_batches(table, table[["a"]])[1]) == expected


@pytest.mark.parametrize("type_name", ["category", "ignore"])
def test_declared_column_that_never_arrives(type_name):
    _, warnings = learn_batches({"agent": 7}, columns={"agnet": type_name})
    assert summarize_warnings(warnings) == [("unused_declaration", "agnet", 1)]
    assert "'agent'" in warnings[0]["detail"]
    assert learn_batches({"agnet": 7, "a": 1}, {"a": 1}, columns={"agnet": type_name})[1] == []


@pytest.mark.parametrize("template", ["{} kg", "2024-01-02 10:{:02}:00 PST"])
def test_quantities_and_unparsed_times_are_reported(template):
    _, warnings = learn_batches(make_column(map(template.format, range(30))))
    assert summarize_warnings(warnings) == [("unordered_values", "a", 30)]
