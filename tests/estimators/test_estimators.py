"""Behavior common to all scikit-learn estimators."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError

from streamforest import PDSRFClassifier, StreamForestClassifier, estimators
from streamforest.data import table_from_rows
from streamforest.errors import InvalidInputError
from streamforest.models import KINDS
from streamforest.streaming.stream import StreamingModel

ESTIMATORS = [
    value
    for value in vars(estimators).values()
    if hasattr(value, "kind") and is_classifier(value())
]
pytestmark = pytest.mark.filterwarnings("ignore:sorted_by_class")  # as iris is
parametrize_estimators = pytest.mark.parametrize("estimator", ESTIMATORS)

IRIS = load_iris()
X, Y = IRIS.data, IRIS.target_names[::-1][IRIS.target]  # the classes arrive in reverse order
FRAME = pd.DataFrame(X, columns=IRIS.feature_names)


@parametrize_estimators
def test_fit_sorts_classes_and_discards_previous_fit(estimator):
    model = estimator(random_state=0).fit(FRAME[:60], ["old"] * 60).fit(X[::2], Y[::2])
    assert model.classes_.tolist() == ["setosa", "versicolor", "virginica"]
    assert not hasattr(model, "feature_names_in_")
    assert model.score(X[1::2], Y[1::2]) > 0.9
    refitted = clone(model).set_params(n_jobs=1).fit(X[::2], Y[::2])
    np.testing.assert_array_equal(refitted.predict_proba(X), model.predict_proba(X))


@parametrize_estimators
def test_partial_fit_matches_streaming_model(estimator):
    model = estimator(random_state=3)
    stream = StreamingModel(estimator.kind, estimator.defaults, seed=3)
    for start in range(0, 150, 25):
        rows, labels = X[start : start + 25], Y[start : start + 25]
        model.partial_fit(rows, labels, sample_weight=1 + rows[:, 0])
        stream.learn(table_from_rows(rows), labels, 1 + rows[:, 0])
        assert model.classes_.tolist() == sorted(set(Y[: start + 25]))
    expected = stream.predict(table_from_rows(X)).probabilities
    np.testing.assert_array_equal(model.predict_proba(X)[:, ::-1], expected)


def test_partial_fit_accepts_declared_classes_and_mixed_label_types():
    model = PDSRFClassifier().partial_fit([[0]], [5], classes=np.array([9, 5, 2]))
    assert model.predict_proba([[0]]).tolist() == [[0, 1, 0]]
    model.partial_fit([[8]] * 30, ["other"] * 30)
    assert model.classes_.tolist() == [2, 5, 9, "other"]
    assert model.predict([[8]]).tolist() == ["other"]


def test_frames_and_records_match_by_name_and_arrays_by_position():
    model = PDSRFClassifier().fit(FRAME, pl.Series(Y))
    expected = model.predict_proba(FRAME)
    swapped = FRAME.iloc[:, ::-1]
    frames = swapped, pl.DataFrame(swapped), pa.table(swapped)
    for rows in (*frames, swapped.to_dict("records"), X, X.tolist()):
        np.testing.assert_array_equal(model.predict_proba(rows), expected)
    with pytest.warns(UserWarning, match="typo"):
        model.predict(FRAME.assign(typo=1))
    with pytest.raises(InvalidInputError, match="X has 3 features"):
        model.predict(X[:, :3])


def test_invalid_first_batch_leaves_estimator_unfitted():
    model = PDSRFClassifier()
    with pytest.raises(InvalidInputError, match="Row 1"):
        model.partial_fit([[1], [np.inf]], [0, 1])
    with pytest.raises(NotFittedError):
        model.predict([[1]])


def test_explicit_parameter_overrides_preset():
    name, preset_value = next(
        (name, value)
        for name, value in KINDS["pdsrf"].PAPER.items()
        if KINDS["pdsrf"].model_fields[name].default not in (value, None)
    )
    default = KINDS["pdsrf"].model_fields[name].default
    for params, expected in (({}, preset_value), ({name: default}, default)):
        model = PDSRFClassifier(preset="paper", **params).fit(X, Y)
        assert getattr(model.stream_.model.params, name) == expected


def test_invalid_parameters_raise():
    with pytest.raises(TypeError, match="no parameter 'trees'"):
        PDSRFClassifier(trees=3)
    with pytest.raises(InvalidInputError, match="memory_mb"):
        PDSRFClassifier(memory_mb=-1).fit(X, Y)


def test_pickled_estimators_predict_and_learn_identically_in_new_process():
    models = [estimator().fit(X[::2], Y[::2]) for estimator in ESTIMATORS]
    script = """
