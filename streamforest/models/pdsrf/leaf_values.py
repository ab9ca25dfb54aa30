"""Sparse class distributions of leaves, as linked lists.

Only identical rows share a mixed leaf, so nearly every list has one entry, for any class count.
A leaf's list starts in the slot with the leaf's index and continues in slots after the last node.

In regression a leaf has one entry. Its `probability` is the mean target, and its `label` is
`UNSPLITTABLE` or 0.
"""

import numpy as np

from streamforest.models.base import Samples
from streamforest.models.numerics.arrays import (
    Float32Array,
    Int32Array,
    NodeIndex,
    Real,
    StructuredArray,
)
from streamforest.models.numerics.jit import jit_inline
from streamforest.models.state import check_range, check_state, stored
from streamforest.models.task import (
    MAX_SCALED_TARGET,
    MIN_REGRESSION_SPLIT,
    Label,
    LabelArray,
    Task,
    add_label,
    select_by_task,
)

LEAF_VALUE = np.dtype(
    [
        ("label", np.uint32),
        ("probability", np.float32),
        ("mean_weight", np.float32),  # The leaf's mean sample weight, which scales its vote.
        ("next", np.uint32),
    ]
)
stored("label", "next", "probability", "mean_weight")(LEAF_VALUE)
END_OF_LIST = 0
UNSPLITTABLE = 1
MIN_PURE_PROBABILITY = 0.9999


@jit_inline
def _fill_class_leaf(
    window: Samples, rows: Int32Array, values: StructuredArray, leaf: int, free_slot: int
) -> int:
    """Write a leaf's list into zeroed slots from `rows`, sorted by label. Returns `free_slot`."""
    total_weight = np.float32(0)
    for row in rows:
        total_weight += window.weights[row]
    values[leaf].mean_weight = total_weight / len(rows)
    entry, label, weight = values[leaf], window.labels[rows[0]], np.float32(0)
    for row in rows:
        if window.labels[row] != label:
            entry.label, entry.probability, entry.next = label, weight / total_weight, free_slot
            entry, label, weight = values[free_slot], window.labels[row], np.float32(0)
            free_slot += 1
        weight += window.weights[row]
    entry.label, entry.probability = label, weight / total_weight
    return free_slot


@jit_inline
def _fill_target_leaf(
    window: Samples, rows: Int32Array, values: StructuredArray, leaf: int, free_slot: int
) -> int:
    weighted_sum = total_weight = 0.0
    for row in rows:
        weighted_sum += np.float64(window.weights[row]) * window.labels[row]
        total_weight += window.weights[row]
    entry, is_pure = values[leaf], window.labels[rows[0]] == window.labels[rows[-1]]
    entry.probability, entry.mean_weight = weighted_sum / total_weight, total_weight / len(rows)
    entry.label = UNSPLITTABLE * (len(rows) >= MIN_REGRESSION_SPLIT and not is_pure)
    return free_slot


@jit_inline
def _get_probability(label: Label, values: StructuredArray, leaf: NodeIndex) -> np.float32:
    entry = values[np.uint32(leaf)]
    while entry.next != END_OF_LIST and entry.label != label:
        entry = values[entry.next]
    return np.float32(entry.probability * (entry.label == label))


@jit_inline
def _score_mean(target: Label, values: StructuredArray, leaf: NodeIndex) -> np.float32:
    """1 minus the absolute error, so that 1 minus the score is the error in both tasks."""
    return np.float32(1 - abs(values[np.uint32(leaf)].probability - target))


@jit_inline
def _add_class_vote(
    labels: LabelArray, votes: Float32Array, values: StructuredArray, leaf: NodeIndex, weight: Real
) -> None:
    entry = values[np.uint32(leaf)]
    weight *= entry.mean_weight
    votes[entry.label] += entry.probability * weight
    while entry.next != END_OF_LIST:
        entry = values[entry.next]
        votes[entry.label] += entry.probability * weight


@jit_inline
def _add_mean_vote(
    labels: LabelArray, votes: Float32Array, values: StructuredArray, leaf: NodeIndex, weight: Real
) -> None:
    entry = values[np.uint32(leaf)]
    add_label(entry.probability, weight * entry.mean_weight, votes)


@jit_inline
def _has_several_classes(labels: LabelArray, values: StructuredArray, leaf: NodeIndex) -> bool:
    entry = values[np.uint32(leaf)]
    while entry.next != END_OF_LIST and entry.probability < MIN_PURE_PROBABILITY:
        entry = values[entry.next]
    return bool(entry.probability < MIN_PURE_PROBABILITY)


@jit_inline
def _is_unsplittable(labels: LabelArray, values: StructuredArray, leaf: NodeIndex) -> bool:
    return bool(values[np.uint32(leaf)].label == UNSPLITTABLE)


@jit_inline
def _keep_errors(labels: LabelArray, errors: Float32Array) -> None:
    """The errors of a classifier's trees are already in [0, 1]."""


@jit_inline
def _scale_errors(labels: LabelArray, errors: Float32Array) -> None:
    """Map absolute errors to [0, 1], where 0.5 stands for their mean."""
    mean = np.float32(1e-30)
    for tree in range(len(errors)):
        errors[tree] = abs(errors[tree])  # Rounding can make one negative.
        mean += errors[tree] / len(errors)
    for tree in range(len(errors)):
        errors[tree] /= errors[tree] + mean


fill_leaf = select_by_task(_fill_class_leaf, _fill_target_leaf)
score_leaf = select_by_task(_get_probability, _score_mean)
add_vote = select_by_task(_add_class_vote, _add_mean_vote)
is_mixed = select_by_task(_has_several_classes, _is_unsplittable)
normalize_errors = select_by_task(_keep_errors, _scale_errors)


def check_leaf_values(
    values: StructuredArray, leaves: StructuredArray, n_classes: int, task: Task
) -> None:
    """Check that every list of one tree terminates and that every leaf has a positive vote."""
    if task == "regression":
        check_range("leaf mean", values["probability"], MAX_SCALED_TARGET, -MAX_SCALED_TARGET)
        check_range("leaf mean_weight", values["mean_weight"][leaves], np.inf, start=1e-30)
        return
    slots = np.flatnonzero(values["next"] != END_OF_LIST)
    check_range("next slot", values["next"][slots], len(values), start=slots + 1)
    for field, stop in (("label", n_classes), ("probability", 2), ("mean_weight", np.inf)):
        check_range(f"leaf {field}", values[field], stop)
    votes = values["mean_weight"][leaves] * values["probability"][leaves]
    check_state((votes > 0).all(), "mean_weight * probability > 0 in every leaf")
