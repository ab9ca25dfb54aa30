"""Robust scaling of numeric inputs: centered, scaled, and log-compressed in the tails."""

import math

import numpy as np

from streamforest.models.numerics.arrays import (
    BoolArray,
    Float32Array,
    Float64Array,
    StructuredArray,
    StructuredScalar,
)
from streamforest.models.numerics.jit import jit_inline, kernel
from streamforest.models.state import stored

LINEAR_LIMIT = 4.0  # The scale is linear up to this distance from the origin, then logarithmic.
MAX_OUTPUT = 31.0  # The maximum absolute value of an output.
MAX_SCALED_DISTANCE, MIN_SCALED_RANGE = 8.0, 2.0**-10  # In spreads; see `find_misscaled`.
NO_INDEX = -1  # An unassigned index.

INPUT_SPEC = np.dtype(
    [
        ("origin", np.float64),  # NaN until the first value
        ("spread", np.float64),  # 0 until a second distinct value
        ("output_index", np.int32),
        ("indicator_index", np.int32),  # That output is 1 if missingness differs from the default.
        ("next_shrink_row", np.float32),  # Before this row, the spread is never reduced.
        ("missing_by_default", np.bool_),
        ("categorical", np.bool_),
        ("skewed", np.bool_),  # Gets a square-root transform, as suits counts and amounts.
        ("hashed_only", np.bool_),  # Mostly 0 in a very wide table, so it gets no dense output.
    ],
    align=True,
)
stored(
    "origin",
    "spread",
    "categorical",
    "skewed",
    "output_index",
    "indicator_index",
    "missing_by_default",
    "next_shrink_row",
    "hashed_only",
)(INPUT_SPEC)


@jit_inline
def scale_value(spec: StructuredScalar, value: float) -> float:
    distance = abs(value - spec.origin) / spec.spread
    if spec.skewed:
        distance = math.sqrt(distance)
    if distance > LINEAR_LIMIT:
        distance = min(LINEAR_LIMIT + math.log1p(distance - LINEAR_LIMIT), MAX_OUTPUT)
    return math.copysign(distance, value - spec.origin)


@jit_inline
def _unscale_value(spec: StructuredScalar, scaled: float) -> float:
    distance = abs(float(scaled))
    if distance > LINEAR_LIMIT:
        distance = LINEAR_LIMIT + math.expm1(distance - LINEAR_LIMIT)
    if spec.skewed:
        distance *= distance
    return float(spec.origin + math.copysign(distance, scaled) * spec.spread)


@kernel
def scale_rows(inputs: StructuredArray, rows: Float64Array, features: Float32Array) -> bool:
    """Write scaled values and missing indicators. Return False if one has no output index yet."""
    is_complete = True
    for row in range(len(rows)):
        values, outputs = rows[row], features[row]
        for index in range(len(inputs)):
            spec, value = inputs[index], values[index]
            if spec.hashed_only:
                continue
            is_missing = math.isnan(value)
            if is_missing != spec.missing_by_default:
                if spec.indicator_index == NO_INDEX:
                    is_complete = False
                else:
                    outputs[spec.indicator_index] = 1
            if is_missing or spec.categorical or value == spec.origin:
                continue
            if spec.spread == 0:
                is_complete = False
            else:
                outputs[spec.output_index] = scale_value(spec, value)
    return is_complete


@kernel
def rescale_features(
    old_inputs: StructuredArray, new_inputs: StructuredArray, features: Float32Array
) -> Float32Array:
    """Return a copy of `features`, converted from the scales of `old_inputs` to the new ones."""
    rescaled = features.copy()
    for outputs in rescaled:
        for index in range(len(old_inputs)):
            old, new = old_inputs[index], new_inputs[index]
            if old.output_index >= len(outputs):
                continue
            is_set = 0 <= old.indicator_index < len(outputs) and outputs[old.indicator_index] == 1
            if is_set == old.missing_by_default:  # A missing value stays 0.
                value = _unscale_value(old, outputs[old.output_index])
                outputs[old.output_index] = scale_value(new, value)
    return rescaled


def fit_scaler(inputs: StructuredArray, rows: Float64Array, by_range: bool) -> StructuredArray:
    """Return a copy of `inputs` with its scales fitted to `rows`. A constant input gets spread 0.

    The origin is the median, and the spread is the upper quartile of the distances from it. Both
    use distinct values, so they are robust to outliers and to a frequent 0 or sentinel value.
    """
    distinct = np.sort(rows, axis=0)
    distinct[1:][distinct[1:] == distinct[:-1]] = np.nan
    minimum, median, top_decile = compute_quantiles(distinct, 0, 0.5, 0.9)
    fitted = inputs.copy()
    with np.errstate(over="ignore"):
        fitted["skewed"] = (median - minimum <= top_decile - median) & (not by_range)
        fitted["origin"] = np.where(fitted["skewed"], minimum, median)
        distances = np.minimum(np.abs(distinct - fitted["origin"]), np.finfo(np.float64).max)
    distances[distances == 0] = np.nan
    fitted["spread"] = np.nan_to_num(compute_quantiles(distances, 1 if by_range else 0.75)[0])
    return fitted


def compute_quantiles(rows: Float64Array, *quantiles: float) -> Float64Array:
    # np.nanquantile loops over columns in Python, and its interpolation overflows.
    ranks = np.outer(quantiles, (~np.isnan(rows)).sum(axis=0) - 1)
    return np.take_along_axis(np.sort(rows, axis=0), np.rint(ranks).astype(int), axis=0)


@kernel
def find_misscaled(inputs: StructuredArray, rows: Float64Array, rows_seen: int) -> BoolArray:
    """Flag the inputs that are mostly beyond `MAX_SCALED_DISTANCE` or within `MIN_SCALED_RANGE`."""
    n_inputs = len(inputs)
    origins, spreads = np.empty(n_inputs), np.empty(n_inputs)
    for index in range(n_inputs):
        origins[index], spreads[index] = inputs[index].origin, inputs[index].spread
    low, high = np.full(n_inputs, np.inf), np.full(n_inputs, -np.inf)
    outlier_margin = np.zeros(n_inputs)  # Outliers minus inliers; a missing value is neither.
    for row in range(len(rows)):
        for index in range(n_inputs):
            value = rows[row, index]
            low[index] = value if value < low[index] else low[index]
            high[index] = value if value > high[index] else high[index]
            distance, limit = abs(value - origins[index]), MAX_SCALED_DISTANCE * spreads[index]
            outlier_margin[index] += (distance > limit) - (distance <= limit)
    is_misscaled = np.zeros(n_inputs, np.bool_)
    for index in range(n_inputs):
        is_narrow = 0 < high[index] - low[index] < MIN_SCALED_RANGE * spreads[index]
        is_narrow &= rows_seen >= inputs[index].next_shrink_row
        is_misscaled[index] = spreads[index] > 0 and (is_narrow or outlier_margin[index] > 0)
    return is_misscaled
