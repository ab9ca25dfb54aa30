"""The part of the contract that covers `memory_mb`, on every path that widens a model."""

import re
import tracemalloc
from bisect import bisect_left
from contextlib import contextmanager

import numpy as np
import pytest

from streamforest.errors import LimitExceededError
from streamforest.models import TASKS, Model
from streamforest.models.warmup import warm_up
from tests.models.streams import list_kinds, make_batch, make_blobs

MEMORY_MB = 3
MAX_PEAK_RATIO = 3  # Of a model and its temporary arrays together, to its budget.
NESTED_MEMBERS = [
    "auto",
    {"kind": "cascade_generalization", "params": {"members": ["pdsrf", "mondrian"]}},
    {"kind": "random_forest", "params": {"n_estimators": 4}},
]
SMALL_PARAMS = {
    "random_forest": {"n_estimators": 10},
    "gcforest": {"n_estimators": 3},
    "mdf": {"n_estimators": 3},
}

pytestmark = pytest.mark.parametrize(
    ("kind", "params", "task"),
    [
        *(
            pytest.param(kind, SMALL_PARAMS.get(kind, {}), task, id=f"{kind}-{task}")
            for task in TASKS
            for kind in list_kinds(task)
        ),
        pytest.param(
            "bagging", {"members": NESTED_MEMBERS, "memory_mb": 6}, "classification", id="nested"
        ),
    ],
)


def create_model(kind, params, task):
    warm_up([kind], [task])  # Otherwise loading the kernels would be traced.
    return Model(kind, {"memory_mb": MEMORY_MB} | params, n_jobs=1, task=task)


def make_noise(n_rows, n_features=4, n_classes=3):
    """Random labels give the largest trees. The last row has the last class."""
    generator = np.random.default_rng(0)
    labels = np.append(generator.integers(n_classes, size=n_rows - 1), n_classes - 1)
    return make_batch(generator.normal(size=(n_rows, n_features)), labels)


def make_categories(n_rows, n_features):
    """Four numeric features, then categorical ones with missing values and 40 categories."""
    batch = make_noise(n_rows, 4 + n_features)
    codes = np.random.default_rng(1).integers(41, size=(n_rows, n_features))
    batch.rows.dense[:, 4:] = np.where(codes, codes, np.nan)
    return make_batch(batch.rows.dense, batch.labels, categorical=range(4, 4 + n_features))


@contextmanager
def assert_within_budget(model, extra_bytes=0):
    """Arrays from before the block are not traced, so count them as if none were freed."""
    initial_bytes = model.memory_bytes
    tracemalloc.start()
    try:
        yield
        peak_bytes = initial_bytes + tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert model.memory_bytes <= model.params.budget
    assert peak_bytes <= MAX_PEAK_RATIO * model.params.budget + extra_bytes


def learn_checked(model, batch):
    model.check_capacity(batch.categorical, model.head.count_classes(batch.labels))
    with assert_within_budget(model):
        model.learn(batch)


def has_capacity(model, n_features, n_classes):
    try:
        model.check_capacity(np.zeros(n_features, bool), n_classes)
    except LimitExceededError:
        return False
    return True


@pytest.mark.parametrize(
    "batch",
    [
        pytest.param(make_noise(1, n_features=400), id="features"),
        pytest.param(make_noise(1, n_classes=500), id="classes"),
        pytest.param(make_categories(60, 20), id="categories"),
    ],
)
def test_full_model_widens_within_budget(kind, params, task, batch):
    model = create_model(kind, params, task)
    model.learn(make_noise(2000))
    learn_checked(model, batch)
    learn_checked(model, batch[:10])
    with assert_within_budget(model):
        model.predict(make_noise(300).rows)
    Model.from_state(model.to_state())


@pytest.mark.parametrize(
    "batch", [make_noise(300, 300), make_noise(300, 4, 400)], ids=["wide", "classes"]
)
def test_fit_stays_within_budget(kind, params, task, batch):
    model = create_model(kind, params, task)
    model.check_capacity(batch.categorical, model.head.count_classes(batch.labels))
    with assert_within_budget(model, extra_bytes=4 * batch.rows.dense.nbytes):
        model.fit(batch)
    learn_checked(model, batch[:10])


def test_largest_accepted_shape_fits_budget(kind, params, task):
    model = create_model(kind, params, task)
    model.fit(make_noise(300))
    n_features = bisect_left(range(1, 10**5), True, key=lambda n: not has_capacity(model, n, 20))
    for _ in range(2):
        learn_checked(model, make_noise(6, n_features, 20))
    Model.from_state(model.to_state())


def test_refusal_names_sufficient_memory_mb(kind, params, task):
    categorical = np.zeros(30_000, bool)
    with pytest.raises(LimitExceededError, match="30,000 features and 1,000 classes") as caught:
        create_model(kind, params, task).check_capacity(categorical, 1000)
    memory_mb = int(re.search(r"memory_mb=(\d+) or more", str(caught.value))[1])
    assert has_capacity(Model(kind, params | {"memory_mb": memory_mb}, task=task), 30_000, 1000)
    assert not has_capacity(
        Model(kind, params | {"memory_mb": memory_mb - 1}, task=task), 30_000, 1000
    )


def test_accepts_shapes_that_release_0_1_0_documented(kind, params, task):
    model = Model(kind, {"memory_mb": 5}, task=task)
    assert has_capacity(model, 1000, 2)
    assert has_capacity(model, 10, 300)


def test_keeps_learning_after_eviction_for_new_features(kind, params, task):
    model, blobs = create_model(kind, params, task), make_blobs(1500)
    model.learn(blobs[:1400])
    rows = np.pad(blobs.rows.dense[:1], [(0, 0), (0, 100)])
    learn_checked(model, make_batch(rows, blobs.labels[:1]))
    output = model.predict(blobs.rows[1400:])
    predicted = (
        output.values.round() if task == "regression" else output.probabilities.argmax(axis=1)
    )
    assert np.mean(predicted == blobs.labels[1400:]) > 0.9
