"""Set-up shared by the benchmarks."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from streamforest.cli.source_reader import SourceReader
from streamforest.streaming.prequential import evaluate
from streamforest.streaming.stream import StreamingModel
from tests.support.server import Server


def evaluate_source(
    model: StreamingModel, source: str, block_size: int, limit: int | None, delay: int = 0
) -> None:
    """Run test-then-train as `streamforest evaluate` does."""
    with SourceReader(source, block_size, limit) as reader:
        for _ in evaluate(model, reader.blocks, delay=delay):
            pass


@contextmanager
def start_temporary_server(*args: Any, **settings: Any) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as directory, Server(directory, *args, **settings) as server:
        yield server
