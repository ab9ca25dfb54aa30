"""Breadth-first construction of a decision tree, with any splitter."""

from typing import NamedTuple

import numpy as np

from streamforest.models.base import Samples
from streamforest.models.numerics.arrays import Float32Array, Int32Array, StructuredArray
from streamforest.models.numerics.jit import jit_inline, kernel
from streamforest.models.numerics.rng import Generator
from streamforest.models.state import stored
from streamforest.models.task import is_numeric
from streamforest.models.tree.nodes import ROOT, is_leaf, make_leaf, make_split
from streamforest.models.tree.splitter import NO_FEATURE, Splitter, choose_split, partition_samples

NODE = np.dtype(
    [("feature", np.uint32), ("threshold", np.float32), ("left", np.uint32), ("parent", np.uint32)]
)
stored("feature", "threshold", "left", "parent")(NODE)


class NodePartition(NamedTuple):
    """Node i holds the rows from `starts[i]` to `stops[i]`, and its split has gain `gains[i]`."""

    sample_indices: Int32Array
    starts: Int32Array
    stops: Int32Array
    gains: Float32Array


def sort_by_label(samples: Samples, indices: Int32Array) -> Int32Array:
    labels = samples.labels[indices]
    keys = labels if is_numeric(labels) else labels.astype(np.uint16)  # NumPy radix-sorts these.
    return indices.take(np.argsort(keys, kind="stable"))


@kernel
def build_tree(
    nodes: StructuredArray,
    samples: Samples,
    indices_by_label: Int32Array,
    splitter: Splitter,
    min_samples_split: int,
    rng: Generator,
) -> NodePartition:
    """Fill `nodes` level by level. A capacity of two nodes per sample is always sufficient."""
    starts, stops = np.empty(len(nodes), np.int32), np.empty(len(nodes), np.int32)
    starts[ROOT], stops[ROOT] = 0, len(indices_by_label)
    root = NodePartition(indices_by_label.copy(), starts, stops, np.zeros(len(nodes), np.float32))
    nodes[ROOT].parent = ROOT
    make_leaf(nodes, ROOT)
    return split_leaves(nodes, 1, samples, root, splitter, min_samples_split, rng)


@kernel
def split_leaves(
    nodes: StructuredArray,
    n_nodes: int,
    samples: Samples,
    partition: NodePartition,
    splitter: Splitter,
    min_samples_split: int,
    rng: Generator,
) -> NodePartition:
    """Extend a tree of `n_nodes` nodes until its leaves are pure or `nodes` is full.

    `partition` lists each leaf's rows sorted by label, and splitting preserves that order.
    """
    all_indices, starts, stops, gains = partition
    buffer = np.empty(len(all_indices), np.int32)
    node = ROOT
    while node < n_nodes <= len(nodes) - 2:
        start, stop = starts[node], stops[node]
        indices = all_indices[start:stop]
        if is_leaf(nodes[node]) and _should_split(samples, indices, min_samples_split):
            split = choose_split(splitter, samples, indices, rng)
            if split.feature != NO_FEATURE:
                middle = start + partition_samples(splitter, split, samples, indices, buffer)
                left, right = n_nodes, n_nodes + 1
                make_split(nodes, node, split.feature, split.threshold, left)
                make_leaf(nodes, left)
                make_leaf(nodes, right)
                starts[left], stops[left] = start, middle
                starts[right], stops[right] = middle, stop
                gains[node] = split.gain
                n_nodes += 2
        node += 1
    return NodePartition(all_indices, starts[:n_nodes], stops[:n_nodes], gains[:n_nodes])


@jit_inline
def _should_split(samples: Samples, indices: Int32Array, min_samples_split: int) -> bool:
    """The rows are sorted by label, so the node is pure if its first and last labels are equal."""
    labels = samples.labels
    return len(indices) >= min_samples_split and labels[indices[0]] != labels[indices[-1]]
