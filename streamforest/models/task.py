"""The two tasks, and the operations on labels by which they differ in kernels.

A label is a class index or, in regression, a floating-point target. Kernels are compiled for each
label type, so neither task pays for the other.

Leaves and votes sum weighted labels into one vector. In classification it has a weight per class,
and in regression it is (`WEIGHTED_SUM`, `TOTAL_WEIGHT`). Dividing by the total weight gives the
prediction: class probabilities, or (`MEAN`, 1). For windows and buffers, regression has one class.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, get_args

import numpy as np
from numba import types
from numba.extending import overload
from numpy.typing import NDArray

from streamforest.models.numerics.arrays import Float32Array, IndexArray, Int32Array, Real
from streamforest.models.numerics.jit import JIT_HELPER_OPTIONS, jit_inline, kernel
from streamforest.models.numerics.linalg import scale_vector, softmax, sum_vector
from streamforest.models.state import check_range
from streamforest.schemas import Task as Task

TASKS: tuple[Task, ...] = get_args(Task)

type Label = Any
type LabelArray = NDArray[Any]

MEAN = WEIGHTED_SUM = 0
TOTAL_WEIGHT = 1
N_MOMENTS = 2
MAX_SCALED_TARGET = 1e6  # Far above what `TargetScaler` returns.
NO_CLASS = -1  # The class of a NaN target.
MIN_REGRESSION_SPLIT = 5  # Smaller nodes are not split, since no target is free of noise.


class TargetRescaling(NamedTuple):
    """The map from the old to the new scale of the targets, with the new winsorizing limits."""

    factor: float
    shift: float
    lower: float
    upper: float

    def convert_targets(self, targets: Float32Array) -> Float32Array:
        converted = targets.astype(np.float64) * self.factor + self.shift
        return np.clip(converted, self.lower, self.upper).astype(np.float32)

    def convert_differences(self, differences: Float32Array) -> Float32Array:
        converted, limit = differences.astype(np.float64) * self.factor, self.upper - self.lower
        return np.clip(converted, -limit, limit).astype(np.float32)


def create_labels(task: Task, *shape: int) -> LabelArray:
    """Allocate zeros of the type that learners get: class indices, or scaled targets."""
    return np.zeros(shape, np.float32 if task == "regression" else np.int32)


def is_numeric(labels: LabelArray) -> bool:
    return labels.dtype.kind == "f"


def get_classes(labels: LabelArray) -> Int32Array:
    return np.isnan(labels) * np.int32(NO_CLASS) if is_numeric(labels) else labels


def count_classes(labels: LabelArray, n_classes: int) -> IndexArray:
    return np.bincount(get_classes(labels), minlength=n_classes)


def check_labels(name: str, labels: LabelArray, n_classes: int) -> None:
    start, stop = (-MAX_SCALED_TARGET, MAX_SCALED_TARGET) if is_numeric(labels) else (0, n_classes)
    check_range(name, labels, stop, start)


def get_min_samples_split(labels: LabelArray) -> int:
    return MIN_REGRESSION_SPLIT if is_numeric(labels) else 2


def select_by_task[F: Callable[..., Any]](for_classification: F, for_regression: F) -> F:
    """Combine two `jit_inline` helpers into one, which is resolved when its caller is compiled.

    The first argument decides: a label, an array of labels, or a named tuple with `labels`.
    """

    def operation(*_: Any) -> Any:
        raise NotImplementedError(f"{for_regression.__name__} can only be called from a kernel.")

    def resolve(*argument_types: Any) -> Any:
        labels = argument_types[0]
        if isinstance(labels, types.BaseNamedTuple):
            labels = labels[labels.fields.index("labels")]
        is_regression = isinstance(getattr(labels, "dtype", labels), types.Float)
        return (for_regression if is_regression else for_classification).py_func  # type: ignore[attr-defined]

    options = JIT_HELPER_OPTIONS | {"forceinline": True}
    overload(operation, jit_options=options, strict=False)(resolve)
    return operation  # type: ignore[return-value]


@jit_inline
def _get_own_class(label: Label) -> Label:
    return label


@jit_inline
def _get_target_class(target: Label) -> Label:
    return NO_CLASS if math.isnan(target) else 0


@jit_inline
def _add_class(label: Label, weight: Real, sums: Float32Array) -> None:
    sums[np.uint32(label)] += weight


@jit_inline
def _add_target(target: Label, weight: Real, sums: Float32Array) -> None:
    sums[WEIGHTED_SUM] += weight * target
    sums[TOTAL_WEIGHT] += weight


@jit_inline
def _sum_class_weights(labels: LabelArray, sums: Float32Array) -> float:
    return sum_vector(sums)


@jit_inline
def _get_weight_moment(labels: LabelArray, sums: Float32Array) -> float:
    return sums[TOTAL_WEIGHT]  # type: ignore[no-any-return]


@jit_inline
def _apply_softmax(labels: LabelArray, scores: Float32Array, n_classes: int) -> None:
    softmax(scores[:n_classes])


@jit_inline
def _apply_identity(labels: LabelArray, scores: Float32Array, n_classes: int) -> None:
    scores[TOTAL_WEIGHT] = 1


apply_link = select_by_task(_apply_softmax, _apply_identity)  # From padded scores to a prediction.
get_class = select_by_task(_get_own_class, _get_target_class)
add_label = select_by_task(_add_class, _add_target)
get_total_weight = select_by_task(_sum_class_weights, _get_weight_moment)


@jit_inline
def normalize_sums(labels: LabelArray, sums: Float32Array) -> None:
    """Convert `sums` to a prediction. Only the type of `labels` is used."""
    scale_vector(sums, 1 / get_total_weight(labels, sums))


@kernel
def normalize_votes(labels: LabelArray, sums: Float32Array) -> None:
    """Apply `normalize_sums` to each nonzero row."""
    for row in range(len(sums)):
        if get_total_weight(labels, sums[row]) > 0:
            normalize_sums(labels, sums[row])
