"""Builds and runs the pipelines of `streamforest consume`."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any

from streamforest.client import Client
from streamforest.connectors.kafka.batch_writer import BatchWriter
from streamforest.connectors.kafka.config import translate_kafka_errors
from streamforest.connectors.kafka.offsets import TopicOffsets
from streamforest.connectors.kafka.operations import (
    LabelOperation,
    LearnOperation,
    Operation,
    PredictOperation,
)
from streamforest.connectors.kafka.outputs import RejectSink, TopicWriter
from streamforest.connectors.kafka.pipeline import LabelBarrier, TopicPipeline
from streamforest.connectors.kafka.topic_reader import TopicReader
from streamforest.connectors.reject_file import RejectFile


@dataclass(frozen=True, kw_only=True)
class ConsumerOptions:
    """With `output_topic` or `labels_topic`, the events in `topic` are predicted, not learned."""

    properties: Mapping[str, str] = field(repr=False)  # may hold secrets
    topic: str | None
    output_topic: str | None
    labels_topic: str | None
    dead_letter_topic: str | None
    target: str | None
    id_column: str | None
    weight: str | None
    declared_columns: Sequence[str]
    block_size: int
    flush_seconds: float
    stop_at_end: bool


class KafkaConnector:
    """Connects on construction, so that wrong Kafka settings fail before a model is created."""

    def __init__(
        self, client: Client, options: ConsumerOptions, rejects: RejectFile | None
    ) -> None:
        self._client, self._options = client, options
        self._pipelines: list[TopicPipeline] = []
        with ExitStack() as self._resources:
            dead_letters = self._open_writer(options.dead_letter_topic)
            self._sink = RejectSink(rejects, dead_letters) if rejects or dead_letters else None
            if options.topic:
                self._add_pipeline(options.topic, self._build_event_operation(), options.properties)
            if options.labels_topic:
                self._add_label_pipeline(options.labels_topic)
            self._resources = self._resources.pop_all()

    def consume_topics(self, should_stop: Callable[[], bool]) -> dict[str, Any]:
        """Return this run's totals. Events that were read but not written remain in Kafka."""
        with translate_kafka_errors("consume from Kafka"):
            while not (should_stop() or self._is_finished()):
                for pipeline in self._pipelines:
                    pipeline.run_step()
            for pipeline in self._pipelines:
                pipeline.finish_write()
                pipeline.reader.commit_offsets(pipeline.writer.offsets.stored)
        return self._build_result()

    def close(self) -> None:
        self._resources.close()

    def _is_finished(self) -> bool:
        if not (self._options.stop_at_end and all(p.is_drained for p in self._pipelines)):
            return False
        for pipeline in self._pipelines:
            pipeline.finish_write()  # a conflict makes it read again
        return all(pipeline.is_drained for pipeline in self._pipelines)

    def _open_writer(self, topic: str | None) -> TopicWriter | None:
        if not topic:
            return None
        return self._resources.enter_context(closing(TopicWriter(self._options.properties, topic)))

    def _build_event_operation(self) -> Operation:
        options = self._options
        if options.output_topic or options.labels_topic:
            return PredictOperation(
                client=self._client,
                target=None,
                id_column=options.id_column,
                declared_columns=options.declared_columns,
                label_column=options.target,
                writer=self._open_writer(options.output_topic),
            )
        return LearnOperation(
            client=self._client,
            target=options.target,
            declared_columns=options.declared_columns,
            weight=options.weight,
            block_size=options.block_size,
        )

    def _add_label_pipeline(self, topic: str) -> None:
        options, properties = self._options, dict(self._options.properties)
        if "group.id" in properties:  # in one group, each topic's rebalance would stop the other
            properties["group.id"] += ".labels"
        operation = LabelOperation(
            client=self._client, target=options.target, id_column=options.id_column
        )
        labels = self._add_pipeline(topic, operation, properties)
        if options.topic:
            labels.barrier = LabelBarrier(self._pipelines[0], labels.reader)

    def _add_pipeline(
        self, topic: str, operation: Operation, properties: Mapping[str, str]
    ) -> TopicPipeline:
        options = self._options
        reader = TopicReader(properties, topic, options.block_size, options.flush_seconds)
        self._resources.callback(reader.close)
        cluster_id = reader.connect_brokers(properties["bootstrap.servers"], options.stop_at_end)
        offsets = TopicOffsets(self._client, topic, operation.source_type, cluster_id)
        writer = BatchWriter(operation, offsets, options.block_size, self._sink)
        pipeline = TopicPipeline(reader, writer, options.stop_at_end)
        self._resources.callback(pipeline.close)
        self._pipelines.append(pipeline)
        return pipeline

    def _build_result(self) -> dict[str, Any]:
        writers = [pipeline.writer for pipeline in self._pipelines]
        operations = [writer.operation for writer in writers]
        start_times = filter(None, (pipeline.first_batch_time for pipeline in self._pipelines))
        end_time = time.perf_counter()
        seconds = end_time - min(start_times, default=end_time)
        counts = {}
        for operation in operations:
            if isinstance(operation, LabelOperation):
                counts["labels"] = operation.row_count
                counts["labels_unmatched"] = operation.unmatched_count
            else:
                name = "rows" if isinstance(operation, LearnOperation) else "rows_predicted"
                counts[name] = operation.row_count
        return {
            **counts,
            "rows_without_label": sum(writer.unlabeled_count for writer in writers),
            "rows_rejected": sum(writer.rejected_count for writer in writers),
            "seconds": seconds,
            "rows_per_second": operations[0].row_count / seconds if seconds else 0,
            "model": self._client.model,
            "warnings": [item for each in operations for item in each.warnings.to_list()],
        }
