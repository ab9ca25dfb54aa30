import io

import numpy as np
import polars as pl
import pyarrow as pa

from streamforest.data import Encoder, read_body
from tests.data.helpers import encode_rows, encode_table, write_to_bytes


def test_categories_are_preserved_and_nested_columns_can_be_ignored():
    grades = pl.Series(["1", None, "2"], dtype=pl.Enum(["2", "1"]))
    original = pl.DataFrame({"grade": grades, "tags": [["x"], None, []]})
    for write in (original.write_ipc_stream, original.write_parquet):
        table = read_body(write_to_bytes(write))
        assert table["grade"].to_list() == ["1", None, "2"]
        _, encoder = encode_rows(Encoder({"tags": "ignore"}), table)
        assert encoder.column_types["grade"] == "category"


def test_invalid_view_or_index_in_a_null_slot_is_not_dereferenced():
    second_is_null = pa.py_buffer(b"\x01")
    views = pa.py_buffer(np.array([1, ord("x"), 0, 0, -(2**30), 0, 2**30, 2**30], "<i4").tobytes())
    indices = pa.py_buffer(np.array([0, 2**30], "<i4").tobytes())
    batch = pa.record_batch(
        {
            "view": pa.Array.from_buffers(pa.string_view(), 2, [second_is_null, views]),
            "dictionary": pa.DictionaryArray.from_arrays(
                pa.Array.from_buffers(pa.int32(), 2, [second_is_null, indices]), ["x"]
            ),
            "y": [0, 1],
        }
    )
    with pa.ipc.new_stream(body := io.BytesIO(), batch.schema) as writer:
        writer.write(batch)
    features = encode_table(read_body(body.getvalue()))[0].rows.dense
    assert np.isnan(features).tolist() == [[False, False], [True, True]]


def test_pandas_index_is_dropped():
    frame = pl.DataFrame({"a": [1, 2, 3]}).to_pandas().iloc[[2, 0, 1]]
    assert read_body(frame.to_parquet()).columns == ["a"]
