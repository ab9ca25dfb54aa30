"""Rebuilding a model from its newest valid snapshot and the journal entries after it."""

import logging
import time

from streamforest.errors import DamagedStateError, NewerFormatError, NotFoundError
from streamforest.storage.idempotency import KeyRecord
from streamforest.storage.journal import CONFIRMED, EntryType, JournalWriter, ModelRecord
from streamforest.storage.model_file import decode_state
from streamforest.storage.state_machine import ModelStateMachine
from streamforest.storage.storage import Storage
from streamforest.utils.serialization import State

log = logging.getLogger(__name__)

MAX_ATTEMPTS = 2


class JournalReplayer:
    """A model as of `position` in its journal. It never writes."""

    def __init__(self, storage: Storage, model_id: str, end: int) -> None:
        """Start from the newest snapshot or STATE entry at or before position `end`."""
        self._storage = storage
        self._model_id = model_id
        self.snapshot_position = 0
        self.keys: list[KeyRecord] = []  # Of the requests that it has loaded or replayed.
        snapshots = storage.open_snapshots(model_id)
        start = storage.journal.find_last_state(model_id, end)
        for position in (p for p in snapshots.list_snapshots() if start <= p <= end):
            try:
                self._load_state(decode_state(snapshots.read_snapshot(position)), position)
            except NewerFormatError:
                raise
            except (DamagedStateError, FileNotFoundError) as error:
                log.warning("Skipping snapshot %d in %s: %s", position, snapshots.blobs, error)
            else:
                self.position = self.snapshot_position = position
                return
        self.position = start or 1
        self._load_state(self._read_entry(self.position)[1], self.position)

    def advance_to(self, end: int) -> None:
        for position in range(self.position + 1, end + 1):
            entry_type, entry = self._read_entry(position)
            if entry_type == EntryType.STATE:
                self._load_state(entry, position)
            else:
                self.keys += self.machine.replay_entry(entry_type, entry, position)
            self.position = position

    def _load_state(self, state: State, position: int) -> None:
        self.machine = ModelStateMachine.from_state(state, self._storage.n_jobs)
        self.keys += self.machine.pop_embedded_keys(position)

    def _read_entry(self, position: int) -> tuple[EntryType, State]:
        if (entry := self._storage.journal.read_entry(self._model_id, position)) is None:
            raise DamagedStateError(f"No valid snapshot or journal entry holds write {position}.")
        return entry[0], decode_state(entry[1])


def recover_model(storage: Storage, writer: JournalWriter) -> JournalReplayer:
    """Replay the whole journal. An unconfirmed entry is aborted after `MAX_ATTEMPTS` crashes.

    It is kept if its replay raises: it may have been acknowledged before a power loss.
    """
    newest = max(storage.open_snapshots(writer.record.id).list_snapshots(), default=0)
    if newest > writer.record.position:  # The journal was restored from an older backup.
        writer.update_record(position=newest, **CONFIRMED)
    record = writer.record
    replayer = JournalReplayer(storage, record.id, record.position)
    replayer.advance_to(record.committed_position)
    if (position := record.unconfirmed_position) > replayer.position:
        if record.attempt_count >= MAX_ATTEMPTS:
            writer.abort_entry()
        else:
            writer.update_record(attempt_count=record.attempt_count + 1)
            try:
                replayer.advance_to(position)
            except Exception:
                writer.update_record(attempt_count=record.attempt_count)
                raise
    writer.confirm_entry(replayer.keys)
    replayer.advance_to(record.position)
    return replayer


class Follower:
    """A read-only copy of a model, which applies the writes that its writer has acknowledged."""

    def __init__(self, storage: Storage, record: ModelRecord) -> None:
        self.record = record
        self._storage = storage
        self._synced_at = time.monotonic()
        self.replayer = JournalReplayer(storage, record.id, record.committed_position)

    @property
    def lag_seconds(self) -> float:
        """Every write that was acknowledged longer ago than this is applied."""
        return time.monotonic() - self._synced_at

    def apply_new_entries(self) -> None:
        polled_at = time.monotonic()
        record = self._storage.journal.find_model(self.record.name)
        if record is None or record.id != self.record.id:
            raise NotFoundError(f"Model {self.record.name!r} was deleted.")
        self.record = record
        try:
            self.replayer.advance_to(record.committed_position)
        except DamagedStateError:  # The journal was truncated beyond this copy's position.
            self.replayer = JournalReplayer(self._storage, record.id, record.committed_position)
            self.replayer.advance_to(record.committed_position)
        self.replayer.keys.clear()
        self._synced_at = polled_at
