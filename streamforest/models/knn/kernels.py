"""Kernels of the kNN learner: search, voting, and the gradient of the distance metric."""

import math
from typing import NamedTuple

import numpy as np

from streamforest.models.base import Samples
from streamforest.models.numerics.arrays import LANES, Float32Array, Int32Array
from streamforest.models.numerics.jit import jit_inline, kernel
from streamforest.models.numerics.linalg import dot, normalize, solve
from streamforest.models.numerics.simd import (
    Lanes,
    absolute,
    broadcast,
    load,
    maximum,
    minimum,
    sqrt,
    store,
)

# Row r is in slot r % TILE_SIZE of its tile. The neighbors are the nearest row in each slot, so the
# search never sorts, and they almost always include the few nearest rows overall.
TILE_SIZE = 2 * LANES
SLOTS = np.arange(TILE_SIZE, dtype=np.float32)

EMPTY_DISTANCE = 1e30  # Of a slot that has no row.
DISTANCE_OFFSET = 0.1  # Keeps the newest of several equal rows from taking all of the weight.
KRIGING_THRESHOLD = 0.99  # Kriging is skipped if the distance-weighted vote is this confident.
KERNEL_WIDTH = 1.0
RIDGE = 0.05

AGE_WEIGHT, EXPONENT, FIRST_FEATURE = range(3)  # Indices in `metric`.
DISTANCE_VOTE, KRIGING_VOTE = range(2)


class KNNIndex(NamedTuple):
    samples: Samples
    start: int
    end: int
    tiles: Float32Array  # [tile, feature, slot]: the window, transposed so that a lane is a row
    active_features: Int32Array  # The features that are nonzero in some row.
    metric: Float32Array  # AGE_WEIGHT, EXPONENT, then a weight for each feature


class KNNResult(NamedTuple):
    rows: Float32Array  # [query, slot]
    distances: Float32Array  # [query, slot]


