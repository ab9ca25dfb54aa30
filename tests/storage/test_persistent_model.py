import errno
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from streamforest.data import table_from_rows
from streamforest.errors import (
    KeyReusedError,
    NotFoundError,
    StorageError,
    UnavailableError,
    UnrecoverableError,
)
from streamforest.storage import databases, model_file, recovery
from streamforest.storage.commands import LabelsCommand, LearnCommand, UpdateCommand
from streamforest.storage.idempotency import compute_fingerprint
from streamforest.storage.persistent_model import PersistentModel
from streamforest.storage.recovery import Follower
from streamforest.storage.storage import LocalStorage
from streamforest.streaming.delayed_labels.rows import stack_predictions
from streamforest.streaming.stream import StreamingModel
from streamforest.utils.retention import RetentionPolicy
from tests.support.storage import (
    FOREVER,
    get_visible_state,
    learn,
    make_command,
    predict_with_id,
    reopen_model,
    replace_model,
)


def get_snapshot_path(model, position):
    return model.snapshots.blobs.path / f"{position}.snapshot"


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:-1])


@pytest.fixture
def model(storage):
    """Two snapshots, followed by one write of every type."""
    model = PersistentModel.create_unsaved(storage, "m", StreamingModel())
    for seed in range(3):
        learn(model, make_command(seed, key=f"k{seed}"))
        model.save_snapshot()
    learn(model, *(make_command(seed, 1) for seed in range(5)))
    predict_with_id(model, {"x": 1}, "a")
    predict_with_id(model, {"x": 2}, "b")
    model.update(UpdateCommand(thresholds={"up": 0.3}))
    learn(model, LabelsCommand(["a"], ["up"], compute_fingerprint("late")))
    return model


def test_recovery_replays_every_entry_type(storage, model):
    assert model.stream.metrics.rows_seen == 66
    assert get_visible_state(reopen_model(storage)) == get_visible_state(model)


def test_journal_is_truncated_to_previous_snapshot(storage, model):
    assert model.snapshots.list_snapshots() == [4, 3]
    positions = [p for p in range(1, 6) if storage.journal.read_entry(model.record.id, p)]
    assert positions == [4, 5]


def test_damaged_snapshot_falls_back_to_previous_one(storage, model):
    truncate_file(get_snapshot_path(model, 4))
    recovered = reopen_model(storage)
    assert get_visible_state(recovered) == get_visible_state(model)
    recovered.save_snapshot()
    assert recovered.snapshots.list_snapshots() == [recovered.record.position, 3]


def test_unrecoverable_model_is_reported_and_left_unchanged(storage, model, caplog):
    model.save_checkpoint("safe")
    for position in model.snapshots.list_snapshots():
        truncate_file(get_snapshot_path(model, position))
    files = {path: path.read_bytes() for path in model.snapshots.blobs.path.iterdir()}
    broken = reopen_model(storage)
    broken.save_snapshot()
    with pytest.raises(UnrecoverableError):
        learn(broken, make_command(0))
    assert "cannot be recovered" in caplog.text
    assert {path: path.read_bytes() for path in model.snapshots.blobs.path.iterdir()} == files

    broken.restore_checkpoint("safe", None, FOREVER)
    assert get_visible_state(reopen_model(storage)) == get_visible_state(model)


def learn_class(model, label):
    learn(model, LearnCommand(table_from_rows([{"x": ord(label)}] * 20), [label] * 20))


def predict_class(model, label):
    return predict_with_id(model, {"x": ord(label)}, label)


def get_label_accuracy(model, row_id, label):
    return learn(model, LabelsCommand([row_id], [label]))[0].accuracy


def test_pending_predictions_keep_their_classes_across_rollbacks(storage):
    model = PersistentModel.create_unsaved(storage, "m", StreamingModel("mondrian"))
    replace_model(model, "mondrian")
    model.save_checkpoint("empty")
    for label in "ab":
        learn_class(model, label)
    model.save_checkpoint("ab")
    model.restore_checkpoint("empty", None, FOREVER)
    for label in "bca":
        learn_class(model, label)
    predictions = {label: predict_class(model, label) for label in "abc"}
    assert [prediction.labels for prediction in predictions.values()] == [["a"], ["b"], ["c"]]

    model.restore_checkpoint("ab", None, FOREVER)
    learn_class(model, "d")
    model = reopen_model(storage)
    recorded = stack_predictions([next(model.stream.pending.iterate_rows()).prediction], 3)
    probability_b, _, probability_a = predictions["a"].probabilities[0]
    assert recorded.probabilities[0].tolist() == pytest.approx([probability_a, probability_b, 0])
    assert recorded.baselines.tolist() == [[1, 0]]
    assert [get_label_accuracy(model, *pair) for pair in ("aa", "bb", "cd")] == [1, 1, None]


