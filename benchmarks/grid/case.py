"""One column of the grid: a shape's tables, in the form that each interface takes."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import orjson
import polars as pl
from scipy.sparse import csr_array

from benchmarks.grid.shapes import TARGET, TableShape
from benchmarks.harness import start_temporary_server
from benchmarks.request_bodies import BODY_ENCODERS
from streamforest import Client
from tests.support.server import Server

QUICK_VARIANTS = {"auto", "Arrow", "NDJSON", "replay", "evaluate"}
FLAT_FORMATS = {"CSV", "ARFF"}


class GridCase:
    """A quick case runs only `QUICK_VARIANTS`. `shared_server` replaces a server per part."""

    def __init__(
        self, shape: TableShape, is_quick: bool = False, shared_server: Server | None = None
    ) -> None:
        self.shape, self.is_quick, self.shared_server = shape, is_quick, shared_server
        self.history, self.batches = shape.generate_tables()
        self.is_sparse = shape.cell_type == "sparse"
        self.is_nested = shape.cell_type == "nested"

    def select_variants(self, names: Iterable[str]) -> list[str]:
        """Filter the names of kinds, formats or commands."""
        return [name for name in names if not self.is_quick or name in QUICK_VARIANTS]

    def to_records(self, table: pl.DataFrame) -> list[dict[str, Any]]:
        records = table.iter_rows(named=True)
        if self.is_sparse:
            return [{name: v for name, v in record.items() if v != 0} for record in records]
        return list(records)

    def to_client_rows(self, table: pl.DataFrame) -> Any:
        return self.to_records(table) if self.is_sparse else table

    def to_estimator_input(self, table: pl.DataFrame) -> tuple[Any, Any]:
        features, targets = table.drop(TARGET), table[TARGET].to_pandas()
        return csr_array(features.to_numpy()) if self.is_sparse else features.to_pandas(), targets

    def get_body_encoders(self) -> dict[str, Callable[[pl.DataFrame], bytes]]:
        """The formats that can represent this shape."""
        if self.is_sparse:
            return {
                "JSON records": lambda table: orjson.dumps(self.to_records(table)),
                "NDJSON": lambda table: b"\n".join(map(orjson.dumps, self.to_records(table))),
            }
        excluded = FLAT_FORMATS if self.is_nested else ()
        return {name: encode for name, encode in BODY_ENCODERS.items() if name not in excluded}

    @contextmanager
    def start_trained_server(self) -> Iterator[tuple[Server, Client]]:
        """The default model has learned the history, and has the checkpoint "history"."""
        shared = self.shared_server
        with (
            nullcontext(shared) if shared else start_temporary_server() as server,
            Client(server.url) as client,
        ):
            client.create(seed=0)
            client.learn(self.to_client_rows(self.history), TARGET)
            client.checkpoint("history")
            yield server, client
            client.delete()
