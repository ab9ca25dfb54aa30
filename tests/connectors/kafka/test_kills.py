"""Exact row counts, while real consumer and server processes are killed. Also runs on Ray."""

import pytest

from tests.support.commands import CommandProcess, make_events
from tests.support.server import Server


@pytest.fixture(scope="module")
def server(request, tmp_path_factory):
    """Replaces the shared server, which must not be killed."""
    if request.config.getoption("on_ray"):
        cluster = request.getfixturevalue("cluster")
        server = cluster.create_front_end(**cluster.create_storage())
    else:
        server = Server(tmp_path_factory.mktemp("server"))
    with server:
        yield server


def start_consumer(client, kafka, topic, *options):
    options += ("--target", "y", "--kind", "pdsrf", "--block", 20, "--flush-seconds", 0.2)
    return CommandProcess(client, "consume", "--brokers", kafka.brokers, "--topic", topic, *options)


def test_consumer_and_server_are_killed_in_turn(server, client, kafka, topic):
    kafka.produce_events(topic, make_events(0, 4000))
    with start_consumer(client, kafka, topic) as consumer:
        consumer.wait_for_rows(1)
    kafka.produce_events(topic, make_events(4000, 8000))
    with start_consumer(client, kafka, topic) as consumer:
        consumer.wait_for_rows(4001)
        server.kill()
        kafka.produce_events(topic, make_events(8000, 9000))
        server.start()
        assert consumer.wait_for_rows(9000) == 9000
        consumer.stop()
    assert [source["offset"] for source in client.sources()] == [2250] * 4
    assert client.stats()["rows_seen"] == 9000


def test_rebalance_pause_and_rollback(client, kafka, topic, monkeypatch):
    monkeypatch.setenv("STREAMFOREST_KAFKA_SESSION_TIMEOUT_MS", "3000")
    monkeypatch.setenv("STREAMFOREST_KAFKA_HEARTBEAT_INTERVAL_MS", "300")
    kafka.produce_events(topic, make_events(0, 200))
    with start_consumer(client, kafka, topic, "--group", topic) as first:
        first.wait_for_rows(200)
        client.checkpoint("early")
        with start_consumer(client, kafka, topic, "--group", topic) as second:
            row_count = 200

            def has_second_consumer_written():
                nonlocal row_count
                unlabeled = [{"n": 0}] * 4  # the consumer that reads one logs it
                kafka.produce_events(topic, [*make_events(row_count, row_count + 4), *unlabeled])
                row_count += 4
                return "Skipping events" in second.log

            second.wait_until(has_second_consumer_written)
        client.update(paused=True)
        kafka.produce_events(topic, make_events(row_count, row_count := row_count + 100))
        first.wait_until(lambda: "paused" in first.log)
        client.update(paused=False)
        assert first.wait_for_rows(row_count) == row_count
        client.restore("early")
        first.wait_for_rows(row_count)
        first.stop()
    assert client.stats()["rows_seen"] == row_count
