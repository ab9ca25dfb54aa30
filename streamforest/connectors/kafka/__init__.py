"""Kafka, through confluent-kafka. The service, not the consumer group, stores the offsets."""
