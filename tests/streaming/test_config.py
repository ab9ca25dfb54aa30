import numpy as np
import pytest

from streamforest.data import table_from_rows
from streamforest.errors import InvalidInputError, NotTrainedError
from streamforest.streaming.stream import StreamingModel
from tests.support.rows import PROBE, make_learn_body


def configure(model, **changes):
    model.apply_config(model.prepare_config(**changes))


@pytest.fixture
def model():
    model, body = StreamingModel("pdsrf"), make_learn_body(0, 200)
    model.learn(table_from_rows(body["rows"]), body["labels"])
    return model


def test_closed_set_refuses_other_labels(model):
    configure(model, classes=["up", "down", "flat"])
    model.predict({"x": 1}, ["a"])
    with pytest.raises(InvalidInputError, match=r"'pu'.*'flat'") as error:
        model.learn(table_from_rows([{"x": 1}] * 2), ["up", "pu"])
    assert error.value.row == 1
    for refused in (
        lambda: model.label(["a"], ["pu"]),
        lambda: configure(model, thresholds={"pu": 0.5}),
        lambda: configure(model, label_policy={"default_label": "pu", "timeout_seconds": 1}),
    ):
        with pytest.raises(InvalidInputError, match="'pu'"):
            refused()
    assert model.label(["a"], ["flat"]).learned == 1
    configure(model, classes=[])
    assert model.learn({"x": 1}, ["other"]).new_classes == ["other"]


def test_removed_class_leaves_predictions_and_reports(model):
    model.learn(table_from_rows([{"x": 50}] * 30), [7] * 30, [1e12] * 30)
    configure(model, classes=["up", "down"], thresholds={"up": 1, "down": 1})
    for copy in (model, StreamingModel.from_state(model.to_state())):
        prediction = copy.predict(table_from_rows([{"x": 50}, *PROBE["rows"]]))
        assert set(prediction.labels) == set(prediction.classes) == {"up", "down"}
        np.testing.assert_allclose(prediction.probabilities.sum(axis=1), 1)
        assert copy.get_signature(True)[1] == copy.describe()["classes"] == prediction.classes
        assert [item["label"] for item in copy.stats()["per_class"]] == prediction.classes
    configure(model, classes=[])
    assert 7 not in model.predict({"x": 50}).classes
    model.learn({"x": 50}, [7])
    assert 7 in model.predict({"x": 50}).classes


def test_model_without_any_learned_class_is_untrained(model):
    configure(model, classes=["a", "b"])
    with pytest.raises(NotTrainedError):
        model.predict({"x": 1})
    assert model.predict({"x": 1}, ["id"]).labels == [None]


def test_reset_clears_statistics_and_keeps_the_model(model):
    model.learn({"x": 3, "y": 3}, ["down"], [1e12])
    before = model.predict(table_from_rows(PROBE["rows"])).probabilities
    configure(model, reset_stats=True)
    assert (model.stats()["accuracy"], model.stats()["rows_seen"]) == (None, 201)
    assert (model.predict(table_from_rows(PROBE["rows"])).probabilities == before).all()


def test_threshold_for_unknown_class_gives_a_warning(model):
    configure(model, thresholds={"pu": 0.5})
    for report in (model.describe(), model.stats()):
        [warning] = report["warnings"]
        assert (warning["code"], "'pu'" in warning["detail"]) == ("unknown_class", True)
