import pickle
from datetime import date, datetime, time

import numpy as np
import polars as pl
import pytest

from streamforest.data import table_from_rows
from streamforest.errors import DamagedStateError, InvalidInputError, NotTrainedError
from streamforest.models import KINDS
from streamforest.storage.model_file import decode_state, encode_state, load_model, save_model
from streamforest.streaming.delayed_labels.update import LabelUpdateBuilder
from streamforest.streaming.stream import StreamingModel
from tests.support.rows import PROBE, make_learn_body


def make_rows(seed, count=20):
    body = make_learn_body(seed, count)
    return table_from_rows(body["rows"]), body["labels"]


def predict_probe(stream):
    return stream.predict(table_from_rows(PROBE["rows"])).probabilities.tolist()


def prepare_delayed_labels(stream, ids, labels):
    """The batch that these labels would be learned as."""
    builder = LabelUpdateBuilder(stream.pending, stream.preparer, now=0)
    builder.add_request(ids, labels)
    return builder.build(retain_learned=False)[0].batches[-1]


@pytest.fixture
def stream():
    stream = StreamingModel()
    stream.learn(*make_rows(0, 100))
    return stream


def test_untrained_model_error_has_remedy():
    with pytest.raises(NotTrainedError, match="learned nothing") as error:
        StreamingModel().predict({"x": 1})
    assert error.value.remedy.action == "learn_rows"


def test_predict_records_matches_separate_predictions(stream):
    records = [{"x": 1, "z": 1}, {"x": "inf"}, {"y": -1}, {"z": 1}]
    first, invalid, third, unknown = stream.predict_records(records)
    np.testing.assert_equal(
        [first, third], [stream.predict(records[0]), stream.predict(records[2])]
    )
    assert invalid.column == "x"
    assert isinstance(unknown, InvalidInputError)
    assert isinstance(stream.predict_records([{}])[0], InvalidInputError)


def test_labels_do_not_leak_into_their_own_score(stream):
    table = table_from_rows([{"x": 50}] * 2000)
    assert stream.learn(table, ["unheard of"] * 2000).accuracy == 0
    assert stream.learn(table, ["unheard of"] * 2000).accuracy == 1


def test_rows_of_zero_weight_are_ignored(stream):
    copy, (table, labels) = pickle.loads(pickle.dumps(stream)), make_rows(1)
    assert stream.learn(table, labels, [1] * 5 + [0] * 15) == copy.learn(table[:5], labels[:5])
    assert stream.learn(table, labels, [0] * 20).learned == 0
    assert predict_probe(stream) == predict_probe(copy)


def test_merged_batches_get_separate_results(stream):
    requests = [({"x": 3, "y": 3}, "up"), ({"z": 1}, "other"), ({"x": -3, "y": -3}, "down")]
    batches = []
    for row, label in requests:
        batches.append(
            stream.preparer.prepare_batch(table_from_rows([row]), [label], after=batches)
        )
    results = [result[:4] for result in stream.apply_batches(batches)]
    assert results == [(1, 101, 1, []), (1, 102, 0, ["z"]), (1, 103, 1, [])]
    assert stream.encoder.classes[2] == "other"


def test_delayed_labels_score_the_recorded_prediction(stream):
    table = table_from_rows([{"x": 3, "y": 3}] * 2)
    before = predict_probe(stream)
    assert stream.predict(table, ["a", "b"]).labels == ["up", "up"]
    assert predict_probe(stream) == before
    stream.learn(table_from_rows([{"x": 3, "y": 3}] * 2000), ["third"] * 2000)
    assert stream.predict(table[:1], ["b"]).labels == ["third"]  # replaces the first "b"
    assert stream.label(["a"], ["third"]).accuracy == 0
    repeated = stream.label(["b", "b", "a"], ["third"] * 3)
    assert (repeated.learned, repeated.accuracy, repeated.already_learned_ids) == (1, 1, ["a"])


def test_pending_row_encodes_like_prompt_row():
    table = pl.DataFrame(
        {
            "nominal": pl.Series(["1", None], dtype=pl.Enum(["1", "2"])),
            "narrow": pl.Series([0.1, float("nan")], dtype=pl.Float32),
            "text": ['a":[\n', "01234"],
            "flag": [True, None],
            "day": [date(2024, 2, 1), None],
            "moment": [datetime(2024, 2, 1, 3, 4, 5, 678), None],
            "clock": [time(3, 4), None],
            "ignored": [[b"x"], []],
        }
    )
    stream = StreamingModel(columns={"ignored": "ignore"})
    stream.predict(table, ["a", "b"])
    late, prompt = (
        prepare_delayed_labels(stream, ["a", "b"], [0, 1]),
        stream.prepare_batch(table, [0, 1]),
    )
    assert late.encoder.column_types == prompt.encoder.column_types
    np.testing.assert_array_equal(late.encoded.rows.dense, prompt.encoded.rows.dense)


