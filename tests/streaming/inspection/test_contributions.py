"""The contributions of columns and tokens to a prediction."""

import numpy as np
import polars as pl
import pytest

from streamforest.models import tokenize_columns
from streamforest.models.preprocessing.keys import WORD, get_feature_type
from streamforest.models.preprocessing.tokenizer import split_words
from streamforest.streaming.inspection.contributions import MAX_VARIANTS_PER_ROW, MIN_REPLACEMENTS
from streamforest.streaming.stream import StreamingModel


def train_model(kind, width):
    rows = pl.from_numpy(np.random.default_rng(0).normal(size=(600, width)))
    model = StreamingModel(kind)
    for block in rows.iter_slices(100):
        model.learn(block, block[:, -1] > 0)
    return model, rows


@pytest.mark.parametrize("kind", ["pdsrf", "linear", "auto"])
def test_decisive_column_has_largest_contribution(kind):
    model, rows = train_model(kind, 4)
    queries = rows.filter(pl.col("column_3").abs() > 1)[:8]
    for query, explanation in zip(
        queries.to_dicts(), model.predict(queries, explain=1).explanations, strict=True
    ):
        contributions = explanation["contributions"]
        assert next(iter(contributions)) == "column_3"
        assert 0.25 < contributions["column_3"] < 0.6
        [single] = model.predict(query, explain=1).explanations
        assert single["contributions"] == pytest.approx(contributions, abs=1e-5)


def test_wide_table_explains_most_relevant_columns():
    model, rows = train_model("pdsrf", 300)
    [explanation] = model.predict(rows[:1], explain=1).explanations
    assert len(explanation["contributions"]) == MAX_VARIANTS_PER_ROW // MIN_REPLACEMENTS
    assert "column_299" in explanation["contributions"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [("FREE  prize!", ["free", "prize", "!"]), ("免费 \uff57in", ["免", "费", "win"]), (" ", [])],
)
def test_split_words_agrees_with_tokenizer(text, expected):
    assert split_words(text)[0] == expected
    keys = tokenize_columns({0: [text]}).keys
    as_tags = tokenize_columns({0: [expected, ["padding"]]}).take(slice(0, 1))
    assert keys[get_feature_type.py_func(keys) == WORD].tolist() == as_tags.keys.tolist()
