"""Attribution of drift to columns by a live model's feature ranking."""

import numpy as np
import polars as pl
import pytest

from streamforest.errors import ConflictError, DamagedStateError
from streamforest.streaming.stream import StreamingModel


def learn_concept(model, n_rows, concept=lambda rows: rows["a"] + rows["b"] > 0, **offsets):
    """`offsets` are added to the named columns after the labels are computed."""
    rng = np.random.default_rng(model.metrics.rows_seen)
    for _ in range(n_rows // 250):
        rows = pl.DataFrame({name: rng.normal(size=250) for name in "abcd"})
        shifted = rows.with_columns(pl.col(name) + offset for name, offset in offsets.items())
        model.learn(shifted, concept(rows))
    return model


def get_metric_by_column(model, metric):
    return {entry["column"]: entry[metric] for entry in model.features()["features"]}


@pytest.fixture
def model():
    return learn_concept(StreamingModel("pdsrf"), 3000)


def test_stationary_stream_has_no_shift_and_ranking_is_read_only(model):
    state_before = model.to_state()
    ranking = model.features("permutation")
    assert (ranking["rows"], ranking["earlier_rows"], ranking["drift_row"]) == (1000, 1000, None)
    assert {entry["column"] for entry in ranking["features"][:2]} == {"a", "b"}
    for metric in ("shift", "rule_shift"):
        assert max(get_metric_by_column(model, metric).values()) < 0.06
    np.testing.assert_equal(model.to_state(), state_before)


def test_sign_flip_is_reported_long_after_drift_despite_equal_score(model):
    learn_concept(model, 8000, lambda rows: rows["a"] - rows["b"] > 0)
    model = StreamingModel.from_state(model.to_state())
    ranking = model.features(order="shift", limit=2)
    assert ranking["drift_row"] == model.stats()["drift_events"][0]["row"]
    first, second = ranking["features"]
    assert first["column"] == "b"
    assert first["rule_shift"] > 0.35 > 0.06 > max(second["rule_shift"], first["shift"])
    assert first["score"] == pytest.approx(first["earlier_score"], abs=0.07)


def test_offset_column_has_highest_shift(model):
    [entry] = learn_concept(model, 500, a=3).features(order="shift", limit=1)["features"]
    assert entry["column"] == "a"
    assert entry["shift"] > 0.7


def test_class_prior_shift_is_not_attributed_to_noise_columns(model):
    learn_concept(model, 1000, lambda rows: rows["a"] + rows["b"] > 1.2)
    shifts = get_metric_by_column(model, "rule_shift")
    assert max(shifts["c"], shifts["d"]) < 0.05


def test_ranking_handles_added_ignored_and_retyped_columns_after_drift(model):
    learn_concept(model, 500, lambda rows: rows["c"] > 0)
    model.apply_config(model.prepare_config({"a": "ignore", "b": "category"}))
    assert get_metric_by_column(model, "score").keys() == {"c", "d"}
    model.learn(pl.DataFrame({"b": ["x", "y"] * 750, "new": [1, 2] * 750}), [True, False] * 750)
    expected = {"b": 1, "new": 1, "c": 0, "d": 0}
    assert get_metric_by_column(model, "score") == pytest.approx(expected, abs=0.01)
    assert get_metric_by_column(model, "shift")["c"] == 1


def test_small_window_is_ranked_but_not_compared():
    model = StreamingModel("pdsrf")
    model.learn(pl.DataFrame({"empty": [None]}), ["x"])
    assert model.features()["features"] == []
    model.learn(pl.DataFrame({"a": [1, 2] * 20}), ["x", "y"] * 20)
    [entry] = model.features()["features"]
    assert entry["score"] > 0.9
    assert entry["earlier_score"] is entry["shift"] is entry["rule_shift"] is None


def test_ranking_raises_when_memory_budget_holds_no_rows():
    model = StreamingModel("pdsrf", {"memory_mb": 1})
    model.learn(pl.DataFrame(np.eye(2, 5000)), [0, 1])
    with pytest.raises(ConflictError, match="memory_mb"):
        model.features()


def test_from_state_rejects_corrupt_reference_window(model):
    state = learn_concept(model, 500, lambda rows: rows["c"] > 0).to_state()
    state["model"]["model"]["reference_window"]["labels"] += 2
    with pytest.raises(DamagedStateError):
        StreamingModel.from_state(state)
