import json

import pytest

from streamforest.data import Encoder, table_from_rows
from streamforest.data.column_admission import MAX_IMMEDIATE_COLUMNS, MIN_ROWS, MIN_ROWS_IN_BULK
from streamforest.errors import LimitExceededError
from tests.data.helpers import encode_rows, learn_batches, summarize_warnings


def make_record(prefix, column_count, value=1):
    return {"a": 1} | {f"{prefix}{index}": value for index in range(column_count)}


@pytest.mark.parametrize("column_count", [999, 9992])
def test_row_of_junk_columns_adds_no_column(column_count):
    junk = make_record("junk", column_count)
    encoder, warnings = learn_batches({"a": 1}, make_record("null", column_count, None), junk)
    assert encoder.column_types == {"a": "number"}
    assert summarize_warnings(warnings) == [("deferred_columns", None, column_count)]
    assert len(json.dumps(encoder.to_state())) < 50_000
    assert encode_rows(encoder, [{"a": 1, "new": 2}])[1].feature_names == ["a", "new"]


def test_unique_column_in_every_row_is_bounded_and_a_recurring_column_is_added():
    rows = [{"a": 1, f"junk{row}": 1} for row in range(100)]
    assert learn_batches({"a": 1}, table_from_rows(rows))[0].feature_names == ["a"]
    encoder, _ = learn_batches({"a": 1}, *rows)
    assert len(encoder.feature_names) == 1 + MAX_IMMEDIATE_COLUMNS
    for row in range(MIN_ROWS):
        assert "new" not in encoder.column_types
        restored = Encoder.from_state(encoder.to_state())
        _, encoder = restored.encode_labeled(make_record(f"row{row}_", 999) | {"new": 1}, [0])
    assert encoder.feature_names[1 + MAX_IMMEDIATE_COLUMNS :] == ["new"]


def test_wide_first_batch_declared_column_and_recurring_wide_rows_are_added():
    wide = make_record("c", 200)
    assert len(learn_batches(wide)[0].feature_names) == 201
    assert learn_batches({"a": 1}, wide, columns={"c7": "number"})[0].feature_names == ["a", "c7"]
    assert len(learn_batches({"a": 1}, wide, wide, wide)[0].feature_names) == 1
    assert len(learn_batches({"a": 1}, *[wide] * MIN_ROWS_IN_BULK)[0].feature_names) == 201


def test_ignoring_a_column_frees_its_slot():
    encoder = Encoder({f"c{index}": "number" for index in range(10_000)})
    with pytest.raises(LimitExceededError, match="Ignore some"):
        encode_rows(encoder, [{"new": 1}])
    _, encoder = encode_rows(encoder.with_columns({"c0": "ignore"}), [{"new": 1}])
    assert encoder.feature_names == ["new"]
