"""Reads one topic in batches, from the offsets that the service stores."""

import logging
import math
import time
from collections.abc import Mapping
from contextlib import suppress

from confluent_kafka import (
    OFFSET_BEGINNING,
    OFFSET_END,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)

from streamforest.connectors.delivery import MAX_BATCH_BLOCKS, MAX_BATCH_BYTES
from streamforest.connectors.kafka.config import build_consumer_config, translate_kafka_errors
from streamforest.connectors.kafka.offsets import PartitionOffsets, get_position
from streamforest.errors import ConflictError, NotFoundError, UnavailableError

CONNECT_SECONDS = 10.0
POLL_SECONDS = 0.05
_REQUEST_SECONDS = 2.0
_MAX_POLL_MESSAGES = 100_000
# librdkafka recovers from these. After others, such as a corrupt batch, it may skip events.
_TRANSIENT_ERRORS = {
    KafkaError._ALL_BROKERS_DOWN,
    KafkaError._MAX_POLL_EXCEEDED,
    KafkaError._RESOLVE,
    KafkaError._TIMED_OUT,
    KafkaError._TRANSPORT,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
}

logger = logging.getLogger("streamforest.connectors")


class TopicReader:
    """Reads every partition or, if the properties have a `group.id`, those that the group assigns.

    After `needs_seek` becomes True, it returns no message until `seek_offsets` is called.
    """

    def __init__(
        self, properties: Mapping[str, str], topic: str, block_size: int, flush_seconds: float
    ) -> None:
        self.topic = topic
        self.needs_seek = True
        self.messages: list[Message] = []  # with end-of-partition markers
        self._block_size, self._timeout = block_size, flush_seconds / 2
        self._is_group_member = "group.id" in properties
        starts_at_end = properties.get("auto.offset.reset") in ("latest", "largest", "end")
        self._initial_offset = OFFSET_END if starts_at_end else OFFSET_BEGINNING
        self._partitions: list[int] = []  # of the topic
        self._assigned: list[int] | None = None
        self._start_offsets: Mapping[int, int] = {}
        self._committed: PartitionOffsets = {}
        self._exhausted: set[int] = set()
        self._deadline = math.inf
        with translate_kafka_errors("configure the Kafka consumer"):
            self._consumer = Consumer(build_consumer_config(properties))

    def connect_brokers(self, brokers: str, require_topic: bool) -> str:
        """Return the cluster's id."""
        with translate_kafka_errors(f"reach the Kafka brokers {brokers!r}"):
            cluster_id = self._fetch_metadata(CONNECT_SECONDS)
            if not self._partitions:
                if require_topic:
                    raise NotFoundError(f"The topic {self.topic!r} does not exist.")
                logger.info("Waiting for the topic %r, which does not exist...", self.topic)
            if self._is_group_member:
                self._consumer.subscribe([self.topic], self._handle_assign, self._handle_revoke)
        return cluster_id

    def refresh_partitions(self) -> None:
        with suppress(KafkaException):  # librdkafka logs an outage, and reconnects
            self._fetch_metadata(_REQUEST_SECONDS)

    def fetch_end_offsets(self) -> PartitionOffsets | None:
        """Return the end of every partition of the topic, or None during an outage."""
        with suppress(KafkaException):
            self._fetch_metadata(_REQUEST_SECONDS)
            ends = [TopicPartition(self.topic, index, OFFSET_END) for index in self._partitions]
            ends = ends and self._consumer.offsets_for_times(ends, _REQUEST_SECONDS)
            if not any(end.error for end in ends):
                return {end.partition: end.offset for end in ends}
        return None

    @property
    def assigned_partitions(self) -> list[int]:
        return self._assigned or []

    @property
    def is_exhausted(self) -> bool:
        """Whether each assigned partition has been read to its end since the last seek."""
        is_assigned = self._assigned is not None and not self.needs_seek
        return is_assigned and self._exhausted.issuperset(self.assigned_partitions)

    @property
    def is_batch_due(self) -> bool:
        return len(self.messages) >= self._block_size or time.monotonic() >= self._deadline

    def seek_offsets(self, offsets: Mapping[int, int]) -> None:
        """Discard what was read, and continue at `offsets`."""
        self.messages, self._deadline, self._exhausted = [], math.inf, set()
        self._start_offsets, self.needs_seek = offsets, False
        # Unlike `seek`, `assign` also works before a partition's first fetch.
        if self._assigned:
            self._consumer.assign(
                [
                    TopicPartition(self.topic, index, offsets.get(index, self._initial_offset))
                    for index in self._assigned
                ]
            )

    def poll_messages(self) -> None:
        """Read more messages, unless a block is already waiting."""
        if len(self.messages) >= self._block_size:
            return
        count = min(MAX_BATCH_BLOCKS * self._block_size, _MAX_POLL_MESSAGES)
        messages = self._consumer.consume(count, POLL_SECONDS)
        if self.needs_seek:  # a rebalance happened during the call
            return
        self.messages += [m for m in messages if m.error() is None or self._check_marker(m)]
        if self.messages:
            self._deadline = min(self._deadline, time.monotonic() + self._timeout)

    def take_batch(self, max_partitions: int) -> list[Message]:
        """Remove the first messages: whole blocks, if there are any, within the size limits."""
        count, byte_count, partitions = 0, 0, set()
        for message in self.messages:
            partitions.add(message.partition())
            is_full = byte_count >= MAX_BATCH_BYTES and count >= self._block_size
            if is_full or len(partitions) > max_partitions:
                break
            count, byte_count = count + 1, byte_count + len(message)
        if count > self._block_size:
            count -= count % self._block_size
        batch, self.messages = self.messages[:count], self.messages[count:]
        if not self.messages:
            self._deadline = math.inf
        return batch

    def commit_offsets(self, offsets: Mapping[int, int]) -> None:
        """Copy the service's offsets to the group, only for tools that monitor its lag."""
        assigned = {index: offsets[index] for index in self.assigned_partitions if index in offsets}
        if self._is_group_member and assigned and assigned != self._committed:
            self._committed = assigned
            with suppress(KafkaException):
                partitions = [TopicPartition(self.topic, *item) for item in assigned.items()]
                self._consumer.commit(offsets=partitions, asynchronous=True)

    def close(self) -> None:
        self._consumer.close()

    def _fetch_metadata(self, timeout: float) -> str:
        metadata = self._consumer.list_topics(self.topic, timeout)
        topic = metadata.topics[self.topic]
        if topic.error and topic.error.code() not in (
            KafkaError.UNKNOWN_TOPIC_OR_PART,
            KafkaError.LEADER_NOT_AVAILABLE,
        ):
            raise UnavailableError(f"Cannot read the topic {self.topic!r}: {topic.error.str()}")
        self._partitions = sorted({*self._partitions, *topic.partitions})
        if not self._is_group_member and self._assigned != self._partitions:
            self._assigned, self.needs_seek = self._partitions, True
        return str(metadata.cluster_id)

    def _handle_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._assigned, self.needs_seek = [item.partition for item in partitions], True
        # The group's own offsets must not apply, even until the seek.
        consumer.assign([TopicPartition(self.topic, i, OFFSET_BEGINNING) for i in self._assigned])

    def _handle_revoke(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._assigned, self.needs_seek = None, True

    def _check_marker(self, message: Message) -> bool:
        """Return True for an end-of-partition marker. Log or raise any other error."""
        error, (partition, offset) = message.error(), get_position(message)
        assert error is not None
        if error.code() in _TRANSIENT_ERRORS and not error.fatal():
            logger.info("Kafka: %s", error.str())
            return False
        is_end = error.code() == KafkaError._PARTITION_EOF
        if is_end and offset >= self._start_offsets.get(partition, 0):
            self._exhausted.add(partition)
            return True
        if is_end or error.code() == KafkaError._AUTO_OFFSET_RESET:
            raise ConflictError(
                f"Partition {partition} of {self.topic!r} does not have the model's offset: the"
                " events have expired, or the topic was recreated. To continue at its first event,"
                f" delete the source 'kafka:{self.topic}:{partition}'."
            )
        raise UnavailableError(f"Cannot read the topic {self.topic!r}: {error.str()}")
