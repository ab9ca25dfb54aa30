"""Translates entries of a champion's journal into writes to its challenger."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np

from streamforest.errors import InvalidInputError
from streamforest.schemas import Task
from streamforest.storage.champion_journal import ChampionEntry
from streamforest.storage.journal import EntryType
from streamforest.storage.journal_entries import CommitGroup, PendingGroup
from streamforest.storage.mirrored_writes import MirroredLabels, MirroredRequest
from streamforest.storage.model_file import decode_state
from streamforest.storage.shadow_state import LinkChange, ShadowLink
from streamforest.storage.state_machine import ModelStateMachine
from streamforest.streaming.delayed_labels.cohort import COHORT_ROWS, PENDING
from streamforest.streaming.delayed_labels.rows import PendingPrediction, unpack_predictions
from streamforest.streaming.delayed_labels.store import PendingLabelStore, StoreChanges
from streamforest.streaming.delayed_labels.update import LabelUpdate
from streamforest.streaming.row_losses import RowLosses, create_missing_losses
from streamforest.streaming.serialized_rows import deserialize_rows
from streamforest.streaming.training_batch import TrainingBatch, get_latest_encoder
from streamforest.utils.retention import RetentionPolicy
from streamforest.utils.serialization import State

# A whole model is the former champion, which takes the place of the promoted challenger.
type ShadowStep = CommitGroup | PendingGroup | LinkChange | ModelStateMachine


def prepare_step(
    machine: ModelStateMachine, challenger_id: str, entries: Sequence[ChampionEntry]
) -> ShadowStep:
    """The write that applies one result of `read_next_entries`. This changes nothing."""
    assert machine.shadow is not None
    first, link = entries[0], replace(machine.shadow, position=entries[-1].position)
    if gap := first.position - machine.shadow.position - 1:
        link = replace(link, skipped_writes=link.skipped_writes + gap)
    match first.entry_type:
        case EntryType.PENDING:
            return _prepare_pending(machine, link, entries)
        case EntryType.LEARN if mirror := decode_state(first.payload).get("mirror"):
            losses = decode_state(first.losses)["losses"] if first.losses else None
            return _CommitBuilder(machine, link, losses).build(mirror)
        case EntryType.REPLACEMENT:
            return _prepare_replacement(machine, link, challenger_id, decode_state(first.payload))
    return LinkChange(link)


def _prepare_pending(
    machine: ModelStateMachine, link: ShadowLink, entries: Sequence[ChampionEntry]
) -> PendingGroup:
    """Rows that the challenger cannot predict are still learned later, but not compared."""
    rows: dict[str, PendingPrediction] = {}
    for entry in entries:
        rows |= PendingGroup.from_state(decode_state(entry.payload)).rows
    group = PendingGroup({}, RetentionPolicy(), {}, link)
    if rows:
        with suppress(InvalidInputError):
            table = deserialize_rows([row.row for row in rows.values()])
            _, own_rows = machine.stream.prepare_pending(table, list(rows), group.retention)
            for row_id, (predicted_at, expires_at, *_) in rows.items():
                own = own_rows[row_id]
                group.rows[row_id] = own._replace(predicted_at=predicted_at, expires_at=expires_at)
    return group


def _prepare_replacement(
    machine: ModelStateMachine, link: ShadowLink, challenger_id: str, notice: State
) -> LinkChange | ModelStateMachine:
    if notice["challenger_id"] == challenger_id:
        state = decode_state(notice["demoted"].tobytes())
        demoted = ModelStateMachine.from_state(state, machine.stream.model.executor.n_jobs)
        demoted.shadow = ShadowLink(
            link.champion_id, link.champion_name, link.position, is_demoted=not link.is_demoted
        )
        return demoted
    undone_rows = min(notice["undone_rows"], machine.stream.metrics.rows_seen)
    link = replace(
        link,
        undone_rows=link.undone_rows + undone_rows,
        unpaired_rows=link.unpaired_rows + undone_rows,
    )
    return LinkChange(link, is_restart=True)


class _CommitBuilder:
    """One LEARN entry becomes one, so that both models predict from the same earlier rows."""

    def __init__(
        self, machine: ModelStateMachine, link: ShadowLink, losses: RowLosses | None
    ) -> None:
        self._machine = machine
        self._link = link
        self._losses = losses
        self._batches: list[TrainingBatch] = []
        self._paired = [create_missing_losses(0)]  # The champion's losses for each batch's rows.

    def build(self, mirror: State) -> CommitGroup:
        group, start = CommitGroup([], [], RetentionPolicy(), {}), 0
        self._adopt_task(mirror["task"])
        for request in map(MirroredRequest.from_state, mirror["requests"]):
            indices = range(start, start := start + int(np.count_nonzero(request.weights)))
            with self._skip_invalid_rows(len(indices)):
                batch = self._machine.prepare_batch(request.to_command(), self._batches)
                self._add_batch(batch, None if request.is_shuffled else indices)
        if mirror["labels"]:
            changes = self._add_labels(MirroredLabels.from_state(mirror["labels"]))
            group = group._replace(label_update=LabelUpdate(changes, []))
        paired, link = np.concatenate(self._paired), self._link
        paired[: link.unpaired_rows] = np.nan
        return group._replace(
            batches=self._batches,
            fingerprints=[None] * len(self._batches),
            shadow=replace(link, unpaired_rows=max(0, link.unpaired_rows - len(paired))),
            champion_losses=paired,
        )

    def _adopt_task(self, task: Task | None) -> None:
        """`task` is the champion's declared task, after this entry."""
        stream = self._machine.stream
        if (task or "classification") != stream.model.task:
            self._losses = None  # They are not comparable with the challenger's.
        if task and task != stream.encoder.declared_task:
            with self._skip_invalid_rows(0):
                stream.preparer.check_capacity(encoder := stream.encoder.with_task(task))
                self._add_batch(replace(TrainingBatch.create_empty(), encoder=encoder), None)

    def _add_labels(self, update: MirroredLabels) -> StoreChanges:
        """A row is compared only if the challenger also predicted it before its label came."""
        stream, store = self._machine.stream, self._machine.stream.pending
        numbers = [_find_row(store, *pair) for pair in zip(update.ids, update.rows, strict=True)]
        learned = np.array(sorted(n for n in numbers if n is not None), np.int64)
        own_rows = dict(zip(learned.tolist(), store.read_rows(learned), strict=True))
        for is_predicted in (False, True):
            indices = [i for i, n in enumerate(numbers) if (n is not None) == is_predicted]
            if not indices:
                continue
            with self._skip_invalid_rows(len(indices)):
                table = deserialize_rows([update.rows[index].row for index in indices])
                labels = [update.labels[index] for index in indices]
                batch = stream.preparer.prepare_batch(table, labels, None, self._batches, True)
                if is_predicted:
                    rows = [own_rows[number] for number in numbers if number is not None]
                    task = (get_latest_encoder([*self._batches, batch]) or stream.encoder).task
                    batch = replace(batch, recorded=unpack_predictions(rows, stream.model, task))
                self._add_batch(batch, indices if is_predicted else None)
        return StoreChanges(
            labeled=learned,
            labels=np.zeros(len(learned), np.int32),  # Never read, as the rows are learned at once.
            learned=learned,
            discarded=learned[:0],
            expired=np.setdiff1d(_find_expired_rows(store, update.expiry_time), learned),
            default_count=0,
            retain_learned=False,
            now=update.expiry_time,
            scheduler=store.scheduler,
        )

    def _add_batch(self, batch: TrainingBatch, loss_indices: Sequence[int] | None) -> None:
        self._batches.append(batch)
        if self._losses is None or loss_indices is None:
            self._paired.append(create_missing_losses(batch.row_count))
        else:
            self._paired.append(self._losses[np.array(loss_indices, np.intp)])

    @contextmanager
    def _skip_invalid_rows(self, row_count: int) -> Iterator[None]:
        """The challenger may have stricter column types or classes than its champion."""
        try:
            yield
        except InvalidInputError as error:
            skipped_rows = self._link.skipped_rows + row_count
            self._link = replace(self._link, skipped_rows=skipped_rows, last_error=error.detail)


def _find_row(store: PendingLabelStore, row_id: str, row: PendingPrediction) -> int | None:
    """The sequence number of the challenger's prediction for the champion's `row`."""
    if (number := store.numbers.get(row_id)) is None:
        return None
    cohort, offset = store.cohorts[number // COHORT_ROWS], number % COHORT_ROWS
    return number if cohort.predicted_at[offset] == row.predicted_at else None


def _find_expired_rows(store: PendingLabelStore, expiry_time: float) -> list[int]:
    return [
        index * COHORT_ROWS + offset
        for index, cohort in store.cohorts.items()
        if cohort.first_expiry < expiry_time
        for offset in np.flatnonzero(
            (cohort.status == PENDING) & (cohort.expires_at < expiry_time)
        ).tolist()
    ]
