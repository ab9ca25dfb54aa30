from datetime import UTC, datetime

import pytest

from streamforest.data import Encoder, read_body
from streamforest.errors import InvalidInputError

ARFF = """% A comment
@RELATION\tany name

@attribute\t'it\\'s n' INTEGER [0,9]
@attribute grade{3, 1,'2 b'} % a sparse row defaults to the first value
@attribute flag {0,1}
@attribute seen date "dd/MM/yyyy 'at' HH:mm"
@data
2.5, '2 b', 1, '01/02/2024 at 10:30'
% another comment
?,?,?,?
{2 1, 3 ?}
"""


def test_declarations_and_sparse_rows_are_parsed():
    table = read_body(ARFF.encode())
    assert table.columns == ["it's n", "grade", "flag", "seen"]
    assert table.rows() == [
        (2.5, "2 b", "1", datetime(2024, 2, 1, 10, 30)),
        (None, None, None, None),
        (0.0, "3", "1", None),
    ]
    _, encoder = Encoder().encode_labeled(table[2:], ["x"])
    assert list(encoder.column_types.values()) == ["number", "category", "number", "unsettled"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ARFF.replace("2.5", "many"), "numerical value, at line 9"),
        (ARFF.replace("?,?,?,?", "?,?"), "line 11 .* 2 values for 4 attributes"),
        (ARFF.replace("?,?,?,?", "?,5%,?,?"), "line 11"),
        (ARFF.replace("01/02", "01/22"), "not in its declared format"),
        (ARFF.replace("{0,1}", "{" + "a," * 50), "line 6"),
        (ARFF.replace("{0,1}", "{{0,1}"), "line 6"),
        (ARFF.replace("{0,1}", "relational"), "line 6"),
        (ARFF.replace("'2 b', 1", "'C:\\data', 1"), "line 9 is malformed"),
        (ARFF.partition("@data")[0], "ARFF"),
    ],
)
def test_malformed_arff_is_rejected(text, message):
    with pytest.raises(InvalidInputError, match=message):
        read_body(text.encode())


@pytest.mark.parametrize("quote", "'\"")
def test_csv_fast_path_matches_liac_arff(quote):
    header = "@relation t\n@attribute n numeric\n@attribute c {a,'b c'}\n@attribute s string\n"
    text = f"{header}@data\n1.5,{quote}b c{quote},{quote}x,y{quote}\n\n?,a,?\n"
    fast = read_body(text.encode())
    reference = read_body(f"{text}% a comment disables the fast path\n".encode())
    assert fast.rows() == reference.rows() == [(1.5, "b c", "x,y"), (None, "a", None)]
    assert fast.dtypes == reference.dtypes
    for invalid_row in ("x,a,s", "1,z,s", "1,a", "1,a,s,s"):
        with pytest.raises(InvalidInputError, match="line 9"):
            read_body(f"{text}{invalid_row}\n".encode())


ROW_HEADER = "@relation t\n@attribute a real\n@attribute b real\n@attribute y {p,q,}\n@data\n\n"


@pytest.mark.parametrize(
    "row",
    [
        "1.5,2,p,",
        "1.5,2,p % remark, with 'a quote",
        "1.5,2,p,% remark",
        "1.5\t2\tp",
        " 1.5 , 2,\t'p' ",
        '1.5 2 "p"',
        "1.5,,2,p,,",
        "1.5,2,p,{1}",
        "{0 1.5,1 2,}",
        "{0\t1.5, 1 2, 2 p} % remark",
    ],
)
def test_rows_are_tokenized_as_in_weka(row):
    assert read_body(f"{ROW_HEADER}{row}\r\n{row}".encode()).rows() == [(1.5, 2, "p")] * 2


@pytest.mark.parametrize("suffix", ["", "\n,\n", " % remark"])
def test_empty_field_in_a_short_row_is_missing(suffix):
    table = read_body(f"{ROW_HEADER}1,,p\n,2,{suffix}".encode())
    assert table.rows() == [(1, None, "p"), (None, 2, None)]


