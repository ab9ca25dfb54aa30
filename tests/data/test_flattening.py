"""Nested and mixed values encode alike through every format that can carry them."""

import json
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import reduce
from gzip import compress

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamforest.data import Encoder, as_table, read_body, table_from_rows, to_rows
from streamforest.data.limits import MAX_TAGS
from streamforest.errors import ColumnTypeError
from streamforest.streaming.serialized_rows import deserialize_rows, serialize_rows
from streamforest.utils.summary_width import SUMMARY_WIDTH
from tests.data.helpers import (
    deterministic,
    encode_column,
    encode_rows,
    learn_batches,
    make_column,
    write_to_bytes,
)

TEXTS = st.sampled_from(["web", "Web", "NA", "7", "0.5", "2024-03-31T16:30+02:00", "a, b", "é"])
SCALARS = st.none() | st.booleans() | st.integers(-3, 3) | st.sampled_from([0.1, 2.5]) | TEXTS
UNTYPED_VALUES = st.recursive(
    SCALARS | st.lists(SCALARS, max_size=3),
    lambda values: st.dictionaries(st.sampled_from("xy"), values, min_size=1),
    max_leaves=4,
)
UNTYPED_RECORDS = st.fixed_dictionaries(
    {"n": st.integers(0, 9)}, optional={"data": UNTYPED_VALUES, "meta": UNTYPED_VALUES}
)
TYPED_RECORDS = st.fixed_dictionaries(
    {
        "n": st.integers(0, 9),
        "mixed": TEXTS,
        "tags": st.none() | st.lists(TEXTS, max_size=3),
        "meta": st.none()
        | st.fixed_dictionaries(
            {"source": TEXTS, "geo": st.fixed_dictionaries({"x": st.integers(0, 9)})}
        ),
    }
)
UNUSABLE_VALUES = [
    ({"a": reduce(lambda value, _: {"x": value}, range(9), 1)}, "8 levels"),
    ({"a": dict.fromkeys(range(20_000), 1)}, "1,000 distinct fields"),
    ({"a": {"x" * 5000: 1}}, "4,096 characters"),
    ({"a": {"b": [{"c": 1}]}}, "'a.b' has non-scalar"),
    ({"a": {"b": 1}, "a.b": 2}, "'a.b' occurs twice"),
    ({"a": {"b": {"c": 1}, "b.c": 2}}, "'a.b.c' occurs twice"),
]


def assert_encodes_as(expected_table, tables):
    expected, encoder = encode_rows(Encoder(), expected_table)
    for table in tables:
        batch, _ = encode_rows(Encoder(), table)
        np.testing.assert_array_equal(batch.rows.dense, expected.rows.dense)
        np.testing.assert_array_equal(encoder.encode(table)[0].dense, expected.rows.dense)
    return expected.rows.dense, encoder


def format_arff(table):
    """Every attribute is a string, the only ARFF type that can hold mixed values."""
    attributes = [f"@attribute {name} string" for name in table.columns]
    rows = [",".join("?" if v is None else f"'{v}'" for v in row) for row in table.rows()]
    return "\n".join(["@relation r", *attributes, "@data", *rows]).encode()


def format_workbook(table):
    workbook = openpyxl.Workbook()
    for row in [table.columns, *table.rows()]:
        workbook.active.append(row)
    return write_to_bytes(workbook.save)


def restore_pending(table):
    return deserialize_rows(list(serialize_rows(table)))


@settings(deterministic, max_examples=50)
@given(st.lists(UNTYPED_RECORDS, min_size=1, max_size=5))
def test_records_encode_alike_from_every_untyped_format(records):
    table = table_from_rows(records)
    texts = json.dumps(records), json.dumps({"rows": records}), "\n".join(map(json.dumps, records))
    tables = [read_body(text.encode()) for text in texts]
    tables += [table_from_rows(pd.DataFrame(records, dtype=object)), restore_pending(table)]
    expected, encoder = assert_encodes_as(table, tables)
    for record, row in zip(records, expected, strict=True):
        features, unknown_columns = encoder.encode(record)
        np.testing.assert_array_equal(features.dense[0], row)
        assert unknown_columns == []


@settings(deterministic, max_examples=20)
@given(st.lists(TYPED_RECORDS, min_size=1, max_size=5))
def test_records_encode_alike_from_frames_and_csv(records):
    table, arrow_table = table_from_rows(records), pa.Table.from_pylist(records)
    frame = pl.from_arrow(arrow_table)
    csv = read_body(write_to_bytes(table.write_csv))
    frames = [
        frame,
        as_table(frame),
        to_rows(arrow_table),
        table_from_rows(arrow_table.to_pandas()),
    ]
    assert_encodes_as(table, [*frames, csv, restore_pending(frame)])


