"""The contract that every model kind satisfies, in each task that it supports."""

import copy
import pickle
import re

import numpy as np
import pytest

from streamforest.errors import DamagedStateError, InvalidInputError, InvalidStateError
from streamforest.models import TASKS, EncodedBatch, EncodedRows, Model
from streamforest.models.numerics.parallel import ParallelExecutor
from streamforest.models.state import _ATTRIBUTES_BY_KEY, Serializable
from tests.models.streams import (
    append_categorical,
    list_kinds,
    make_blobs,
    run_prequential,
)

pytestmark = pytest.mark.parametrize(
    ("kind", "task"), [(kind, task) for task in TASKS for kind in list_kinds(task)]
)
# In regression, the class indices of `make_blobs` are the targets.


def predict_rows(model, rows):
    """Return the probabilities, or the value and the interval, of each row."""
    output = model.predict(rows)
    if model.task == "classification":
        return output.probabilities
    return np.column_stack([output.values, model.compute_intervals(output)])


def train_model(kind, task, n_rows=1500, **options):
    model = Model(kind, task=task, **options)
    run_prequential(model, make_blobs(n_rows, noise=1.2), block=250)
    return model


def predict_test_rows(model):
    return predict_rows(model, make_blobs(200, seed=99, noise=1.2).rows)


def test_result_depends_on_seed_but_not_thread_count(kind, task):
    serial, parallel = (
        predict_test_rows(train_model(kind, task, seed=5, n_jobs=n)) for n in (1, 3)
    )
    np.testing.assert_array_equal(serial, parallel)
    assert not np.array_equal(serial, predict_test_rows(train_model(kind, task, seed=6)))


def test_forward_cache_does_not_change_result(kind, task):
    model = Model(kind, task=task)
    for block in make_blobs(1500, noise=1.2).iter_blocks(250):
        model.learn(block)
    np.testing.assert_array_equal(
        predict_test_rows(model), predict_test_rows(train_model(kind, task))
    )


def test_stale_forward_cache_is_ignored(kind, task):
    with_cache, without_cache = train_model(kind, task), train_model(kind, task)
    first_block, second_block = make_blobs(400, seed=3).iter_blocks(200)
    stale_output = with_cache.predict(second_block.rows)
    for model, output in ((with_cache, stale_output), (without_cache, None)):
        model.learn(first_block)
        model.learn(second_block, output)
    np.testing.assert_array_equal(predict_test_rows(with_cache), predict_test_rows(without_cache))


def test_batch_prediction_equals_single_row_predictions(kind, task):
    model, rows = train_model(kind, task), make_blobs(2100, seed=4, noise=2).rows
    expected = [predict_rows(model, EncodedRows(row[None]))[0] for row in rows.dense[::70]]
    np.testing.assert_array_equal(predict_rows(model, rows)[::70], expected)


def test_predict_does_not_change_state(kind, task):
    model = train_model(kind, task)
    expected = model.to_state()
    model.predict(EncodedRows(np.array([[np.nan, 1e300, -5, 0, 7, 7]])))
    np.testing.assert_equal(model.to_state(), expected)


@pytest.mark.parametrize(
    "round_trip",
    [
        pytest.param(lambda model: Model.from_state(model.to_state()), id="state"),
        pytest.param(lambda model: pickle.loads(pickle.dumps(model)), id="pickle"),
    ],
)
@pytest.mark.parametrize("n_rows", [0, 3, 1500])
def test_restored_model_continues_bit_identically(kind, task, round_trip, n_rows):
    original = train_model(kind, task, n_rows)
    restored = round_trip(original)
    for model in (original, restored):
        run_prequential(model, make_blobs(1200, seed=2, n_classes=5, noise=1.2), block=300)
    np.testing.assert_array_equal(predict_test_rows(original), predict_test_rows(restored))


def test_zero_weight_rows_are_ignored(kind, task):
    batch = make_blobs(900, noise=1.2)
    weights = (np.arange(900) % 3 > 0).astype(float)
    weighted, filtered = Model(kind, task=task), Model(kind, task=task)
    weighted.learn(EncodedBatch(batch.rows, batch.labels, weights, batch.categorical))
    filtered.learn(batch[weights > 0])
    np.testing.assert_array_equal(predict_test_rows(weighted), predict_test_rows(filtered))


