"""The estimators return the caller's own label values."""

import pickle
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.model_selection import cross_val_score

from streamforest import PDSRFClassifier, RandomForestClassifier, RiverClassifier
from streamforest.errors import InvalidInputError
from streamforest.estimators.warnings import DataWarning

CLASS_INDICES = np.arange(60) % 2
X = (CLASS_INDICES * 10 + np.random.default_rng(0).random(60)).reshape(-1, 1)
LABEL_PAIRS = [
    np.array([" >50K", " <=50K"]),
    np.array(["1.10", "1.1"], object),
    np.array(["a ", "a"], np.dtypes.StringDType()),
    np.array(["NA", "yes"]),
    np.array(["", " "]),
    np.array(["?", "nan"]),
    np.array(["True", "true"]),
    np.array(['"?"', "?"]),
    np.array([7, 3], np.uint8),
    np.array([2**63 + 1, 2**63], np.uint64),
    np.array([0.1, 2], np.float32),
    np.array([True, False]),
    np.array(["2024-02-01", "2024-01-01"], "datetime64[D]"),
    np.array(["2024-01-01T00:00:00.000000002", "2024-01-01T00:00:00.000000001"], "datetime64[ns]"),
    np.array([90, 30], "timedelta64[s]"),
    np.array([date(2024, 2, 1), date(2024, 1, 1)]),
    np.array([datetime(2024, 2, 1, tzinfo=UTC), datetime(2024, 1, 1, tzinfo=UTC)]),
    np.array([Decimal("1.5"), Decimal("0.25")]),
]


def create_estimator():
    return PDSRFClassifier(n_estimators=5, random_state=0)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("pair", LABEL_PAIRS, ids=str)
