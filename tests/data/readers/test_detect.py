"""Every format is detected from its content, and gives the same encoded rows."""

import contextlib
import gzip
import json
from datetime import datetime
from urllib.parse import parse_qsl, urlencode

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamforest.data import read_body, table_from_rows
from streamforest.errors import InvalidInputError
from tests.data.helpers import deterministic, encode_table, write_to_bytes

WORDS = st.text("abZü спам,;|\t\n\"'%{}\\", max_size=8).map(lambda text: f"w{text}w")
NAMES = ["^c.*$", "c 1", "*", "c 3", "c 4"]  # Polars treats two of these as patterns
VALUE_STRATEGIES = [
    st.floats(allow_nan=False, allow_infinity=False),
    st.integers(-(2**63), 2**63 - 1),
    st.booleans(),
    WORDS,
    st.from_regex(r"0[0-9]{4}", fullmatch=True),
    st.dates(datetime(1000, 1, 1).date()),
    st.datetimes(datetime(1900, 1, 1), datetime(2200, 1, 1)),
    st.times(),
]


@st.composite
def tables(draw):
    n_rows = draw(st.integers(1, 6))
    strategies = draw(st.lists(st.sampled_from(VALUE_STRATEGIES), min_size=1, max_size=5))
    columns = {
        name: draw(st.lists(st.none() | strategy, min_size=n_rows, max_size=n_rows))
        for name, strategy in zip(NAMES, strategies, strict=False)
    }
    labels = draw(st.sampled_from([st.integers(0, 3), st.booleans(), WORDS]))
    return pl.DataFrame(columns | {"y": draw(st.lists(labels, min_size=n_rows, max_size=n_rows))})


def write_arff(table):
    lines = ["@relation t"]
    for name, dtype in table.schema.items():
        lines.append(f"@attribute '{name}' {'numeric' if dtype.is_numeric() else 'string'}")
    rows = [["?" if value is None else repr(str(value)) for value in row] for row in table.rows()]
    return "\n".join([*lines, "@data", *map(",".join, rows)]).encode()


def write_all_formats(table):
    return {
        "csv": write_to_bytes(table.write_csv),
        "tsv": write_to_bytes(table.write_csv, separator="\t"),
        "excel": write_to_bytes(
            table.write_csv, include_bom=True, line_terminator="\r\n", separator="|"
        ),
        "records": json.dumps(table.to_dicts(), default=str).encode(),
        "arrays": json.dumps(
            {"columns": table.columns, "rows": table.rows()}, default=str
        ).encode(),
        "ndjson": write_to_bytes(table.write_ndjson),
        "arff": write_arff(table),
        "parquet": write_to_bytes(table.write_parquet),
        "arrow file": write_to_bytes(table.write_ipc, compression="lz4"),
        "arrow stream": write_to_bytes(table.write_ipc_stream),
    }


@settings(deterministic, max_examples=40)
@given(tables())
def test_every_format_gives_the_same_features(table):
    expected, encoder = encode_table(table)
    variants = {}
    for name, body in write_all_formats(table).items():
        variants |= {name: read_body(body), f"gzipped {name}": read_body(gzip.compress(body))}
    variants["pandas"] = table_from_rows(table.to_pandas(use_pyarrow_extension_array=True))
    variants["reversed"] = table[table.columns[::-1]]
    for name, variant in variants.items():
        batch, variant_encoder = encode_table(variant)
        assert variant_encoder.column_types == encoder.column_types, name
        np.testing.assert_array_equal(batch.rows.dense, expected.rows.dense, name)
        np.testing.assert_array_equal(batch.labels, expected.labels, name)
        np.testing.assert_array_equal(encoder.encode(variant)[0].dense, expected.rows.dense, name)
    for record, expected_row in zip(table.to_dicts(), expected.rows.dense, strict=True):
        query = urlencode({name: "" if value is None else value for name, value in record.items()})
        query_params = dict(parse_qsl(query, keep_blank_values=True))
        np.testing.assert_array_equal(encoder.encode(query_params)[0].dense[0], expected_row)


@pytest.mark.parametrize("shape", [(4500, 3), (3, 300)])
def test_every_format_gives_the_same_features_for_tall_and_wide_tables(shape):
    table = pl.DataFrame(np.random.default_rng(0).integers(0, 9, shape) / 2, orient="row")
    table = table.with_columns(word=pl.format("w,{}", "column_0"), y=pl.col("column_1") > 2)
    expected, _ = encode_table(table)
    for name, body in write_all_formats(table).items():
        batch, _ = encode_table(read_body(body))
        np.testing.assert_array_equal(batch.rows.dense, expected.rows.dense, name)
        np.testing.assert_array_equal(batch.labels, expected.labels, name)


@settings(deterministic, max_examples=40)
@given(tables(), st.randoms(use_true_random=True))
def test_corrupt_body_raises_only_invalid_input_error(table, random):
    for body in write_all_formats(table).values():
        offset = random.randrange(len(body))
        for corrupt in (body[:offset], body[:offset] + random.randbytes(1) + body[offset + 1 :]):
            with contextlib.suppress(InvalidInputError):
                batch, _ = encode_table(read_body(corrupt))
                assert not np.isinf(batch.rows.dense).any()


def test_ndjson_accepts_nan():
    batch, _ = encode_table(read_body(b'{"a": NaN, "y": 1}\n\n{"a": 2, "y": 1}'))
    np.testing.assert_array_equal(batch.rows.dense, [[np.nan], [2]])


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_ndjson_accepts_any_line_ending(newline):
    assert read_body(b'{"a": 1}%b{"a": 2}%b' % (newline, newline)).rows() == [(1,), (2,)]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b'{"a": 1}\n{"a": }', "line 2 is not valid"),
        (b'[{"a": ' + b"[" * 100_000, "not valid"),
        (b'{"rows": [{"a": 1}], "labels": [1]}', "a request, not a table"),
        (b'// exported today\n[{"a": 1, "b": 2}]\n', "Remove the line '// exported today'"),
        (b'```json\n{"a": 1}\n```\n', "Remove the line '```json'"),
        (b"PAR1 and no more", "Parquet data cannot be read"),
        (gzip.compress(b"a,b\n1,2\n")[:-4], "truncated"),
        (b"PK\x03\x04", "Excel workbook"),
    ],
)
def test_malformed_or_unsupported_body_is_rejected(body, message):
    with pytest.raises(InvalidInputError, match=message):
        read_body(body)


def test_multipart_form_is_rejected():
    with pytest.raises(InvalidInputError, match="--data-binary"):
        read_body(b"--x\r\n", "multipart/form-data; boundary=x")
