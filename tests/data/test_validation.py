"""An invalid value raises an error with its row, its column and a remedy."""

from math import inf

import numpy as np
import polars as pl
import pytest

from streamforest.data import Encoder, to_rows
from streamforest.errors import ColumnTypeError, InvalidInputError, Remedy
from tests.data.helpers import encode_column, encode_rows


@pytest.mark.parametrize(
    ("values", "row", "message", "types"),
    [
        (["7", "1,5"], 1, "`decimal`", ("category",)),
        (["1,234", "2,345", "oops"], 0, "`decimal`", ("category",)),
        (["1,234", "999"], 0, "`decimal`", ("category",)),
        (
            ["01/02/2024", "03/04/2024"],
            0,
            "day-first or month-first",
            ("datetime_dmy", "datetime_mdy"),
        ),
        ([[1], [[3]]], 1, "non-scalar", ("ignore",)),
        ([[{"b": 1}]], 0, "non-scalar", ("ignore",)),
        (["x", b"x"], 1, "non-scalar", ("ignore",)),
    ],
)
def test_type_error_suggests_types_that_accept_the_column(values, row, message, types):
    with pytest.raises(ColumnTypeError, match=message) as raised:
        encode_column(values)
    assert (raised.value.row, raised.value.column) == (row, "a")
    assert raised.value.remedy == Remedy("declare_type", "a", types)
    for type_name in types:
        assert encode_column(values, type_name)[1].column_types == {"a": type_name}


@pytest.mark.parametrize(
    ("type_name", "values", "row", "message"),
    [
        ("number", ["1.5", "2.5", "oops"], 2, "not a number"),
        ("number", ["1", "2", "#DIV/0!", "4", "5"], 2, "not a number"),
        ("number", [f"{n} kg" for n in range(30)], 0, "not a number"),
        ("number", [1, [2]], 1, "not a number"),
        ("boolean", [True, "maybe"], 1, "not a boolean"),
        ("datetime_dmy", ["13/01/2024", "14/01/2024", "01/15/2024"], 2, "not a day-first date"),
        ("datetime", [*(f"2024-01-0{n}" for n in range(1, 6)), "2024-02-30"], 5, "calendar"),
        ("datetime", ["2024-01-02 10:00:00 PST"], 0, "not a date"),
        ("datetime", ["2024-01-02T10:00:00 01:00"], 0, "%2B"),
        ("time", ["25:61"], 0, "not a time"),
    ],
)
def test_only_a_declared_type_refuses_other_values(type_name, values, row, message):
    with pytest.raises(ColumnTypeError, match=message) as raised:
        encode_column(values, type_name)
    assert (raised.value.row, raised.value.column) == (row, "a")
    assert raised.value.remedy == Remedy("declare_type", "a", ("inferred",))
    for accepting_type in ("category", "inferred", None):
        features, _ = encode_column(values, accepting_type)
        assert len(np.unique(np.nan_to_num(features, nan=-1), axis=0)) == len(values)


def test_one_error_lists_every_invalid_column():
    rows = [{"day": "01/02/2024", "price": "x", "size": 1, "items": [{"id": 1}]}] * 2
    with pytest.raises(ColumnTypeError, match=r"'day'.*2 more.*'price'.*'items'.*ignore") as raised:
        encode_rows(Encoder({"price": "number"}), rows)
    assert raised.value.column == "day"


@pytest.mark.parametrize("infinity", [inf, -inf, "inf", "-Infinity", "1e999", 10**400])
@pytest.mark.parametrize("preceding", [[], [1.0]])
def test_infinity_is_rejected(infinity, preceding):
    with pytest.raises(InvalidInputError, match="finite") as raised:
        encode_column([*preceding, infinity], "number")
    assert (raised.value.row, raised.value.column) == (len(preceding), "a")
    assert raised.value.remedy is None


@pytest.mark.parametrize("integer", [1, 2**60])
def test_infinity_does_not_make_an_integer_column_categorical(integer):
    with pytest.raises(InvalidInputError, match="finite"):
        encode_column([integer, -inf])


def test_infinity_in_a_matrix_is_located():
    with pytest.raises(InvalidInputError, match="finite") as raised:
        Encoder().encode_labeled(to_rows(np.array([[1, 2], [3, -inf]])), [0, 1])
    assert (raised.value.row, raised.value.column) == (1, "x1")


def test_number_with_underscore_is_rejected():
    with pytest.raises(ColumnTypeError, match="not a number"):
        encode_column(["1_0"], "number")


def test_first_invalid_value_is_reported_across_column_types():
    _, encoder = encode_rows(
        Encoder({"a": "number", "b": "boolean", "c": "number"}), [{"a": 1, "b": True, "c": 2}]
    )
    table = pl.DataFrame({"c": ["1", "2", "x"], "b": ["true", "maybe", "?"], "a": ["1", "y", " 3"]})
    with pytest.raises(InvalidInputError, match="'maybe'") as raised:
        encoder.encode(table)
    assert (raised.value.row, raised.value.column) == (1, "b")
