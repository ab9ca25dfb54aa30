"""The estimators' explanations, prototypes and imputation."""

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from streamforest import MondrianForestClassifier, PDSRFClassifier, RandomForestClassifier

pytestmark = pytest.mark.filterwarnings("ignore:label_leakage")  # each fruit has one color
parametrize_estimators = pytest.mark.parametrize(
    "estimator", [PDSRFClassifier, MondrianForestClassifier]
)


def make_fruit_data(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    classes = rng.integers(3, size=n_rows)
    frame = pd.DataFrame(
        {
            "grams": np.array([10, 120, 180])[classes] + rng.normal(size=n_rows) * 3,
            "cm": np.array([2, 18, 8])[classes] + rng.normal(size=n_rows) * 0.3,
            "color": np.array(["red", "yellow", "green"])[classes],
            "stone": classes == 0,
        }
    )
    return frame, np.array(["cherry", "banana", "apple"])[classes]


def test_explain_returns_training_rows():
    X, y = make_fruit_data(200)
    [explanation] = PDSRFClassifier(random_state=0).fit(X, y).explain(X[7:8], n_similar=3)
    assert explanation["similar_rows"][0]["row"] == X.iloc[7].to_dict()
    assert [similar["label"] for similar in explanation["similar_rows"]] == [y[7]] * 3


@parametrize_estimators
def test_prototype_is_class_center(estimator):
    [prototype] = estimator(random_state=0).fit(*make_fruit_data(600)).prototypes()["cherry"]
    center = {"grams": pytest.approx(10, abs=1), "cm": pytest.approx(2, abs=0.1)}
    assert prototype == center | {"color": "red", "stone": True}


@parametrize_estimators
@pytest.mark.parametrize("column", ["grams", "cm", "color", "stone"])
def test_impute_recovers_missing_column(estimator, column):
    model = estimator(random_state=0).partial_fit(*make_fruit_data(600))
    complete, _ = make_fruit_data(100, seed=1)
    imputed = model.impute(complete.drop(columns=column))
    pd.testing.assert_frame_equal(imputed.drop(columns=column), complete.drop(columns=column))
    if column in ("grams", "cm"):
        assert (imputed[column] - complete[column]).abs().mean() < complete[column].std() / 8
    else:
        assert (imputed[column] == complete[column]).all()


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
def test_impute_returns_frame_of_same_library_and_dtypes(convert):
    X, y = make_fruit_data(300)
    X = X.assign(
        count=X["cm"].round().astype("Int32"),
        stone=X["stone"].astype("boolean"),
        shade=X["color"].astype("category"),
        picked=pd.Timestamp("2024-01-01", tz="Europe/Oslo") + pd.to_timedelta(X["grams"] // 1, "D"),
    )
    model, incomplete = PDSRFClassifier(random_state=0).fit(X, y), X.copy()
    for row, column in enumerate(X.columns):
        incomplete.loc[row, column] = None
    frame = convert(incomplete)
    imputed = model.impute(frame)
    assert type(imputed) is type(frame)
    assert nw.from_native(frame).null_count().row(0) == (1,) * X.shape[1]
    assert nw.from_native(imputed).schema == nw.from_native(frame).schema
    result = nw.from_native(imputed).to_pandas()
    assert not result.isna().any(axis=None)
    assert result["shade"].tolist() == result["color"].tolist() == X["color"].tolist()
    assert (result["picked"] - X["picked"]).abs().max() < pd.Timedelta(days=20)


def test_impute_keeps_index_and_fills_null_column():
    X, y = make_fruit_data(300)
    model, reversed_rows = PDSRFClassifier(random_state=0).fit(X, y), X[::-1]
    pd.testing.assert_frame_equal(model.impute(reversed_rows.assign(color=np.nan)), reversed_rows)
    assert model.impute([X.iloc[0].to_dict() | {"color": None}]) == [X.iloc[0].to_dict()]


def test_impute_preserves_array_column_order():
    X = np.random.default_rng(0).normal(size=(300, 12)) + np.arange(12) * 100
    model, incomplete = PDSRFClassifier(random_state=0).fit(X, X[:, 0] > 0), X[:12].copy()
    np.fill_diagonal(incomplete, np.nan)
    imputed, is_present = model.impute(incomplete), ~np.isnan(incomplete)
    np.testing.assert_array_equal(imputed[is_present], incomplete[is_present])
    np.testing.assert_allclose(np.diag(imputed), np.arange(12) * 100, atol=2)
    np.testing.assert_array_equal(model.impute(X), X)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("make_id", [int, "row-{}".format])
def test_id_column_does_not_affect_outlier_scores(method, make_id):
    features = np.random.default_rng(0).normal(size=(1500, 2))
    features[-1] = 8
    rows = [
        {"id": make_id(index), "a": a, "b": b} for index, (a, b) in enumerate(features.tolist())
    ]
    model = RandomForestClassifier(random_state=0)
    getattr(model, method)(rows[:1000], features[:1000, 0] > 0)
    *inlier_scores, outlier_score = (
        explanation["outlier_score"] for explanation in model.explain(rows[1000:])
    )
    assert np.mean(inlier_scores) == pytest.approx(0.5, abs=0.1)
    assert outlier_score == 1