import pickle, sys
models, X, Y = pickle.load(sys.stdin.buffer)
results = [[model.predict_proba(X), model.partial_fit(X, Y).predict_proba(X)] for model in models]
pickle.dump(results, sys.stdout.buffer)
"""
    output = subprocess.check_output(
        [sys.executable, "-c", script], input=pickle.dumps((models, X, Y))
    )
    expected = [
        [model.predict_proba(X), model.partial_fit(X, Y).predict_proba(X)] for model in models
    ]
    np.testing.assert_array_equal(pickle.loads(output), expected)


@parametrize_estimators
def test_save_and_load_round_trip(estimator, tmp_path):
    model = estimator(memory_mb=50).fit(X, Y)
    model.save(tmp_path / "model")
    loaded = estimator.load(tmp_path / "model")
    assert loaded.memory_mb == 50
    np.testing.assert_array_equal(
        loaded.partial_fit(X, Y).predict_proba(X), model.partial_fit(X, Y).predict_proba(X)
    )


def test_model_file_round_trips_through_service(server, tmp_path):
    path = tmp_path / "model"
    model = PDSRFClassifier(random_state=0).fit(FRAME[::10], Y[::10])
    model.save(path)
    server.http.put("/models/fitted/export", content=path.read_bytes()).raise_for_status()
    assert server.http.get("/models/fitted/stats").json()["rows_seen"] == 15
    server.http.patch("/models/fitted", json={"costs": {"versicolor": 1000}}).raise_for_status()
    response = server.http.post("/models/fitted/predict", content=FRAME.to_csv()).json()

    path.write_bytes(server.http.get("/models/fitted/export").content)
    loaded = PDSRFClassifier.load(path)
    assert loaded.predict(FRAME).tolist() == response["labels"] != model.predict(FRAME).tolist()
    with pytest.raises(InvalidInputError, match="by name"):
        loaded.predict(X)
    with pytest.raises(InvalidInputError, match=r"Use PDSRFClassifier\.load"):
        StreamForestClassifier.load(path)


def test_members_accept_estimators(tmp_path):
    inner = estimators.BaggingClassifier(members=[PDSRFClassifier(n_estimators=3)] * 2)
    model = clone(estimators.ArbitratingClassifier(members=[inner, "mondrian"], referee=inner))
    model.set_params(referee__rate=5).fit(X, Y).save(tmp_path / "model")
    loaded = type(model).load(tmp_path / "model")
    assert loaded.members[0]["params"]["members"][1]["params"]["n_estimators"] == 3
    assert loaded.referee["params"]["rate"] == 5
    np.testing.assert_array_equal(clone(loaded).fit(X, Y).predict_proba(X), model.predict_proba(X))
    with pytest.raises(InvalidInputError, match="outer estimator"):
        model.set_params(members=[PDSRFClassifier(columns={"x0": "ignore"})]).fit(X, Y)


@pytest.mark.parametrize("seed", [-1, 2**63, 2**128])
def test_fit_rejects_seed_outside_storable_range(seed):
    with pytest.raises(InvalidInputError, match="seed"):
        PDSRFClassifier(random_state=seed).fit([[0], [1]], [0, 1])