def test_pending_rows_of_different_requests_are_labeled_together():
    tables = [
        {"code": [7, 8], "x": [0.5, None], "word": ["a", None]},
        {"code": [9], "x": [2], "word": ["b"]},
        {"code": [2**53 + 1], "x": [1]},
        {"code": ["7"], "x": ["3"]},
        {"x": [4], "code": [1]},
    ]
    stream = StreamingModel(columns={"code": "category"})
    stream.learn(table_from_rows([{"code": 1, "x": 1, "word": "a"}]), [0])
    expected = []
    for table in map(pl.DataFrame, tables):
        stream.predict(table, range(len(expected), len(expected) + len(table)))
        expected.extend(stream.encoder.encode(table)[0].dense)
        stream.learn(table[:1], [len(expected)])  # so that each prediction has different classes
    for ids in ([0, 1, 2], [1], [3], [5], [5, 3, 0, 4, 2, 1]):
        late = prepare_delayed_labels(stream, ids, [0] * len(ids))
        np.testing.assert_array_equal(late.encoded.rows.dense, np.array(expected)[sorted(ids)])
        np.testing.assert_allclose(late.recorded.probabilities.sum(axis=1), 1, rtol=1e-6)


def test_id_predicted_again_during_labeling_stays_pending(stream):
    stream.predict({"x": 1}, ["a"])
    builder = LabelUpdateBuilder(stream.pending, stream.preparer, now=0)
    builder.add_request(["a"], ["up"])
    update, _ = builder.build(retain_learned=False)
    stream.predict({"x": 2}, ["a"])
    stream.pending.apply_changes(update.changes)
    assert stream.label(["a"], ["up"]).learned == 1


@pytest.mark.parametrize("record", [{"x": 1, "colour": "red"}, {"X": "2", "y": None}, {"z": True}])
@pytest.mark.parametrize("label", ["up", "new"])
def test_record_and_table_give_the_same_batch(stream, record, label):
    from_record, table = (
        stream.prepare_batch(rows, [label], [2]) for rows in (record, pl.DataFrame([record]))
    )
    np.testing.assert_equal(from_record.to_state(), table.to_state())


def test_invalid_delayed_label_reports_its_index_and_keeps_ids(stream):
    stream.predict(make_rows(1, 2)[0], ["a", "b"])
    with pytest.raises(InvalidInputError) as error:
        stream.label(["unknown", "a", "b"], ["up", "up", None])
    assert error.value.row == 2
    assert stream.label(["a", "b"], ["up", "up"]).learned == 2


def test_unlearnable_row_is_not_stored():
    with pytest.raises(InvalidInputError):
        StreamingModel().predict({"x": float("inf")}, ["a"])


@pytest.mark.parametrize("kind", KINDS)
def test_loaded_model_continues_like_original(kind, tmp_path):
    stream = StreamingModel(kind, columns={"y": "category"})
    stream.predict(make_rows(1)[0], range(20))
    stream.learn(*make_rows(2, 700))
    stream.predict(make_rows(3)[0], range(20, 40))
    stream.apply_config(stream.prepare_config(costs={"up": 3}))
    save_model(stream, tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    for copy in (stream, loaded):
        copy.label(range(40), make_learn_body(1)["labels"] + make_learn_body(3)["labels"])
        copy.learn(*make_rows(4, 700))
    assert predict_probe(loaded) == predict_probe(stream)
    assert (loaded.stats(), loaded.describe()) == (stream.stats(), stream.describe())


@pytest.mark.parametrize(
    "damage",
    [
        lambda state: state.pop("metrics"),
        lambda state: state["config"]["encoder"]["classes"].pop(),
        lambda state: state["config"].update(costs={"up": -1}),
        lambda state: state["pending"]["cohorts"][0]["predicted"].fill(-9),
    ],
)
def test_inconsistent_state_is_refused(stream, damage):
    stream.predict({"x": 1}, ["a"])
    state = decode_state(encode_state(stream.to_state()))
    damage(state)
    with pytest.raises(DamagedStateError):
        StreamingModel.from_state(state)
