"""A model whose every write is journaled before it takes effect."""

import logging
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from typing import Any, Self

import numpy as np

from streamforest.errors import (
    NotFoundError,
    StorageError,
    StreamForestError,
    UnavailableError,
    UnrecoverableError,
)
from streamforest.models import BLOCK_ROWS
from streamforest.storage.champion_journal import find_slowest_position, limit_truncation
from streamforest.storage.commands import LabelsCommand, LearnCommand, PredictCommand
from streamforest.storage.idempotency import (
    KeyIndex,
    KeyRecord,
    RequestFingerprint,
)
from streamforest.storage.journal import (
    EntryType,
    FencedWriterError,
    JournalWriter,
    ModelRecord,
)
from streamforest.storage.journal_entries import CommitGroup
from streamforest.storage.memory_budget import MemoryUsage
from streamforest.storage.model_file import encode_state
from streamforest.storage.recovery import recover_model
from streamforest.storage.source_offsets import sources_to_state
from streamforest.storage.state_machine import ModelStateMachine
from streamforest.storage.storage import Storage
from streamforest.streaming.delayed_labels.rows import PendingPrediction
from streamforest.streaming.predictions import Prediction
from streamforest.streaming.stream import StreamingModel
from streamforest.streaming.training_batch import LearnResult
from streamforest.utils.memory import trim_heap
from streamforest.utils.retention import RetentionPolicy
from streamforest.utils.serialization import State

log = logging.getLogger(__name__)

MAX_KEYS_PER_COMMIT = 128  # They are read in one query, before the commit's size is known.