def test_escapes_and_quoted_delimiters_are_literal():
    text = r"""@relation t
        @attribute 'a b' string
        @attribute y {'5\% {x}', "it's"}
        @data
        'a\tb\\\u001E\101', '5\% {x}'
        'x, % y' "it's"
    """
    assert read_body(text.encode()).rows() == [("a\tb\\\x1eA", "5% {x}"), ("x, % y", "it's")]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,2,p,{2.5}", r"line 7 .* row weight \{2.5\}"),
        ("1,2,'p", "line 7 .* not closed"),
        ("1,2,r", "'y' has 'r', which is not a declared nominal value, at line 7"),
        ("{3 1}", "'3' is not an index from 0 to 2"),
        ("{0 1", "a sparse row must be"),
        ("{0 1, 2}", "a sparse row must be"),
        (r"1,2,'\ud800'", "line 7 .* invalid escape"),
        ("1,2,'" + r"a\\\'" * 50, "line 7 .* not closed"),
    ],
)
def test_malformed_row_error_names_the_cause(row, message):
    with pytest.raises(InvalidInputError, match=message):
        read_body(f"{ROW_HEADER}{row}\n".encode())


def test_nominal_value_with_many_commas_is_parsed():
    value = "x," * 50 + "y z"
    text = f"@relation t\n@attribute c {{a,'{value}'}}\n@data\n{{0 '{value}'}}\n"
    assert read_body(text.encode()).item() == value


def test_long_unquoted_value_is_parsed():
    value = "x" * 200_000
    assert read_body(f"@relation t\n@attribute s string\n@data\n{value} %".encode()).item() == value


def read_date(pattern, text):
    return read_body(
        f'@relation t\n@attribute d date "{pattern}"\n@data\n"{text}"\n'.encode()
    ).item()


ISO_PATTERN = "yyyy-MM-dd'T'HH:mm:ss.SSSX"


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        (ISO_PATTERN, "2024-03-01T10:30:05.250Z", datetime(2024, 3, 1, 10, 30, 5, 250_000, UTC)),
        (ISO_PATTERN, "2024-03-01T10:30:05.000+02", datetime(2024, 3, 1, 8, 30, 5, 0, UTC)),
        (f"{ISO_PATTERN}XX", "2024-03-01T10:30:05.0-03:30", datetime(2024, 3, 1, 14, 0, 5, 0, UTC)),
        ("H:m", "9:5", datetime(1970, 1, 1, 9, 5)),
        ("s.S", "1.5", datetime(1970, 1, 1, 0, 0, 1, 5000)),
        ("yyyyMMddHH", "2024030110", datetime(2024, 3, 1, 10)),
        ("M/d/yy h:mm a", "3/1/99 12:05 AM", datetime(1999, 3, 1, 0, 5)),
        ("EEEE, MMMM d, ''yy", "Friday, March 1, '24", datetime(2024, 3, 1)),
        ("K 'o''clock' a", "0 o'clock PM", datetime(1970, 1, 1, 12)),
        ("yyyy.D k", "2024.61 24", datetime(2024, 3, 1)),
        ("yyyy-MM", "2024-03", datetime(2024, 3, 1)),
        (
            "EEE MMM dd HH:mm:ss zzz yyyy",
            "Fri Mar 01 10:30:05 CET 2024",
            datetime(2024, 3, 1, 9, 30, 5, 0, UTC),
        ),
    ],
)
def test_dates_follow_simple_date_format(pattern, text, expected):
    assert read_date(pattern, text) == expected


@pytest.mark.parametrize(
    ("pattern", "text", "message"),
    [
        ("yyyy-MM-dd", "2023-02-29", "not in its declared format 'yyyy-MM-dd', at line 4"),
        ("yyyy-MM-dd", "2023-02-01 10:30", "not in its declared format"),
        ("H:m z", "9:5 IST", "not in its declared format"),
        ("yyyy-ww", "2024-09", "line 2 .* letter 'w'"),
    ],
)
def test_invalid_date_is_rejected(pattern, text, message):
    with pytest.raises(InvalidInputError, match=message):
        read_date(pattern, text)
