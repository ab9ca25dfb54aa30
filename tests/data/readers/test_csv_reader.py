"""Real-world CSV variants parse to the same table, or raise an error that names the cause."""

import pytest

from streamforest.data import TextOptions, read_body
from streamforest.errors import InvalidInputError, Remedy

CLEAN = "size,city,y\n1234.5,Zürich,a\n-2,,b\n0.25,New York,a\n"
RECORDS = [
    {"size": "1234.5", "city": "Zürich", "y": "a"},
    {"size": "-2", "city": None, "y": "b"},
    {"size": "0.25", "city": "New York", "y": "a"},
]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
HEADER, ROWS = CLEAN.split("\n", 1)

VARIANTS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no trailing newline": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "decimal commas with tabs": GERMAN.replace(";", "\t"),
    "grouped with points": GERMAN.replace("1234", "1.234"),
    "grouped with spaces": GERMAN.replace("1234", "1\u202f234"),
    "grouped with commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "excel's hint": "sep=;\n" + GERMAN,
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "padded header": " size , city ,y \n" + ROWS,
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n"),
    "blank rows": CLEAN.replace("a\n", "a\n,,\n"),
    "blank rows with crlf": CLEAN.replace("a\n", "a\r\n,,\r\n"),
    "title": "Quarterly report\n\n" + CLEAN,
    "padded title": "Quarterly report,,\n,,\n" + CLEAN,
    "title with a comma": "Report, first quarter\n" + GERMAN,
    "markdown fence": f"```csv\n{CLEAN}```\n",
    "comment": "# made by export, version 2\n" + CLEAN,
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators in rows": HEADER + "\n" + ROWS.replace("\n", ",\n"),
    "row names": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    "concatenated files": CLEAN.replace("b\n", f"b\n{HEADER}\n"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant_parses_to_the_same_table(variant):
    assert read_body(VARIANTS[variant].encode()).to_dicts() == RECORDS


@pytest.mark.parametrize("charset", ["cp1252", "utf-16", "utf-16-le"])
def test_charset_other_than_utf8_must_be_specified(charset):
    body = CLEAN.encode(charset)
    with pytest.raises(InvalidInputError, match="specify its charset") as raised:
        read_body(body)
    assert raised.value.remedy == Remedy("set_option", "charset", ("cp1252", "utf-16"))
    assert read_body(body, f"text/csv; charset={charset}").to_dicts() == RECORDS
    assert read_body(body, options=TextOptions(charset)).to_dicts() == RECORDS


@pytest.mark.parametrize(
    ("text", "expected_rows"),
    [
        ('a,b\n"x, ""y""\nz",1\n', [('x, "y"\nz', "1")]),
        ('a,b\n5" disk,1\n3" disk,2\n', [('5" disk', "1"), ('3" disk', "2")]),
        ('a,b\n"x,y",\n"",""""\n', [("x,y", None), (None, '"')]),
        ('"a","b"\n1,2\n"a","b"\n"",""\n3,4\n', [("1", "2"), ("3", "4")]),
        ("a,b\nx;y|z,1\nx^,2\n", [("x;y|z", "1"), ("x^", "2")]),
        ("a,b\nx^2,1\n", [("x^2", "1")]),  # x^ is also a zlib header
        ('a\n1\n""\n\n2\n', [("1",), (None,), ("2",)]),
        ("0,1\n0,1\n", [("0", "1")]),
        ("2019,2020,y\n5,6,a\n", [("5", "6", "a")]),
        ("# a,b\n1,2\n", [("1", "2")]),
        ("a;b\n1.234;0,5\n", [("1234", "0.5")]),
        ("a;b\n1.234;0.5\n", [("1.234", "0.5")]),
        ("a;b\n192.168.100.200;0,5\n", [("192.168.100.200", "0.5")]),
        (",a\n0,x\n1,y\n", [("x",), ("y",)]),
        ("ab,^a.*$\n1,2\n", [("1", "2")]),
        ("a,b\n", []),
    ],
)
def test_edge_cases_parse_to_expected_rows(text, expected_rows):
    assert read_body(text.encode()).rows() == expected_rows


@pytest.mark.parametrize(
    ("text", "options", "expected_rows"),
    [
        ("a;b\n1.234;x\n", {"decimal": ","}, [("1234", "x")]),
        ("a;b\n1.234;x\n", {"decimal": "."}, [("1.234", "x")]),
        ('a,b\n"1,5",x\n', {"decimal": ","}, [("1.5", "x")]),
        ('a,b\n"1,234",x\n', {"decimal": "."}, [("1234", "x")]),
        ("5.1,3.5,x\n", {"header": False}, [("5.1", "3.5", "x")]),
        ("2,1\n3,4\n", {"header": True}, [("3", "4")]),
        ("a b\n1  2\n", {"separator": " "}, [("1", "2")]),
    ],
)
def test_options_resolve_ambiguous_input(text, options, expected_rows):
    assert read_body(text.encode(), options=TextOptions(**options)).rows() == expected_rows


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("a,b1,2", "--data-binary"),
        ("\ufeff\r\n", "empty"),
        ("a,b,a\n1,2,3\n", "Duplicate column name 'a'"),
        ("a,b,c\n1,2,3\n4,5\n", "Line 3 has 2 values"),
        ("a,b,c\n1,2\n3,4,5,6\n", "Line 2 has 2 values"),
        ("a,b,c\n1,2,3,4\n5,6\n", "Line 2 has 4 values"),
        ('a,b\n1,"x\n2,y\n', "Line 2 has a quote that is not closed"),
        ('a,b,c\n1,2,3\n"4,5",6\n', "Line 3 has 2 values"),
        ("a,b\n1,2\n3,4,5\n", "Line 3 has 3 values"),
        ("a,b\n1,2,3\n4,5,6\n", "Line 2 has 3 values"),
        ('a,b\n1,"x"y\n', "Line 2 has a quote"),
        ("a,,c\n1,2,3\n", "Column 2 has values but no name"),
    ],
)
def test_malformed_csv_is_rejected(text, message):
    with pytest.raises(InvalidInputError, match=message):
        read_body(text.encode())


