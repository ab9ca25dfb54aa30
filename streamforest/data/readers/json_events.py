"""Parses independent JSON records, of which any may be invalid without affecting the others."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import filterfalse, islice
from typing import Any, NamedTuple

import polars as pl

from streamforest.data.column_names import list_parent_names, normalize_name
from streamforest.data.conversion import table_from_rows
from streamforest.data.flattening import describe_bytes, flatten_record
from streamforest.data.readers.json_reader import (
    RawJson,
    parse_json,
    try_parse_record,
    try_parse_uniform,
)
from streamforest.data.readers.line_buffer import LineBuffer
from streamforest.data.readers.options import TextOptions
from streamforest.data.table import Table
from streamforest.errors import InvalidInputError


class ParsedEvents(NamedTuple):
    rows: Table  # of the events that have no error, in order
    errors: dict[int, InvalidInputError]  # by the event's index


def parse_events(
    events: Sequence[RawJson], ignored_columns: Collection[str] | None = None
) -> ParsedEvents:
    """Raises only if the valid events together exceed a limit.

    A value that cannot be flattened erases its column in the other rows. With `ignored_columns`
    (normalized names), its event is therefore an error here, unless the column is ignored.
    """
    with suppress(InvalidInputError):
        is_record = bool(events) and isinstance(first_record := parse_json(events[0]), dict)
        if is_record and (rows := try_parse_uniform(events, first_record)) is not None:
            return ParsedEvents(rows, {})
    records, errors = {}, {}
    for index, event in enumerate(events):
        try:
            records[index] = _parse_record(event)
        except InvalidInputError as error:
            errors[index] = error
    with suppress(InvalidInputError):
        rows = table_from_rows(list(records.values()))
        binary_names = [column.name for column in rows if column.dtype == pl.Binary]
        if ignored_columns is None or all(_is_ignored(n, ignored_columns) for n in binary_names):
            return ParsedEvents(rows, errors)
    for index, record in list(records.items()):
        try:
            _check_record(record, ignored_columns)
        except InvalidInputError as error:
            errors[index] = error
            del records[index]
    return ParsedEvents(table_from_rows(list(records.values())), dict(sorted(errors.items())))


def is_event_log(chunk: list[str]) -> bool:
    """Whether `chunk` starts an NDJSON file, whose first line may be invalid."""
    lines = list(islice(filterfalse(str.isspace, chunk), 2))
    return not lines[0].rstrip().endswith("[") and any(map(try_parse_record, lines))


def read_event_log(lines: LineBuffer, options: TextOptions) -> Iterator[Table]:
    """Read NDJSON, and pass each invalid line to `options.reject_line`."""
    while chunk := lines.read_chunk():
        numbered = enumerate(chunk, lines.n_lines_read - len(chunk) + 1)
        events = {number: line.rstrip() for number, line in numbered if not line.isspace()}
        rows, errors = parse_events(list(events.values()), options.ignored_columns)
        line_numbers = list(events)
        for index, error in errors.items():
            number = line_numbers[index]
            if options.reject_line is None:
                error.detail = f"Line {number}: {error.detail}"
                raise error
            options.reject_line(number, events[number], error)
        yield rows


def _parse_record(event: RawJson) -> dict[str, Any]:
    if not (isinstance(record := parse_json(event), dict) and record):
        raise InvalidInputError("An event must be a JSON object with at least one field.")
    return record


def _check_record(record: dict[str, Any], ignored_columns: Collection[str] | None) -> None:
    table_from_rows([record])
    if ignored_columns is not None:
        for name, value in flatten_record(record).items():
            if isinstance(value, bytes) and not _is_ignored(name, ignored_columns):
                raise InvalidInputError(f"Column {name!r} {describe_bytes(value)}.", column=name)


def _is_ignored(name: str, ignored_columns: Collection[str]) -> bool:
    return any(key in ignored_columns for key in [normalize_name(name), *list_parent_names(name)])
