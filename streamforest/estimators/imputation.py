"""Writes imputed values into a copy of the caller's container."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta
from typing import Any

import narwhals as nw
from narwhals.dtypes import DType

from streamforest.data import to_canonical_string
from streamforest.data.column_names import match_names
from streamforest.data.conversion import table_from_columns
from streamforest.data.decoder import DecodedValue

type ImputedRows = Sequence[dict[str, DecodedValue]]


def fill_array(array: Any, names: Sequence[str], imputed: ImputedRows) -> Any:
    result, indices = array.copy(), {name: index for index, name in enumerate(names)}
    for row, values in enumerate(imputed):
        for name in values.keys() & indices.keys():
            result[row, indices[name]] = values[name]
    return result


def fill_frame(native: Any, known_names: Collection[str], imputed: ImputedRows) -> Any:
    """Keep the frame's library, index and dtypes, and append the known columns that it lacks."""
    frame = nw.from_native(native, eager_only=True)
    model_names = match_names(list(map(str, frame.columns)), known_names)
    frame_names = dict(zip(model_names, frame.columns, strict=True))
    values_by_name: dict[str, dict[int, Any]] = defaultdict(dict)
    for row, values in enumerate(imputed):
        for name, value in values.items():
            values_by_name[name][row] = value
    columns = [
        _fill_series(frame.get_column(frame_names[name]), values)
        if name in frame_names
        else _build_series(name, list(map(values.get, range(len(frame)))), frame.implementation)
        for name, values in values_by_name.items()
    ]
    return (frame.with_columns(columns) if columns else frame.clone()).to_native()


def _fill_series(series: nw.Series[Any], values: dict[int, Any]) -> nw.Series[Any]:
    """The dtype changes only if it cannot hold the values, as for a column with only nulls."""
    is_null = series.is_null().to_list()
    present = [None if null else old for old, null in zip(series.to_list(), is_null, strict=True)]
    if not all(is_null) or series.dtype.is_temporal():
        with suppress(TypeError, ValueError, NotImplementedError):
            values = {row: _convert_value(value, series.dtype) for row, value in values.items()}
            return series.scatter(list(values), list(values.values()))
    merged = [values.get(row, old) for row, old in enumerate(present)]
    return _build_series(series.name, merged, series.implementation)


def _build_series(name: str, values: list[Any], backend: Any) -> nw.Series[Any]:
    homogeneous = table_from_columns([values], ["values"]).to_series().to_list()
    return nw.new_series(name, homogeneous, backend=backend)


def _convert_value(value: Any, dtype: DType) -> Any:
    if dtype.is_integer():
        return int(value) if isinstance(value, str) else round(value)
    if dtype.is_float():
        return float(value)
    if isinstance(dtype, nw.Datetime | nw.Date):
        moment = datetime.fromisoformat(value)
        if isinstance(dtype, nw.Date):
            return moment.date()
        microsecond = 0 if dtype.time_unit in ("s", "ms") else moment.microsecond
        return moment.replace(microsecond=microsecond, tzinfo=UTC if dtype.time_zone else None)
    if dtype == nw.Time:
        return time.fromisoformat(value)
    if dtype == nw.Duration:
        return timedelta(seconds=value)
    return to_canonical_string(value) if dtype == nw.String else value
