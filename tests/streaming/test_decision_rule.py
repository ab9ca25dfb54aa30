import numpy as np
import pytest

from streamforest.errors import InvalidInputError
from streamforest.streaming.decision_rule import DecisionRule

PROBABILITIES = np.array([[0.9, 0.07, 0.03], [0.6, 0.2, 0.2], [0.1, 0.3, 0.6]])


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "aac"),
        ({"thresholds": {"c": 0.2}}, "acc"),
        ({"thresholds": {"c": 0.7}}, "aab"),
        ({"thresholds": {"b": 0.05, "c": 0.5}}, "bbc"),
        ({"thresholds": {"a": 1, "b": 1, "c": 1}}, "aac"),
        ({"thresholds": {"unseen": 0.01}}, "aac"),
        ({"costs": {"b": 4}}, "abb"),
        ({"thresholds": {"c": 0.5}, "costs": {"b": 20}}, "bbc"),
    ],
)
def test_thresholds_and_costs_change_selected_class(settings, expected):
    class_indices = DecisionRule(**settings).select_classes(PROBABILITIES, "abc")
    assert "".join("abc"[index] for index in class_indices) == expected


@pytest.mark.parametrize(("key", "label"), [("1", 1), (1, 1), ("true", True), ("спам", "спам")])
def test_json_key_matches_typed_label(key, label):
    rule = DecisionRule(thresholds={key: 0.1})
    assert rule.select_classes(np.array([[0.8, 0.2]]), ["other", label]) == [1]


@pytest.mark.parametrize("setting", ["thresholds", "costs"])
@pytest.mark.parametrize("value", [0, -1, float("nan"), float("inf")])
def test_rejects_value_out_of_range(setting, value):
    with pytest.raises(InvalidInputError, match=rf"{setting}\['fraud'\].*got {value}"):
        DecisionRule(**{setting: {"fraud": value}})
