"""Regularized discriminant analysis (Friedman, 1989) on principal components.

Each class has a multivariate Student-t density, for its heavy tails. That models the covariance
of all features, whereas a split reads only a few.
"""

import math
from typing import NamedTuple

import numpy as np

from streamforest.models import progress
from streamforest.models.base import Samples
from streamforest.models.cascade import N_FOLDS
from streamforest.models.forest import sampling
from streamforest.models.forest.builder import TrainingData
from streamforest.models.gcforest.auxiliary import AuxiliaryEstimator
from streamforest.models.gcforest.pca import fit_components, project_samples
from streamforest.models.numerics.arrays import (
    Float32Array,
    Float64Array,
    aligned_zeros,
    pad_to_lanes,
)
from streamforest.models.numerics.jit import kernel
from streamforest.models.numerics.linalg import add_scaled, dot, fill_zeros, softmax_rows
from streamforest.models.numerics.parallel import ParallelExecutor
from streamforest.models.state import check_range, check_shape, stored

MAX_COMPONENTS = 48
SHRINKAGE_ROWS = 5  # The weight of the pooled covariance in each class's covariance, in rows.
RIDGE, MIN_VARIANCE = 0.003, 1e-6  # The diagonal gains RIDGE * mean variance + MIN_VARIANCE.
DEGREES_OF_FREEDOM = 30
INVERSE_TEMPERATURE = 0.35
"""Multiplies the log-densities before the softmax, because the Student-t model is overconfident."""

MAX_MAGNITUDE = 1e6  # Of any stored parameter, so that no distance overflows.
EMPTY_CLASS_LOG_NORMALIZER = -1e5


@stored("means", "precision_cholesky", "log_normalizers")
class ClassDensities(NamedTuple):
    means: Float32Array  # [class, component]
    precision_cholesky: Float32Array  # [class, component, padded component]: whitens a deviation
    log_normalizers: Float32Array  # [class]: log(class weight * density at the mean)


@stored("components", "densities")
class DiscriminantAnalysis(AuxiliaryEstimator):
    NAME = "discriminant analysis"

    def __init__(self, executor: ParallelExecutor) -> None:
        super().__init__(executor)
        self.components: Float32Array = aligned_zeros((0, 0))
        self.densities = ClassDensities(*map(aligned_zeros, [(0, 0), (0, 0, 0), (0,)]))

    def fit(self, data: TrainingData, budget: int, seed: int) -> Float32Array:
        (features, labels, weights), n_classes = data.samples, data.n_classes
        n_components = _compute_max_components(budget, features.shape[1], n_classes)
        self.is_memory_limited = n_components < min(MAX_COMPONENTS, len(data.feature_indices))
        advance_progress = progress.start_stage("fitting class densities", N_FOLDS)
        self.components = fit_components(data, n_components, seed)
        projected = Samples(project_samples(features, self.components), labels, weights)
        out_of_fold = np.zeros((len(labels), pad_to_lanes(n_classes)), np.float32)
        for bag in sampling.draw_fold_bags(N_FOLDS, len(labels), seed):
            densities = _fit_densities(projected.take(bag > 0), n_classes)
            out_of_fold[bag == 0] = self._compute_posterior(densities, projected.features[bag == 0])
            advance_progress()
        self.densities = _fit_densities(projected, n_classes)
        return out_of_fold

    def predict_proba(self, features: Float32Array, n_classes: int) -> Float32Array:
        return self._compute_posterior(self.densities, project_samples(features, self.components))

    def validate_fit(self, width: int, n_classes: int) -> None:
        n_components = len(self.components)
        check_shape("components", self.components, (n_components, width))
        check_range("components", self.components, 2, start=-2)
        shape = (n_classes, n_components)
        shapes = [shape, (*shape, pad_to_lanes(n_components)), (n_classes,)]
        for (name, array), expected in zip(self.densities._asdict().items(), shapes, strict=True):
            check_shape(name, array, expected)
            check_range(name, array, MAX_MAGNITUDE, start=-MAX_MAGNITUDE)

    def _compute_posterior(self, densities: ClassDensities, features: Float32Array) -> Float32Array:
        n_rows, n_classes = len(features), len(densities.means)
        scores = np.zeros((n_rows, pad_to_lanes(n_classes)), np.float32)

        def score_rows(start: int, stop: int) -> None:
            _compute_log_densities(densities, features[start:stop], scores[start:stop])

        self.executor.run_chunks(score_rows, n_rows, n_rows * n_classes)
        softmax_rows(scores, n_classes)
        return scores


