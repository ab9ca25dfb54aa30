"""The default kind: its accuracy, and its stored composition."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pytest

from streamforest.errors import DamagedStateError, InvalidInputError
from streamforest.models import KINDS, Model
from streamforest.models.auto import AutoParams
from streamforest.models.ensemble.stacking import EVALUATION_INTERVAL
from streamforest.models.params_parser import parse_params
from tests.models.auto_members import get_learner
from tests.models.streams import (
    compute_prequential_accuracy,
    make_batch,
    make_blobs,
    run_prequential,
)

STORED = {"stored": True}


def test_last_label_is_used_for_single_rows_but_not_with_delayed_labels():
    generator = np.random.default_rng(0)
    labels = np.cumsum(generator.random(1500) < 0.1) % 2
    batch = make_batch(generator.normal(size=(1500, 2)), labels)
    assert run_prequential(Model("auto"), batch, block=1)[500:].mean() > 0.85

    model, pending, confidences = Model("auto"), [], []
    model.learn(batch[:50])
    for row in batch[50:].iter_blocks(1):
        output = model.predict(row.rows, with_votes=True)
        confidences.append(output.probabilities.max())
        pending.append(replace(row, votes=output.votes))
        if len(pending) > 60:
            model.learn(pending.pop(0))
    assert np.mean(confidences[-500:]) < 0.68


def test_auto_outperforms_pdsrf_and_describes_its_members():
    rows = np.random.default_rng(0).normal(size=(6000, 6))
    labels = np.where(np.arange(6000) // 1500 % 2, rows.sum(axis=1) > 0, np.sin(4 * rows[:, 0]) > 0)
    model, batch = Model("auto"), make_batch(rows, labels)
    assert (
        compute_prequential_accuracy(model, batch)
        > compute_prequential_accuracy(Model("pdsrf"), batch) + 0.02
    )
    members = {member["name"]: member for member in model.describe()["members"]}
    assert sum(abs(member["weight"]) for member in members.values()) == pytest.approx(1)
    assert members["short network"]["accuracy"] > members["long pdsrf"]["accuracy"]
    assert members["short network"]["weight"] > members["long pdsrf"]["weight"]


def test_member_far_below_the_best_drops_its_old_rows():
    model, batch = Model("auto"), make_blobs(6000)
    compute_prequential_accuracy(model, batch[:5000])
    assert get_learner(model, "long pdsrf").describe()["window_rows"] == 5000
    compute_prequential_accuracy(
        model, make_batch(batch.rows.dense[5000:], (batch.labels[5000:] + 1) % 3)
    )
    assert get_learner(model, "long pdsrf").describe()["window_rows"] < 1000 + EVALUATION_INTERVAL


def dump_stored(params):
    return json.loads(json.dumps(params.model_dump(mode="json", context=STORED)))


def make_custom_params():
    """Stored parameters with an MLP and a PDSRF that differ from the defaults."""
    stored = dump_stored(AutoParams())
    mlp, pdsrf = stored["composition"]["members"] = stored["composition"]["members"][-2:]
    mlp["params"]["window"], mlp["vote_names"] = 64, ["mlp"]
    pdsrf["params"]["n_estimators"], pdsrf["budget_percent"] = 3, 80
    return stored


def test_composition_is_hidden_from_users():
    params = parse_params("auto", make_custom_params(), STORED)
    assert list(AutoParams.model_fields) == ["memory_mb"]
    assert list(AutoParams.model_json_schema()["properties"]) == ["memory_mb"]
    assert params.model_dump() == params.model_dump(mode="json") == {"memory_mb": 256}
    with pytest.raises(InvalidInputError, match="composition"):
        Model("auto", make_custom_params())
    with pytest.raises(InvalidInputError, match="composition"):
        Model("bagging", {"members": [{"kind": "auto", "params": make_custom_params()}]})


@pytest.mark.parametrize("memory_mb", [1, 256])
def test_default_composition_round_trips(memory_mb):
    params = AutoParams(memory_mb=memory_mb)
    assert parse_params("auto", dump_stored(params), STORED) == params
    with pytest.raises(InvalidInputError):  # The default must never stand in for a stored one.
        parse_params("auto", {"memory_mb": memory_mb}, STORED)


def test_stored_composition_builds_its_own_members():
    params = parse_params("auto", make_custom_params(), STORED)
    assert params != AutoParams()
    assert pickle.loads(pickle.dumps(params)) == params
    assert dump_stored(params) == make_custom_params()
    model = Model("auto", params)
    model.learn(make_blobs(200))
    for candidate in (model, Model.from_state(model.to_state())):
        members = candidate.describe()["members"]
        assert [member["name"] for member in members] == ["mlp", "short pdsrf"]
        assert get_learner(candidate, "mlp").params.window == 64
        assert get_learner(candidate, "short pdsrf").params.n_estimators == 3
        assert get_learner(candidate, "short pdsrf").budget == params.budget * 3 // 4 * 80 // 100


def test_composition_is_stored_for_nested_members_and_referees():
    auto = {"kind": "auto", "params": make_custom_params(), "copies": 1}
    stored = {"members": [{"kind": "bagging", "params": {"members": [auto]}}], "referee": auto}
    params = KINDS["arbitrating"].model_validate(stored, context=STORED)
    dumped = dump_stored(params)
    assert dumped["members"][0]["params"]["members"] == [auto]
    assert dumped["referee"] == auto
    assert params.n_members == 7
    assert Model.from_state(Model("arbitrating", params).to_state()).params == params
    assert "composition" not in params.model_dump_json()


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda members: members.clear(), "at least 1 item"),
        (lambda members: members.extend(members * 25), "at most 50 items"),
        (lambda members: members.append(7), "must be an object"),
        (lambda members: members.append(members[1]), "sum to at most 100, got 164"),
        (lambda members: members.pop(), "1 to 250 trees, got 0"),
        (lambda members: members[0].update(type="auto"), "type is in"),
        (lambda members: members[0].update(type=["mlp"]), "type is in"),
        (lambda members: members[0].update(params=None), "valid dictionary"),
        (lambda members: members[0].update(seed_index=-1), "greater than or equal to 0"),
        (lambda members: members[0].update(budget_percent=0), "greater than or equal to 1"),
        (lambda members: members[0].update(vote_names=["a", "b"]), "1 vote_names, got 2"),
        (lambda members: members[0]["params"].update(replay_ratio=1e9), "less than or equal to"),
        (lambda members: members[1]["params"].update(n_estimators=251), "250 trees, got 251"),
        (lambda members: members[1]["params"].pop("epsilon"), r"lacks the params \[.*epsilon"),
    ],
)
def test_invalid_stored_composition_is_rejected(corrupt, message):
    state = Model("auto", {"memory_mb": 1}).to_state()
    state["params"] = make_custom_params() | {"memory_mb": 1}
    corrupt(state["params"]["composition"]["members"])
    with pytest.raises(DamagedStateError, match=message):
        Model.from_state(state)


def test_mostly_zero_columns_of_wide_table_get_no_dense_features():
    generator = np.random.default_rng(0)
    rows, labels = np.zeros((3200, 1200)), generator.integers(2, size=3200)
    rows[np.arange(3200)[:, None], generator.integers(100, 1200, size=(3200, 10))] = 1
    rows[np.arange(3200), 2 * generator.integers(50, size=3200) + labels] = 0.7
    model, batch = Model(), make_batch(rows, labels)
    model.learn(batch[:3000])
    assert model.transformer.n_features_out <= 16
    assert compute_prequential_accuracy(Model.from_state(model.to_state()), batch[3000:]) > 0.9
