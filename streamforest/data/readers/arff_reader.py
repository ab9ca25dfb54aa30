"""Reads ARFF with liac-arff, after normalizing the Weka and MOA syntax that it rejects."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import batched
from typing import NamedTuple

import arff
import polars as pl

from streamforest.data.column_names import check_names
from streamforest.data.limits import CHUNK_CELLS, check_column_count
from streamforest.data.readers.csv_reader import check_line_lengths, try_parse_with_polars
from streamforest.data.readers.java_dates import JavaDateFormat
from streamforest.data.table import Table, clear_name
from streamforest.errors import InvalidInputError

type _NumberedLine = tuple[int, str]

_ESCAPE = r"\\(?!u[dD][89a-fA-F])\S"  # Polars cannot store a surrogate
_QUOTED = rf"""'(?:{_ESCAPE}|[^'\\])*+'|"(?:{_ESCAPE}|[^"\\])*+\""""
# Commas are whitespace. The last alternatives match a comment or an invalid quote, and a brace.
_TOKEN = re.compile(rf"""({_QUOTED})|([^\s,{{}}%'"][^\s,{{}}%]*)|([%'"].*|[{{}}])""", re.ASCII)
_EMPTY_FIELD = re.compile(rf"({_QUOTED}|%.*)|(?:^|(?<=,))\s*+(?=[,%]|$)")
_UNICODE_ESCAPE = re.compile(r"\\\\|\\u[0-9a-fA-F]{4}")
_ATTRIBUTE = re.compile(rf"@attribute\s*({_QUOTED}|[^\s{{]++)\s*(\S.*)", re.IGNORECASE)
# Two values imply no false ordering, so these nominal attributes get the same type as in a CSV.
_BINARY_NOMINALS = ({"0", "1"}, {"true", "false"})


class _Attribute(NamedTuple):
    name: str
    is_numeric: bool = False
    nominal_values: list[str] | None = None
    date_format: JavaDateFormat | None = None
    sparse_default: str | None = None


