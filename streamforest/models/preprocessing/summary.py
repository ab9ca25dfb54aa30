"""Dense summaries of tokens, for the learners that cannot use sparse features.

A column's summary holds the logits that a linear model gives to its words and word pairs. Like a
target encoding, it is computed before the row is learned, so it never contains the row's label.
"""

import numpy as np

from streamforest.models.base import clip_weights
from streamforest.models.batches import EncodedBatch, EncodedRows
from streamforest.models.linear.kernels import allocate_scores, compute_scores
from streamforest.models.linear.model import SparseLinearModel
from streamforest.models.linear.table import WeightTable
from streamforest.models.numerics.arrays import Float32Array, Float64Array, StructuredArray
from streamforest.models.numerics.jit import kernel
from streamforest.models.numerics.linalg import softmax
from streamforest.models.numerics.sparse import SparseRows
from streamforest.models.preprocessing.categorical import embed_label
from streamforest.models.preprocessing.keys import (
    BIAS,
    CHARACTER_GRAM,
    get_feature_type,
    get_input_index,
    make_key,
)
from streamforest.models.state import Serializable, stored
from streamforest.models.task import LabelArray, Task, get_classes
from streamforest.utils.summary_width import SUMMARY_WIDTH

FIT_BLOCKS = 64


@kernel
def _select_tokens(tokens: SparseRows) -> SparseRows:
    """Drop the character grams, which are most of the cost. Start each row with a bias."""
    offsets, capacity = np.zeros_like(tokens.offsets), len(tokens.keys) + len(tokens.offsets)
    keys, values, stop = np.empty(capacity, np.int64), np.empty(capacity, np.float32), 0
    for row in range(len(offsets) - 1):
        keys[stop], values[stop], stop = make_key(0, BIAS, np.uint64(0)), 1, stop + 1
        for entry in range(tokens.offsets[row], tokens.offsets[row + 1]):
            if get_feature_type(tokens.keys[entry]) != CHARACTER_GRAM:
                keys[stop], values[stop], stop = tokens.keys[entry], tokens.values[entry], stop + 1
        offsets[row + 1] = stop
    return SparseRows(offsets, keys[:stop], values[:stop])


@kernel
def _write_summaries(
    table: WeightTable,
    groups: StructuredArray,
    rows: SparseRows,
    n_classes: int,
    width: int,
    dense: Float64Array,
) -> None:
    scores = allocate_scores(rows, n_classes)
    for row in range(len(dense)):
        stop = rows.offsets[row] + 1  # After the bias.
        while stop < rows.offsets[row + 1]:
            start, input_index = stop, get_input_index(rows.keys[stop])
            while stop < rows.offsets[row + 1] and get_input_index(rows.keys[stop]) == input_index:
                stop += 1
            compute_scores(table, groups, rows, start, stop, scores)
            summary = dense[row, input_index : input_index + width]
            if n_classes <= width:  # The logits sum to about 0, so two need one axis.
                for axis in range(min(len(summary), 1 if n_classes == 2 else n_classes)):
                    summary[axis] = scores.logits[axis]
                continue
            softmax(scores.logits)
            for axis in range(len(summary)):
                summary[axis] = 0
                for label, probability in enumerate(scores.logits):
                    summary[axis] += (probability - 1 / n_classes) * embed_label(label, axis)


@stored("model")
class TokenSummarizer(Serializable):
    def __init__(self, budget: int, task: Task = "classification") -> None:
        self.budget = budget
        self.min_classes = 1 if task == "regression" else 2
        self.model = SparseLinearModel()

    def summarize_rows(self, rows: EncodedRows) -> EncodedRows:
        """Return `rows` with their summary features, which the encoder leaves at 0, filled in."""
        if rows.tokens is None or self.model.n_classes < self.min_classes:
            return rows
        model, dense = self.model, np.array(rows.dense, np.float64, order="C")
        tokens = _select_tokens(rows.tokens)
        _write_summaries(model.table, model.groups, tokens, model.n_classes, SUMMARY_WIDTH, dense)
        return EncodedRows(dense, rows.tokens)

    def learn_labels(self, rows: EncodedRows, labels: LabelArray, weights: Float32Array) -> None:
        """`weights` are relative to the mean weight. Summarize `rows` first."""
        if rows.tokens is not None:
            tokens = _select_tokens(rows.tokens)
            n_classes = max(self.model.n_classes, int(get_classes(labels).max()) + 1)
            self.model.learn(tokens, labels, weights, n_classes, self.budget)

    def fit_summaries(self, batch: EncodedBatch) -> EncodedRows:
        """Learn a shuffled, encoded batch. Return its rows, summarized before they were learned."""
        if batch.rows.tokens is None:
            return batch.rows
        dense, size = np.empty(batch.rows.dense.shape), max(1, len(batch) // FIT_BLOCKS)
        mean_weight = clip_weights(batch.weights).mean()
        for index, block in enumerate(batch.iter_blocks(size)):
            dense[index * size :][:size] = self.summarize_rows(block.rows).dense
            self.learn_labels(block.rows, block.labels, clip_weights(block.weights) / mean_weight)
        return EncodedRows(dense, batch.rows.tokens)
