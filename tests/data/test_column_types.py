"""How each column type parses its values."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from math import nan

import numpy as np
import pytest

from streamforest.data import to_canonical_string
from tests.data.helpers import encode_column

MARCH_31 = datetime(2024, 3, 31, tzinfo=UTC).timestamp()
AFTERNOON = MARCH_31 + 14.5 * 3600


@pytest.mark.parametrize(
    ("type_name", "expected", "values"),
    [
        (
            "number",
            1234.5,
            [1234.5, "1234.5", " +1234.50 ", "1.2345e3", "$1234.5", Decimal("1234.5")],
        ),
        ("number", -5, [-5, "-5", "\N{MINUS SIGN}5", "(5)", "-€5", timedelta(seconds=-5)]),
        ("number", -1.5, ["\uff0d\uff11\uff0e\uff15"]),  # full-width characters
        ("number", 0.07, ["7%", "7 %", ".07"]),
        ("number", 1.7e308, [1.7e308, "1.7e308"]),
        ("number", nan, [None, nan, "", " ", "?", "NA", "n/a", "NaN", "null", "None", "#N/A"]),
        ("boolean", 1, [True, "true", "TRUE", 1, 1.0, "1", "yes", "T"]),
        ("boolean", 0, [False, "False", 0, "0.0", "no"]),
        ("category", nan, [None, nan, "", "?", "null"]),
        ("datetime", MARCH_31, [date(2024, 3, 31), "2024-03-31", "2024/3/31", "31.03.2024"]),
        ("datetime", MARCH_31, ["31 Mar 2024", "31-Mar-24", "March 31, 2024", "31.03.24"]),
        ("datetime", AFTERNOON, [datetime(2024, 3, 31, 14, 30), "2024-03-31 14:30"]),
        ("datetime", AFTERNOON, ["2024-03-31T16:30:00+02:00", "Sun, 31 Mar 2024 14:30:00 GMT"]),
        ("datetime_dmy", AFTERNOON, ["31/3/2024 14:30", "31/03/24 2:30 pm", "2024-03-31T14:30Z"]),
        ("datetime_dmy", MARCH_31 + 86400, ["01/04/2024", "2024/04/01", "2024-4-1"]),
        ("datetime_mdy", MARCH_31 + 86400, ["04/01/2024", "4-1-24", "01.04.2024"]),
        ("time", 14.5 * 3600, [time(14, 30), "14:30", "14:30:00.0", "2:30 PM"]),
    ],
)
def test_equivalent_values_encode_identically(type_name, expected, values):
    features, encoder = encode_column(values, type_name)
    np.testing.assert_array_equal(features[:, 0], expected)
    for value in values:
        np.testing.assert_array_equal(encoder.encode({"a": value})[0].dense[0], features[0])
        np.testing.assert_array_equal(encode_column([value, value], type_name)[0][0], features[0])


def test_datetime_adds_time_of_day_and_weekday_features():
    features, encoder = encode_column(["2024-03-31T14:30:00", "1969-12-29T06:00:00", None])
    np.testing.assert_array_equal(features[:, 1:], [[14.5 * 3600, 6], [6 * 3600, 0], [nan, nan]])
    assert encoder.feature_names == ["a", "a", "a"]


@pytest.mark.parametrize(
    "values",
    [
        [1, 1.0, "1", "1.0", " 1", "+1", np.float64(1)],
        [1e16, "1e16", "1e+16"],
        [True, "true", "TRUE"],
        ["é", "e\N{COMBINING ACUTE ACCENT}"],
        [date(2024, 3, 31), "2024-03-31"],
    ],
)
def test_equivalent_categories_have_one_canonical_string(values):
    assert len(set(map(to_canonical_string, values))) == 1


def test_similar_categories_have_distinct_codes():
    values = ["1", "01", "true", "NA", "None", "a", "A", str(2**63), str(2**63 + 1)]
    codes = encode_column(values, "category")[0][:, 0]
    assert len(set(codes)) == len(values)
    assert not np.isnan(codes).any()


def test_category_hash_is_stable():
    """Stored models contain these codes."""
    assert encode_column(["Zürich"])[0][0, 0] == 238923901999159
