"""Prepares a challenger's copy to replace its champion, and the champion to become a challenger.

A promotion is one commit to the champion's journal, which holds the new model and a REPLACEMENT
entry with the old one. The challenger becomes the old model when it reads that entry. So the two
are exchanged atomically, and both keep learning every row, which lets an undo lose nothing.
"""

import numpy as np

from streamforest.data.column_types import IGNORE_TYPE
from streamforest.errors import BusyError, ConflictError
from streamforest.storage.champion_journal import read_next_entries
from streamforest.storage.journal import Journal, ModelRecord
from streamforest.storage.model_file import encode_state
from streamforest.storage.shadow_steps import prepare_step
from streamforest.storage.shadowing_model import ChallengerCopy
from streamforest.storage.state_machine import ModelStateMachine
from streamforest.streaming.delayed_labels.store import PendingLabelStore
from streamforest.streaming.stream import StreamingModel
from streamforest.utils.serialization import State


def catch_up_copy(
    machine: ModelStateMachine,
    copy: ChallengerCopy,
    journal: Journal,
    champion: ModelRecord,
    is_undo: bool,
) -> None:
    """Apply to `machine`, which is decoded from `copy`, the champion's writes since the copy."""
    assert machine.shadow is not None
    if machine.shadow.champion_id != champion.id:
        raise ConflictError(f"The champion of {copy.name!r} was deleted.")
    if machine.shadow.is_demoted != is_undo:
        raise ConflictError(
            f"Challenger {copy.name!r} has no promotion to undo."
            if is_undo
            else f"Challenger {copy.name!r} is already promoted, and now holds the former "
            "champion. To bring that back, undo the promotion."
        )
    while (first := machine.shadow.position + 1) <= champion.position:
        entries = read_next_entries(journal, champion.id, first, champion.position)
        if not entries or entries[0].position != first:
            raise BusyError(f"The champion's journal was truncated past write {first}. Retry.")
        if isinstance(step := prepare_step(machine, copy.id, entries), ModelStateMachine):
            raise ConflictError(f"Another request has just promoted {copy.name!r}, or undone that.")
        machine.apply_step(step)
    machine.stream.check_trained()


def reset_settings(challenger: StreamingModel, champion: StreamingModel) -> None:
    """Clear all that `take_over_from` then copies, so that only the champion's values remain."""
    if (task := challenger.get_task()) != champion.get_task():
        raise ConflictError(f"The challenger has task={task}, and its champion has another task.")
    ignored = {c: t for c, t in champion.encoder.declared_types.items() if t == IGNORE_TYPE}
    challenger.apply_config(
        challenger.prepare_config(ignored, {}, {}, paused=False, classes=[], label_policy=False)
    )
    challenger.pending = PendingLabelStore()


def create_promotion_notice(challenger_id: str, champion: StreamingModel) -> State:
    """The REPLACEMENT entry. Its model has no pending rows, since the new champion takes them."""
    state = champion.to_state() | {"pending": PendingLabelStore().to_state()}
    state["config"] |= {"paused": False, "closed_classes": False}  # It must accept every row.
    demoted = np.frombuffer(encode_state(state), np.uint8)
    return {"challenger_id": challenger_id, "demoted": demoted, "undone_rows": 0}


def create_replacement_notice(old: StreamingModel | None, new: StreamingModel) -> State:
    """The REPLACEMENT entry of a rollback or an import."""
    undone_rows = old.metrics.rows_seen - new.metrics.rows_seen if old else 0
    return {"challenger_id": None, "demoted": None, "undone_rows": max(0, undone_rows)}
