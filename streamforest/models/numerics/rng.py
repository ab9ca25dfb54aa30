"""Random number generation for kernels, by SplitMix64 (Steele, Lea and Flood, 2014).

Each tree stores its own generator, so results are reproducible across thread counts and restores.
"""

import math

import numpy as np
from numpy.typing import NDArray

from streamforest.models.numerics.arrays import CACHE_LINE_BYTES, Int32Array, aligned_zeros
from streamforest.models.numerics.jit import jit_inline

type Generator = NDArray[np.uint64]


def create_generators(seed: int, count: int) -> NDArray[np.uint64]:
    """Return one generator per row. Each fills a cache line, to prevent false sharing."""
    generators = aligned_zeros((count, CACHE_LINE_BYTES // 8), np.uint64)
    generators[:, 0] = np.random.SeedSequence(seed).generate_state(count, np.uint64)
    return generators


def derive_seed(seed: int, child_index: int) -> int:
    return int(np.random.SeedSequence([seed, child_index]).generate_state(1)[0])


@jit_inline
def mix_bits(bits: np.uint64) -> np.uint64:
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@jit_inline
def uniform(generator: Generator) -> float:
    """Sample from [0, 1)."""
    generator[0] += np.uint64(0x9E3779B97F4A7C15)
    return np.int64(mix_bits(generator[0]) >> np.uint64(11)) * 2.0**-53


@jit_inline
def random_int(generator: Generator, stop: int) -> int:
    return int(uniform(generator) * stop)


@jit_inline
def sample_without_replacement(generator: Generator, population: Int32Array, n_sampled: int) -> int:
    """One Fisher-Yates step: swap a random item of `population[n_sampled:]` to `n_sampled`."""
    index = n_sampled + random_int(generator, len(population) - n_sampled)
    item = population[index]
    population[index], population[n_sampled] = population[n_sampled], item
    return np.int64(item)  # type: ignore[return-value]


@jit_inline
def exponential(generator: Generator) -> float:
    return -math.log(1 - uniform(generator))


@jit_inline
def sample_threshold(generator: Generator, low: np.float32, high: np.float32) -> np.float32:
    """Sample from [low, high). The result separates the two even after rounding to float32."""
    threshold = np.float32(low + uniform(generator) * (high - low))
    return threshold if threshold < high else low
