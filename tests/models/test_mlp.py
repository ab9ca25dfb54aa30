"""The MLP kernels against a NumPy reference implementation."""

import numpy as np
import pytest

from streamforest.models import mlp
from streamforest.models.base import Features
from streamforest.models.numerics.rng import create_generators
from tests.models.auto_members import get_learner, make_queries, train_auto_model


@pytest.fixture(scope="module")
def model():
    return train_auto_model()


def predict_reference(hidden, output, inputs):
    activations = np.maximum(hidden[0] + inputs @ hidden[1:], 0)
    activations[..., mlp.BIAS_UNIT] = 1
    odds = np.exp(activations @ output.T)
    return odds / odds.sum(axis=-1, keepdims=True)


def test_predict_matches_reference(model):
    learner, features = get_learner(model, "long network"), make_queries(model, 20).features
    hidden, output, input_scales = learner.weights
    expected = predict_reference(hidden[mlp.AVERAGE], output[mlp.AVERAGE], features * input_scales)
    np.testing.assert_allclose(
        learner.predict(Features(features)).probabilities[:, :3], expected, atol=1e-5
    )


def test_gradient_matches_finite_differences(model):
    learner, sample = get_learner(model, "long network"), make_queries(model, 1)
    weights = mlp.MLPWeights(*(array.copy() for array in learner.weights))
    initial_layers = [layer[mlp.CURRENT].astype(float) for layer in weights[:2]]
    schedule = mlp.OptimizerSchedule(0, 1, 0.0, 1.0)
    mlp.train_weights(weights, sample, 1.0, schedule, create_generators(0, 1)[0])

    def compute_loss():
        inputs = sample.features[0] * weights.input_scales
        return -np.log(predict_reference(*initial_layers, inputs)[sample.labels[0]])

    for initial, layer in zip(initial_layers, weights[:2], strict=True):
        for index in np.ndindex(3, 20):
            baseline = compute_loss()
            initial[index] += 1e-6
            gradient = mlp.ROWS_PER_STEP * (compute_loss() - baseline) / 1e-6
            initial[index] -= 1e-6
            # The first step of RMSProp divides the gradient by its own magnitude.
            expected = -mlp.LEARNING_RATE * gradient / (abs(gradient) + 0.01)
            assert layer[mlp.CURRENT][index] - initial[index] == pytest.approx(expected, abs=2e-5)
