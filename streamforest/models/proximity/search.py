"""Proximity queries over stored rows: similar rows, novelty scores, prototypes and imputation."""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import islice

import numpy as np

from streamforest.models.batches import BLOCK_ROWS
from streamforest.models.numerics.arrays import (
    BoolArray,
    Float32Array,
    Float64Array,
    Int32Array,
    resize_array,
)
from streamforest.models.numerics.parallel import ParallelExecutor
from streamforest.models.preprocessing.transformer import FeatureTransformer
from streamforest.models.proximity.imputation import Donors, impute_rows
from streamforest.models.proximity.index import LeafIndex
from streamforest.models.proximity.neighbors import Neighbors, find_neighbors
from streamforest.models.proximity.outliers import compute_class_support, find_id_columns
from streamforest.models.proximity.prototypes import generate_prototypes
from streamforest.models.task import LabelArray, get_classes

NOVELTY_NEIGHBORS = 5
MAX_REFERENCE_ROWS = 200
MAX_EXCLUDED_FRACTION = 1 / 16  # Of the stored rows, on each side of a reference row.
CHUNK_SIZE = 2000


class ProximitySearch:
    """Thread-safe, and valid until the forest changes.

    `rows` are in arrival order or its reverse. `transformer` maps rows to the forest's features,
    and `apply_trees` maps those to leaves.
    """

    def __init__(
        self,
        rows: Float64Array,
        labels: LabelArray,
        transformer: FeatureTransformer,
        apply_trees: Callable[[Float32Array], Int32Array],
        threads: ParallelExecutor,
    ) -> None:
        self.rows, self.labels = rows, labels
        self._transformer, self._apply_trees, self._threads = transformer, apply_trees, threads
        self._features = transformer.transform(rows)
        self.index = LeafIndex.from_leaves(self._compute_leaves(self._features))

    def find_similar(self, rows: Float64Array, count: int) -> tuple[Neighbors, Float64Array]:
        """Each row's neighbors, and its novelty: the fraction of stored rows nearer to their own.

        A tree routes a distant row to the leaf of the outermost stored row, so proximity alone
        cannot measure novelty. The distance to the neighbors can.
        """
        features = self._transformer.transform(rows)
        neighbors, distances = self._find_neighbors(features, max(count, NOVELTY_NEIGHBORS))
        if self._id_columns.any():
            _, novelty = self._search_without_ids.find_similar(self._mask_ids(rows), 1)
        else:
            reference = self._reference_distances
            nearest_distances = distances[:, :NOVELTY_NEIGHBORS].min(axis=1)
            novelty = reference.searchsorted(nearest_distances) / len(reference)
            # A constant feature has no scale, so distances do not reveal a new value in it.
            novelty[((rows < self._constants) | (rows > self._constants)).any(axis=1)] = 1
        return Neighbors(neighbors.rows[:, :count], neighbors.similarities[:, :count]), novelty

    def compute_prototypes(self, label: int, count: int, discrete: BoolArray) -> Float64Array:
        indices = np.flatnonzero(get_classes(self.labels) == label).astype(np.int32)
        candidates = generate_prototypes(self.index, self.rows, discrete, self._support, indices)
        rows = list(islice(candidates, count))
        return np.array(rows).reshape(len(rows), self.rows.shape[1])

    def impute(self, rows: Float64Array, discrete: BoolArray) -> Float64Array:
        def compute_leaves(chunk: Float64Array) -> Int32Array:
            return self._compute_leaves(self._transformer.transform(chunk))

        donors = Donors.from_rows(self.rows, discrete)
        return impute_rows(rows, self.index, donors, compute_leaves, self._threads)

    @cached_property
    def _support(self) -> Float64Array:
        return compute_class_support(self.index, get_classes(self.labels), self._threads)

    @cached_property
    def _id_columns(self) -> BoolArray:
        categorical = resize_array(self._transformer.categorical, self.rows.shape[1])
        return find_id_columns(self.rows, categorical)

    @cached_property
    def _search_without_ids(self) -> ProximitySearch:
        rows, labels = self._mask_ids(self.rows), self.labels
        return ProximitySearch(rows, labels, self._transformer, self._apply_trees, self._threads)

    def _mask_ids(self, rows: Float64Array) -> Float64Array:
        return np.where(self._id_columns, self.rows[0], rows)

    @cached_property
    def _reference_distances(self) -> Float32Array:
        """Sorted nearest-neighbor distances of a sample of stored rows, each treated as new.

        Rows that arrive together are similar, if only in date, and a new row's block is not stored
        yet. Each reference row therefore excludes the rows adjacent to it.
        """
        rng, n_rows = np.random.default_rng(0), len(self.rows)
        sample = rng.choice(n_rows, min(MAX_REFERENCE_ROWS, n_rows), replace=False)
        max_radius = min(BLOCK_ROWS, int(MAX_EXCLUDED_FRACTION * n_rows))
        radii = rng.integers(1 + max_radius, size=len(sample))
        excluded = np.column_stack([sample - radii, sample + radii]).astype(np.int32)
        _, distances = self._find_neighbors(self._features[sample], NOVELTY_NEIGHBORS, excluded)
        nearest = distances.min(axis=1)
        finite = np.sort(nearest[np.isfinite(nearest)])  # Infinite if a row shares no leaf.
        return finite if len(finite) else np.zeros(1, np.float32)

    @cached_property
    def _constants(self) -> Float64Array:
        """Each feature's value if it is constant in the stored rows, otherwise NaN."""
        minima, maxima = np.fmin.reduce(self.rows), np.fmax.reduce(self.rows)
        return np.where(minima == maxima, minima, np.nan)

    def _compute_leaves(self, features: Float32Array) -> Int32Array:
        starts = range(0, max(1, len(features)), CHUNK_SIZE)
        tasks = [partial(self._apply_trees, features[i : i + CHUNK_SIZE]) for i in starts]
        return np.concatenate(self._threads.run_tasks(tasks, len(features)))

    def _find_neighbors(
        self, features: Float32Array, count: int, excluded: Int32Array | None = None
    ) -> tuple[Neighbors, Float32Array]:
        leaves = self._compute_leaves(features)
        return find_neighbors(self.index, self._features, leaves, features, count, excluded)
