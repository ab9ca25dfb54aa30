"""Splits on several features. Each one has a row of terms in its tree's term table.

A term is `(value - origin) * weight`, and is unused if `weight` is 0. An X-of-N split counts its
positive terms, and an oblique split sums all terms.
"""

from typing import Any, NamedTuple

import numpy as np

from streamforest.models.base import Samples
from streamforest.models.numerics.arrays import (
    Float32Array,
    Int32Array,
    NodeIndex,
    StructuredArray,
    StructuredScalar,
    resize_array,
)
from streamforest.models.numerics.jit import jit_inline
from streamforest.models.state import stored
from streamforest.models.tree.nodes import partition_indices
from streamforest.models.tree.splitter import NO_FEATURE, NO_GAIN, Split

TERM = np.dtype([("feature", np.uint32), ("origin", np.float32), ("weight", np.float32)])
stored("feature", "origin", "weight")(TERM)
MAX_TERMS = 8

MULTIVARIATE = 2**30
X_OF_N, OBLIQUE = MULTIVARIATE, 2 * MULTIVARIATE
"""Tags: a node whose `feature` is a tag plus i uses row i of the term table."""


class TermTable(NamedTuple):
    """The terms of a tree under construction."""

    terms: StructuredArray  # [split, term]
    n_splits: Int32Array  # One element: the number of committed rows of `terms`.
    split_values: Float32Array  # [row]: a buffer for partitioning

    @classmethod
    def allocate(cls, initial_terms: StructuredArray, max_splits: int, n_rows: int) -> TermTable:
        terms = resize_array(initial_terms, max_splits + 1, MAX_TERMS)
        return cls(terms, np.array([len(initial_terms)], np.int32), np.empty(n_rows, np.float32))

    def copy_terms(self) -> StructuredArray:
        return self.terms[: self.n_splits[0]].copy()


@jit_inline
def commit_terms(table: TermTable, tag: int) -> int:
    """Commit the next row of `table.terms`, and return the `feature` that refers to it."""
    table.n_splits[0] += 1
    return np.int64(tag + table.n_splits[0] - 1)  # type: ignore[return-value]


@jit_inline
def set_term(term: StructuredScalar, feature: int, origin: np.float32, weight: np.float32) -> None:
    term.feature, term.origin, term.weight = feature, origin, weight


@jit_inline
def evaluate_term(term: StructuredScalar, value: np.float32, is_oblique: bool) -> np.float32:
    product: np.float32 = (value - term.origin) * term.weight
    return product if is_oblique else np.float32(product > 0)


@jit_inline
def sum_terms(terms: StructuredArray, sample: Float32Array, is_oblique: bool) -> np.float32:
    total = np.float32(0)
    for index in range(MAX_TERMS):
        total += evaluate_term(terms[index], sample[terms[index].feature], is_oblique)
    return total


@jit_inline
def evaluate_split(feature: NodeIndex, terms: StructuredArray, sample: Float32Array) -> np.float32:
    """Return the value that a split of any type compares with its threshold."""
    if feature < MULTIVARIATE:
        return np.float32(sample[feature])
    return sum_terms(terms[feature % MULTIVARIATE], sample, bool(feature >= OBLIQUE))


def partition_by_terms(
    splitter: Any, split: Split, samples: Samples, indices: Int32Array, buffer: Int32Array
) -> int:
    """The implementation of `partition_samples` for splitters that have a `table`."""
    terms, _, split_values = splitter.table
    for index in indices:
        row = np.uint32(index)
        split_values[row] = evaluate_split(np.uint32(split.feature), terms, samples.features[row])
    return partition_indices(split_values, split.threshold, indices, buffer)


@jit_inline
def pop_argmax(scores: Float32Array) -> int:
    """Return the index of the highest score and mask it; `NO_FEATURE` once all are masked."""
    best_index, best_score = NO_FEATURE, NO_GAIN
    for index, score in enumerate(scores):
        if score > best_score:
            best_index, best_score = index, score
    if best_index != NO_FEATURE:
        scores[best_index] = NO_GAIN
    return best_index
