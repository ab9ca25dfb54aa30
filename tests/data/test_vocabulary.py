from math import nan

import numpy as np
import pytest

from streamforest.data.vocabulary import CategoryVocabulary
from streamforest.errors import InvalidStateError


def test_pruning_keeps_the_newest_referenced_strings_that_fit_the_budget():
    vocabulary = CategoryVocabulary()
    vocabulary.add({1.0: "a", 2.0: "b", 3.0: "c", 4.0: "unreferenced"})
    codes = np.array([[3, nan], [2, 3], [1, 2]])
    vocabulary.prune(codes, model_budget_bytes=300_000)  # enough for two strings
    assert vocabulary.get_decodable_mask(codes).tolist() == [True, True, False]
    assert vocabulary.to_state()["strings"] == ["c", "b"]


def test_from_state_rejects_an_inconsistent_size():
    with pytest.raises(InvalidStateError, match="expected 0 to 0 bytes, got 1"):
        CategoryVocabulary.from_state(CategoryVocabulary().to_state() | {"bytes_after_pruning": 1})
