"""`StreamingModel` with numeric targets: task inference and late labels."""

import numpy as np
import pytest

from streamforest.data import Table
from streamforest.errors import InvalidInputError
from streamforest.streaming.stream import StreamingModel

RNG = np.random.default_rng(0)
TABLE = Table({"x": RNG.uniform(0, 10, 3000), "noise": RNG.normal(size=3000)})
TARGETS = 3 * TABLE["x"].to_numpy() + RNG.normal(size=3000)


def create_stream(task=None, kind="pdsrf"):
    return StreamingModel(kind, {"n_estimators": 5}, n_jobs=1, task=task)


def test_whole_numbers_followed_by_fractions_are_relearned():
    stream = create_stream()
    stream.learn(TABLE[:200], TARGETS[:200].round())
    stream.predict(TABLE[200:210], range(10))
    assert stream.label([9], [7]).deferred + stream.metrics.rows_seen == 201
    result = stream.learn(TABLE[300:301], [TARGETS[300]])
    assert [warning["code"] for warning in result.warnings] == ["task_changed"]
    assert np.abs(stream.predict(TABLE[-100:]).labels - TARGETS[-100:]).mean() < 2
    stream = StreamingModel.from_state(stream.to_state())
    stream.label(range(9), TARGETS[200:209])
    assert stream.stats()["rows_seen"] == 211
    assert 7 in stream.model.sample_buffer.get_newest_rows(11)[1]


def test_late_fraction_is_refused_until_task_is_declared():
    stream = create_stream()
    stream.learn(TABLE[:1001], TARGETS[:1001].round())
    with pytest.raises(InvalidInputError, match="task='regression'"):
        stream.learn(TABLE[:1], [0.5])
    stream.apply_config(stream.prepare_config(task="regression"))
    assert stream.learn(TABLE[-100:], TARGETS[-100:]).errors["mae"] < 2


def test_kind_without_regression_refuses_fractions():
    with pytest.raises(InvalidInputError, match=r"mdf does not support.*task='classification'"):
        StreamingModel("mdf").learn(TABLE[:10], TARGETS[:10])


def test_copy_of_target_is_reported():
    result = create_stream().learn(TABLE[:100].with_columns(copy=TARGETS[:100]), TARGETS[:100])
    assert [(w["code"], w["column"]) for w in result.warnings] == [("label_leakage", "copy")]


@pytest.mark.parametrize(
    ("is_labeled", "is_selective"),
    [(TARGETS > 20, True), (RNG.random(3000) < 0.3, False), (np.arange(3000) % 4 == 0, False)],
    ids=["large targets", "random", "every fourth"],
)
@pytest.mark.parametrize("learned_count", [0, 1000])
def test_only_selective_labels_are_deferred(is_labeled, is_selective, learned_count):
    stream = create_stream("regression")
    for start in range(0, learned_count, 200):
        stream.learn(TABLE[start : start + 200], TARGETS[start : start + 200])
    stream.predict(TABLE[1000:], range(1000, 3000))
    ids = 1000 + np.flatnonzero(is_labeled[1000:])
    result = stream.label(ids.tolist(), TARGETS[ids])
    # Without predictions, selection cannot be told from the distribution of the target.
    assert result.deferred == (len(ids) if is_selective and learned_count else 0)
    others = np.setdiff1d(range(1000, 3000), ids)
    stream.label(others.tolist(), TARGETS[others])
    assert stream.stats()["rows_seen"] == learned_count + 2000


def test_late_labels_are_scored_against_their_original_predictions():
    stream = create_stream("regression")
    stream.learn(TABLE[:300], TARGETS[:300] + 1e12)
    prediction = stream.predict(TABLE[300:400], range(100), level=0.5)
    stream.learn(TABLE[400:900], -TARGETS[400:900])
    errors = stream.label(range(100), TARGETS[300:400] + 1e12).errors
    expected = np.abs(prediction.labels - (TARGETS[300:400] + 1e12)).mean()
    assert errors["mae"] == pytest.approx(expected)
