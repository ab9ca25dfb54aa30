import json
from itertools import count, islice
from pathlib import Path

import pytest

from streamforest import Client
from tests.support.commands import CommandProcess, make_events
from tests.support.kafka import MockKafka

LEARN_OPTIONS = ("--target", "y", "--column", "size=number")


@pytest.fixture
def run_consume(run_cli, client, kafka, topic):
    options = ("--brokers", kafka.brokers, "--topic", topic, "--model", client.model)
    options += ("--kind", "pdsrf", "--block", 50, "--stop-at-end", "--json")
    return lambda *extra_options: run_cli("consume", *options, *extra_options)


def get_offsets(client):
    return [source["offset"] for source in client.sources()]


def test_each_event_is_learned_once_across_runs_and_a_rollback(run_consume, client, kafka, topic):
    kafka.produce_events(topic, make_events(0, 200))
    assert run_consume(*LEARN_OPTIONS).json["rows"] == 200
    client.checkpoint("early")
    kafka.produce_events(topic, [*make_events(200, 330), None, {"n": 1, "size": 2}])
    result = run_consume(*LEARN_OPTIONS).json
    assert (result["rows"], result["rows_without_label"]) == (130, 1)
    assert run_consume(*LEARN_OPTIONS).json["rows"] == 0
    client.restore("early")
    assert run_consume(*LEARN_OPTIONS).json["rows"] == 130
    assert (client.stats()["rows_seen"], get_offsets(client)) == (330, [83] * 4)


def test_invalid_events_stop_the_consumer_or_are_rejected(run_consume, client, kafka, topic):
    invalid = [
        b"{broken",
        b"\xff",
        b"[1]",
        b'{"size": "big", "y": "a"}',
        b'{"size": [[1]], "y": "a"}',
    ]
    invalid.append(b'{"size": 1, "y": "B"}')
    events = [event for event in make_events(0, 400) if event["n"] < 100 or event["y"] == "a"]
    kafka.produce_events(topic, [*events[:200], *invalid, *events[200:]], partition=2)
    error = run_consume(*LEARN_OPTIONS).stderr
    assert f"partition 2 of the topic {topic!r}, at offset 200" in error
    assert client.stats()["rows_seen"] == 200
    dead_letter_topic = kafka.create_topic()
    sinks = ("--dead-letter-topic", dead_letter_topic, "--rejects", "rejects.ndjson")
    assert run_consume(*LEARN_OPTIONS, *sinks).json["rows_rejected"] == len(invalid)
    assert (client.stats()["rows_seen"], get_offsets(client)) == (250, [256])
    headers = {m.value(): dict(m.headers()) for m in kafka.read_messages(dead_letter_topic)}
    assert [int(headers[value]["streamforest.offset"]) for value in invalid] == [*range(200, 206)]
    assert b"'big'" in headers[invalid[3]]["streamforest.reason"]
    records = list(map(json.loads, Path("rejects.ndjson").read_text().splitlines()))
    assert sorted(record["offset"] for record in records) == [*range(200, 206)]


def test_misspelled_target_skips_nothing(run_consume, client, kafka, topic):
    kafka.produce_events(topic, make_events(0, 40))
    assert "The columns are" in run_consume("--target", "label", "--rejects", "rejects").stderr
    assert (get_offsets(client), Path("rejects").read_text()) == ([], "")


def test_misspelled_column_learns_nothing(run_consume, client, kafka, topic):
    kafka.produce_events(topic, make_events(0, 40))
    assert "--column names 'm'" in run_consume("--target", "y", "--column", "m=ignore").stderr
    assert (get_offsets(client), client.stats()["rows_seen"]) == ([], 0)


def test_labels_wait_for_their_predictions(run_consume, client, kafka, topic):
    events, labels_topic, output_topic = make_events(0, 3000), *(kafka.create_topic() for _ in "ab")
    labels = [{"n": event["n"], "y": event["y"]} for event in reversed(events)]
    kafka.produce_events(labels_topic, [*labels, {"n": -1, "y": "a"}])
    kafka.produce_events(topic, [*events, {"size": 1}])
    options = ("--labels-topic", labels_topic, "--output-topic", output_topic, "--id", "n")
    options += ("--target", "y", "--rejects", "rejects")
    result = run_consume(*options).json
    counts = [
        result[key] for key in ("rows_predicted", "labels", "labels_unmatched", "rows_rejected")
    ]
    assert counts == [3000, 3000, 1, 2]
    stats = client.stats()
    assert (stats["rows_seen"] + stats["deferred_ids"], stats["pending_ids"]) == (3000, 0)
    assert client.describe()["schema"].keys() == {"size"}
    assert run_consume(*options).json["rows_predicted"] == 0
    assert sorted(int(m.key()) for m in kafka.read_messages(output_topic)) == [*range(3000)]


