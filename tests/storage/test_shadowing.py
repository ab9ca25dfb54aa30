"""A challenger across crashes and truncations of its champion's journal."""

import pytest

from streamforest.storage import champion_journal
from streamforest.storage.commands import LabelsCommand
from streamforest.storage.persistent_model import PersistentModel
from streamforest.storage.state_machine import ModelStateMachine
from streamforest.streaming.stream import StreamingModel
from streamforest.utils.retention import RetentionPolicy
from tests.support.storage import (
    FOREVER,
    create_small_stream,
    get_visible_state,
    learn,
    make_command,
    predict_with_id,
)


@pytest.fixture
def champion(storage):
    model = PersistentModel.create_unsaved(storage, "champion", create_small_stream())
    model.create(ModelStateMachine(create_small_stream()), True)
    return model


@pytest.fixture
def challenger(storage, champion):
    model = PersistentModel.create_unsaved(storage, "challenger", create_small_stream())
    machine = ModelStateMachine(create_small_stream())
    machine.shadow, *_ = champion.create_link(task=None)
    model.create(machine, True)
    champion.refresh_challengers()
    return model


def recover(storage, model):
    recovered = PersistentModel(storage, storage.journal.find_model(model.record.name))
    recovered.recover()
    return recovered


def learn_with_snapshots(model, seeds):
    for seed in seeds:
        learn(model, make_command(seed))
        model.save_snapshot()


def test_restarts_neither_lose_nor_repeat_writes(storage, champion, challenger):
    for seed in range(6):
        learn(champion, make_command(seed), make_command(seed + 10))
        predict_with_id(champion, {"x": seed}, seed)
        challenger.follow_champion()
        if seed % 2:
            challenger.save_snapshot()
        learn(champion, LabelsCommand([seed], ["up"]))
        expected = challenger.compare_with_champion(1000)
        champion, challenger = recover(storage, champion), recover(storage, challenger)
        assert challenger.compare_with_champion(1000) == expected
    challenger.follow_champion()
    assert get_visible_state(challenger)[0] == get_visible_state(champion)[0]
    assert challenger.compare_with_champion(1000)["rows"] == 206


def test_entry_of_crashed_champion_is_learned(storage, champion, challenger, monkeypatch):
    def exit_process(self, batches):
        raise SystemExit

    with monkeypatch.context() as patch:
        patch.setattr(StreamingModel, "apply_batches", exit_process)
        with pytest.raises(SystemExit):
            learn(champion, make_command(0))
    champion = recover(storage, champion)
    challenger.follow_champion()
    assert challenger.stream.metrics.rows_seen == champion.stream.metrics.rows_seen == 20


def test_backlog_is_kept_until_it_is_read(storage, champion, challenger):
    learn_with_snapshots(champion, range(5))
    challenger.follow_champion()
    assert challenger.stream.metrics.rows_seen == 100
    learn_with_snapshots(champion, [5])
    assert storage.journal.read_entry(champion.record.id, 2) is None


@pytest.mark.parametrize("limit", ["MAX_BACKLOG_BYTES", "MAX_BACKLOG_WRITES"])
def test_backlog_is_bounded(champion, challenger, monkeypatch, limit):
    monkeypatch.setattr(champion_journal, limit, 0)
    learn_with_snapshots(champion, range(5))
    challenger.follow_champion()
    assert challenger.stream.metrics.rows_seen == 20
    assert challenger.compare_with_champion(1)["skipped_writes"] == 4


def test_expired_rows_leave_challenger(champion, challenger):
    predict_with_id(champion, {"x": 1}, "old", RetentionPolicy(0, 5))
    for _ in range(2):
        learn(champion, LabelsCommand([], []), retention=RetentionPolicy(10))
    challenger.follow_champion()
    assert not challenger.stream.pending.numbers


def test_promotion_is_complete_after_crash(storage, champion, challenger):
    machine = ModelStateMachine(StreamingModel("pdsrf", {"memory_mb": 2}))
    machine.shadow, *_ = champion.create_link(task=None)
    challenger.create(machine, True)
    learn(champion, make_command(0))
    copy = challenger.copy_for_promotion()
    learn(champion, make_command(1))
    champion.adopt_challenger(copy, False, None, FOREVER)
    champion, challenger = recover(storage, champion), recover(storage, challenger)
    learn(champion, make_command(2))
    challenger.follow_champion()
    models = [(m.describe()["kind"], m.describe()["rows_seen"]) for m in (champion, challenger)]
    assert models == [("pdsrf", 60), ("mondrian", 60)]
