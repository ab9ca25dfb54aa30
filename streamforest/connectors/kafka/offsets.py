"""The service's offsets for the partitions of one topic."""

from collections.abc import Iterable, Mapping

from confluent_kafka import Message

from streamforest.client import Client
from streamforest.errors import ConflictError
from streamforest.schemas import OffsetRange, SourceType

type PartitionOffsets = dict[int, int]

_MAX_QUERY_LENGTH = 6000  # proxies allow URLs of 8 KB
_ENCODED_RANGE_LENGTH = 160  # of one partition in the query, without the topic's name


class TopicOffsets:
    """Each partition is the source `kafka:TOPIC:PARTITION`. Its fingerprint is the cluster's id."""

    def __init__(
        self, client: Client, topic: str, source_type: SourceType, cluster_id: str
    ) -> None:
        self.topic = topic
        self.stored: PartitionOffsets = {}  # as last read or written by this process
        self.max_partitions_per_write = _MAX_QUERY_LENGTH // (len(topic) + _ENCODED_RANGE_LENGTH)
        self._client, self._source_type, self._cluster_id = client, source_type, cluster_id
        self._prefix = f"kafka:{topic}:"

    def get_source_name(self, partition: int | None) -> str:
        return f"{self._prefix}{partition}"

    def fetch_offsets(self) -> PartitionOffsets:
        offsets = {}
        for source in self._client.sources():
            name, partition = source["name"], source["name"].removeprefix(self._prefix)
            if name.startswith(self._prefix) and partition.isdecimal():
                if source["type"] != self._source_type:
                    raise ConflictError(
                        f"The source {name!r} has the type {source['type']!r}, but these options"
                        f" need {self._source_type!r}. Use another model, or delete the source."
                    )
                if (cluster_id := source["fingerprint"]) not in (None, self._cluster_id):
                    raise ConflictError(
                        f"The source {name!r} has an offset in the Kafka cluster {cluster_id!r},"
                        f" not {self._cluster_id!r}. Correct --brokers, or delete the source."
                    )
                if source["offset"]:  # a check creates a source at 0, which may have expired
                    offsets[int(partition)] = source["offset"]
        return offsets

    def build_ranges(self, end_offsets: Mapping[int, int]) -> dict[str, OffsetRange]:
        """Omits the partitions whose offset stays the same."""
        ranges = {}
        for partition, end in end_offsets.items():
            name, start = self.get_source_name(partition), self.stored.get(partition, 0)
            if end > start:
                ranges[name] = OffsetRange(start=start, end=end)
                if partition not in self.stored:
                    ranges[name]["fingerprint"] = self._cluster_id
        return ranges

    def acknowledge_write(self, end_offsets: Mapping[int, int]) -> None:
        """Replaces `stored`, because another thread may be reading it."""
        self.stored = self.stored | {p: end for p, end in end_offsets.items() if end}

    def advance_offsets(self, end_offsets: Mapping[int, int]) -> None:
        """Move the offsets without writing rows."""
        if ranges := self.build_ranges(end_offsets):
            self._client.advance_sources(ranges, type=self._source_type)


def get_position(message: Message) -> tuple[int, int]:
    """Return the partition and the offset."""
    return message.partition() or 0, message.offset() or 0


def compute_end_offsets(messages: Iterable[Message]) -> PartitionOffsets:
    """An end-of-partition marker has the next offset, which also skips transaction records."""
    last_messages = {message.partition() or 0: message for message in messages}
    return {p: get_position(last)[1] + (last.error() is None) for p, last in last_messages.items()}


def has_reached(offsets: Mapping[int, int], required: Mapping[int, int]) -> bool:
    return all(offsets.get(partition, 0) >= offset for partition, offset in required.items())
