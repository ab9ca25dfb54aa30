"""CSV output of predictions, escaped against spreadsheet formula injection."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, BinaryIO

import numpy as np
import polars as pl

from streamforest.data import Table, to_canonical_string
from streamforest.data.limits import MAX_CLASSES
from streamforest.errors import ConflictError, InvalidInputError

# In many locales a semicolon or tab also starts a cell, even inside quotes.
_FORMULA_PATTERN = r'(^|[;\t\r\n])([ \p{Zs}"]*[-=+@\x{FF0D}\x{FF1D}\x{FF0B}\x{FF20}])'
_NUMBER_PATTERN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"

_format_label = lru_cache(MAX_CLASSES, typed=True)(to_canonical_string)


class PredictionWriter:
    """Writes the kept columns, `prediction`, and an interval or the first block's classes."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._classes: list[str] | None = None
        self._names: list[str] | None = None

    def write_block(self, kept_columns: Iterable[pl.Series], response: Mapping[str, Any]) -> None:
        is_first_block = self._names is None
        predictions = (
            _tabulate_values(response) if "values" in response else self._tabulate_classes(response)
        )
        self._names = self._names or predictions.columns
        if ("lower" in self._names) != ("values" in response):
            raise ConflictError("The model's task changed during the prediction. Run it again.")
        columns = list(kept_columns)
        if duplicates := {column.name for column in columns} & set(predictions.columns):
            raise InvalidInputError(f"--keep {duplicates.pop()!r} duplicates an output column.")
        table = Table([*columns, *predictions])
        if is_first_block:
            self._write_escaped(Table([table.columns], orient="row"))
        self._write_escaped(table)

    def _tabulate_classes(self, response: Mapping[str, Any]) -> Table:
        if self._classes is None:
            self._classes = list(map(to_canonical_string, response["classes"]))
        # An untrained model that stores rows under ids predicts None, with no probabilities.
        labels = [None if label is None else _format_label(label) for label in response["labels"]]
        probabilities = np.asarray(response["probabilities"]).round(6).T
        return Table(
            {"prediction": pl.Series(labels, dtype=pl.String)}
            | {f"probability_{c}": p for c, p in zip(self._classes, probabilities, strict=False)}
        )

    def _write_escaped(self, table: Table) -> None:
        text = (pl.selectors.string(include_categorical=True) | pl.selectors.enum()).cast(pl.String)
        escaped = text.str.replace_all(_FORMULA_PATTERN, "${1}'${2}")
        cells = pl.when(text.str.contains(_NUMBER_PATTERN)).then(text).otherwise(escaped)
        try:
            lines = table.with_columns(cells).write_csv(include_header=False)
        except pl.exceptions.PolarsError as error:
            raise InvalidInputError(f"A --keep column cannot be written as CSV: {error}") from None
        self._file.write(lines.encode())


def _tabulate_values(response: Mapping[str, Any]) -> Table:
    numbers = np.column_stack([np.array(response[key], float) for key in ("values", "intervals")])
    return Table(numbers, ["prediction", "lower", "upper"], orient="row", nan_to_null=True)
