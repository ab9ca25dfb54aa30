"""Converts between Python values and Polars series without coercing values."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from typing import Any

import numpy as np
import polars as pl

from streamforest.data.scalar_parsers import is_missing, to_canonical_string

JSON_SCALAR_TYPES = frozenset({str, float, int, bool, type(None)})
LIST_TYPES = (list, tuple, set, frozenset, np.ndarray)
CONVERSION_ERRORS = (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError)
_POLARS_SCALAR_TYPES = (str, float, int, date, time, timedelta, np.number, np.bool_)


def build_series(values: Sequence[Any], name: str = "", prevalidated: bool = False) -> pl.Series:
    """Mixed types become strings, because Polars would coerce them, for example True to 1.

    Lists and mappings give an `Object` series, for `flatten_table`.
    """
    if prevalidated:
        with suppress(*CONVERSION_ERRORS):
            if (series := pl.Series(name, values)).dtype != pl.Float64 or fits_float64(series):
                return series
    types = set(map(type, values)) - {type(None)}
    with suppress(*CONVERSION_ERRORS):
        if types == {int, float} and fits_float64(series := pl.Series(name, values, pl.Float64)):
            return series
        is_uniform = len(types) <= 1 and all(issubclass(t, _POLARS_SCALAR_TYPES) for t in types)
        if is_uniform and not (types == {datetime} and _has_mixed_zones(values)):
            return pl.Series(name, values)
    if any(issubclass(cls, (Mapping, *LIST_TYPES)) for cls in types):
        return pl.Series(name, list(values), pl.Object)
    if bytes in types:
        return pl.Series(name, [v if isinstance(v, bytes) else None for v in values], pl.Binary)
    strings = [None if is_missing(value) else to_canonical_string(value) for value in values]
    return pl.Series(name, [text and text.encode(errors="replace").decode() for text in strings])


def try_series_to_list(series: pl.Series) -> list[Any] | None:
    """Return None if a date or time is outside Python's range."""
    try:
        return series.to_list()
    except ValueError, OverflowError, pl.exceptions.PanicException:
        return None


def fits_float64(numbers: pl.Series) -> bool:
    """Whether float64 represents every integer in range exactly. It rounds long identifiers."""
    bounds: list[Any] = [numbers.min(), numbers.max()]
    return not 2**53 <= max(abs(bound or 0) for bound in bounds) < math.inf


def _has_mixed_zones(values: Sequence[datetime | None]) -> bool:
    return len({value.tzinfo is None for value in values if value}) > 1
