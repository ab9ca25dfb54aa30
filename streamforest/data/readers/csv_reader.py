"""Reads CSV, TSV and similar formats. Values stay strings, which the encoder parses by type."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain

import polars as pl

from streamforest.data.column_names import check_names, make_default_names
from streamforest.data.limits import MAX_LINE_LENGTH
from streamforest.data.readers.csv_dialect import (
    DecimalNormalizer,
    Quoting,
    RecordReader,
    collapse_spaces,
    detect_separator,
    list_quotings,
    sample_rows,
)
from streamforest.data.readers.header import check_unnamed_column, detect_header, is_repeated_header
from streamforest.data.readers.line_buffer import LineBuffer
from streamforest.data.readers.options import TextOptions
from streamforest.data.table import Table, clear_name
from streamforest.errors import InvalidInputError, LimitExceededError

_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")  # as the error handler "surrogateescape" keeps it
_QUOTING_PROBLEM = (
    "has a quote that is not closed, a quote inside quotes that is not doubled, or a value that is"
    " too long ({})."
)


def read_csv(lines: LineBuffer, options: TextOptions) -> Iterator[Table]:
    check_line_lengths(chunk := lines.peek_chunk())
    if len(chunk) == 1 and not chunk[0].endswith(("\n", "\r")) and options.header is not False:
        raise InvalidInputError(
            "The data is a single line, but a table needs a header and rows. With curl,"
            " use --data-binary @FILE, because -d removes line breaks."
        )
    separator = options.separator or detect_separator(chunk)
    names, n_header_lines = detect_header(sample_rows(chunk, separator), options.header, separator)
    "".join(names).encode()  # raises for undecoded bytes, since a header cannot be rejected
    check_names([name for name in names if name])
    header_line = "" if options.header is False else chunk[n_header_lines - 1]
    parser = _ChunkParser(lines, names, separator, list_quotings(header_line, separator))
    lines.skip_lines(n_header_lines)
    normalizer = DecimalNormalizer(options.decimal, separator)
    has_rows = False
    while chunk := lines.read_chunk():
        check_line_lengths(chunk)
        table = parser.parse_chunk(chunk, options.reject_line)
        may_be_localized = separator != "," or options.decimal == "," or '"' in "".join(chunk)
        if table.height:
            has_rows = True
            yield normalizer.normalize_table(table) if may_be_localized else table
    if not has_rows:
        yield Table(schema={name: pl.String for name in names if name})


class _MalformedLineError(Exception):
    def __init__(self, index: int, problem: str, line_count: int = 1) -> None:
        self.index, self.problem = index, problem  # `index` is in the chunk
        self.line_count = line_count


class _ChunkParser:
    """Parses each chunk with the first quoting that fits. One that fails is not tried again."""

    def __init__(
        self, lines: LineBuffer, names: list[str], separator: str, quotings: list[Quoting]
    ) -> None:
        self._lines = lines
        self._names = names
        self._separator = separator
        self._quotings = quotings
        self._width = max(index for index, name in enumerate(names) if name) + 1

    def parse_chunk(
        self, chunk: list[str], reject_line: Callable[[int, str, InvalidInputError], None] | None
    ) -> Table:
        """Parse `chunk`, and extend it with more lines if it ends inside a quoted field."""
        line_offset = self._lines.n_lines_read - len(chunk)
        errors = {}
        is_decoded = not (reject_line and _UNDECODED_BYTE.search("".join(chunk)))
        for index, quoting in enumerate(self._quotings if is_decoded else []):
            try:
                if (table := self._try_fast_path(chunk, quoting)) is None:
                    table = self._parse_strictly(chunk, quoting)
            except _MalformedLineError as error:
                errors[quoting] = error
            else:
                del self._quotings[:index]
                return table
        quoting = max(errors, key=lambda key: errors[key].index, default=self._quotings[0])
        if reject_line is None:
            furthest = errors[quoting]
            raise InvalidInputError(f"Line {line_offset + furthest.index + 1} {furthest.problem}")
        rows = []
        for record in self._iter_records(chunk, quoting):
            if isinstance(record, _MalformedLineError):
                text = "".join(chunk[record.index : record.index + record.line_count]).rstrip(
                    "\r\n"
                )
                reason = InvalidInputError(f"The line {record.problem}")
                reject_line(line_offset + record.index + 1, text, reason)
            else:
                rows.append(record)
        return self._build_table(rows)

    def _iter_records(
        self, chunk: list[str], quoting: Quoting
    ) -> Iterator[list[str] | _MalformedLineError]:
        """Yield each record's fields or error. After a quoting error, resume at the next line."""
        start = 0
        while start < len(chunk):
            lines = chain(
                map(chunk.__getitem__, range(start, len(chunk))), self._extend_chunk(chunk)
            )
            try:
                fields, _, line_count = next(
                    iter(RecordReader(lines, self._separator, quoting, True))
                )
                if _UNDECODED_BYTE.search("".join(fields)):
                    problem = "has bytes that are not valid in the file's charset."
                    raise _MalformedLineError(start, problem, line_count)
                if self._is_data_row(fields):
                    self._check_width(fields, start)
                    yield fields[: self._width]
                start += line_count
            except csv.Error as error:
                yield _MalformedLineError(start, _QUOTING_PROBLEM.format(error))
                start += 1
            except _MalformedLineError as error:
                yield error
                start += error.line_count

    def _try_fast_path(self, chunk: list[str], quoting: Quoting) -> Table | None:
        names, separator = self._names, self._separator
        if not all(names[1:]) or quoting is Quoting.BACKSLASH:
            return None
        quote = '"' if quoting is Quoting.DOUBLED else None
        table = None
        # With exactly one space per column, an empty field is a missing value, as pandas writes it.
        if separator != " " or "\t" not in "".join(chunk):
            table = try_parse_with_polars(chunk, names, separator, quote)
        if table is None and separator == " ":
            table = try_parse_with_polars(list(map(collapse_spaces, chunk)), names, " ", quote)
        if table is None:
            return None
        if not names[0]:
            table.drop_in_place("")
        first_column = table.to_series(0)
        return None if first_column.name in first_column.to_list() else table  # a repeated header?

    def _parse_strictly(self, chunk: list[str], quoting: Quoting) -> Table:
        lines = chain(chunk.copy(), self._extend_chunk(chunk))
        reader = RecordReader(lines, self._separator, quoting, strict=True)
        rows, multiline_spans = [], []
        try:
            for fields, start, stop in reader:
                if self._is_data_row(fields):
                    self._check_width(fields, start)
                    rows.append(fields[: self._width])
                if stop - start > 1:
                    multiline_spans.append((start, stop))
                if stop == len(chunk):
                    break
        except csv.Error as error:
            problem = _QUOTING_PROBLEM.format(error)
            raise _MalformedLineError(reader.n_lines_parsed, problem) from None
        if Quoting.NONE in self._quotings:
            self._check_merged_rows(chunk, multiline_spans)
        return self._build_table(rows)

    def _extend_chunk(self, chunk: list[str]) -> Iterator[str]:
        for line in self._lines:
            check_line_lengths([line])
            chunk.append(line)
            yield line

    def _is_data_row(self, fields: list[str]) -> bool:
        is_quoted_null = self._width == 1 and fields == [""]  # pandas writes this for one column
        is_blank = not (is_quoted_null or "".join(fields).strip())
        is_code_fence = fields == ["```"]  # ends a table that was copied from Markdown
        return not (is_blank or is_code_fence or is_repeated_header(fields, self._names))

    def _check_width(self, fields: list[str], line_index: int) -> None:
        if len(fields) < self._width or any(map(str.strip, fields[self._width :])):
            raise _MalformedLineError(
                line_index,
                f"has {len(fields)} values, but the header has {self._width} columns. Give each"
                f" row every value, and quote any value that contains {self._separator!r}.",
            )

    def _check_merged_rows(self, chunk: list[str], multiline_spans: list[tuple[int, int]]) -> None:
        """Two stray quotes can enclose whole rows, which then parse as one multiline value."""

        def is_complete_row(line: str) -> bool:
            return line.count(self._separator) >= self._width - 1

        # A multiline value that splits its row shows that the writer quotes values.
        if multiline_spans and all(
            is_complete_row(chunk[start]) and is_complete_row(chunk[stop - 1])
            for start, stop in multiline_spans
        ):
            raise _MalformedLineError(
                multiline_spans[0][0],
                "has a quote that encloses other rows. If it starts a value with line breaks,"
                " quote the names in the header too.",
            )

    def _build_table(self, rows: list[list[str]]) -> Table:
        columns = []
        for index, fields in enumerate(zip(*rows, strict=True)):
            if name := self._names[index]:
                values = [field or None for field in fields] if "" in fields else fields
                columns.append(pl.Series(name, values, pl.String))
            else:
                check_unnamed_column(index, any(fields))
        return Table(columns)


