"""An acknowledged write outlives every failure, and a failed one is aborted."""

import pytest

from streamforest.errors import StorageError, UnavailableError, UnrecoverableError
from streamforest.models import BLOCK_ROWS
from streamforest.storage.commands import LabelsCommand
from streamforest.storage.idempotency import compute_fingerprint
from streamforest.storage.journal import JournalWriter
from streamforest.storage.persistent_model import PersistentModel
from streamforest.streaming.stream import StreamingModel
from tests.support.storage import (
    FOREVER,
    create_small_stream,
    learn,
    make_command,
    predict_with_id,
    reopen_model,
)


@pytest.fixture
def model(storage):
    model = PersistentModel.create_unsaved(storage, "m", create_small_stream())
    learn(model, make_command(0))
    return model


def create_failing_function(error):
    def raise_error(*_):
        raise error

    return raise_error


@pytest.mark.parametrize("is_confirmation_lost", [False, True])
@pytest.mark.parametrize(
    ("error", "expected_type"), [(ValueError, UnrecoverableError), (MemoryError, UnavailableError)]
)
def test_acknowledged_entry_is_kept_when_replay_raises(
    storage, model, monkeypatch, is_confirmation_lost, error, expected_type
):
    if is_confirmation_lost:
        model._writer.update_record(unconfirmed_position=model.record.position, attempt_count=1)
    with monkeypatch.context() as patch:
        patch.setattr(StreamingModel, "apply_batches", create_failing_function(error))
        for _ in range(3):
            assert type(reopen_model(storage).load_error) is expected_type
    assert reopen_model(storage).stream.metrics.rows_seen == 20


def test_failed_entry_is_aborted_once_disk_works(storage, model, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(StreamingModel, "apply_batches", create_failing_function(ValueError))
        patch.setattr(JournalWriter, "abort_entry", create_failing_function(StorageError("Full.")))
        with pytest.raises(ValueError):  # noqa: PT011
            learn(model, make_command(1))
    model.recover()
    assert model.stream.metrics.rows_seen == reopen_model(storage).stream.metrics.rows_seen == 20


@pytest.mark.parametrize(
    ("row_count", "expected"), [(BLOCK_ROWS, [False]), (BLOCK_ROWS + 1, [False, True])]
)
def test_confirmation_of_large_batch_is_synced(model, monkeypatch, row_count, expected):
    def record_flush(writer):
        was_confirmed.append(not writer.record.unconfirmed_position)
        return flush(writer)

    was_confirmed, flush = [], JournalWriter.flush
    monkeypatch.setattr(JournalWriter, "flush", record_flush)
    learn(model, make_command(1, row_count))
    assert was_confirmed == expected


def test_retry_of_rollback_with_lost_commit_response_is_applied(model, monkeypatch):
    def commit_then_fail(writer, *args, **changes):
        record = writer.record
        append_all(writer, *args, **changes)
        writer.record = record
        raise UnavailableError("The connection was lost.")

    model.save_checkpoint("safe")
    learn(model, make_command(1))
    append_all, arguments = JournalWriter.append_all, ("safe", compute_fingerprint("k"), FOREVER)
    monkeypatch.setattr(JournalWriter, "append_all", commit_then_fail)
    for _ in range(2):
        with pytest.raises(UnavailableError):
            model.restore_checkpoint(*arguments)
    model.recover()
    model.restore_checkpoint(*arguments)
    assert model.stream.metrics.rows_seen == 20


def test_repaired_model_keeps_labeled_rows_for_next_rollback(storage, model, monkeypatch):
    model.save_checkpoint("safe")
    with monkeypatch.context() as patch:
        patch.setattr(StreamingModel, "apply_batches", create_failing_function(ValueError))
        model = reopen_model(storage)
    model.restore_checkpoint("safe", None, FOREVER)
    predict_with_id(model, {"x": 1}, "a")
    for _ in range(2):
        assert learn(model, LabelsCommand(["a"], ["up"]))[0].learned == 1
        model.restore_checkpoint("safe", None, FOREVER)
