"""Input warnings as Python warnings."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris

from streamforest import (
    PDSRFClassifier,
    RandomForestClassifier,
    RiverClassifier,
    StreamForestClassifier,
)
from streamforest.estimators.warnings import MAX_COLUMNS_PER_CODE, DataWarning

RNG = np.random.default_rng(0)
Y = RNG.choice(["no", "yes"], 400)
FRAME = pd.DataFrame(RNG.normal(size=(400, 2)), columns=["a", "b"])


def summarize_warnings(caught):
    assert {(warning.category, warning.filename) for warning in caught} == {(DataWarning, __file__)}
    return [(warning.message.code, warning.message.column) for warning in caught]


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_estimator_warns_of_label_leakage(method):
    with pytest.warns(DataWarning, match="'outcome'") as caught:
        getattr(PDSRFClassifier(n_estimators=2), method)(FRAME.assign(outcome=Y == "yes"), Y)
    assert summarize_warnings(caught) == [("label_leakage", "outcome")]


def test_river_warns_of_late_label_leakage():
    model, rows = RiverClassifier("pdsrf", n_estimators=2), FRAME.to_dict("records")
    for row, label in zip(rows, Y, strict=True):
        model.learn_one(row, label)
    with pytest.warns(DataWarning) as caught:  # noqa: PT031
        for row, label in zip(rows, Y, strict=True):
            model.learn_one(row | {"outcome": label}, label)
    assert summarize_warnings(caught) == [("label_leakage", "outcome")]


def test_loop_warns_once_for_each_column_up_to_limit():
    model = PDSRFClassifier(n_estimators=2).fit(FRAME, Y)
    with pytest.warns(DataWarning) as caught:  # noqa: PT031
        for index in range(60):
            model.predict([{"a": 0, "b": 0, f"typo{index // 3}": index}])
    expected = [("unknown_columns", f"typo{index}") for index in range(MAX_COLUMNS_PER_CODE)]
    assert summarize_warnings(caught) == expected


def test_frame_without_trained_column_warns():
    with pytest.warns(DataWarning) as caught:
        PDSRFClassifier(n_estimators=2).fit(FRAME, Y).predict(FRAME[["a"]])
    assert summarize_warnings(caught) == [("missing_column", "b")]


def test_warnings_can_be_filtered_by_code():
    model = PDSRFClassifier(n_estimators=2)
    with warnings.catch_warnings(action="error"):
        warnings.filterwarnings("ignore", "label_leakage")
        model.fit(FRAME.assign(outcome=Y), Y)
        for _ in range(2):
            with pytest.raises(DataWarning, match="typo"):
                model.predict(FRAME.assign(outcome=Y, typo=1))


@pytest.mark.parametrize("estimator", [StreamForestClassifier, PDSRFClassifier])
def test_partial_fit_learns_table_sorted_by_class(estimator):
    X, y = load_iris(return_X_y=True)
    noisy = X.repeat(10, axis=0) + np.random.default_rng(0).normal(0, 0.1, (1500, 4))
    with pytest.warns(DataWarning) as caught:
        model = estimator(random_state=0).partial_fit(noisy, y.repeat(10))
    assert summarize_warnings(caught) == [("sorted_by_class", None)]
    assert min(model.score(X[y == label], y[y == label]) for label in range(3)) > 0.85


def test_stray_text_warns_once_in_learning_and_prediction():
    stray = FRAME.astype({"a": object})
    stray.loc[[3, 5], "a"] = "Unknown"
    with pytest.warns(DataWarning, match=r"'a'") as caught:
        PDSRFClassifier(n_estimators=2).partial_fit(stray, Y).partial_fit(stray, Y)
    [warning] = caught
    assert (warning.message.count, "Unknown" in warning.message.detail) == (2, True)
    with pytest.warns(DataWarning, match="Unknown"):
        PDSRFClassifier(n_estimators=2).fit(FRAME, Y).predict(stray)


@pytest.mark.parametrize("method", ["predict", "learn"])
def test_river_warns_of_stray_text(method):
    model = RiverClassifier("pdsrf", n_estimators=2)
    for row, label in zip(FRAME[:50].to_dict("records"), Y, strict=False):
        model.learn_one(row, label)
    row = {"a": "Unknown", "b": 0}
    with pytest.warns(DataWarning, match="Unknown") as caught:  # noqa: PT031
        for _ in range(3):
            model.predict_proba_one(row) if method == "predict" else model.learn_one(row, "no")
    assert [column for _, column in summarize_warnings(caught)] == ["a"]


def test_partial_fit_keeps_order_on_request():
    X, y = load_iris(return_X_y=True)
    model = PDSRFClassifier(n_estimators=2).partial_fit(X, y, keep_order=True)
    _, newest_first = model.stream_.model.sample_buffer.get_newest_rows(len(y))
    assert newest_first[::-1].tolist() == y.tolist()


def test_unsupervised_forest_counts_each_stray_value_once():
    rows = [{"a": value} for value in [*range(20), "Unknown"]]
    with pytest.warns(DataWarning, match="has 1 value") as caught:
        RandomForestClassifier(n_estimators=3).fit(rows)
    assert [warning.message.count for warning in caught] == [1]


def test_partial_fit_applies_the_remedy_for_a_declared_type():
    model = PDSRFClassifier(columns={"a": "number"}).partial_fit([{"a": 1}, {"a": 2}], [0, 1])
    with pytest.raises(ValueError, match="'a': 'inferred'"):
        model.partial_fit([{"a": "Unknown"}], [0])
    with pytest.warns(DataWarning, match="mixed_values"):
        model.set_params(columns={"a": "inferred"}).partial_fit([{"a": "Unknown"}], [0])
    assert model.stream_.model.rows_seen == 3
