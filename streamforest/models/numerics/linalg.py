"""Linear algebra for kernels, on vectors that are padded to a multiple of `LANES`."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamforest.models.numerics.arrays import LANES, Float32Array, Float64Array, Real
from streamforest.models.numerics.jit import jit_inline, jit_noinline, kernel
from streamforest.models.numerics.simd import Lanes, broadcast, load, reduce_sum, store


@jit_inline
def flush_denormals(values: Lanes) -> Lanes:
    """Round tiny values to 0. Exponential decay produces subnormals, which slow some CPUs."""
    return values + 1e-10 - 1e-10


@jit_inline
def fill_zeros(vector: Float32Array) -> None:
    for offset in range(0, len(vector), LANES):
        store(vector, offset, broadcast(0))


@jit_inline
def scale_vector(vector: Float32Array, factor: Real) -> None:
    for offset in range(0, len(vector), LANES):
        store(vector, offset, load(vector, offset) * factor)


@jit_inline
def add_scaled(target: Float32Array, vector: Float32Array, factor: Real) -> None:
    for offset in range(0, len(target), LANES):
        store(target, offset, load(target, offset) + load(vector, offset) * factor)


@jit_inline
def sum_vector(vector: Float32Array) -> float:
    sums = broadcast(0)
    for offset in range(0, len(vector), LANES):
        sums += load(vector, offset)
    return reduce_sum(sums)


@jit_inline
def normalize(vector: Float32Array) -> None:
    scale_vector(vector, 1 / sum_vector(vector))


@kernel
def normalize_rows(padded: Float32Array, probabilities: Float64Array) -> None:
    """Copy `padded` to the unpadded `probabilities`, so that each row sums to 1 in float64."""
    n_classes = probabilities.shape[1]
    for row in range(len(padded)):
        total = 0.0
        for label in range(n_classes):
            total += padded[row, label]
        for label in range(n_classes):
            probabilities[row, label] = padded[row, label] / total


@jit_inline
def dot(left: Float32Array, right: Float32Array) -> float:
    sums = broadcast(0)
    for offset in range(0, len(left), LANES):
        sums += load(left, offset) * load(right, offset)
    return reduce_sum(sums)


@jit_inline
def softmax(scores: NDArray[Any]) -> None:
    """Convert `scores`, an unpadded vector of any length, to probabilities in place."""
    max_score = scores[0]
    for score in scores:
        max_score = max(max_score, score)
    total = np.float32(0)
    for index, score in enumerate(scores):
        scores[index] = math.exp(max(score - max_score, np.float32(-30)))
        total += scores[index]
    for index in range(len(scores)):
        scores[index] /= total


@kernel
def softmax_rows(scores: Float32Array, n_classes: int) -> None:
    for row in range(len(scores)):
        softmax(scores[row, :n_classes])


@jit_noinline
def solve(matrix: Float32Array, vector: Float32Array) -> None:
    """Replace `vector` by the x in `matrix @ x = vector`, using Gaussian elimination.

    `matrix` is symmetric positive definite. Only its upper triangle is read; it is overwritten.
    """
    size = len(vector)
    for pivot in range(size):
        inverse = np.float32(1) / matrix[pivot, pivot]
        for row in range(pivot + 1, size):
            factor = matrix[pivot, row] * inverse
            vector[row] -= factor * vector[pivot]
            for offset in range(row // LANES * LANES, size, LANES):
                reduced = load(matrix[row], offset) - load(matrix[pivot], offset) * factor
                store(matrix[row], offset, reduced)
    for pivot in range(size - 1, -1, -1):
        vector[pivot] /= matrix[pivot, pivot]
        for row in range(pivot):
            vector[row] -= matrix[row, pivot] * vector[pivot]
