"""Within-class outlier scores, and detection of the id columns that novelty scores ignore."""

from functools import partial

import numpy as np

from streamforest.models.numerics.arrays import BoolArray, Float64Array, Int32Array
from streamforest.models.numerics.jit import kernel
from streamforest.models.numerics.parallel import ParallelExecutor, split_evenly
from streamforest.models.proximity.index import LeafIndex, allocate_matches, find_matches

MIN_RELATIVE_DEVIATION = 0.25
"""A fraction of the median. Without it, any row of a very homogeneous class would be an outlier."""

MIN_ID_ROWS, MAX_ID_ROWS = 20, 1000
MIN_ID_DISTINCT_FRACTION = 0.9
MIN_EXPECTED_COLLISIONS = 5


def compute_class_support(
    index: LeafIndex, labels: Int32Array, threads: ParallelExecutor
) -> Float64Array:
    """Each row's sum of squared proximities to the rows of its class, including itself."""
    support = np.zeros(len(labels))
    task = partial(_fill_support, index, labels, index.max_entries_per_query, support)
    chunks = split_evenly(len(labels), 8 * threads.max_threads)
    threads.run_tasks([partial(task, chunk.start, chunk.stop) for chunk in chunks], index.rows.size)
    return support


def compute_outlier_scores(support: Float64Array, labels: Int32Array) -> Float64Array:
    """Breiman's measure, 1 / support, in mean absolute deviations above the class median."""
    scores = 1 / support
    for label in np.unique(labels):
        class_scores = scores[labels == label]
        median = np.median(class_scores)
        deviation = max(np.abs(class_scores - median).mean(), MIN_RELATIVE_DEVIATION * median)
        scores[labels == label] = (class_scores - median) / deviation
    return scores


def find_id_columns(rows: Float64Array, categorical: BoolArray) -> BoolArray:
    """Mask the ids, counters and timestamps in `rows`, which are in arrival order.

    Every row has a new value in them, so they do not indicate outliers. Their values are mostly
    distinct, and are categorical, monotonic, or integers so dense that random ones would collide.
    """
    rows = rows[:MAX_ID_ROWS]
    if len(rows) < MIN_ID_ROWS:
        return np.zeros_like(categorical)
    ordered = np.sort(rows, axis=0)
    n_distinct = 1 + (ordered[1:] > ordered[:-1]).sum(axis=0)
    is_monotonic = (rows == ordered).all(axis=0) | (rows == ordered[::-1]).all(axis=0)
    is_dense = ordered[-1] < ordered[0] + len(rows) ** 2 / (2 * MIN_EXPECTED_COLLISIONS)
    is_integer_id = (n_distinct == len(rows)) & is_dense & (rows == rows.round()).all(axis=0)
    is_distinct = n_distinct > MIN_ID_DISTINCT_FRACTION * len(rows)
    return np.asarray(is_distinct & (categorical | is_monotonic | is_integer_id))


@kernel
def _fill_support(
    index: LeafIndex, labels: Int32Array, limit: float, support: Float64Array, start: int, stop: int
) -> None:
    matches = allocate_matches(len(labels))
    for row in range(start, stop):
        squares = 0.0
        for match in range(find_matches(index, index.leaves[row], limit, matches)):
            other, n_shared = matches.rows[match], float(matches.n_shared[match])
            is_included = (labels[other] == labels[row]) & (other != row)
            squares += is_included * matches.sampling_weights[match] * n_shared * n_shared
        support[row] = 1 + squares / len(index.rows) ** 2