@pytest.mark.parametrize("seed", range(4))
def test_random_batches_give_valid_predictions_and_state(kind, task, seed):
    """Batch sizes, features, classes, scales, missing rates and weights all vary."""
    generator = np.random.default_rng(seed)
    model = Model(kind, {"memory_mb": [1, 256][seed % 2]}, task=task)
    categorical = generator.random(40) < 0.2
    n_features, n_classes = 1, 1
    for _ in range(25):
        n_features += generator.integers(2) * generator.integers(3)
        n_classes += generator.integers(2) * generator.integers(4)
        n_rows = generator.choice([1, 2, 30, 300])
        shape = (n_rows, n_features)
        rows = generator.normal(size=shape)
        rows *= 10.0 ** generator.choice([-300, 0, 0, 3, 300], n_features)
        rows = np.where(categorical[:n_features], generator.integers(40, size=shape), rows)
        rows[generator.random(shape) < generator.choice([0, 0.5, 1])] = np.nan
        labels = generator.integers(n_classes, size=n_rows).astype(np.int32)
        if task == "regression":
            labels = labels * 10.0 ** generator.choice([-300, 0, 0, 3, 90]) + generator.choice(
                [0, 1e9]
            )
        weights = 10.0 ** generator.choice([0, 0, 0, -20, 20], n_rows)
        rows = EncodedRows(rows)
        batch = EncodedBatch(rows, labels, weights, categorical[:n_features])
        model.learn(batch, model.predict(rows))
        if generator.random() < 0.1:
            model.react_to_drift()
        predicted = predict_rows(model, rows)
        if task == "regression":
            values, lower, upper = predicted.T
            assert np.isfinite(predicted).all()
            assert ((lower <= values) & (values <= upper)).all()
        else:
            assert predicted.shape == (n_rows, model.n_classes)
            assert (predicted >= 0).all()
            np.testing.assert_allclose(predicted.sum(axis=1), 1)
        model = Model.from_state(model.to_state())


def test_unknown_parameter_error_lists_valid_names(kind, task):
    with pytest.raises(InvalidInputError, match=r"n_trees.*memory_mb"):
        Model(kind, {"n_trees": 3}, task=task)


def assert_attributes_restored(original, loaded):
    """An attribute that is not stored must be one that construction rebuilds."""
    if isinstance(original, list | tuple):
        for pair in zip(original, loaded, strict=True):
            assert_attributes_restored(*pair)
    elif isinstance(original, Serializable):
        for name, value in vars(original).items():
            if name in _ATTRIBUTES_BY_KEY[type(original)].values():
                assert_attributes_restored(value, getattr(loaded, name))
            elif not isinstance(value, Serializable | ParallelExecutor):
                np.testing.assert_equal(getattr(loaded, name), value, f"{type(original)}.{name}")


def test_every_attribute_is_stored_or_rebuilt(kind, task):
    model = train_model(kind, task, 500, seed=3)
    model.react_to_drift()
    predict_test_rows(model)
    assert_attributes_restored(model, Model.from_state(model.to_state()))


def find_array_paths(state, path=()):
    for key, value in state.items():
        if isinstance(value, dict):
            yield from find_array_paths(value, (*path, key))
        elif isinstance(value, np.ndarray) and value.size:
            yield (*path, key)


def corrupt_state(state, path, corrupt):
    """Return a copy of `state` with `corrupt` applied to the value at `path`."""
    if not path:
        return corrupt(state)
    corrupted = copy.copy(state)
    corrupted[path[0]] = corrupt_state(state[path[0]], path[1:], corrupt)
    return corrupted


def get_load_error(state, path, corrupt):
    with pytest.raises(InvalidStateError) as caught:
        Model.from_state(corrupt_state(state, path, corrupt))
    return caught.value


@pytest.mark.parametrize(
    "corrupt",
    [
        pytest.param(lambda array: array[:-1], id="truncate_first_axis"),
        pytest.param(lambda array: array[..., :-1], id="truncate_last_axis"),
        pytest.param(lambda array: np.full_like(array, 30_000), id="out_of_range"),
    ],
)
def test_corrupt_array_is_rejected_or_memory_safe(kind, task, corrupt):
    """Only a run with NUMBA_BOUNDSCHECK=1 verifies that a state which loads is memory safe."""
    model = Model(kind, {"memory_mb": 4}, task=task)
    batch = append_categorical(make_blobs(90, noise=1.2), np.arange(90) % 20)
    model.learn(batch)
    state, n_rejected = model.to_state(), 0
    paths = list(find_array_paths(state))
    for path in paths:
        try:
            loaded = Model.from_state(corrupt_state(state, path, corrupt))
        except DamagedStateError:
            n_rejected += 1
        else:
            loaded.learn(batch[:20], loaded.predict(batch.rows[:20]))
    assert n_rejected > len(paths) / 4


def test_corrupt_array_error_names_path_and_values(kind, task):
    state = train_model(kind, task, 100).to_state()
    for path in find_array_paths(state["model"]["learner"], ("model", "learner")):
        error = get_load_error(state, path, lambda array: array.astype(np.complex64))
        assert error.path in (path, path[:-1])  # The second for a field of a structured array.
        assert re.search(r"at model\.learner\..*: expected dtype .*, got complex64", str(error))


def test_corrupt_scalar_error_names_path_and_value(kind, task):
    state = train_model(kind, task, 100).to_state()
    for invalid in (-1.0, np.nan, np.inf):
        error = get_load_error(state, ("model", "mean_weight"), lambda _, value=invalid: value)
        assert re.search(rf"at model\.mean_weight: expected .*, got value={invalid}", str(error))


def test_inconsistent_state_error_names_component_and_values(kind, task):
    error = get_load_error(
        train_model(kind, task, 100).to_state(), ("model", "n_classes"), lambda _: 4
    )
    actual = (16, 1 if task == "regression" else 3)
    assert f"at model: expected (features, classes) of learner (16, 4), got {actual}" in str(error)
