"""Behavior of `Model` that does not depend on its kind."""

import numpy as np
import pytest

from streamforest.errors import InvalidStateError
from streamforest.models import Model
from tests.models.streams import make_batch, make_blobs


@pytest.fixture
def state():
    model = Model("pdsrf", {"n_estimators": 2})
    model.learn(make_blobs(50))
    return model.to_state()


@pytest.mark.parametrize(
    ("section", "key", "value", "expected"),
    [
        ("model", "kind", "oak", r"at model\.kind: expected one of auto, .*, got kind=oak"),
        ("model", "learner", 7, r"at model\.learner: expected type dict, got int"),
        ("model", "rows_seen", "7", r"at model\.rows_seen: expected type int, got str"),
        ("model", "unknown", 7, r"at model: expected keys .*, got .*'unknown'"),
        ("params", "n_estimators", -3, r"at params: .*n_estimators: .*, got -3"),
    ],
)
def test_from_state_names_invalid_value(state, section, key, value, expected):
    state[section][key] = value
    with pytest.raises(InvalidStateError, match=expected):
        Model.from_state(state)


@pytest.mark.parametrize("section", ["model", "params"])
def test_from_state_names_missing_section(state, section):
    del state[section]
    with pytest.raises(InvalidStateError, match=f"at {section}.*KeyError"):
        Model.from_state(state)


def test_encodings_stop_growing_at_budget_and_leave_room_for_new_features():
    model, generator = Model("auto", {"memory_mb": 1}), np.random.default_rng(0)
    codes = generator.integers(40, size=(100, 50))
    batch = make_batch(np.where(codes, codes, np.nan), codes[:, 0] % 2, categorical=range(50))
    model.learn(batch)
    n_outputs = model.transformer.n_features_out
    assert 50 < n_outputs < 500  # Unlimited, each feature would have 33.
    assert model.memory_bytes <= 1e6
    rows = np.column_stack([batch.rows.dense, batch.labels])
    wider = make_batch(rows, batch.labels, categorical=range(50))
    model.check_capacity(wider.categorical, 3)
    model.learn(wider)
    assert model.transformer.n_features_out == n_outputs + 1
    Model.from_state(model.to_state())


def test_tuned_deep_forest_drops_added_trees_for_new_features():
    model = Model("mdf", {"memory_mb": 2, "n_forests": 1})
    model.fit(make_blobs(120))
    assert model.describe()["layers"][0]["trees"] == 60
    model.learn(make_batch(np.ones((1, 2000)), [0]))
    assert [layer["trees"] for layer in model.describe()["layers"]] == [12]
    assert model.memory_bytes <= 2e6
    Model.from_state(model.to_state())


@pytest.mark.parametrize("block_size", [1, 10])
def test_lasting_change_of_weight_scale_is_not_clipped(block_size):
    model, batch = Model("pdsrf", {"n_estimators": 2}), make_blobs(40)
    batch.weights[20:] = 1e9
    for block in batch.iter_blocks(block_size):
        model.learn(block)
    np.testing.assert_array_equal(model.learner.window.get_samples().weights[-10:], 1e9)


def test_learner_without_provisional_updates_rejects_sample():
    model, batch = Model("mondrian", {"n_estimators": 1}), make_blobs(50)
    model.learn(batch)
    row = batch.rows[:1]
    assert model.provisional_capacity == 0
    assert not model.add_provisional_sample(0, row, model.predict(row), 0, 1.0)
