"""The splitter of extremely randomized trees (Geurts, Ernst and Wehenkel, 2006), row-major.

Wide, sparse data such as word counts gives unbalanced splits and deep trees, so reading entire
rows would be slow. For such data, only the values that differ from a default are read.
"""

from typing import NamedTuple

import numpy as np

from streamforest.models.base import Samples
from streamforest.models.numerics.arrays import LANES, Float32Array, Int32Array, StructuredArray
from streamforest.models.numerics.jit import jit_inline, jit_noinline, kernel
from streamforest.models.numerics.rng import Generator, sample_threshold, sample_without_replacement
from streamforest.models.numerics.simd import (
    Lanes,
    absolute,
    broadcast,
    load,
    maximum,
    minimum,
    reduce_max,
    store,
)
from streamforest.models.task import (
    N_MOMENTS,
    TOTAL_WEIGHT,
    WEIGHTED_SUM,
    get_class,
    select_by_task,
)
from streamforest.models.tree.criterion import (
    add_class,
    compute_gains,
    compute_variance_gains,
    create_accumulator,
    get_median_target,
)
from streamforest.models.tree.nodes import find_bounds
from streamforest.models.tree.splitter import NO_FEATURE, Split, choose_split, implements

SPARSE_ENTRY = np.dtype([("feature", np.uint32), ("value", np.float32)])
MIN_SPARSE_WIDTH = 128
MIN_VALUES_PER_ENTRY, SLACK_ROWS = 32, 64
"""Sparse is faster up to one entry per 32 values. The running total may be 64 rows' worth above."""

LARGE_VALUE = np.float32(1e30)


class SparseRows(NamedTuple):
    """Row i is `defaults`, except for `entries[starts[i] : stops[i]]`. Empty for dense data."""

    defaults: Float32Array
    starts: Int32Array
    stops: Int32Array
    entries: StructuredArray
    n_classes: int  # Only those that have rows.


class ExtraTreesSplitter(NamedTuple):
    """The best of `n_candidates` random features, with one random threshold each."""

    n_candidates: int
    feature_indices: Int32Array
    lower: Float32Array
    upper: Float32Array
    thresholds: Float32Array
    gains: Float32Array
    sparse: SparseRows  # The remaining buffers are for sparse data only.
    entry_counts: Float32Array  # [feature]
    class_weights: Float32Array
    right_deltas: Float32Array  # [class or moment, feature]: moved by entries; 0 between calls


@kernel
def create_extra_trees_splitter(
    n_candidates: int, width: int, sparse: SparseRows
) -> ExtraTreesSplitter:
    return ExtraTreesSplitter(
        n_candidates,
        feature_indices=np.empty(width, np.int32),
        lower=np.zeros(width, np.float32),
        upper=np.zeros(width, np.float32),
        thresholds=np.zeros(width, np.float32),
        gains=np.zeros(width, np.float32),
        sparse=sparse,
        entry_counts=np.zeros(width, np.float32),
        class_weights=np.empty(sparse.n_classes, np.float32),
        right_deltas=np.zeros((max(sparse.n_classes, N_MOMENTS), width), np.float32),
    )


@implements(choose_split, ExtraTreesSplitter)
def _choose_split(
    splitter: ExtraTreesSplitter, samples: Samples, indices: Int32Array, rng: Generator
) -> Split:
    is_sparse = len(splitter.sparse.starts) > 0
    if is_sparse:
        _find_sparse_bounds(splitter, indices)
    else:
        find_bounds(samples.features, indices, splitter.lower, splitter.upper)
    candidates = splitter.feature_indices[: _draw_candidates(splitter, rng)]
    if is_sparse:
        _score_sparse(samples, indices, splitter)
    else:
        _score_dense(samples, indices, splitter)
    best_feature, best_gain = NO_FEATURE, -np.inf
    for feature in candidates:
        if splitter.gains[feature] > best_gain:
            best_feature, best_gain = feature, splitter.gains[feature]
    return Split(best_feature, splitter.thresholds[best_feature], best_gain)


