import csv
import io
import re

import polars as pl
import pytest

from streamforest.cli.csv_writer import PredictionWriter
from streamforest.errors import InvalidInputError


def write_prediction(kept_columns, label):
    buffer = io.BytesIO()
    response = {"labels": [label], "classes": [label], "probabilities": [[1.0]]}
    PredictionWriter(buffer).write_block(kept_columns, response)
    return buffer.getvalue().decode()


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
@pytest.mark.parametrize(
    "text",
    ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "\r=1", "a;=1", "a\n=1", '"=1', "\uff1d1"],
)
def test_formulas_are_escaped(text, dtype):
    output = write_prediction(pl.DataFrame({text: pl.Series([text], dtype=dtype)}), text)
    for separator in ",;\t":
        for row in csv.reader(io.StringIO(output, newline=""), delimiter=separator):
            assert not any(re.match(r"\s*[-=+@\uff1d]", cell) for cell in row)
    assert output.count("'") >= 3


@pytest.mark.parametrize(
    "kept_columns", [{"tags": [[1]]}, {"blob": [b"=1"]}, {"prediction": ["x"]}]
)
def test_unwritable_or_duplicate_column_is_rejected(kept_columns):
    with pytest.raises(InvalidInputError):
        write_prediction(pl.DataFrame(kept_columns), "x")


def test_numbers_and_plain_text_are_not_escaped():
    kept_columns = pl.DataFrame(
        {"id": ["007"], "n": [-2.5], "note": ['a-b, "c" é@'], "missing": [None]}
    )
    assert write_prediction(kept_columns, -1).splitlines() == [
        "id,n,note,missing,prediction,probability_-1",
        '007,-2.5,"a-b, ""c"" é@",,-1,1.0',
    ]
