"""Nearest neighbors by forest proximity."""

import math
from typing import NamedTuple

import numpy as np

from streamforest.models.numerics.arrays import LANES, Float32Array, Int32Array
from streamforest.models.numerics.jit import jit_inline, kernel
from streamforest.models.numerics.simd import broadcast, load, reduce_sum
from streamforest.models.proximity.index import (
    NO_LIMIT,
    LeafIndex,
    allocate_matches,
    find_matches,
    pad_leaves,
)
from streamforest.models.window import NO_ROW


class Neighbors(NamedTuple):
    rows: Int32Array  # [query, rank]: nearest first, padded with NO_ROW
    similarities: Float32Array  # [query, rank]: the similarity, in (0, 1]


def find_neighbors(
    index: LeafIndex,
    indexed_features: Float32Array,
    leaves: Int32Array,
    features: Float32Array,
    n_neighbors: int,
    excluded: Int32Array | None = None,
) -> tuple[Neighbors, Float32Array]:
    """Return each query's neighbors by proximity, and their Euclidean distances.

    Distance breaks ties, because all rows of a pure region can have proximity 1. `excluded[query]`
    is the first and last index of a range of rows to skip.
    """
    shape, leaves = (len(features), n_neighbors), pad_leaves(leaves)
    neighbors = Neighbors(np.full(shape, NO_ROW, np.int32), np.zeros(shape, np.float32))
    distances = np.full(shape, np.inf, np.float32)
    if excluded is None:
        excluded = np.full((len(features), 2), NO_ROW, np.int32)
    _fill_neighbors(index, indexed_features, leaves, features, excluded, neighbors, distances)
    return neighbors, distances


@jit_inline
def compute_l2_distance(x: Float32Array, other: Float32Array) -> float:
    squares = broadcast(0)
    for offset in range(0, len(x), LANES):
        differences = load(x, offset) - load(other, offset)
        squares += differences * differences
    return math.sqrt(reduce_sum(squares))


@kernel
def _fill_neighbors(
    index: LeafIndex,
    indexed_features: Float32Array,
    leaves: Int32Array,
    features: Float32Array,
    excluded: Int32Array,
    neighbors: Neighbors,
    all_distances: Float32Array,
) -> None:
    matches = allocate_matches(len(index.leaves))
    for query in range(len(features)):
        distances = all_distances[query]
        rows, proximities = neighbors.rows[query], neighbors.similarities[query]
        for match in range(find_matches(index, leaves[query], NO_LIMIT, matches)):
            row = matches.rows[match]
            proximity = np.float32(matches.n_shared[match] / len(index.rows))
            if proximity < proximities[-1] or excluded[query, 0] <= row <= excluded[query, 1]:
                continue
            distance = np.float32(compute_l2_distance(features[query], indexed_features[row]))
            rank = len(rows)
            while rank and (proximity, -distance) > (proximities[rank - 1], -distances[rank - 1]):
                rank -= 1
            for slot in range(len(rows) - 1, rank, -1):
                rows[slot], proximities[slot] = rows[slot - 1], proximities[slot - 1]
                distances[slot] = distances[slot - 1]
            if rank < len(rows):
                rows[rank], proximities[rank], distances[rank] = row, proximity, distance
