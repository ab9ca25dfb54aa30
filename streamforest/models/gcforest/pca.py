"""Principal component analysis. It avoids BLAS, whose results vary with threads and batch size."""

import math

import numpy as np

from streamforest.models.forest.builder import TrainingData
from streamforest.models.numerics.arrays import Float32Array
from streamforest.models.numerics.jit import kernel
from streamforest.models.numerics.linalg import add_scaled, dot, scale_vector

MAX_SAMPLES = 4000
N_ITERATIONS = 4
RANK_TOLERANCE = 1e-8
"""A component is rounding error if orthogonalization leaves this fraction of its squared norm."""


def fit_components(data: TrainingData, max_components: int, seed: int) -> Float32Array:
    """Run orthogonal iteration on a subsample. Components beyond the data's rank are zero."""
    (n_rows, width), rng = data.samples.features.shape, np.random.default_rng(seed)
    if len(data.feature_indices) <= max_components:
        return np.array(data.feature_indices[:, None] == np.arange(width), np.float32)
    centered = data.samples.features[rng.permutation(n_rows)[:MAX_SAMPLES]]
    centered -= centered.mean(axis=0)
    components = rng.standard_normal((max_components, width), np.float32)
    for _ in range(N_ITERATIONS):
        components = _update_components(centered, project_samples(centered, components))
    return components


@kernel
def project_samples(features: Float32Array, components: Float32Array) -> Float32Array:
    projected = np.empty((len(features), len(components)), np.float32)
    for row in range(len(features)):
        for index in range(len(components)):
            projected[row, index] = dot(features[row], components[index])
    return projected


@kernel
def _update_components(centered: Float32Array, projected: Float32Array) -> Float32Array:
    """Return `projected.T @ centered`, orthonormalized by Gram-Schmidt."""
    components = np.zeros((projected.shape[1], centered.shape[1]), np.float32)
    for row in range(len(centered)):
        for index in range(len(components)):
            add_scaled(components[index], centered[row], projected[row, index])
    for index in range(len(components)):
        component = components[index]
        squared_norm = dot(component, component)
        for previous in range(index):
            add_scaled(component, components[previous], -dot(component, components[previous]))
        residual = dot(component, component)
        scale_vector(
            component, 1 / math.sqrt(residual) if residual > RANK_TOLERANCE * squared_norm else 0
        )
    return components