@jit_inline
def _draw_candidates(splitter: ExtraTreesSplitter, rng: Generator) -> int:
    """Draw non-constant features to the front of `feature_indices`, and return their count."""
    feature_indices, lower, upper = splitter.feature_indices, splitter.lower, splitter.upper
    n_varying = 0
    for feature in range(len(feature_indices)):
        feature_indices[n_varying] = feature
        n_varying += lower[feature] < upper[feature]
    n_candidates = min(splitter.n_candidates, n_varying)
    for n_drawn in range(n_candidates):
        feature = sample_without_replacement(rng, feature_indices[:n_varying], n_drawn)
        splitter.thresholds[feature] = sample_threshold(rng, lower[feature], upper[feature])
    return n_candidates


@jit_inline
def _score_dense_classes(
    samples: Samples, indices: Int32Array, splitter: ExtraTreesSplitter
) -> None:
    """Fill `splitter.gains`, with one feature per SIMD lane."""
    features, labels, weights = samples
    for offset in range(0, len(splitter.gains), LANES):
        thresholds, gini, position = load(splitter.thresholds, offset), create_accumulator(), 0
        while position < len(indices):
            label = labels[indices[position]]
            class_weight = right_weight = broadcast(0)
            while position < len(indices) and labels[np.uint32(indices[position])] == label:
                row = np.uint32(indices[position])
                right_weight += (load(features[row], offset) > thresholds) * weights[row]
                class_weight += weights[row]
                position += 1
            gini = add_class(gini, class_weight, right_weight)
        store(splitter.gains, offset, compute_gains(gini))


@jit_inline
def _score_dense_targets(
    samples: Samples, indices: Int32Array, splitter: ExtraTreesSplitter
) -> None:
    (features, targets, weights), median = samples, get_median_target(samples, indices)
    for offset in range(0, len(splitter.gains), LANES):
        thresholds = load(splitter.thresholds, offset)
        weight = weighted_sum = right_weight = right_sum = broadcast(0)
        for index in indices:
            row = np.uint32(index)
            goes_right = load(features[row], offset) > thresholds
            value = weights[row] * (targets[row] - median)
            weight, weighted_sum = weight + weights[row], weighted_sum + value
            right_weight += goes_right * weights[row]
            right_sum += goes_right * value
        gains = compute_variance_gains(weight, weighted_sum, right_weight, right_sum)
        store(splitter.gains, offset, gains)


@jit_inline
def _add_entries(
    splitter: ExtraTreesSplitter, row: np.uint32, value: np.float32, deltas: Float32Array
) -> None:
    """Add `value` for each entry that goes right unlike its default, or subtract it for left."""
    sparse = splitter.sparse
    for entry in sparse.entries[sparse.starts[row] : sparse.stops[row]]:
        threshold, default = splitter.thresholds[entry.feature], sparse.defaults[entry.feature]
        direction = np.float32(entry.value > threshold) - np.float32(default > threshold)
        deltas[entry.feature] += direction * value


@jit_inline
def _pop_right_sums(splitter: ExtraTreesSplitter, index: int, offset: int, total: Lanes) -> Lanes:
    """Return the part of `total` that goes right, and clear `right_deltas[index]`."""
    default_is_right = load(splitter.sparse.defaults, offset) > load(splitter.thresholds, offset)
    right_sums = default_is_right * total + load(splitter.right_deltas[index], offset)
    store(splitter.right_deltas[index], offset, broadcast(0))
    return right_sums


@jit_inline
def _score_sparse_classes(
    samples: Samples, indices: Int32Array, splitter: ExtraTreesSplitter
) -> None:
    """Fill `splitter.gains`: route each class by the defaults, then correct for its entries."""
    class_weights, n_classes, label = splitter.class_weights, 0, -1
    for index in indices:
        row = np.uint32(index)
        if samples.labels[row] != label:
            class_weights[n_classes] = 0
            n_classes, label = n_classes + 1, samples.labels[row]
        class_weights[n_classes - 1] += samples.weights[row]
        _add_entries(splitter, row, samples.weights[row], splitter.right_deltas[n_classes - 1])
    for offset in range(0, len(splitter.gains), LANES):
        gini = create_accumulator()
        for class_index in range(n_classes):
            total = broadcast(class_weights[class_index])
            gini = add_class(gini, total, _pop_right_sums(splitter, class_index, offset, total))
        store(splitter.gains, offset, compute_gains(gini))