def _compute_max_components(budget: int, width: int, n_classes: int) -> int:
    def compute_bytes(count: int) -> int:
        return 4 * (count * width + n_classes * (1 + count + count * pad_to_lanes(count)))

    return sum(compute_bytes(count) <= budget for count in range(1, MAX_COMPONENTS + 1))


def _fit_densities(samples: Samples, n_classes: int) -> ClassDensities:
    weights, means, scatters = _compute_moments(samples, n_classes)
    n_components, pooled = means.shape[1], scatters.sum(axis=0) / weights.sum()
    ridge = np.eye(n_components) * (RIDGE * pooled.trace() / max(1, n_components) + MIN_VARIANCE)
    precision_cholesky = aligned_zeros((n_classes, n_components, pad_to_lanes(n_components)))
    log_normalizers = np.full(n_classes, EMPTY_CLASS_LOG_NORMALIZER, np.float32)
    for label in np.flatnonzero(weights):
        covariance = (scatters[label] + SHRINKAGE_ROWS * pooled) / (weights[label] + SHRINKAGE_ROWS)
        factor = np.linalg.inv(np.linalg.cholesky(covariance + ridge, upper=True))
        precision_cholesky[label, :, :n_components] = factor
        log_normalizers[label] = np.log(weights[label]) + np.log(factor.diagonal()).sum()
    return ClassDensities(means.astype(np.float32), precision_cholesky, log_normalizers)


@kernel
def _compute_moments(samples: Samples, n_classes: int) -> tuple[Float64Array, ...]:
    """Return each class's weight, mean and scatter. In float32, a scatter could be negative."""
    width, class_weights = samples.features.shape[1], np.zeros(n_classes)
    means, scatters = np.zeros((n_classes, width)), np.zeros((n_classes, width, width))
    deviation = np.empty(width)
    for row, label in enumerate(samples.labels):  # West's algorithm, which avoids cancellation.
        weight, previous_weight = samples.weights[row], class_weights[label]
        class_weights[label] += weight
        rate = weight / class_weights[label]
        for axis in range(width):
            deviation[axis] = samples.features[row, axis] - means[label, axis]
            means[label, axis] += rate * deviation[axis]
        for axis in range(width):
            scatter_row, factor = scatters[label, axis], previous_weight * rate * deviation[axis]
            for other_axis in range(width):
                scatter_row[other_axis] += factor * deviation[other_axis]
    return class_weights, means, scatters


@kernel
def _compute_log_densities(
    densities: ClassDensities, features: Float32Array, scores: Float32Array
) -> None:
    whitened = np.empty(densities.precision_cholesky.shape[2], np.float32)
    exponent = (DEGREES_OF_FREEDOM + features.shape[1]) / 2
    for label, log_normalizer in enumerate(densities.log_normalizers):
        mean, precision_cholesky = densities.means[label], densities.precision_cholesky[label]
        for row in range(len(features)):
            fill_zeros(whitened)
            for axis in range(len(mean)):
                add_scaled(whitened, precision_cholesky[axis], features[row, axis] - mean[axis])
            log_distance = math.log1p(dot(whitened, whitened) / DEGREES_OF_FREEDOM)
            scores[row, label] = INVERSE_TEMPERATURE * (log_normalizer - exponent * log_distance)
