import pytest

from tests.cli.conftest import client, run_cli  # noqa: F401
from tests.support.kafka import MockKafka


@pytest.fixture(scope="module")
def kafka():
    with MockKafka() as cluster:
        yield cluster


@pytest.fixture
def topic(kafka):
    return kafka.create_topic()
