"""Incremental parsing gives the same result as a single parser call."""

import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamforest.data import Encoder, read_body, table_from_rows
from streamforest.data.readers import json_reader
from streamforest.errors import InvalidInputError
from tests.data.helpers import deterministic, encode_rows

STRINGS = st.sampled_from(["", "a", "NaN", "a NaN,", '",', "], [", "é\\", "Infinity"])
NUMBERS = st.integers(-5, 5) | st.sampled_from([2**70, 0.5, math.nan])
SCALARS = st.none() | st.booleans() | NUMBERS | STRINGS
DOCUMENTS = st.recursive(
    SCALARS, lambda items: st.lists(items) | st.dictionaries(STRINGS, items), max_leaves=20
)


@pytest.fixture(autouse=True, scope="module")
def tiny_chunks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_reader, "_BYTES_PER_PARSE", 4)
        patch.setattr(json_reader, "_MAX_CHUNK_ROWS", 2)
        yield


@settings(deterministic, max_examples=100)
@given(DOCUMENTS, st.sampled_from([None, 1]))
def test_parse_json_round_trips_any_document(document, indent):
    parsed = json_reader.parse_json(json.dumps(document, indent=indent).encode())
    assert json.dumps(parsed) == json.dumps(document)


@settings(deterministic, max_examples=100)
@given(st.lists(st.dictionaries(st.sampled_from("abc"), SCALARS, min_size=1), min_size=1))
def test_mixed_type_records_encode_as_python_objects_do(records):
    def encode_as_categories(table):
        encoder = Encoder(dict.fromkeys("abc", "category"))
        return encode_rows(encoder, table, [0] * len(records))[0].rows.dense

    expected = encode_as_categories(table_from_rows(records))
    for text in (json.dumps(records), "\n".join(map(json.dumps, records))):
        np.testing.assert_array_equal(encode_as_categories(read_body(text.encode())), expected)


def test_later_chunk_may_change_name_case_or_nest_a_value():
    table = read_body(b'[{"a": 1, "b": 1}, {"a": 2, "b": 2}, {"A ": 3, "b": [3]}]')
    batch, _ = encode_rows(Encoder({"b": "ignore"}), table)
    assert batch.rows.dense.tolist() == [[1], [2], [3]]


@pytest.mark.parametrize(
    ("body", "message", "row"),
    [
        (b"[[1, 2], [1, 2], [1, 2], [1]]", "1 values, but there are 2 columns", 3),
        (b'[{"a": 1}, {"a": 2}, [3], [4]]', "all records", None),
        (b'[{"a": NaN},\n{"a": }]', "line 2 column 7", None),
        (b'[{"a": 1}, {"a": "\\ud800"}]', "not valid", None),
    ],
)
def test_error_in_a_later_chunk_is_located(body, message, row):
    with pytest.raises(InvalidInputError, match=message) as raised:
        read_body(body)
    assert raised.value.row == row
