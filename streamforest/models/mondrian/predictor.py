"""The predictive distribution of a Mondrian tree: the mean over where a sample may branch off.

Class distributions are smoothed toward the parent's by interpolated Kneser-Ney, an approximation
of the hierarchical Chinese restaurant process (Lakshminarayanan et al., 2014). In its terms a node
seats the customers of each class at one table. A leaf's customers are its training samples, and an
internal node's are its children's tables. In regression, node means are smoothed with the same
discounts, as if there were one class.

Evaluation goes from the leaf upward. At each node the result is `probabilities` plus
`residual_mass` times the node's smoothed distribution. A sample stops once a box contains it and
its residual mass is negligible. All samples ascend one level together, in short loops, because the
CPU can pipeline those but not one sample's long chain of dependent sums and divisions.
"""

from typing import NamedTuple

import numpy as np

from streamforest.models.base import Samples
from streamforest.models.mondrian.tree import (
    MondrianProcess,
    MondrianTree,
    compute_box_distance,
    compute_l1_distance,
    compute_max_distance,
    get_parent_time,
    get_tree,
)
from streamforest.models.numerics.arrays import LANES, Float32Array, Int32Array, NodeIndex
from streamforest.models.numerics.jit import jit_inline, kernel
from streamforest.models.numerics.linalg import add_scaled, fill_zeros, scale_vector
from streamforest.models.numerics.simd import (
    Lanes,
    broadcast,
    load,
    maximum,
    minimum,
    reduce_sum,
    store,
)
from streamforest.models.task import (
    TOTAL_WEIGHT,
    LabelArray,
    get_total_weight,
    normalize_sums,
    select_by_task,
)
from streamforest.models.tree.nodes import ROOT, find_leaves, is_leaf
from streamforest.models.window import NO_ROW

MIN_RESIDUAL_MASS = 1e-4
MAX_TIME_DELTA = 1e30
"""Replaces an infinite time delta, because 0 times infinity is NaN."""

MIN_DISTANCE, MAX_DISTANCE = 1e-2, 1e4
"""Bounds on the distance to a leaf, so that its powers fit in float32."""


class UpwardPassState(NamedTuple):
    """The state of each sample that is still ascending, compacted to the first `n_active` slots."""

    samples: Int32Array
    nodes: Int32Array
    residual_mass: Float32Array
    distances: Float32Array
    time_deltas: Float32Array
    discounts: Float32Array
    p_no_split: Float32Array  # The probability of not branching off above the node.
    backoff_mass: Float32Array  # The probability of branching off, times the expected discount.
    vote_weights: Float32Array  # [sample], not compacted
    probabilities: Float32Array  # [sample, class], not compacted


@kernel
def accumulate_predictions(
    trees: MondrianTree,
    window: Samples,
    process: MondrianProcess,
    n_classes: int,
    features: Float32Array,
    sums: Float32Array,
    start: int,
    stop: int,
) -> None:
    """Add the trees' votes to `sums[group, sample]`, for the flattened indices `start:stop`.

    Trees are assigned to the groups round-robin.
    """
    n_groups, n_samples, n_lanes = sums.shape
    prior = np.zeros(n_lanes, np.float32)
    for label in range(n_classes):
        prior[label] = 1 / n_classes
    for group in range(n_groups):
        first, last = max(start - group * n_samples, 0), stop - group * n_samples
        if first >= min(last, n_samples):
            continue
        group_features, group_sums = features[first:last], sums[group, first:last]
        state = _allocate_state(len(group_features), n_lanes)
        for index in range(group, len(trees.header), n_groups):
            tree = get_tree(trees, index)
            _predict_tree(tree, window, process, prior, group_features, state)
            for sample in range(len(group_features)):
                probabilities = state.probabilities[sample]
                add_scaled(group_sums[sample], probabilities, state.vote_weights[sample])
                fill_zeros(probabilities)


@kernel
def merge_groups(labels: LabelArray, sums: Float32Array, probabilities: Float32Array) -> None:
    """Fill `probabilities[sample, forest]` from `sums[group, sample]`, round-robin by group."""
    n_forests = probabilities.shape[1]
    for sample in range(len(probabilities)):
        for group in range(len(sums)):
            add_scaled(probabilities[sample, group % n_forests], sums[group, sample], 1)
        for forest in range(n_forests):
            normalize_sums(labels, probabilities[sample, forest])


