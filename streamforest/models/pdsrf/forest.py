"""The PDSRF learner: its parameters and tree replacement policy."""

from functools import cached_property, partial
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from streamforest.models.base import Features, FeatureTransform, LearnerOutput, MiniBatch
from streamforest.models.batches import BLOCK_ROWS
from streamforest.models.numerics.arrays import (
    Float32Array,
    Int32Array,
    aligned_zeros,
    pad_to_lanes,
)
from streamforest.models.numerics.parallel import ParallelExecutor
from streamforest.models.numerics.rng import create_generators
from streamforest.models.params import TREE_HEADER_BYTES, MaxFeatures, PresetParams, WindowSize
from streamforest.models.pdsrf import trees as kernels
from streamforest.models.pdsrf.predictor import VotingConfig, predict_samples
from streamforest.models.pdsrf.trees import PDSRFTrees
from streamforest.models.provisional import ProvisionalLearner, ProvisionalSample
from streamforest.models.state import check_range, check_shape, stored
from streamforest.models.task import MEAN, TASKS, TargetRescaling, get_min_samples_split, is_numeric
from streamforest.models.tree.builder import sort_by_label
from streamforest.models.tree.nodes import apply_trees, compute_leaves
from streamforest.models.window import (
    MAX_CAPACITY_RATIO,
    MIN_WINDOW_SIZE,
    Window,
    get_max_capacity,
    get_min_window_bytes,
    get_row_bytes,
    rebase_leaf_lists,
)

ERROR_EMA_ROWS = 100
BASELINE_ERROR_RATE = 0.1
VARIANCE_ROWS = 1000
MAX_PROVISIONAL_FRACTION = 1 / 32
"""A fraction of the window: about half the default interval between tree replacements."""


class PDSRFParams(PresetParams):
    TASKS = TASKS
    PAPER: ClassVar[dict[str, Any]] = {
        "window": 1500,
        "n_neighbors": 5,
        "neighbor_vote": 0,
        "leaf_reach": 10**6,
        "max_features": 0.5,
    }

    n_estimators: int = Field(default=32, ge=1, le=2000, description="The number of trees.")
    window: WindowSize = Field(
        default=None,
        description="The sliding window size, within the memory budget. By default it grows while "
        "the stream is stationary and shrinks under drift.",
    )
    n_neighbors: int = Field(
        default=5, ge=1, le=200, description="The number of neighbors used to weight the trees."
    )
    weighting: Literal["proximity", "euclidean", "awe", "none"] = Field(
        default="proximity",
        description="Where a tree's error is measured: on neighbors by forest proximity or by "
        "Euclidean distance, or on the last block (`awe`). `none` gives an unweighted vote.",
    )
    epsilon: float = Field(
        default=0.01, ge=1e-9, le=1e3, description="A tree's weight is 1 / (error^2 + epsilon)."
    )
    neighbor_vote: float = Field(
        default=0.3,
        ge=0,
        le=1e3,
        description="The weight of one identical neighbor's label; the trees' weights sum to 1.",
    )
    leaf_reach: int = Field(
        default=8,
        ge=1,
        le=10**7,
        description="The number of newest rows in each leaf that are searched for neighbors.",
    )
    replacements: float = Field(
        default=10,
        gt=0,
        le=10**4,
        description="The number of trees replaced per window of rows, worst first. It increases "
        "proportionally while the recent error rate is above 10%.",
    )
    accuracy_threshold: float = Field(
        default=1.0,
        ge=0,
        le=1,
        description="Trees are replaced only while recent accuracy (or R^2) is at most this value.",
    )
    max_features: MaxFeatures = 0.65

    @cached_property
    def voting_config(self) -> VotingConfig:
        return VotingConfig(
            by_proximity=self.weighting == "proximity",
            by_distance=self.weighting == "euclidean",
            n_neighbors=self.n_neighbors,
            leaf_reach=self.leaf_reach,
            epsilon=float(self.epsilon),
            neighbor_vote=float(self.neighbor_vote),
        )

    @property
    def n_trees(self) -> int:
        return self.n_estimators

    def get_min_bytes(self, width: int, n_classes: int, block_size: int) -> int:
        n_trees = self.n_estimators
        row_bytes = get_row_bytes(width) + PDSRFTrees.get_index_bytes(n_trees)
        tree_bytes = n_trees * TREE_HEADER_BYTES + MIN_WINDOW_SIZE * PDSRFTrees.get_row_bytes(
            n_trees
        )
        return tree_bytes + get_min_window_bytes(row_bytes, n_classes, block_size)

    def build_learner(self, budget: int, seed: int, threads: ParallelExecutor) -> PDSRF:
        return PDSRF(self, budget, seed, threads)


