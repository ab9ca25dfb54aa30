"""A journaled model that can also be exported, checkpointed and replaced as a whole."""

import copy
import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from streamforest.errors import (
    ConflictError,
    NotFoundError,
    Remedy,
    UnavailableError,
)
from streamforest.schemas import Label, Source
from streamforest.storage import promotion
from streamforest.storage.blob_store import BlobMetadata
from streamforest.storage.commands import AdvanceSourcesCommand, UpdateCommand
from streamforest.storage.idempotency import (
    KeyRecord,
    KeyScope,
    PositionRanges,
    RequestFingerprint,
)
from streamforest.storage.journal import EntryType, ModelRecord
from streamforest.storage.journal_entries import PendingGroup
from streamforest.storage.model_file import decode_state, encode_state, read_decoded_size
from streamforest.storage.shadowing_model import ChallengerCopy, ShadowingModel
from streamforest.storage.source_offsets import (
    Sources,
    is_applied,
    prepare_offsets,
    select_sources,
    sources_to_state,
)
from streamforest.storage.state_machine import ModelStateMachine
from streamforest.streaming.delayed_labels.rows import (
    PendingPrediction,
    remap_classes,
)
from streamforest.streaming.stream import StreamingModel
from streamforest.streaming.training_batch import LearnResult
from streamforest.utils.retention import RetentionPolicy
from streamforest.utils.serialization import State

EMPTY_RESULT = LearnResult(0, 0, None)


