"""Axis-aligned splitters that read one feature at a time, and so prefer column-major data."""

from typing import NamedTuple

import numpy as np

from streamforest.models.base import Samples
from streamforest.models.numerics.arrays import LANES, Float32Array, Int32Array, pad_to_lanes
from streamforest.models.numerics.jit import jit_inline, jit_noinline
from streamforest.models.numerics.rng import Generator, sample_threshold, sample_without_replacement
from streamforest.models.numerics.simd import Lanes, broadcast, load, minimum, reduce_max, store
from streamforest.models.task import LabelArray, is_numeric, select_by_task
from streamforest.models.tree.criterion import (
    add_class,
    compute_gains,
    compute_variance_gains,
    create_accumulator,
    get_median_target,
)
from streamforest.models.tree.splitter import NO_FEATURE, NO_GAIN, Split, choose_split, implements

UNIT_GRID = np.arange(LANES, dtype=np.float32) / LANES
MIN_COARSE_GAIN_RATIO = np.float32(0.7)
"""A feature gets a fine search only if its coarse gain exceeds this fraction of the best gain."""


class SplitCandidate(NamedTuple):
    threshold: np.float32
    gain: np.float32


class SplitBuffers(NamedTuple):
    """Contiguous copies of one node's data. Its i-th class ends before `class_ends[i]`.

    In regression, the rows below and above the median target count as two classes.
    """

    values: Float32Array
    labels: LabelArray  # In regression, the weighted and centered targets. Otherwise empty.
    weights: Float32Array
    class_ends: Int32Array
    class_weights: Float32Array
    lanes: Float32Array  # The gains, then the thresholds, of one SIMD evaluation.

    @classmethod
    def allocate(cls, samples: Samples) -> SplitBuffers:
        n_rows = len(samples.labels)
        labels = np.empty(n_rows if is_numeric(samples.labels) else 0, samples.labels.dtype)
        values, weights, class_weights = np.zeros((3, pad_to_lanes(n_rows)), np.float32)
        class_ends, lanes = np.empty(n_rows, np.int32), np.empty(2 * LANES, np.float32)
        return cls(values, labels, weights, class_ends, class_weights, lanes)


class BestSplitter(NamedTuple):
    """The threshold of highest gain among `n_candidates` random features (Breiman, 2001)."""

    n_candidates: int
    feature_indices: Int32Array
    buffers: SplitBuffers


class RandomSplitter(NamedTuple):
    """The best of `n_candidates` random features, with one random threshold each.

    One candidate gives a completely random tree (Liu et al., 2008). With more, this replaces
    `ExtraTreesSplitter` for data so wide that reading entire rows is slower.
    """

    n_candidates: int
    feature_indices: Int32Array
    buffers: SplitBuffers


@implements(choose_split, RandomSplitter)
def _choose_random_split(
    splitter: RandomSplitter, samples: Samples, indices: Int32Array, rng: Generator
) -> Split:
    n_candidates, feature_indices, buffers = splitter
    if n_candidates > 1:
        gather_labels(buffers, samples, indices)
    best_feature, best, n_evaluated = NO_FEATURE, SplitCandidate(np.float32(0), NO_GAIN), 0
    for n_drawn in range(len(feature_indices)):
        feature = sample_without_replacement(rng, feature_indices, n_drawn)
        low, high = _gather_values(buffers, samples.features[:, feature], indices)
        if low < high:
            candidate = SplitCandidate(sample_threshold(rng, low, high), np.float32(0))
            if n_candidates > 1:
                thresholds = broadcast(candidate.threshold)
                candidate = select_threshold(buffers, len(indices), thresholds, best.gain)
            if candidate.gain > best.gain:
                best_feature, best = feature, candidate
            n_evaluated += 1
            if n_evaluated == n_candidates:
                break
    return Split(best_feature, best.threshold, best.gain)


@implements(choose_split, BestSplitter)
def _choose_best_split(
    splitter: BestSplitter, samples: Samples, indices: Int32Array, rng: Generator
) -> Split:
    n_candidates, feature_indices, buffers = splitter
    gather_labels(buffers, samples, indices)
    best_feature, best = NO_FEATURE, SplitCandidate(np.float32(0), NO_GAIN)
    for n_drawn in range(len(feature_indices)):
        if n_drawn >= n_candidates and best_feature != NO_FEATURE:
            break
        feature = sample_without_replacement(rng, feature_indices, n_drawn)
        candidate = search_threshold(buffers, samples.features[:, feature], indices, best.gain)
        if candidate.gain > best.gain:
            best_feature, best = feature, candidate
    threshold = best.threshold
    if best_feature != NO_FEATURE:
        threshold = center_threshold(threshold, samples.features[:, best_feature], indices)
    return Split(best_feature, threshold, best.gain)


@jit_inline
def _gather_classes(buffers: SplitBuffers, samples: Samples, indices: Int32Array) -> None:
    """Fill the weights, class boundaries and class weights of `buffers`."""
    class_index, label, class_weight = 0, samples.labels[indices[0]], np.float32(0)
    for position in range(len(indices)):
        row = np.uint32(indices[position])
        is_new_class = samples.labels[row] != label
        class_index, label = class_index + is_new_class, samples.labels[row]
        class_weight = (np.float32(0) if is_new_class else class_weight) + samples.weights[row]
        buffers.weights[position] = samples.weights[row]
        buffers.class_ends[class_index] = position + 1
        buffers.class_weights[class_index] = class_weight


