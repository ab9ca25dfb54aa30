"""The containers of rows that the encoder accepts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamforest.data.column_names import check_names, find_column
from streamforest.data.scalar_parsers import MISSING_TOKENS, is_missing
from streamforest.errors import InvalidInputError, Remedy

Table = pl.DataFrame
type Record = Mapping[str, object]  # one row; encoding it is cheaper than building a Table


@dataclass(frozen=True)
class NamedArray:
    """A numeric matrix with column names. It avoids transposing to a `Table` and back."""

    values: NDArray[Any]
    columns: list[str]
    matrix: Any = None  # a CSR matrix, for which the last column stands

    def __len__(self) -> int:
        return len(self.values)

    def to_table(self) -> Table:
        return unstack_columns(pl.Series(np.ravel(self.values, "F")), self.columns)


type Rows = Table | NamedArray | Record
_MULTI_ROW_TYPES = (Table, NamedArray)


def get_column_names(rows: Rows) -> Sequence[str]:
    return rows.columns if isinstance(rows, _MULTI_ROW_TYPES) else tuple(rows)


def get_row_count(rows: Rows) -> int:
    return len(rows) if isinstance(rows, _MULTI_ROW_TYPES) else 1


def count_values(rows: Rows, names: Sequence[str]) -> dict[str, int]:
    """Count the non-missing values of each named column."""
    if isinstance(rows, Table):
        return {name: _count_series_values(rows.get_column(name)) for name in names}
    if not isinstance(rows, NamedArray):
        return {name: int(not is_missing(rows[name])) for name in names}
    counts = dict(zip(rows.columns, (~np.isnan(rows.values)).sum(axis=0).tolist(), strict=True))
    return {name: counts[name] for name in names}


def _count_series_values(series: pl.Series) -> int:
    count = len(series) - series.null_count()
    if count and series.dtype.is_float():
        return int(np.count_nonzero(~np.isnan(series.to_numpy())))
    if count and series.dtype == pl.String:
        return count - int(clear_name(series).str.strip_chars().is_in(list(MISSING_TOKENS)).sum())
    return count


def clear_name(column: pl.Series) -> pl.Series:
    """Most Polars methods treat a name such as `*` or `^a$` as a selector pattern, and fail."""
    return column.alias("")


def unstack_columns(stacked: pl.Series, names: Sequence[str]) -> Table:
    """Build a table from its concatenated columns."""
    n_rows = len(stacked) // max(1, len(names))
    return Table([stacked.slice(i * n_rows, n_rows).alias(name) for i, name in enumerate(names)])


def split_target(
    table: Table, target: str | None, weight: str | None = None
) -> tuple[Table, pl.Series, pl.Series | None]:
    """Split `table` into features, labels and weights. `target` defaults to the last column."""
    features = table.clone()
    weights = None
    if weight is not None:
        weights = features.drop_in_place(find_column(features.columns, weight, "weight"))
    if target is not None:
        target = find_column(features.columns, target, "target")
    if features.width < 2:
        raise InvalidInputError(
            "The table needs a target column and at least one feature column. If it has both,"
            " specify their separator. Of an Excel workbook, only the first sheet is read.",
            remedy=Remedy("set_option", "separator", (" ", ":")),
        )
    target = features.columns[-1] if target is None else target
    labels = features.drop_in_place(target)
    if target.strip() in map(str.strip, features.columns):  # a duplicate would leak the labels
        check_names(table.columns)
    return features, labels, weights
