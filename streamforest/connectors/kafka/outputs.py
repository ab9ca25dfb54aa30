"""Where predictions and invalid events go. Both are durable before an offset moves past them."""

import threading
from collections.abc import Mapping
from typing import Any

from confluent_kafka import KafkaError, Message, Producer

from streamforest.connectors.kafka.config import build_producer_config, translate_kafka_errors
from streamforest.connectors.kafka.offsets import get_position
from streamforest.connectors.reject_file import RejectFile
from streamforest.errors import InvalidInputError, UnavailableError


class TopicWriter:
    """Thread-safe. After one failed delivery, every `flush_messages` raises."""

    def __init__(self, properties: Mapping[str, str], topic: str) -> None:
        self._topic = topic
        self._error: KafkaError | None = None
        self._lock = threading.Lock()
        with translate_kafka_errors("configure the Kafka producer"):
            config: dict[str, Any] = build_producer_config(properties)
            self._producer = Producer(config | {"on_delivery": self._record_delivery})

    def write_message(self, key: bytes | None, value: bytes | None, headers: Any = None) -> None:
        with self._lock, translate_kafka_errors(f"write to the topic {self._topic!r}"):
            try:
                self._producer.produce(self._topic, value, key, headers=headers)
            except BufferError:
                self._producer.flush()
                self._producer.produce(self._topic, value, key, headers=headers)

    def flush_messages(self) -> None:
        with self._lock, translate_kafka_errors(f"write to the topic {self._topic!r}"):
            self._producer.flush()
        if self._error is not None:
            raise UnavailableError(
                f"Cannot write to the topic {self._topic!r}: {self._error.str()}"
            )

    def close(self) -> None:
        self._producer.purge()  # what is not flushed belongs to events that will be read again
        self._producer.close()

    def _record_delivery(self, error: KafkaError | None, _: Message) -> None:
        if error is not None:
            self._error = error


class RejectSink:
    """Writes invalid events to a file, a dead-letter topic, or both."""

    def __init__(self, file: RejectFile | None, writer: TopicWriter | None) -> None:
        self._file, self._writer = file, writer

    def add_message(self, message: Message, source: str, error: InvalidInputError) -> None:
        _, offset = get_position(message)
        if self._file:
            text = (message.value() or b"").decode(errors="surrogateescape")
            self._file.add_event(text, error, source=source, offset=offset)
        if self._writer:
            fields = {"reason": error.detail, "source": source, "offset": str(offset)}
            headers = [(f"streamforest.{name}", value) for name, value in fields.items()]
            headers = [*(message.headers() or []), *headers]
            self._writer.write_message(message.key(), message.value(), headers)

    def flush_messages(self) -> None:
        if self._file:
            self._file.sync_records()
        if self._writer:
            self._writer.flush_messages()
