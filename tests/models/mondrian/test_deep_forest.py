"""The Mondrian deep forest: alpha, depth selection, tuning and reserve layers."""

import numpy as np
import pytest

from streamforest.errors import DamagedStateError, InvalidInputError
from streamforest.models import Model
from tests.models.streams import compute_prequential_accuracy, make_batch, make_blobs

UNTUNED_PARAMS = {"scaling": "range", "n_forests": 3, "n_estimators": 8, "tune": False}


def make_majority_data(n_rows, seed=0):
    """The label is the majority of 9 of 60 bits: hard for random splits, so depth helps."""
    rows = np.random.default_rng(seed).integers(2, size=(n_rows, 60))
    return make_batch(rows, rows[:, :9].sum(axis=1) > 4)


def make_clustered_data(n_rows, seed=0):
    """Each class consists of many tight clusters in 64 dimensions, like handwritten digits."""
    centers, rng = np.random.default_rng(9).normal(size=(200, 64)), np.random.default_rng(seed)
    clusters = rng.integers(200, size=n_rows)
    return make_batch(centers[clusters] + rng.normal(size=(n_rows, 64)), clusters % 4)


def fit_model(batch, **params):
    model = Model("mdf", {"max_layers": 2} | params)
    model.fit(batch)
    return model


def score_model(model, test):
    return np.mean(model.predict(test.rows).probabilities.argmax(axis=1) == test.labels)


def get_layer_counts(model):
    description = model.describe()
    return description["active_layers"], description["reserve_layers"]


@pytest.mark.parametrize(("alpha", "expected"), [(None, 4 / 6), (1, 1), (5, 5), ([3, 9], 3)])
def test_alpha_scales_split_probability_of_class_vectors(alpha, expected):
    params = {"scaling": "range", "n_estimators": 1000, "max_layers": 2, "alpha": alpha}
    model = Model("mdf", params)
    model.learn(make_blobs(30))
    assert model.describe()["alpha"] == pytest.approx(expected)
    ensemble = model.learner.layers[1].ensemble
    vector_length = np.ptp(ensemble.window.get_samples().features[:, 16:], axis=0).sum()
    # Each of the four features has a side length of 1.
    probability = expected * vector_length / (4 + expected * vector_length)
    frequency = np.mean(ensemble.trees.nodes[:, 0]["feature"] >= 16)
    assert frequency == pytest.approx(probability, abs=0.035)


def test_last_alpha_repeats_for_deeper_layers():
    model = Model("mdf", {"alpha": [3, 9]})
    model.learn(make_blobs(30))
    assert [layer["alpha"] for layer in model.describe()["layers"]] == [None, 3, 9, 9]


def test_fit_outperforms_single_forest_and_unit_alpha():
    train, test = make_majority_data(1200), make_majority_data(1500, seed=1)

    def fit_and_score(kind, params):
        model = Model(kind, params)
        model.fit(train)
        return score_model(model, test)

    deep_score = fit_and_score("mdf", UNTUNED_PARAMS)
    assert deep_score > fit_and_score("mondrian", {"scaling": "range", "n_estimators": 24}) + 0.04
    assert deep_score > fit_and_score("mdf", UNTUNED_PARAMS | {"alpha": 1}) + 0.03


def test_fit_builds_one_layer_on_separable_data_and_defers_reserve():
    model = Model("mdf")
    model.fit(make_blobs(500, noise=0.1))
    assert get_layer_counts(model) == (1, 0)
    model.learn(make_blobs(10, seed=1, noise=0.1))
    assert get_layer_counts(model) == (1, 3)


def test_tuned_fit_outperforms_untuned_fit_within_same_budget():
    train, test = make_clustered_data(1500), make_clustered_data(1000, seed=1)
    tuned, untuned = (fit_model(train, memory_mb=24, tune=tune) for tune in (True, False))
    assert tuned.describe()["style"]["sharpness"] == 3
    assert score_model(tuned, test) > score_model(untuned, test) + 0.15
    assert tuned.memory_bytes <= 24e6