@settings(deterministic, max_examples=20)
@given(st.lists(TYPED_RECORDS, min_size=1, max_size=5))
def test_nested_records_encode_alike_from_parquet_and_arrow(records):
    frame = pl.from_arrow(pa.Table.from_pylist(records))
    writers = frame.write_parquet, frame.write_ipc, frame.write_ipc_stream
    bodies = list(map(write_to_bytes, writers))
    assert_encodes_as(table_from_rows(records), map(read_body, [*bodies, *map(compress, bodies)]))


@settings(deterministic, max_examples=20)
@given(st.lists(UNTYPED_RECORDS, min_size=1, max_size=5))
def test_flattened_records_encode_alike_from_formats_without_nesting(records):
    table = table_from_rows(records)
    split = {"columns": table.columns, "data": table.rows()}
    bodies = [
        write_to_bytes(table.write_csv),
        write_to_bytes(table.write_csv, separator="\t"),
        json.dumps(split).encode(),
        format_arff(table),
        format_workbook(table),
    ]
    assert_encodes_as(table, map(read_body, bodies))


@pytest.mark.parametrize("type_name", [None, "category"])
@pytest.mark.parametrize(
    "series",
    [
        pl.Series([datetime(2024, 3, 31, 1, 2, 3, 4, UTC), None]).dt.convert_time_zone(
            "Asia/Tokyo"
        ),
        pl.Series([datetime(2024, 3, 31, 1, 2, 3), None]),
        pl.Series([date(2024, 3, 31), None]),
        pl.Series([time(14, 30, 1, 5), None]),
        pl.Series([timedelta(seconds=1.5), None]),
        pl.Series([Decimal("1.50"), None]),
        pl.Series([0.1, None], dtype=pl.Float32),
        pl.Series([2**100, 1], dtype=pl.Int128),
        pl.Series(["1", None], dtype=pl.Categorical),
    ],
    ids=lambda series: str(series.dtype),
)
def test_pending_row_encodes_as_the_original(series, type_name):
    table, encoder = pl.DataFrame({"*": series}), Encoder({"*": type_name} if type_name else None)
    (expected, at_once), (batch, delayed) = (
        encode_rows(encoder, t) for t in (table, restore_pending(table))
    )
    np.testing.assert_array_equal(batch.rows.dense, expected.rows.dense)
    assert delayed.to_state() == at_once.to_state()


def test_dotted_name_and_nested_field_are_one_column():
    table = table_from_rows(
        [{"a": 1, "meta": {"source": "web"}}, {"meta.source": "app"}, {"meta": None}]
    )
    assert table.to_dict(as_series=False) == {
        "a": [1, None, None],
        "meta.source": ["web", "app", None],
    }
    encoder, _ = learn_batches(table)
    assert encoder.encode({"a": 1, "meta": None})[1] == []
    assert encoder.encode({"a": 1, "meta": "web"})[1] == ["meta"]


@pytest.mark.parametrize(("record", "message"), UNUSABLE_VALUES)
def test_unusable_value_is_refused_unless_it_is_ignored(record, message):
    records = [{"n": 1}, {"n": 2} | record]
    for rows in (records[1], table_from_rows(records), read_body(json.dumps(records).encode())):
        with pytest.raises(ColumnTypeError, match=message):
            learn_batches(rows)
        encoder, _ = learn_batches(rows, columns={"a": "ignore"})
        assert encoder.feature_names == ["n"]
        assert encoder.drop_ignored(as_table(rows)).columns == ["n"]


def test_ignoring_an_object_ignores_its_learned_fields_unless_they_are_declared():
    record = {"user": {"email": "a@example.com", "age": 3}}
    encoder, _ = learn_batches(record, columns={"user.age": "number"})
    encoder = encoder.with_columns({"User": "ignore"})
    assert encoder.drop_ignored(as_table(record)).columns == ["user.age"]
    assert encoder.drop_ignored(as_table({"user": "secret"})).rows() == [(None,)]


def test_tags_are_sets_with_a_feature_for_each_tag():
    values = [["b", "a"], ("a", "b", "a", None), {"b"}, "b", [], None]
    features, encoder = encode_column(values)
    expected = [[2, 1, 1], [2, 1, 1], [1, 1, 0], [1, 1, 0], [0, 0, 0], [np.nan] * 3]  # count, b, a
    np.testing.assert_array_equal(np.delete(features, encoder.summary_features["a"], 1), expected)
    assert encoder.create_decoder({}).decode_rows(features[:1]) == [{"a": ["a", "b"]}]


def test_tag_features_are_bounded():
    batches = [
        make_column([range_.tolist() for range_ in np.arange(i, i + 500).reshape(50, -1)])
        for i in (0, 500)
    ]
    encoder, warnings = learn_batches(*batches)
    assert len(encoder.feature_names) == 1 + MAX_TAGS + SUMMARY_WIDTH
    assert warnings == []
    assert len(encoder.encode(batches[1])[0].tokens.keys) == 500
