"""Similar rows and outlier scores in a streaming model's explanations."""

import datetime as dt
import pickle

import numpy as np
import polars as pl
import pytest

from streamforest.data import table_from_rows
from streamforest.errors import ConflictError, DamagedStateError, LimitExceededError
from streamforest.models import KINDS
from streamforest.storage.model_file import decode_state, encode_state
from streamforest.streaming.inspection import explainer
from streamforest.streaming.stream import StreamingModel
from streamforest.streaming.training_batch import TrainingBatch
from tests.support.rows import make_learn_body


def train_model(rows, labels, kind="pdsrf", block_size=100, **options):
    model = StreamingModel(kind, **options)
    for start in range(0, len(rows), block_size):
        block = slice(start, start + block_size)
        model.learn(table_from_rows(rows[block]), labels[block])
    return model


def explain_rows(model, rows, n_similar=5):
    return model.predict(table_from_rows(rows), explain=n_similar).explanations


def find_nearest(model, row):
    return explain_rows(model, [row])[0]["similar_rows"][0]


def find_similar_rows(model, rows, n_similar=5):
    explanations = explain_rows(model, rows, n_similar)
    return [similar["row"] for result in explanations for similar in result["similar_rows"]]


def compute_outlier_scores(model, rows):
    return [explanation["outlier_score"] for explanation in explain_rows(model, rows)]


def copy_by_serialization(state):
    return decode_state(encode_state(state))


@pytest.mark.parametrize("kind", KINDS)
def test_explain_returns_training_rows_and_is_read_only(kind):
    body = make_learn_body(0, 300)
    model, samples = train_model(**body, kind=kind), list(zip(*body.values(), strict=True))
    state_before = model.to_state()
    for explanation, (row, label) in zip(explain_rows(model, body["rows"]), samples, strict=True):
        neighbors = explanation["similar_rows"]
        assert neighbors[0] == {"row": row, "label": label, "proximity": 1}
        assert all((neighbor["row"], neighbor["label"]) in samples for neighbor in neighbors)
        proximities = [neighbor["proximity"] for neighbor in neighbors]
        assert proximities == sorted(proximities, reverse=True)
        assert explanation["outlier_score"] == 0
    np.testing.assert_equal(model.to_state(), state_before)


