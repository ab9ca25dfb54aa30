"""An oblique splitter: the hyperplane midway between two class means, on their most distant axes.

The midpoint leaves the widest margin. It generalizes better than the threshold of highest gain
along the same direction.
"""

from typing import NamedTuple

import numpy as np

from streamforest.models.base import Samples
from streamforest.models.numerics.arrays import Float32Array, Int32Array, StructuredArray
from streamforest.models.numerics.jit import jit_inline
from streamforest.models.numerics.rng import Generator, random_int, sample_without_replacement
from streamforest.models.numerics.simd import broadcast
from streamforest.models.tree import multivariate
from streamforest.models.tree.axis_splitters import RandomSplitter, gather_labels, select_threshold
from streamforest.models.tree.multivariate import MAX_TERMS, OBLIQUE, TERM, TermTable
from streamforest.models.tree.splitter import (
    NO_GAIN,
    Split,
    choose_split,
    implements,
    partition_samples,
)

N_CLASS_PAIRS = 4
MAX_SAMPLES_PER_MEAN = 32


class ObliqueSplitter(NamedTuple):
    """The best hyperplane of a few random class pairs. If none splits the node, `base` does."""

    base: RandomSplitter
    table: TermTable
    n_terms: int
    means: Float32Array  # [class of the pair, compared feature]
    distances: Float32Array  # [compared feature]: between the two means
    hyperplane: StructuredArray  # [term]: the current candidate

    @classmethod
    def allocate(cls, base: RandomSplitter, table: TermTable) -> ObliqueSplitter:
        n_compared = min(len(base.feature_indices), round(base.n_candidates**1.5))
        n_terms = min(MAX_TERMS, base.n_candidates, n_compared)  # Constant data has no features.
        means, distances = np.empty((2, n_compared), np.float32), np.empty(n_compared, np.float32)
        return cls(base, table, n_terms, means, distances, np.zeros(MAX_TERMS, TERM))


implements(partition_samples, ObliqueSplitter)(multivariate.partition_by_terms)


@implements(choose_split, ObliqueSplitter)
def _choose_split(
    splitter: ObliqueSplitter, samples: Samples, indices: Int32Array, rng: Generator
) -> Split:
    best_terms, best_gain = splitter.table.terms[splitter.table.n_splits[0]], NO_GAIN
    gather_labels(splitter.base.buffers, samples, indices)
    for _ in range(N_CLASS_PAIRS):
        _draw_class_means(splitter, samples, indices, rng)
        _fit_hyperplane(splitter)
        gain = _compute_gain(splitter, samples, indices)
        if gain > best_gain:
            best_gain = gain
            for index in range(MAX_TERMS):
                best_terms[index] = splitter.hyperplane[index]
    if best_gain == NO_GAIN:
        return choose_split(splitter.base, samples, indices, rng)
    return Split(multivariate.commit_terms(splitter.table, OBLIQUE), np.float32(0), best_gain)


@jit_inline
def _draw_class_means(
    splitter: ObliqueSplitter, samples: Samples, indices: Int32Array, rng: Generator
) -> None:
    """Draw the features to compare, and two classes in proportion to their row counts."""
    feature_indices, class_ends = splitter.base.feature_indices, splitter.base.buffers.class_ends
    for n_drawn in range(len(splitter.distances)):
        sample_without_replacement(rng, feature_indices, n_drawn)
    start, stop = _find_class_range(class_ends, random_int(rng, len(indices)))
    _estimate_mean(samples, indices[start:stop], feature_indices, rng, splitter.means[0])
    other = random_int(rng, len(indices) - (stop - start))
    start, stop = _find_class_range(class_ends, other if other < start else other + stop - start)
    _estimate_mean(samples, indices[start:stop], feature_indices, rng, splitter.means[1])


@jit_inline
def _find_class_range(class_ends: Int32Array, position: int) -> tuple[int, int]:
    class_index = 0
    while class_ends[class_index] <= position:
        class_index += 1
    return class_ends[class_index - 1] if class_index else 0, class_ends[class_index]


@jit_inline
def _estimate_mean(
    samples: Samples, indices: Int32Array, columns: Int32Array, rng: Generator, mean: Float32Array
) -> None:
    """Fill `mean` with the weighted mean of the first `columns` in a random slice of `indices`."""
    n_rows = min(MAX_SAMPLES_PER_MEAN, len(indices))
    start, total_weight = random_int(rng, len(indices) - n_rows + 1), np.float32(0)
    for axis in range(len(mean)):
        mean[axis] = 0
    for row in indices[start : start + n_rows]:
        sample, weight = samples.features[np.uint32(row)], samples.weights[np.uint32(row)]
        total_weight += weight
        for axis in range(len(mean)):
            mean[axis] += sample[np.uint32(columns[axis])] * weight
    for axis in range(len(mean)):
        mean[axis] /= total_weight


@jit_inline
def _fit_hyperplane(splitter: ObliqueSplitter) -> None:
    first, second = splitter.means[0], splitter.means[1]
    for axis in range(len(splitter.distances)):
        splitter.distances[axis] = abs(first[axis] - second[axis])
    for term in splitter.hyperplane[: splitter.n_terms]:
        axis = multivariate.pop_argmax(splitter.distances)
        midpoint = (first[axis] + second[axis]) * np.float32(0.5)
        normal = first[axis] - second[axis]
        multivariate.set_term(term, splitter.base.feature_indices[axis], midpoint, normal)


@jit_inline
def _compute_gain(splitter: ObliqueSplitter, samples: Samples, indices: Int32Array) -> np.float32:
    """Return `NO_GAIN` if all samples are on one side of the hyperplane."""
    buffers, n_right = splitter.base.buffers, 0
    for position, row in enumerate(indices):
        value = multivariate.sum_terms(splitter.hyperplane, samples.features[np.uint32(row)], True)
        buffers.values[position] = value
        n_right += int(value > 0)
    if not 0 < n_right < len(indices):
        return NO_GAIN
    return select_threshold(buffers, len(indices), broadcast(0), NO_GAIN).gain
