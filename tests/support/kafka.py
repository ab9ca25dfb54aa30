"""librdkafka's mock cluster, which speaks the Kafka protocol on loopback."""

import json
import uuid

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition


class MockKafka:
    """Its topics have four partitions, each of which retains about 5 MB."""

    def __init__(self):
        self._producer = Producer({"test.mock.num.brokers": 1, "log_level": 3})
        [broker] = self._producer.list_topics(timeout=30).brokers.values()
        self.brokers = f"{broker.host}:{broker.port}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._producer.close()

    def create_topic(self):
        name = f"topic-{uuid.uuid4().hex[:8]}"
        self._producer.list_topics(name, timeout=30)
        return name

    def produce_events(self, topic, events, partition=None):
        """Bytes and None are sent as they are. By default, events go round the partitions."""
        for index, event in enumerate(events):
            value = event if event is None or isinstance(event, bytes) else json.dumps(event)
            self._producer.produce(
                topic, value, partition=index % 4 if partition is None else partition
            )
        assert self._producer.flush(30) == 0

    def read_messages(self, topic):
        config = {"bootstrap.servers": self.brokers, "group.id": "test", "fetch.wait.max.ms": 10}
        messages, end_count = [], 0
        with Consumer(config | {"enable.partition.eof": True}) as consumer:
            consumer.assign([TopicPartition(topic, index, OFFSET_BEGINNING) for index in range(4)])
            while end_count < 4:
                message = consumer.poll(30)
                end_count += message.error() is not None
                messages += [] if message.error() else [message]
        return messages
