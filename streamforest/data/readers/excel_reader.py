"""Reads the first visible sheet of an Excel workbook, with the header rules of CSV.

openpyxl streams rows, so the limits apply while it reads. Readers built on calamine first allocate
the sheet's whole bounding box, so one value in a distant cell would abort the process.
"""

import io
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from datetime import datetime
from itertools import batched, chain, islice, zip_longest
from typing import IO, Any

import openpyxl
import polars as pl
import xlrd

from streamforest.data.column_names import check_names
from streamforest.data.conversion import table_from_columns
from streamforest.data.limits import (
    CHUNK_CELLS,
    check_cell_count,
    check_column_count,
    check_decompressed_size,
)
from streamforest.data.readers.csv_dialect import DecimalNormalizer
from streamforest.data.readers.header import (
    SAMPLE_ROWS,
    SampledRow,
    check_unnamed_column,
    detect_header,
    is_repeated_header,
)
from streamforest.data.readers.options import TextOptions
from streamforest.data.table import Table
from streamforest.errors import InvalidInputError

type _NumberedRow = tuple[int, list[Any]]

_MAX_SHEET_ROWS = 2**20  # Excel's own limit


def read_excel(
    file: IO[bytes], options: TextOptions, max_bytes: int | None, is_xls: bool
) -> Iterator[Table]:
    cells = _iter_xls_rows(file) if is_xls else _iter_xlsx_rows(file, max_bytes)
    rows = _iter_nonblank_rows(_translate_errors(cells), max_bytes)
    if not (first_rows := list(islice(rows, SAMPLE_ROWS))):
        raise InvalidInputError("The first sheet of the workbook is empty, and no other is read.")
    names, n_header_rows = detect_header(_build_sample(first_rows), options.header)
    check_names([name for name in names if name])
    data_rows = (
        values
        for index, values in chain(first_rows, rows)
        if index >= n_header_rows and not _repeats_header(values, names)
    )
    normalizer = DecimalNormalizer(options.decimal, "\t")
    has_rows = False
    for chunk in batched(data_rows, max(1, CHUNK_CELLS // len(names)), strict=False):
        has_rows = True
        yield _build_table(_normalize_text(chunk, normalizer), names)
    if not has_rows:
        yield Table(schema={name: pl.String for name in names if name})


def _iter_xlsx_rows(file: IO[bytes], max_bytes: int | None) -> Iterator[Sequence[Any]]:
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
    if "[Content_Types].xml" not in (member.filename for member in members):
        raise InvalidInputError(
            "The data is a zip archive, not an .xlsx workbook. Extract the table, or save it as"
            " .xlsx or CSV."
        )
    # `zipfile` inflates no more than a member's declared size. Excel uses no other method.
    if any(member.compress_type > zipfile.ZIP_DEFLATED for member in members):
        raise ValueError("it is not compressed with deflate")
    if max_bytes is not None:
        check_decompressed_size(sum(member.file_size for member in members), max_bytes)
    # These name the styles and extensions that openpyxl would lose if it saved the workbook.
    warnings.filterwarnings("ignore", category=UserWarning, module=r"openpyxl\.")
    workbook = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
    with closing(workbook):
        for sheet in workbook.worksheets:
            if sheet.sheet_state == "visible":
                sheet.reset_dimensions()  # some writers declare too small a range
                yield from sheet.iter_rows(values_only=True)
                return


def _iter_xls_rows(file: IO[bytes]) -> Iterator[Sequence[Any]]:
    """The format is not compressed, and has at most 65,536 rows of 256 columns."""
    with xlrd.open_workbook(
        file_contents=file.read(), on_demand=True, ragged_rows=True, logfile=io.StringIO()
    ) as workbook:
        for sheet in map(workbook.sheet_by_index, range(workbook.nsheets)):
            if not sheet.visibility:
                for cells in sheet.get_rows():
                    yield [_convert_xls_cell(cell, workbook.datemode) for cell in cells]
                return


def _convert_xls_cell(cell: Any, date_mode: int) -> Any:
    """Return the value that openpyxl would."""
    match cell.ctype:
        case xlrd.XL_CELL_NUMBER if cell.value.is_integer() and abs(cell.value) < 2**53:
            return int(cell.value)
        case xlrd.XL_CELL_DATE:
            timestamp = xlrd.xldate_as_datetime(cell.value, date_mode)
            return timestamp.time() if 0 <= cell.value < 1 else timestamp
        case xlrd.XL_CELL_BOOLEAN:
            return bool(cell.value)
        case xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[cell.value]
    return cell.value


def _translate_errors(rows: Iterator[Sequence[Any]]) -> Iterator[Sequence[Any]]:
    try:
        yield from rows
    except InvalidInputError, MemoryError:
        raise
    except Exception as error:  # neither library wraps the errors that a corrupt file causes
        raise InvalidInputError(
            f"The Excel workbook cannot be read ({str(error)[:200]}). If it has a password or is"
            " not .xlsx, .xlsm or .xls, save it as .xlsx or CSV."
        ) from None


def _iter_nonblank_rows(
    rows: Iterable[Sequence[Any]], max_bytes: int | None
) -> Iterator[_NumberedRow]:
    """Yield each row's index and its values, without trailing empty cells."""
    n_rows = n_columns = n_characters = 0
    for index, cells in enumerate(rows):
        if index == _MAX_SHEET_ROWS:
            raise InvalidInputError(f"An Excel sheet can have at most {_MAX_SHEET_ROWS:,} rows.")
        if max_bytes is not None and cells:
            n_rows, n_columns = n_rows + 1, max(n_columns, len(cells))
            check_cell_count(n_rows, n_columns)
            # A workbook stores a repeated string once.
            n_characters += sum(len(cell) for cell in cells if isinstance(cell, str))
            check_decompressed_size(n_characters, max_bytes)
        values = [None if isinstance(cell, str) and not cell.strip() else cell for cell in cells]
        while values and values[-1] is None:
            values.pop()
        if values:
            check_column_count(len(values))
            yield index, values


def _build_sample(rows: list[_NumberedRow]) -> list[SampledRow]:
    width = max(len(values) for _, values in rows)
    return [
        SampledRow([*map(_format_cell, values), *[""] * (width - len(values))], index, index + 1)
        for index, values in rows
    ]


def _format_cell(value: object) -> str:
    text = "" if value is None else str(value).strip()
    return text.removesuffix(" 00:00:00") if isinstance(value, datetime) else text


def _repeats_header(values: list[Any], names: list[str]) -> bool:
    return values[-1] == names[-1] and is_repeated_header(list(map(_format_cell, values)), names)


def _build_table(rows: Sequence[list[Any]], names: list[str]) -> Table:
    columns = []
    for index, (name, *values) in enumerate(zip_longest(names, *rows)):
        if name:
            columns.append(values)
        else:
            check_unnamed_column(index, values.count(None) < len(values))
    return table_from_columns(columns, [name for name in names if name])


def _normalize_text(rows: Sequence[list[Any]], normalizer: DecimalNormalizer) -> list[list[Any]]:
    """Rewrite localized numbers in text cells. The decimal mark does not apply to number cells."""
    texts = [value for values in rows for value in values if isinstance(value, str)]
    column = pl.Series("text", texts, pl.String)
    normalized = iter(normalizer.normalize_table(Table([column])).to_series().to_list())
    return [[next(normalized) if isinstance(cell, str) else cell for cell in row] for row in rows]
