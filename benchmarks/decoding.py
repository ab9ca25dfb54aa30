"""Decoding cost relative to learning, and accuracy on raw data: python -m benchmarks.decoding"""

from itertools import cycle, islice
from pathlib import Path
from statistics import mean, median
from time import perf_counter
from typing import Annotated

import polars as pl
import typer

from benchmarks.measurement import measure_seconds
from benchmarks.request_bodies import BODY_ENCODERS
from streamforest.data import Encoder, Table, read_body, split_target
from streamforest.data.sources import read_source
from streamforest.streaming.stream import StreamingModel, warm_up

BLOCK_SIZE = 500
ADULT_TRAINING_ROWS = 32_561


def print_decoding_cost(blocks: list[Table], kind: str) -> None:
    """Formats alternate. As in the service, each block is decoded right after a learn call."""
    model, learn_seconds = StreamingModel(kind), []
    decode_seconds: dict[str, list[float]] = {name: [] for name in BODY_ENCODERS}
    encoders = BODY_ENCODERS.items()
    bodies = [(name, encode(block)) for block, (name, encode) in zip(blocks, cycle(encoders))]
    for name, body in bodies:
        start_time = perf_counter()
        batch = model.prepare_batch(*split_target(read_body(body), "class"))
        decoded_time = perf_counter()
        model.apply_batches([batch])
        decode_seconds[name].append(decoded_time - start_time)
        learn_seconds.append(perf_counter() - decoded_time)

    mean_learn = mean(learn_seconds[1:])  # each first sample includes import time
    print(f"Scoring and learning {BLOCK_SIZE} encoded CoverType rows, {kind}:", end=" ")
    print(f"{mean_learn * 1e3:.1f} ms\n")
    print("| format | decode and encode, ms | as a share of that |\n|---|---|---|")
    for name, seconds in decode_seconds.items():
        print(f"| {name} | {mean(seconds[1:]) * 1e3:.2f} | {mean(seconds[1:]) / mean_learn:.1%} |")
    print_encoding_cost(model.encoder, blocks[0].drop("class"))


def print_encoding_cost(encoder: Encoder, block: Table) -> None:
    query = {name: str(value) for name, value in block.row(0, named=True).items()}
    print()
    for description, rows in ((f"{BLOCK_SIZE} rows", block), ("one query", query)):
        seconds = [measure_seconds(encoder.encode, rows) for _ in range(1000)]
        print(f"Encoding {description}: {median(seconds) * 1e6:.0f} microseconds")


def compute_adult_accuracy(adult: Table, kind: str, seed: int) -> float:
    """Test accuracy after one pass over the unprocessed training rows."""
    model = StreamingModel(kind, seed=seed)
    for block in adult[:ADULT_TRAINING_ROWS].iter_slices(BLOCK_SIZE):
        model.learn(*split_target(block, "class"))
    features, labels, _ = split_target(adult[ADULT_TRAINING_ROWS:], "class")
    return mean(map(str.__eq__, model.predict(features).labels, labels, strict=True))


def main(
    data: Annotated[Path | None, typer.Option(help="A directory with adult.parquet.")] = None,
    blocks: Annotated[int, typer.Option(min=14, help="CoverType blocks to time.")] = 700,
    kind: str = "auto",
    seeds: Annotated[int, typer.Option(min=1, help="Runs on adult.")] = 3,
) -> None:
    adult = data and next(data.rglob("adult.parquet"), None)
    if data and not adult:
        raise typer.BadParameter(f"--data {data} does not contain adult.parquet.")
    warm_up()
    print_decoding_cost(list(islice(read_source("covertype", BLOCK_SIZE), blocks)), kind)
    if adult:
        table = pl.read_parquet(adult)
        scores = [compute_adult_accuracy(table, kind, seed) for seed in range(seeds)]
        print(f"\nadult's test rows: {mean(scores):.2%} ({min(scores):.2%} to {max(scores):.2%})")


if __name__ == "__main__":
    typer.run(main)