@stored(
    "budget",
    "window",
    "trees",
    "recent_errors",
    "n_replaced",
    "training_sizes",
    "max_window_size",
    "pending_replacements",
    "error_rate",
    "n_features",
)
class PDSRF(ProvisionalLearner):
    """Extremely randomized trees, each weighted by its accuracy on a sample's nearest neighbors."""

    def __init__(
        self, params: PDSRFParams, budget: int, seed: int, threads: ParallelExecutor
    ) -> None:
        self.params, self.budget, self.threads = params, budget, threads
        self.window = Window(params.task)
        self.trees = PDSRFTrees.create_empty(create_generators(seed, params.n_estimators))
        self.recent_errors: Float32Array = aligned_zeros((params.n_estimators,))
        self.training_sizes: Int32Array = aligned_zeros((params.n_estimators,), np.int32)
        self.max_window_size = self.n_features = self.n_replaced = 0
        self.pending_replacements = self.error_rate = 0.0

    @property
    def shape(self) -> tuple[int, int]:
        return self.window.shape

    @property
    def window_size(self) -> int:
        return len(self.window)

    def find_leaves(self, features: Float32Array) -> Int32Array:
        return compute_leaves(self.trees.nodes, features)

    def predict(self, features: Features) -> LearnerOutput:
        trees, window, n_samples = self.trees, self.window, len(features)
        leaves = np.zeros((n_samples, trees.leaves.shape[1]), np.int32)
        probabilities = np.zeros((n_samples, pad_to_lanes(window.n_classes)), np.float32)
        window_range = window.start, window.end
        model = trees, window.samples, window_range, self.recent_errors, self.params.voting_config
        task = partial(predict_samples, *model, features.dense, leaves, probabilities)
        self.threads.run_chunks(task, n_samples, n_samples * len(trees.node_counts))
        return LearnerOutput(probabilities, leaves)

    @property
    def provisional_capacity(self) -> int:
        window, uses_proximity = self.window, self.params.weighting == "proximity"
        max_samples = int(len(window) * MAX_PROVISIONAL_FRACTION) if uses_proximity else 0
        return min(max_samples, window.capacity - window.end)

    def add_provisional_sample(self, sample: ProvisionalSample) -> None:
        """Until the next tree replacement a new sample acts only as a neighbor, so index it."""
        row = self.window.end + sample.position
        kernels.link_provisional_row(
            self.trees, self.window.samples, row, sample.features, sample.label, sample.weight
        )

    def rollback_provisional(self, n_samples: int) -> None:
        kernels.unlink_rows(self.trees, self.window.end, self.window.end + n_samples)

    def learn(self, batch: MiniBatch, output: LearnerOutput | None) -> None:
        window = self.window
        if not len(window):
            self._append_to_window(batch)
            self._rebuild_all()
            return
        output = output or self.predict(self.get_known_features(batch))
        self._schedule_replacements(batch, output)
        self._index_new_rows(self._append_to_window(batch), output)
        n_due = min(int(self.pending_replacements), self.params.n_estimators)
        is_awe = self.params.weighting == "awe"
        if n_due or is_awe:
            block_start = max(window.start, window.end - BLOCK_ROWS)
            errors = kernels.compute_tree_errors(
                self.trees, window.samples, block_start, window.end
            )
            worst_trees = np.argsort(-errors, kind="stable")[:n_due]
            self.pending_replacements %= 1
            self.n_replaced += n_due
            self._rebuild_trees(worst_trees)
            if is_awe:
                # A new tree has zero training error, so assign it the best tree's error instead.
                errors[worst_trees] = errors.min()
                self.recent_errors = errors

    def finish_fit(self) -> None:
        """Keep trees built on an earlier full window: they cover rows that the others do not."""
        self._rebuild_trees(np.flatnonzero(self.training_sizes < len(self.window)))

    def apply_rescaling(self, transform: FeatureTransform) -> None:
        self.window.apply_rescaling(transform)
        self._rebuild_all()

    def apply_target_rescaling(self, rescale: TargetRescaling) -> None:
        self.window.apply_target_rescaling(rescale)
        self._rebuild_all()

    def react_to_drift(self) -> None:
        if 1 - self.error_rate <= self.params.accuracy_threshold:
            self.pending_replacements += self.params.n_estimators / 4

    def describe(self) -> dict[str, Any]:
        return {
            "window_rows": len(self.window),
            "trees_replaced": self.n_replaced,
            "nodes": int(self.trees.node_counts.sum()),
        }

    def validate_state(self) -> None:
        n_trees, window = self.params.n_estimators, self.window
        check_shape("recent_errors", self.recent_errors, (n_trees,))
        check_shape("training_sizes", self.training_sizes, (n_trees,))
        check_shape("node_counts", self.trees.node_counts, (n_trees,))
        check_shape("generators", self.trees.generators, create_generators(0, n_trees).shape)
        check_range("max_window_size", np.array(self.max_window_size), np.inf, start=len(window))
        check_range("recent_errors", self.recent_errors, 2, start=-1)
        self.trees.validate_state(*self.shape, window.start, window.end, self.params.task)

    def _schedule_replacements(self, batch: MiniBatch, output: LearnerOutput) -> None:
        """Update the error rate, and add the replacements that are due for `batch`."""
        error, n_rows = self._compute_error(batch, output), len(batch.samples.labels)
        self.error_rate += (error - self.error_rate) * n_rows / (n_rows + ERROR_EMA_ROWS)
        if 1 - self.error_rate <= self.params.accuracy_threshold:
            per_window = self.params.replacements * max(1, self.error_rate / BASELINE_ERROR_RATE)
            self.pending_replacements += per_window * n_rows / len(self.window)

    def _compute_error(self, batch: MiniBatch, output: LearnerOutput) -> float:
        """The error rate or, in regression, the unexplained fraction of the window's variance."""
        _, labels, weights = batch.samples
        if not is_numeric(labels):
            is_wrong = output.probabilities.argmax(axis=1) != labels
            return float(weights[is_wrong].sum() / weights.sum())
        error = float(weights @ (output.probabilities[:, MEAN] - labels) ** 2 / weights.sum())
        variance = float(self.window.get_samples().labels[-VARIANCE_ROWS:].var())
        return error and error / max(variance, error)

    def _append_to_window(self, batch: MiniBatch) -> int:
        """Append `batch`, and return the first window row that is not in the leaf lists."""
        window = self.window
        if shift := window.compact(window.start):
            trees, end = self.trees, window.end
            rebase_leaf_lists(trees.list_head, trees.node_counts, trees.list_next, shift, end)
            trees.leaves[:end] = trees.leaves[shift : shift + end]
        first_new_row, old_size = window.end, len(window)
        row_bytes = MAX_CAPACITY_RATIO * get_row_bytes(batch.samples.features.shape[1])
        row_bytes += PDSRFTrees.get_row_bytes(self.params.n_estimators)
        max_size = max(MIN_WINDOW_SIZE, batch.memory.scale_budget(self.budget) // row_bytes)
        max_capacity = get_max_capacity(max_size, batch.memory.block_size)
        size = self.max_window_size = min(batch.get_window_size(self.params.window), max_size)
        is_intact = window.append(batch.samples, batch.n_classes, size, max_capacity)
        self.n_features = batch.n_features
        n_nodes = min(self.trees.nodes.shape[1], 2 * self.max_window_size)
        self.trees = self.trees.resize(n_nodes, window.capacity)
        if not is_intact or n_nodes < self.trees.slot_counts.max() or 2 * len(window) < old_size:
            self._rebuild_all()
            return window.end
        return first_new_row

    def _index_new_rows(self, start: int, output: LearnerOutput) -> None:
        """Add the rows from `start` on to the leaf lists, reusing the leaves in `output`."""
        features, leaves, end = self.window.samples.features, self.trees.leaves, self.window.end
        cached_end = start
        if start < end:
            cached_end += len(output.cache)
            leaves[start:cached_end] = output.cache
        if cached_end < end:
            apply_trees(self.trees.nodes, features[cached_end:end], leaves[cached_end:end])
        kernels.link_rows(self.trees, start, end)

    def _rebuild_all(self) -> None:
        self._rebuild_trees(np.arange(self.params.n_estimators))

    def _rebuild_trees(self, indices: Any) -> None:
        """Rebuild the trees at `indices`, growing the arrays and retrying those that overflow."""
        samples = self.window.samples
        rows = sort_by_label(samples, self.window.get_indices())
        n_candidates = max(1, round(self.n_features**self.params.max_features))
        config = n_candidates, get_min_samples_split(samples.labels)
        self.training_sizes[indices] = len(rows)
        while len(indices):
            tasks = [
                partial(kernels.rebuild_tree, self.trees, tree, samples, rows, *config)
                for tree in indices.tolist()
            ]
            slot_counts = np.array(self.threads.run_tasks(tasks, len(tasks) * len(rows)))
            indices = indices[slot_counts > self.trees.nodes.shape[1]]
            if len(indices):
                n_nodes = min(int(slot_counts.max()) * 3 // 2, 2 * self.max_window_size)
                self.trees = self.trees.resize(n_nodes, len(samples.labels))
