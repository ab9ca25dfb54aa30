"""librdkafka's properties, from a file and the environment, since arguments are not secret."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from confluent_kafka import KafkaException

from streamforest.errors import InvalidInputError, UnavailableError

ENVIRONMENT_PREFIX = "STREAMFOREST_KAFKA_"
_PROPERTY_LINE = re.compile(r"([a-z][\w.]*)\s*=\s*(.*)")

# Level 3 logs errors, but not the warning that a producer ignores a consumer's property.
_COMMON_DEFAULTS = {"client.id": "streamforest", "log_level": "3"}
_CONSUMER_DEFAULTS = {
    "auto.offset.reset": "error",  # never skip events silently
    "fetch.wait.max.ms": "100",  # other requests queue behind a fetch
    "fetch.queue.backoff.ms": "50",  # the default second leaves the service idle
    "group.id": "streamforest",  # required, even if no group is joined
    "session.timeout.ms": "10000",
}
_REQUIRED_CONSUMER_PROPERTIES = {
    "enable.auto.commit": "false",
    "enable.partition.eof": "true",
    "group.protocol": "classic",
    "partition.assignment.strategy": "range",  # eager, so that `assign` can set the offsets
}
_PRODUCER_DEFAULTS = {
    "enable.idempotence": "true",
    "message.max.bytes": "100000000",  # the broker's limit applies
    "message.timeout.ms": "120000",
    "partitioner": "murmur2_random",  # as the Java client partitions keys
}


def load_properties(path: Path | None, brokers: str | None, group: str | None) -> dict[str, str]:
    """The arguments override the environment, which overrides the file."""
    properties = _read_properties(path) if path else {}
    for name, value in os.environ.items():
        if name.startswith(ENVIRONMENT_PREFIX) and value:
            properties[name.removeprefix(ENVIRONMENT_PREFIX).lower().replace("_", ".")] = value
    arguments = {"bootstrap.servers": brokers, "group.id": group}
    properties |= {name: value for name, value in arguments.items() if value}
    if not properties.get("bootstrap.servers"):
        raise InvalidInputError("Give --brokers, or the Kafka property bootstrap.servers.")
    if "@" in properties["bootstrap.servers"]:
        raise InvalidInputError(
            f"--brokers takes no credentials. Set {ENVIRONMENT_PREFIX}SASL_USERNAME and"
            f" {ENVIRONMENT_PREFIX}SASL_PASSWORD, or use --kafka-config."
        )
    for name, required in _REQUIRED_CONSUMER_PROPERTIES.items():
        if (value := properties.get(name, required)) != required:
            raise InvalidInputError(f"The Kafka property {name} must be {required}, got {value!r}.")
    return properties


def build_consumer_config(properties: Mapping[str, str]) -> dict[str, str]:
    return {**_COMMON_DEFAULTS, **_CONSUMER_DEFAULTS, **_REQUIRED_CONSUMER_PROPERTIES, **properties}


def build_producer_config(properties: Mapping[str, str]) -> dict[str, str]:
    return {**_COMMON_DEFAULTS, **_PRODUCER_DEFAULTS, **properties}


@contextmanager
def translate_kafka_errors(action: str) -> Iterator[None]:
    """`action` completes the sentence "Cannot ..."."""
    try:
        yield
    except KafkaException as error:
        raise UnavailableError(f"Cannot {action}: {error.args[0].str()}") from None


def _read_properties(path: Path) -> dict[str, str]:
    """An error never quotes a line, which may hold a password."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeError:
        raise InvalidInputError(f"--kafka-config {str(path)!r} is not UTF-8 text.") from None
    properties = {}
    for number, line in enumerate(map(str.strip, lines), 1):
        if match := _PROPERTY_LINE.fullmatch(line):
            properties[match[1]] = match[2]
        elif line and not line.startswith(("#", "!")):
            raise InvalidInputError(
                f"Line {number} of --kafka-config {str(path)!r} must be NAME=VALUE or a # comment."
            )
    return properties
