import numpy as np
import pytest

from streamforest.models import Model
from streamforest.models.ensemble import member_schedule
from streamforest.models.ensemble.member_schedule import TRIAL_REVIEWS, MemberSchedule
from tests.models.streams import compute_prequential_accuracy, make_batch, make_blobs


def make_id_batch(n_rows, seed=0):
    """Only the linear member can learn these whole-number ids. The last 100 have random labels."""
    generator = np.random.default_rng(seed)
    ids, label_by_id = (
        generator.integers(500, size=n_rows),
        np.random.default_rng(1).permutation(500) % 2,
    )
    labels = np.where(ids < 400, label_by_id[ids], generator.integers(2, size=n_rows))
    return make_batch(np.c_[ids * 7919 % 503, generator.random((n_rows, 3))], labels)


@pytest.fixture(scope="module")
def trained_state():
    (model := Model()).learn(make_id_batch(25_000))
    return model.to_state()


@pytest.fixture
def model(trained_state):
    return Model.from_state(trained_state)


def list_suspended(model):
    return [member["name"] for member in model.describe()["members"] if member["suspended"]]


def test_useless_members_are_suspended_without_loss(model):
    assert list_suspended(model)
    assert "linear" not in list_suspended(model)
    assert compute_prequential_accuracy(model, make_id_batch(3000, seed=2)) > 0.88  # At best 0.9.


def test_followers_skip_easy_rows_and_probabilities_stay_calibrated(model):
    batch, strategy = make_id_batch(3000, seed=2), model.learner.strategy
    output = model.predict(batch.rows, with_votes=True)
    is_skipped = ~output.votes[:, np.flatnonzero(strategy.is_follower_vote)].any(axis=(1, 2))
    assert 0.3 < is_skipped.mean() < 0.85
    probabilities = output.probabilities[is_skipped]
    accuracy = np.mean(probabilities.argmax(axis=1) == batch.labels[is_skipped])
    assert probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.01)


def test_result_depends_on_neither_batch_size_nor_threads_nor_cache(trained_state):
    serial, parallel = (Model.from_state(trained_state, n_jobs) for n_jobs in (1, 3))
    batch = make_id_batch(2000, seed=3)
    for block in batch.iter_blocks(250):
        serial.learn(block)
        parallel.learn(block, parallel.predict(block.rows))
        serial = Model.from_state(serial.to_state())
    expected = [serial.predict(batch.rows[i : i + 1]).probabilities[0] for i in range(100)]
    np.testing.assert_array_equal(parallel.predict(batch.rows[:100]).probabilities, expected)


def test_recovers_when_leader_becomes_useless(model):
    generator = np.random.default_rng(0)
    rows = np.c_[generator.integers(500, size=12_000), generator.random((12_000, 3))]
    batch = make_batch(rows, np.logical_xor.reduce(rows[:, 1:] > 0.5, axis=1))
    model.react_to_drift()
    model.learn(batch[:10_000])
    assert compute_prequential_accuracy(model, batch[10_000:]) > 0.9


def test_new_class_resumes_all_members(model):
    model.learn(make_batch(np.ones((5, 4)), [2] * 5))
    assert not list_suspended(model)
    assert {member.learner.shape for member in model.learner.members} == {model.learner.shape}


def test_delayed_votes_from_another_schedule_are_learned(model):
    batch = make_id_batch(1000, seed=4)
    votes = model.predict(batch.rows, with_votes=True).votes
    model.learner.strategy._update_schedule(0, 0, needs_all_members=True)
    model.learn(type(batch)(batch.rows, batch.labels, batch.weights, batch.categorical, votes))
    assert compute_prequential_accuracy(model, make_id_batch(1000, seed=5)) > 0.87


def test_fit_trains_every_member():
    (model := Model()).fit(make_blobs(6000, noise=1.2))
    assert not list_suspended(model)


def test_each_suspension_is_twice_as_long():
    schedule, lengths = MemberSchedule([1, 1, 1]), [0]
    for _ in range(200):
        schedule.review(np.array([1e-3, 1e-3, 0]), 500, 500)
        assert schedule.is_active[:2].all()
        lengths[-1:] = [lengths[-1], 0] if schedule.is_active[2] else [lengths[-1] + 500]
    first = member_schedule.FIRST_BACKOFF
    assert lengths[: TRIAL_REVIEWS - 1] == [0] * (TRIAL_REVIEWS - 1)
    assert [length for length in lengths if length][:3] == [first, 2 * first, 4 * first]


def test_two_members_always_run():
    schedule = MemberSchedule([1, 1, 1, 1])
    active_counts = [
        schedule.review(np.zeros(4), 500, 500) or schedule.is_active.sum() for _ in range(99)
    ]
    assert min(active_counts) == 2
