"""Request bodies: JSON where it represents the rows exactly, and otherwise Arrow."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol
from uuid import UUID

import orjson

from streamforest.errors import InvalidInputError
from streamforest.schemas import OffsetRange

if TYPE_CHECKING:
    from streamforest.data import Table

JSON, ARROW = "application/json", "application/vnd.apache.arrow.stream"

_BUILTIN_TYPES_ONLY = orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_DATACLASS
# Each per-row JSON field, and the query parameter that names its column in a file.
_QUERY_PARAMETERS = {"labels": "target", "weights": "weight", "ids": "id"}


class ArrayLike(Protocol):
    """A NumPy array, or a data frame or series."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __len__(self) -> int: ...


class ArrowStream(Protocol):
    """A table or column of any library that exports Arrow data."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


type RowsLike = Sequence[Mapping[str, Any] | Sequence[Any] | ArrayLike] | ArrayLike | ArrowStream
type ColumnLike = Sequence[Any] | ArrayLike
type Offsets = Mapping[str, OffsetRange]


class RequestBody(NamedTuple):
    content: bytes
    content_type: str
    query: Mapping[str, str | None] = {}


def encode_query(**options: object) -> RequestBody:
    """Return an empty body, with a query of the options that are not None."""
    return RequestBody(b"", "", {name: str(v) for name, v in options.items() if v is not None})


def add_query_option(body: RequestBody, name: str, value: int) -> RequestBody:
    """False and 0 are the service's defaults, and are omitted."""
    return body._replace(query={**body.query, name: str(value)}) if value else body


def add_level(body: RequestBody, level: float | None) -> RequestBody:
    return body if level is None else body._replace(query={**body.query, "level": str(level)})


def add_offsets(body: RequestBody, offsets: Offsets | None) -> RequestBody:
    if not offsets:
        return body
    encoded = encode_json_body(offsets).content.decode()
    return body._replace(query={**body.query, "offsets": encoded})


def encode_json_body(fields: Mapping[str, Any], null_fields: Sequence[str] = ()) -> RequestBody:
    """Omit the fields that are None, and send each of `null_fields` as null."""
    fields = {name: value for name, value in fields.items() if value is not None}
    fields |= dict.fromkeys(null_fields)
    with suppress(TypeError):
        # orjson is ten times faster, but it writes infinity as null, which means missing.
        if b"null" not in (content := orjson.dumps(fields, _to_builtin, _BUILTIN_TYPES_ONLY)):
            return RequestBody(content, JSON)
    return RequestBody(json.dumps(fields, allow_nan=False, default=_to_builtin).encode(), JSON)


def encode_arrow_body(table: Table, query: Mapping[str, str | None]) -> RequestBody:
    import polars as pl

    # In newer layouts, a slice of a string column carries the whole column's buffers.
    buffer = table.write_ipc_stream(None, compat_level=pl.CompatLevel.oldest())
    return RequestBody(buffer.getvalue(), ARROW, query)


def encode_rows_body(
    rows: RowsLike, columns: Sequence[str] | None, **per_row: ColumnLike | str | None
) -> RequestBody:
    """Each of `per_row` is one value for each row, the name of a column, or None."""
    if isinstance(rows, list | tuple) and not any(isinstance(v, str) for v in per_row.values()):
        with suppress(TypeError, ValueError):
            return encode_json_body({"rows": rows, "columns": columns, **per_row})

    from streamforest.data.conversion import table_from_columns, table_from_rows

    table = table_from_rows(rows, columns)
    query = {}
    for field, values in per_row.items():
        if values is not None and not isinstance(values, str):
            if len(values) != len(table):
                raise InvalidInputError(f"There are {len(table)} rows but {len(values)} {field}.")
            name = f"streamforest:{field}"
            table, values = table.hstack(table_from_columns([_to_builtin(values)], [name])), name
        query[_QUERY_PARAMETERS[field]] = values
    return encode_arrow_body(table, query)


def _to_builtin(value: Any) -> Any:
    """Convert UUIDs and NumPy, pandas, Polars and PyArrow values to built-in types."""
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, Sequence):
        return list(value)
    for method in ("tolist", "to_list", "to_pylist", "as_py"):
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"A {type(value).__name__} is not JSON serializable.")
