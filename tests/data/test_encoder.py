import pickle
from math import nan

import numpy as np
import pytest

from streamforest.data import Encoder
from streamforest.errors import InvalidInputError, InvalidStateError
from tests.data.helpers import encode_rows

[COLUMN] = encode_rows(Encoder(), [{"a": 1}])[1].to_state()["columns"]


def test_encode_labeled_does_not_mutate_the_encoder():
    original = Encoder()
    _, updated = encode_rows(original, [{"a": 1}], ["x"])
    assert (original.column_types, original.classes) == ({}, [])
    assert encode_rows(updated, [{"a": 2}], ["x"])[1] is updated


def test_type_change_retires_only_that_columns_features():
    _, encoder = encode_rows(Encoder(), [{"age": 3, "zip": 10115}])
    encoder = encoder.with_columns({"ZIP": "category"})
    batch, encoder = encode_rows(encoder, [{"age": 4, "zip": "K1A"}])
    assert encoder.column_types == {"age": "number", "zip": "category"}
    assert batch.categorical.tolist() == [False, False, True]
    np.testing.assert_array_equal(batch.rows.dense[0, :2], [4, nan])


def test_declaring_date_order_keeps_the_features():
    _, encoder = encode_rows(Encoder(), [{"day": "2024-03-31"}])
    _, encoder = encode_rows(encoder.with_columns({"day": "datetime_dmy"}), [{"day": "01/04/2024"}])
    assert len(encoder.feature_names) == 3


def test_inferred_withdraws_a_declaration_and_keeps_the_features():
    batch, declared = encode_rows(Encoder({"a": "number"}), [{"a": 1}, {"a": 2}])
    encoder = Encoder.from_state(declared.with_columns({"A": "inferred"}).to_state())
    assert (encoder.column_types, encoder.declared_types) == ({"a": "number"}, {})
    mixed, encoder = encode_rows(encoder, [{"a": 1}, {"a": 2}, {"a": "Unknown"}])
    np.testing.assert_array_equal(mixed.rows.dense[:2, :1], batch.rows.dense)
    assert (encoder.column_types, encoder.categorical.tolist()) == ({"a": "number"}, [False, True])


@pytest.mark.parametrize("type_name", ["ignore", "category", "inferred"])
def test_inferred_resets_a_column_without_features(type_name):
    encoder = Encoder({"a": type_name}).with_columns({"a": "inferred", "absent": "inferred"})
    _, encoder = encode_rows(Encoder.from_state(encoder.to_state()), [{"a": 1}])
    assert (encoder.column_types, encoder.declared_types) == ({"a": "number"}, {})


def test_inferred_object_restores_only_the_fields_that_were_ignored_with_it():
    rows = [{"n": 1, "user": {"age": 30, "email": "a@example.com"}}]
    _, encoder = encode_rows(Encoder({"user.email": "ignore"}), rows)
    for type_name in ("ignore", "inferred"):
        encoder = Encoder.from_state(encoder.with_columns({"user": type_name}).to_state())
    assert list(encode_rows(encoder, rows)[1].features_by_column) == ["n", "user.age"]


def test_inferred_field_is_learned_in_an_ignored_object():
    encoder = Encoder({"user.age": "inferred", "user": "ignore"})
    _, encoder = encode_rows(encoder, [{"user": {"age": 30, "email": "a@example.com"}}])
    assert list(encoder.features_by_column) == ["user.age"]


def test_ignored_column_accepts_any_value():
    rows = [{"a": 1, "note": {"nested": [1]}}, {"a": 2, "note": "x" * 100_000}]
    batch, encoder = encode_rows(Encoder({"note": "ignore"}), rows)
    assert batch.rows.dense.tolist() == [[1], [2]]
    assert encoder.encode(rows[0])[1] == []


def test_unknown_type_error_lists_the_valid_types():
    with pytest.raises(InvalidInputError, match="number, boolean, category"):
        Encoder({"a": "string"})