@kernel
def _allocate_state(n_samples: int, n_lanes: int) -> UpwardPassState:
    ints, floats = np.empty((2, n_samples), np.int32), np.zeros((7, n_samples + LANES), np.float32)
    vectors = floats[0], floats[1], floats[2], floats[3], floats[4], floats[5], floats[6]
    return UpwardPassState(ints[0], ints[1], *vectors, np.zeros((n_samples, n_lanes), np.float32))


@jit_inline
def _predict_tree(
    tree: MondrianTree,
    window: Samples,
    process: MondrianProcess,
    prior: Float32Array,
    features: Float32Array,
    state: UpwardPassState,
) -> None:
    """Fill `state.vote_weights` and `state.probabilities`, which must be zero."""
    find_leaves(tree.nodes, features, state.nodes)
    for sample in range(len(features)):
        state.samples[sample], state.residual_mass[sample] = sample, 1
        # Leaves of low-weight samples vote less. With uniform weights all trees vote equally.
        leaf = np.uint32(state.nodes[sample])
        leaf_weight = get_total_weight(window.labels, tree.counts[leaf])
        weight = np.float32(min(leaf_weight, process.table_weight))
        if process.sharpness:
            distance = _get_leaf_distance(tree, leaf, features[sample], window.features, process)
            for _ in range(process.sharpness):
                weight *= np.float32(1) / distance
        state.vote_weights[sample] = weight
    n_active = len(features)
    while n_active:
        _compute_discounts(tree, features, process, state, n_active)
        _add_posteriors(window.labels, tree, process.table_weight, state, n_active)
        n_active = _move_to_parents(tree, prior, state, n_active)


@jit_inline
def _get_leaf_distance(
    tree: MondrianTree,
    leaf: NodeIndex,
    x: Float32Array,
    window_features: Float32Array,
    process: MondrianProcess,
) -> np.float32:
    """The bounded distance from `x` to the newest row in `leaf`.

    A mixed leaf lists no rows, so its farthest corner is used. Its nearest face would let the
    large leaves of a full tree outvote all others.
    """
    if tree.list_head[leaf] == NO_ROW:
        distance = compute_max_distance(tree.boxes[leaf], x, process.scales)
    else:
        distance = compute_l1_distance(window_features[tree.list_head[leaf]], x, process.scales)
    return min(distance, np.float32(MAX_DISTANCE)) + np.float32(MIN_DISTANCE)


@jit_inline
def _compute_discounts(
    tree: MondrianTree,
    features: Float32Array,
    process: MondrianProcess,
    state: UpwardPassState,
    n_active: int,
) -> None:
    for slot in range(n_active):
        x, node = features[np.uint32(state.samples[slot])], np.uint32(state.nodes[slot])
        state.distances[slot] = compute_box_distance(tree.boxes[node], x, process.scales)
        state.time_deltas[slot] = tree.split_times[node] - get_parent_time(tree, node)
    for offset in range(0, n_active, LANES):
        distance = load(state.distances, offset)
        delta = minimum(load(state.time_deltas, offset), MAX_TIME_DELTA)
        discount, p_no_split = _exp_negative(delta * process.gamma), _exp_negative(delta * distance)
        backoff_mass = distance / (distance + process.gamma) * (1 - p_no_split * discount)
        store(state.discounts, offset, discount)
        store(state.p_no_split, offset, p_no_split)
        store(state.backoff_mass, offset, backoff_mass)


@jit_inline
def _exp_negative(exponent: Lanes) -> Lanes:
    """exp(-exponent), with an error below 3e-6."""
    x = minimum(exponent, 16) * (1 / 16)
    power = 1 + x + x * x * (1 / 2 + x * (1 / 6 + x * (1 / 24)))
    for _ in range(4):
        power *= power
    return 1 / power


@jit_inline
def _count_customers(
    tree: MondrianTree, node: NodeIndex, table_weight: float, offset: int
) -> Lanes:
    if is_leaf(tree.nodes[node]):
        return load(tree.counts[node], offset)
    left = tree.nodes[node].left
    left_tables = minimum(load(tree.counts[left], offset), table_weight)
    return left_tables + minimum(load(tree.counts[left + 1], offset), table_weight)


