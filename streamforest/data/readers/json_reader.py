"""Reads JSON and NDJSON in short parser calls, because a parser holds the GIL.

msgspec splits a document into parts without parsing them. pydantic's parser then parses each part:
it accepts the NaN that Python and pandas write, keeps long integers, and locates syntax errors.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec
from pydantic_core import from_json

from streamforest.data.column_names import resolve_names
from streamforest.data.conversion import table_from_arrays, table_from_rows
from streamforest.data.limits import CHUNK_CELLS
from streamforest.data.readers.line_buffer import LineBuffer
from streamforest.data.table import Table
from streamforest.errors import InvalidInputError, offset_error_rows

type RawJson = msgspec.Raw | bytes | str

_BYTES_PER_PARSE = 2**18
_MAX_SPLIT_DEPTH = 4  # the nesting depth of a tensor's data in an inference request
_MAX_CHUNK_ROWS = 2000
_MAX_STRUCT_FIELDS = 250  # msgspec searches linearly for keys that are out of order

_PARSE_ERRORS = (msgspec.MsgspecError, ValueError, RecursionError)
_FLAT_LIST_START = re.compile(rb"\[\s*[^\s\[{]")
_ENVELOPE_KEYS = {"rows", "data", "columns", "index", "labels"}
_CONTAINER_START = re.compile(rb"\s*[\[{]")
_RAW_CONTAINER = list[msgspec.Raw] | dict[str, msgspec.Raw]
_ENVELOPE_FIELD = _RAW_CONTAINER | bool | int | float | str | None
_CONTAINER_DECODER = msgspec.json.Decoder(_RAW_CONTAINER)
_ENVELOPE_DECODER = msgspec.json.Decoder(list[msgspec.Raw] | dict[str, _ENVELOPE_FIELD])


def read_json(lines: LineBuffer) -> Iterator[Table]:
    """Read NDJSON if the first line is a complete record, and otherwise a single document."""
    first_line = next(line for line in lines.peek_chunk() if not line.isspace())
    if (first_record := try_parse_record(first_line)) is None:
        yield from _read_document(parse_envelope("".join(lines)))
    while chunk := lines.read_chunk():
        table = try_parse_uniform([line for line in chunk if not line.isspace()], first_record)
        if table is None:
            numbered = enumerate(chunk, lines.n_lines_read - len(chunk) + 1)
            records = [parse_json(line.rstrip(), n) for n, line in numbered if not line.isspace()]
            table = table_from_rows(records)
        yield table


def read_json_rows(rows: Sequence[RawJson], columns: Sequence[str] | None) -> Iterator[Table]:
    """Parse records, or arrays with the names `columns`, into tables of bounded size."""
    if not rows:
        yield table_from_rows([], columns)
        return
    first_row = parse_json(rows[0])
    width = len(first_row) if isinstance(first_row, list | dict) else 1
    chunk_size = min(_MAX_CHUNK_ROWS, CHUNK_CELLS // max(1, width)) or 1
    for start in range(0, len(rows), chunk_size):
        chunk = rows[start : start + chunk_size]
        if (table := try_parse_uniform(chunk, first_row, columns)) is None:
            with offset_error_rows(start - 1):  # every chunk is validated against the first row
                table = table_from_rows([first_row, *map(parse_json, chunk)], columns)[1:]
        yield table


def parse_json(text: RawJson, first_line: int = 1) -> Any:
    if len(text) > _BYTES_PER_PARSE:
        with suppress(*_PARSE_ERRORS):
            return _parse_incrementally(_to_bytes(text), _MAX_SPLIT_DEPTH)
    try:
        return from_json(_to_bytes(text))
    except ValueError as error:
        location = f" that starts on line {first_line}" if first_line > 1 else ""
        raise InvalidInputError(f"The JSON{location} is not valid: {error}.") from None


def parse_envelope(text: bytes | str) -> Any:
    """Parse a list of rows, or an object that contains one, but leave the rows as `RawJson`."""
    try:
        document = _parse_shallow(text, _ENVELOPE_DECODER)
    except _PARSE_ERRORS:
        parse_json(text)  # raises a more precise error for invalid syntax
        raise InvalidInputError("The JSON must be a list or an object.") from None
    if isinstance(document, list):
        return document
    if (rows := _get_rows(document)) is None:
        return parse_json(text)
    for key, value in document.items():
        if isinstance(value, list) and value is not rows:
            document[key] = parse_json(b"[%b]" % b",".join(value))
    return document


def _get_rows(document: dict[str, Any]) -> list[Any] | None:
    rows = document.get("rows", document.get("data"))
    if not isinstance(rows, list):
        return None
    # In a record, a field with one of these names can hold a list of tags.
    if not rows:
        return rows if document.keys() <= _ENVELOPE_KEYS else None
    return rows if isinstance(rows[0], msgspec.Raw) and _CONTAINER_START.match(rows[0]) else None


def try_parse_record(line: str) -> dict[str, Any] | None:
    with suppress(InvalidInputError):
        if line.lstrip().startswith("{") and _get_rows(record := parse_envelope(line)) is None:
            return dict(record)
    return None


def _read_document(document: Any) -> Iterator[Table]:
    """Accepts a list of rows, one record, or an object with "rows" or "data" and any "columns"."""
    if isinstance(document, list):
        return read_json_rows(document, None)
    if (rows := _get_rows(document)) is None:
        return iter([table_from_rows([document])])
    if not isinstance(columns := document.get("columns"), list | None):
        raise InvalidInputError('"columns" must be a list of names.')
    if document.get("labels") is not None:
        raise InvalidInputError(
            'JSON with "labels" is a request, not a table. Post it as application/json with no'
            " `target`, or put each label in its row."
        )
    return read_json_rows(rows, columns)


def try_parse_uniform(
    rows: Sequence[RawJson], first_row: Any, columns: Sequence[str] | None = None
) -> Table | None:
    """Fast path. Returns None if a row has a key that `first_row` lacks, or an unexpected type."""
    if isinstance(first_row, dict) and 0 < len(first_row) <= _MAX_STRUCT_FIELDS:
        keys, values = tuple(first_row), list(first_row.values())
    elif isinstance(first_row, list) and first_row:
        keys, values = None, first_row
    else:
        return None
    names = resolve_names(keys or columns, len(values))
    with suppress(*_PARSE_ERRORS):
        parse_row = _build_row_parser(keys, tuple(isinstance(value, bool) for value in values))
        return table_from_arrays([parse_row(row) for row in rows], names, prevalidated=True)
    return None


@lru_cache(16)
def _build_row_parser(
    keys: tuple[str, ...] | None, boolean_mask: tuple[bool, ...]
) -> Callable[[RawJson], tuple[Any, ...]]:
    """A typed msgspec decoder validates while it parses, and builds no dict for a record."""
    types = [bool | None if is_boolean else int | float | str | None for is_boolean in boolean_mask]
    if keys is None:
        return msgspec.json.Decoder(tuple[*types]).decode  # type: ignore[valid-type]
    fields = [
        (f"field{index}", field_type, msgspec.field(default=None, name=key))
        for index, (key, field_type) in enumerate(zip(keys, types, strict=True))
    ]
    row_type = msgspec.defstruct("Row", fields, forbid_unknown_fields=True)
    decode = msgspec.json.Decoder(row_type).decode
    return lambda row: msgspec.structs.astuple(decode(row))


def _parse_shallow(text: bytes | str, decoder: msgspec.json.Decoder[Any]) -> Any:
    with suppress(*_PARSE_ERRORS):
        return decoder.decode(text)
    # msgspec rejects NaN and Infinity, so they are masked by numbers of the same length.
    # The raw parts are views of `buffer`, so restoring it unmasks them.
    content = _to_bytes(text)
    buffer = bytearray(content.replace(b"NaN", b"0.0").replace(b"Infinity", b"0.000000"))
    parts = decoder.decode(buffer)
    buffer[:] = content
    return parts


def _parse_incrementally(text: bytes, max_depth: int) -> Any:
    if len(text) <= _BYTES_PER_PARSE or not max_depth:
        return from_json(text)
    if _FLAT_LIST_START.match(text):
        return _parse_flat_list(text)
    parts = _parse_shallow(text, _CONTAINER_DECODER)
    if isinstance(parts, list):
        return [_parse_incrementally(bytes(part), max_depth - 1) for part in parts]
    if any("0.0" in key for key in parts):  # keys are copies, so this one may still be masked
        return from_json(text)
    return {key: _parse_incrementally(bytes(part), max_depth - 1) for key, part in parts.items()}


def _parse_flat_list(text: bytes) -> list[Any]:
    """Split at commas. A segment parses only if its comma separates two top-level items."""
    items: list[Any] = []
    start, segment_size = 1, _BYTES_PER_PARSE
    while (stop := text.find(b",", start + segment_size)) > 0:
        try:
            items += from_json(b"[%b]" % text[start:stop])
        except ValueError:
            segment_size *= 2
        else:
            start, segment_size = stop + 1, _BYTES_PER_PARSE
    items += from_json(b"[" + text[start:])
    return items


def _to_bytes(text: RawJson) -> bytes:
    return text.encode() if isinstance(text, str) else bytes(text)
