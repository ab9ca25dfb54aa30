"""Describes rows to a linear model: categories, ids, binned numbers, crosses and tokens."""

import math

import numpy as np

from streamforest.models.batches import EncodedRows
from streamforest.models.numerics.arrays import (
    Float32Array,
    Float64Array,
    Int32Array,
    StructuredArray,
)
from streamforest.models.numerics.jit import jit_inline, kernel
from streamforest.models.numerics.sparse import Int64Array, SparseRows
from streamforest.models.preprocessing.keys import (
    BIAS,
    COARSE_BIN,
    CROSS,
    FINE_BIN,
    VALUE,
    combine_hashes,
    make_key,
)
from streamforest.models.preprocessing.scaling import scale_value
from streamforest.models.preprocessing.tokenizer import MATRIX_SCALE
from streamforest.models.state import Serializable, check_range, stored

# Prior standard deviations of the weights. The model adapts them, so they matter only at first.
BIAS_SCALE, CATEGORY_SCALE, ID_SCALE, CROSS_SCALE = 0.6, 0.2, 0.14, 0.04
COARSE_SCALE, FINE_SCALE = 0.14, 0.06
COARSE_BINS_PER_SPREAD, FINE_BINS_PER_SPREAD = 1.5, 6.0

PERIOD_ROWS, PERIOD_SCALE = 500, 0.1
N_CROSSED_INPUTS = 6
MAX_CROSSES = N_CROSSED_INPUTS * (N_CROSSED_INPUTS - 1)
REPLACEMENT_RATIO = 1.5  # An input needs this times the relevance of the crossed one it replaces.
MAX_ENTRIES_PER_INPUT = 5
HASHED_BYTES_PER_INPUT = 12 * MAX_ENTRIES_PER_INPUT

_NO_TOKENS = SparseRows.create_empty(0)


@jit_inline
def _append_entry(rows: SparseRows, n_entries: int, key: int, value: float) -> int:
    rows.keys[n_entries], rows.values[n_entries] = key, value
    return n_entries + 1


@jit_inline
def _hash_value(value: float) -> np.uint64:
    return np.float64(value + 0.0).view(np.uint64)  # The sum converts -0.0 to 0.0.


@jit_inline
def _hash_bin(inputs: StructuredArray, index: int, position: float) -> np.uint64:
    """The scale is part of the hash, because a bin means something else after a rescaling."""
    scale = combine_hashes(_hash_value(inputs[index].origin), _hash_value(inputs[index].spread))
    return combine_hashes(scale, np.uint64(np.int64(math.floor(position))))


@jit_inline
def _append_input(
    inputs: StructuredArray, index: int, value: float, phase: float, rows: SparseRows, stop: int
) -> int:
    """A number is interpolated between two bins, at two resolutions. A whole one may be an id."""
    spec = inputs[index]
    if spec.hashed_only:  # One weight each, in a shared group, as in a sparse matrix.
        key = make_key(MAX_CROSSES, CROSS, np.uint64(index))
        return _append_entry(
            rows, stop, key, 0 if math.isnan(value) else MATRIX_SCALE * math.asinh(value)
        )
    if math.isnan(value) or spec.categorical:
        code = np.uint64(1) if math.isnan(value) else _hash_value(value)
        return _append_entry(rows, stop, make_key(index, VALUE, code), CATEGORY_SCALE)
    if value == np.floor(value):
        stop = _append_entry(rows, stop, make_key(index, VALUE, _hash_value(value)), ID_SCALE)
    if spec.spread > 0:
        scaled = scale_value(spec, value)
        for bin_type, resolution, scale in (
            (COARSE_BIN, COARSE_BINS_PER_SPREAD, COARSE_SCALE),
            (FINE_BIN, FINE_BINS_PER_SPREAD, FINE_SCALE),
        ):
            position = scaled * resolution + phase
            fraction = position - math.floor(position)
            for offset, share in ((0, 1 - fraction), (1, fraction)):
                key = make_key(index, bin_type, _hash_bin(inputs, index, position + offset))
                stop = _append_entry(rows, stop, key, scale * share)
    return stop


