"""What a champion adds to a LEARN entry for its challengers.

The entry's own batches are encoded for the champion. A challenger has its own encoder, so it needs
the raw rows. For late labels it needs the champion's decisions, not the requests: the same rows
are then learned in the same order, with the same default labels, however far behind it is.
"""

import io
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from streamforest.data import Encoder, Table, as_table
from streamforest.data.labels import parse_label, parse_weights
from streamforest.models.numerics.arrays import Float64Array
from streamforest.schemas import Label
from streamforest.storage.commands import LearnCommand
from streamforest.streaming.delayed_labels.cohort import COHORT_ROWS
from streamforest.streaming.delayed_labels.rows import (
    PendingPrediction,
    pending_from_state,
    pending_to_state,
)
from streamforest.streaming.delayed_labels.update import LabelUpdate
from streamforest.streaming.stream import StreamingModel
from streamforest.streaming.training_batch import TrainingBatch, get_latest_encoder
from streamforest.utils.serialization import State


class MirroredRequest(NamedTuple):
    """One `LearnCommand`, without the columns that the champion ignores."""

    table: Table
    labels: list[Label]
    weights: Float64Array
    block_size: int | None
    is_shuffled: bool  # The champion's losses are then in another order than the rows.

    @classmethod
    def create(cls, command: LearnCommand, batch: TrainingBatch, encoder: Encoder) -> Self:
        table = encoder.drop_ignored(as_table(command.rows))
        warnings = batch.result_fields.get("warnings", ())
        return cls(
            table,
            [each if isinstance(each, str) else parse_label(each) for each in command.labels],
            parse_weights(command.weights, len(table)),
            command.block_size,
            any(warning["code"] == "sorted_by_class" for warning in warnings),
        )

    def to_command(self) -> LearnCommand:
        return LearnCommand(
            self.table, self.labels, self.weights, self.block_size, keep_order=not self.is_shuffled
        )

    def to_state(self) -> State:
        # In newer layouts, a slice of a string column carries the whole column's buffers.
        buffer = self.table.write_ipc_stream(None, compat_level=pl.CompatLevel.oldest())
        return {
            "table": np.frombuffer(buffer.getbuffer(), np.uint8),
            "labels": self.labels,
            "weights": self.weights,
            "block_size": self.block_size,
            "is_shuffled": self.is_shuffled,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        table = pl.read_ipc_stream(io.BytesIO(state["table"].tobytes()))
        return cls(
            table, state["labels"], state["weights"], state["block_size"], state["is_shuffled"]
        )


class MirroredLabels(NamedTuple):
    """The pending rows that one `LabelUpdate` learns, in order."""

    ids: Sequence[str]
    rows: Sequence[PendingPrediction]
    labels: Sequence[Any]
    expiry_time: float  # The champion will never learn a row that expires before this.

    @classmethod
    def create(cls, update: LabelUpdate, stream: StreamingModel) -> Self:
        """Call it before `update` is applied."""
        store, numbers = stream.pending, update.changes.learned
        with store.lock.lock_for_reading():
            ids = [store.cohorts[n // COHORT_ROWS].ids[n % COHORT_ROWS] for n in numbers.tolist()]
            rows = store.read_rows(numbers)
            expiry_times = [cohort.first_expiry for cohort in store.cohorts.values()]
        encoder = get_latest_encoder(update.batches) or stream.encoder
        labels = [
            label for b in update.batches for label in encoder.decode_labels(b.encoded.labels)
        ]
        return cls(ids, rows, labels, min([update.changes.now, *expiry_times]))

    def to_state(self) -> State:
        return {
            "ids": self.ids,
            # By index, because an id can be predicted and labeled more than once.
            "rows": pending_to_state({str(index): row for index, row in enumerate(self.rows)}),
            "labels": self.labels,
            "expiry_time": self.expiry_time,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        rows = list(pending_from_state(state["rows"]).values())
        return cls(state["ids"], rows, state["labels"], state["expiry_time"])
