import polars as pl
import pytest

from streamforest.data import split_target
from streamforest.errors import InvalidInputError


def test_split_target():
    table = pl.DataFrame({"a": [1], " Churn": ["y"], "w": [2]})
    features, labels, weights = split_target(table, "churn", "W")
    assert (features.columns, labels.to_list(), weights.to_list()) == (["a"], ["y"], [2])
    assert split_target(table, None, "w")[1].name == " Churn"
    assert table.width == 3
    with pytest.raises(InvalidInputError, match=r"no target column 'y'.*'a', ' Churn', 'w'"):
        split_target(table, "y")
    with pytest.raises(InvalidInputError, match="at least one feature"):
        split_target(table[["a"]], "a")
