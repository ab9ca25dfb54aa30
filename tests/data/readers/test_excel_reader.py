import io
import zipfile
from datetime import datetime, time
from pathlib import Path

import pytest
import xlsxwriter

from streamforest.data import TextOptions, read_body
from streamforest.errors import InvalidInputError, LimitExceededError

HEADER = ["n", "x", "flag", "seen", "at", "y"]
ROWS = [
    (1, 1 / 3, True, datetime(2024, 3, 1, 10, 30), time(9, 5), "01234"),
    (2, None, False, datetime(2024, 3, 2), time(18, 0), "Zürich"),
]
XLS_PATH = Path(__file__).parent / "fixtures" / "typed_cells.xls"  # HEADER and ROWS, by xlwt


def write_workbook(rows, extra_cells=(), has_hidden_sheet=False):
    file = io.BytesIO()
    options = {"in_memory": True, "default_date_format": "yyyy-mm-dd hh:mm"}
    with xlsxwriter.Workbook(file, options) as workbook:
        hidden_sheet = workbook.add_worksheet() if has_hidden_sheet else None
        sheet = workbook.add_worksheet()
        for index, row in enumerate(rows):
            sheet.write_row(index, 0, row)
        for cell in extra_cells:
            sheet.write(*cell)
        sheet.activate()
        if hidden_sheet:
            hidden_sheet.write("A1", "unread")
            hidden_sheet.hide()
        workbook.add_worksheet().write("A1", "unread")
    return file.getvalue()


@pytest.mark.parametrize(
    "body",
    [
        write_workbook([HEADER, *ROWS]),
        write_workbook([HEADER, *ROWS], has_hidden_sheet=True),
        write_workbook([["Quarterly report"], [], HEADER, ROWS[0], [" "], HEADER, ROWS[1]]),
        write_workbook([[], [None, None, *HEADER], *([None, None, *row] for row in ROWS)]),
        write_workbook([[None, *HEADER], *([index, *row] for index, row in enumerate(ROWS))]),
        XLS_PATH.read_bytes(),
    ],
    ids=["plain", "hidden sheet", "title and blank rows", "offset", "row names", "xls"],
)
def test_first_visible_sheet_keeps_its_cell_types(body):
    table = read_body(body)
    assert (table.columns, table.rows()) == (HEADER, ROWS)


def test_mixed_cells_and_formula_results_are_not_lost():
    rows = [["a", "y"], [1e-12, "p"], ["Unknown", "q"], [True, "p"], [None, "q"]]
    body = write_workbook(rows, [("A5", "=1+2", None, 3)])
    assert read_body(body)["a"].to_list() == ["1e-12", "Unknown", "true", "3"]


def test_options_apply_to_a_sheet():
    body = write_workbook([[5.1, 3.5, "1,5"], [4.9, 3.5, "2,5"]])
    with pytest.raises(InvalidInputError, match="looks like data"):
        read_body(body)
    table = read_body(body, options=TextOptions(header=False, decimal=","))
    assert table.to_dicts()[0] == {"x0": 5.1, "x1": 3.5, "x2": "1.5"}


def test_decimal_mark_of_text_cells_does_not_apply_to_number_cells():
    body = write_workbook([["a", "y"], ["1.234,5", "p"], [1.234, "q"], ["0,5", "p"]])
    assert read_body(body)["a"].to_list() == ["1234.5", "1.234", "0.5"]


def write_zip_archive():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("table.csv", "a,y\n1,p\n")
    return file.getvalue()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (write_workbook([]), "first sheet .* is empty"),
        (write_workbook([["a", "a"], [1, 2]]), "Duplicate column name 'a'"),
        (write_workbook([HEADER, *ROWS], [("H3", "note")]), "Column 8 has values but no name"),
        (write_workbook([HEADER, *ROWS])[:-100], "Excel workbook cannot be read"),
        (XLS_PATH.read_bytes()[:1000], "Excel workbook cannot be read"),
        (write_zip_archive(), "zip archive"),
    ],
    ids=["empty", "duplicate name", "unnamed column", "truncated", "truncated xls", "zip"],
)
def test_unreadable_workbook_is_rejected(body, message):
    with pytest.raises(InvalidInputError, match=message):
        read_body(body)


@pytest.mark.parametrize(
    ("rows", "extra_cells", "limits", "message"),
    [
        ([HEADER, *ROWS], [], {"max_rows": 1}, "at most 1 rows"),
        ([HEADER, *ROWS], [], {"max_bytes": 10_000}, "decompressed data exceeds"),
        ([["a"], *[["x" * 30_000]] * 40], [], {"max_bytes": 1_000_000}, "decompressed data"),
        ([HEADER, *ROWS], [("XFD1048576", 1)], {}, "16,384 columns"),
        ([HEADER, *ROWS * 1000], [("XFD2002", 1)], {}, "values per batch"),
    ],
)
def test_limits_apply_to_a_workbook(rows, extra_cells, limits, message):
    with pytest.raises(LimitExceededError, match=message):
        read_body(write_workbook(rows, extra_cells), **limits)
