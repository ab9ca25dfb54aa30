"""Prequential evaluation over blocks of rows."""

import polars as pl
import pytest

from streamforest.data import table_from_rows
from streamforest.data.sources import slice_blocks
from streamforest.storage.model_file import decode_state, encode_state
from streamforest.streaming.label_simulation import NEVER, LabelDelays
from streamforest.streaming.prequential import Evaluation, evaluate
from streamforest.streaming.stream import StreamingModel
from streamforest.streaming.training_batch import TrainingBatch
from tests.support.rows import make_learn_body

# Every label is unique, so a correct prediction implies label leakage.
UNIQUE_LABELS = pl.DataFrame({"x": range(40), "y": [f"c{row}" for row in range(40)]})


@pytest.mark.parametrize("delay", [0, 1, 10, 25, 1000])
def test_label_is_learned_only_after_delay(delay):
    model = StreamingModel("pdsrf")
    for n_rows in evaluate(model, UNIQUE_LABELS.iter_slices(10), delay=delay):
        assert model.metrics.rows_seen == max(0, n_rows - delay)
    assert model.describe()["classes"] == UNIQUE_LABELS["y"].to_list()
    assert model.metrics.accuracy == (0 if delay < 30 else None)


@pytest.mark.parametrize(
    ("delays", "expected_by_class"),
    [
        (LabelDelays(25, {"1": 5}), {0: (25, 0), 1: (5, 1)}),
        (LabelDelays(0, {"0": NEVER}), {1: (0, 1)}),
        (LabelDelays(5, {"0": NEVER}, "0", 20), {0: (20, 0), 1: (5, 1)}),
        (LabelDelays(NEVER, {"1": 30}, "0", 20), {0: (20, 0), 1: (20, 0)}),
    ],
)
def test_each_class_is_labeled_after_its_delay(delays, expected_by_class, monkeypatch):
    table, model = pl.DataFrame({"x": range(60), "y": [0, 1, 0] * 20}), StreamingModel("pdsrf")
    evaluation, delivered, label = Evaluation(model, delays=delays), {}, model.label

    def record_labels(ids, labels):
        delivered.update(zip(ids, labels, strict=True))
        return label(ids, labels)

    def get_due_labels(row_count):
        deliveries = [expected_by_class.get(y, (NEVER, None)) for y in table["y"]]
        return {row: y for row, (delay, y) in enumerate(deliveries) if row + delay < row_count}

    monkeypatch.setattr(model, "label", record_labels)
    for block in table.iter_slices(10):
        evaluation.process_block(block)
        assert delivered == get_due_labels(evaluation.row_count)
    evaluation.flush_labels()
    assert delivered == get_due_labels(NEVER)


def test_uniform_delay_is_scored_as_the_model_scores_it():
    body, model = make_learn_body(0, 300), StreamingModel("pdsrf")
    table = table_from_rows(body["rows"]).with_columns(label=pl.Series(body["labels"]))
    evaluation = Evaluation(model, delays=LabelDelays(45))
    for block in table.iter_slices(20):
        evaluation.process_block(block)
    evaluation.flush_labels()
    report, stats = evaluation.build_report(), model.stats()
    for name in ("accuracy", "log_loss", "kappa", "baselines"):
        assert report[name] == pytest.approx(stats[name])


@pytest.mark.parametrize("start", [0, 7, 10, 40, 50])
@pytest.mark.parametrize("stop", [None, 1, 10, 23, 99])
def test_slice_blocks_matches_list_slicing(start, stop):
    blocks = list(slice_blocks(UNIQUE_LABELS.iter_slices(10), start, stop))
    assert [x for block in blocks for x in block["x"]] == list(range(40))[start:stop]
    assert all(map(len, blocks))


def test_multi_block_batch_replays_identically_after_serialization():
    body, live, recovered = make_learn_body(0, 50), StreamingModel(), StreamingModel()
    batch = live.preparer.prepare_blocks(table_from_rows(body["rows"]), body["labels"], None, 7, [])
    restored = TrainingBatch.from_state(decode_state(encode_state(batch.to_state())))
    assert recovered.apply_batches([restored]) == live.apply_batches([batch])
    assert encode_state(recovered.to_state()) == encode_state(live.to_state())
    assert live.revision == 8