@jit_inline
def _score_sparse_targets(
    samples: Samples, indices: Int32Array, splitter: ExtraTreesSplitter
) -> None:
    median, weight, weighted_sum = get_median_target(samples, indices), broadcast(0), broadcast(0)
    for index in indices:
        row = np.uint32(index)
        value = samples.weights[row] * (samples.labels[row] - median)
        weight, weighted_sum = weight + samples.weights[row], weighted_sum + value
        _add_entries(splitter, row, samples.weights[row], splitter.right_deltas[TOTAL_WEIGHT])
        _add_entries(splitter, row, value, splitter.right_deltas[WEIGHTED_SUM])
    for offset in range(0, len(splitter.gains), LANES):
        right_weight = _pop_right_sums(splitter, TOTAL_WEIGHT, offset, weight)
        right_sum = _pop_right_sums(splitter, WEIGHTED_SUM, offset, weighted_sum)
        gains = compute_variance_gains(weight, weighted_sum, right_weight, right_sum)
        store(splitter.gains, offset, gains)


_score_dense = select_by_task(_score_dense_classes, _score_dense_targets)
_score_sparse = select_by_task(_score_sparse_classes, _score_sparse_targets)


@jit_noinline
def _find_sparse_bounds(splitter: ExtraTreesSplitter, indices: Int32Array) -> None:
    sparse, lower, upper = splitter.sparse, splitter.lower, splitter.upper
    for offset in range(0, len(lower), LANES):
        store(lower, offset, broadcast(LARGE_VALUE))
        store(upper, offset, broadcast(-LARGE_VALUE))
        store(splitter.entry_counts, offset, broadcast(0))
    for row in indices:
        for entry in sparse.entries[sparse.starts[row] : sparse.stops[row]]:
            lower[entry.feature] = min(lower[entry.feature], entry.value)
            upper[entry.feature] = max(upper[entry.feature], entry.value)
            splitter.entry_counts[entry.feature] += np.float32(1)
    for offset in range(0, len(lower), LANES):  # Include the default, unless no row has it.
        default = load(sparse.defaults, offset)
        penalty = (load(splitter.entry_counts, offset) > len(indices) - 1) * LARGE_VALUE
        store(lower, offset, minimum(load(lower, offset), default + penalty))
        store(upper, offset, maximum(load(upper, offset), default - penalty))


@kernel
def build_sparse_rows(samples: Samples, indices_by_label: Int32Array) -> SparseRows:
    """Return empty arrays as soon as the rows prove to be dense."""
    features, width, indices = samples.features, samples.features.shape[1], indices_by_label
    empty = np.empty(0, np.int32)
    dense = SparseRows(np.empty(0, np.float32), empty, empty, np.empty(0, SPARSE_ENTRY), 0)
    if width < MIN_SPARSE_WIDTH:
        return dense
    defaults, spans = np.empty(width, np.float32), np.empty((2, len(features)), np.int32)
    _estimate_defaults(features, indices, defaults)
    max_per_row, n_entries = width // MIN_VALUES_PER_ENTRY, 0
    n_classes, label = 0, -1
    entries = np.empty((len(indices) + SLACK_ROWS) * max_per_row + width, SPARSE_ENTRY)
    for position, row in enumerate(indices):
        previous_label, label = label, get_class(samples.labels[row])
        n_classes += label != previous_label
        spans[0, row] = n_entries
        spans[1, row] = n_entries = _append_entries(features[row], defaults, entries, n_entries)
        if n_entries > (position + SLACK_ROWS) * max_per_row:
            return dense
    return SparseRows(defaults, spans[0], spans[1], entries, n_classes)


@jit_inline
def _estimate_defaults(features: Float32Array, indices: Int32Array, defaults: Float32Array) -> None:
    """Take the median of the first, middle and last rows."""
    first, last = features[indices[0]], features[indices[-1]]
    middle = features[indices[len(indices) // 2]]
    for offset in range(0, len(defaults), LANES):
        low = minimum(load(first, offset), load(middle, offset))
        high = maximum(load(first, offset), load(middle, offset))
        store(defaults, offset, maximum(low, minimum(high, load(last, offset))))


@jit_inline
def _append_entries(
    sample: Float32Array, defaults: Float32Array, entries: StructuredArray, n_entries: int
) -> int:
    for offset in range(0, len(sample), LANES):
        if reduce_max(absolute(load(sample, offset) - load(defaults, offset))) > 0:
            for feature in range(offset, offset + LANES):
                entries[n_entries].feature, entries[n_entries].value = feature, sample[feature]
                n_entries += sample[feature] != defaults[feature]
    return n_entries
