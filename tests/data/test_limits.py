import gzip

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamforest.data import Encoder, read_body, table_from_rows
from streamforest.errors import LimitExceededError
from tests.data.helpers import encode_rows, write_to_bytes

ZEROS = pl.DataFrame({"a": np.zeros(1_000_000)})
REPEATED = pa.table({"a": pa.DictionaryArray.from_arrays([0] * 10_000, ["x" * 1000])})


@pytest.mark.parametrize(
    "make_body",
    [
        lambda: gzip.compress(write_to_bytes(ZEROS.write_csv), 1),
        lambda: write_to_bytes(ZEROS.write_ipc, compression="zstd"),
        lambda: write_to_bytes(ZEROS.write_ipc_stream, compression="lz4"),
        lambda: write_to_bytes(pl.from_arrow(REPEATED).write_ipc_stream),
        lambda: write_to_bytes(lambda file: pq.write_table(REPEATED, file, store_schema=False)),
        lambda: write_to_bytes(
            lambda file: pq.write_table(ZEROS.to_arrow(), file, use_dictionary=False)
        ),
    ],
)
def test_read_body_limits_the_decompressed_size(make_body):
    body = make_body()
    assert len(body) < 1_000_000
    with pytest.raises(LimitExceededError, match="decompressed data exceeds"):
        read_body(body, max_bytes=1_000_000)
    assert read_body(body).height >= 10_000


@pytest.mark.parametrize(
    ("rows", "labels", "message"),
    [
        ([dict.fromkeys(map(str, range(10_001)), 1)], [0], "10,000"),
        ([{f"c{n % 9000}": 1} for n in range(4000)] * 3, [0] * 12_000, "values per batch"),
        ([{"a" * 4097: 1}], [0], "4,096 characters"),
        ([{"a": "x" * 65_537}], [0], "65,536 characters"),
        ([{"a": "x"}, {"a": "x" * 65_537}], [0, 0], "65,536 characters"),
        ([{"a": 1}], ["x" * 257], "256 characters"),
        ([{"a": 1}] * 1001, list(range(1001)), "1,000 classes"),
    ],
)
def test_documented_limits_are_enforced(rows, labels, message):
    with pytest.raises(LimitExceededError, match=message):
        encode_rows(Encoder(), rows, labels)


def test_read_body_limits_the_row_count():
    with pytest.raises(LimitExceededError, match="at most 2 rows"):
        read_body(b"a\n1\n2\n3\n", max_rows=2)


def test_read_body_limits_the_line_length_in_every_chunk():
    for prefix in (b"", b"a,b\n" + b"1,2\n" * 300_000):
        with pytest.raises(LimitExceededError, match="A line exceeds"):
            read_body(prefix + b"," * 4_000_001)


def test_encode_rejects_rows_over_cell_limit():
    """The input is narrow, but its encoding has all of the model's features."""
    _, encoder = encode_rows(Encoder(), np.ones((1, 1000)))
    with pytest.raises(LimitExceededError, match="values per batch"):
        encoder.encode(table_from_rows(np.ones((40_000, 1))))
