"""The interface between the tree builder and a splitter.

A splitter is a named tuple of settings and scratch buffers. Kernels are compiled for each splitter
type, so dispatch has no run-time cost.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from streamforest.models.base import Samples
from streamforest.models.numerics.arrays import Int32Array, Real
from streamforest.models.numerics.jit import JIT_HELPER_OPTIONS
from streamforest.models.numerics.rng import Generator
from streamforest.models.tree.nodes import partition_indices

type Splitter = tuple[Any, ...]
type Operation = Callable[..., Any]

NO_FEATURE = -1
NO_GAIN = np.float32(-np.inf)


class Split(NamedTuple):
    feature: int | np.int64
    threshold: np.float32
    gain: Real  # The decrease in Gini impurity or variance, times the node's total weight.


def choose_split(
    splitter: Splitter, samples: Samples, indices: Int32Array, rng: Generator
) -> Split:
    """Split `indices`, which are sorted by label. The feature is `NO_FEATURE` if none can."""
    raise NotImplementedError("choose_split can only be called from a kernel.")


def partition_samples(
    splitter: Splitter, split: Split, samples: Samples, indices: Int32Array, buffer: Int32Array
) -> int:
    """Partition `indices` by the split just chosen for them. Return the left child's size."""
    return partition_indices(samples.features[:, split.feature], split.threshold, indices, buffer)


_IMPLEMENTATIONS: dict[tuple[Operation, type], Operation] = {}


def implements[F: Operation](operation: Operation, splitter_type: type) -> Callable[[F], F]:
    """Register the implementation of `choose_split` or `partition_samples` for a splitter type."""

    def register(implementation: F) -> F:
        _IMPLEMENTATIONS[operation, splitter_type] = implementation
        return implementation

    return register


def _register_overload(operation: Operation) -> None:
    def resolve(*argument_types: Any) -> Operation:
        return _IMPLEMENTATIONS.get((operation, argument_types[0].instance_class), operation)

    options = JIT_HELPER_OPTIONS | {"forceinline": True}
    overload(operation, jit_options=options, strict=False)(resolve)


_register_overload(choose_split)
_register_overload(partition_samples)
