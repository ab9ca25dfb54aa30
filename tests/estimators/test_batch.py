"""The random forest and gcForest estimators."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from sklearn import ensemble
from sklearn.datasets import load_digits, load_wine

from streamforest import DeepForestClassifier, RandomForestClassifier
from streamforest.data import table_from_rows
from streamforest.errors import InvalidInputError
from streamforest.models import progress
from streamforest.streaming.stream import StreamingModel

X, Y = load_digits(return_X_y=True)
TRAIN, TEST = (X[::2], Y[::2]), (X[1::2], Y[1::2])


def get_layers(model):
    return model.stream_.model.describe()["layers"]


def get_vote_weights(model):
    return {vote["name"]: vote["weight"] for vote in model.stream_.model.describe()["votes"]}


def make_motif_data(shape, n_rows, seed):
    """Noise with a 4-value motif at a random position. The motif determines the class."""
    rng = np.random.default_rng(seed)
    grids = rng.normal(size=(n_rows, int(np.prod(shape[:-1])), shape[-1]))
    labels = rng.integers(2, size=n_rows)
    for grid, label in zip(grids, labels, strict=True):
        line, start = rng.integers([len(grid), shape[-1] - 3])
        grid[line, start : start + 4] = [4, 4, -4, -4] if label else [4, -4, 4, -4]
    return 1e6 + grids.reshape(n_rows, -1), labels


def test_random_forest_matches_scikit_learn_accuracy():
    accuracy, reference_accuracy = (
        estimator(random_state=0).fit(*TRAIN).score(*TEST)
        for estimator in (RandomForestClassifier, ensemble.RandomForestClassifier)
    )
    assert accuracy > reference_accuracy - 0.01


@pytest.mark.parametrize("estimator", [RandomForestClassifier, DeepForestClassifier])
def test_fit_warns_when_memory_limited(estimator):
    with pytest.warns(UserWarning, match="memory_mb=1"):
        model = estimator(memory_mb=1, n_estimators=30).fit(X, Y)
    assert model.stream_.model.memory_bytes <= 1e6


def test_cascade_stops_early_and_reports_out_of_fold_accuracy():
    model = DeepForestClassifier(n_estimators=30, random_state=0).fit(*TRAIN)
    assert 1 < len(get_layers(model)) < 10
    assert get_layers(model)[-1]["accuracy"] == pytest.approx(model.score(*TEST), abs=0.025)
    shuffled_labels = np.random.default_rng(0).permutation(TRAIN[1])
    model.fit(TRAIN[0], shuffled_labels)
    assert max(layer["accuracy"] for layer in get_layers(model)) < 0.15


def test_trees_stop_early_only_for_noisy_labels():
    rng = np.random.default_rng(0)
    features = rng.random((1500, 2))
    expected = np.where(features[:, 0] > 0.5, 0.7, 0.3)
    model = DeepForestClassifier(n_estimators=30, random_state=0)
    model.fit(features[:1000], rng.random(1000) < expected[:1000])
    assert np.abs(model.predict_proba(features[1000:])[:, 1] - expected[1000:]).mean() < 0.09
    checkerboard = (features * 10).astype(int).sum(axis=1) % 2
    assert model.fit(features, checkerboard).score(features, checkerboard) > 0.98


def test_stack_all_has_lower_brier_score_than_stack_last():
    def compute_brier_score(answer):
        model = DeepForestClassifier(n_estimators=30, answer=answer, random_state=0)
        model.fit(TRAIN[0][:400], TRAIN[1][:400])
        return ((model.predict_proba(TEST[0]) - np.eye(10)[TEST[1]]) ** 2).sum(axis=1).mean()

    assert compute_brier_score("stack_all") < compute_brier_score("stack_last")


def test_discriminant_analysis_dominates_when_only_covariances_differ():
    rng = np.random.default_rng(0)
    features, labels = rng.normal(size=(1200, 20)), rng.integers(2, size=1200)
    features[:, :10] *= np.where(labels, 1.4, 0.7)[:, None]
    features[:, 10:] *= np.where(labels, 0.7, 1.4)[:, None]
    features = features @ np.linalg.qr(rng.normal(size=(20, 20)))[0]
    train, test = (features[:300], labels[:300]), (features[300:], labels[300:])
    with_auxiliary, forests_only = (
        DeepForestClassifier(n_estimators=12, answer=answer, random_state=0).fit(*train)
        for answer in ("stack_all", "stack_last")
    )
    assert forests_only.score(*test) < 0.9
    assert with_auxiliary.score(*test) > 0.95
    weights = get_vote_weights(with_auxiliary)
    assert max(weights, key=weights.get) == "discriminant analysis"


def test_discriminant_analysis_has_no_weight_on_checkerboard():
    features = np.random.default_rng(0).random((2000, 2))
    labels = (features * 4).astype(int).sum(axis=1) % 2
    model = DeepForestClassifier(n_estimators=12, random_state=0)
    assert model.fit(features[:1000], labels[:1000]).score(features[1000:], labels[1000:]) > 0.95
    assert abs(get_vote_weights(model)["discriminant analysis"]) < 0.1


def test_stacking_matches_averaging_on_eight_rows():
    features, labels = load_wine(return_X_y=True)
    subsets = [np.random.default_rng(seed).permutation(len(labels))[:8] for seed in range(12)]

    def compute_accuracy(answer):
        model = DeepForestClassifier(n_estimators=30, answer=answer, random_state=0)
        return np.mean(
            [model.fit(features[rows], labels[rows]).score(features, labels) for rows in subsets]
        )

    assert compute_accuracy("stack_all") > compute_accuracy("mean") - 0.03


@pytest.mark.parametrize("answer", ["mean", "stack_all"])
@pytest.mark.parametrize("jitter", [0, 0.01])
def test_duplicates_with_conflicting_labels_do_not_degrade_later_layers(answer, jitter):
    rng = np.random.default_rng(0)
    cells = rng.integers(4, size=(2000, 4))
    labels = rng.random(2000) < rng.choice([0.15, 0.85], (4,) * 4)[tuple(cells.T)]
    features = cells + jitter * rng.normal(size=cells.shape)
    deep_accuracy, single_layer_accuracy = (
        DeepForestClassifier(n_estimators=30, max_layers=depth, answer=answer, random_state=0)
        .fit(features[:1000], labels[:1000])
        .score(features[1000:], labels[1000:])
        for depth in (10, 1)
    )
    assert deep_accuracy > single_layer_accuracy - 0.01


@pytest.mark.parametrize("answer", ["stack_last", "stack_all"])
@pytest.mark.parametrize("n_classes", [1, 2, 5])
def test_stacking_ignores_uninformative_forests(answer, n_classes):
    features = np.random.default_rng(0).random((1000, 40))
    labels = (features[:, 0] * n_classes).astype(int)
    model = DeepForestClassifier(
        forests=["best"] + ["completely_random"] * 7, n_estimators=9, max_features=1, max_layers=2
    )
    model.set_params(answer=answer, random_state=0).fit(features[:500], labels[:500])
    probabilities = pickle.loads(pickle.dumps(model)).predict_proba(features[500:])
    assert probabilities[np.arange(500), labels[500:]].mean() > 0.85


@pytest.mark.parametrize("shape", [(100,), (10, 12)])
def test_scanning_finds_motif_at_any_position(shape):
    train, test = make_motif_data(shape, 150, 0), make_motif_data(shape, 200, 1)

    def compute_accuracy(**params):
        model = DeepForestClassifier(n_estimators=12, random_state=0, grains=[0.1], **params)
        return pickle.loads(pickle.dumps(model.fit(*train))).score(*test)

    assert compute_accuracy(answer="stack_last") < 0.7
    assert compute_accuracy(answer="stack_last", shape=shape) > 0.85
    assert compute_accuracy(shape=shape) > 0.85


def test_scanning_does_not_leak_labels():
    rng = np.random.default_rng(0)
    model = DeepForestClassifier(shape=[30], n_estimators=12, random_state=0)
    model.fit(rng.normal(size=(300, 30)), rng.integers(2, size=300))
    assert max(layer["accuracy"] for layer in get_layers(model)) < 0.62


def test_scanning_model_learns_from_stream_starting_with_zero_row():
    model = StreamingModel("gcforest", {"shape": [8, 8], "grains": [0.25]})
    model.learn(table_from_rows(np.zeros((1, 64))), [0])
    model.learn(table_from_rows(X[:200]), Y[:200])
    assert np.mean(model.predict(table_from_rows(X[200:400])).labels == Y[200:400]) > 0.8
    with pytest.raises(InvalidInputError, match="takes 64 numeric features"):
        model.learn(table_from_rows([{"x0": 1, "note": "new"}]), [0])
    assert model.stats()["rows_seen"] == 201


@pytest.mark.parametrize("kind", ["random_forest", "gcforest"])
def test_predict_uses_previous_trees_during_refit(kind):
    model, queries = StreamingModel(kind), table_from_rows(X[-50:])
    model.learn(table_from_rows(X[:300]), Y[:300])
    before_refit, during_refit = model.predict(queries).probabilities, []

    class PredictingCallback:
        def set_label(self, text):
            pass

        def start_stage(self, name, n_steps):
            during_refit.append(pool.submit(model.predict, queries).result(30).probabilities)
            return lambda: None

    with ThreadPoolExecutor(1) as pool, progress.report_progress_to(PredictingCallback()):
        model.learn(table_from_rows(X[300:1700]), Y[300:1700])
    np.testing.assert_array_equal(during_refit[-1], before_refit)
    assert not np.array_equal(model.predict(queries).probabilities, before_refit)
    assert model.model.describe()["fits"] == 2


def test_fit_rejects_columns_that_do_not_match_shape():
    with pytest.raises(InvalidInputError, match=r"takes 49 numeric.*have 64 numeric"):
        DeepForestClassifier(shape=(7, 7)).fit(X, Y)
    months = pl.DataFrame(X[:, 20:23], schema=["jan", "feb", "mar"], orient="row")
    with pytest.raises(InvalidInputError, match="order of their names"):
        DeepForestClassifier(shape=[3]).fit(months, Y)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_fit_shows_progress_only_on_terminal(is_terminal):
    script = (
        "from streamforest.estimators import batch, DeepForestClassifier\n"
        "batch.PROGRESS_DELAY_SECONDS = 0\n"
        "DeepForestClassifier(n_estimators=3).fit([[0], [1]] * 9, [0, 1] * 9)"
    )
    environment = os.environ | {"TTY_COMPATIBLE": str(int(is_terminal)), "TERM": "xterm"}
    process = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert (process.returncode, process.stdout) == (0, b"")
    assert (b"Layer 1: growing trees" in process.stderr) == is_terminal == bool(process.stderr)
