"""An inferred column learns each value by its own type, whatever the first batch held."""

from datetime import datetime
from math import nan

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamforest.data import Encoder, table_from_rows, to_rows
from streamforest.errors import ColumnTypeError
from streamforest.storage.migrations.format_2.encoder import migrate_encoder
from tests.data.helpers import (
    deterministic,
    encode_column,
    encode_rows,
    learn_batches,
    make_column,
    summarize_warnings,
)

VALUES = [2, 3.5, -7, "string", "900 - 950", "2024-03-31T00:00:05Z", "14:30:00", None]


def round_trip(encoder, values):
    strings = {}
    batch, updated = encoder.encode_labeled(make_column(values), [0] * len(values), None, strings)
    assert updated is encoder
    return [record["a"] for record in encoder.create_decoder(strings).decode_rows(batch.rows.dense)]


@settings(deterministic, max_examples=40)
@given(st.permutations(VALUES), st.integers(1, len(VALUES)))
def test_every_value_is_preserved_for_any_order_and_batch_size(values, size):
    batches = [make_column(values[i : i + size]) for i in range(0, len(values), size)]
    encoder, _ = learn_batches(*batches)
    assert round_trip(encoder, VALUES) == VALUES
    assert encoder.categorical.sum() == 1


@pytest.mark.parametrize(
    ("values", "type_name"),
    [
        ([1.5, 2.5, 3.5], "number"),
        (["2024-03-31", "2024-04-01"], "datetime"),
        (["31/03/2024", "01/04/2024"], "datetime_dmy"),
        ([True, False], "boolean"),
        (["14:30", "15:00"], "time"),
    ],
)
def test_stray_text_adds_one_feature_and_changes_no_other(values, type_name):
    expected, clean_encoder = encode_column(values)
    assert not clean_encoder.categorical.any()
    encoder, warnings = learn_batches(make_column(values), make_column([*values, "TBD", "TBD"]))
    assert encoder.column_types == {"a": type_name}
    assert summarize_warnings(warnings) == [("mixed_values", "a", 2)]
    assert "'TBD'" in warnings[0]["detail"]
    features = encoder.encode(make_column([*values, "TBD"]))[0].dense
    np.testing.assert_array_equal(features[:-1, :-1], expected)
    assert np.isnan(features[:, -1]).tolist() == [True] * len(values) + [False]


def test_unlearned_text_in_a_number_column_is_predicted_as_missing():
    encoder, _ = learn_batches({"a": "10115"})
    for rows in ({"a": "1234AB"}, make_column(["1234AB", None])):
        assert np.isnan(encoder.encode(rows, warnings := [])[0].dense).all()
        assert summarize_warnings(warnings) == [("mixed_values", "a", 1)]


@pytest.mark.parametrize(
    ("placeholder", "values", "type_name"),
    [
        ("string", [1.5], "number"),
        ("NA", ["2024-03-31"], "datetime"),
        (True, [2.5, 3.5], "number"),
        (0, ["red", "green"] * 10, "category"),
    ],
)
def test_placeholder_first_row_does_not_fix_the_type(placeholder, values, type_name):
    encoder, warnings = learn_batches({"a": placeholder}, make_column(values))
    assert encoder.column_types == {"a": type_name}
    assert [warning["code"] for warning in warnings] == ["type_changed"]


def test_na_is_a_category_alone_and_missing_among_numbers():
    encoder, _ = learn_batches({"a": None}, make_column(["NA", None]))
    assert round_trip(encoder, ["NA", None]) == ["NA", None]
    for batches in ([["NA"], [1, 2]], [[1, 2], ["NA"]]):
        encoder, _ = learn_batches(*map(make_column, batches))
        assert round_trip(encoder, ["NA", 1]) == [None, 1]


def test_later_date_sets_the_order_and_ambiguous_column_is_refused_after_a_placeholder():
    encoder, _ = learn_batches({"a": "2024-03-31"}, make_column(["13/01/2024", "01/02/2024"]))
    assert (encoder.column_types, len(encoder.feature_names)) == ({"a": "datetime_dmy"}, 3)
    with pytest.raises(ColumnTypeError, match=r"'a'.*day-first"):
        learn_batches({"a": "string"}, make_column(["01/02/2024", "03/04/2024"]))


