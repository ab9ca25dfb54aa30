"""Mondrian trees over a shared sliding window: their memory budget and rebuild schedule."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamforest.models.base import FeatureTransform, MiniBatch
from streamforest.models.mondrian import builder, online_update, predictor
from streamforest.models.mondrian.tree import (
    IS_FULL,
    MAX_SHARPNESS,
    NODE_COUNT,
    MondrianProcess,
    MondrianTree,
    check_trees,
    create_empty_trees,
    get_node_bytes,
    resize_trees,
)
from streamforest.models.numerics.arrays import (
    BoolArray,
    Float32Array,
    Int32Array,
    aligned_zeros,
    pad_to_lanes,
    resize_array,
)
from streamforest.models.numerics.parallel import ParallelExecutor
from streamforest.models.numerics.rng import create_generators
from streamforest.models.params import TREE_HEADER_BYTES
from streamforest.models.state import Serializable, check_range, check_shape, check_state, stored
from streamforest.models.task import TargetRescaling, Task
from streamforest.models.window import (
    MAX_CAPACITY_RATIO,
    MIN_WINDOW_SIZE,
    NO_ROW,
    Window,
    get_max_capacity,
    get_min_window_bytes,
    get_row_bytes,
    rebase_leaf_lists,
)

MAX_TREE_AGE_WINDOWS = 2  # A tree is rebuilt once it covers this many windows of rows.
REBUILD_LOAD_FACTOR = 0.65  # A rebuilt tree leaves the rest of its nodes for new rows.
WINDOW_BUDGET_FRACTION = 0.25
NODE_HEADROOM = 1.15
MIN_NODES = 8


class MemoryBudget(NamedTuple):
    """Divides an ensemble's memory between window rows and tree nodes."""

    total_bytes: int
    n_trees: int
    width: int
    n_classes: int

    @property
    def max_nodes(self) -> int:
        node_bytes = self.n_trees * get_node_bytes(self.width, self.n_classes)
        return max(MIN_NODES, int(self.total_bytes * (1 - WINDOW_BUDGET_FRACTION) / node_bytes))

    @property
    def row_bytes(self) -> int:
        return get_row_bytes(self.width) + 4 * self.n_trees

    def get_min_bytes(self, block_size: int) -> int:
        tree_bytes = TREE_HEADER_BYTES + MIN_NODES * get_node_bytes(self.width, self.n_classes)
        window_bytes = get_min_window_bytes(self.row_bytes, self.n_classes, block_size)
        return self.n_trees * tree_bytes + MAX_TREE_AGE_WINDOWS * window_bytes + 4 * self.width

    def get_max_capacity(self, block_size: int) -> int:
        return MAX_TREE_AGE_WINDOWS * get_max_capacity(self.get_max_window_size(), block_size)

    def get_max_window_size(self, n_initial_rows: int = 0) -> int:
        """The first batch may exceed the usual limit, because no tree refers to older rows."""
        row_bytes = MAX_CAPACITY_RATIO * self.row_bytes
        max_rows = int(self.total_bytes * WINDOW_BUDGET_FRACTION / row_bytes)
        return max(MIN_WINDOW_SIZE, max_rows // MAX_TREE_AGE_WINDOWS, min(n_initial_rows, max_rows))

    def get_node_capacity(self, n_nodes: int, capacity: int) -> int:
        """The new capacity of trees that have `capacity` and may need `n_nodes` nodes."""
        if n_nodes <= capacity:
            return min(capacity, self.max_nodes)
        capacity = max(n_nodes, capacity * 3 // 2)
        # The old and new arrays coexist during a resize, so the last step starts at half the limit.
        return capacity if capacity <= self.max_nodes // 2 else self.max_nodes


@stored(
    "budget",
    "window",
    "trees",
    "process",
    "first_rows",
    "max_rows_per_tree",
    "pending_rebuilds",
    "next_rebuild_index",
)
class MondrianTreeEnsemble(Serializable):
    """The trees of one or more forests. They are rebuilt round-robin, so their ages differ."""

    def __init__(
        self,
        n_trees: int,
        budget: int,
        seed: int,
        threads: ParallelExecutor,
        task: Task = "classification",
    ) -> None:
        self.budget, self.threads, self.task = budget, threads, task
        self.window = Window(task)
        self.trees = create_empty_trees(create_generators(seed, n_trees))
        self.process = MondrianProcess(aligned_zeros((0,)), np.inf, 0.0, 0.0)
        self.first_rows: Int32Array = aligned_zeros((n_trees,), np.int32)  # Each tree's oldest row.
        self.max_rows_per_tree = 2**30
        self.pending_rebuilds = 0.0
        self.next_rebuild_index = 0

    @property
    def n_trees(self) -> int:
        return len(self.first_rows)

    @property
    def node_counts(self) -> Int32Array:
        return self.trees.header[:, NODE_COUNT]

    @property
    def node_capacity(self) -> int:
        return int(self.trees.nodes.shape[1])

    @property
    def required_budget(self) -> int:
        """The budget in bytes that holds trees of the current mean size, with headroom."""
        n_nodes = self.n_trees * (int(self.node_counts.mean() * NODE_HEADROOM) + 1)
        return int(n_nodes * get_node_bytes(*self.window.shape) / (1 - WINDOW_BUDGET_FRACTION))

    def predict(self, features: Float32Array, n_forests: int = 1) -> Float32Array:
        """Probabilities, indexed by sample, forest and padded class."""
        # Work is split by tree before sample, so that a tree stays in one core's cache. The tree
        # groups are fixed, so the summation order does not depend on the thread count.
        n_samples, n_lanes = len(features), self.trees.counts.shape[2]
        sums = np.zeros((max(2, n_forests), n_samples, n_lanes), np.float32)
        model = self.trees, self.window.samples, self.process, self.window.n_classes
        task = partial(predictor.accumulate_predictions, *model, features, sums)
        self.threads.run_chunks(task, len(sums) * n_samples, n_samples * self.n_trees)
        probabilities = np.zeros((n_samples, n_forests, n_lanes), np.float32)
        predictor.merge_groups(self.window.samples.labels, sums, probabilities)
        return probabilities

    def learn(self, batch: MiniBatch, process: MondrianProcess, window_size: int) -> None:
        """Add `batch`. Rebuilds use the newest `window_size` rows, within the memory budget."""
        window, old_size = self.window, len(self.window)
        self._compact_window()
        first_new_row = window.end
        budget = MemoryBudget(self.budget, self.n_trees, len(process.scales), batch.n_classes)
        max_size = budget.get_max_window_size(0 if old_size else len(batch.samples.labels))
        size, max_capacity = (
            min(window_size, max_size),
            budget.get_max_capacity(batch.memory.block_size),
        )
        if not window.append(batch.samples, batch.n_classes, size, max_capacity):
            first_new_row = old_size = 0
        n_new_rows = window.end - first_new_row
        max_weight = max(float(batch.samples.weights.max()), self.process.table_weight)
        self.process = process._replace(table_weight=max_weight)
        is_intact = self._reserve_nodes(int(self.node_counts.max()) + 2 * n_new_rows)
        self.trees.list_next[:, first_new_row : window.end] = NO_ROW
        if not is_intact or not old_size or 2 * len(window) < old_size:
            self._rebuild_all()
        else:
            self._update_trees(self._schedule_rebuilds(n_new_rows), first_new_row)

    def apply_rescaling(self, transform: FeatureTransform) -> None:
        self.window.apply_rescaling(transform)
        self._rebuild_all()

    def apply_target_rescaling(self, rescale: TargetRescaling) -> None:
        self.window.apply_target_rescaling(rescale)
        self._rebuild_all()

    def insert_features(self, index: int, count: int, block_size: int) -> None:
        """Insert `count` features before `index`. They are 0 in all existing rows."""
        self._truncate_window(self.window.width + count, block_size)
        indices = np.full(count, index)
        self.window.apply_rescaling(lambda features: np.insert(features, indices, 0, axis=1))
        self.process = self.process._replace(scales=np.insert(self.process.scales, indices, 1))
        self._reserve_nodes(0)
        self._rebuild_all()

    def set_budget(self, budget: int) -> None:
        self.budget = budget
        if not self._reserve_nodes(0):
            self._rebuild_all()

    def shrink_window(self, block_size: int) -> None:
        """Apply a reduced budget to the window now, rather than with the next batch."""
        if self._truncate_window(self.window.width, block_size):
            self._reserve_nodes(0)
            self._rebuild_all()

    def drop_trees(self, n_kept: int) -> None:
        if n_kept < self.n_trees:
            self.trees = MondrianTree(*(resize_array(a, n_kept, *a.shape[1:]) for a in self.trees))
            self.first_rows = resize_array(self.first_rows, n_kept)
            self.next_rebuild_index %= n_kept

    def describe(self) -> dict[str, Any]:
        return {"window_rows": len(self.window), "nodes": int(self.node_counts.sum())}

    def validate_state(self) -> None:
        window, trees, process = self.window, self.trees, self.process
        shape = (self.n_trees, self.node_capacity)
        for name in ("nodes", "split_times", "list_head"):
            check_shape(name, getattr(trees, name), shape)
        check_shape("boxes", trees.boxes, (*shape, 2, window.width))
        check_shape("counts", trees.counts, (*shape, pad_to_lanes(window.n_classes)))
        check_shape("list_next", trees.list_next, (self.n_trees, window.capacity))
        check_shape("scales", process.scales, (window.width,))
        check_state((process.scales > 0).all(), "scales > 0")
        check_range("n_candidates", np.array(process.n_candidates), max(1, window.width) + 1)
        check_range("sharpness", np.array(process.sharpness), MAX_SHARPNESS + 1)
        check_range("first_rows", self.first_rows, window.start + 1)
        check_range("next_rebuild_index", np.array(self.next_rebuild_index), self.n_trees)
        check_range("max_rows_per_tree", np.array(self.max_rows_per_tree), np.inf, start=2)
        if len(window):
            check_state(process.gamma * process.table_weight > 0, "gamma * table_weight > 0")
            check_trees(trees, window.end, self.task)

    def check_tree_count(self, n_trees: int) -> None:
        expected = create_empty_trees(create_generators(0, n_trees))
        check_shape("header", self.trees.header, expected.header.shape)
        check_shape("generator", self.trees.generator, expected.generator.shape)
        check_shape("first_rows", self.first_rows, (n_trees,))

    @property
    def _memory_budget(self) -> MemoryBudget:
        return MemoryBudget(self.budget, self.n_trees, *self.window.shape)

    def _truncate_window(self, width: int, block_size: int) -> bool:
        """Evict the rows that exceed the budget at `width`. Returns whether it evicted."""
        budget = self._memory_budget._replace(width=width)
        if is_too_large := self.window.capacity > budget.get_max_capacity(block_size):
            self.window.truncate(budget.get_max_window_size())
        return is_too_large

    def _reserve_nodes(self, n_nodes: int) -> bool:
        """Reserve `n_nodes` per tree, within the budget. Returns `False` if trees were dropped."""
        capacity = self._memory_budget.get_node_capacity(n_nodes, self.node_capacity)
        is_intact = bool(self.node_counts.max() <= capacity)
        if not is_intact:  # Free the old nodes first instead of copying them.
            self.trees = resize_trees(self.trees, 0, self.window.capacity, *self.window.shape)
        self.trees = resize_trees(self.trees, capacity, self.window.capacity, *self.window.shape)
        return is_intact

    def _rebuild_all(self) -> None:
        self._update_trees(np.ones(self.n_trees, np.bool_), self.window.end)

    def _schedule_rebuilds(self, n_new_rows: int) -> BoolArray:
        """Return a mask of the trees that are full or next in the round-robin order."""
        is_due = self.trees.header[:, IS_FULL] > 0
        period = (MAX_TREE_AGE_WINDOWS - 1) * len(self.window)
        self.pending_rebuilds += self.n_trees * n_new_rows / period
        for _ in range(min(int(self.pending_rebuilds), self.n_trees)):
            is_due[self.next_rebuild_index] = True
            self.next_rebuild_index = (self.next_rebuild_index + 1) % self.n_trees
        self.pending_rebuilds %= 1
        return is_due

    def _update_trees(self, is_due: BoolArray, first_new_row: int) -> None:
        """Rebuild the trees that are due, and extend the others from `first_new_row` on."""
        window, n_rows = self.window, min(len(self.window), self.max_rows_per_tree)
        cost = int(self.n_trees * (window.end - first_new_row) + np.count_nonzero(is_due) * n_rows)
        n_groups = min(self.threads.get_thread_count(cost), self.n_trees)

        def update_group(group: int) -> None:
            indices = np.arange(group, self.n_trees, n_groups)
            extended, rebuilt = indices[~is_due[indices]], indices[is_due[indices]]
            online_update.extend_trees(
                self.trees, extended, window.samples, first_new_row, window.end, self.process
            )
            for index in rebuilt.tolist():
                self._rebuild_tree(index, n_rows)

        self.threads.run_tasks([partial(update_group, group) for group in range(n_groups)], cost)
        if is_due.any():
            self._finish_rebuilds(is_due, n_rows)

    def _finish_rebuilds(self, is_rebuilt: BoolArray, n_rows: int) -> None:
        """Update the row limit, and retry trees that overflowed with more nodes or fewer rows."""
        window, max_nodes = self.window, self._memory_budget.max_nodes
        self.first_rows[is_rebuilt] = window.start
        self.process = self.process._replace(table_weight=float(window.get_samples().weights.max()))
        is_full = is_rebuilt & (self.trees.header[:, IS_FULL] > 0)
        if not is_full.any():
            nodes_per_row = self.node_counts[is_rebuilt].max() / n_rows
            self.max_rows_per_tree = max(2, int(REBUILD_LOAD_FACTOR * max_nodes / nodes_per_row))
            return
        if self.node_capacity < max_nodes:
            self._reserve_nodes(self.node_capacity + 1)
        else:
            self.max_rows_per_tree = max(2, n_rows * 3 // 4)
        self._update_trees(is_full, window.end)

    def _rebuild_tree(self, index: int, n_rows: int) -> None:
        """If the window has more than `n_rows` rows, each tree draws its own subsample."""
        rows = self.window.get_indices()
        if n_rows < len(rows):
            rng = np.random.default_rng(self.trees.generator[index, 0])
            rows = np.sort(rng.choice(rows, n_rows, replace=False))
        builder.rebuild_tree(self.trees, index, self.window.samples, rows, self.process)

    def _compact_window(self) -> None:
        if shift := self.window.compact(int(self.first_rows.min())):
            trees, end = self.trees, self.window.end
            rebase_leaf_lists(trees.list_head, self.node_counts.copy(), trees.list_next, shift, end)
            self.first_rows -= shift
