"""Models learn from, explain and rank mixed, nested and junk columns."""

import numpy as np
import pytest

from streamforest.data import table_from_rows
from streamforest.storage.model_file import load_model, save_model
from streamforest.streaming.stream import StreamingModel

pytestmark = pytest.mark.parametrize("kind", ["auto", "pdsrf"])


def learn_records(model, records, labels, block_size=200):
    """Return the prequential accuracy of the last block."""
    for start in range(0, len(records), block_size):
        block = slice(start, start + block_size)
        accuracy = model.learn(table_from_rows(records[block]), labels[block]).accuracy
    return accuracy


def make_linear_records(row_count=1000):
    values = np.random.default_rng(0).normal(size=(row_count, 2))
    return [{"a": a, "b": b} for a, b in values.tolist()], (values.sum(axis=1) > 0).tolist()


def test_placeholder_first_row_and_stray_text_cost_no_accuracy(kind):
    records, labels = make_linear_records()
    expected = learn_records(StreamingModel(kind), records, labels)
    model = StreamingModel(kind)
    model.learn({"a": "string", "b": "string"}, [True])
    records[300]["a"], records[700]["b"] = "900 - 950", "Unknown"
    assert learn_records(model, records, labels) >= expected - 0.03


def test_na_and_null_are_distinguished(kind):
    labels = (np.random.default_rng(0).random(400) < 0.5).tolist()
    records = [{"a": "NA" if label else None} for label in labels]
    assert learn_records(StreamingModel(kind), records, labels) == 1


def test_one_tag_in_a_nested_list_is_learned(kind):
    rng = np.random.default_rng(0)
    tags = [rng.choice(20, 4).tolist() for _ in range(1000)]
    records = [{"meta": {"tags": row}} for row in tags]
    assert learn_records(StreamingModel(kind), records, [7 in row for row in tags]) > 0.97


def test_row_of_junk_columns_has_the_effect_of_its_known_columns(kind):
    records, labels = make_linear_records(600)
    clean, affected = StreamingModel(kind), StreamingModel(kind)
    for model, junk in ((clean, {}), (affected, {f"junk{index}": 1 for index in range(999)})):
        learn_records(model, records[:400], labels[:400])
        model.learn(records[0] | junk, labels[:1])
        learn_records(model, records[400:], labels[400:])
    assert affected.stats() == clean.stats()


def test_mixed_and_tag_columns_are_explained_imputed_ranked_and_stored(kind, tmp_path):
    records = [
        {"size": "Unknown", "group": "x", "tags": ["red"]},
        {"size": 2, "group": "y", "tags": ["blue", "red"]},
        {"size": 3, "group": "z", "tags": []},
    ]
    original = StreamingModel(kind)
    learn_records(original, records * 100, [0, 1, 2] * 100)
    save_model(original, tmp_path / "model")
    model = load_model(tmp_path / "model")
    explanations = model.predict(table_from_rows(records), explain=1).explanations
    assert [explanation["similar_rows"][0]["row"] for explanation in explanations] == records
    queries = [records[1] | {"size": None}, records[0] | {"tags": None}]
    rows, _ = model.encoder.encode(table_from_rows(queries))
    explainer = model.get_explainer()
    expected = [{"size": pytest.approx(2, abs=0.3)}, {"tags": ["red"]}]
    assert explainer.impute_values(rows) == expected
    assert explainer.find_prototypes(1) == {label: [records[label]] for label in range(3)}
    types = {"size": "number", "group": "category", "tags": "tags"}
    for method in ("mutual_information", "splits"):
        assert {
            entry["column"]: entry["type"] for entry in model.features(method)["features"]
        } == types
    description = model.describe()
    assert (description["schema"], list(description["typical"])) == (types, ["size"])