def test_class_of_aborted_entry_is_not_scored_as_later_class(storage, monkeypatch):
    def exit_after_prediction(self, batches):
        apply_batches(self, batches)
        assert predict_class(model, "b").labels == ["b"]
        raise SystemExit

    model = PersistentModel.create_unsaved(storage, "m", StreamingModel("mondrian"))
    apply_batches = StreamingModel.apply_batches
    learn_class(model, "a")
    with monkeypatch.context() as patch:
        patch.setattr(StreamingModel, "apply_batches", exit_after_prediction)
        with pytest.raises(SystemExit):
            learn_class(model, "b")
    monkeypatch.setattr(recovery, "MAX_ATTEMPTS", 0)
    model = reopen_model(storage)
    learn_class(model, "c")
    assert model.stream.encoder.classes == ["a", "c"]
    assert get_label_accuracy(model, "b", "c") is None


def test_unloadable_snapshot_is_not_saved(model, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr(model.stream.metrics, "to_state", dict)
        model.save_snapshot()
    assert "No snapshot" in caplog.text
    assert model.snapshots.list_snapshots() == [4, 3]


def test_snapshot_of_newer_format_is_not_skipped(storage, model):
    get_snapshot_path(model, 4).write_bytes(b"streamforest 99\n")
    with pytest.raises(UnrecoverableError, match="Upgrade"):
        get_visible_state(reopen_model(storage))


def test_replacement_survives_without_snapshot(storage, model):
    replace_model(model, "mondrian")
    learn(model, make_command(0))
    assert reopen_model(storage).stream.model.kind == "mondrian"
    assert get_visible_state(reopen_model(storage)) == get_visible_state(model)


def test_idempotency_keys_survive_in_snapshots_and_journal(storage, model):
    [first] = learn(model, make_command(9, key="new"))
    queue = [make_command(0, key="k0"), make_command(9, key="new"), make_command(5, key="k1")]
    old, new, reused = learn(reopen_model(storage), *queue)
    assert (old.rows_seen, old.replayed) == (20, True)
    assert new == first._replace(replayed=True)
    assert isinstance(reused, KeyReusedError)


def test_idempotency_keys_are_limited_by_age_only(model):
    retention = RetentionPolicy(0, max_seconds=5, max_count=2)
    learn(model, make_command(7, key="a"), make_command(8, key="b"), retention=retention)
    queue = [make_command(0, key="k0"), make_command(8, key="b")]
    results = learn(model, *queue, retention=RetentionPolicy(4))
    assert [result.replayed for result in results] == [True, True]
    assert not learn(model, queue[1], retention=RetentionPolicy(5))[0].replayed


def test_empty_labels_command_evicts_expired_rows(storage, model):
    learn(model, LabelsCommand(["b"], ["up"]))
    predict_with_id(model, {"x": 1}, "old", RetentionPolicy(0, max_seconds=5))
    assert [model.stream.is_update_due(now) for now in (4, 5)] == [False, True]
    learn(model, LabelsCommand([], []), retention=RetentionPolicy(5))
    for copy in (model, reopen_model(storage)):
        assert not copy.stream.pending.cohorts
        assert copy.stream.stats()["expired_ids"] == 1


def test_concurrent_label_requests_share_an_entry_with_separate_results(storage, model):
    for row_id in "cde":
        predict_with_id(model, {"x": 9}, row_id)
    position = model.record.position
    queue = [LabelsCommand(["b", "c"], ["up"] * 2), LabelsCommand(["d"], [None])]
    first, error, last = learn(
        model, *queue, LabelsCommand(["d", "z"], ["new"] * 2), make_command(0)
    )
    assert (first.learned, first.accuracy, error.row) == (2, 1, 0)
    assert (last.learned, last.accuracy, last.new_classes, last.unknown_ids) == (
        1,
        0,
        ["new"],
        ["z"],
    )
    assert model.record.position == position + 1
    assert get_visible_state(reopen_model(storage)) == get_visible_state(model)


def test_commit_group_is_one_entry_with_separate_errors(model):
    invalid = LearnCommand(table_from_rows([{"x": "inf"}]), ["up"])
    position = model.record.position
    queue = [make_command(1, 1, "a"), invalid, make_command(2, 1), make_command(1, 1, "a")]
    first, error, second = learn(model, *queue)  # The duplicate key is left for the next commit.
    assert (first.rows_seen, error.column, second.rows_seen) == (67, "x", 68)
    assert model.record.position == position + 1


@pytest.mark.parametrize(("kill_count", "expected_rows"), [(1, 86), (2, 66)])
def test_entry_is_kept_after_one_kill_and_aborted_after_two(
    storage, model, monkeypatch, kill_count, expected_rows
):
    def exit_on_new_batch(self, batches):
        if batches[0].row_count == 20:
            raise SystemExit
        return apply_batches(self, batches)

    apply_batches = StreamingModel.apply_batches
    attempts = [lambda: learn(model, make_command(0)), lambda: reopen_model(storage)]
    with monkeypatch.context() as patch:
        patch.setattr(StreamingModel, "apply_batches", exit_on_new_batch)
        for attempt in attempts[:kill_count]:
            with pytest.raises(SystemExit):
                attempt()
    for _ in range(3):
        assert reopen_model(storage).stream.metrics.rows_seen == expected_rows


def test_fenced_writer_changes_nothing(storage, model):
    successor = reopen_model(storage)
    for seed in range(2):
        learn(successor, make_command(seed))
        successor.save_snapshot()
    model.save_snapshot()
    for write in (
        lambda: learn(model, make_command(0)),
        lambda: model.update(UpdateCommand(paused=True)),
        lambda: replace_model(model),
        lambda: model.save_checkpoint("stale"),
        model.delete,
    ):
        with pytest.raises(UnavailableError):
            write()
        model.recover()
    assert len(successor.snapshots.list_snapshots()) == 2
    assert get_visible_state(reopen_model(storage)) == get_visible_state(successor)


def test_two_new_models_cannot_share_a_name(storage, model):
    with pytest.raises(UnavailableError):
        learn(PersistentModel.create_unsaved(storage, "m", StreamingModel()), make_command(0))
    assert get_visible_state(reopen_model(storage)) == get_visible_state(model)


def test_follower_applies_every_entry_type(storage, model):
    follower = Follower(storage, model.record)

    def truncate_past_follower():
        for seed in range(3):
            learn(model, make_command(seed))
            model.save_snapshot()

    for write in (
        lambda: learn(model, make_command(0)),
        truncate_past_follower,
        lambda: replace_model(model, "mondrian"),
    ):
        write()
        learn(model, make_command(1))
        follower.apply_new_entries()
        assert get_visible_state(follower.replayer.machine) == get_visible_state(model)
    model.delete()
    with pytest.raises(NotFoundError):
        follower.apply_new_entries()


def test_due_snapshot_is_scheduled_once(storage, model):
    storage.snapshot_seconds = 0
    worker_is_free = threading.Event()
    storage.snapshot_executor.submit(worker_is_free.wait)
    learn(model, make_command(0))
    assert not storage.is_snapshot_due(model._snapshot_policy, 0)
    worker_is_free.set()
    storage.snapshot_executor.submit(int).result()
    assert model.snapshots.list_snapshots() == [model.record.position, 4]


@pytest.mark.parametrize(
    ("model_count", "snapshot_cost", "due_after"),
    [(1, 0.01, 10), (4, 0.01, 2.5), (200, 0.01, 0.2), (200, 3, 10)],
)
def test_models_divide_the_replay_time_limit(storage, model_count, snapshot_cost, due_after):
    storage.snapshot_seconds = 10
    policies = [storage.create_snapshot_policy() for _ in range(model_count)]
    policies[0].last_snapshot_seconds = snapshot_cost
    for factor, expected in [(0.99, False), (1.01, True)]:
        policies[0].replay_seconds = factor * due_after
        assert storage.is_snapshot_due(policies[0], 0) == expected


def test_crash_during_deletion_leaves_no_rows(storage, model, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("shutil.rmtree", lambda *_, **__: sys.exit())
        with pytest.raises(SystemExit):
            model.delete()
    storage.close()
    (tmp_path / "models/unlisted").mkdir()
    (tmp_path / "models/unlisted/1.snapshot").touch()
    LocalStorage(tmp_path, snapshot_seconds=1).close()
    assert [path.name for path in (tmp_path / "models").iterdir()] == ["unlisted"]


def test_checkpoint_can_be_deleted_while_it_is_saved(model, monkeypatch):
    deleter = threading.Thread(target=model.delete_checkpoint, args=["a"])
    save_state = model_file.save_state

    def save_then_start_deleter(state, path):
        save_state(state, path)
        deleter.start()
        deleter.join(0.1)

    monkeypatch.setattr(model_file, "save_state", save_then_start_deleter)
    assert model.save_checkpoint("a").size > 0
    deleter.join()
    assert model.list_checkpoints() == {}


def test_other_users_cannot_read_stored_rows(model, tmp_path):
    for name in ("models", "journal.sqlite", "journal.sqlite-wal"):
        assert not (tmp_path / name).stat().st_mode & 0o077


def test_nothing_is_acknowledged_until_failed_sync_is_repaired(storage, model, monkeypatch):
    def fail_sync(*_, **__):
        raise OSError(errno.EIO, "Input/output error")

    other = PersistentModel.create_unsaved(storage, "other", StreamingModel())
    learn(other, make_command(0))
    with monkeypatch.context() as patch:
        patch.setattr(databases, "sync_descriptor", fail_sync)
        with pytest.raises(StorageError):
            learn(model, make_command(1, key="a"))
        for command in (make_command(1, key="a"), make_command(2)):
            model.recover()
            with pytest.raises(UnavailableError, match="Syncing"):
                learn(model, command)
    model.recover()
    assert learn(model, make_command(1, key="a"))[0].replayed
    assert learn(model, make_command(2))[0].rows_seen == 106
    assert get_visible_state(reopen_model(storage)) == get_visible_state(model)
    with pytest.raises(UnavailableError):  # It cannot tell which of its commits were lost.
        learn(other, make_command(1))
    other.recover()
    assert learn(other, make_command(1))[0].rows_seen == 40


def test_frames_lost_by_failed_sync_are_discarded(storage, model, tmp_path, monkeypatch):
    wal_path = tmp_path / "journal.sqlite-wal"
    storage.journal.database.reclaim_space()

    def lose_frames(*_, **__):
        with wal_path.open("r+b") as file:
            file.seek(100)
            file.write(bytes(wal_path.stat().st_size - 100))
        raise OSError(errno.EIO, "Input/output error")

    with monkeypatch.context() as patch:
        patch.setattr(databases, "sync_descriptor", lose_frames)
        with pytest.raises(StorageError):
            learn(model, make_command(1, key="a"))
    model.recover()
    [result] = learn(model, make_command(1, key="a"))
    assert (result.rows_seen, result.replayed) == (86, False)


@pytest.mark.parametrize("method", ["iterdir", "read_bytes"])
def test_io_error_is_not_damage(storage, model, monkeypatch, method):
    def fail_io(*_):
        raise OSError(errno.EIO, "Input/output error")

    model.save_checkpoint("safe")
    with monkeypatch.context() as patch:
        patch.setattr(Path, method, fail_io)
        with pytest.raises(UnavailableError):
            model.restore_checkpoint("safe", None, FOREVER)
        recovered = reopen_model(storage)
        assert type(recovered.load_error) is UnavailableError
    recovered.recover()
    assert get_visible_state(recovered) == get_visible_state(model)


def test_unmounted_snapshot_directory_is_not_damage(storage, model, tmp_path):
    (tmp_path / "models").rename(tmp_path / "unmounted")
    with pytest.raises(UnavailableError):
        model.list_checkpoints()
    assert type(reopen_model(storage).load_error) is UnavailableError


@pytest.mark.parametrize(
    ("slow_method", "operation"),
    [
        ("to_state", lambda model: model.save_checkpoint("other")),
        ("to_state", PersistentModel.save_snapshot),
        ("to_state", PersistentModel.export),
        ("take_over_from", lambda model: model.restore_checkpoint("safe", None, FOREVER)),
        ("take_over_from", replace_model),
    ],
)
def test_predictions_with_ids_continue_while_model_is_copied(
    storage, model, monkeypatch, slow_method, operation
):
    def run_then_predict(*args):
        result = original(*args)
        executor.submit(predict_with_id, model, {"x": 3}, "concurrent").result(timeout=30)
        return result

    model.save_checkpoint("safe")
    original = getattr(StreamingModel, slow_method)
    with ThreadPoolExecutor(1) as executor, monkeypatch.context() as patch:
        patch.setattr(StreamingModel, slow_method, run_then_predict)
        operation(model)
    recovered = reopen_model(storage)
    assert get_stored_ids(model) == get_stored_ids(recovered) == ["b", "concurrent"]
    assert recovered.stream.stats() == model.stream.stats()


def get_stored_ids(model):
    return [row.id for row in model.stream.pending.iterate_rows()]
