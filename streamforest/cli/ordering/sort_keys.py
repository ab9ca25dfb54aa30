"""The sort keys of `--order-by`: numbers and dates by value, then text, then missing values."""

import math
import reprlib
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import polars as pl

from streamforest.data import Encoder, Table
from streamforest.data.column_names import find_column, match_names
from streamforest.data.datetimes import (
    AmbiguousDateError,
    DateOrder,
    parse_time_of_day,
    parse_timestamp,
)
from streamforest.data.scalar_parsers import parse_number
from streamforest.data.table import clear_name
from streamforest.errors import InvalidInputError, Remedy
from streamforest.schemas import InputWarning

DATE_ORDERS: dict[str | None, DateOrder] = {"datetime_dmy": "dmy", "datetime_mdy": "mdy"}


class SortKeyEncoder:
    def __init__(self, name: str, first_chunk: Table, column_types: Mapping[str, str]) -> None:
        self.name = find_column(first_chunk.columns, name, "--order-by")
        declared_type = column_types.get(match_names([self.name], column_types)[0])
        self._date_order = DATE_ORDERS.get(declared_type)

    def encode(self, chunk: Table, warnings: list[InputWarning]) -> Table:
        """`remainder` distinguishes integers that round to the same float, such as 64-bit ids."""
        values = self._get_values(chunk)
        numbers = values.cast(pl.Float64, strict=False).fill_nan(None)
        integers = values.cast(pl.Int128, strict=False)
        remainders = (integers - numbers.cast(pl.Int128, strict=False)).fill_null(0)
        texts = pl.Series(dtype=pl.String).clear(len(values))
        if values.dtype == pl.String and numbers.null_count() > values.null_count():
            unique = values.filter(numbers.is_null()).drop_nulls().unique(maintain_order=True)
            parsed = self._parse_strings(unique)
            others = values.replace_strict(unique, parsed, default=math.nan)
            is_text = others.is_infinite()
            texts = pl.select(pl.when(is_text).then(values)).to_series()
            numbers = numbers.fill_null(others.replace(math.inf, None).fill_nan(None))
        keys = Table({"number": numbers, "remainder": remainders, "text": texts})
        warnings += self._build_warnings(keys)
        return keys

    def _get_values(self, chunk: Table) -> pl.Series:
        """Return the column as numbers or strings."""
        try:
            column = chunk[find_column(chunk.columns, self.name, "--order-by")]
        except InvalidInputError:  # every JSON record of a chunk may omit the key
            return pl.Series(dtype=pl.String).clear(len(chunk))
        if column.dtype.is_numeric() or column.dtype.is_temporal():
            return clear_name(column).to_physical()
        if column.dtype.is_nested() or column.dtype == pl.Binary:
            raise InvalidInputError(
                f"--order-by column {self.name!r} must hold numbers, dates or text,"
                " not lists or objects."
            )
        return clear_name(column).cast(pl.String)

    def _parse_strings(self, strings: pl.Series) -> pl.Series:
        try:
            return pl.Series([self._parse_string(text) for text in strings.to_list()])
        except AmbiguousDateError:
            self._date_order = _infer_date_order(strings)
        if self._date_order is None:
            raise InvalidInputError(
                f"The dates in --order-by column {self.name!r} could be day-first or month-first.",
                column=self.name,
                remedy=Remedy("declare_type", self.name, ("datetime_dmy", "datetime_mdy")),
            )
        return self._parse_strings(strings)

    def _parse_string(self, text: str) -> float:
        """Return NaN for a missing value, and infinity for text."""
        try:
            return parse_timestamp(text, self._date_order)
        except AmbiguousDateError:
            raise
        except ValueError:
            for parse in (parse_number, parse_time_of_day):
                with suppress(ValueError):
                    return parse(text)
        return math.inf

    def _build_warnings(self, keys: Table) -> list[InputWarning]:
        texts, warnings = keys["text"].drop_nulls(), []
        prefix = f"--order-by column {self.name!r} has"
        if count := len(texts):
            detail = (
                f"{prefix} {count:,} values that are neither numbers nor dates, such as"
                f" {reprlib.repr(texts[0])}. They are sorted as text, after the others."
            )
            warnings.append(
                InputWarning(code="order_by_text", column=self.name, count=count, detail=detail)
            )
        if count := keys["number"].null_count() - len(texts):
            detail = f"{prefix} {count:,} missing values. Their rows are learned last."
            warnings.append(
                InputWarning(code="order_by_missing", column=self.name, count=count, detail=detail)
            )
        return warnings


def _infer_date_order(strings: pl.Series) -> DateOrder | None:
    """Return the order in which a model would read these dates."""
    with suppress(InvalidInputError):
        _, encoder = Encoder().encode_labeled(strings.to_frame("date"), np.zeros(len(strings), int))
        return DATE_ORDERS.get(next(iter(encoder.column_types.values())))
    return None
