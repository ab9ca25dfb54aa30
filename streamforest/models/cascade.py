"""Cascade operations of both deep forests: each layer gets the previous layer's class vectors.

Class vectors have the shape [row, forest, padded class].
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamforest.models.base import Samples
from streamforest.models.numerics.arrays import Float32Array, Int32Array, pad_to_lanes

N_FOLDS = 3
N_LAYERS_NO_CHANGE = 3  # The depth search stops after this many consecutive layers without gain.
MIN_ROWS_FOR_DEPTH_SEARCH = 100
MIN_LAYER_GAIN = 0.001  # The score gain that justifies one more layer.


class LayerValidation(NamedTuple):
    """A layer's out-of-sample class vectors for the training rows, and their accuracy."""

    vectors: Float32Array
    accuracy: float


def find_best_depth(scores: list[float], min_gain: float = MIN_LAYER_GAIN) -> int:
    return 1 + int(np.argmax(np.array(scores) - min_gain * np.arange(len(scores))))


def augment_features(features: Float32Array, vectors: Float32Array, n_classes: int) -> Float32Array:
    """Append `vectors` to `features` in class-major order, so a new class only appends columns."""
    (n_rows, width), n_forests = features.shape, vectors.shape[1]
    augmented = np.zeros((n_rows, width + pad_to_lanes(n_forests * n_classes)), np.float32)
    augmented[:, :width] = features
    flattened = vectors[:, :, :n_classes].transpose(0, 2, 1).reshape(n_rows, -1)
    augmented[:, width : width + flattened.shape[1]] = flattened
    return augmented


def average_vectors(vectors: Float32Array) -> Float32Array:
    probabilities = vectors[:, 0].copy()
    for forest in range(1, vectors.shape[1]):
        probabilities += vectors[:, forest]
    probabilities /= vectors.shape[1]
    return probabilities


def compute_accuracy(vectors: Float32Array, samples: Samples) -> float:
    is_correct = average_vectors(vectors).argmax(axis=1) == samples.labels
    return float(samples.weights[is_correct].sum() / samples.weights.sum())


def compute_brier_complement(vectors: Float32Array, samples: Samples) -> float:
    """Return 1 minus the Brier score, which ranks layers more reliably than accuracy."""
    scores = compute_brier_scores(average_vectors(vectors), samples.labels)
    return 1 - float(np.average(scores, weights=samples.weights))


def compute_brier_scores(probabilities: Float32Array, labels: Int32Array) -> Float32Array:
    errors = probabilities.copy()
    errors[np.arange(len(errors)), labels] -= 1
    return np.asarray((errors * errors).sum(axis=1))


def choose_depth(
    validate_layer: Callable[[int, Float32Array | None], Float32Array],
    samples: Samples,
    max_depth: int,
    min_gain: float = MIN_LAYER_GAIN,
    n_iter_no_change: int = N_LAYERS_NO_CHANGE,
    score: Callable[[Float32Array, Samples], float] = compute_accuracy,
) -> list[LayerValidation]:
    """Add layers with early stopping on `score`. Return the validations up to the best depth.

    `validate_layer(depth, previous_vectors)` returns a layer's out-of-sample class vectors.
    """
    layers: list[LayerValidation] = []
    scores: list[float] = []
    best_depth = 0
    max_depth = max_depth if len(samples.labels) >= MIN_ROWS_FOR_DEPTH_SEARCH else 1
    while len(layers) < min(best_depth + n_iter_no_change, max_depth):
        vectors = validate_layer(len(layers), layers[-1].vectors if layers else None)
        layers.append(LayerValidation(vectors, compute_accuracy(vectors, samples)))
        scores.append(score(vectors, samples))
        best_depth = find_best_depth(scores, min_gain)
        if scores[best_depth - 1] + min_gain >= 1:
            break
    return layers[:best_depth]
