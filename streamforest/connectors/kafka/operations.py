"""What is done with a topic's rows: learn them, predict them, or apply them as late labels."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import ClassVar

import orjson
from confluent_kafka import Message

from streamforest.client import Client
from streamforest.connectors.delivery import encode_learn_body
from streamforest.connectors.kafka.offsets import TopicOffsets, get_position
from streamforest.connectors.kafka.outputs import TopicWriter
from streamforest.data import Table, find_column, to_canonical_string
from streamforest.data.column_encoding import series_to_list
from streamforest.errors import InvalidInputError
from streamforest.schemas import BatchPredictionResponse, JsonObject, OffsetRange, SourceType
from streamforest.streaming.warning_summary import WarningSummary

logger = logging.getLogger("streamforest.connectors")


@dataclass(kw_only=True)
class Operation(ABC):
    source_type: ClassVar[SourceType] = "learn"

    client: Client
    target: str | None  # an event without a value in it is skipped
    id_column: str | None = None  # an event without a value in it is invalid
    declared_columns: Sequence[str] = ()  # the first events must have them
    row_count: int = 0
    warnings: WarningSummary = field(default_factory=WarningSummary)

    @abstractmethod
    def write_rows(
        self,
        rows: Table,
        messages: Sequence[Message],
        offsets: TopicOffsets,
        end_offsets: Mapping[int, int],
    ) -> dict[int, InvalidInputError]:
        """Write the rows and move `offsets`. Return the rows that had no effect, by index."""


@dataclass(kw_only=True)
class LearnOperation(Operation):
    weight: str | None
    block_size: int

    def write_rows(
        self,
        rows: Table,
        messages: Sequence[Message],
        offsets: TopicOffsets,
        end_offsets: Mapping[int, int],
    ) -> dict[int, InvalidInputError]:
        body = encode_learn_body(rows, self.target, self.weight, self.block_size)
        ranges = offsets.build_ranges(end_offsets)
        response = self.client.learn_body(body, keep_order=True, offsets=ranges)
        self.row_count += len(rows)
        self.warnings.add(response["warnings"])
        return {}


@dataclass(kw_only=True)
class LabelOperation(Operation):
    unmatched_count: int = 0

    def write_rows(
        self,
        rows: Table,
        messages: Sequence[Message],
        offsets: TopicOffsets,
        end_offsets: Mapping[int, int],
    ) -> dict[int, InvalidInputError]:
        ids = series_to_list(rows[find_column(rows.columns, str(self.id_column), "id")])
        labels = series_to_list(rows[find_column(rows.columns, str(self.target), "target")])
        for index, pair in enumerate(zip(ids, labels, strict=True)):
            if math.inf in pair or -math.inf in pair:  # JSON cannot carry it to the service
                raise InvalidInputError("An id or a label is infinite.", row=index)
        response = self.client.labels(ids, labels, offsets=offsets.build_ranges(end_offsets))
        self.warnings.add(response["warnings"])
        problems = {
            to_canonical_string(row_id): problem
            for problem, row_ids in [
                ("was never predicted, or is no longer stored", response["unknown_ids"]),
                ("expired before its label arrived", response["expired_ids"]),
                ("is already learned", response["already_learned_ids"]),
            ]
            for row_id in row_ids
        }
        unmatched = {
            index: InvalidInputError(f"The row with the id {row_id!r} {problem}.")
            for index, row_id in enumerate(ids if problems else [])
            if (problem := problems.get(to_canonical_string(row_id)))
        }
        if unmatched and not self.unmatched_count:
            logger.info("A label had no effect. %s", next(iter(unmatched.values())).detail)
        self.row_count += len(rows) - len(unmatched)
        self.unmatched_count += len(unmatched)
        return unmatched


def _list_outputs(response: BatchPredictionResponse) -> list[JsonObject]:
    if "values" in response:
        pairs = zip(response["values"], response["intervals"], strict=True)
        return [{"value": value, "interval": interval} for value, interval in pairs]
    classes = list(map(to_canonical_string, response["classes"]))
    return [
        {"label": label, "probabilities": dict(zip(classes, probabilities, strict=True))}
        for label, probabilities in zip(response["labels"], response["probabilities"], strict=True)
    ]


@dataclass(kw_only=True)
class PredictOperation(Operation):
    """The offsets move after the output is flushed, so a crash repeats predictions but loses none.

    Predicting an id again replaces its pending row, which is therefore learned once.
    """

    source_type: ClassVar[SourceType] = "predict"

    label_column: str | None  # never sent, since a stored row would leak its label
    writer: TopicWriter | None

    def write_rows(
        self,
        rows: Table,
        messages: Sequence[Message],
        offsets: TopicOffsets,
        end_offsets: Mapping[int, int],
    ) -> dict[int, InvalidInputError]:
        if self.label_column:
            with suppress(InvalidInputError):
                name = find_column(rows.columns, self.label_column, "target")
                (rows := rows.clone()).drop_in_place(name)
        ids, checks = None, None
        if self.id_column:
            ids = series_to_list(rows[find_column(rows.columns, self.id_column, "id")])
            # A consumer that has fallen behind must not store rows that are already labeled.
            checks = {
                name: OffsetRange(start=item["start"], end=item["start"])
                for name, item in offsets.build_ranges(end_offsets).items()
            }
        response = self.client.predict(rows, self.id_column, offsets=checks)
        if self.writer:
            outputs = _list_outputs(response)
            for index, message in enumerate(messages):
                partition, offset = get_position(message)
                prediction = {
                    **({"id": ids[index]} if ids else {}),
                    **outputs[index],
                    "revision": response["revision"],
                    "source": offsets.get_source_name(partition),
                    "offset": offset,
                }
                key = message.key() or (to_canonical_string(ids[index]).encode() if ids else None)
                self.writer.write_message(key, orjson.dumps(prediction))
            self.writer.flush_messages()
        offsets.advance_offsets(end_offsets)
        self.row_count += len(rows)
        self.warnings.add(response["warnings"])
        return {}
