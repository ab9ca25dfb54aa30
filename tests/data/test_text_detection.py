import uuid

import numpy as np
import pytest

from streamforest.data import Encoder, table_from_rows

NAMES = [f"{first}{last}" for first in "bcdfg" for last in ("ane", "ill", "orn", "ush")]


def learn_column(values, encoder=None):
    table = table_from_rows([{"a": value} for value in values])
    return (encoder or Encoder()).encode_labeled(table, [0] * len(values))


@pytest.mark.parametrize(
    ("values", "expected_type"),
    [
        (["WINNER!! Claim your FREE prize", "see you at lunch"], "text"),
        (["恭喜您获得免费大奖", "我们中午一起吃饭吧"], "text"),
        (["ยินดีด้วยคุณได้รับรางวัล"], "text"),
        (["🎉🎁💰🔥", "🍕🍔🌮🍺"], "text"),
        (["🎉", "🍕"], "category"),
        (["आपने मुफ़्त इनाम जीता है"], "text"),
        ([f"The {name} Returns" for name in NAMES], "text"),
        ([f"Drama|Comedy|{name}" for name in NAMES], "text"),
        (["City Hotel", "Resort Hotel", "Married civ spouse"], "category"),
        (["आपने जीता"], "category"),
        (NAMES, "category"),
        ([str(uuid.uuid5(uuid.NAMESPACE_OID, name)) for name in NAMES], "category"),
    ],
)
def test_infers_text_from_word_counts(values, expected_type):
    batch, encoder = learn_column(values)
    assert encoder.column_types == {"a": expected_type}
    assert (batch.rows.tokens is not None) == (expected_type == "text")


@pytest.mark.parametrize("later", ["could you call me back after lunch", "very long " * 50])
def test_category_becomes_text_and_keeps_its_codes(later):
    first, encoder = learn_column(["ok"])
    second, encoder = learn_column([later, "ok"], encoder)
    assert encoder.column_types == {"a": "text"}
    assert second.rows.dense[1, 0] == first.rows.dense[0, 0]


def test_text_column_reads_any_value_as_text():
    _, encoder = learn_column(["see you at lunch", None])
    rows, _ = encoder.encode(table_from_rows([{"a": v} for v in ("645", "NA", None)]), found := [])
    assert (np.diff(rows.tokens.offsets) > 0).tolist() == [True, True, False]
    assert found == []


def test_declared_type_overrides_inference_at_any_time():
    sentence = "see you at lunch"
    _, encoder = learn_column([sentence], Encoder({"a": "category"}))
    assert encoder.encode({"a": sentence})[0].tokens is None
    encoder = Encoder.from_state(encoder.with_columns({"a": "text"}).to_state())
    assert encoder.encode({"a": "hi"})[0].tokens is not None
    encoder = Encoder.from_state(encoder.with_columns({"a": "category"}).to_state())
    assert learn_column([sentence], encoder)[0].rows.tokens is None


def test_record_and_table_give_equal_tokens():
    records = [{"a": "see you at lunch", "b": ["x", "y z"]}, {"a": None, "b": []}] * 2
    batch, encoder = Encoder().encode_labeled(table_from_rows(records), [0] * 4)
    assert (
        encoder.encode(records[0] | {"b": '["x","y z"]'})[0].to_bytes()
        == batch.rows[2:3].to_bytes()
    )
