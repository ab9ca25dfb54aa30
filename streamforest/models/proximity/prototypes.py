"""Class prototypes: synthetic rows that summarize dense regions of a class."""

from collections.abc import Iterator

import numpy as np

from streamforest.models.numerics.arrays import BoolArray, Float32Array, Float64Array, Int32Array
from streamforest.models.proximity.index import LeafIndex


def generate_prototypes(
    index: LeafIndex,
    rows: Float64Array,
    categorical: BoolArray,
    support: Float64Array,
    class_indices: Int32Array,
) -> Iterator[Float64Array]:
    """Yield prototypes, most typical first, until they cover all rows at `class_indices`.

    Each summarizes the neighbors of the row with the highest support. Rows are then down-weighted
    by their proximity to that center.
    """
    uncovered = np.ones(len(class_indices), np.float32)
    while uncovered.any():
        center = class_indices[np.argmax(support[class_indices] * uncovered**2)]
        proximities = index.compute_proximities(index.leaves[[center], : index.n_trees])[
            0, class_indices
        ]
        neighbors = np.flatnonzero(weights := proximities * uncovered)
        columns = zip(rows[class_indices[neighbors]].T, categorical, strict=True)
        yield np.array([_summarize_column(*column, weights[neighbors]) for column in columns])
        uncovered *= 1 - proximities


def _summarize_column(values: Float64Array, is_categorical: bool, weights: Float32Array) -> float:
    """The weighted mode or median, or NaN if most of the weight is on missing values."""
    is_present = ~np.isnan(values)
    if weights[is_present].sum() < weights[~is_present].sum():
        return np.nan
    distinct, inverse = np.unique(values[is_present], return_inverse=True)
    sums = np.bincount(inverse, weights[is_present])
    index = sums.argmax() if is_categorical else sums.cumsum().searchsorted(sums.sum() / 2)
    return float(distinct[index])
