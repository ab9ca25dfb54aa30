"""Every Arrow type is read, from Arrow and from Parquet, within the limit on decompressed size."""

import io
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from streamforest.data import Encoder, TextOptions, read_body
from streamforest.data.readers.arrow_types import BatchConverter
from streamforest.data.readers.detect import read_tables
from streamforest.errors import InvalidInputError, LimitExceededError
from tests.data.helpers import encode_rows, write_to_bytes

IDENTIFIER = UUID(int=2**100 + 7)
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
UNION_CODES = pa.array([5, 2, 5], pa.int8())


def write_ipc(table, open_writer=pa.ipc.new_stream, **options):
    file = io.BytesIO()
    with open_writer(file, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table)
    return file.getvalue()


def write_parquet(table):
    return write_to_bytes(lambda file: pq.write_table(table, file))


def read_nested_table(body):
    """Return the reader's own output, whose nested columns are not flattened yet."""
    return pl.concat(read_tables(io.BytesIO(body), TextOptions(), max_bytes=1_000_000))


def build_case(value, arrow_type, expected=None):
    return pa.array([value, None], arrow_type), [value if expected is None else expected, None]


PARQUET_CASES = {
    "fixed offset": build_case(0, pa.timestamp("s", "+05:30"), EPOCH),
    "named zone": build_case(0, pa.timestamp("ns", "Asia/Tokyo"), EPOCH),
    "decimal32": build_case(Decimal("1.25"), pa.decimal32(5, 2)),
    "decimal256": build_case(Decimal("1.25"), pa.decimal256(20, 2)),
    "wide decimal256": build_case(Decimal("1.25"), pa.decimal256(60, 2), "1.25"),
    "uuid": build_case(IDENTIFIER.bytes, pa.uuid(), str(IDENTIFIER)),
    "json": build_case('"x"', pa.json_()),
    "bool8": build_case(1, pa.bool8(), True),
    "opaque": build_case(3, pa.opaque(pa.int32(), "serial", "vendor")),
    "float16": build_case(1.5, pa.float16()),
    "duration": build_case(timedelta(seconds=90), pa.duration("s")),
    "string view": build_case("longer than twelve bytes", pa.string_view()),
    "binary view": build_case(b"text", pa.binary_view(), "text"),
    "binary text": build_case(b"text", pa.binary(), "text"),
    "binary": build_case(b"\xff", pa.binary(1)),
    "null": build_case(None, pa.null()),
    "list": build_case(["a", None], pa.list_(pa.string())),
    "list view": build_case([1, 2], pa.list_view(pa.int8())),
    "fixed-size list": (pa.array([[1, 2]], pa.list_(pa.int8(), 2)), [[1, 2]]),
    "map": build_case([("k", 1)], pa.map_(pa.string(), pa.int8()), {"k": 1}),
    "nested": build_case(
        {"at": [0]}, pa.struct({"at": pa.list_(pa.timestamp("ms", "-03:00"))}), {"at": [EPOCH]}
    ),
}
ARROW_CASES = {
    "negative scale": build_case(Decimal("1E+2"), pa.decimal128(5, -2), "1E+2"),
    "interval": build_case((1, 2, 3000), pa.month_day_nano_interval(), timedelta(32, 0, 3)),
    "run ends": (pc.run_end_encode(pa.array(["a", "a", None, "b"])), ["a", "a", None, "b"]),
    "overlapping list views": (
        pa.LargeListViewArray.from_arrays([1, 0, 0], [2, 2, 0], ["a", "b", "c"]),
        [["b", "c"], ["a", "b"], []],
    ),
    "dense union": (
        pa.UnionArray.from_dense(
            UNION_CODES,
            pa.array([0, 0, 1], pa.int32()),
            [pa.array([1.5, None]), pa.array(["x"])],
            type_codes=[5, 2],
        ),
        ["1.5", "x", None],
    ),
    "sparse union": (
        pa.UnionArray.from_sparse(
            UNION_CODES, [pa.array([1, 2, 3]), pa.array([False, True, False])], type_codes=[5, 2]
        ),
        ["1", "true", "3"],
    ),
    "union of lists": (
        pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([[1]])]),
        [b""],
    ),
    "empty struct": (pa.array([{}], pa.struct([])), [None]),
}


@pytest.mark.parametrize(
    ("write", "name"),
    [(write_parquet, name) for name in PARQUET_CASES]
    + [(write_ipc, name) for name in PARQUET_CASES | ARROW_CASES],
)
def test_type_is_read_and_can_be_ignored(write, name):
    array, expected = (PARQUET_CASES | ARROW_CASES)[name]
    original = pa.table({"^a.*$": array, "n": range(len(array))})
    body = write(original)
    assert read_nested_table(body).to_series(0).to_list() == expected
    batch, _ = encode_rows(Encoder({"^a.*$": "ignore"}), read_body(body))
    assert len(batch.rows.dense) == len(array)
    assert read_body(write(original.slice(0, 0))).height == 0


