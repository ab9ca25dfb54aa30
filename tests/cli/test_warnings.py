"""Every command sums the warnings of its blocks into one summary."""

import pytest

STRAY_ROWS = [3, 450, 451, 1100]


@pytest.fixture
def stray_csv(sample_csv):
    header, *lines = sample_csv.read_text().splitlines()
    for row in STRAY_ROWS:
        lines[row] = "Unknown," + lines[row].partition(",")[2]
    path = sample_csv.with_name("stray.csv")
    path.write_text("\n".join([header, *lines]))
    return path


def get_warning_line(result):
    (line,) = [line for line in result.stderr.splitlines() if "Unknown" in line]
    return line


@pytest.mark.parametrize(
    "arguments",
    [
        ("evaluate", "--kind", "pdsrf", "--block", 100),
        ("evaluate", "--kind", "pdsrf,mondrian", "--block", 100, "--delay", 150),
        ("replay", "--kind", "pdsrf", "--block", 100),
        ("features",),
        ("analyze", "--trees", 10),
    ],
)
def test_stray_values_are_counted_once(run_cli, client, stray_csv, arguments):
    model_options = ("--model", client.model) if arguments[0] == "replay" else ()
    result = run_cli(*arguments, stray_csv, *model_options, "--json")
    (warning,) = result.json["warnings"]
    assert (warning["column"], warning["count"]) == ("size", len(STRAY_ROWS))
    assert get_warning_line(result) == f"Warning in column 'size' (4 in total): {warning['detail']}"


def test_predict_sums_local_and_served_warnings(run_cli, client, model_file, stray_csv):
    run_cli("import", model_file, "--model", client.model)
    for options in (("--from", model_file), ("--model", client.model)):
        result = run_cli("predict", stray_csv, "--block", 100, *options)
        assert get_warning_line(result).startswith("Warning in column 'size' (4 in total)")