@jit_inline
def _append_crosses(
    inputs: StructuredArray,
    crossed: Int32Array,
    values: Float64Array,
    period: float,
    hashes: StructuredArray,
    rows: SparseRows,
    stop: int,
) -> int:
    """Cross the exact values of each pair of inputs, and also their coarse bins.

    Each input is also crossed with the current period, which gives its values short-term effects.
    """
    for position, index in enumerate(crossed):
        spec, value = inputs[index], values[index]
        exact = binned = np.uint64(1) if math.isnan(value) else _hash_value(value)
        if spec.spread > 0 and not math.isnan(value):
            binned = _hash_bin(inputs, index, scale_value(spec, value) * COARSE_BINS_PER_SPREAD)
            exact = exact if value == np.floor(value) else binned
        hashes[position, 0] = combine_hashes(np.uint64(index + 1), exact)
        hashes[position, 1] = combine_hashes(np.uint64(index + 1), binned)
        group = MAX_CROSSES + 1 + position
        for offset, share in ((0, 1 - period % 1), (1, period % 1)):
            key = make_key(
                group, CROSS, combine_hashes(hashes[position, 0], np.uint64(period + offset))
            )
            stop = _append_entry(rows, stop, key, PERIOD_SCALE * share)
    for second in range(len(crossed)):
        for first in range(second):
            is_same = (
                hashes[first, 0] == hashes[first, 1] and hashes[second, 0] == hashes[second, 1]
            )
            for variant in range(1 if is_same else 2):
                pair = combine_hashes(hashes[first, variant], hashes[second, variant])
                key = make_key(second * (second - 1) + 2 * first + variant, CROSS, pair)
                stop = _append_entry(rows, stop, key, CROSS_SCALE)
    return stop


@jit_inline
def _is_baseline(inputs: StructuredArray, index: int, value: float) -> bool:
    """The bias covers these values, so mostly zero or missing rows cost only their other ones."""
    if value == 0:
        return not abs(inputs[index].origin) > 0  # It is NaN for an input without a scale.
    return math.isnan(value) and bool(inputs[index].missing_by_default)


@kernel
def _hash_rows(
    inputs: StructuredArray,
    crossed: Int32Array,
    phase: float,
    period: float,
    dense: Float64Array,
    tokens: SparseRows,
) -> tuple[Int64Array, Int64Array, Float32Array]:
    """Return the fields of `SparseRows`, as Numba takes microseconds to box a named tuple."""
    capacity = len(tokens.keys) + len(dense) * (1 + MAX_CROSSES + 2 * N_CROSSED_INPUTS)
    for row in range(len(dense)):
        for index in range(len(inputs)):
            capacity += MAX_ENTRIES_PER_INPUT * (not _is_baseline(inputs, index, dense[row, index]))
    offsets = np.zeros(len(dense) + 1, np.int64)
    rows = SparseRows(offsets, np.empty(capacity, np.int64), np.empty(capacity, np.float32))
    hashes, stop = np.empty((len(crossed), 2), np.uint64), 0
    for row in range(len(dense)):
        values = dense[row]
        stop = _append_entry(rows, stop, make_key(0, BIAS, np.uint64(0)), BIAS_SCALE)
        for index in range(len(inputs)):
            if not _is_baseline(inputs, index, values[index]):
                stop = _append_input(inputs, index, values[index], phase, rows, stop)
        stop = _append_crosses(inputs, crossed, values, period, hashes, rows, stop)
        if len(tokens.keys):
            for entry in range(tokens.offsets[row], tokens.offsets[row + 1]):
                stop = _append_entry(rows, stop, tokens.keys[entry], tokens.values[entry])
        offsets[row + 1] = stop
    return offsets, rows.keys[:stop], rows.values[:stop]


@stored("phase", "crossed_inputs")
class FeatureHasher(Serializable):
    def __init__(self, seed: int) -> None:
        self.phase = float(np.random.default_rng(seed).random())  # Of the grid of bins.
        self.crossed_inputs = np.zeros(0, np.int32)

    def hash_rows(self, inputs: StructuredArray, rows: EncodedRows, rows_seen: int) -> SparseRows:
        """`inputs` are the transformer's, and `rows` have at least as many features."""
        tokens, period = rows.tokens or _NO_TOKENS, rows_seen / PERIOD_ROWS
        return SparseRows(
            *_hash_rows(inputs, self.crossed_inputs, self.phase, period, rows.dense, tokens)
        )

    def select_crossed_inputs(self, relevance: Float64Array) -> None:
        """Cross the most relevant inputs. Each keeps its position, and so its groups' scales."""
        crossed = self.crossed_inputs.tolist()
        for index in np.argsort(-relevance, kind="stable")[:N_CROSSED_INPUTS].tolist():
            if index in crossed or not relevance[index]:
                continue
            if len(crossed) < N_CROSSED_INPUTS:
                crossed.append(index)
            elif relevance[index] > REPLACEMENT_RATIO * relevance[crossed].min():
                crossed[relevance[crossed].argmin()] = index
        self.crossed_inputs = np.array(crossed, np.int32)

    def validate_bounds(self, n_inputs: int) -> None:
        check_range("length of crossed_inputs", len(self.crossed_inputs), N_CROSSED_INPUTS + 1)
        check_range("phase", np.array(self.phase), 1)
        check_range("crossed_inputs", self.crossed_inputs, n_inputs)
