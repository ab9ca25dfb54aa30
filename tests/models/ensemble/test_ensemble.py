"""Behavior that all ensemble kinds share."""

from dataclasses import replace

import numpy as np
import pytest

from streamforest.models import Model
from streamforest.models.base import FeatureStatistics, MiniBatch, Samples
from streamforest.models.ensemble.augmentation import FeatureAugmenter
from streamforest.models.ensemble.ensemble import Ensemble
from streamforest.models.pdsrf.forest import PDSRF
from tests.models.ensemble.specs import ENSEMBLE_KINDS, build_model, make_ensemble, make_pdsrf
from tests.models.streams import make_batch, make_blobs


def iterate_members(description):
    for member in description.get("members", []):
        yield member
        yield from iterate_members(member)


@pytest.mark.parametrize("kind", ENSEMBLE_KINDS)
def test_delayed_labels_score_the_recorded_votes_at_every_depth(kind):
    """Runs of equal rows share a label, which is learned before most of the run is labeled."""
    generator = np.random.default_rng(0)
    rows, labels = generator.normal(size=(120, 6)), generator.integers(2, size=120)
    batch = make_batch(rows.repeat(20, axis=0), labels.repeat(20))
    members = make_ensemble("stacking", make_pdsrf(4)), make_ensemble(kind, make_pdsrf(4, 2))
    model, pending = build_model(make_ensemble(kind, *members)), []
    model.learn(batch[:20])
    for block in batch[20:].iter_blocks(10):
        pending.append(replace(block, votes=model.predict(block.rows, with_votes=True).votes))
        if len(pending) > 3:
            model.learn(pending.pop(0))
    accuracies = [member["accuracy"] for member in iterate_members(model.describe())]
    assert len(accuracies) == 5
    assert max(accuracies) < 0.63  # Votes computed when the label arrives would score 0.75.


@pytest.mark.parametrize("seed", range(7))
def test_nested_ensemble_learns_new_features_and_classes_and_restores_exactly(seed):
    generator = np.random.default_rng(seed)
    base_specs = [
        make_pdsrf(3),
        {"kind": "mondrian", "params": {"n_estimators": 2}},
        {"kind": "mdf", "params": {"n_estimators": 2, "max_layers": 2}},
        "auto",
        {"kind": "random_forest", "params": {"n_estimators": 3}},
        {"kind": "gcforest", "params": {"n_estimators": 3}},
    ]

    def draw_spec(kind, depth):
        inner = base_specs[seed % 6]
        if depth > 1:
            inner = draw_spec(generator.choice(ENSEMBLE_KINDS), depth - 1)
        return make_ensemble(str(kind), *[inner, make_pdsrf(3)][:: generator.choice([1, -1])])

    model = build_model(draw_spec(ENSEMBLE_KINDS[seed % 7], 3))
    for step, block in enumerate(make_blobs(1100, n_classes=20, noise=0.1).iter_blocks(50)):
        block = block[block.labels <= 2 * step + 1]
        new_features = generator.normal(size=(len(block), 2 * min(step, 8)))
        new_features[:, :1] += 1e4 * (step > 2)  # Triggers rescaling.
        block = make_batch(np.hstack([block.rows.dense, new_features]), block.labels)
        restored = Model.from_state(model.to_state()) if step % 7 == 0 else None
        output = model.predict(block.rows, with_votes=True)
        block = replace(block, votes=output.votes) if step % 3 == 2 else block
        model.learn(block, output)
        if restored:
            restored.learn(block)
            np.testing.assert_equal(restored.to_state(), model.to_state())
    assert np.mean(output.probabilities.argmax(axis=1) == block.labels) > 0.5


def get_base_learners(learner):
    if not isinstance(learner, Ensemble):
        return [learner]
    members = [*learner.members, *getattr(learner.strategy, "referees", [])]
    return [inner for member in members for inner in get_base_learners(member.learner)]


@pytest.mark.parametrize("kind", ENSEMBLE_KINDS)
def test_fit_builds_every_tree_on_all_rows_of_its_member(kind):
    forest = {"kind": "random_forest", "params": {"n_estimators": 1}}
    bagging = make_ensemble("bagging", make_pdsrf(), rate=0.1)
    model = build_model(make_ensemble(kind, make_pdsrf(), forest, bagging))
    model.fit(make_blobs(1001, noise=1.5))
    for learner in get_base_learners(model.learner):
        if isinstance(learner, PDSRF):  # A tree that was built on a row has it in a pure leaf.
            features, labels, _ = learner.window.get_samples()
            leaf_labels = learner.trees.leaf_values[np.arange(8), learner.find_leaves(features)][
                "label"
            ]
            assert (leaf_labels == labels[:, None]).all()
        else:
            assert learner.rows_fitted == len(learner.window)


def test_augmenter_keeps_output_columns_when_features_are_added_and_rescaled():
    def make_mini_batch(n_features):
        features = np.pad(np.arange(1, n_features + 1), (0, 16 - n_features)).astype(np.float32)
        statistics = FeatureStatistics(*[features] * 3)
        return MiniBatch(Samples(features[None], [0], [1]), 2, n_features, statistics, 0, 1.0)

    augmenter = FeatureAugmenter()
    augmenter.augment_batch(make_mini_batch(2), np.array([[10]], np.float32))
    augmented = augmenter.augment_batch(make_mini_batch(3), np.array([[10, 20]], np.float32))
    assert augmented.samples.features[0, :6].tolist() == [1, 2, 10, 3, 20, 0]
    assert augmented.feature_statistics.value_range[:6].tolist() == [1, 2, 1, 3, 1, 0]
    transformed = augmenter.wrap_transform(np.negative)(augmented.samples.features)
    assert transformed[0, :6].tolist() == [-1, -2, 10, -3, 20, 0]


def test_budget_is_divided_in_proportion_to_member_memory_mb():
    members = [make_pdsrf(memory_mb=size, window=10**6) for size in (10, 30)]
    model = build_model(make_ensemble("stacking", *members, memory_mb=2))
    model.learn(make_blobs(5000, noise=3))
    small, large = (member["window_rows"] for member in model.describe()["members"])
    assert large == pytest.approx(3 * small, rel=0.01)
    assert model.memory_bytes < 2e6
