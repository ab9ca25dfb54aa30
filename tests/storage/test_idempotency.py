import pytest
import sqlalchemy as sql

from streamforest.errors import StorageError, UnavailableError
from streamforest.storage.commands import LabelsCommand
from streamforest.storage.idempotency import compute_fingerprint
from streamforest.storage.journal import JournalWriter
from streamforest.storage.model_file import decode_state
from streamforest.storage.persistent_model import PersistentModel
from streamforest.storage.state_machine import ModelStateMachine
from streamforest.storage.tables import KEYS
from streamforest.utils.retention import RetentionPolicy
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
    learn(model, make_command(0, key="first"))
    return model


def count_keys(storage):
    with storage.journal.database.begin_transaction() as connection:
        return connection.scalar(sql.select(sql.func.count()).select_from(KEYS))


def test_key_outlasts_any_number_of_other_keys(storage, model):
    memory_bytes, export_size = model.memory_bytes, len(model.export())
    queue = [LabelsCommand([], [], compute_fingerprint(str(index))) for index in range(21_000)]
    while queue:
        del queue[: len(model.learn(queue, FOREVER))]
    for seed in range(2):  # Until the journal is truncated.
        assert model.memory_bytes < memory_bytes + 50_000
        assert len(model.export()) < export_size + 5_000
        learn(model, make_command(seed, 1))
        model.save_snapshot()
    model = reopen_model(storage)
    assert learn(model, make_command(0, key="first"))[0].replayed
    model.delete()
    assert count_keys(storage) == 0


def test_expired_keys_are_deleted(storage, model):
    learn(model, make_command(1, key="expired"), retention=RetentionPolicy(0, max_seconds=5))
    model.save_snapshot()
    assert count_keys(storage) == 1


def test_retried_rollback_changes_nothing_after_another_rollback(storage, model):
    for tag in ("one", "two"):
        model.save_checkpoint(tag)
        learn(model, make_command(1, key=f"after-{tag}"))
    model.restore_checkpoint("one", compute_fingerprint("restore", b"one"), FOREVER)
    model.restore_checkpoint("two", None, FOREVER)
    results = learn(model, make_command(1, key="after-one"), make_command(2, key="after-two"))
    assert [result.replayed for result in results] == [True, False]
    (model := reopen_model(storage)).delete_checkpoint("one")
    model.restore_checkpoint("one", compute_fingerprint("restore", b"one"), FOREVER)
    assert model.stream.metrics.rows_seen == 60


def test_imported_copy_does_not_inherit_keys(storage, model):
    copy = PersistentModel.create_unsaved(storage, "copy", create_small_stream())
    machine = ModelStateMachine.from_state(decode_state(model.export()), n_jobs=1)
    copy.import_state(machine, False, None, FOREVER)
    assert learn(copy, make_command(1, key="first"))[0].rows_seen == 40


def test_key_is_stored_after_failed_confirmation(model, monkeypatch):
    def fail_insert(self, connection, keys):
        if keys:
            raise StorageError("The disk is full.")

    with monkeypatch.context() as patch:
        patch.setattr(JournalWriter, "_insert_keys", fail_insert)
        with pytest.raises(UnavailableError):
            learn(model, make_command(1, key="a"))
    [result] = learn(model, make_command(1, key="a"))
    assert (result.rows_seen, result.replayed) == (40, True)


def test_row_that_imported_model_has_learned_is_not_learned_again(model):
    predict_with_id(model, {"x": 1}, "a")
    model.save_checkpoint("pending")
    learn(model, LabelsCommand(["a"], ["up"]))
    machine = ModelStateMachine.from_state(decode_state(model.export()), n_jobs=1)
    model.restore_checkpoint("pending", None, FOREVER)
    model.import_state(machine, True, None, FOREVER)
    [result] = learn(model, LabelsCommand(["a"], ["up"]))
    assert (result.rows_seen, result.already_learned_ids) == (21, ["a"])
