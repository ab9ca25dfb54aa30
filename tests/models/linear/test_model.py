import numpy as np
import pytest

from streamforest.models import Model
from streamforest.models.linear.model import SparseLinearModel
from streamforest.models.numerics.sparse import SparseRows
from tests.models.streams import compute_prequential_accuracy, make_batch, make_blobs


def make_rows(keys):
    keys = np.asarray(keys, np.int64)
    offsets = np.arange(len(keys) + 1) * keys.shape[1]
    return SparseRows(offsets, keys.ravel(), np.ones(keys.size, np.float32))


def learn_keys(model, keys, labels, budget=10**7):
    labels = np.asarray(labels, np.int32)
    n_classes = max(model.n_classes, 1 + int(labels.max()))
    model.learn(make_rows(keys), labels, np.ones(len(labels), np.float32), n_classes, budget)


def test_unseen_feature_has_no_effect():
    learn_keys(model := SparseLinearModel(), [[1], [2]] * 50, [0, 1] * 50)
    with_unseen = model.predict_proba(make_rows([[1, 99], [98, 99]]))
    np.testing.assert_array_equal(with_unseen[0], model.predict_proba(make_rows([[1]]))[0])
    assert with_unseen[1, :2].tolist() == [0.5, 0.5]


def test_full_table_keeps_frequent_features_and_admits_new_ones():
    model, generator, budget = SparseLinearModel(), np.random.default_rng(0), 50_000
    for first_id in (0, 1000):
        for _ in range(100):
            ids = first_id + generator.integers(100, size=100)
            learn_keys(model, np.c_[ids, generator.integers(2**30, size=(100, 3))], ids % 2, budget)
            assert model.memory_bytes <= budget + 100
        ids = first_id + np.arange(100)
        predicted = model.predict_proba(make_rows(ids[:, None])).argmax(axis=1)
        assert np.mean(predicted == ids % 2) > 0.95


def test_new_classes_keep_what_was_learned():
    learn_keys(model := SparseLinearModel(), [[1], [2]] * 50, [0, 1] * 50)
    learn_keys(model, [[3]] * 50, [39] * 50)
    assert model.predict_proba(make_rows([[1], [2], [3]])).argmax(axis=1).tolist() == [0, 1, 39]


def test_scale_of_uninformative_group_shrinks():
    generator = np.random.default_rng(0)
    ids, noise = generator.integers(300, size=(2, 5000))
    labels = (ids % 2) ^ (generator.random(5000) < 0.2)
    learn_keys(model := SparseLinearModel(), np.c_[ids, 1 << 32 | noise], labels)
    assert model.groups["scale"][1] < model.groups["scale"][0] / 3


def test_follows_reversed_concept_without_drift_signal():
    model, batch = Model("linear"), make_blobs(22_000)
    model.learn(batch[:20_000])
    reversed_batch = make_batch(batch.rows.dense[20_000:], (batch.labels[20_000:] + 1) % 3)
    compute_prequential_accuracy(model, reversed_batch[:1000])
    assert compute_prequential_accuracy(model, reversed_batch[1000:]) > 0.95


def test_learns_1000_classes_within_budget():
    model, ids = (
        Model("linear", {"memory_mb": 64}),
        np.random.default_rng(0).permutation(6000) % 1000,
    )
    batch = make_batch(ids[:, None], ids, categorical=[0])
    model.learn(batch[:5000])
    assert compute_prequential_accuracy(model, batch[5000:]) > 0.9
    assert model.memory_bytes <= 64e6


@pytest.mark.parametrize("kind", ["linear", "auto"])
def test_learns_whole_number_ids(kind):
    generator = np.random.default_rng(0)
    ids, label_by_id = generator.integers(1000, size=8000), generator.integers(2, size=1000)
    batch = make_batch(np.c_[ids + 70_000, generator.random(8000)], label_by_id[ids])
    (model := Model(kind)).learn(batch[:6000])
    assert compute_prequential_accuracy(model, batch[6000:]) > 0.95


def test_learns_cross_of_categories():
    generator = np.random.default_rng(0)
    codes, label_by_pair = (
        generator.integers(12, size=(6000, 2)),
        generator.integers(2, size=(12, 12)),
    )
    batch = make_batch(codes, label_by_pair[*codes.T], categorical=[0, 1])
    (model := Model("linear")).learn(batch[:5000])
    assert compute_prequential_accuracy(model, batch[5000:]) > 0.95
