"""Parses a topic's messages, and writes them to the service together with their offsets."""

import logging
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

from confluent_kafka import Message

from streamforest.connectors.delivery import BatchDelivery
from streamforest.connectors.kafka.offsets import TopicOffsets, compute_end_offsets, get_position
from streamforest.connectors.kafka.operations import Operation
from streamforest.connectors.kafka.outputs import RejectSink
from streamforest.connectors.model_setup import check_columns_exist
from streamforest.data import Table, find_column
from streamforest.data.readers.json_events import parse_events
from streamforest.data.sources import compute_value_mask
from streamforest.errors import ConflictError, InvalidInputError, remap_error_rows

logger = logging.getLogger("streamforest.connectors")


class ParsedRows(NamedTuple):
    """The indices refer to a batch of messages."""

    rows: Table
    row_indices: list[int]
    errors: dict[int, InvalidInputError]
    unlabeled_count: int


class MessageBatch(NamedTuple):
    messages: list[Message]
    event_indices: list[int]  # without tombstones and end-of-partition markers
    parsed: ParsedRows | None  # None if the events cannot form one table


class BatchWriter:
    """One thread may parse a batch while another writes the previous one."""

    def __init__(
        self, operation: Operation, offsets: TopicOffsets, block_size: int, sink: RejectSink | None
    ) -> None:
        self.operation, self.offsets = operation, offsets
        self.block_size, self.sink = block_size, sink
        self._needs_name_check: bool | None = None
        self.unlabeled_count = self.rejected_count = 0
        # The positions of rejected events that the offsets have not passed, and may be read again.
        self._rejected_positions: set[tuple[int, int]] = set()

    def parse_batch(self, messages: list[Message]) -> MessageBatch:
        indices = [i for i, m in enumerate(messages) if m.error() is None and m.value() is not None]
        try:
            return MessageBatch(messages, indices, self.parse_rows(messages, indices))
        except InvalidInputError:  # the delivery splits the batch
            return MessageBatch(messages, indices, None)

    def parse_rows(self, messages: Sequence[Message], indices: Sequence[int]) -> ParsedRows:
        rows, event_errors = parse_events([messages[index].value() or b"" for index in indices])
        errors = {indices[position]: error for position, error in event_errors.items()}
        row_indices, unlabeled_count = [index for index in indices if index not in errors], 0
        target, id_column = self.operation.target, self.operation.id_column
        if target and not (has_label := compute_value_mask(rows, target)).all():
            unlabeled_count = int((~has_label).sum())
            rows, row_indices = rows.filter(has_label), list(compress(row_indices, has_label))
        if id_column and not (has_id := compute_value_mask(rows, id_column)).all():
            error = InvalidInputError(f"The id {id_column!r} is missing.", column=id_column)
            errors |= dict.fromkeys(compress(row_indices, ~has_id), error)
            rows, row_indices = rows.filter(has_id), list(compress(row_indices, has_id))
        return ParsedRows(rows, row_indices, errors, unlabeled_count)

    def write_batch(self, batch: MessageBatch) -> None:
        self._check_offsets(batch)
        self._check_names(batch)
        try:
            _MessageDelivery(self, batch).deliver_rows(batch.event_indices, len(batch.messages))
        except InvalidInputError as error:
            location = f"the topic {self.offsets.topic!r}"
            if error.row is not None:
                partition, offset = get_position(batch.messages[error.row])
                location = f"partition {partition} of {location}, at offset {offset}"
            error.detail, error.row = f"In {location}: {error.detail}", None
            if self.sink is None:
                error.detail += " To skip invalid events, add --rejects or --dead-letter-topic."
            raise
        stored = self.offsets.stored
        self._rejected_positions = {
            (p, o) for p, o in self._rejected_positions if o >= stored.get(p, 0)
        }

    def reject_message(self, message: Message, error: InvalidInputError) -> None:
        if self.sink and (position := get_position(message)) not in self._rejected_positions:
            if not self.rejected_count:
                logger.info("Rejecting invalid events. The first: %s", error.detail)
            self._rejected_positions.add(position)
            self.rejected_count += 1
            self.sink.add_message(message, self.offsets.get_source_name(position[0]), error)

    def _check_offsets(self, batch: MessageBatch) -> None:
        first_messages = {message.partition(): message for message in reversed(batch.messages)}
        for partition, offset in map(get_position, first_messages.values()):
            if offset < (stored := self.offsets.stored.get(partition, 0)):
                raise ConflictError(
                    f"The source {self.offsets.get_source_name(partition)!r} is at offset {stored},"
                    f" but Kafka returned offset {offset}. If the topic is new, delete the source."
                )

    def _check_names(self, batch: MessageBatch) -> None:
        """With a misspelled name, the whole topic would be skipped, rejected or leak its label."""
        if self._needs_name_check is None:  # end-of-partition markers move the offsets too
            self._needs_name_check = not self.offsets.stored
        if self._needs_name_check and batch.parsed and (names := batch.parsed.rows.columns):
            operation = self.operation
            for role, name in (("--target", operation.target), ("--id", operation.id_column)):
                if name:
                    find_column(names, name, role)
            check_columns_exist(operation.declared_columns, names)
            self._needs_name_check = False


class _MessageDelivery(BatchDelivery):
    def __init__(self, writer: BatchWriter, batch: MessageBatch) -> None:
        super().__init__(writer.operation.client, writer.block_size, writer.sink is not None)
        self._writer, self._batch = writer, batch
        self._start = 0  # of the messages that the offsets have not passed

    def _send_rows(self, indices: Sequence[int], stop: int) -> None:
        writer, messages, parsed = self._writer, self._batch.messages, self._batch.parsed
        if parsed is None or len(indices) < len(self._batch.event_indices):
            parsed = writer.parse_rows(messages, indices)
        for index, error in sorted(parsed.errors.items()):
            if writer.sink is None:
                error.row = indices.index(index)
                raise error
            self._reject_row(index, error)
        if writer.sink:
            writer.sink.flush_messages()
        end_offsets, unmatched = compute_end_offsets(messages[self._start : stop]), {}
        row_messages = [messages[index] for index in parsed.row_indices]
        if row_messages:
            with remap_error_rows(lambda row: indices.index(parsed.row_indices[row])):
                unmatched = writer.operation.write_rows(
                    parsed.rows, row_messages, writer.offsets, end_offsets
                )
        else:
            writer.offsets.advance_offsets(end_offsets)
        writer.offsets.acknowledge_write(end_offsets)
        self._start = stop
        if parsed.unlabeled_count and not writer.unlabeled_count:
            logger.info("Skipping events that have no label in %r.", writer.operation.target)
        writer.unlabeled_count += parsed.unlabeled_count
        if unmatched and writer.sink:
            for row, error in unmatched.items():
                writer.reject_message(row_messages[row], error)
            writer.sink.flush_messages()

    def _reject_row(self, index: int, error: InvalidInputError) -> None:
        self._writer.reject_message(self._batch.messages[index], error)