def test_labels_keep_their_values_and_dtype(pair, method, tmp_path):
    y = pair[CLASS_INDICES]
    model = getattr(create_estimator(), method)(X, y)
    model.save(tmp_path / "model")
    for copy in (pickle.loads(pickle.dumps(model)), type(model).load(tmp_path / "model"), model):
        np.testing.assert_array_equal(copy.predict(X), y, strict=True)
        np.testing.assert_array_equal(copy.partial_fit(X, y).classes_, np.unique(y), strict=True)
        assert [row["similar_rows"][0]["label"] for row in copy.explain(X[:2])] == list(pair)
        assert [copy.prototypes()[label][0]["x0"] // 10 for label in pair] == [0, 1]


@pytest.mark.parametrize("labels", [[" <=50K", " >50K"], ["1.1", "1.10"]])
@pytest.mark.parametrize("estimator", [PDSRFClassifier, RandomForestClassifier])
def test_cross_validation_scores_unnormalized_labels(estimator, labels):
    y = pd.Series(np.array(labels)[CLASS_INDICES])
    assert cross_val_score(estimator(n_estimators=5), X, y, cv=2).tolist() == [1, 1]


@pytest.mark.parametrize("pair", [[True, False], [4, 2], ["b", "a"]], ids=str)
@pytest.mark.parametrize(
    "convert",
    [
        lambda y: pd.Series(y).convert_dtypes(),
        lambda y: pd.Series(y).convert_dtypes(dtype_backend="pyarrow"),
        lambda y: pd.Series(y).convert_dtypes().astype("category"),
        lambda y: pd.Series(y, dtype=object),
        pd.Categorical,
        pl.Series,
        pa.array,
        lambda y: pa.chunked_array([pa.array(y).dictionary_encode()]),
        tuple,
    ],
)
def test_label_container_does_not_change_classes(convert, pair):
    y = [pair[index] for index in CLASS_INDICES]
    model = create_estimator().partial_fit(X, convert(y)).partial_fit(X, y)
    assert repr(model.classes_.tolist()) == repr(sorted(pair))
    assert repr(model.stream_.encoder.classes) == repr(pair)
    assert model.score(X, y) == 1


@pytest.mark.parametrize(
    "y",
    [
        ["a", None],
        pd.array([True, None], "boolean"),
        pd.Categorical(["a", None]),
        pl.Series([1, None]),
        pa.array(["a", None]),
        np.array(["2024-01-01", "NaT"], "datetime64[ns]"),
    ],
)
def test_null_label_is_rejected(y):
    with pytest.raises(InvalidInputError, match=r"Row 1 .* label is missing"):
        create_estimator().fit(X[:2], y)


def test_equal_labels_and_their_strings_are_one_class():
    model = create_estimator().partial_fit(X[:2], [0, 1])
    for y in ([False, True], np.array([0.0, 1.0]), ["0", "1"]):
        model.partial_fit(X[:2], y)
    np.testing.assert_array_equal(model.classes_, np.array([0, 1]), strict=True)


@pytest.mark.parametrize("variant", ["Fraud", "fraud "])
def test_later_variant_is_rejected_unless_declared(variant):
    model, river = create_estimator().partial_fit(X[:1], ["fraud"]), RiverClassifier("pdsrf")
    river.learn_one({"a": 1}, "fraud")
    with pytest.raises(InvalidInputError, match=f"'{variant}'.*'fraud'"):
        model.partial_fit(X[:1], [variant])
    with pytest.raises(InvalidInputError, match=f"'{variant}'.*'fraud'"):
        river.learn_one({"a": 1}, variant)
    assert model.classes_.tolist() == ["fraud"]
    model.partial_fit(X[:1], ["fraud"], classes=["fraud", variant]).partial_fit(X[1:2], [variant])
    assert model.predict(X[:2]).tolist() == ["fraud", variant]


def test_rejected_rows_and_rows_of_weight_zero_add_no_class():
    model = create_estimator().partial_fit(X[:2], ["a", "b"], sample_weight=[1, 0])
    with pytest.raises(InvalidInputError):
        model.partial_fit([[np.inf]], ["c"])
    assert model.classes_.tolist() == ["a"]


@pytest.mark.parametrize("pair", LABEL_PAIRS, ids=str)
def test_river_returns_and_saves_label_values(pair, tmp_path):
    model = RiverClassifier("pdsrf", n_estimators=5, seed=0, classes=pair).clone()
    for row, label in zip(X[:12, 0], pair[CLASS_INDICES], strict=False):
        model.learn_one({"a": row}, label)
    assert [model.predict_one({"a": row}) for row in X[:2, 0]] == list(pair)
    model.save(tmp_path / "model")
    loaded = PDSRFClassifier.load(tmp_path / "model")
    assert list(loaded.predict([{"a": row} for row in X[:2, 0]])) == list(pair)


def test_later_spelling_of_same_number_is_new_class_with_warning():
    model = RiverClassifier("pdsrf")
    model.learn_one({"a": 0}, "1.1")
    with pytest.warns(DataWarning, match=r"similar_classes: .*'1\.10'.*'1\.1'"):
        model.learn_one({"a": 9}, "1.10")
    assert list(model.predict_proba_one({"a": 9})) == ["1.1", "1.10"]


@pytest.mark.parametrize(
    ("pair", "expected"),
    [
        ([" <=50K", " >50K"], ["<=50K", ">50K"]),
        (["1.10", "1.1"], ['"1.10"', "1.1"]),
        (["?", "NA"], ['"?"', "NA"]),
    ],
)
def test_service_names_classes_and_accepts_either_spelling(pair, expected, server, tmp_path):
    path, y = tmp_path / "model", np.array(pair)[CLASS_INDICES]
    create_estimator().fit(X, y).save(path)
    url = f"/models/{tmp_path.name.replace('_', '-')}"
    server.http.put(f"{url}/export", content=path.read_bytes()).raise_for_status()
    for labels in (pair, expected):
        body = [{"x0": row, "y": label} for row, label in zip(X[:2, 0], labels, strict=True)]
        assert server.http.post(f"{url}/learn?target=y", json=body).json()["accuracy"] == 1
    response = server.http.post(f"{url}/predict", json=X[:2].tolist()).json()
    assert response["labels"] == response["classes"] == expected
    path.write_bytes(server.http.get(f"{url}/export").content)
    np.testing.assert_array_equal(PDSRFClassifier.load(path).predict(X), y, strict=True)


@pytest.mark.parametrize("costs", [{}, {"b": 1000}])
def test_loaded_model_applies_closed_set_of_classes(costs, tmp_path):
    model = create_estimator().fit(X, np.array(["c", "b"])[CLASS_INDICES])
    model.stream_.apply_config(model.stream_.prepare_config(costs=costs))
    model.stream_.apply_config(model.stream_.prepare_config(classes=["c", "a"]))
    model.save(tmp_path / "model")
    loaded = PDSRFClassifier.load(tmp_path / "model")
    assert loaded.classes_.tolist() == ["a", "c"]
    assert loaded.predict_proba(X[:2]).tolist() == [[0, 1], [0, 1]]
    assert loaded.predict(X[:2]).tolist() == ["c", "c"]
    assert list(loaded.prototypes()) == ["c"]
    with pytest.raises(InvalidInputError, match="not one of the model's classes"):
        loaded.partial_fit(X[:1], ["d"], classes=["d"])
    loaded.stream_.apply_config(loaded.stream_.prepare_config(classes=[]))
    assert loaded.partial_fit(X[:1], ["b"]).classes_.tolist() == ["a", "b", "c"]
