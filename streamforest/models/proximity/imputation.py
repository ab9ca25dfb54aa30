"""Imputation of missing values from donors: the indexed rows that share leaves with a query."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from streamforest.models.numerics.arrays import BoolArray, Float64Array, Int32Array
from streamforest.models.numerics.jit import jit_inline, kernel
from streamforest.models.numerics.parallel import ParallelExecutor, split_evenly
from streamforest.models.preprocessing.scaling import INPUT_SPEC, fit_scaler
from streamforest.models.proximity.index import (
    LeafIndex,
    allocate_matches,
    find_matches,
    pad_leaves,
)

MAX_INITIAL_DONORS = 500
CHUNK_SIZE = 500


class Donors(NamedTuple):
    values: Float64Array  # [feature, row]
    discrete: BoolArray  # [feature]
    codes: Int32Array  # [feature, row]: for a discrete feature, the first row with the same value

    @classmethod
    def from_rows(cls, rows: Float64Array, discrete: BoolArray) -> Donors:
        codes = np.zeros(rows.shape[::-1], np.int32)
        for feature in np.flatnonzero(discrete):
            _, first, inverse = np.unique(rows[:, feature], return_index=True, return_inverse=True)
            codes[feature] = first[inverse]
        return cls(np.array(rows.T, order="C"), discrete, codes)


def impute_rows(
    rows: Float64Array,
    index: LeafIndex,
    donors: Donors,
    compute_leaves: Callable[[Float64Array], Int32Array],
    threads: ParallelExecutor,
) -> Float64Array:
    """Copy `rows`, replacing NaN with the donors' mean or mode, weighted by squared proximity.

    A forest routes rows with the same missing feature together, so leaves are computed from an
    initial estimate. Breiman uses the median, but that selects donors that confirm it. This uses
    the nearest of a sample of donors, by the observed features.
    """
    imputed = np.array(rows, order="C")
    donor_indices = np.random.default_rng(0).permutation(len(index.leaves))[:MAX_INITIAL_DONORS]
    sample = donors.values.take(donor_indices, axis=1)
    spreads = fit_scaler(np.zeros(len(sample), INPUT_SPEC), sample.T, by_range=False)[
        "spread"
    ].copy()
    spreads[donors.discrete] = 0

    def impute_chunk(indices: Int32Array) -> None:
        chunk, is_missing = imputed[indices], np.isnan(imputed[indices])
        _impute_from_nearest(sample, spreads, chunk)
        leaves = pad_leaves(compute_leaves(chunk))
        _impute_by_proximity(index, index.max_entries_per_query, leaves, donors, is_missing, chunk)
        imputed[indices] = chunk

    incomplete = np.flatnonzero(np.isnan(rows).any(axis=1)).astype(np.int32)
    chunks = split_evenly(len(incomplete), -(-len(incomplete) // CHUNK_SIZE))
    tasks = [partial(impute_chunk, incomplete[chunk]) for chunk in chunks]
    threads.run_tasks(tasks, len(incomplete) * index.n_trees)
    return imputed


@kernel
def _impute_from_nearest(donors: Float64Array, spreads: Float64Array, rows: Float64Array) -> None:
    """Each feature adds at most 1 to a distance; with a spread of 0, any difference adds 1."""
    distances = np.empty(donors.shape[1])
    for row in range(len(rows)):
        values = rows[row]
        distances[:] = 0
        for feature, value in enumerate(values):
            if not math.isnan(value):
                for donor, other in enumerate(donors[feature]):
                    distance = abs(other - value) / (2 * spreads[feature]) if other != value else 0
                    distances[donor] += distance if distance < 1 else 1
        for feature, value in enumerate(values):
            if math.isnan(value):
                min_distance = math.inf
                for donor, other in enumerate(donors[feature]):
                    if distances[donor] < min_distance and not math.isnan(other):
                        min_distance, values[feature] = distances[donor], other


@kernel
def _impute_by_proximity(
    index: LeafIndex,
    max_entries: float,
    leaves: Int32Array,
    donors: Donors,
    is_missing: BoolArray,
    rows: Float64Array,
) -> None:
    """Keeps the initial estimate if the feature is missing in every donor that shares a leaf."""
    n_donors = len(index.leaves)
    matches, votes, weights = allocate_matches(n_donors), np.zeros(n_donors), np.empty(n_donors)
    for row in range(len(rows)):
        neighbors = matches.rows[: find_matches(index, leaves[row], max_entries, matches)]
        for match, donor in enumerate(neighbors):
            weights[donor] = matches.sampling_weights[match] * float(matches.n_shared[match]) ** 2
        for feature in range(rows.shape[1]):
            if not is_missing[row, feature]:
                continue
            if donors.discrete[feature]:
                value = _compute_mode(donors, feature, neighbors, weights, votes)
            else:
                value = _compute_mean(donors.values[feature], neighbors, weights)
            if not math.isnan(value):
                rows[row, feature] = value


@jit_inline
def _compute_mean(values: Float64Array, rows: Int32Array, weights: Float64Array) -> float:
    total, low, high = 0.0, math.inf, -math.inf
    for row in rows:
        if not math.isnan(values[row]):
            total, low, high = total + weights[row], min(low, values[row]), max(high, values[row])
    mean, scale = 0.0, 1 / total
    for row in rows:
        if not math.isnan(values[row]):
            mean += weights[row] * scale * values[row]  # An unnormalized sum could overflow.
    return min(max(mean, low), high) if total else math.nan


@jit_inline
def _compute_mode(
    donors: Donors, feature: int, rows: Int32Array, weights: Float64Array, votes: Float64Array
) -> float:
    values, codes = donors.values[feature], donors.codes[feature]
    mode, max_votes = math.nan, 0.0
    for row in rows:
        votes[codes[row]] += weights[row]
        if votes[codes[row]] > max_votes and not math.isnan(values[row]):
            mode, max_votes = values[row], votes[codes[row]]
    for row in rows:
        votes[codes[row]] = 0
    return mode
