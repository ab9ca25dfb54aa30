import numpy as np
import pytest

from streamforest.models import Model
from streamforest.models.preprocessing.transformer import FeatureTransformer
from tests.models.streams import make_batch, make_blobs, run_prequential


def make_unlabeled_batch(rows, categorical=()):
    return make_batch(rows, np.zeros(len(rows)), categorical=categorical)


def fit_transformer(batch):
    transformer = FeatureTransformer(10**7, by_range=False)
    transformer.add_outputs(batch)
    transformer.update_scaling(batch)
    return transformer


@pytest.mark.parametrize(("scale", "shift"), [(1e-200, 0), (1e200, 0), (1, 1.7e12)])
def test_outputs_are_invariant_to_input_scale_and_shift(scale, shift):
    rows = np.random.default_rng(0).exponential(50, (300, 2)).round() - [[0, 1]]
    rows[:, 1] %= 40
    expected, actual = (
        fit_transformer(batch).transform(batch.rows.dense)
        for batch in map(make_unlabeled_batch, (rows, rows * scale + shift))
    )
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_outputs_are_monotonic_and_bounded():
    transformer = fit_transformer(make_unlabeled_batch(np.linspace(-1, 1, 50)[:, None]))
    values = np.array([-1.7e308, -1e9, -50, -1, 0, 1e-3, 1, 50, 1e9, 1.7e308])
    outputs = transformer.transform(values[:, None])[:, 0]
    assert (np.diff(outputs) > 0).all()
    assert np.abs(outputs).max() < 32


def test_earlier_rows_are_zero_in_new_outputs():
    earlier = make_unlabeled_batch([[1, 5, 7], [2, 5, 7], [3, 5, 7]], categorical=[2])
    transformer = fit_transformer(earlier)
    expected = transformer.transform(earlier.rows.dense)
    later = make_unlabeled_batch([[np.nan, 6, 8, 4], [1, 5, np.nan, 9]], categorical=[2])
    assert not transformer.transform_with_status(later.rows.dense)[1]
    transformer.add_outputs(later)
    assert transformer.transform_with_status(later.rows.dense)[1]
    np.testing.assert_array_equal(transformer.transform(earlier.rows.dense), expected)


def test_rescaling_maps_old_outputs_to_new_outputs():
    generator = np.random.default_rng(0)
    rows = generator.normal(size=(300, 2))
    rows[::7, 0] = np.nan
    transformer = fit_transformer(make_unlabeled_batch(rows))
    old_outputs = transformer.transform(rows)
    shifted_rows = generator.normal(size=(300, 2)) + np.array([40, 0])
    rescale = transformer.update_scaling(make_unlabeled_batch(shifted_rows))
    new_outputs = transformer.transform(rows)
    assert not np.allclose(new_outputs, old_outputs)
    np.testing.assert_allclose(rescale(old_outputs), new_outputs, atol=1e-5)


@pytest.mark.parametrize(("scale", "shift"), [(1, 1e9), (1e-9, 0), (1e20, 0)])
def test_model_recovers_from_abrupt_scale_change(scale, shift):
    model, batch = Model("pdsrf", {"window": 1000}), make_blobs(6000)
    run_prequential(model, batch[:2000])
    rescaled = make_batch(batch.rows.dense[2000:] * scale + shift, batch.labels[2000:])
    assert run_prequential(model, rescaled)[-1000:].mean() > 0.97


def test_input_that_is_narrow_in_bursts_is_rescaled_ever_less_often():
    generator, transformer, n_rescalings = (
        np.random.default_rng(0),
        FeatureTransformer(10**6, False),
        0,
    )
    for index in range(200):
        batch = make_batch(generator.random((1000, 1)) * (1e-6 if index % 2 else 1), [0] * 1000)
        transformer.add_outputs(batch)
        n_rescalings += transformer.update_scaling(batch) is not None
    assert 2 <= n_rescalings <= 20