class JournaledModel:
    """Thread-safe. A new model is not stored until its first successful write.

    `learn` and `predict_with_ids` take a queue of commands, commit a prefix of it as one entry, and
    return a result or an error for each command of that prefix.
    """

    def __init__(self, storage: Storage, record: ModelRecord) -> None:
        self.memory_usage = MemoryUsage()  # As of its last write.
        self.snapshots = storage.open_snapshots(record.id)
        self._storage = storage
        self._writer = JournalWriter(storage.journal, record)
        self._state: ModelStateMachine | StreamForestError
        self._state = UnavailableError("The model is loading.")
        self._last_flush: Future[None] | None = None
        self._snapshot_position = 0
        self._failed_position: int | None = None  # Of an entry that the next recovery aborts.
        self._has_checkpoints = False
        self._has_challengers = False
        self._snapshot_policy = storage.create_snapshot_policy()
        self._rows_since_copy: dict[str, PendingPrediction] | None = None  # During a replacement.
        # Acquired in this order, after any reservation of memory. Predictions with ids take only
        # the last, so they bypass learning.
        self._snapshot_lock = threading.Lock()
        self._learn_lock = threading.Lock()
        self._commit_lock = threading.Lock()

    @classmethod
    def create_unsaved(cls, storage: Storage, name: str, stream: StreamingModel) -> Self:
        model = cls(storage, ModelRecord(uuid.uuid4().hex, name, host=storage.host))
        model._state = ModelStateMachine(stream)
        return model

    @property
    def record(self) -> ModelRecord:
        return self._writer.record

    @property
    def memory_bytes(self) -> int:
        return sum(self.memory_usage)

    @property
    def load_error(self) -> StreamForestError | None:
        return state if isinstance(state := self._state, StreamForestError) else None

    @property
    def machine(self) -> ModelStateMachine:
        """Raises `load_error`, if there is one."""
        if isinstance(state := self._state, StreamForestError):
            raise type(state)(state.detail)
        return state

    @property
    def stream(self) -> StreamingModel:
        return self.machine.stream

    @property
    def healthy_machine(self) -> ModelStateMachine | None:
        return state if isinstance(state := self._state, ModelStateMachine) else None

    @property
    def healthy_stream(self) -> StreamingModel | None:
        return machine.stream if (machine := self.healthy_machine) else None

    def learn(
        self, queue: Sequence[LearnCommand | LabelsCommand], key_retention: RetentionPolicy
    ) -> list[LearnResult | Exception]:
        sizes = self.memory_usage.model_bytes, self.stream.model.params.budget
        with (
            self._storage.memory.reserve_growth(*sizes) as memory_error,
            self._learn_lock,
            self._track_write(),
        ):
            machine = self.machine
            self._writer.confirm_entry()  # If it failed earlier, no retry is acknowledged yet.
            if any(command.fingerprint for command in queue):
                queue = queue[:MAX_KEYS_PER_COMMIT]
            keys = self._find_keys([command.fingerprint for command in queue], key_retention.now)
            group, results = machine.prepare_commit(
                queue,
                keys,
                key_retention,
                memory_error,
                self._has_checkpoints,
                self._has_challengers,
            )
            applied = iter(self._commit_and_apply(group) if group.batches else ())
            return [next(applied) if result is None else result for result in results]

    def _find_keys(self, fingerprints: Sequence[RequestFingerprint | None], now: float) -> KeyIndex:
        records = self._writer.find_keys({each.key for each in fingerprints if each})
        return KeyIndex(records, self.machine.undone, now)

    def _commit_and_apply(self, group: CommitGroup) -> list[LearnResult]:
        machine, payload = self.machine, encode_state(group.to_state())
        with self._commit_lock:
            flush = self._append_entry(EntryType.LEARN, payload)
            position = self.record.position
            machine.update_pending(group)
        try:
            with machine.stream.record_losses() if group.mirror else nullcontext() as losses:
                results = machine.apply_commit(group)
        except Exception:
            # The model may have learned part of a block, so it is rebuilt without this entry.
            self._state = UnavailableError("The model is being rebuilt after a failure.")
            self._failed_position = position
            self._rebuild()
            raise
        try:
            flush.result()
        except StorageError as error:  # The model has learned an entry that may be lost.
            self._state = UnavailableError(error.detail)
            raise
        loss_payload = encode_state({"losses": np.concatenate(losses)}) if losses else None
        try:
            self._writer.confirm_entry(group.create_keys(results, position), loss_payload)
        except StorageError as error:
            raise UnavailableError(
                "The disk is too full to confirm this request. Free some space, and retry with "
                "the same Idempotency-Key."
            ) from error
        # After a power loss, an entry whose confirmation was lost is aborted if the process dies
        # while replaying it. A second sync is too costly only for one block, whose replay is brief.
        if sum(result.learned for result in results) > BLOCK_ROWS:
            self._last_flush = self._writer.flush()
        return results

    def predict_with_ids(
        self, queue: Sequence[PredictCommand], id_retention: RetentionPolicy
    ) -> list[Prediction | Exception]:
        with self._commit_lock, self._track_write():
            group, results = self.machine.prepare_pending(queue, id_retention)
            if group.rows or group.sources:
                self._append_entry(EntryType.PENDING, encode_state(group.to_state()))
                self.machine.apply_pending(group)
                if self._rows_since_copy is not None:
                    self._rows_since_copy |= group.rows
            return results

    @contextmanager
    def block_writes(self) -> Iterator[ModelStateMachine]:
        """Predictions without ids continue meanwhile."""
        with self._learn_lock, self._commit_lock:
            yield self.machine

    def _copy_state(self) -> tuple[State, int]:
        """The state and its journal position. The caller holds `_learn_lock`.

        Predictions with ids continue while the model is copied, and change only the pending rows
        and the sources.
        """
        with self._commit_lock:
            machine, position = self.machine, self.record.position
        state = machine.to_state()
        with self._commit_lock:
            if self.record.position != position:
                state["pending"] = machine.stream.pending.to_state()
                state["sources"] = sources_to_state(machine.sources)
            return state, self.record.position

    def _detect_challengers(self) -> None:
        position = find_slowest_position(self._storage.journal, self.record.id)
        self._has_challengers = position is not None

    def _flush_journal(self) -> None:
        """Make the position and the keys durable before a file refers to them. Fails if fenced."""
        self._writer.confirm_entry()
        self._writer.update_record()
        self._writer.flush().result()

    def recover(self) -> None:
        """Load the model. On failure, `load_error` is set and every request raises it.

        After an `UnavailableError`, another call may succeed. Any other lasts until replacement.
        """
        with self._storage.memory.reserve_copies(self.record.budget_bytes), self._learn_lock:
            if not isinstance(self._state, NotFoundError):
                self._rebuild()

    def _rebuild(self) -> None:
        with self._commit_lock:
            try:
                started_at = time.perf_counter()
                self._writer.acquire()
                self._last_flush = None
                if self._failed_position == self.record.unconfirmed_position:
                    self._writer.abort_entry()
                self._failed_position = None
                replayer = recover_model(self._storage, self._writer)
                self._detect_challengers()
                self.snapshots.remove_partial_files()
                self._has_checkpoints = bool(self.snapshots.list_checkpoints())
                self._state, self._snapshot_position = replayer.machine, replayer.snapshot_position
                self.memory_usage = replayer.machine.memory_usage
                self._snapshot_policy.replay_seconds = time.perf_counter() - started_at
            except UnavailableError as error:
                self._state = type(error)(error.detail)
            except (StorageError, OSError, MemoryError) as error:
                reason = error.detail if isinstance(error, StorageError) else type(error).__name__
                self._state = UnavailableError(
                    f"Model {self.record.name!r} is not loaded yet, and is being retried: {reason}"
                )
            except Exception as error:
                reason = error.detail if isinstance(error, StreamForestError) else "Replay failed."
                self._state = UnrecoverableError(
                    f"Model {self.record.name!r} cannot be recovered. {reason} Its files in "
                    f"{self.record.id}/ are unchanged. Restore a backup or a checkpoint, import a "
                    "model under its name, or delete it."
                )
                log.exception("%s", self._state.detail)

    def save_snapshot(self) -> None:
        """Save the model if it has changed, and truncate the journal to the previous snapshot."""
        try:
            with self._storage.memory.reserve_copies(self.memory_bytes), self._snapshot_lock:
                with self._learn_lock:
                    started_at, previous = time.perf_counter(), self._snapshot_position
                    self._snapshot_policy.reset()
                    if self.record.position == previous or self.load_error:
                        return
                    state, position = self._copy_state()
                    self._flush_journal()
                    self._detect_challengers()  # The last one may have been deleted.
                ModelStateMachine.from_state(state, n_jobs=1)  # Truncate only if it will load.
                self.snapshots.save_snapshot(state, position, previous)
                self._snapshot_position = position
                self._writer.truncate(
                    limit_truncation(self._storage.journal, self.record.id, previous)
                )
                self._snapshot_policy.last_snapshot_seconds = time.perf_counter() - started_at
            self._storage.journal.delete_expired_keys(self.record.id, time.time())
        except Exception:
            log.exception(
                "No snapshot of model %r was saved; its journal is kept.", self.record.name
            )

    def delete(self) -> None:
        with self._snapshot_lock, self._learn_lock, self._commit_lock, self._track_write():
            if isinstance(self._state, NotFoundError):
                raise self._state
            self._last_flush = None  # An earlier write's failure does not concern a deletion.
            self._writer.delete_model()
            self._state = NotFoundError(f"Model {self.record.name!r} was deleted.")
        self._storage.purge_deleted_models()
        trim_heap()

    def _append_entry(self, entry_type: EntryType, payload: bytes) -> Future[None]:
        if not self.record.position and entry_type != EntryType.STATE:
            self._append_state(self.machine, encode_state(self.machine.to_state()))
        self._last_flush = self._writer.append(
            entry_type, payload, **_get_link_columns(self.machine)
        )
        self._snapshot_policy.journal_bytes += len(payload)
        return self._last_flush

    def _append_state(
        self,
        machine: ModelStateMachine,
        payload: bytes,
        keys: Sequence[KeyRecord] = (),
        later_entries: Sequence[tuple[EntryType, bytes]] = (),
    ) -> None:
        entries = [(EntryType.STATE, payload), *later_entries]
        columns = {"budget_bytes": machine.stream.model.params.budget, "champion_id": None}
        self._last_flush = self._writer.append_all(
            entries, keys, **columns | _get_link_columns(machine)
        )
        self._snapshot_policy.journal_bytes += len(payload)

    @contextmanager
    def _track_write(self) -> Iterator[None]:
        """Wrap every write: wait until it is durable, and schedule a snapshot if one is due."""
        started_at, position, policy = (
            time.perf_counter(),
            self.record.position,
            self._snapshot_policy,
        )
        try:
            yield
        except FencedWriterError as error:
            if not isinstance(self._state, NotFoundError):
                self._state = FencedWriterError(error.detail)
            raise
        if self.record.position != position:
            policy.replay_seconds += time.perf_counter() - started_at
        if isinstance(state := self._state, ModelStateMachine):
            self.memory_usage = state.memory_usage
        if self._last_flush:
            self._last_flush.result()
        if self._storage.is_snapshot_due(policy, self.memory_bytes):
            policy.is_scheduled = True
            self._storage.snapshot_executor.submit(self.save_snapshot)
            self._storage.snapshot_executor.submit(trim_heap)


def _get_link_columns(machine: ModelStateMachine) -> dict[str, Any]:
    link = machine.shadow
    return {"champion_id": link.champion_id, "champion_position": link.position} if link else {}