class PersistentModel(ShadowingModel):
    """Predictions, also those with ids, continue while a copy or a replacement is prepared."""

    def create(self, new: ModelStateMachine, is_seed_explicit: bool) -> None:
        """Replace an empty model by `new`. A model that holds rows stays, and must match `new`."""
        with self._lock_for_replacement() as current, self._commit_lock:
            if current and current.stream.is_empty:
                if new.shadow:
                    self._check_no_challengers()
                self._continue_history(new, [], 0)
                new.sources = {} if new.shadow else current.sources
                self._append_state(new, encode_state(new.to_state()))
                self._state = new
            elif not (current and _has_config(current, new, is_seed_explicit)):
                raise ConflictError(
                    f"Model {self.record.name!r} already holds rows, and differs from this one. "
                    "Update it, delete it first, or choose another name."
                )
            elif new.stream.encoder.declared_task and not current.stream.encoder.declared_task:
                self._commit_config(UpdateCommand(task=new.stream.get_task()))

    def describe(self) -> dict[str, Any]:
        champion = link.champion_name if (link := self.machine.shadow) else None
        return {"name": self.record.name, "shadow_of": champion} | self.stream.describe()

    def update(self, command: UpdateCommand) -> None:
        with self._learn_lock, self._commit_lock, self._track_write():
            self._commit_config(command)

    def _commit_config(self, command: UpdateCommand) -> None:
        config = self.stream.prepare_config(**command._asdict())
        self._append_entry(EntryType.CONFIG, encode_state(config))
        self.stream.apply_config(config)

    def set_placement(self, replicas: int, spread_members: bool) -> ModelRecord:
        with self._track_write():
            self._writer.update_record(replicas=replicas, spread_members=spread_members)
        return self.record

    def set_host(self, host: str) -> None:
        self._writer.update_record(host=host)

    def import_state(
        self,
        new: ModelStateMachine,
        replace: bool,
        fingerprint: RequestFingerprint | None,
        key_retention: RetentionPolicy,
    ) -> None:
        with self._lock_for_replacement() as current:
            if current and self._is_retry(fingerprint, key_retention):
                return
            if not (replace or (current and current.stream.is_empty)):
                raise ConflictError(
                    f"Model {self.record.name!r} already holds rows.",
                    remedy=Remedy("set_option", "replace", ("true",)),
                )
            self._continue_history(new, [], 0)
            keys = [key._replace(scope=KeyScope.IMPORTED) for key in new.pop_embedded_keys(0)]
            keys = _create_keys(fingerprint, key_retention) + keys
            self._replace_state(current, new, keys, key_retention.now, is_rollback=False)

    def restore_checkpoint(
        self, tag: str, fingerprint: RequestFingerprint | None, key_retention: RetentionPolicy
    ) -> None:
        with self._lock_for_replacement() as current:
            if current and self._is_retry(fingerprint, key_retention):
                return  # Even if the checkpoint has been deleted since.
        content = self.snapshots.read_checkpoint(tag)
        with self._storage.memory.reserve_copies(
            max(read_decoded_size(content), self.memory_bytes)
        ):
            state = decode_state(content)
            restored = ModelStateMachine.from_state(state, self._storage.n_jobs)
            position = int(state.get("position", 0))  # In format 1, it embeds its keys instead.
            del content, state
            with self._lock_for_replacement() as current:
                if current and self._is_retry(fingerprint, key_retention):
                    return
                self._continue_history(restored, restored.undone, position)
                keys = _create_keys(fingerprint, key_retention) + restored.pop_embedded_keys(0)
                self._replace_state(current, restored, keys, key_retention.now, is_rollback=True)

    def adopt_challenger(
        self,
        challenger: ChallengerCopy,
        is_undo: bool,
        fingerprint: RequestFingerprint | None,
        key_retention: RetentionPolicy,
    ) -> None:
        """Exchange this champion's model with a challenger's."""
        size = read_decoded_size(challenger.content) + self.memory_bytes
        with self._storage.memory.reserve_copies(size):
            new = ModelStateMachine.from_state(
                decode_state(challenger.content), self._storage.n_jobs
            )
            with self._lock_for_replacement():
                current, journal = self.machine, self._storage.journal
                if self._is_retry(fingerprint, key_retention):
                    return
                promotion.catch_up_copy(new, challenger, journal, self.record, is_undo)
                promotion.reset_settings(new.stream, current.stream)
                notice = promotion.create_promotion_notice(challenger.id, current.stream)
                # No write is undone, so every offset and every idempotency key stays valid.
                new.sources = select_sources(current.sources.copy(), "learn")
                self._continue_history(new, current.undone, None)
                keys = _create_keys(fingerprint, key_retention)
                self._replace_state(current, new, keys, key_retention.now, False, notice)

    def export(self) -> bytes:
        with self._storage.memory.reserve_copies(self.memory_bytes):
            with self._learn_lock:
                state = self.machine.to_exported_state()
            return encode_state(state)

    def save_checkpoint(self, tag: str) -> BlobMetadata:
        with self._storage.memory.reserve_copies(self.memory_bytes), self._snapshot_lock:
            with self._learn_lock, self._track_write():
                self._has_checkpoints = True  # Before the copy, so that no learned row is missed.
                state, position = self._copy_state()
                self._flush_journal()
            return self.snapshots.save_checkpoint(state | {"position": position}, tag)

    def list_checkpoints(self) -> dict[str, BlobMetadata]:
        return self.snapshots.list_checkpoints()

    def delete_checkpoint(self, tag: str) -> None:
        with self._snapshot_lock:
            self.snapshots.delete_checkpoint(tag)
            self._has_checkpoints = bool(self.snapshots.list_checkpoints())

    def list_sources(self) -> list[Source]:
        return sources_to_state(self.machine.sources)

    def advance_sources(self, command: AdvanceSourcesCommand, now: float) -> list[Source]:
        """No rows can be duplicated, so a retry of a successful call succeeds too."""
        with self._learn_lock, self._commit_lock, self._track_write():
            self.machine.check_writable()
            if not is_applied(sources := self.machine.sources, *command):
                self._change_sources(prepare_offsets(sources, *command, now), deleted=[])
            return self.list_sources()

    def delete_source(self, name: str) -> None:
        with self._learn_lock, self._commit_lock, self._track_write():
            if name not in self.machine.sources:
                raise NotFoundError(f"This model has no source {name!r}.")
            self._change_sources({}, deleted=[name])

    def _change_sources(self, changed: Sources, deleted: list[str]) -> None:
        entry = {"sources": sources_to_state(changed), "deleted": deleted}
        self._append_entry(EntryType.SOURCES, encode_state(entry))
        self.machine.apply_source_changes(entry)

    @contextmanager
    def _lock_for_replacement(self) -> Iterator[ModelStateMachine | None]:
        """Yield the current state, or None if the model is damaged."""
        with self._learn_lock, self._track_write():
            if isinstance(state := self._state, NotFoundError | UnavailableError):
                raise state
            if isinstance(state, ModelStateMachine):
                self._writer.confirm_entry()
            yield state if isinstance(state, ModelStateMachine) else None

    def _is_retry(self, fingerprint: RequestFingerprint | None, retention: RetentionPolicy) -> bool:
        """A retry must not discard what was learned since the first attempt."""
        if self._find_keys([fingerprint], retention.now).get_result(fingerprint) is None:
            return False
        self._writer.update_record()  # Fails if the database committed it but reported an error.
        return True

    def _continue_history(
        self, new: ModelStateMachine, undone: PositionRanges, position: int | None
    ) -> None:
        """`new` contains this model's writes up to `position`, or all, except those in `undone`."""
        new.undone = (
            [*undone] if position is None else [*undone, (position + 1, self.record.position)]
        )
        if (current := self.healthy_stream) and self.record.position:
            # A revision number must never identify two different models.
            new.stream.revision = max(new.stream.revision, current.revision) + 1

    def _replace_state(
        self,
        current: ModelStateMachine | None,
        new: ModelStateMachine,
        keys: list[KeyRecord],
        now: float,
        is_rollback: bool,
        notice: State | None = None,
    ) -> None:
        """Merge and encode without `_commit_lock`, then add the rows predicted meanwhile."""
        try:
            if current:
                replaced = self._copy_pending_rows(current.stream)
                new.stream.take_over_from(replaced, is_rollback, now)
                # Like the pending rows that they cover, the offsets of predictions are kept.
                if is_rollback or select_sources(current.sources.copy(), "predict"):
                    new.sources = select_sources(new.sources, "learn")
            else:  # Its failed recovery did not list them.
                self._has_checkpoints = bool(self.snapshots.list_checkpoints())
            link = current.shadow if current else None  # A challenger stays one.
            new.set_link(
                link and dataclasses.replace(link, is_demoted=False), is_restart=bool(link)
            )
            payload, notices = encode_state(new.to_state()), []
            self._detect_challengers()
            if self._has_challengers:
                notice = notice or promotion.create_replacement_notice(
                    self.healthy_stream, new.stream
                )
                notices.append((EntryType.REPLACEMENT, encode_state(notice)))
            with self._commit_lock:
                group = PendingGroup({}, RetentionPolicy(), {})
                if current:
                    rows = self._rows_since_copy or {}
                    group.rows.update(_remap_rows(rows, current.stream, new.stream))
                    group.sources.update(select_sources(current.sources, "predict"))
                entries = []
                if group.rows or group.sources:
                    entries.append((EntryType.PENDING, encode_state(group.to_state())))
                keys = [key._replace(position=self.record.position + 1) for key in keys]
                self._append_state(new, payload, keys, entries + notices)
                new.apply_pending(group)
                self._state = new
        finally:
            with self._commit_lock:
                self._rows_since_copy = None

    def _copy_pending_rows(self, stream: StreamingModel) -> StreamingModel:
        """A shallow copy of `stream` whose pending rows no prediction changes."""
        with self._commit_lock:
            state, self._rows_since_copy = stream.pending.to_state(), {}
        frozen = copy.copy(stream)
        frozen.pending = stream.load_pending(state)
        return frozen


