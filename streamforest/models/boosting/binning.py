"""Quantile binning of features, into a sparse layout with one candidate split per bin.

Each feature's largest bin is its default, and is left out. Every other bin stands for the split
that separates it, with the bins beyond it, from the default. A one-hot feature is thus one bin, and
costs nothing in the rows where it is 0.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamforest.models.numerics.arrays import Float32Array, Int32Array, StructuredArray
from streamforest.models.numerics.jit import jit_inline, kernel
from streamforest.models.tree.nodes import find_bounds

N_CELLS = 256
"""Bins are unions of equally wide cells, which needs no sort. The transformer removes skew."""

N_QUANTILES = 32
MAX_BIN_GAP = 12  # In cells. A wider gap separates two bins, so rare values get their own.
MAX_BINS_PER_FEATURE = 2 * N_QUANTILES + N_CELLS // MAX_BIN_GAP
MAX_FEATURES = 256  # Keeps bin indices below `DEFAULT_BIN`.
DEFAULT_BIN = 2**16 - 1

# `extends_previous` is 1 if the previous bin is the adjacent one further from the default, else 0.
BIN = np.dtype(
    [("feature", np.uint32), ("threshold", np.float32), ("extends_previous", np.float32)]
)


class BinnedRows(NamedTuple):
    """Row i is in the bins `entries[offsets[i] : offsets[i + 1]]`, and in default bins."""

    bins: StructuredArray
    offsets: NDArray[np.uint32]
    entries: NDArray[np.uint16]


@kernel
def bin_rows(features: Float32Array, candidates: Int32Array, max_features: int) -> BinnedRows:
    """Bin the first `max_features` of the features `candidates` that are not constant."""
    n_rows, width = features.shape
    lower, upper = np.empty(width, np.float32), np.empty(width, np.float32)
    find_bounds(features, np.arange(n_rows, dtype=np.int32), lower, upper)
    columns, n_columns = np.empty(max_features, np.uint32), 0
    origins, scales = np.empty(max_features), np.empty(max_features)
    for feature in candidates:
        if lower[feature] < upper[feature] and n_columns < max_features:
            columns[n_columns], origins[n_columns] = feature, lower[feature]
            scales[n_columns] = (N_CELLS - 0.01) / (upper[feature] - origins[n_columns])
            n_columns += 1

    cells, counts = (
        np.empty((n_rows, n_columns), np.uint8),
        np.zeros((n_columns, N_CELLS), np.int32),
    )
    for row in range(n_rows):
        for column in range(n_columns):
            cell = np.uint8((features[row, columns[column]] - origins[column]) * scales[column])
            cells[row, column] = cell
            counts[column, cell] += 1

    bins, n_bins = np.empty(n_columns * MAX_BINS_PER_FEATURE, BIN), 0
    cell_bins, boundaries = np.empty((n_columns, N_CELLS), np.uint16), np.empty(N_CELLS)
    for column in range(n_columns):
        n_splits, default = _merge_cells(counts[column], n_rows, cell_bins[column], boundaries)
        for split in range(n_splits):
            rank = split + (split >= default)
            new_bin = bins[n_bins + _order_from_outside(rank, default, n_splits)]
            new_bin.feature = columns[column]
            new_bin.threshold = origins[column] + boundaries[split] / scales[column]
            new_bin.extends_previous = 0 < rank < n_splits
        for cell_index, rank in enumerate(cell_bins[column]):
            index = n_bins + _order_from_outside(rank, default, n_splits)
            cell_bins[column, cell_index] = DEFAULT_BIN if rank == default else index
        n_bins += n_splits

    offsets, entries = np.zeros(n_rows + 1, np.uint32), np.empty(cells.size + 1, np.uint16)
    n_entries = np.uint64(0)
    for row in range(n_rows):
        for column in range(n_columns):
            entries[n_entries] = entry = cell_bins[column, cells[row, column]]
            n_entries += np.uint64(entry != DEFAULT_BIN)
        offsets[row + 1] = n_entries
    return BinnedRows(bins[:n_bins], offsets, entries)


@jit_inline
def _merge_cells(
    counts: Int32Array, n_rows: int, ranks: NDArray[np.uint16], boundaries: NDArray[np.float64]
) -> tuple[int, int]:
    """Fill in each cell's bin rank, and the boundaries between bins, in units of cells.

    Return the number of boundaries, and the rank of the largest bin.
    """
    rank = largest_rank = size = largest_size = previous_cell = 0
    for cell, count in enumerate(counts):
        if count:
            is_full = (size + count) * N_QUANTILES > n_rows
            if size and (is_full or cell - previous_cell > MAX_BIN_GAP):
                boundaries[rank] = (previous_cell + 1 + cell) / 2
                rank, size = rank + 1, 0
            size, previous_cell = size + count, cell
            if size > largest_size:
                largest_rank, largest_size = rank, size
        ranks[cell] = rank
    return rank, largest_rank


@jit_inline
def _order_from_outside(rank: int, default: int, max_rank: int) -> int:
    """The bins below the default come first, ascending, then those above it, descending."""
    return rank if rank < default else default + max_rank - rank
