"""`consume` beside `replay` of the same rows as NDJSON: python -m benchmarks.service.consume"""

import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer
from confluent_kafka import Producer

from benchmarks.harness import start_temporary_server
from benchmarks.service.load import TARGET, load_covertype
from benchmarks.service.speed import measure_command_speed, print_ratio
from tests.support.kafka import MockKafka

TOPIC = "streamforest-benchmark"


def produce_lines(brokers: str, lines: list[bytes]) -> None:
    """One partition keeps the file's order. Compressed, the rows fit the mock's retention."""
    config = {"bootstrap.servers": brokers, "compression.type": "zstd", "linger.ms": 100}
    with Producer(config | {"queue.buffering.max.messages": 0}) as producer:
        for line in lines:
            producer.produce(TOPIC, line, partition=0)


def main(
    rows: Annotated[int, typer.Option(help="The mock cluster retains 100,000 at most.")] = 100_000,
    brokers: Annotated[
        str | None, typer.Option(help=f"A real cluster, on which {TOPIC} must be empty.")
    ] = None,
) -> None:
    print("| measure | streamforest | beside | figure | ratio |\n|---|---|---|---|---|")
    with ExitStack() as resources:
        path = Path(resources.enter_context(tempfile.TemporaryDirectory()), "rows.ndjson")
        load_covertype()[:rows].write_ndjson(path)
        brokers = brokers or resources.enter_context(MockKafka()).brokers
        produce_lines(brokers, path.read_bytes().splitlines())
        server = resources.enter_context(start_temporary_server())
        for kind in ("auto", "pdsrf"):
            options = [f"--url={server.url}", f"--target={TARGET}", f"--kind={kind}", "--seed=0"]
            topic = [f"--brokers={brokers}", f"--topic={TOPIC}", "--stop-at-end"]
            replayed = measure_command_speed("replay", str(path), *options, f"--model=file-{kind}")
            consumed = measure_command_speed("consume", *topic, *options, f"--model=kafka-{kind}")
            learned_count = server.http.get(f"/models/kafka-{kind}").json()["rows_seen"]
            if learned_count != rows:
                raise SystemExit(f"The topic held {learned_count:,} rows, not --rows {rows:,}.")
            print_ratio(f"consume, {kind}, rows/s", consumed, "replay of NDJSON", replayed)


if __name__ == "__main__":
    typer.run(main)
