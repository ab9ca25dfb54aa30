"""Column scores and feature selection, on data whose informative columns are known."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from scipy.stats import rankdata
from scipy.stats.contingency import association, crosstab
from sklearn.datasets import load_iris
from sklearn.metrics import mutual_info_score

from streamforest.streaming.inspection.feature_ranking import SCORERS, build_ranking, score_columns
from streamforest.streaming.inspection.feature_selection import select_columns
from streamforest.streaming.inspection.ranking_dataset import encode_ranking_dataset

parametrize_methods = pytest.mark.parametrize("method", SCORERS)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def make_dataset(columns, labels):
    return encode_ranking_dataset(
        pl.DataFrame({**columns, "label": labels}), "label", task="classification"
    )


def rank_columns(columns, labels, method):
    """Return the scores by column name, in descending order."""
    dataset, encoder = make_dataset(columns, labels)
    ranking = build_ranking(encoder, score=score_columns(dataset, method))
    return {entry["column"]: entry["score"] for entry in ranking}


def select_names(columns, labels, selection, keep=None):
    dataset, encoder = make_dataset(columns, labels)
    indices = select_columns(dataset, selection, "mutual_information", keep)
    return [list(encoder.features_by_column)[index] for index in indices]


def make_noise_columns(rng, n_rows, n_columns):
    return {f"noise{index}": rng.normal(size=n_rows) for index in range(n_columns)}


def test_univariate_scores_match_reference_implementations(rng):
    labels = rng.integers(2, size=40_000)
    size, shop = rng.integers(6, size=40_000) + 2 * labels, rng.integers(3 + labels)
    columns = {"size": size, "shop": np.array(list("abcd"))[shop]}
    bits = {name: mutual_info_score(values, labels) / np.log(2) for name, values in columns.items()}
    assert rank_columns(columns, labels, "mutual_information") == pytest.approx(bits, abs=1e-3)
    spearman = np.corrcoef(rankdata(size), labels)[0, 1]
    cramers_v = association(crosstab(shop, labels).count)
    expected = {"size": spearman, "shop": cramers_v}
    assert rank_columns(columns, labels, "correlation") == pytest.approx(expected, abs=1e-3)
    expected = {"size": 2 / 3, "shop": 5 / 8}
    assert rank_columns(columns, labels, "accuracy") == pytest.approx(expected, abs=0.01)


def test_rare_classes_are_merged(rng):
    labels = rng.integers(1000, size=3000) // rng.integers(1, 100, size=3000)
    columns = {"code": [f"code {label}" for label in labels]} | make_noise_columns(rng, 3000, 1)
    scores = rank_columns(columns, labels, "mutual_information")
    assert np.log2(50) > scores["code"] > 3
    assert scores["noise0"] < 0.05


@parametrize_methods
def test_iris_columns_rank_above_100_noise_columns(method, rng):
    iris = load_iris()
    columns = dict(zip(iris.feature_names, iris.data.T, strict=True))
    columns |= make_noise_columns(rng, 150, 100)
    assert set(list(rank_columns(columns, iris.target, method))[:4]) == set(iris.feature_names)


@parametrize_methods
def test_categories_dates_and_missingness_rank_above_ids_and_noise(method, rng):
    labels = rng.integers(2, size=1500)
    shop, day, is_missing, amount = labels ^ (rng.random((4, 1500)) < 0.2)
    offsets = 7 * rng.integers(200, size=1500) + np.where(day, 5, 1)
    informative = {
        "shop": [f"shop {index}" for index in 2 * rng.integers(20, size=1500) + shop],
        "day": [dt.date(2020, 1, 6) + dt.timedelta(days) for days in offsets.tolist()],
        "missing": np.where(is_missing, np.nan, rng.normal(size=1500)),
        "amount": np.append(amount[:-1] + rng.normal(0, 0.1, 1499), 1e300),
    }
    uninformative = {
        "id": [f"user {index}" for index in range(1500)],
        "zip": [f"zip {index}" for index in rng.integers(200, size=1500)],
        "same": [7] * 1500,
        "wide": rng.normal(0, 1e200, 1500),
    }
    scores = rank_columns(uninformative | informative, labels, method)
    assert set(list(scores)[:4]) == informative.keys()


@pytest.mark.parametrize("method", ["permutation", "splits"])
def test_forest_importances_detect_xor_columns(method, rng):
    columns = make_noise_columns(rng, 1500, 6)
    labels = (columns["noise2"] > 0) ^ (columns["noise4"] > 0)
    assert set(list(rank_columns(columns, labels, method))[:2]) == {"noise2", "noise4"}
    assert max(rank_columns(columns, labels, "mutual_information").values()) < 0.02


@parametrize_methods
@pytest.mark.parametrize("seed", range(12))
def test_scores_are_finite_for_degenerate_tables(method, seed):
    rng = np.random.default_rng(seed)
    n_rows = [1, 2, 3, 40][seed % 4]
    values = rng.choice([np.nan, 0, 1, -1e308, 1e308], (3, n_rows), p=rng.dirichlet([0.3] * 5))
    columns = {"a": values[0], "b": values[1], "c": values[2].astype(str), "d": [1] * n_rows}
    labels = rng.integers([1, 2, 30][seed % 3], size=n_rows)
    assert np.isfinite(list(rank_columns(columns, labels, method).values())).all()


@pytest.mark.parametrize("selection", ["filter", "wrapper", "embedded"])
def test_selection_finds_informative_columns(selection, rng):
    a, b, c = rng.normal(size=(3, 800))
    columns, labels = {"a": a, "b": b, "c": c} | make_noise_columns(rng, 800, 9), 2 * a + b + c > 0
    selected = select_names(columns, labels, selection)
    assert set(selected[:3]) == {"a", "b", "c"}
    assert len(selected) <= 4
    assert select_names(columns, labels, selection, keep=1) == ["a"]


def test_only_wrapper_selection_skips_redundant_column(rng):
    a, b = rng.normal(size=(2, 800))
    columns, labels = {"a": a, "copy": 3 * a, "b": b}, 2 * a + b > 0
    assert set(select_names(columns, labels, "filter", keep=2)) == {"a", "copy"}
    assert select_names(columns, labels, "wrapper", keep=2)[1] == "b"
    assert len(select_names(columns, labels, "wrapper", keep=9)) == 3