@pytest.mark.parametrize("kind", ["auto", "mondrian", "pdsrf"])
def test_outlier_score_is_uniform_for_inliers_and_one_for_outliers(kind):
    model = train_model(**make_learn_body(0, 1000), kind=kind)
    scores = compute_outlier_scores(model, make_learn_body(1, 500)["rows"])
    np.testing.assert_allclose(np.quantile(scores, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.1)
    outliers = [{"x": 9, "y": 0.5, "colour": "red"}, {"x": -1e300, "y": 0, "colour": "red"}]
    assert compute_outlier_scores(model, outliers) == [1, 1]


@pytest.mark.parametrize("as_single_records", [False, True])
def test_values_of_every_type_round_trip_exactly(as_single_records):
    rows = [
        {
            "millis": 1_700_000_000_001 + index,
            "amount": [0.1 + 0.2, -1e300, 5e-324, None][index % 4],
            "zip": f"0{index}",
            "note": ["<b>спам</b>", None][index % 2],
            "paid": index % 3 == 0,
            "day": f"19{index + 10}-03-31",
            "seen": f"2024-03-31T14:30:{index + 10}.000001Z",
            "clock": f"09:{index + 10}:05",
        }
        for index in range(40)
    ]
    model = StreamingModel("pdsrf", columns={"secret": "ignore"})
    for block in [[row] for row in rows] if as_single_records else [rows]:
        records = [row | {"secret": "s"} for row in block]
        features = records[0] if as_single_records else table_from_rows(records)
        batch = model.prepare_batch(features, [row["paid"] for row in block])
        model.apply_batches([TrainingBatch.from_state(copy_by_serialization(batch.to_state()))])
    for row in rows:
        decoded = find_nearest(model, row)["row"]
        assert decoded == row
        assert [type(decoded[name]) for name in row] == list(map(type, row.values()))


def test_typed_frame_values_decode_to_equivalent_json():
    frame = pl.DataFrame({"shop": [7, 8], "at": [dt.datetime(1, 1, 1, 12, 30)] * 2})
    model = StreamingModel("pdsrf", columns={"shop": "category"})
    model.learn(frame, [0, 1])
    row = {"shop": "8", "at": "0001-01-01T12:30Z"}
    assert find_nearest(model, row) == {"row": row, "label": 1, "proximity": 1}


def test_similar_rows_stay_exact_under_feature_drift_and_eviction():
    rows = [{"x": index**3 + 0.25, "id": f"row {index}"} for index in range(3000)]
    model = train_model(rows, [index % 2 for index in range(3000)], params={"window": 300})
    similar_rows = find_similar_rows(model, rows[::50], 20)
    assert len(similar_rows) > 60
    assert all(row in rows[-300:] for row in similar_rows)
    assert len(model.vocabulary.strings) < 800


def test_older_rows_have_null_new_column_and_omit_retyped_column():
    model = train_model([{"x": 1, "zip": 10115}, {"x": 2, "zip": 80331}], ["a", "b"])
    assert find_nearest(model, {"x": 1, "zip": 10115})["row"] == {"x": 1, "zip": 10115}
    model.apply_config(model.prepare_config(columns={"zip": "category"}))
    model.learn(table_from_rows([{"x": 3, "zip": "K1A", "new": 5}]), ["c"])
    records = model.get_explainer().decoder.decode_rows(model.get_explainer().search.rows)
    assert {tuple(record.items()) for record in records} == {
        (("x", 1), ("new", None)),
        (("x", 2), ("new", None)),
        (("x", 3), ("zip", "K1A"), ("new", 5)),
    }


def test_long_texts_respect_budget_and_only_complete_rows_are_returned():
    rows = [{"x": index % 50, "text": f"{index} {'é' * 500}"} for index in range(1500)]
    model = train_model(rows, [index % 2 for index in range(1500)], params={"memory_mb": 4})
    assert model.vocabulary.memory_bytes <= 4e6 / 64
    similar_rows = find_similar_rows(model, rows[-30:])
    assert similar_rows
    assert all(row in rows for row in similar_rows)
    over_budget = train_model([{"text": "a" * 60_000}], [0], params={"memory_mb": 1})
    with pytest.raises(ConflictError, match="memory_mb"):
        explain_rows(over_budget, [{"text": "a"}])


def test_explanations_are_identical_with_ids_and_after_restore():
    model, body = StreamingModel("pdsrf"), make_learn_body(0, 50)
    queries = make_learn_body(1, 5)["rows"]
    untrained = model.predict(table_from_rows(body["rows"]), range(50), explain=3)
    assert untrained.explanations == [None] * 50
    model.label(range(50), body["labels"])
    expected = explain_rows(model, queries)
    assert find_nearest(model, body["rows"][0])["row"] == body["rows"][0]
    assert model.predict(table_from_rows(queries), range(5), explain=5).explanations == expected
    restored = StreamingModel.from_state(copy_by_serialization(model.to_state()))
    for copy in (restored, pickle.loads(pickle.dumps(model))):
        assert explain_rows(copy, queries) == expected


def test_from_state_rejects_corrupt_vocabulary():
    state = train_model(**make_learn_body(0)).to_state()
    state["vocabulary"]["strings"][0] = 5
    with pytest.raises(DamagedStateError):
        StreamingModel.from_state(state)


def test_explain_enforces_row_and_byte_limits(monkeypatch):
    model = train_model(**make_learn_body(0, 200))
    with pytest.raises(LimitExceededError, match="10,000"):
        explain_rows(model, make_learn_body(1, 101)["rows"], 100)
    monkeypatch.setattr(explainer, "MAX_RESPONSE_BYTES", 1000)
    with pytest.raises(LimitExceededError, match="bytes"):
        explain_rows(model, make_learn_body(1, 10)["rows"])


def test_sequential_id_does_not_make_later_rows_outliers():
    body = make_learn_body(0, 4300)
    rows = [row | {"serial": index} for index, row in enumerate(body["rows"])]
    model = train_model(rows[:4000], body["labels"][:4000], block_size=500, params={"window": 4000})
    assert np.mean(np.array(compute_outlier_scores(model, rows[4000:])) >= 0.99) < 0.05
    assert compute_outlier_scores(model, [rows[-1] | {"x": 9}]) == [1]


def test_new_value_in_constant_column_is_outlier():
    body = make_learn_body(0, 200)
    rows = [row | {"fee": None if index % 2 else 0} for index, row in enumerate(body["rows"])]
    queries = [rows[0], rows[1], rows[0] | {"fee": 1e9}, rows[1] | {"fee": -1}]
    assert compute_outlier_scores(train_model(rows, body["labels"]), queries) == [0, 0, 1, 1]


def test_model_without_features_has_empty_prototypes():
    model = train_model([{"x": None}] * 2, ["a", "b"])
    assert model.get_explainer().find_prototypes(1) == {"a": [{}], "b": [{}]}
