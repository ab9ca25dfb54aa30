"""A set-associative hash table of weights, which evicts rare features when it is full.

Features are not hashed onto shared weights, so an unseen one has no effect, and the table is only
as large as the features seen so far require.
"""

from typing import NamedTuple, Self

import numpy as np

from streamforest.models.numerics.arrays import Float32Array, StructuredArray, aligned_zeros
from streamforest.models.numerics.jit import jit_inline, kernel
from streamforest.models.state import stored

BUCKET_SIZE = 8  # Its slots fill one cache line.
NO_SLOT = -1
MAX_COUNT = 255

SLOT = np.dtype([("fingerprint", np.uint32), ("count", np.uint32)])  # A free slot has count 0.
stored("fingerprint", "count")(SLOT)

# The posterior of a weight, whose prior is the standard normal: its mean, and 1 minus its variance.
MEAN, CERTAINTY = range(2)


@stored("slots", "weights")
class WeightTable(NamedTuple):
    slots: StructuredArray
    weights: Float32Array  # [slot, MEAN or CERTAINTY, output]

    @classmethod
    def create_empty(cls, n_buckets: int, n_outputs: int) -> Self:
        n_slots = n_buckets * BUCKET_SIZE
        return cls(aligned_zeros((n_slots,), SLOT), aligned_zeros((n_slots, 2, n_outputs)))


def get_bucket_bytes(n_outputs: int) -> int:
    return BUCKET_SIZE * (SLOT.itemsize + 8 * n_outputs)


@jit_inline
def get_fingerprint(key: int) -> np.uint32:
    return np.uint32(np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32))


@jit_inline
def _find_bucket(slots: StructuredArray, fingerprint: np.uint32) -> int:
    """Return the bucket's first slot."""
    bucket = np.uint64(fingerprint) * np.uint64(len(slots) // BUCKET_SIZE) >> np.uint64(32)
    return int(np.int64(bucket)) * BUCKET_SIZE


@jit_inline
def find_slot(slots: StructuredArray, fingerprint: np.uint32) -> int:
    start = _find_bucket(slots, fingerprint)
    for index in range(start, start + BUCKET_SIZE):
        slot = slots[np.uint64(index)]
        if slot.fingerprint == fingerprint and slot.count:
            return index
    return NO_SLOT


@jit_inline
def _find_rarest_slot(slots: StructuredArray, start: int) -> int:
    rarest = start
    for index in range(start + 1, start + BUCKET_SIZE):
        rarest = index if slots[index].count < slots[rarest].count else rarest
    return rarest


@jit_inline
def insert_slot(table: WeightTable, fingerprint: np.uint32) -> int:
    """Return a slot with the prior. An eviction ages the bucket, so no feature stays forever."""
    start = _find_bucket(table.slots, fingerprint)
    index = _find_rarest_slot(table.slots, start)
    if table.slots[index].count:
        aged = table.slots[start + fingerprint % BUCKET_SIZE]
        aged.count = max(1, aged.count - 1)
        for output in range(table.weights.shape[2]):
            table.weights[index, MEAN, output] = table.weights[index, CERTAINTY, output] = 0
    table.slots[index].fingerprint, table.slots[index].count = fingerprint, 1
    return index


@kernel
def copy_features(source: WeightTable, target: WeightTable) -> None:
    """`target` has at least as many outputs. If it has fewer slots, frequent features get them."""
    for old_index, slot in enumerate(source.slots):
        index = _find_rarest_slot(target.slots, _find_bucket(target.slots, slot.fingerprint))
        if slot.count > target.slots[index].count:
            target.slots[index].fingerprint, target.slots[index].count = (
                slot.fingerprint,
                slot.count,
            )
            for moment in (MEAN, CERTAINTY):
                for output in range(source.weights.shape[2]):
                    target.weights[index, moment, output] = source.weights[
                        old_index, moment, output
                    ]