@pytest.mark.parametrize(
    ("text", "message", "option", "values"),
    [
        ("a;b\n1.234;x\n987;y\n", "'1.234'", "decimal", (",", ".")),
        ("a;b\n1,5;\0\n2\n", "separator is ambiguous", "separator", (",", ";")),
        (
            "5.1,3.5,setosa\n4.9,3.0,virginica\n",
            "Line 1 .* looks like data",
            "header",
            ("false", "true"),
        ),
        ("1.5,2.5,3\n4,5,6\n", "looks like data", "header", ("false", "true")),
        ("sunny,hot,no\nsunny,mild,no\n", "looks like data", "header", ("false", "true")),
    ],
)
def test_ambiguous_dialect_suggests_an_option(text, message, option, values):
    with pytest.raises(InvalidInputError, match=message) as raised:
        read_body(text.encode())
    assert raised.value.remedy == Remedy("set_option", option, values)


@pytest.mark.parametrize(
    ("option", "value"), [("charset", "hex"), ("separator", "ab"), ("decimal", ";")]
)
def test_invalid_option_error_names_the_option_and_value(option, value):
    with pytest.raises(InvalidInputError, match=f"{option}.*{value!r}"):
        TextOptions(**{option: value})


def test_values_and_line_numbers_are_correct_across_chunk_boundaries():
    note = "line\n" * 300
    text = "n;note\n" + "".join(f'{n},5;"{note}"\n' for n in range(1000)) + "1.234;x\n"
    table = read_body(text.encode())
    assert table["n"].to_list() == [f"{n}.5" for n in range(1000)] + ["1234"]
    assert set(table["note"]) == {note, "x"}
    with pytest.raises(InvalidInputError, match="Line 301003 has 1 values"):
        read_body(f"{text}truncated".encode())