def test_name_matching_ignores_case_and_whitespace():
    _, encoder = encode_rows(Encoder(), [{"Age ": 1}, {"age": 2}])
    assert encoder.column_types == {"Age": "number"}
    assert encoder.encode({" AGE": 3})[0].dense.tolist() == [[3]]
    with pytest.raises(InvalidInputError, match="only in case"):
        encoder.encode({"AGE": 3, "age": 4})


def test_names_in_one_table_that_differ_in_case_are_distinct():
    _, encoder = encode_rows(Encoder(), [{"temp": 1, "Temp": 2}])
    assert encoder.feature_names == ["Temp", "temp"]
    np.testing.assert_array_equal(encoder.encode({"temp": 5})[0].dense, [[nan, 5]])
    with pytest.raises(InvalidInputError, match="only in case"):
        encoder.encode({"TEMP": 5})


def test_zero_weight_row_adds_no_type_or_class():
    rows = [{"a": 1, "b": 2}, {"a": 3, "b": None}]
    batch, encoder = encode_rows(Encoder(), rows, ["skipped", "kept"], [0, 2])
    assert (encoder.column_types, encoder.classes) == ({"a": "number", "b": "unsettled"}, ["kept"])
    assert batch.weights.tolist() == [0, 2]


def test_unnamed_arrays_are_rejected_after_named_columns():
    _, encoder = encode_rows(Encoder(), [{"a": 1, "b": 2}])
    with pytest.raises(InvalidInputError, match=r"need column names.*'a', 'b'"):
        encode_rows(encoder, [[1, 2]])


def test_state_and_pickle_round_trip():
    rows = [{"a": 1, "b": "x", "c": "2024-03-31", "d": None, "f": ["t"]}, {"a": "x"}, {"b": 2}]
    _, encoder = encode_rows(Encoder({"e": "ignore"}), rows, [True, 2, "three"])
    encoder = encoder.with_columns({"a": "category"})
    expected, _ = encode_rows(encoder, rows)
    for restored in (Encoder.from_state(encoder.to_state()), pickle.loads(pickle.dumps(encoder))):
        assert repr(restored.to_state()) == repr(encoder.to_state())
        np.testing.assert_array_equal(
            encode_rows(restored, rows)[0].rows.dense, expected.rows.dense
        )


@pytest.mark.parametrize(
    ("override", "path"),
    [
        ({"columns": [COLUMN | {"feature_indices": {"number": 1}}]}, ("columns", "0")),
        ({"columns": [COLUMN | {"feature_indices": {"number": -1}}]}, ("columns", "0")),
        ({"columns": [COLUMN | {"feature_indices": {"number": 0, "time": 0}}]}, ("columns", "0")),
        ({"columns": [COLUMN | {"type": "category"}]}, ("columns", "0")),
        (
            {"columns": [COLUMN | {"type": "category", "feature_indices": {"category": 0}}]},
            ("columns", "0"),
        ),
        (
            {"columns": [COLUMN | {"type": "datetime", "feature_indices": {"datetime": 0}}]},
            ("columns", "0"),
        ),
        ({"columns": [COLUMN | {"type": "unsupported", "feature_indices": {}}]}, ("columns", "0")),
        ({"columns": [COLUMN | {"tag_indices": {"red": 0}}]}, ("columns", "0")),
        ({"columns": [COLUMN | {"fill_rate": 2}]}, ("columns", "0")),
        ({"columns": [COLUMN] * 2}, ("columns",)),
        ({"features": None}, ("features",)),
        ({"classes": [1, "1"]}, ("classes",)),
        ({"classes": [None]}, ("classes", "0")),
    ],
)
def test_from_state_reports_the_path_of_an_invalid_value(override, path):
    _, encoder = encode_rows(Encoder(), [{"a": 1}])
    with pytest.raises(InvalidStateError) as raised:
        Encoder.from_state(encoder.to_state() | override)
    assert raised.value.path[:2] == path