@jit_inline
def _add_node_posterior(
    tree: MondrianTree, table_weight: float, state: UpwardPassState, n_active: int
) -> None:
    """Add the node's discounted class distribution, and leave the back-off weight as residual."""
    for slot in range(n_active):
        probabilities = state.probabilities[np.uint32(state.samples[slot])]
        node = np.uint32(state.nodes[slot])
        total_customers = total_discount = broadcast(0)
        for offset in range(0, len(probabilities), LANES):
            total_customers += _count_customers(tree, node, table_weight, offset)
        scale = state.residual_mass[slot] / reduce_sum(total_customers)
        for offset in range(0, len(probabilities), LANES):
            customers = _count_customers(tree, node, table_weight, offset)
            discount = minimum(customers, table_weight) * state.discounts[slot]
            mass = (customers - discount) * scale
            store(probabilities, offset, load(probabilities, offset) + mass)
            total_discount += discount
        state.residual_mass[slot] = reduce_sum(total_discount) * scale


@jit_inline
def _add_branch_posterior(
    tree: MondrianTree, table_weight: float, state: UpwardPassState, n_active: int
) -> None:
    """Mix in the prediction of a new leaf above the node, whose customers are the node's tables."""
    for slot in range(n_active):
        probabilities = state.probabilities[np.uint32(state.samples[slot])]
        counts = tree.counts[np.uint32(state.nodes[slot])]
        p_no_split, backoff_mass = state.p_no_split[slot], state.backoff_mass[slot]
        total_tables = broadcast(0)
        for offset in range(0, len(probabilities), LANES):
            total_tables += minimum(load(counts, offset), table_weight)
        scale = maximum(1 - broadcast(p_no_split + backoff_mass), 0) / reduce_sum(total_tables)
        for offset in range(0, len(probabilities), LANES):
            tables = minimum(load(counts, offset), table_weight)
            store(probabilities, offset, load(probabilities, offset) * p_no_split + tables * scale)
        state.residual_mass[slot] = state.residual_mass[slot] * p_no_split + backoff_mass


@jit_inline
def _add_class_posteriors(
    labels: LabelArray,
    tree: MondrianTree,
    table_weight: float,
    state: UpwardPassState,
    n_active: int,
) -> None:
    _add_node_posterior(tree, table_weight, state, n_active)
    _add_branch_posterior(tree, table_weight, state, n_active)


@jit_inline
def _add_node_means(
    labels: LabelArray,
    tree: MondrianTree,
    table_weight: float,
    state: UpwardPassState,
    n_active: int,
) -> None:
    """The node and a new leaf above it both predict its mean. The root's mean is the prior."""
    for slot in range(n_active):
        sums = state.probabilities[np.uint32(state.samples[slot])]
        node, mass, p_no_split = (
            state.nodes[slot],
            state.residual_mass[slot],
            state.p_no_split[slot],
        )
        weight = tree.counts[node, TOTAL_WEIGHT]
        discount = state.discounts[slot] * min(1, table_weight / weight)
        residual_mass = (mass * discount * p_no_split + state.backoff_mass[slot]) * (node != ROOT)
        node_mass = max(1 - (1 - mass) * p_no_split - residual_mass, 0)
        scale_vector(sums, p_no_split)
        add_scaled(sums, tree.counts[node], node_mass / weight)
        state.residual_mass[slot] = residual_mass


_add_posteriors = select_by_task(_add_class_posteriors, _add_node_means)


@jit_inline
def _move_to_parents(
    tree: MondrianTree, prior: Float32Array, state: UpwardPassState, n_active: int
) -> int:
    """Move the unfinished samples up one level, and return their count."""
    n_remaining = np.uint64(0)
    for slot in range(n_active):
        sample, node, mass = state.samples[slot], state.nodes[slot], state.residual_mass[slot]
        if node == ROOT:
            add_scaled(state.probabilities[sample], prior, mass)
            continue
        state.samples[n_remaining], state.residual_mass[n_remaining] = sample, mass
        state.nodes[n_remaining] = tree.nodes[np.uint32(node)].parent
        n_remaining += np.uint64((state.distances[slot] > 0) | (mass > MIN_RESIDUAL_MASS))
    return int(np.int64(n_remaining))
