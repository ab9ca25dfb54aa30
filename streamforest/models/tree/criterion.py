"""The gain of one split per SIMD lane: in Gini impurity, or in variance for regression."""

from typing import NamedTuple

import numpy as np

from streamforest.models.base import Samples
from streamforest.models.numerics.arrays import Int32Array
from streamforest.models.numerics.jit import jit_inline
from streamforest.models.numerics.simd import Lanes, broadcast, maximum

EPSILON = 1e-30
MIN_WEIGHT_FRACTION = 1e-6  # A child's weight is a difference, and no more precise than this.


class GiniAccumulator(NamedTuple):
    """The weight of each child, and the sums of squared class weights of children and parent.

    Adding one class at a time keeps the sums in registers.
    """

    left_weight: Lanes
    right_weight: Lanes
    left_squares: Lanes
    right_squares: Lanes
    parent_squares: Lanes


@jit_inline
def create_accumulator() -> GiniAccumulator:
    return GiniAccumulator(broadcast(0), broadcast(0), broadcast(0), broadcast(0), broadcast(0))


@jit_inline
def add_class(gini: GiniAccumulator, class_weight: Lanes, right_weight: Lanes) -> GiniAccumulator:
    left_weight = class_weight - right_weight
    return GiniAccumulator(
        gini.left_weight + left_weight,
        gini.right_weight + right_weight,
        gini.left_squares + left_weight * left_weight,
        gini.right_squares + right_weight * right_weight,
        gini.parent_squares + class_weight * class_weight,
    )


@jit_inline
def compute_gains(gini: GiniAccumulator) -> Lanes:
    left_purity = gini.left_squares / maximum(gini.left_weight, EPSILON)
    right_purity = gini.right_squares / maximum(gini.right_weight, EPSILON)
    return left_purity + right_purity - gini.parent_squares / (gini.left_weight + gini.right_weight)


@jit_inline
def compute_variance_gains(
    weight: Lanes, weighted_sum: Lanes, right_weight: Lanes, right_sum: Lanes
) -> Lanes:
    """The sums are of weighted targets, which should be centered for precision."""
    min_weight, excess = (
        weight * MIN_WEIGHT_FRACTION,
        right_sum - weighted_sum / weight * right_weight,
    )
    left_fraction = maximum(weight - right_weight, min_weight) / weight
    return excess / maximum(right_weight, min_weight) * excess / left_fraction


@jit_inline
def get_median_target(samples: Samples, indices: Int32Array) -> np.float32:
    """`indices` are sorted by label."""
    return np.float32(samples.labels[indices[len(indices) // 2]])