def _create_keys(
    fingerprint: RequestFingerprint | None, retention: RetentionPolicy
) -> list[KeyRecord]:
    if fingerprint is None:
        return []
    record = KeyRecord.create(fingerprint, retention.expires_at, EMPTY_RESULT, position=0)
    return [record._replace(scope=KeyScope.REPLACEMENT)]


def _remap_rows(
    rows: dict[str, PendingPrediction], source: StreamingModel, target: StreamingModel
) -> dict[str, PendingPrediction]:
    classes = source.encoder.classes, target.encoder.classes
    keep_votes = source.model.params == target.model.params
    remapped, _ = remap_classes(list(rows.values()), *classes, keep_votes)
    return dict(zip(rows, remapped, strict=True))


def _has_classes(stream: StreamingModel, expected: list[Label]) -> bool:
    classes = stream.config.get_classes(stream.encoder.classes)
    return stream.config.closed_classes and set(classes) == set(expected)


def _has_config(current: ModelStateMachine, new: ModelStateMachine, compare_seed: bool) -> bool:
    stream, expected = current.stream, new.stream
    champion_id = current.shadow.champion_id if current.shadow else None
    return (
        (not new.shadow or new.shadow.champion_id == champion_id)
        and expected.encoder.declared_task in (None, stream.model.task)
        and stream.model.kind == expected.model.kind
        # The dump omits the composition of `auto`, which differs for a model of an earlier release.
        and stream.model.params.model_dump() == expected.model.params.model_dump()
        and expected.encoder.column_types.items() <= stream.encoder.column_types.items()
        and expected.config.label_policy in (None, stream.config.label_policy)
        and (not expected.config.closed_classes or _has_classes(stream, expected.encoder.classes))
        and (not compare_seed or stream.model.seed == expected.model.seed)
    )
