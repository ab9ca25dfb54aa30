"""Encoding of categorical inputs, with bounded width and no order among the categories.

An input's first `MAX_ONE_HOT` categories are one-hot encoded. An input with more also gets a target
encoding (a moving average of the category's labels) and hash bits, which distinguish categories
with similar target encodings. Both are 0 for an unseen category.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamforest.models.numerics.arrays import (
    Float32Array,
    Float64Array,
    IndexArray,
    Int32Array,
    StructuredArray,
    aligned_zeros,
    resize_array,
)
from streamforest.models.numerics.jit import jit_inline, kernel
from streamforest.models.numerics.rng import mix_bits
from streamforest.models.preprocessing.scaling import MAX_OUTPUT, NO_INDEX
from streamforest.models.state import Serializable, check_absent, check_range, check_shape, stored
from streamforest.models.task import Label, LabelArray, TargetRescaling, select_by_task

MAX_ONE_HOT = 16
TARGET_WIDTH = HASH_WIDTH = 8
HIGH_CARDINALITY_WIDTH = TARGET_WIDTH + HASH_WIDTH
TARGET_MEAN_ROWS = 100  # The span of a target encoding's moving average, in rows of its category.
MAX_PROBES = 8

# `target_offset` is the output index of the target encoding and its hash bits, or `NO_INDEX`.
COLUMN = np.dtype([(field, np.int32) for field in ("input_index", "n_one_hot", "target_offset")])
stored("input_index", "n_one_hot", "target_offset")(COLUMN)
COLUMN_BYTES = COLUMN.itemsize + MAX_ONE_HOT * (8 + 4)  # One row of each `OneHotTable` array.


@stored("columns", "categories", "output_indices")
class OneHotTable(NamedTuple):
    columns: StructuredArray  # One `COLUMN` per categorical input.
    categories: Float64Array  # [column, MAX_ONE_HOT]
    output_indices: Int32Array  # [column, MAX_ONE_HOT]


@stored("keys", "counts", "means")
class TargetEncodingTable(NamedTuple):
    """A hash table keyed by input and category. When it is full, rare categories are evicted."""

    keys: NDArray[np.uint64]
    counts: Int32Array
    means: Float32Array

    @classmethod
    def create_empty(cls, size: int) -> TargetEncodingTable:
        means = aligned_zeros((size, TARGET_WIDTH))
        return cls(np.zeros(size, np.uint64), np.zeros(size, np.int32), means)


@jit_inline
def _hash_category(input_index: int, category: float) -> np.uint64:
    return mix_bits(mix_bits(np.uint64(input_index + 1)) + np.uint64(np.int64(category)))


@jit_inline
def _find_slot(table: TargetEncodingTable, key: np.uint64) -> int:
    """Return the slot that holds `key`, or else the probed slot with the lowest count."""
    start = int(np.int64(key % np.uint64(len(table.keys) - MAX_PROBES)))
    rarest = start
    for slot in range(start, start + MAX_PROBES):
        if table.keys[slot] == key:
            return slot
        if table.counts[slot] < table.counts[rarest]:
            rarest = slot
    return rarest


@jit_inline
def _embed_class(label: Label, axis: int) -> float:
    """One-hot for the first `TARGET_WIDTH` classes; random signs on every axis for the others."""
    if label < TARGET_WIDTH:
        return 1.0 if label == axis else 0.0
    return 0.5 if _hash_category(axis, label) & np.uint64(1) else -0.5


@jit_inline
def _embed_target(target: Label, axis: int) -> float:
    return 0.0 if axis else float(min(max(target, -MAX_OUTPUT), MAX_OUTPUT))


embed_label = select_by_task(_embed_class, _embed_target)


@jit_inline
def _find_one_hot_output(one_hot: OneHotTable, column_index: int, category: float) -> int:
    for index in range(one_hot.columns[column_index].n_one_hot):
        if one_hot.categories[column_index, index] == category:
            return int(one_hot.output_indices[column_index, index])
    return NO_INDEX


@kernel
def _add_outputs(
    one_hot: OneHotTable, rows: Float64Array, n_features_out: int, max_outputs: int
) -> int:
    for index, column in enumerate(one_hot.columns):
        for category in rows[:, column.input_index]:
            if column.target_offset != NO_INDEX:
                break
            if math.isnan(category) or _find_one_hot_output(one_hot, index, category) != NO_INDEX:
                continue
            is_one_hot = column.n_one_hot < MAX_ONE_HOT
            if n_features_out + (1 if is_one_hot else HIGH_CARDINALITY_WIDTH) > max_outputs:
                break
            if is_one_hot:
                one_hot.categories[index, column.n_one_hot] = category
                one_hot.output_indices[index, column.n_one_hot] = n_features_out
                column.n_one_hot += 1
                n_features_out += 1
            else:
                column.target_offset = n_features_out
                n_features_out += HIGH_CARDINALITY_WIDTH
    return n_features_out


@kernel
def _encode_rows(
    one_hot: OneHotTable, table: TargetEncodingTable, rows: Float64Array, features: Float32Array
) -> bool:
    is_complete = True
    for row in range(len(features)):
        outputs = features[row]
        for index, column in enumerate(one_hot.columns):
            category = rows[row, column.input_index]
            if math.isnan(category):
                continue
            output_index = _find_one_hot_output(one_hot, index, category)
            if output_index != NO_INDEX:
                outputs[output_index] = 1
            if column.target_offset == NO_INDEX:
                is_complete &= output_index != NO_INDEX
                continue
            key = _hash_category(column.input_index, category)
            slot = _find_slot(table, key)
            if table.keys[slot] == key:
                for axis in range(TARGET_WIDTH):
                    outputs[column.target_offset + axis] = table.means[slot, axis]
                hash_bits = outputs[column.target_offset + TARGET_WIDTH :]
                for bit in range(HASH_WIDTH):
                    hash_bits[bit] = 0.25 if key >> np.uint64(32 + bit) & np.uint64(1) else -0.25
    return is_complete


@kernel
def _has_unseen(columns: StructuredArray, table: TargetEncodingTable, row: Float64Array) -> bool:
    for column in columns:
        if column.target_offset != NO_INDEX and not math.isnan(row[column.input_index]):
            key = _hash_category(column.input_index, row[column.input_index])
            if table.keys[_find_slot(table, key)] != key:
                return True
    return False


@kernel
def _update_means(
    columns: StructuredArray, table: TargetEncodingTable, rows: Float64Array, labels: LabelArray
) -> int:
    n_inserted = 0
    for row, label in enumerate(labels):
        for column in columns:
            category = rows[row, column.input_index]
            if column.target_offset == NO_INDEX or math.isnan(category):
                continue
            key = _hash_category(column.input_index, category)
            slot = _find_slot(table, key)
            if table.keys[slot] != key:
                table.keys[slot], table.counts[slot], table.means[slot] = key, 0, 0
                n_inserted += 1
            table.counts[slot] = min(table.counts[slot] + 1, TARGET_MEAN_ROWS)
            mean = table.means[slot]
            for axis in range(TARGET_WIDTH):
                mean[axis] += (embed_label(label, axis) - mean[axis]) / (table.counts[slot] + 1)
    return n_inserted


@kernel
def _rehash_table(old: TargetEncodingTable, new: TargetEncodingTable) -> None:
    for old_slot, key in enumerate(old.keys):
        if old.counts[old_slot]:
            slot = _find_slot(new, key)
            new.keys[slot], new.counts[slot] = key, old.counts[old_slot]
            for axis in range(TARGET_WIDTH):
                new.means[slot, axis] = old.means[old_slot, axis]


@stored("one_hot", "targets", "max_slots", "n_inserted")
class CategoricalEncoder(Serializable):
    def __init__(self, budget: int) -> None:
        categories = np.zeros((0, MAX_ONE_HOT))
        self.one_hot = OneHotTable(np.zeros(0, COLUMN), categories, categories.astype(np.int32))
        self.targets = TargetEncodingTable.create_empty(2 * MAX_PROBES)
        self.max_slots = budget // (12 + 4 * TARGET_WIDTH)
        self.n_inserted = 0

    def __len__(self) -> int:
        return len(self.one_hot.columns)

    def add_inputs(self, input_indices: IndexArray) -> None:
        n_known, n_columns = len(self), len(self) + len(input_indices)
        arrays = (resize_array(array, n_columns, *array.shape[1:]) for array in self.one_hot)
        self.one_hot = OneHotTable(*arrays)
        self.one_hot.columns["input_index"][n_known:] = input_indices
        self.one_hot.columns["target_offset"][n_known:] = NO_INDEX

    def add_outputs(self, rows: Float64Array, n_features_out: int, max_outputs: int) -> int:
        """Assign output indices from `n_features_out` to new categories. Return the new count."""
        return _add_outputs(self.one_hot, rows, n_features_out, max_outputs)

    def encode_rows(self, rows: Float64Array, features: Float32Array) -> bool:
        """Write the encodings to `features`. Return False if a category needs `add_outputs`."""
        return _encode_rows(self.one_hot, self.targets, rows, features)

    def has_unseen_category(self, row: Float64Array) -> bool:
        """Whether a target-encoded category is new: all encode alike until `learn_labels`."""
        return self.n_inserted > 0 and _has_unseen(self.one_hot.columns, self.targets, row)

    def learn_labels(self, rows: Float64Array, labels: LabelArray) -> None:
        n_target_encoded = int(np.count_nonzero(self.one_hot.columns["target_offset"] != NO_INDEX))
        min_slots = 2 * (self.n_inserted + len(rows) * n_target_encoded)
        if len(self.targets.keys) < min(min_slots, self.max_slots):
            larger = TargetEncodingTable.create_empty(min(2 * min_slots, self.max_slots))
            _rehash_table(self.targets, larger)
            self.targets = larger
        self.n_inserted += _update_means(self.one_hot.columns, self.targets, rows, labels)

    def apply_target_rescaling(self, rescale: TargetRescaling) -> None:
        means = self.targets.means[:, 0]
        means[:] = rescale.convert_targets(means).clip(-MAX_OUTPUT, MAX_OUTPUT)

    def get_output_mapping(self) -> tuple[Int32Array, Int32Array]:
        """Return the assigned output indices, and the input index of each."""
        columns, _, one_hot_outputs = self.one_hot
        column, category = np.nonzero(np.arange(MAX_ONE_HOT) < columns["n_one_hot"][:, None])
        encoded = columns[columns["target_offset"] != NO_INDEX]
        target_outputs = encoded["target_offset"][:, None] + np.arange(HIGH_CARDINALITY_WIDTH)
        target_inputs = encoded["input_index"].repeat(HIGH_CARDINALITY_WIDTH)
        outputs = np.concatenate([one_hot_outputs[column, category], target_outputs.ravel()])
        return outputs, np.concatenate([columns["input_index"][column], target_inputs])

    def validate_state(self) -> None:
        (columns, categories, output_indices), (keys, counts, means) = self.one_hot, self.targets
        check_shape("categories", categories, (len(columns), MAX_ONE_HOT))
        check_shape("output_indices", output_indices, (len(columns), MAX_ONE_HOT))
        check_range("n_one_hot", columns["n_one_hot"], MAX_ONE_HOT + 1)
        check_range("length of keys", len(keys), np.inf, MAX_PROBES + 1)
        check_shape("counts", counts, (len(keys),))
        check_shape("means", means, (len(keys), TARGET_WIDTH))
        check_range("counts", counts, TARGET_MEAN_ROWS + 1)
        check_absent(f"means beyond {MAX_OUTPUT:g}", ~(np.abs(means) <= MAX_OUTPUT))
