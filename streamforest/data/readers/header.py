"""Finds the header among the first rows of a text table or a spreadsheet."""

import re
from itertools import compress, pairwise
from operator import eq
from statistics import median_high
from typing import NamedTuple

from streamforest.data.column_names import format_names, make_default_names
from streamforest.errors import InvalidInputError, Remedy

SAMPLE_ROWS = 30
_NUMERIC_NAME = re.compile(r"-?\d+([.,]\d+)?")


class SampledRow(NamedTuple):
    """A row that is not blank. Its fields are stripped, and its lines count from 0."""

    fields: list[str]
    start_line: int
    stop_line: int
    starts_with_quote: bool = False


class Header(NamedTuple):
    names: list[str]  # an empty first name marks the row names of pandas or R
    n_lines: int  # before the first data row


def detect_header(rows: list[SampledRow], has_header: bool | None, separator: str = "") -> Header:
    if not rows:
        raise InvalidInputError("The data has no header row.")
    if has_header is False:
        return Header(make_default_names(len(rows[0].fields)), rows[0].start_line)
    n_filled = median_high(len(row.fields) - row.fields.count("") for row in rows)
    width = median_high(len(row.fields) for row in rows)
    index = next((i for i, row in enumerate(rows) if not _is_title(row.fields, n_filled, width)), 0)
    if index and has_row_names(rows[index - 1 :], separator):  # a single name resembles a title
        index -= 1
    header, *body = rows[index:]
    names = ["", *header.fields] if has_row_names(rows[index:], separator) else header.fields
    if has_header is None and _looks_like_data(names, [row.fields for row in body]):
        raise InvalidInputError(
            f"Line {header.start_line + 1} should be the header, but it looks like data:"
            f" {format_names(names[:6])}. Add a header row, or specify whether this is one."
            " Without a header, the columns are named x0, x1 and so on.",
            remedy=Remedy("set_option", "header", ("false", "true")),
        )
    return Header(names, header.stop_line)


def has_row_names(rows: list[SampledRow], separator: str) -> bool:
    """Whether each row after the first has a row name without a header, as R's write.table writes.

    An extra value could also be an unquoted separator, so the first values must resemble names.
    """
    header, *body = rows
    width = len(header.fields) + 1
    if not separator or {len(row.fields) for row in body} != {width}:
        return False
    row_names = [row.fields[0] for row in body]
    if len(set(row_names)) < len(body) or not any(row.fields[-1] for row in body):
        return False
    is_quoted = all(row.starts_with_quote for row in rows)
    if row_names == [str(number) for number in range(1, len(body) + 1)]:
        return is_quoted or len(body) > 1
    # Values contain no tabs, so there the extra value needs no other evidence.
    return width > 2 and (is_quoted or (separator == "\t" and len(body) > 1))


def is_repeated_header(fields: list[str], names: list[str]) -> bool:
    """Concatenated files repeat their header. Numeric names could equal a row by chance."""
    is_equal = fields == names or (not names[0] and fields == names[1:])
    return is_equal and len(names) > 1 and not names[1].isdigit()


def check_unnamed_column(index: int, has_values: bool) -> None:
    if index and has_values:  # an unnamed first column holds row names
        raise InvalidInputError(f"Column {index + 1} has values but no name in the header.")


def _is_title(fields: list[str], median_filled: int, median_width: int) -> bool:
    """Whether a row is a title or comment above the header."""
    is_comment = fields[0].startswith(("#", "sep=")) and len(fields) != median_width
    is_complete = len(fields) == median_width > 1 and all(fields[1:])  # row names have no header
    return is_comment or (sum(map(bool, fields)) <= median_filled // 2 and not is_complete)


def _looks_like_data(names: list[str], rows: list[list[str]]) -> bool:
    """Numeric names are valid among other names if they increase, as years or wavelengths do."""
    numbers = [float(name.replace(",", ".")) for name in names if _NUMERIC_NAME.fullmatch(name)]
    if len(numbers) == sum(map(bool, names)):
        return numbers != list(range(len(numbers)))  # pandas' default names are 0, 1, ...
    names_in_data = {
        name
        for fields in rows
        if fields != names
        for name in compress(names, map(eq, names, fields, strict=False))
        if name and not _NUMERIC_NAME.fullmatch(name)
    }
    return len(names_in_data) + bool(numbers) >= 2 or any(a >= b for a, b in pairwise(numbers))