def read_arff(lines: Iterable[str]) -> Iterator[Table]:
    numbered_lines = _iter_statements(lines)
    attributes = _read_header(numbered_lines)
    check_names([attribute.name for attribute in attributes])
    for chunk in batched(numbered_lines, max(1, CHUNK_CELLS // len(attributes)), strict=False):
        table = _try_parse_as_csv(chunk, attributes)
        yield _parse_rows(chunk, attributes) if table is None else table


def _iter_statements(lines: Iterable[str]) -> Iterator[_NumberedLine]:
    for line_number, line in enumerate(map(str.strip, lines), 1):
        if line and line[0] != "%":
            yield line_number, line


def _read_header(lines: Iterator[_NumberedLine]) -> list[_Attribute]:
    attributes: list[_Attribute] = []
    next(lines)  # @relation
    for line_number, line in lines:
        if line.lower().startswith("@data") and attributes:
            return attributes
        check_line_lengths([line])
        attributes.append(_parse_line(_parse_attribute, line_number, line))
        check_column_count(len(attributes))
    raise InvalidInputError("The ARFF data has no @data line.")


def _parse_line[T](parse: Callable[[str], T], line_number: int, line: str) -> T:
    try:
        return parse(line)
    except arff.BadAttributeType:
        reason = f"the type must be numeric, {{VALUE, ...}}, string or date in {line[:60]!r}"
    except arff.BadLayout:
        reason = f"a sparse row must be {{INDEX VALUE, ...}}, got {line[:60]!r}"
    except ValueError as error:
        reason = str(error)
    raise InvalidInputError(f"ARFF line {line_number} is malformed: {reason}.")


def _normalize_tokens(line: str) -> list[str]:
    """Split `line` into braces and values that liac-arff accepts, without the comment."""
    tokens = []
    for quoted, unquoted, other in _TOKEN.findall(line):
        if quoted:  # liac-arff accepts only lowercase hexadecimal digits
            tokens.append(_UNICODE_ESCAPE.sub(lambda match: match[0].lower(), quoted))
        elif unquoted or other in "{}":
            tokens.append(other or arff.encode_string(unquoted))
        elif other[0] != "%":  # liac-arff can take exponential time on an unclosed quote
            raise ValueError(f"the quote in {other[:60]!r} is not closed or has an invalid escape")
    return tokens


def _parse_attribute(line: str) -> _Attribute:
    if not (match := _ATTRIBUTE.fullmatch(line)) or not (tokens := _normalize_tokens(match[2])):
        raise ValueError(f"expected @attribute NAME TYPE, got {line[:60]!r}")
    name = arff._unquote(_normalize_tokens(match[1])[0]) if match[1][0] in "'\"" else match[1]
    type_text = tokens[0].partition("[")[0]  # a range may follow a numeric type
    if type_text.lower() == "date":  # the default format, ISO 8601, is read as a string
        pattern = " ".join(arff._unquote(token) or "" for token in tokens[1:])
        return _Attribute(name, date_format=JavaDateFormat(pattern) if pattern else None)
    if (tokens[0], tokens[-1]) == ("{", "}") and {"{", "}"}.isdisjoint(tokens[1:-1]):
        # Unescaped whitespace can make liac-arff's nominal pattern take exponential time.
        type_text = "{" + ",".join(tokens[1:-1]) + "}"
        type_text = re.sub(r"\s", lambda match: f"\\u{ord(match[0]):04x}", type_text)
    # liac-arff does not unescape the name, so it gets a placeholder.
    _, declared = arff.ArffDecoder()._decode_attribute(f"@attribute name {type_text}")
    if isinstance(declared, list):
        values = ["?" if value is None else value for value in declared]
        return _Attribute(name, nominal_values=values, sparse_default=next(iter(values), None))
    return _Attribute(name) if declared == "STRING" else _Attribute(name, True, sparse_default="0")


def _try_parse_as_csv(chunk: Sequence[_NumberedLine], attributes: list[_Attribute]) -> Table | None:
    """Fast path for rows that are valid CSV. `_parse_rows` parses the others and reports errors."""
    line_numbers, stripped_lines = zip(*chunk, strict=True)
    check_line_lengths(stripped_lines)
    lines = [line.removesuffix(",") + "\n" for line in stripped_lines]
    text = "".join(lines)
    quote, other_quote = ("'", '"') if "'" in text else ('"', "'")
    if any(token in text for token in ("%", "{", "\\", "\t", ", ", other_quote, 2 * quote)):
        return None
    names = [attribute.name for attribute in attributes]
    if (strings := try_parse_with_polars(lines, names, ",", quote, null_value="?")) is not None:
        with suppress(InvalidInputError):
            return _cast_columns(strings, attributes, line_numbers)
    return None


def _parse_rows(chunk: Sequence[_NumberedLine], attributes: list[_Attribute]) -> Table:
    parse_row = partial(_parse_row, defaults=[attribute.sparse_default for attribute in attributes])
    rows = {number: row for number, line in chunk if (row := _parse_line(parse_row, number, line))}
    columns = zip(attributes, zip(*rows.values(), strict=True), strict=False)
    strings = [pl.Series(attribute.name, values, pl.String) for attribute, values in columns]
    return _cast_columns(strings, attributes, list(rows)) if rows else Table()


def _parse_row(line: str, defaults: list[str | None]) -> list[str | None]:
    tokens = _normalize_tokens(line)
    if len(tokens) > 3 and (tokens[-3], tokens[-1]) == ("{", "}"):
        if (weight := tokens[-2]) not in ("1", "1.0"):
            raise ValueError(f"the row weight {{{weight[:60]}}} must be moved to an attribute")
        del tokens[-3:]
    if tokens[:1] == ["{"] and tokens[-1] == "}":
        pairs = map(" ".join, batched(tokens[1:-1], 2, strict=False))
        values = arff._parse_values("{" + ",".join(pairs) + "}")
        if (index := max(values, default=0)) >= len(defaults):
            raise ValueError(f"'{index}' is not an index from 0 to {len(defaults) - 1}")
        return list(map(values.get, range(len(defaults)), defaults, strict=True))
    if 0 < len(tokens) < len(defaults):  # other writers leave a missing value empty
        tokens = _normalize_tokens(_EMPTY_FIELD.sub(lambda match: match[1] or "?", line))
    # The space bypasses liac-arff's use of the csv module, which limits the length of a value.
    row = arff._parse_values(" " + ",".join(tokens)) if tokens else []
    if row and len(row) != len(defaults):
        raise ValueError(
            f"it has {len(row)} values for {len(defaults)} attributes."
            " Quote any value with a space, a comma or %"
        )
    return row


def _cast_columns(
    strings: Iterable[pl.Series], attributes: list[_Attribute], line_numbers: Sequence[int]
) -> Table:
    columns = []
    for attribute, column in zip(attributes, map(clear_name, strings), strict=True):
        values, expectation = _cast_column(column, attribute)
        if values.null_count() > column.null_count():
            index = (values.is_null() & column.is_not_null()).arg_true()[0]
            raise InvalidInputError(
                f"The ARFF attribute {attribute.name!r} has {column[index][:60]!r}, which is"
                f" {expectation}, at line {line_numbers[index]}.",
                column=attribute.name,
            )
        columns.append(values.alias(attribute.name))
    return Table(columns)


def _cast_column(strings: pl.Series, attribute: _Attribute) -> tuple[pl.Series, str]:
    """Return the values, with nulls for invalid ones, and a description of those."""
    if attribute.is_numeric:
        return strings.cast(pl.Float64, strict=False), "not a numerical value"
    if (declared := attribute.nominal_values) is not None:
        values = strings.cast(pl.Enum(sorted(set(declared))), strict=False).cast(pl.String)
        is_binary = set(map(str.lower, declared)) in _BINARY_NOMINALS
        return values if is_binary else values.cast(pl.Categorical), "not a declared nominal value"
    if date_format := attribute.date_format:
        dates = {}
        for text in strings.drop_nulls().unique():
            with suppress(ValueError):
                dates[text] = date_format.parse_date(text)
        values = pl.Series([dates.get(text) for text in strings], dtype=pl.Datetime("us"))
        values = values.dt.replace_time_zone("UTC" if date_format.has_zone else None)
        return values, f"not in its declared format {date_format.pattern!r}"
    return strings, ""
