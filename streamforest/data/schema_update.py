"""Computes the schema that results from learning a batch."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamforest.data.column_admission import ColumnCandidates
from streamforest.data.column_encoding import EncodingPlan
from streamforest.data.column_types import MATRIX_TYPE
from streamforest.data.limits import MAX_TRACKED_CATEGORIES_PER_MODEL
from streamforest.data.schema import Column, Schema
from streamforest.data.series import build_series
from streamforest.data.table import NamedArray, Rows, Table, count_values
from streamforest.data.type_inference import update_column, with_value_type

# Rows without a value that are assumed to precede a column which joins a trained model.
_PRIOR_ROW_COUNT = 50


class SchemaUpdate(NamedTuple):
    schema: Schema
    candidates: ColumnCandidates
    deferred_names: Sequence[str] = ()  # new columns that have values, but are not added yet


def update_schema(
    plan: EncodingPlan,
    candidates: ColumnCandidates,
    rows: Rows,
    outdated_names: Iterable[str],
    mask: NDArray[np.bool_],
) -> SchemaUpdate:
    """Update the plan's unmapped and outdated columns from the rows that `mask` selects."""
    schema = plan.schema
    if not mask.any():
        return SchemaUpdate(schema, candidates)
    if isinstance(rows, Table) and not mask.all():
        rows = rows.filter(mask)
    elif isinstance(rows, NamedArray) and not mask.all():
        rows = replace(rows, values=rows.values[mask])
    value_counts = count_values(rows, list(plan.unmapped_columns))
    new_names = plan.list_unknown_names(rows)
    skipped = set(plan.new_names)
    if schema.features and new_names:
        counts = {str(name): value_counts[name] for name in new_names}
        admitted, candidates = candidates.admit_columns(counts)
        admitted_set = set(admitted)
        new_names = [name for name in new_names if str(name) in admitted_set]
    skipped.difference_update(new_names)

    row_count = int(mask.sum()) + (_PRIOR_ROW_COUNT if schema.features else 1)
    columns = []
    for name in [*plan.unmapped_columns, *outdated_names]:
        if name not in skipped:
            column = plan.columns[name]
            if count := value_counts.get(name):
                column = replace(column, value_count=count, fill_rate=count / row_count)
            if count != 0 or column.is_declared:
                column = _update_from_rows(column, rows, name)
            columns.append(column)
    deferred_names = [name for name in plan.new_names if name in skipped and value_counts[name]]
    schema = schema.with_columns(_limit_tracked_categories(schema, columns))
    return SchemaUpdate(schema, candidates, deferred_names)


def _update_from_rows(column: Column, rows: Rows, name: str) -> Column:
    if isinstance(rows, Table):
        return update_column(column, rows.get_column(name))
    if not isinstance(rows, NamedArray):
        return update_column(column, build_series([rows[name]]))
    if rows.matrix is not None and name == rows.columns[-1]:
        return replace(with_value_type(column, MATRIX_TYPE), is_nominal=True)
    if not (column.is_declared or column.feature_indices):
        return with_value_type(column, "number")
    return update_column(column, pl.Series(rows.values[:, rows.columns.index(name)]))


def _limit_tracked_categories(schema: Schema, columns: list[Column]) -> list[Column]:
    """Stop tracking the categories of the columns that would exceed the model's total."""
    others = schema.columns.keys() - {column.name for column in columns}
    total = sum(len(schema.columns[name].categories or ()) for name in others)
    untracked = set()
    for count, name in sorted((len(column.categories or ()), column.name) for column in columns):
        total += count
        if count and total > MAX_TRACKED_CATEGORIES_PER_MODEL:
            untracked.add(name)
    return [replace(c, categories=None) if c.name in untracked else c for c in columns]
