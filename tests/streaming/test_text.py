import numpy as np
import pytest

from streamforest.data import table_from_rows
from streamforest.models import KINDS
from streamforest.streaming.stream import StreamingModel
from streamforest.streaming.training_batch import TrainingBatch
from tests.support.messages import make_messages

RECORDS, LABELS = make_messages(1200)
TABLE = table_from_rows(RECORDS)


def train_stream(kind="auto", table=TABLE, **options):
    stream = StreamingModel(kind, **options)
    for start in range(0, 1000, 100):
        stream.learn(table[start : start + 100], LABELS[start : start + 100])
    return stream


def score_stream(stream, table=TABLE):
    return np.mean(np.array(stream.predict(table[1000:]).labels) == LABELS[1000:])


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_learns_from_text(kind):
    assert score_stream(train_stream(kind)) > 0.9


@pytest.mark.parametrize("kind", ["auto", "random_forest"])
def test_fit_learns_from_text(kind):
    (stream := StreamingModel(kind)).fit(TABLE[:1000], LABELS[:1000])
    assert score_stream(stream) > 0.95


@pytest.mark.parametrize("kind", ["auto", "pdsrf"])
def test_summary_does_not_leak_labels(kind):
    stream, labels = StreamingModel(kind), np.random.default_rng(1).integers(2, size=1200)
    for start in range(0, 1200, 100):
        assert not stream.learn(TABLE[start : start + 100], labels[start : start + 100]).warnings
    assert stream.metrics.accuracy == pytest.approx(0.5, abs=0.05)


def test_learns_tags_beyond_those_with_dense_features():
    generator = np.random.default_rng(0)
    tags = 2 * generator.integers(150, size=(1200, 2)) + (np.array(LABELS) == "spam")[:, None]
    table = table_from_rows([{"tags": [f"t{tag}" for tag in row]} for row in tags])
    assert score_stream(train_stream(table=table), table) > 0.97


def test_unique_id_column_does_no_harm():
    table = table_from_rows([r | {"n": 10**6 + i, "id": f"e{i}"} for i, r in enumerate(RECORDS)])
    assert score_stream(train_stream(table=table), table) >= score_stream(train_stream()) - 0.01


def test_learns_text_from_late_labels():
    stream = StreamingModel()
    for start in range(0, 1000, 100):
        stream.predict(TABLE[start : start + 100], range(start, start + 100))
        if start:
            stream.label(range(start - 100, start), LABELS[start - 100 : start])
    assert score_stream(stream) > 0.95


def test_stored_model_and_journaled_batch_continue_identically():
    original = train_stream()
    restored = StreamingModel.from_state(original.to_state())
    batch = original.prepare_batch(TABLE[1000:], LABELS[1000:])
    original.apply_batches([batch])
    restored.apply_batches([TrainingBatch.from_state(batch.to_state())])
    np.testing.assert_array_equal(*(s.predict(TABLE).probabilities for s in (original, restored)))


@pytest.mark.parametrize("kind", ["auto", "linear", "pdsrf"])
def test_text_stays_within_memory_budget(kind):
    stream, (records, labels) = StreamingModel(kind, {"memory_mb": 2}), make_messages(4000)
    for start in range(0, 4000, 500):
        stream.learn(table_from_rows(records[start : start + 500]), labels[start : start + 500])
        assert stream.model_bytes <= 2e6
    assert score_stream(stream) > 0.9


@pytest.mark.parametrize("kind", ["auto", "linear"])
def test_inspection_covers_text(kind):
    stream = train_stream(kind)
    assert stream.features()["features"][0]["column"] == "message"
    [explanation] = stream.predict(
        {"message": "claim a free prize", "x": 0.5}, explain=5
    ).explanations
    assert [row["label"] for row in explanation["similar_rows"]] == ["spam"] * 5
    assert all(row["row"] in RECORDS for row in explanation["similar_rows"])
