"""A model as a function of its journal: how each entry is prepared and applied."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any, Self

import numpy as np

from streamforest.data import Table
from streamforest.errors import ConflictError, StorageError
from streamforest.models import BLOCK_ROWS
from streamforest.schemas import Comparison, SourceType
from streamforest.storage.commands import LabelsCommand, LearnCommand, PredictCommand
from streamforest.storage.idempotency import (
    KeyIndex,
    KeyRecord,
    PositionRanges,
    read_embedded_keys,
)
from streamforest.storage.journal import EntryType
from streamforest.storage.journal_entries import CommitGroup, PendingGroup
from streamforest.storage.memory_budget import MemoryUsage
from streamforest.storage.mirrored_writes import MirroredLabels, MirroredRequest
from streamforest.storage.shadow_state import LinkChange, ShadowLink, build_comparison
from streamforest.storage.source_offsets import (
    Sources,
    prepare_offsets,
    sources_from_state,
    sources_to_state,
)
from streamforest.streaming.comparison import PairedLosses
from streamforest.streaming.delayed_labels.rows import (
    remap_classes,
)
from streamforest.streaming.delayed_labels.store import PendingLabelStore
from streamforest.streaming.delayed_labels.update import LabelUpdateBuilder
from streamforest.streaming.predictions import Prediction
from streamforest.streaming.stream import StreamingModel
from streamforest.streaming.training_batch import LearnResult, TrainingBatch, get_latest_encoder
from streamforest.utils.retention import RetentionPolicy
from streamforest.utils.serialization import State, report_as_damage


class ModelStateMachine:
    """A `StreamingModel` as of some journal position."""

    def __init__(self, stream: StreamingModel) -> None:
        self.stream = stream
        self.undone: PositionRanges = []  # The writes that rollbacks and imports have discarded.
        self.sources: Sources = {}
        self.shadow: ShadowLink | None = None  # Set if it is a challenger.
        self.paired_losses = PairedLosses()
        self._embedded_keys: list[KeyRecord] = []
        self._measure_model()

    @property
    def memory_usage(self) -> MemoryUsage:
        model_bytes = self._model_bytes + self.paired_losses.memory_bytes
        return MemoryUsage(model_bytes, self.stream.pending.memory_bytes)

    def to_state(self) -> State:
        state = self.to_exported_state() | {"undone": list(self.undone)}
        if self.shadow:
            state["shadow"] = self.shadow.to_state()
            state["paired_losses"] = self.paired_losses.to_state()
        return state

    def to_exported_state(self) -> State:
        """Without anything that refers to this model's journal."""
        sources = sources_to_state(self.sources)
        return self.stream.to_state() | ({"sources": sources} if sources else {})

    @classmethod
    def from_state(cls, state: State, n_jobs: int | None) -> Self:
        with report_as_damage():
            machine = cls(StreamingModel.from_state(state, n_jobs))
            machine.undone = [(int(first), int(last)) for first, last in state.get("undone", ())]
            machine.sources = sources_from_state(state.get("sources", []))
            if "shadow" in state:
                machine.shadow = ShadowLink.from_state(state["shadow"])
                machine.paired_losses = PairedLosses.from_state(state["paired_losses"])
            machine._embedded_keys = read_embedded_keys(state)
            return machine

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process receives exactly what it would recover from the journal."""
        arguments = self.to_state(), self.stream.model.executor.n_jobs
        return ModelStateMachine.from_state, arguments, {"_embedded_keys": self._embedded_keys}

    def pop_embedded_keys(self, position: int) -> list[KeyRecord]:
        """The keys that this model's file contained, which the caller must store."""
        keys, self._embedded_keys = self._embedded_keys, []
        return [key._replace(position=position) for key in keys]

    def check_writable(self) -> None:
        if self.shadow:
            raise ConflictError(
                "A challenger gets its rows, ids and labels only from its champion. "
                f"Send them to {self.shadow.champion_name!r}."
            )

    def build_comparison(self, link: ShadowLink, rows: int, lag_writes: int) -> Comparison:
        return build_comparison(link, self.paired_losses, self.stream.loss_names, rows, lag_writes)

    def prepare_commit(
        self,
        queue: Sequence[LearnCommand | LabelsCommand],
        stored_keys: KeyIndex,
        retention: RetentionPolicy,
        memory_error: StorageError | None,
        has_checkpoints: bool,
        has_challengers: bool,
    ) -> tuple[CommitGroup, list[LearnResult | Exception | None]]:
        """Validate commands of one type from the front of `queue` until their rows fill a block.

        Also returns, for each command taken, its cached result, its error, or None if it is in the
        group. `memory_error` refuses the commands that bring new rows.
        """
        self.check_writable()
        mirrored: list[State] = []
        group, row_count = CommitGroup([], [], retention, {}), 0
        builder = LabelUpdateBuilder(self.stream.pending, self.stream.preparer, retention.now)
        results: list[LearnResult | Exception | None] = []
        keys: set[str] = set()
        for command in takewhile(lambda command: type(command) is type(queue[0]), queue):
            fingerprint = command.fingerprint
            # A duplicate key is left for the next commit, so that it gets the cached result.
            if row_count >= BLOCK_ROWS or (fingerprint and fingerprint.key in keys):
                break
            try:
                if (cached := stored_keys.get_result(fingerprint)) is None:
                    sources = self._prepare_offsets(command, group.sources, retention.now)
                    if isinstance(command, LabelsCommand):
                        builder.add_request(command.ids, command.labels)
                        row_count += len(command.ids)
                    elif memory_error:
                        raise memory_error
                    else:
                        batch = self.prepare_batch(command, group.batches)
                        if has_challengers:
                            request = MirroredRequest.create(command, batch, self.stream.encoder)
                            mirrored.append(request.to_state())
                        group.batches.append(batch)
                        row_count += batch.row_count
                    group.fingerprints.append(fingerprint)
                    group.sources.update(sources)
                    keys.update([fingerprint.key] if fingerprint else [])
                results.append(cached)
            except Exception as error:
                results.append(error)
        if group.fingerprints and isinstance(queue[0], LabelsCommand):
            update, batches = builder.build(retain_learned=has_checkpoints)
            group = group._replace(batches=batches, label_update=update)
        if has_challengers:
            labels = group.label_update and MirroredLabels.create(group.label_update, self.stream)
            batches = group.label_update.batches if group.label_update else group.batches
            task = (get_latest_encoder(batches) or self.stream.encoder).declared_task
            mirror = {"requests": mirrored, "labels": labels and labels.to_state(), "task": task}
            group = group._replace(mirror=mirror)
        return group, results

    def prepare_pending(
        self, queue: Sequence[PredictCommand], retention: RetentionPolicy
    ) -> tuple[PendingGroup, list[Prediction | Exception]]:
        """Predict for commands from the front of `queue` until the rows to store fill a block."""
        self.check_writable()
        results: list[Prediction | Exception] = []
        group = PendingGroup({}, retention, {})
        for command in queue:
            if len(group.rows) >= BLOCK_ROWS:
                break
            try:
                sources = self._prepare_offsets(command, group.sources, retention.now)
                prediction, added = self.stream.prepare_pending(
                    command.rows, command.ids or (), retention, command.explain, command.level
                )
                self.stream.pending.check_capacity(group.rows | added, retention)
            except Exception as error:
                results.append(error)
            else:
                results.append(prediction)
                group.rows.update(added)
                group.sources.update(sources)
        return group, results

    def apply_pending(self, group: PendingGroup) -> None:
        self.stream.pending.add(group.rows, group.retention.max_bytes)
        self.sources.update(group.sources)
        self.shadow = group.shadow or self.shadow

    def apply_step(self, step: CommitGroup | PendingGroup | LinkChange) -> None:
        """Apply a challenger's write."""
        if isinstance(step, CommitGroup):
            self.update_pending(step)
            self.apply_commit(step)
        elif isinstance(step, PendingGroup):
            self.apply_pending(step)
        else:
            self.set_link(*step)

    def set_link(self, link: ShadowLink | None, is_restart: bool) -> None:
        if is_restart:
            self.stream.pending = PendingLabelStore()
        if is_restart or not link:
            self.paired_losses = PairedLosses()
        self.shadow = link

    def apply_source_changes(self, entry: State) -> None:
        self.sources.update(sources_from_state(entry["sources"]))
        for name in entry["deleted"]:
            self.sources.pop(name, None)

    def update_pending(self, group: CommitGroup) -> None:
        """The part of a commit that must be in journal order with the predictions with ids."""
        if group.label_update:
            self.stream.pending.apply_changes(group.label_update.changes)
        if group.learned_ids:
            self.stream.pending.remove_learned(group.learned_ids)

    def apply_commit(self, group: CommitGroup) -> list[LearnResult]:
        encoder = self.stream.encoder  # Another one may have widened the model.
        if group.label_update:
            self.stream.apply_batches(group.label_update.batches)
        if group.champion_losses is None:
            results = self.stream.apply_batches(group.batches)
        else:
            with self.stream.record_losses() as losses:
                results = self.stream.apply_batches(group.batches)
            if self.stream.encoder.task != encoder.task:
                self.paired_losses = PairedLosses()
            self.paired_losses.add(group.champion_losses, np.concatenate(losses))
            self.shadow = group.shadow
        self.sources.update(group.sources)
        is_due = self.stream.model.rows_seen >= self._next_measurement_row
        if is_due or self.stream.encoder is not encoder:
            self._measure_model()
        return results

    def replay_entry(self, entry_type: EntryType, entry: State, position: int) -> list[KeyRecord]:
        """Returns the keys of the entry's requests."""
        match entry_type:
            case EntryType.CONFIG:
                self.stream.apply_config(entry)
            case EntryType.PENDING:
                pending, classes = PendingGroup.from_state(entry), self.stream.encoder.classes
                # An entry that was later aborted may have added a class.
                remapped, _ = remap_classes(list(pending.rows.values()), classes, classes)
                pending.rows.update(zip(list(pending.rows), remapped, strict=True))
                self.apply_pending(pending)
            case EntryType.SOURCES:
                self.apply_source_changes(entry)
            case EntryType.SHADOW:
                self.apply_step(LinkChange.from_state(entry))
            case EntryType.LEARN:
                self.update_pending(group := CommitGroup.from_state(entry))
                return group.create_keys(self.apply_commit(group), position)
        return []

    def _prepare_offsets(
        self, command: LearnCommand | LabelsCommand | PredictCommand, queued: Sources, now: float
    ) -> Sources:
        if not command.offsets:
            return {}
        source_type: SourceType = "predict" if isinstance(command, PredictCommand) else "learn"
        return prepare_offsets(self.sources | queued, command.offsets, source_type, now)

    def prepare_batch(self, command: LearnCommand, queued: list[TrainingBatch]) -> TrainingBatch:
        rows, labels, weights, block_size, _, keep_order, _ = command
        preparer = self.stream.preparer
        if block_size and isinstance(rows, Table):
            return preparer.prepare_blocks(rows, labels, weights, block_size, queued, keep_order)
        return preparer.prepare_batch(rows, labels, weights, queued, keep_order)

    def _measure_model(self) -> None:
        """Only the writer may traverse the model, which costs as much as learning a row."""
        rows_seen = self.stream.model.rows_seen
        self._model_bytes = self.stream.model_bytes
        self._next_measurement_row = rows_seen + min(rows_seen // 10, 10 * BLOCK_ROWS)
