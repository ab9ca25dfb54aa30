from math import inf, nan

import numpy as np
import pandas as pd
import pytest

from streamforest.data import Encoder
from streamforest.data.labels import LabelEncoder
from streamforest.data.limits import MAX_CLASSES
from streamforest.errors import InvalidInputError
from tests.data.helpers import encode_rows


def test_classes_are_indexed_in_order_of_appearance_and_keep_their_first_form():
    labels = [1, "1.0", True, "TRUE", "01", " спам", 1.0, np.int64(1)]
    batch, encoder = encode_rows(Encoder(), [{"a": 0}] * len(labels), labels)
    assert batch.labels.tolist() == [0, 0, 1, 1, 2, 3, 0, 0]
    assert repr(encoder.classes) == "[1, True, '01', 'спам']"


@pytest.mark.parametrize(
    ("labels", "weights", "row", "message"),
    [
        (["x", None], None, 1, "label is missing"),
        ([nan, 1], None, 0, "label is missing"),
        (["x", " "], None, 1, "label is missing"),
        (["x", pd.NA], None, 1, "label is missing"),
        (["yes", "NA"], None, None, "looks like a missing label"),
        ([1, inf], None, 1, "infinite"),
        ([[1], [2]], None, None, "one string, number or boolean"),
        (["x"], None, None, "2 rows but 1 labels"),
        (["x", "y"], [1], None, "2 rows but 1 weights"),
        *((["x", "y"], [1, weight], 1, "weight") for weight in (-1, None, nan, inf, 1e13, "", [1])),
    ],
)
def test_invalid_labels_and_weights_are_rejected(labels, weights, row, message):
    with pytest.raises(InvalidInputError, match=message) as raised:
        encode_rows(Encoder(), [{"a": 1}, {"a": 2}], labels, weights)
    assert raised.value.row == row


@pytest.mark.parametrize("labels", [["EU", "NA", "none"], [0.5, 1.0, 1.5, 2.5] * 3])
def test_placeholder_strings_and_repeated_floats_are_valid_classes(labels):
    _, encoder = encode_rows(Encoder(), [{"a": 1}] * len(labels), labels)
    assert encoder.classes == list(dict.fromkeys(labels))


def test_continuous_target_is_detected_across_single_row_batches():
    encoder = Encoder()
    for index in range(50):
        _, encoder = encode_rows(encoder, [{"a": 1}], [index + 0.25])
    with pytest.raises(InvalidInputError, match="classifier"):
        encode_rows(encoder, [{"a": 1}], [0.125])


def test_date_labels_are_rejected():
    with pytest.raises(InvalidInputError, match="Check the target column"):
        encode_rows(Encoder(), [{"a": 1}] * 9, [f"1949-0{month}-01" for month in range(1, 10)])


def encode_labels(encoder, labels):
    return encoder.encode(labels, np.ones(len(labels)))


VARIANTS = [
    (1, True),
    ("0", False),
    ("fraud", "Fraud"),
    ("straße", "STRASSE"),
    ("fraud", "\N{FULLWIDTH LATIN SMALL LETTER F}raud"),
    ("fraud", "fraud\N{ZERO WIDTH SPACE}"),
    ("not fraud", "not\N{NO-BREAK SPACE} fraud"),
    ("not fraud", "not_fraud"),
    ("<=50K", "<=50K."),
    ("fraud", "'fraud'"),
    (1, "01"),
    ("yes", True),
    ("No", 0),
    ("yes", "Y"),
    (0.1, float(np.float32(0.1))),
    ("2024-01-05", "2024-01-05T00:00:00"),
]


@pytest.mark.parametrize(("known", "variant"), [*VARIANTS, *(pair[::-1] for pair in VARIANTS)])
def test_variant_of_known_class_is_rejected_unless_sent_together_or_declared(known, variant):
    _, encoder = encode_labels(LabelEncoder(), [known, "other"])
    with pytest.raises(InvalidInputError, match="variant") as raised:
        encode_labels(encoder, ["other", variant])
    assert repr(known) in str(raised.value)
    assert repr(variant) in str(raised.value)
    for _, accepted in (encode_labels(encoder, [variant, known]), encoder.declare([variant])):
        restored = LabelEncoder(accepted.labels)
        assert encode_labels(restored, [variant])[0].tolist() == [2]
        assert encode_labels(restored, [known, "new"])[0].tolist() == [0, 3]


def test_distinct_labels_are_accepted_one_at_a_time():
    labels = [*"ATYNF", "A-", "A+", "C++", "C", -1, 1, 0, 10, 0.5, 0.05, "1 23", "12 3", "か", "が"]
    labels += [2**53, 2**53 + 1, "1-12", "11-2"]
    encoder = LabelEncoder()
    for label in labels:
        _, encoder = encode_labels(encoder, [label])
    assert list(encoder.labels) == labels


def test_variant_in_row_of_weight_zero_adds_no_class():
    _, encoder = encode_labels(LabelEncoder(), ["fraud"])
    assert encoder.encode(["Fraud"], np.zeros(1))[1] is encoder


def test_declared_classes_skip_heuristics_and_keep_indices():
    _, encoder = encode_labels(LabelEncoder(), [1])
    indices, encoder = encoder.declare(["NA", 1, *(np.arange(60) + 0.5)])
    assert indices.tolist() == [1, 0, *range(2, 62)]
    assert encode_labels(encoder, ["late"])[0].tolist() == [62]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([1, "a", "1.0"], "1 is the same as '1.0'"),
        (["a", "a"], "duplicates"),
        (["a", ""], "missing"),
        (["a" * 10_000], "limit"),
        (list(range(MAX_CLASSES + 5)), "limit"),
    ],
)
def test_invalid_declared_classes_are_rejected(labels, message):
    with pytest.raises(InvalidInputError, match=message):
        LabelEncoder().declare(labels)
