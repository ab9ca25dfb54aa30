"""Decides which new columns a trained model adds, so that columns seen once cost nothing."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice

from streamforest.data.column_names import normalize_name
from streamforest.data.scalar_parsers import hash_category

MIN_ROWS = 3  # with a value, before a column is added
MIN_ROWS_IN_BULK = 10  # instead, if more than `MAX_IMMEDIATE_COLUMNS` would be added together
MAX_IMMEDIATE_COLUMNS = 32  # added before `MIN_ROWS`, in a model's lifetime
MAX_IMMEDIATE_COLUMNS_PER_BATCH = 8
MAX_CANDIDATES = 2048


@dataclass(frozen=True)
class ColumnCandidates:
    """Row counts of the columns not added yet, by hash of the name, most recently seen first."""

    row_counts: Mapping[int, int] = field(default_factory=dict)
    immediate_count: int = 0

    def admit_columns(self, row_counts: Mapping[str, int]) -> tuple[list[str], ColumnCandidates]:
        """Return the names to add, given the rows in which each new column has a value."""
        keys = {name: int(hash_category(normalize_name(name))) for name in row_counts}
        totals = {name: self.row_counts.get(keys[name], 0) + n for name, n in row_counts.items()}
        admitted = [name for name, total in totals.items() if total >= MIN_ROWS]
        if len(admitted) > MAX_IMMEDIATE_COLUMNS:
            admitted = [name for name in admitted if totals[name] >= MIN_ROWS_IN_BULK]
        immediate_count, rare_count = self.immediate_count, len(totals) - len(admitted)
        if rare_count <= min(
            MAX_IMMEDIATE_COLUMNS_PER_BATCH, MAX_IMMEDIATE_COLUMNS - immediate_count
        ):
            admitted, immediate_count = list(totals), immediate_count + rare_count
        # Sorted, so that eviction prefers rare columns and does not depend on the column order.
        ranked = sorted(totals.keys() - admitted, key=lambda name: (-totals[name], keys[name]))
        counts = {keys[name]: totals[name] for name in ranked if row_counts[name]}
        seen = {keys[name] for name in admitted} | counts.keys()
        counts |= {key: count for key, count in self.row_counts.items() if key not in seen}
        retained = dict(islice(counts.items(), MAX_CANDIDATES))
        return admitted, ColumnCandidates(retained, immediate_count)
