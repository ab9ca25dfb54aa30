"""Detects the dialect of a CSV file: its separator, quoting and decimal mark."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import Enum, auto
from itertools import islice

import polars as pl

from streamforest.data.column_names import format_names
from streamforest.data.limits import check_column_count
from streamforest.data.readers.header import SAMPLE_ROWS, SampledRow, has_row_names
from streamforest.data.table import Table, clear_name, unstack_columns
from streamforest.errors import InvalidInputError, Remedy

_SEPARATORS = ",;\t|"
_UNQUOTED_SEPARATORS = "\t|"  # rare in text, so that many writers quote nothing
_MAX_DETECTOR_LENGTH = 4_000  # characters; CleverCSV is slow
_QUOTED_TEXT = re.compile(r'"[^"]*"')
_QUOTED_TEXT_OR_SPACES = re.compile(r'("[^"]*"?)|^[ \t]+|[ \t]++(?=[\r\n]|$)|([ \t]+)')
_PLAIN_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
_SIGN_OR_CURRENCY = r"[-+\u2212($€£¥₹\s]*"
_GROUPING_SPACE = r"['\u2019 \u00a0\u202f]"  # thousands separators other than . and ,


def _build_number_pattern(decimal_mark: str, thousands_separator: str) -> str:
    group = rf"([{thousands_separator}]|{_GROUPING_SPACE})\d{{3}}"
    # Four groups without a fraction are more often an IP address than a number in the billions.
    integer = rf"[1-9]\d{{0,2}}({group}){{1,2}}"
    decimal = rf"([1-9]\d{{0,2}}({group})+|\d*)[{decimal_mark}]\d+([eE][-+]?\d+)?"
    return rf"^{_SIGN_OR_CURRENCY}({integer}|{decimal})[)%$€£¥₹\s]*$"


# Numbers with a fraction or thousands separators, by decimal mark.
NUMBER_PATTERNS = {".": _build_number_pattern(".", ","), ",": _build_number_pattern(",", ".")}


class Quoting(Enum):
    DOUBLED = auto()  # RFC 4180
    NONE = auto()  # a quote is an ordinary character
    BACKSLASH = auto()  # R's write.table escapes a quote inside quotes as \"


class RecordReader:
    """Splits lines into records of fields. A separator of " " matches any run of whitespace."""

    def __init__(
        self, lines: Iterable[str], separator: str, quoting: Quoting, strict: bool = False
    ) -> None:
        if quoting is Quoting.BACKSLASH:  # R does not escape backslashes, unlike `escapechar`
            lines = (line.replace('\\"', '""') for line in lines)
        self.n_lines_parsed = 0  # in complete records
        self._reader = csv.reader(
            self._collapse_spaces(lines) if separator == " " else lines,
            delimiter=separator,
            quoting=csv.QUOTE_NONE if quoting is Quoting.NONE else csv.QUOTE_MINIMAL,
            skipinitialspace=True,
            strict=strict,
        )

    def __iter__(self) -> Iterator[tuple[list[str], int, int]]:
        """Yield the fields, the start line and the stop line of each record."""
        for fields in self._reader:
            start_line, self.n_lines_parsed = self.n_lines_parsed, self._reader.line_num
            yield fields, start_line, self.n_lines_parsed

    def _collapse_spaces(self, lines: Iterable[str]) -> Iterator[str]:
        for index, line in enumerate(lines):
            yield collapse_spaces(line) if index == self.n_lines_parsed else line


def collapse_spaces(line: str) -> str:
    """Strip `line`, and replace each run of whitespace outside quotes with one space."""
    if '"' not in line:
        return " ".join(filter(None, line.rstrip("\r\n").replace("\t", " ").split(" "))) + "\n"
    return _QUOTED_TEXT_OR_SPACES.sub(lambda match: match[1] or (" " if match[2] else ""), line)


def list_quotings(header_line: str, separator: str) -> list[Quoting]:
    """Return the quotings that the file could have, in order of preference."""
    has_quoted_name = '"' in header_line and any(
        _QUOTED_TEXT.fullmatch(name.strip()) for name in header_line.split(separator)
    )
    if separator in _UNQUOTED_SEPARATORS and not has_quoted_name:
        return [Quoting.DOUBLED, Quoting.NONE, Quoting.BACKSLASH]
    return [Quoting.DOUBLED, Quoting.BACKSLASH]


def sample_rows(lines: list[str], separator: str) -> list[SampledRow]:
    """Return the first rows, split with the quoting that gives them the most uniform width."""
    rows = _sample_rows(lines, separator, Quoting.DOUBLED)
    if not rows or '"' not in "".join(lines[: rows[-1].stop_line + 1]):
        return rows
    _, *quotings = list_quotings(lines[rows[0].start_line], separator)
    samples = [rows, *(_sample_rows(lines, separator, quoting) for quoting in quotings)]
    return min(
        filter(None, samples),
        key=lambda sample: (not _has_table_shape(sample, separator), len(_collect_widths(sample))),
    )


def _sample_rows(lines: list[str], separator: str, quoting: Quoting) -> list[SampledRow]:
    rows: list[SampledRow] = []
    with suppress(csv.Error):  # the CSV reader reports it later
        for fields, start, stop in RecordReader(lines, separator, quoting):
            check_column_count(len(fields))
            if any(fields := list(map(str.strip, fields))):
                rows.append(SampledRow(fields, start, stop, lines[start].startswith('"')))
            if len(rows) == SAMPLE_ROWS:
                break
    return rows


def _collect_widths(rows: list[SampledRow]) -> set[int]:
    return {len(row.fields) for row in rows}


def detect_separator(lines: list[str]) -> str:
    if excel_hint := re.fullmatch(rf'"?sep=([{_SEPARATORS}])"?\s*', lines[0]):
        return excel_hint[1]
    sample = "".join(islice(filter(str.strip, lines), SAMPLE_ROWS))
    if _is_space_separated(lines, sample):
        return " "
    candidates = [separator for separator in _SEPARATORS if separator in sample]
    if len(candidates) < 2:
        return "".join(candidates) or ","
    consistent = [
        separator
        for separator in candidates
        if _has_table_shape(sample_rows(lines, separator), separator)
    ]
    if len(candidates := consistent or candidates) == 1:
        return candidates[0]

    import clevercsv  # slow to import, and rarely needed

    dialect = None
    with suppress(clevercsv.Error):
        dialect = clevercsv.Detector().detect(sample[:_MAX_DETECTOR_LENGTH], delimiters=candidates)
    if not (dialect and dialect.delimiter):
        raise InvalidInputError(
            f"The separator is ambiguous: it could be any of {format_names(candidates)}.",
            remedy=Remedy("set_option", "separator", tuple(candidates)),
        )
    return str(dialect.delimiter)


def _has_table_shape(rows: list[SampledRow], separator: str) -> bool:
    if not rows or len(rows[0].fields) == 1:
        return False
    return len(_collect_widths(rows)) == 1 or has_row_names(rows, separator)


def _is_space_separated(lines: list[str], sample: str) -> bool:
    """Spaces also occur in the values of a single column, so they need more evidence."""
    if " " not in sample:
        return False
    unquoted_lines = _QUOTED_TEXT.sub('""', sample.replace('\\"', "")).splitlines()
    unquoted_lines = [line.strip() for line in unquoted_lines if not line.startswith("#")]
    n_separated = sum(any(map(line.__contains__, _SEPARATORS)) for line in unquoted_lines)
    if 2 * n_separated >= len(unquoted_lines):
        return False
    rows = [row for row in sample_rows(lines, " ") if not row.fields[0].startswith("#")]
    is_aligned = 2 * sum("  " in line for line in unquoted_lines) >= len(unquoted_lines)
    if _has_table_shape(rows, " "):
        has_numbers = any(map(_PLAIN_NUMBER.fullmatch, rows[-1].fields))
        return is_aligned or has_numbers or rows[0].starts_with_quote or len(rows[0].fields) > 2
    if is_aligned and " " in unquoted_lines[0]:
        raise InvalidInputError(
            "The columns appear to be aligned with spaces, but the lines have different numbers"
            " of values. Quote any value that contains a space, and specify the separator.",
            remedy=Remedy("set_option", "separator", (" ", ",")),
        )
    return False


class DecimalNormalizer:
    """Rewrites localized numbers, such as 1.234,5 and 1,234.5, as 1234.5.

    If `mark` is None, the first chunk with unambiguous numbers sets it for the rest of the file.
    """

    def __init__(self, mark: str | None, separator: str) -> None:
        self._mark = mark
        self._separator = separator

    def normalize_table(self, table: Table) -> Table:
        values = clear_name(pl.concat(table.get_columns()))
        expects_point = self._mark == "." or (self._mark is None and self._separator != ";")
        if expects_point and not values.str.contains(rf"(,|\d{_GROUPING_SPACE})\d").any():
            return table
        self._mark = self._mark or self._detect_mark(values, table)
        if self._mark is None:
            return table
        thousands_separator = f"[{',' if self._mark == '.' else '.'}]|{_GROUPING_SPACE}"
        normalized = values.str.replace_all(thousands_separator, "").str.replace(",", ".")
        is_number = values.str.contains(NUMBER_PATTERNS[self._mark]).fill_null(False)
        return unstack_columns(normalized.zip_with(is_number, values), table.columns)

    def _detect_mark(self, values: pl.Series, table: Table) -> str | None:
        fits_point, fits_comma = (values.str.contains(NUMBER_PATTERNS[mark]) for mark in ".,")
        n_point_only = (fits_point & ~fits_comma).sum()
        n_comma_only = (fits_comma & ~fits_point & values.str.contains(",")).sum()
        # In a comma-separated file, a quoted "1,5" could be a list, so the encoder rejects it.
        if n_comma_only > n_point_only and self._separator != ",":
            return ","
        if n_point_only > n_comma_only:
            return "."
        is_ambiguous = fits_point & fits_comma & values.str.contains("[.,]")
        if self._separator == ";" and is_ambiguous.any():
            index = is_ambiguous.arg_true()[0]
            name = table.columns[index // table.height]
            raise InvalidInputError(
                f"Column {name!r} has {values[index]!r}, which could contain a decimal mark or a"
                " thousands separator, and no other number resolves the ambiguity.",
                column=name,
                remedy=Remedy("set_option", "decimal", (",", ".")),
            )
        return None