def test_tuning_disables_distance_weighting_for_overlapping_classes():
    assert (
        fit_model(make_blobs(1500, noise=3), n_estimators=12).describe()["style"]["sharpness"] == 0
    )


def test_reserve_takes_no_memory_from_fit_that_fills_budget():
    test = make_clustered_data(1000, seed=1)
    model = fit_model(make_clustered_data(1500), memory_mb=40)
    initial_score, [layer] = score_model(model, test), model.describe()["layers"]
    assert 24 < layer["trees"] < 120
    model = Model.from_state(model.to_state())
    model.learn(make_clustered_data(20, seed=2))
    assert model.describe()["reserve_layers"] == 0
    assert score_model(model, test) > initial_score - 0.01
    for block in make_clustered_data(3000, seed=3).iter_blocks():
        model.learn(block)
        assert model.memory_bytes <= 40e6
    assert score_model(model, test) > initial_score - 0.03


def test_tuning_respects_explicit_n_estimators():
    assert fit_model(make_blobs(300), n_estimators=5).describe()["layers"][0]["trees"] == 10


def test_tune_has_no_effect_on_online_learning():
    tuned, untuned, batch = Model("mdf"), Model("mdf", {"tune": False}), make_blobs(500, noise=1.2)
    for model in (tuned, untuned):
        model.learn(batch)
    np.testing.assert_equal(tuned.to_state()["model"], untuned.to_state()["model"])


@pytest.mark.parametrize("count", [10**15, 10**30])
@pytest.mark.parametrize("field", ["n_candidates", "sharpness"])
def test_load_rejects_excessive_loop_count(field, count):
    state = fit_model(make_blobs(50)).to_state()
    state["model"]["learner"]["layers"]["0"]["ensemble"]["process"][field] = count
    with pytest.raises(DamagedStateError, match=f"{field} .* got {count}"):
        Model.from_state(state)


def test_reserve_layer_is_activated_then_deactivated():
    model = Model("mdf", UNTUNED_PARAMS | {"window": 1000, "max_layers": 6})
    stream = make_majority_data(2500)
    model.learn(stream[:1])
    assert model.describe()["active_layers"] == 1
    compute_prequential_accuracy(model, stream[1:])
    layers, depth = model.describe()["layers"], model.describe()["active_layers"]
    assert depth > 1
    assert len(layers) > 4
    assert [layer["active"] for layer in layers] == [True] * depth + [False] * (len(layers) - depth)
    assert layers[depth - 1]["accuracy"] > layers[0]["accuracy"]

    for _ in range(40):
        model.learn(make_batch(np.tile(np.eye(2, 60), (250, 1)), np.arange(500) % 2))
    assert get_layer_counts(model) == (1, 3)


def test_class_vectors_are_out_of_sample():
    rng = np.random.default_rng(0)
    model = Model("mdf")
    model.learn(make_batch(rng.normal(size=(1500, 4)), rng.integers(2, size=1500)))
    for layer in model.learner.layers[1:]:
        features, labels, _ = layer.ensemble.window.get_samples()
        # With label leakage, the first forest's probability of class 1 would equal the label.
        assert abs(np.corrcoef(features[:, 16 + 2], labels)[0, 1]) < 0.12


def test_params_reject_tree_count_over_memory_budget():
    with pytest.raises(InvalidInputError, match="memory_mb is too small"):
        Model("mdf", {"n_forests": 16, "n_estimators": 200, "memory_mb": 1})


def test_adding_features_during_rescaling_preserves_class_vectors():
    model, rng = Model("mdf"), np.random.default_rng(0)
    model.learn(make_batch(rng.normal(size=(40, 16)), np.arange(40) % 2))
    expected = model.learner.layers[1].ensemble.window.get_samples().features[:, 16:].copy()
    model.learn(make_batch(rng.exponential(size=(60, 18)), np.arange(60) % 2))
    actual = model.learner.layers[1].ensemble.window.get_samples().features[:40, 32:]
    np.testing.assert_array_equal(actual, expected)
