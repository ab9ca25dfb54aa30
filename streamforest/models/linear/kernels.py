"""Softmax or linear regression by assumed density filtering, with a diagonal Gaussian posterior.

A weight's variance is its learning rate, so a rare token or id learns from its first rows. Features
form groups, such as the words of one column. Each group's prior scale follows the gradient of the
prequential loss (automatic relevance determination), which silences a group that only adds noise.
"""

import math
from typing import NamedTuple

import numpy as np

from streamforest.models.linear.likelihoods import FilterStep, compute_step
from streamforest.models.linear.table import (
    CERTAINTY,
    MAX_COUNT,
    MEAN,
    NO_SLOT,
    WeightTable,
    find_slot,
    get_fingerprint,
    insert_slot,
)
from streamforest.models.numerics.arrays import Float32Array, Int32Array, StructuredArray
from streamforest.models.numerics.jit import jit_inline, kernel
from streamforest.models.numerics.sparse import SparseRows
from streamforest.models.state import stored
from streamforest.models.task import LabelArray, apply_link

GROUP_SHIFT = 32  # A key is its group's index, followed by this many bits of hash.

PROCESS_NOISE = 1e-4  # A variance stays above its square root, so learning never stops.
MAX_GAIN = np.float32(100)  # Keeps a certainty from 0 to 1.

SCALE_INTERVAL = 100  # Rows between two updates of the groups' scales.
SCALE_RATE, SCALE_DECAY = 0.3, 0.995
MAX_LOG_SCALE = 2.5

GROUP = np.dtype([(name, np.float32) for name in ("scale", "gradient", "squared_gradient")])
stored("scale", "gradient", "squared_gradient")(GROUP)


class Scores(NamedTuple):
    """One row's logit by class, and the slot of each of its entries."""

    logits: Float32Array
    slots: Int32Array


class Progress(NamedTuple):
    n_rows_seen: int
    surprise: float
    n_inserted: int


@kernel
def allocate_scores(rows: SparseRows, n_classes: int) -> Scores:
    max_length = 0
    for row in range(len(rows.offsets) - 1):
        max_length = max(max_length, rows.offsets[row + 1] - rows.offsets[row])
    return Scores(np.empty(n_classes, np.float32), np.empty(max_length, np.int32))


@jit_inline
def _get_value(groups: StructuredArray, rows: SparseRows, entry: int) -> np.float32:
    group = np.uint64(rows.keys[entry] >> GROUP_SHIFT)
    return np.float32(rows.values[entry] * groups[group].scale if group < len(groups) else 0)


@jit_inline
def compute_scores(
    table: WeightTable,
    groups: StructuredArray,
    rows: SparseRows,
    start: int,
    stop: int,
    scores: Scores,
) -> None:
    """Fill in the logits of the entries from `start` to `stop`, and find their slots."""
    logits, slots = scores
    for entry in range(start, stop):  # A loop of its own, so that the cache misses overlap.
        slots[entry - start] = find_slot(table.slots, get_fingerprint(rows.keys[entry]))
    for label in range(len(logits)):
        logits[label] = 0
    for entry in range(start, stop):
        slot = slots[entry - start]
        if slot != NO_SLOT:
            value, means = _get_value(groups, rows, entry), table.weights[np.uint32(slot), MEAN]
            for label in range(len(logits)):
                logits[label] += means[label] * value


@jit_inline
def _compute_variances(
    table: WeightTable,
    groups: StructuredArray,
    rows: SparseRows,
    start: int,
    slots: Int32Array,
    variances: Float32Array,
) -> None:
    """Fill in the posterior variance of each logit."""
    for label in range(len(variances)):
        variances[label] = 0
    unseen_variance = np.float32(0)
    for position, slot in enumerate(slots):
        squared = _get_value(groups, rows, start + position) ** 2
        if slot == NO_SLOT:
            unseen_variance += squared
        else:
            certainties = table.weights[np.uint32(slot), CERTAINTY]
            for label in range(len(variances)):
                variances[label] += (np.float32(1) - certainties[label]) * squared
    for label in range(len(variances)):
        variances[label] += unseen_variance


@kernel
def predict_proba(
    labels: LabelArray,
    table: WeightTable,
    groups: StructuredArray,
    rows: SparseRows,
    n_classes: int,
    out: Float32Array,
) -> None:
    """Only the type of `labels` is used."""
    scores = allocate_scores(rows, n_classes)
    for row in range(len(out)):
        compute_scores(table, groups, rows, rows.offsets[row], rows.offsets[row + 1], scores)
        for label in range(n_classes):
            out[row, label] = scores.logits[label]
        apply_link(labels, out[row], n_classes)


@jit_inline
def _update_scales(groups: StructuredArray) -> None:
    """An RMSProp step on the logarithm of each scale."""
    for group in groups:
        if group.gradient:
            group.squared_gradient = SCALE_DECAY * group.squared_gradient + group.gradient**2
            step = SCALE_RATE * group.gradient / math.sqrt(group.squared_gradient + 1)
            log_scale = min(max(math.log(group.scale) + step, -MAX_LOG_SCALE), MAX_LOG_SCALE)
            group.scale, group.gradient = math.exp(log_scale), 0


@kernel
def learn_rows(
    table: WeightTable,
    groups: StructuredArray,
    rows: SparseRows,
    labels: LabelArray,
    sample_weights: Float32Array,
    n_classes: int,
    progress: Progress,
) -> Progress:
    """`sample_weights` have a mean of about 1. `groups` covers every key in `rows`."""
    n_rows_seen, surprise, n_inserted = progress
    scores = allocate_scores(rows, n_classes)
    buffer = np.empty((3, n_classes), np.float32)
    errors, steps, gains = step = FilterStep(buffer[0], buffer[1], buffer[2])
    for row, true_label in enumerate(labels):
        start, stop = rows.offsets[row], rows.offsets[row + 1]
        compute_scores(table, groups, rows, start, stop, scores)
        _compute_variances(table, groups, rows, start, scores.slots[: stop - start], gains)
        weight = sample_weights[row]
        surprise, retention = compute_step(true_label, weight, scores.logits, surprise, step)
        for entry in range(start, stop):
            fingerprint, slot = get_fingerprint(rows.keys[entry]), scores.slots[entry - start]
            if slot == NO_SLOT or table.slots[slot].fingerprint != fingerprint:
                slot = find_slot(table.slots, fingerprint)  # An earlier entry changed the bucket.
            if slot == NO_SLOT:
                slot, n_inserted = insert_slot(table, fingerprint), n_inserted + 1
            else:
                table.slots[slot].count = min(table.slots[slot].count + 1, MAX_COUNT)
            value, weights = _get_value(groups, rows, entry), table.weights[np.uint32(slot)]
            gradient = np.float32(0)
            for label in range(n_classes):
                mean, certainty = weights[MEAN, label] * retention, weights[CERTAINTY, label]
                certainty *= retention
                variance, gain = (
                    np.float32(1) - certainty,
                    min(gains[label] * value * value, MAX_GAIN),
                )
                gradient += errors[label] * mean
                weights[MEAN, label] = mean + variance * value * steps[label]
                change = variance * variance - np.float32(PROCESS_NOISE) * certainty
                weights[CERTAINTY, label] = certainty + gain * change / (
                    np.float32(1) + gain * variance
                )
            groups[rows.keys[entry] >> GROUP_SHIFT].gradient += gradient * value
        n_rows_seen += 1
        if n_rows_seen % SCALE_INTERVAL == 0:
            _update_scales(groups)
    return Progress(n_rows_seen, surprise, n_inserted)