@jit_inline
def _gather_targets(buffers: SplitBuffers, samples: Samples, indices: Int32Array) -> None:
    """Fill the weights, labels and class boundaries of `buffers`."""
    median = get_median_target(samples, indices)
    for position in range(len(indices)):
        row = np.uint32(indices[position])
        buffers.weights[position] = samples.weights[row]
        buffers.labels[position] = samples.weights[row] * (samples.labels[row] - median)
    buffers.class_ends[0], buffers.class_ends[1] = len(indices) // 2, len(indices)


gather_labels = select_by_task(_gather_classes, _gather_targets)


@jit_inline
def _gather_values(
    buffers: SplitBuffers, column: Float32Array, indices: Int32Array
) -> tuple[np.float32, np.float32]:
    """Fill `buffers.values`, and return their minimum and maximum."""
    low = high = column[indices[0]]
    for position, row in enumerate(indices):
        value = buffers.values[position] = column[np.uint32(row)]
        low, high = value if value < low else low, value if value > high else high
    return low, high


@jit_noinline
def search_threshold(
    buffers: SplitBuffers, column: Float32Array, indices: Int32Array, min_gain: np.float32
) -> SplitCandidate:
    """Try every value of a small node; otherwise a coarse grid, then a fine one around its best."""
    n_rows, (low, high) = len(indices), _gather_values(buffers, column, indices)
    if low == high:
        return SplitCandidate(low, min_gain)
    if n_rows <= LANES:
        thresholds = _mask_thresholds(load(buffers.values, 0), low, high)
        return select_threshold(buffers, n_rows, thresholds, min_gain)
    steps = load(UNIT_GRID, 0) * (high - low)
    cutoff = min(min_gain, MIN_COARSE_GAIN_RATIO * min_gain)
    coarse = select_threshold(buffers, n_rows, _mask_thresholds(low + steps, low, high), cutoff)
    if coarse.gain <= cutoff:
        return SplitCandidate(low, min_gain)
    fine_grid = coarse.threshold + (2 * steps - (high - low)) / LANES
    fine = select_threshold(buffers, n_rows, _mask_thresholds(fine_grid, low, high), coarse.gain)
    return fine if fine.gain > coarse.gain else coarse


@jit_noinline
def center_threshold(
    threshold: np.float32, column: Float32Array, indices: Int32Array
) -> np.float32:
    """Return the midpoint of the two values adjacent to `threshold`. The partition is the same."""
    below, above = np.float32(-np.inf), np.float32(np.inf)
    for row in indices:
        value = column[np.uint32(row)]
        goes_left = value <= threshold
        below = max(below, value if goes_left else np.float32(-np.inf))
        above = min(above, np.float32(np.inf) if goes_left else value)
    midpoint = (below + above) * np.float32(0.5)
    return midpoint if midpoint < above else below


@jit_inline
def _mask_thresholds(thresholds: Lanes, low: np.float32, high: np.float32) -> Lanes:
    """Substitute `low` for each threshold that would leave a child empty."""
    is_inside = minimum(thresholds > low, broadcast(high) > thresholds)
    return thresholds * is_inside + (1 - is_inside) * low


@jit_inline
def _compute_gini_gains(buffers: SplitBuffers, n_rows: int, thresholds: Lanes) -> Lanes:
    gini, start, class_index = create_accumulator(), 0, 0
    while start < n_rows:
        right_weight, stop = broadcast(0), buffers.class_ends[class_index]
        for position in range(np.uint32(start), np.uint32(stop)):
            goes_right = broadcast(buffers.values[position]) > thresholds
            right_weight += goes_right * buffers.weights[position]
        gini = add_class(gini, broadcast(buffers.class_weights[class_index]), right_weight)
        start, class_index = stop, class_index + 1
    return compute_gains(gini)


@jit_inline
def _compute_variance_gains(buffers: SplitBuffers, n_rows: int, thresholds: Lanes) -> Lanes:
    weight = weighted_sum = right_weight = right_sum = broadcast(0)
    for position in range(n_rows):
        goes_right = broadcast(buffers.values[position]) > thresholds
        weight += buffers.weights[position]
        weighted_sum += buffers.labels[position]
        right_weight += goes_right * buffers.weights[position]
        right_sum += goes_right * buffers.labels[position]
    return compute_variance_gains(weight, weighted_sum, right_weight, right_sum)


_score_thresholds = select_by_task(_compute_gini_gains, _compute_variance_gains)


@jit_inline
def select_threshold(
    buffers: SplitBuffers, n_rows: int, thresholds: Lanes, min_gain: np.float32
) -> SplitCandidate:
    """Return the best of `thresholds`, or a placeholder with `min_gain` if none exceeds it."""
    gains = _score_thresholds(buffers, n_rows, thresholds)
    best_gain, lane = reduce_max(gains), 0
    if best_gain <= min_gain:
        return SplitCandidate(np.float32(0), min_gain)
    store(buffers.lanes, 0, gains)
    store(buffers.lanes, LANES, thresholds)
    while buffers.lanes[lane] < best_gain:
        lane += 1
    return SplitCandidate(buffers.lanes[LANES + lane], best_gain)
