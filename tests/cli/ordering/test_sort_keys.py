import datetime as dt
from decimal import Decimal

import polars as pl
import pytest

from streamforest.cli.ordering.external_sort import KeyedRows, sort_rows
from streamforest.cli.ordering.sort_keys import SortKeyEncoder
from streamforest.errors import InvalidInputError


def sort_values(values, column_types=None):
    table, warnings = pl.DataFrame({"When": values}), []
    keys = SortKeyEncoder("when", table, column_types or {}).encode(table, warnings)
    parts = sort_rows([KeyedRows(keys, table)])
    return [value for part in parts for value in part.rows["When"]], warnings


@pytest.mark.parametrize(
    "ascending",
    [
        ["-3", "2", " 9 ", "$9.50", "10", "1e3"],
        [str(2**62 + offset) for offset in range(4)],
        [2**62 + offset for offset in range(4)],
        [-1.5, 0.25, 0.5, 2.0],
        [Decimal("9.25"), Decimal("9.50"), Decimal("10.00")],
        [False, True],
        [dt.date(1969, 1, 1), dt.date(2024, 1, 1)],
        [dt.datetime(2024, 1, 1, microsecond=n, tzinfo=dt.UTC) for n in range(3)],
        ["2024-01-01T12:00:00+05:00", "2024-01-01T08:00:00Z", "2024-1-2", "3 Feb 2024"],
        ["02/01/2024", "31/01/2024", "01/02/2024"],
        ["01/02/2024", "01/31/2024", "02/01/2024", "01/01/2025"],
        ["9:30", "10:00", "1:00 pm"],
    ],
)
def test_numbers_and_dates_are_sorted_by_value(ascending):
    assert sort_values(ascending[::-1]) == (ascending, [])


def test_equal_values_keep_their_order():
    assert sort_values(["1.0", "1", "0", "1.00"])[0] == ["0", "1.0", "1", "1.00"]


def test_text_and_missing_values_come_last_with_warnings():
    values, warnings = sort_values([None, "b", "10", "NA", "a", "9"])
    assert values == ["9", "10", "a", "b", None, "NA"]
    counts = {warning["code"]: warning["count"] for warning in warnings}
    assert counts == {"order_by_text": 2, "order_by_missing": 2}


def test_ambiguous_dates_require_declared_type():
    dates = ["01/02/2024", "02/01/2024"]
    with pytest.raises(InvalidInputError, match="'When' could be day-first"):
        sort_values(dates)
    assert sort_values(dates, {"when": "datetime_dmy"})[0] == dates[::-1]
