import numpy as np
import polars as pl
import pytest

from streamforest.errors import StorageError
from streamforest.storage.model_file import decode_state, encode_state
from streamforest.streaming.delayed_labels.update import LabelUpdateBuilder
from streamforest.streaming.stream import StreamingModel
from streamforest.utils.retention import RetentionPolicy

ROW_COUNT = 5000


def make_wide_rows():
    """Like CoverType: mostly zeros, under long column names."""
    values = np.random.default_rng(0).random((ROW_COUNT, 54)) < 0.05
    names = [f"a_long_column_name_{index}" for index in range(54)]
    return pl.DataFrame(values.astype(np.int64), names), values[:, 0].astype(int).tolist()


@pytest.fixture
def model():
    model, (table, labels) = StreamingModel("pdsrf"), make_wide_rows()
    model.learn(table[:500], labels[:500])
    model.predict(table, range(ROW_COUNT))
    return model


def test_pending_rows_are_compact_and_freed_once_learned(model):
    full_cohorts = list(model.pending.cohorts.values())[:-1]
    assert sum(cohort.memory_bytes for cohort in full_cohorts) / (4 * 1024) < 300
    model.label(range(ROW_COUNT), make_wide_rows()[1])
    assert (model.pending.cohorts, model.pending.numbers) == ({}, {})


def test_rows_survive_compaction_and_storage(model):
    table, labels = make_wide_rows()
    model.label(range(2000), labels[:2000])
    model = StreamingModel.from_state(decode_state(encode_state(model.to_state())))
    model.predict(table[:1], ["appended"])
    builder = LabelUpdateBuilder(model.pending, model.preparer, now=0)
    builder.add_request([*range(2000, ROW_COUNT), "appended"], [*labels[2000:], 0])
    [batch] = builder.build(retain_learned=False)[0].batches
    expected, _ = model.encoder.encode(pl.concat([table[2000:], table[:1]]))
    np.testing.assert_array_equal(batch.encoded.rows, expected)


def test_restored_store_counts_the_same_memory_after_a_prediction(model):
    restored = StreamingModel.from_state(model.to_state())
    for copy in (model, restored):
        copy.predict(make_wide_rows()[0][:1], ["appended"])
    assert restored.pending.memory_bytes == model.pending.memory_bytes


@pytest.mark.parametrize("limits", [{"max_count": ROW_COUNT + 1}, {"max_bytes": 10**6}])
def test_request_past_a_limit_is_refused_and_evicts_nothing(model, limits):
    retention = RetentionPolicy(**limits)
    _, rows = model.prepare_pending(make_wide_rows()[0][:2], ["a", "b"], retention)
    with pytest.raises(StorageError, match="STREAMFOREST_MAX_PENDING"):
        model.pending.check_capacity(rows, retention)
    assert model.stats()["pending_ids"] == ROW_COUNT


def test_rows_retained_for_a_rollback_yield_their_memory_to_pending_ones(model):
    table, labels = make_wide_rows()
    builder = LabelUpdateBuilder(model.pending, model.preparer, now=0)
    builder.add_request(range(ROW_COUNT), labels)
    model.pending.apply_changes(builder.build(retain_learned=True)[0].changes)
    retention = RetentionPolicy(max_bytes=model.pending.memory_bytes)
    _, rows = model.prepare_pending(table[:100], range(-100, 0), retention)
    model.pending.check_capacity(rows, retention)
    model.pending.add(rows, retention.max_bytes)
    assert model.pending.memory_bytes <= retention.max_bytes
    assert model.label([0, ROW_COUNT - 1], [0, 0]).already_learned_ids == [0, ROW_COUNT - 1]


def test_row_with_damaged_data_is_discarded_with_a_warning(model):
    state = model.to_state()
    state["pending"]["cohorts"][0]["offsets"][2] += 1
    result = StreamingModel.from_state(state).label(range(10), [0] * 10)
    assert (result.learned, result.warnings[0]["code"]) == (9, "row_discarded")
