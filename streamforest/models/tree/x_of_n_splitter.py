"""A splitter that counts how many of N conditions hold (Zheng, 2000)."""

from typing import NamedTuple

import numpy as np

from streamforest.models.base import Samples
from streamforest.models.numerics.arrays import Float32Array, Int32Array, StructuredScalar
from streamforest.models.numerics.jit import jit_inline
from streamforest.models.numerics.rng import Generator, sample_without_replacement
from streamforest.models.tree import multivariate
from streamforest.models.tree.axis_splitters import (
    BestSplitter,
    SplitCandidate,
    center_threshold,
    gather_labels,
    search_threshold,
)
from streamforest.models.tree.multivariate import MAX_TERMS, X_OF_N, TermTable, pop_argmax, set_term
from streamforest.models.tree.splitter import (
    NO_FEATURE,
    NO_GAIN,
    Split,
    choose_split,
    implements,
    partition_samples,
)

GREATER_THAN, LESS_THAN = np.float32(1), np.float32(-1)
"""The term weights that give a condition its direction."""


class XOfNSplitter(NamedTuple):
    """Adds the best univariate splits as conditions, and keeps the prefix with the highest gain."""

    base: BestSplitter
    table: TermTable
    thresholds: Float32Array  # [candidate]
    gains: Float32Array  # [candidate]
    counts: Float32Array  # [row]: the number of conditions that hold
    trial_counts: Float32Array  # [row]: the same, with one more condition

    @classmethod
    def allocate(cls, base: BestSplitter, table: TermTable) -> XOfNSplitter:
        thresholds, gains = np.empty((2, len(base.feature_indices)), np.float32)
        counts, trial_counts = np.empty((2, len(table.split_values)), np.float32)
        return cls(base, table, thresholds, gains, counts, trial_counts)


implements(partition_samples, XOfNSplitter)(multivariate.partition_by_terms)


@implements(choose_split, XOfNSplitter)
def _choose_split(
    splitter: XOfNSplitter, samples: Samples, indices: Int32Array, rng: Generator
) -> Split:
    _, feature_indices, buffers = splitter.base
    gains = splitter.gains[: _score_candidates(splitter, samples, indices, rng)]
    first = pop_argmax(gains)
    if first == NO_FEATURE:
        return Split(NO_FEATURE, np.float32(0), np.float32(0))
    column = samples.features[:, feature_indices[first]]
    best = search_threshold(buffers, column, indices, NO_GAIN)
    first_threshold = center_threshold(best.threshold, column, indices)
    conditions, n_conditions = splitter.table.terms[splitter.table.n_splits[0]], 1
    set_term(conditions[0], feature_indices[first], first_threshold, GREATER_THAN)
    for row in indices:
        splitter.counts[row] = column[row] > first_threshold
    for index in range(1, MAX_TERMS):
        candidate = pop_argmax(gains)
        if candidate == NO_FEATURE:
            break
        column = samples.features[:, feature_indices[candidate]]
        threshold = center_threshold(splitter.thresholds[candidate], column, indices)
        set_term(conditions[index], feature_indices[candidate], threshold, GREATER_THAN)
        extended = _add_condition(splitter, conditions[index], column, indices)
        if extended.gain > best.gain:
            n_conditions, best = index + 1, extended
    for unused in conditions[n_conditions:]:
        unused.weight = 0
    if n_conditions == 1:
        return Split(np.int64(feature_indices[first]), first_threshold, best.gain)
    return Split(multivariate.commit_terms(splitter.table, X_OF_N), best.threshold, best.gain)


@jit_inline
def _score_candidates(
    splitter: XOfNSplitter, samples: Samples, indices: Int32Array, rng: Generator
) -> int:
    """Draw features to the front of `feature_indices`, score each, and return their count."""
    n_candidates, feature_indices, buffers = splitter.base
    gather_labels(buffers, samples, indices)
    n_drawn, has_split = 0, False
    while n_drawn < len(feature_indices) and (n_drawn < n_candidates or not has_split):
        column = samples.features[:, sample_without_replacement(rng, feature_indices, n_drawn)]
        candidate = search_threshold(buffers, column, indices, NO_GAIN)
        splitter.thresholds[n_drawn], splitter.gains[n_drawn] = candidate
        has_split |= splitter.gains[n_drawn] > NO_GAIN
        n_drawn += 1
    return n_drawn


@jit_inline
def _add_condition(
    splitter: XOfNSplitter, condition: StructuredScalar, column: Float32Array, indices: Int32Array
) -> SplitCandidate:
    """Add `condition` to `splitter.counts`, in the direction with the higher gain."""
    buffers, counts, trial_counts = splitter.base.buffers, splitter.counts, splitter.trial_counts
    _count_condition(condition, column, indices, counts, trial_counts)
    greater = search_threshold(buffers, trial_counts, indices, NO_GAIN)
    condition.weight = LESS_THAN
    _count_condition(condition, column, indices, counts, trial_counts)
    less = search_threshold(buffers, trial_counts, indices, NO_GAIN)
    condition.weight = LESS_THAN if less.gain > greater.gain else GREATER_THAN
    _count_condition(condition, column, indices, counts, counts)
    return less if less.gain > greater.gain else greater


@jit_inline
def _count_condition(
    condition: StructuredScalar,
    column: Float32Array,
    indices: Int32Array,
    counts: Float32Array,
    new_counts: Float32Array,
) -> None:
    for index in indices:
        row = np.uint32(index)
        new_counts[row] = counts[row] + multivariate.evaluate_term(condition, column[row], False)