def try_parse_with_polars(
    lines: list[str],
    names: list[str],
    separator: str,
    quote: str | None,
    null_value: str | None = None,
) -> Table | None:
    """Fast path for well-formed lines. Returns None if any line needs a strict parser.

    Polars pads short rows, keeps blank ones and misparses unbalanced quotes.
    """
    text = "".join(lines)
    quote = quote if quote and quote in text else None
    if quote and not _has_valid_quoting(text, separator, quote):
        return None
    try:
        table = pl.read_csv(
            text.encode(),
            has_header=False,
            separator=separator,
            quote_char=quote,
            null_values=null_value or ("" if quote and 2 * quote in text else None),
            schema=dict.fromkeys(make_default_names(len(names)), pl.String),
        )
        table.columns = names  # in `schema`, a name such as ^a$ would be treated as a pattern
    except pl.exceptions.PolarsError, OSError:
        return None
    if table.height != len(lines):
        return None
    # A padded row ends with a null, so only the lines that do are checked.
    last_column = clear_name(table.to_series(-1))
    null_rows = last_column.is_null().arg_true().to_list() if last_column.has_nulls() else []
    try:
        rows = csv.reader([lines[row] for row in null_rows], delimiter=separator, quotechar=quote)
        return table if all(len(fields) == len(names) and any(fields) for fields in rows) else None
    except csv.Error:
        return None


def _has_valid_quoting(text: str, separator: str, quote: str) -> bool:
    terminators = rf"{re.escape(separator)}\r\n"
    field = rf"(?:(?:{quote}[^{quote}\r\n]*{quote})+|[^{quote}{terminators}]*)"
    return bool(pl.Series([text]).str.contains(rf"\A(?:{field}[{terminators}])*{field}\z").item())


def check_line_lengths(chunk: Sequence[str]) -> None:
    """Runs before a line is split, because its fields take many times its size in memory."""
    if max(map(len, chunk), default=0) > MAX_LINE_LENGTH:
        raise LimitExceededError(f"A line exceeds the limit of {MAX_LINE_LENGTH:,} characters.")
