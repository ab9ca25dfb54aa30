"""The part of the contract that is specific to classification."""

import numpy as np
import pytest

from streamforest.models import KINDS, EncodedRows, Model
from tests.models.streams import (
    append_categorical,
    compute_prequential_accuracy,
    make_batch,
    make_blobs,
    run_prequential,
)

pytestmark = pytest.mark.parametrize("kind", KINDS)


def score_sorted_fit(kind, batch, params=None):
    """Return the accuracy on the last 1,000 rows after `fit` on the others, sorted by class."""
    model, train, test = Model(kind, params), batch[:-1000], batch[-1000:]
    model.fit(train[np.argsort(train.labels)])
    return np.mean(model.predict(test.rows).probabilities.argmax(axis=1) == test.labels)


def test_learns_separable_classes(kind):
    assert compute_prequential_accuracy(Model(kind), make_blobs(1000)) > 0.95


@pytest.mark.parametrize("memory_mb", [2, 256])
def test_fit_learns_rows_sorted_by_class(kind, memory_mb):
    batch = append_categorical(make_blobs(5000), np.random.default_rng(0).integers(50, size=5000))
    assert score_sorted_fit(kind, batch, {"memory_mb": memory_mb}) > 0.95


def test_distinguishes_categories_with_equal_class_distributions(kind):
    generator = np.random.default_rng(0)
    codes, values = generator.integers(30, size=6000), generator.normal(size=6000)
    batch = make_batch(np.column_stack([codes, values]), codes % 2 ^ (values > 0), categorical=[0])
    assert score_sorted_fit(kind, batch) > 0.9


@pytest.mark.parametrize("sentinel_rate", [0.3, 0.6])
def test_learns_feature_with_frequent_sentinel_value(kind, sentinel_rate):
    generator = np.random.default_rng(0)
    labels, is_sentinel = generator.integers(2, size=4000), generator.random(4000) < sentinel_rate
    values = np.where(is_sentinel, 1e9, generator.normal(size=4000) + 5 * labels)
    batch = make_batch(np.column_stack([values, generator.random(4000)]), labels)
    is_correct = run_prequential(Model(kind), batch)
    assert is_correct[-1500:][~is_sentinel[-1500:]].mean() > 0.96


def test_predicts_label_frequencies_for_duplicate_rows(kind):
    model, labels = Model(kind), np.random.default_rng(0).random(3000) < 0.3
    model.learn(make_batch(np.ones((1000, 2)), labels[:1000]))
    for block in make_batch(np.ones((2000, 2)), labels[1000:]).iter_blocks(100):
        model.learn(block)
        assert model.predict(block.rows[:1]).probabilities[0, 1] == pytest.approx(0.3, abs=0.1)


def test_labels_do_not_leak_into_their_own_prediction(kind):
    """With random labels, any leakage would raise the accuracy above chance."""
    generator = np.random.default_rng(0)
    rows = np.column_stack([generator.normal(size=(4000, 3)), generator.integers(500, size=4000)])
    batch = make_batch(rows, generator.integers(2, size=4000), categorical=[3])
    assert compute_prequential_accuracy(Model(kind), batch) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("weight_scale", [1e-6, 1, 1e6])
def test_higher_weights_raise_class_probability(kind, weight_scale):
    generator = np.random.default_rng(0)
    rows, labels = generator.normal(size=(2000, 4)), generator.integers(2, size=2000)
    model = Model(kind)
    model.learn(make_batch(rows, labels, weights=weight_scale * np.where(labels == 1, 100, 1)))
    assert (
        model.predict(EncodedRows(generator.normal(size=(500, 4)))).probabilities[:, 1].mean() > 0.6
    )


@pytest.mark.parametrize("outlier_index", [0, 300])
def test_outlying_weight_does_not_dominate_later_rows(kind, outlier_index):
    batch, model = make_blobs(1300, noise=1.2), Model(kind)
    batch.weights[outlier_index] = 1e12
    batch.labels[outlier_index] = (batch.labels[outlier_index] + 1) % 3
    for block in (batch[:1], batch[1:]):
        model.learn(block)
    later = make_blobs(1000, seed=5, noise=1.2)  # The best accuracy is about 0.83.
    assert np.mean(model.predict(later.rows).probabilities.argmax(axis=1) == later.labels) > 0.75
    assert model.mean_weight < 10


@pytest.mark.parametrize("method", ["learn", "fit"])
def test_class_without_rows_has_probability_zero(kind, method):
    model, blobs = Model(kind), make_blobs(400)
    batch = make_batch(blobs.rows.dense, np.array([2, 5, 20])[blobs.labels])
    queries = EncodedRows(np.vstack([batch.rows.dense[:50], np.full((1, 4), 100.0)]))
    getattr(model, method)(batch[batch.labels == 2])
    np.testing.assert_array_equal(model.predict(queries).probabilities, [[0, 0, 1]] * 51)
    model.learn(batch)
    model = Model.from_state(model.to_state())
    probabilities = model.predict(queries).probabilities
    np.testing.assert_allclose(probabilities[:, [2, 5, 20]].sum(axis=1), 1)
    assert np.mean(probabilities[:50].argmax(axis=1) == batch.labels[:50]) > 0.9
    run_prequential(model, make_batch(np.full((200, 4), 100.0), [0] * 200))
    assert model.predict(queries).probabilities[-1].argmax() == 0


def test_feature_that_is_always_missing_does_not_reduce_accuracy(kind):
    model, blobs = Model(kind), make_blobs(1000)
    model.learn(make_batch(np.column_stack([blobs.rows.dense, blobs.labels]), blobs.labels)[:500])
    assert run_prequential(model, blobs[500:], block=250)[250:].mean() > 0.95


def test_keeps_learning_within_memory_budget(kind):
    model, generator = Model(kind, {"memory_mb": 3}), np.random.default_rng(0)
    noise = make_batch(generator.normal(size=(12_000, 4)), generator.integers(3, size=12_000))
    for block in noise.iter_blocks():
        model.learn(block)
        assert model.memory_bytes <= 3e6
    model.react_to_drift()
    run_prequential(model, make_blobs(3000))
    assert compute_prequential_accuracy(model, make_blobs(1000, seed=1)) > 0.95
