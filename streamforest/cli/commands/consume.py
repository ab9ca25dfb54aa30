"""`streamforest consume`."""

from contextlib import ExitStack, closing
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from streamforest.cli import options
from streamforest.cli.output import create_client, print_rejects, print_result, print_warnings
from streamforest.cli.signals import defer_stop_signals
from streamforest.errors import InvalidInputError

_kafka_option = partial(Option, rich_help_panel="Kafka")
_topic_option = partial(_kafka_option, metavar="NAME")


def consume_topics(
    brokers: Annotated[
        str | None, _kafka_option(metavar="HOSTS", help="Bootstrap servers: HOST:PORT,HOST:PORT.")
    ] = None,
    topic: Annotated[str | None, _topic_option(help="The events, each a JSON object.")] = None,
    output_topic: Annotated[
        str | None, _topic_option(help="Predict the events, and write the predictions here.")
    ] = None,
    labels_topic: Annotated[
        str | None, _topic_option(help="Predict the events, and learn their late labels from here.")
    ] = None,
    dead_letter_topic: Annotated[
        str | None, _topic_option(help="Copy invalid events here, and continue.")
    ] = None,
    group: Annotated[
        str | None, _topic_option(help="Share the partitions with this consumer group.")
    ] = None,
    kafka_config: Annotated[
        Path | None,
        _kafka_option(
            metavar="FILE",
            help="librdkafka properties, as for TLS and SASL. STREAMFOREST_KAFKA_* overrides them.",
        ),
    ] = None,
    stop_at_end: Annotated[
        bool, _kafka_option("--stop-at-end", help="Exit at the end of every partition.")
    ] = False,
    target: Annotated[str | None, Option(metavar="COLUMN", help="The label field.")] = None,
    id_column: Annotated[
        str | None, Option("--id", metavar="COLUMN", help="The field that joins events and labels.")
    ] = None,
    weight: options.Weight = None,
    url: options.Url = options.DEFAULT_URL,
    model: options.ModelName = "default",
    kind: options.Kind = None,
    task: options.TaskOption = None,
    params: options.Params = None,
    columns: options.Columns = None,
    columns_file: options.ColumnsFile = None,
    seed: options.ModelSeed = None,
    block: options.Block = 500,
    flush_seconds: options.FlushSeconds = 1,
    rejects_path: options.Rejects = None,
    as_json: options.AsJson = False,
) -> None:
    """Learn from a Kafka topic exactly once, or predict from one topic into another."""
    is_predicting = bool(output_topic or labels_topic)
    topics = [name for name in (topic, output_topic, labels_topic, dead_letter_topic) if name]
    for is_invalid, message in [
        (not topic and (output_topic or not labels_topic), "--topic is required."),
        (len(set(topics)) < len(topics), f"The topics must differ, got {', '.join(topics)}."),
        (not (target or output_topic), "--target is required, unless --output-topic is given."),
        (labels_topic and not (target and id_column), "--labels-topic needs --id and --target."),
        (id_column and not is_predicting, "--id needs --output-topic or --labels-topic."),
        (weight and is_predicting, "--weight excludes --output-topic and --labels-topic."),
    ]:
        if is_invalid:
            raise BadParameter(message)
    if find_spec("confluent_kafka") is None:
        raise InvalidInputError(
            "consume needs the extra `kafka`: pip install 'streamforest[kafka]'"
        )

    from streamforest.connectors.kafka.config import load_properties
    from streamforest.connectors.kafka.consumer import ConsumerOptions, KafkaConnector
    from streamforest.connectors.model_setup import configure_model
    from streamforest.connectors.reject_file import RejectFile

    consumer_options = ConsumerOptions(
        properties=load_properties(kafka_config, brokers, group),
        topic=topic,
        output_topic=output_topic,
        labels_topic=labels_topic,
        dead_letter_topic=dead_letter_topic,
        target=target,
        id_column=id_column,
        weight=weight,
        declared_columns=list(options.parse_pairs(columns)),
        block_size=block,
        flush_seconds=flush_seconds,
        stop_at_end=stop_at_end,
    )
    types = options.parse_column_types(columns, columns_file)
    config = options.build_model_config(kind, params, types, seed, task)
    with ExitStack() as resources:
        client, rejects = resources.enter_context(create_client(url, model)), None
        if rejects_path:
            rejects = RejectFile(options.resolve_output_path(rejects_path, kafka_config))
            resources.enter_context(closing(rejects))
        connector = resources.enter_context(
            closing(KafkaConnector(client, consumer_options, rejects))
        )
        client.ready()
        if config or id_column or not is_predicting:  # otherwise a new model could never learn
            configure_model(client, **config)
        result = connector.consume_topics(resources.enter_context(defer_stop_signals()))
        print_result(result, as_json)
        print_warnings(result["warnings"])
        print_rejects(result["rows_rejected"], rejects_path, dead_letter_topic)