def test_regression_model_and_its_challenger(run_consume, client, kafka, topic):
    labels_topic, output_topic = kafka.create_topic(), kafka.create_topic()
    options = ("--labels-topic", labels_topic, "--output-topic", output_topic, "--id", "n")
    options += ("--target", "y", "--task", "regression", "--rejects", "rejects")

    def consume_events(start, stop):
        events = make_events(start, stop)
        labels = [{"n": event["n"], "y": event["size"] * 1.5} for event in events]
        # One partition each, because labels that arrive out of order may be deferred.
        kafka.produce_events(topic, events, partition=0)
        labels[-1]["y"] = "large"
        kafka.produce_events(labels_topic, labels, partition=0)
        return run_consume(*options).json

    client.create("pdsrf", task="regression")
    with Client(model=f"{client.model}-next") as challenger:
        challenger.create("linear", shadow_of=client.model)
        for start, stop in [(0, 200), (200, 300)]:
            result = consume_events(start, stop)
            assert (result["labels"], result["rows_rejected"]) == (stop - start - 1, 1)
        sources = client.sources()
        assert (challenger.promote()["rows_seen"], client.sources()) == (298, sources)
        assert challenger.undo_promotion()["kind"] == "pdsrf"
    outputs = [json.loads(message.value()) for message in kafka.read_messages(output_topic)]
    outputs.sort(key=lambda output: output["id"])
    assert (outputs[0]["value"], outputs[0]["interval"]) == (None, [None, None])
    for output, event in zip(outputs[200:], make_events(200, 300), strict=True):
        assert output["interval"][0] <= output["value"] <= output["interval"][1]
        assert output["value"] == pytest.approx(event["size"] * 1.5, abs=1.5)


def test_predictions_match_the_service(run_consume, client, kafka, topic):
    events, output_topic = make_events(0, 100), kafka.create_topic()
    client.create("pdsrf")
    client.learn(events, "y")
    kafka.produce_events(topic, events, partition=1)
    assert run_consume("--output-topic", output_topic).json["rows_predicted"] == 100
    outputs = [json.loads(message.value()) for message in kafka.read_messages(output_topic)]
    outputs.sort(key=lambda output: output["offset"])
    expected = client.predict(events)
    assert [output["label"] for output in outputs] == expected["labels"]
    assert [list(o["probabilities"].values()) for o in outputs] == expected["probabilities"]
    assert "has the type 'predict'" in run_consume("--target", "y").stderr


def test_steady_labels_are_learned_before_their_block_is_full(client, kafka, topic):
    labels_topic, numbers = kafka.create_topic(), count()
    options = ("--brokers", kafka.brokers, "--topic", topic, "--labels-topic", labels_topic)
    options += ("--id", "n", "--target", "y", "--block", 10**6)
    client.create("pdsrf")

    def produce_and_check():
        for number in islice(numbers, 20):
            for name in (topic, labels_topic):
                kafka.produce_events(name, make_events(number, number + 1))
        return client.stats()["rows_seen"]

    with CommandProcess(client, "consume", *options) as consumer:
        consumer.wait_until(produce_and_check)
        assert consumer.stop()["labels_unmatched"] == 0


def test_paused_model_predicts_each_event_once(run_consume, client, kafka, topic):
    events, output_topic = make_events(0, 100), kafka.create_topic()
    client.create("pdsrf")
    client.learn(events, "y")
    client.update(paused=True)
    kafka.produce_events(topic, events)
    assert run_consume("--output-topic", output_topic, "--id", "n").json["rows_predicted"] == 100
    assert len(kafka.read_messages(output_topic)) == 100


def test_offsets_that_kafka_lacks_are_refused(run_consume, client, kafka, topic):
    kafka.produce_events(topic, make_events(0, 40))
    run_consume(*LEARN_OPTIONS)
    with MockKafka() as other:
        other.produce_events(topic, make_events(0, 80))
        assert "Correct --brokers" in run_consume(*LEARN_OPTIONS, "--brokers", other.brokers).stderr
    client.advance_sources({f"kafka:{topic}:0": {"start": 10, "end": 99}})
    assert "does not have the model's offset" in run_consume(*LEARN_OPTIONS).stderr
    assert client.stats()["rows_seen"] == 40


@pytest.mark.parametrize(
    ("properties", "message"),
    [
        ("sasl.password: hunter2", "Line 1"),
        ("sasl.pasword=hunter2", "sasl.pasword"),
        ("enable.auto.commit=true", "must be false"),
        ("security.protocol=ssl\nssl.ca.location=absent.pem\nssl.key.password=hunter2", "ssl.ca"),
    ],
)
def test_invalid_properties_are_reported_without_secrets(run_consume, client, properties, message):
    Path("kafka.properties").write_text(properties)
    result = run_consume("--target", "y", "--kafka-config", "kafka.properties")
    assert (result.exit_code, message in result.stderr) == (1, True), result.stderr
    assert "hunter2" not in result.stderr
    assert client.model not in [model["name"] for model in client.models()]


def test_environment_overrides_the_properties_file(run_consume, kafka, topic, monkeypatch):
    kafka.produce_events(topic, make_events(0, 8))
    Path("kafka.properties").write_text("# comment\r\nauto.offset.reset = earliest\r\n")
    monkeypatch.setenv("STREAMFOREST_KAFKA_AUTO_OFFSET_RESET", "latest")
    assert run_consume("--target", "y", "--kafka-config", "kafka.properties").json["rows"] == 0
