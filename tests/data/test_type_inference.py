from datetime import date
from decimal import Decimal
from math import nan

import pytest

from tests.data.helpers import encode_column


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 2.5, None], "number"),
        (["1", " 2.5", "NA", "-3e2"], "number"),
        (["1700000000000000001", "1700000000000000002"], "number"),
        (["$5", "$6.50"], "number"),
        (["0.5", "05"], "number"),
        ([True, None], "boolean"),
        (["TRUE", "false"], "boolean"),
        (["yes", "no"], "category"),
        (["10115", "01234"], "category"),
        (["10115", "K1A"], "number"),
        (["10115", "K1A", "M5V"], "category"),
        (["2", "3", "4", "5more"], "number"),
        (["36 months", "60 months"], "category"),
        (["192.168.100.200"], "category"),
        (["12-34-56", "20-00-00"], "category"),
        (["1_0", "2_0"], "category"),
        (["2024-03-31", "2024-04-01T10:00Z"], "datetime"),
        ([date(2024, 3, 31)], "datetime"),
        (["01.02.2024"], "datetime"),
        (["01/02/2024", "31/03/2024"], "datetime_dmy"),
        (["01/02/2024", "03/31/2024"], "datetime_mdy"),
        (["14:30", "2:30 PM"], "time"),
        ([None, ""], "unsettled"),
        ([None, "NA"], "category"),
        ([["red"], None], "tags"),
        ([nan], "unsettled"),
        ([Decimal("1.5"), Decimal("NaN")], "number"),
    ],
)
def test_inferred_type(values, expected):
    _, encoder = encode_column(values)
    assert encoder.column_types == {"a": expected}
