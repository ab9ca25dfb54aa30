"""Reservoir sampling that preserves row order and row indices."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamforest.data import Table
from streamforest.data.concat import concat_tables

BLOCK_SIZE = 2000


class ReservoirSample(NamedTuple):
    table: Table
    row_indices: NDArray[np.intp]  # zero-based, among all rows read
    random_keys: NDArray[np.float64]  # the rows with the smallest keys are kept

    def filter_rows(self, mask: NDArray[np.bool_]) -> ReservoirSample:
        if mask.all():
            return self
        table = self.table.filter(mask)
        return ReservoirSample(table, self.row_indices[mask], self.random_keys[mask])


def sample_rows(
    blocks: Iterable[Table], max_rows: int, max_cells: float, seed: int = 0
) -> ReservoirSample:
    """Sample uniformly up to both limits. Peak memory is twice the sample plus one block."""
    rng, parts, columns = np.random.default_rng(seed), list[ReservoirSample](), set[str]()
    n_read = n_buffered = 0
    max_key = 1.0
    for block in blocks:
        columns.update(block.columns)
        size = int(min(max_rows, max_cells / len(columns)))
        part = ReservoirSample(block, n_read + np.arange(len(block)), rng.random(len(block)))
        parts.append(part.filter_rows(part.random_keys < max_key))
        n_read, n_buffered = n_read + len(block), n_buffered + len(parts[-1].table)
        if n_buffered >= 2 * size:
            parts, n_buffered = [_merge_samples(parts, size)], size
            max_key = parts[0].random_keys.max()
    return _merge_samples(parts, size)


def _merge_samples(parts: list[ReservoirSample], size: int) -> ReservoirSample:
    tables, indices, keys = zip(*parts, strict=True)
    merged = ReservoirSample(concat_tables(list(tables)), *map(np.concatenate, (indices, keys)))
    return merged.filter_rows(merged.random_keys.argsort().argsort() < size)
