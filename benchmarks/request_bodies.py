"""Encoders from a table to a request body, for each supported format."""

import io
from collections.abc import Callable

import orjson
import polars as pl


def _make_encoder(write: Callable[..., object]) -> Callable[[pl.DataFrame], bytes]:
    def encode(table: pl.DataFrame) -> bytes:
        write(table, buffer := io.BytesIO())
        return buffer.getvalue()

    return encode


def _encode_arff(table: pl.DataFrame) -> bytes:
    attributes = "".join(
        f"@attribute {name} {'numeric' if dtype.is_numeric() else 'string'}\n"
        for name, dtype in table.schema.items()
    )
    rows = table.write_csv(include_header=False, null_value="?", quote_style="non_numeric")
    return f"@relation table\n{attributes}@data\n{rows}".encode()


BODY_ENCODERS: dict[str, Callable[[pl.DataFrame], bytes]] = {
    "Arrow": _make_encoder(pl.DataFrame.write_ipc_stream),
    "Parquet": _make_encoder(pl.DataFrame.write_parquet),
    "CSV": _make_encoder(pl.DataFrame.write_csv),
    "JSON lists": lambda table: orjson.dumps({"columns": table.columns, "rows": table.rows()}),
    "JSON records": _make_encoder(pl.DataFrame.write_json),
    "NDJSON": _make_encoder(pl.DataFrame.write_ndjson),
    "ARFF": _encode_arff,
}