@pytest.mark.parametrize("name", PARQUET_CASES)
def test_sliced_batch_is_converted_from_its_offset(name):
    array, expected = PARQUET_CASES[name]
    batch = pa.record_batch({"a": pa.concat_arrays([pa.nulls(1, array.type), array])})
    assert BatchConverter(None).convert_batch(batch.slice(1))["a"].to_list() == expected


def test_parquet_row_groups_keep_their_own_dictionaries():
    values = [["a"], None, ["b", "c"]] * 3
    original = pa.table({"c": pa.array(list("abcdefghi")).dictionary_encode(), "tags": values})
    body = write_to_bytes(lambda file: pq.write_table(original, file, row_group_size=2))
    assert read_nested_table(body).to_dict(as_series=False) == original.to_pydict()


@pytest.mark.parametrize("write", [write_ipc, write_parquet])
def test_integer_categorical_is_a_category(write):
    frame = pd.DataFrame({"zip": pd.Categorical([10115, None, 80331]), "n": [1, 2, 3]})
    table = read_body(write(pa.table(frame)))
    assert table.dtypes == [pl.Categorical, pl.Int64]
    assert table["zip"].to_list() == ["10115", None, "80331"]


def test_unregistered_extension_type_is_read_as_its_storage():
    field = pa.field("a", pa.int32(), metadata={"ARROW:extension:name": "vendor.serial"})
    table = read_body(write_ipc(pa.table([[7]], schema=pa.schema([field]))))
    assert (table.dtypes, table.item()) == ([pl.Int32], 7)


@pytest.mark.parametrize("open_writer", [pa.ipc.new_stream, pa.ipc.new_file])
@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
def test_size_limit_depends_only_on_the_decompressed_size(open_writer, compression):
    magic_numbers = np.tile([0x184D2204, 0xFD2FB528], 5000)  # of LZ4 and Zstandard frames
    body = write_ipc(pa.table({"a": magic_numbers}), open_writer, compression=compression)
    assert read_body(body, max_bytes=80_100)["a"].to_list() == magic_numbers.tolist()
    with pytest.raises(LimitExceededError, match="decompressed data exceeds"):
        read_body(body, max_bytes=79_999)


LONG_TEXT = pa.array(["x" * 1000])
REPEATED_TEXT = pa.DictionaryArray.from_arrays([0] * 2000, LONG_TEXT)
ZEROS = pa.array(np.zeros(2000, np.int32))


@pytest.mark.parametrize(
    ("write", "array"),
    [
        (write_ipc, pa.RunEndEncodedArray.from_arrays([2000], LONG_TEXT)),
        (write_ipc, pa.RunEndEncodedArray.from_arrays([2**30], [1])),
        (write_ipc, pa.ListArray.from_arrays([0, 2000], REPEATED_TEXT)),
        (write_ipc, pa.ListViewArray.from_arrays(ZEROS, [1] * 2000, LONG_TEXT)),
        (write_ipc, pa.DictionaryArray.from_arrays(ZEROS, pa.array([{"a": [0.5] * 1000}]))),
        (write_ipc, pa.UnionArray.from_dense(ZEROS.cast(pa.int8()), ZEROS, [LONG_TEXT])),
        (write_parquet, pa.array([{"a": ["x" * 1000] * 2000}])),
        (write_parquet, pa.array([np.zeros(200_000)])),
        (write_parquet, pa.array([b"x" * 1000] * 2000, pa.binary(1000))),
    ],
    ids=lambda value: str(getattr(value, "type", None) or value.__name__),
)
def test_size_limit_applies_to_decoded_values(write, array):
    body = write(pa.table({"a": array}))
    assert len(body) < 100_000
    with pytest.raises(LimitExceededError, match="decompressed data exceeds"):
        read_body(body, max_bytes=1_000_000)


def test_size_limit_applies_to_a_compressed_dictionary():
    array = pa.DictionaryArray.from_arrays([0], ["a", "x" * 2_000_000])
    body = write_ipc(pa.table({"a": array}), pa.ipc.new_file, compression="zstd")
    with pytest.raises(LimitExceededError, match="decompressed data exceeds"):
        read_body(body, max_bytes=1_000_000)


@pytest.mark.parametrize("name", ["PAR1", "ARROW1"])
def test_csv_header_that_starts_with_a_magic_number_is_text(name):
    assert read_body(f"{name},PAR2\n1,2\n".encode()).to_dicts() == [{name: "1", "PAR2": "2"}]


def test_truncated_parquet_is_not_read_as_text():
    with pytest.raises(InvalidInputError, match="Parquet data cannot be read"):
        read_body(write_parquet(pa.table({"a": ["x\ny\n"]}))[:-8])
