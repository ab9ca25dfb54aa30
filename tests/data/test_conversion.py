from math import nan

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from streamforest.data import Encoder, table_from_rows, to_rows
from streamforest.errors import InvalidInputError
from tests.data.helpers import encode_rows


def test_pandas_dtypes_map_to_column_types():
    frame = pd.DataFrame(
        {
            "count": pd.array([1, None], "Int64"),
            "grade": pd.Categorical([3, None]),
            "band": pd.cut([1, 9], 2),
            "mixed": ["x", 1.5 * nan],  # a NaN that is not the `nan` singleton
            "objects": pd.Series([1, "2.5"], dtype=object),
            "when": pd.to_datetime(["2024-03-31 16:30+02:00", None]),
        }
    )
    batch, encoder = encode_rows(Encoder(), frame)
    expected_types = ["number", "category", "category", "category", "number", "datetime"]
    assert list(encoder.column_types.values()) == expected_types
    record = {"count": 1, "grade": 3, "mixed": "x", "objects": 1, "when": "2024-03-31T14:30"}
    np.testing.assert_array_equal(encoder.encode(record)[0].dense[0, 1:], batch.rows.dense[0, 1:])
    assert np.isnan(batch.rows.dense[1]).sum() == 6


@pytest.mark.parametrize(
    ("rows", "columns", "message"),
    [
        ([[1, 2], [3]], ["a", "b"], "1 values, but there are 2 columns"),
        ([[1, 2]], ["a", "a "], "Duplicate column name 'a'"),
        (np.ones((3, 2)), ["a"], "2 values, but there are 1 columns"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), None, "Duplicate column name 'a'"),
        ([{"a": 1}, [1]], None, "all records"),
        ([1, 2], None, "all records"),
        ("a,b", None, "list of records"),
    ],
)
def test_table_from_rows_rejects_malformed_input(rows, columns, message):
    with pytest.raises(InvalidInputError, match=message):
        table_from_rows(rows, columns)


@pytest.mark.parametrize(
    "convert",
    [
        lambda rows: rows,
        lambda rows: np.array(rows),
        lambda rows: np.array(rows, object),
        lambda rows: [dict(zip("abc", row, strict=True)) for row in rows],
        lambda rows: pd.DataFrame(rows, columns=list("abc")),
        lambda rows: pd.DataFrame(rows, columns=list("abc")).convert_dtypes(),
        lambda rows: pl.DataFrame(rows, list("abc"), orient="row"),
        lambda rows: sparse.csr_array(rows),
    ],
)
def test_single_row_encodes_as_it_does_in_a_batch(convert):
    rows, names = [[0, 1.5, nan], [2, 0.0, 3.0]], list("abc")
    batch, encoder = encode_rows(Encoder(), table_from_rows(convert(rows), names), [0, 1])
    np.testing.assert_array_equal(batch.rows.dense, rows)
    for row in rows:
        np.testing.assert_array_equal(
            encoder.encode(to_rows(convert([row]), names))[0].dense, [row]
        )


def test_single_row_frame_keeps_categories_and_long_integers():
    frame = pd.DataFrame({"grade": pd.Categorical([3]), "code": [2**60 + 1], "size": [0.5]})
    batch, encoder = Encoder({"code": "category"}).encode_labeled(to_rows(frame), [0])
    assert encoder.column_types["grade"] == "category"
    record = to_rows(frame.astype({"grade": int}))
    assert encoder.encode(record)[0].dense.tolist() == batch.rows.dense.tolist()


@pytest.mark.parametrize("declared_types", [{}, {"c": "category"}, {"b": "ignore"}])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_named_array_encodes_as_its_table_does(declared_types, dtype):
    matrix, names = np.array([[1, nan, 3, nan], [4, 5, nan, nan]], dtype), list("cdba")
    (array_batch, array_encoder), (table_batch, table_encoder) = (
        Encoder(declared_types).encode_labeled(convert(matrix, names), [0, 1], [2, 0])
        for convert in (to_rows, table_from_rows)
    )
    np.testing.assert_array_equal(array_batch.rows.dense, table_batch.rows.dense)
    assert array_encoder.to_state() == table_encoder.to_state()
    assert array_encoder.column_types["d"] == "unsettled"