def test_declaring_a_type_keeps_its_feature_and_makes_the_column_strict():
    encoder, _ = learn_batches(make_column([1, 2, "x"]))
    declared = Encoder.from_state(encoder.with_columns({"a": "number"}).to_state())
    assert (encoder.declared_types, declared.declared_types) == ({}, {"a": "number"})
    np.testing.assert_array_equal(
        declared.encode({"a": 2})[0].dense, encoder.encode({"a": 2})[0].dense
    )
    with pytest.raises(ColumnTypeError):
        declared.encode({"a": "x"})


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_category_code_is_independent_of_float_width_and_container(dtype):
    expected, encoder = encode_column([0.1, 0.7], "category")
    values = np.array([0.1, 0.7], dtype)
    frames = pl.DataFrame({"a": values}), pd.DataFrame({"a": values}), pa.table({"a": values})
    for rows in (*map(to_rows, frames), to_rows(values[:, None], ["a"]), make_column(values)):
        np.testing.assert_array_equal(encoder.encode(rows)[0].dense, expected)
    assert encoder.encode({"a": values[0]})[0].dense == expected[0]
    assert encoder.encode({"a": float(np.float32(0.1))})[0].dense == expected[0]


@pytest.mark.parametrize("variant", ["new york", "New\N{NO-BREAK SPACE}York", "\uff2eew York"])
def test_category_variant_resolves_only_while_it_is_unambiguous(variant):
    expected, encoder = encode_column(["New York", "Paris"])
    assert encoder.encode({"a": variant}, warnings := [])[0].dense == expected[0]
    assert summarize_warnings(warnings) == [("category_variant", "a", 1)]
    encoder, warnings = learn_batches(make_column(["New York"]), make_column([variant] * 2))
    assert summarize_warnings(warnings) == [("similar_categories", "a", 2)]
    assert (
        len(np.unique(encoder.encode(make_column(["New York", variant, "NEW YORK"]))[0].dense)) == 3
    )


@pytest.mark.parametrize("convert", [pa.table, pa.record_batch, pd.DataFrame, pl.DataFrame])
def test_frames_are_matched_by_name(convert):
    long_name = "b" * 273
    encoder, _ = learn_batches(table_from_rows([{"a": 1, long_name: 2}]))
    rows = to_rows(convert({long_name: [20, 40], "a": [10, 30]}))
    assert encoder.encode(rows)[0].dense.tolist() == [[10, 20], [30, 40]]


def test_integer_dictionary_column_is_a_category():
    _, encoder = encode_rows(Encoder(), pa.table({"a": pa.array([3, 5]).dictionary_encode()}))
    assert encoder.column_types == {"a": "category"}


def test_format_1_columns_keep_their_codes_and_accept_stray_text():
    columns = [["a", "category", 0], ["b", "number", 1], ["c", "number", None]]
    state = {"columns": columns, "features": [["a", True], ["b", False]], "classes": [0]}
    encoder = Encoder.from_state(migrate_encoder(state))
    assert encoder.declared_types == {"c": "number"}
    batch, encoder = encode_rows(encoder, [{"a": 10115, "b": "x"}, {"a": "Zürich", "b": 2}])
    np.testing.assert_array_equal(
        batch.rows.dense[:, :1], encode_column([10115, "Zürich"], "category")[0]
    )
    np.testing.assert_array_equal(batch.rows.dense[:, 1], [nan, 2])
    widened = float(np.float32(0.1))
    assert (
        encoder.encode({"a": widened})[0].dense[0, 0] != encoder.encode({"a": 0.1})[0].dense[0, 0]
    )


def test_naive_and_zoned_datetime_objects_in_one_column():
    values = [datetime(2024, 3, 31, 14), datetime.fromisoformat("2024-03-31T16:00+02:00")]
    features, _ = encode_column(values)
    np.testing.assert_array_equal(features[0], features[1])
