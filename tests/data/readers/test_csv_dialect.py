"""Unquoted TSV, R's tables and space-separated files parse to the values that were written."""

import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamforest.data import TextOptions, read_body
from streamforest.errors import InvalidInputError, Remedy
from tests.data.helpers import deterministic


def join_unquoted(rows, separator="\t"):
    return "".join(separator.join(row) + "\n" for row in rows).encode()


@pytest.mark.parametrize("separator", "\t|")
@pytest.mark.parametrize("text_index", [0, 1, 2])
@pytest.mark.parametrize(
    "texts",
    [
        ['"Soon" she said', "a, b", '"Quoted"', "c", "d"],
        ["a", '"Best ever', "b, c", "d", 'a screen of 15"'],
        ["a", "b", "c", "d", '"never closed'],
        ['"first', 'C:\\"dir', '"', '""', 'last"'],
    ],
)
def test_stray_quotes_in_unquoted_file_are_literal(texts, text_index, separator):
    rows = [[str(number), "p"] for number in range(5)]
    for row, text in zip(rows, texts, strict=True):
        row.insert(text_index, text)
    table = read_body(join_unquoted([["a", "b", "y"], *rows], separator))
    assert table.rows() == list(map(tuple, rows))


@settings(deterministic, max_examples=100)
@given(st.lists(st.lists(st.text('ab", ', max_size=4), min_size=2, max_size=2), min_size=1))
def test_rows_of_unquoted_tsv_are_never_merged(values):
    rows = [[f"r{index}", *row] for index, row in enumerate(values)]
    body = join_unquoted([["id", "first", "second"], *rows])
    assert read_body(body, options=TextOptions(header=True))["id"].to_list() == [
        row[0] for row in rows
    ]


def test_stray_quotes_are_literal_across_a_chunk_boundary():
    texts = ["x" * 1000] * 1030 + ['"open', *["y" * 1000] * 30, 'close"', "z"]
    table = read_body(join_unquoted([["text", "y"], *([text, "p"] for text in texts)]))
    assert table["text"].to_list() == texts


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('a\ty\n"x\tp\nshort\nz"\tq\n', "Line 3 has 1 values"),
        ('a\ty\n"Soon" she said\tp\nx\tq\nshort\n', "Line 4 has 1 values"),
        ('"a"\t"y"\n"x"\t"p"\n"trunc\t"q"\n', "Line 3 has a quote"),
    ],
)
def test_malformed_tsv_error_names_the_line(text, message):
    with pytest.raises(InvalidInputError, match=message):
        read_body(text.encode())


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("separator", "\t|")
def test_quoted_tsv_is_unquoted(quoting, separator):
    texts = ['"Soon" she said', f"a{separator}b", "two\nlines", f"code\n{separator}indented", '15"']
    rows = [("p", text) for text in texts]
    writer = csv.writer(file := io.StringIO(), delimiter=separator, quoting=quoting)
    writer.writerows([("y", "text"), *rows])
    assert read_body(file.getvalue().encode()).rows() == rows


R_TABLE = '"a"_"b c"_"y"\n"1"_2.5_"x, \\"z\\""_"p"\n"2"_NA_"C:\\d 15\\""_"q"\n'
R_RECORDS = [{"a": "2.5", "b c": 'x, "z"', "y": "p"}, {"a": "NA", "b c": 'C:\\d 15"', "y": "q"}]


@pytest.mark.parametrize("separator", " ,;\t")
@pytest.mark.parametrize(
    "text",
    [
        R_TABLE,
        R_TABLE.replace('"1"', '"Mazda RX4"').replace('"2"', '"Fiat 128"'),
        R_TABLE.replace('\\"', '""'),
        '""_' + R_TABLE.replace('\\"', '""'),
    ],
    ids=["write.table", "named rows", "doubled quotes", "write.csv"],
)
def test_row_names_of_r_are_dropped(text, separator):
    assert read_body(text.replace("_", separator).encode()).to_dicts() == R_RECORDS


@pytest.mark.parametrize(
    ("text", "expected_rows"),
    [
        ('"a","y"\n"1",2.5,"p"\n', [("2.5", "p")]),
        ('"a";"y"\n"1";2,5;"p"\n"2";3,5;"q"\n', [("2.5", "p"), ("3.5", "q")]),
        ('"a"\n"1"\t2.5\n', [("2.5",)]),
        ("a y\n1 2.5 p\n2 3 q\n", [("2.5", "p"), ("3", "q")]),
        ("a\ty\nBRCA1\t2.5\tp\nTP53\t3\tq\n", [("2.5", "p"), ("3", "q")]),
        ('"a","y"\n"x","p",\n"z","q",\n', [("x", "p"), ("z", "q")]),
    ],
)
def test_row_names_are_detected_in_other_dialects(text, expected_rows):
    assert read_body(text.encode()).rows() == expected_rows


@pytest.mark.parametrize(
    "text", ["name,y\nLee, Ann,p\nLi, Bo,q\n", '"a","y"\n"x",1,"p"\n"x",2,"q"\n']
)
def test_extra_value_is_not_assumed_to_be_a_row_name(text):
    with pytest.raises(InvalidInputError, match="Line 2 has 3 values"):
        read_body(text.encode())


@pytest.mark.parametrize("separator", [None, " "])
@pytest.mark.parametrize(
    "text",
    [
        "a b y\n1.5 20 p\n-3 4 q\n",
        "   a    b  y\n 1.5   20  p  \n\n  -3    4  q\n",
        "# units: m, s\na   b   y\r\n1.5 20  p\r\n-3  4   q",
        'a  b  y\n1.5   20\t"p"\n-3    4    "q" \n',
        "a  b  y\n1.5\t20  p\n-3 4 q\n",
        "     a  b y\n1  1.5 20 p\n2   -3  4 q\n",
    ],
)
def test_runs_of_spaces_separate_columns(text, separator):
    table = read_body(text.encode(), options=TextOptions(separator=separator))
    assert table.to_dicts() == [{"a": "1.5", "b": "20", "y": "p"}, {"a": "-3", "b": "4", "y": "q"}]


@pytest.mark.parametrize(
    "text",
    [
        "city\nNew York\nSan Jose\n",
        "full name\nAnn Lee\nBo Li\n",
        "event time\n2024-03-01 10:30\n",
        "a note\nx\ny z 1\n",
    ],
)
def test_single_column_is_not_split_at_spaces(text):
    assert read_body(text.encode()).to_series().to_list() == text.splitlines()[1:]


def test_ragged_aligned_columns_suggest_the_separator_option():
    with pytest.raises(InvalidInputError, match="aligned with spaces") as raised:
        read_body(b"city      n  y\nNew York  1  p\nBern      2  q\n")
    assert raised.value.remedy == Remedy("set_option", "separator", (" ", ","))
