"""A journal in which the task changes, and replacements by a model of the other task."""

import numpy as np
import pytest

from streamforest.data import Table
from streamforest.storage.commands import LabelsCommand, LearnCommand, PredictCommand
from streamforest.storage.idempotency import KeyIndex
from streamforest.storage.journal import EntryType
from streamforest.storage.model_file import decode_state, encode_state
from streamforest.storage.state_machine import ModelStateMachine
from streamforest.streaming.stream import StreamingModel
from streamforest.utils.retention import RetentionPolicy

TABLE = Table(
    {"x": range(60), "note": [f"a long free text about item {i} today" for i in range(60)]}
)


@pytest.mark.parametrize("is_late", [False, True])
def test_replay_gives_same_model(is_late):
    live, replica = (ModelStateMachine(StreamingModel(n_jobs=1)) for _ in range(2))
    retention = RetentionPolicy()

    def commit(*queue):
        group, errors = live.prepare_commit(
            queue, KeyIndex([], [], 0), retention, None, False, False
        )
        assert errors == [None] * len(queue)
        replica.replay_entry(EntryType.LEARN, decode_state(encode_state(group.to_state())), 1)
        live.update_pending(group)
        live.apply_commit(group)

    commit(LearnCommand(TABLE[:40], np.arange(40) % 7))
    pending, _ = live.prepare_pending([PredictCommand(TABLE[40:43], list("abc"))], retention)
    live.apply_pending(pending)
    replica.replay_entry(EntryType.PENDING, decode_state(encode_state(pending.to_state())), 1)
    if is_late:
        commit(LabelsCommand(["a"], [8]), LabelsCommand(["b", "c"], [1.5, 1e100]))
    else:
        commit(
            LearnCommand(TABLE[43:44], [8]),
            LearnCommand(TABLE[44:], [1] * 15 + [1.5], block_size=5),
        )
        commit(LabelsCommand(list("abc"), [1, 2, 1e100]))
    restored = ModelStateMachine.from_state(decode_state(encode_state(live.to_state())), 1)
    assert live.stream.stats()["rows_seen"] == (43 if is_late else 60)
    for other in (replica.stream, restored.stream):
        assert other.predict(TABLE).labels == live.stream.predict(TABLE).labels
        assert other.stats()["recent"] == live.stream.stats()["recent"]


@pytest.mark.parametrize(
    ("old_labels", "new_labels"), [(["a", "b"], [0.5, 1.5]), ([0.5, 1.5], ["a", "b"])]
)
def test_pending_rows_survive_import_of_other_task(old_labels, new_labels):
    old, new = (StreamingModel("pdsrf", {"n_estimators": 2}) for _ in range(2))
    old.learn(TABLE, old_labels * 30)
    new.learn(TABLE, new_labels * 30)
    old.predict(TABLE[:2], ["first", "second"])
    new.take_over_from(old, is_rollback=False, now=0)
    result = StreamingModel.from_state(new.to_state()).label(["first", "second"], new_labels)
    assert (result.learned, result.accuracy, result.warnings) == (2, None, [])
