import shlex

import pytest

from streamforest.cli.output import format_error
from streamforest.errors import InvalidInputError, Remedy


def get_remedy_line(remedy):
    return format_error(InvalidInputError("Detail.", remedy=remedy)).splitlines()[1]


@pytest.mark.parametrize("column", ["zip", "post code", "it's", "$HOME"])
def test_declare_type_remedy_is_shell_quoted(column):
    line = get_remedy_line(Remedy("declare_type", column, ("category", "ignore")))
    expected = ["--column", f"{column}=category", "or", "--column", f"{column}=ignore"]
    assert shlex.split(line.removeprefix("Correct the data, or declare the type:")) == expected


@pytest.mark.parametrize(
    ("remedy", "expected"),
    [
        (Remedy("set_option", "separator", (",", ";")), "--separator , or --separator ';'"),
        (Remedy("set_option", "separator", ("\t",)), r"--separator $'\t'"),
        (Remedy("set_option", "header", ("false", "true")), "--no-header or --header"),
        (Remedy("resume_learning"), '{"paused": false}'),
        (Remedy("learn_rows"), "streamforest replay"),
    ],
)
def test_remedy_is_worded_for_the_command_line(remedy, expected):
    assert expected in get_remedy_line(remedy)