@kernel
def fill_tiles(
    tiles: Float32Array, last_nonzero_rows: Int32Array, features: Float32Array, start: int, end: int
) -> None:
    for row in range(start, end):
        tile, slot = tiles[row // TILE_SIZE], row % TILE_SIZE
        for feature, value in enumerate(features[row]):
            tile[feature, slot] = value
            if value != 0:
                last_nonzero_rows[feature] = row


@jit_inline
def _compute_age(rows: Lanes, end: int) -> Lanes:
    """The square root of the age in thousands of rows, which the metric treats as a feature."""
    return sqrt(maximum(end - rows, 0) * 1e-3)


@jit_inline
def _search(
    index: KNNIndex, query: Float32Array, rows: Float32Array, distances: Float32Array
) -> None:
    age_weight, weights = index.metric[AGE_WEIGHT], index.metric[FIRST_FEATURE:]
    for offset in range(0, TILE_SIZE, LANES):
        store(distances, offset, broadcast(EMPTY_DISTANCE))
        store(rows, offset, broadcast(index.start))
    for tile in range(index.start // TILE_SIZE, -(-index.end // TILE_SIZE)):
        low = high = broadcast(DISTANCE_OFFSET)
        for feature in index.active_features:
            values, target = index.tiles[tile, np.uint32(feature)], query[np.uint32(feature)]
            low += absolute(load(values, 0) - target) * weights[np.uint32(feature)]
            high += absolute(load(values, LANES) - target) * weights[np.uint32(feature)]
        for offset, sums in ((0, low), (LANES, high)):
            candidates = load(SLOTS, offset) + tile * TILE_SIZE
            age_term = _compute_age(candidates, index.end) * age_weight
            sums += age_term + (candidates > index.end - 1) * EMPTY_DISTANCE
            sums += (index.start > candidates) * EMPTY_DISTANCE
            is_nearer = load(distances, offset) > sums
            store(rows, offset, load(rows, offset) + (candidates - load(rows, offset)) * is_nearer)
            store(distances, offset, minimum(load(distances, offset), sums))


@jit_inline
def _compute_distance_weights(
    index: KNNIndex, rows: Float32Array, distances: Float32Array, weights: Float32Array
) -> np.float32:
    """Fill `weights` by inverse distance weighting, and return the minimum distance."""
    nearest, sample_weights = np.float32(EMPTY_DISTANCE), index.samples.weights
    for distance in distances:
        nearest = min(nearest, distance)
    for slot in range(TILE_SIZE):
        logit = index.metric[EXPONENT] * math.log(nearest / distances[slot] + np.float32(1e-30))
        weights[slot] = math.exp(max(logit, np.float32(-30))) * sample_weights[int(rows[slot])]
        weights[slot] *= distances[slot] < EMPTY_DISTANCE
    normalize(weights)
    return nearest


@jit_inline
def _gather_features(index: KNNIndex, rows: Float32Array, gathered: Float32Array) -> None:
    """Fill `gathered[i]` with the neighbors' values of the i-th active feature."""
    for slot in range(TILE_SIZE):
        neighbor = index.samples.features[int(rows[slot])]
        for position, feature in enumerate(index.active_features):
            gathered[position, slot] = neighbor[np.uint32(feature)]


@jit_inline
def _compute_similarity(distances: Lanes, width: np.float32) -> Lanes:
    root = width / (minimum(distances, 1e6) * 0.25 + width)
    return root * root * (root * root)


@jit_inline
def _compute_kriging_weights(
    index: KNNIndex,
    rows: Float32Array,
    distances: Float32Array,
    gathered: Float32Array,
    gram: Float32Array,
    weights: Float32Array,
) -> None:
    """Fill `weights` allowing for the distances between neighbors, so a cluster counts once."""
    _gather_features(index, rows, gathered)
    width = np.float32(0)
    for distance in distances:
        width += distance * np.float32(KERNEL_WIDTH / TILE_SIZE)
    ages, feature_weights = gathered[len(index.active_features)], index.metric[FIRST_FEATURE:]
    for offset in range(0, TILE_SIZE, LANES):
        store(ages, offset, _compute_age(load(rows, offset), index.end))
        store(weights, offset, _compute_similarity(load(distances, offset), width))
    for slot in range(TILE_SIZE):
        for offset in range(slot // LANES * LANES, TILE_SIZE, LANES):
            sums = absolute(load(ages, offset) - ages[slot]) * index.metric[AGE_WEIGHT]
            for position, feature in enumerate(index.active_features):
                differences = absolute(load(gathered[position], offset) - gathered[position, slot])
                sums += differences * feature_weights[np.uint32(feature)]
            store(gram[slot], offset, _compute_similarity(sums + DISTANCE_OFFSET, width))
        gram[slot, slot] = 1 + RIDGE
    solve(gram, weights)


@kernel
def predict_votes(
    index: KNNIndex,
    queries: Float32Array,
    result: KNNResult,
    votes: Float32Array,
    start: int,
    stop: int,
) -> None:
    """Fill `result` and `votes[query, vote, class]` for the queries from `start` to `stop`."""
    weights, gram = np.empty(TILE_SIZE, np.float32), np.zeros((TILE_SIZE, TILE_SIZE), np.float32)
    gathered = np.empty((len(index.active_features) + 1, TILE_SIZE), np.float32)
    labels, sample_weights = index.samples.labels, index.samples.weights
    for query in range(start, stop):
        rows, distances = result.rows[query], result.distances[query]
        weighted, kriged = votes[query, DISTANCE_VOTE], votes[query, KRIGING_VOTE]
        _search(index, queries[query], rows, distances)
        _compute_distance_weights(index, rows, distances, weights)
        confidence = np.float32(0)
        for slot in range(TILE_SIZE):
            label = labels[int(rows[slot])]
            weighted[label] += weights[slot]
            confidence = max(confidence, weighted[label])
        if confidence < KRIGING_THRESHOLD and index.end - index.start >= TILE_SIZE:
            _compute_kriging_weights(index, rows, distances, gathered, gram, weights)
            max_weight = np.float32(0)
            for row in rows:
                max_weight = max(max_weight, sample_weights[int(row)])
            for slot, row in enumerate(rows):
                kriged[labels[int(row)]] += weights[slot] * sample_weights[int(row)] / max_weight
        for offset in range(0, len(weighted), LANES):
            store(kriged, offset, maximum(load(kriged, offset), load(weighted, offset) * 1e-4))
        normalize(kriged)


@kernel
def add_gradient(
    index: KNNIndex, queries: Samples, result: KNNResult, start: int, stop: int, out: Float32Array
) -> None:
    """Add the gradient of the queries' log likelihood with respect to log(`metric`) to `out`."""
    weights, distance_gradients = np.empty(TILE_SIZE, np.float32), np.empty(TILE_SIZE, np.float32)
    gathered = np.empty((len(index.active_features) + 1, TILE_SIZE), np.float32)
    metric, labels = index.metric, index.samples.labels
    for query in range(start, stop):
        rows, distances = result.rows[query], result.distances[query]
        nearest = _compute_distance_weights(index, rows, distances, weights)
        likelihood = np.float32(0)
        for slot in range(TILE_SIZE):
            likelihood += weights[slot] * (labels[int(rows[slot])] == queries.labels[query])
        if not 1e-4 < likelihood < 0.999:
            continue
        for slot in range(TILE_SIZE):
            residual = (labels[int(rows[slot])] == queries.labels[query]) - likelihood
            slope = -metric[EXPONENT] * weights[slot] * residual / (likelihood + 0.05)
            out[EXPONENT] += slope * math.log(distances[slot] / nearest)
            distance_gradients[slot] = slope / distances[slot]
        _gather_features(index, rows, gathered)
        differences = gathered[len(index.active_features)]
        for offset in range(0, TILE_SIZE, LANES):
            store(differences, offset, _compute_age(load(rows, offset), index.end))
        out[AGE_WEIGHT] += metric[AGE_WEIGHT] * dot(differences, distance_gradients)
        for position, feature in enumerate(index.active_features):
            target, entry = queries.features[query, feature], FIRST_FEATURE + feature
            for offset in range(0, TILE_SIZE, LANES):
                store(differences, offset, absolute(load(gathered[position], offset) - target))
            out[entry] += metric[entry] * dot(differences, distance_gradients)
