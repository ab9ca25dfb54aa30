"""Converts encoded rows back to records, for explanations, prototypes and imputation."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

import numpy as np
from numpy.typing import NDArray

from streamforest.data.column_types import FEATURE_TYPES, Float64Array
from streamforest.data.scalar_parsers import to_canonical_string
from streamforest.data.schema import Column, Schema

type DecodedValue = str | int | float | bool | list[str] | None


class Decoder:
    """The inverse of `Encoder`: its records hold JSON values that encode to the same features.

    The exception is a tag without its own feature, which is omitted.
    """

    def __init__(self, schema: Schema, strings: Mapping[float, str]) -> None:
        self._strings = strings
        self._columns = [column for column in schema.columns.values() if column.value_indices]
        self.is_discrete: NDArray[np.bool_] = schema.categorical.copy()  # or boolean, or a tag
        self._retired_features = dict(enumerate(schema.features))  # left by a type change
        for column in schema.columns.values():
            self.is_discrete[column.tag_feature_indices] = True
            if "boolean" in column.feature_indices:
                self.is_discrete[column.feature_indices["boolean"]] = True
            for index in column.all_feature_indices:
                del self._retired_features[index]

    def decode_rows(self, rows: Float64Array) -> list[dict[str, DecodedValue]]:
        return [self._decode_row(row) for row in rows.tolist()]

    def decode_imputed_values(
        self, rows: Float64Array, imputed: Float64Array
    ) -> list[dict[str, DecodedValue]]:
        """Decode `imputed` for the columns that `rows` lack. Other values cost no Python call."""
        records: list[dict[str, DecodedValue]] = [{} for _ in rows]
        for column in self._columns:
            indices = list(column.value_indices.values())
            is_missing = np.isnan(rows[:, indices]).all(axis=1)
            is_imputed = is_missing & ~np.isnan(imputed[:, indices]).all(axis=1)
            for row in np.flatnonzero(is_imputed).tolist():
                records[row][column.name] = self._decode_column(column, imputed[row])
        return records

    def _decode_row(self, row: Sequence[float]) -> dict[str, DecodedValue]:
        record = {column.name: self._decode_column(column, row) for column in self._columns}
        for index, feature in self._retired_features.items():
            if not math.isnan(row[index]):  # the value had the column's old type; it is not missing
                record.pop(feature.column_name, None)
        return record

    def _decode_column(self, column: Column, row: Sequence[float] | Float64Array) -> DecodedValue:
        """A prototype can have a value for each of a column's types. The main type is preferred."""
        for type_name in sorted(column.value_indices, key=lambda name: name != column.type):
            if not math.isnan(number := float(row[column.value_indices[type_name]])):
                if type_name == "tags":
                    return sorted(tag for tag, i in column.tag_indices.items() if row[i] == 1)
                return self._decode_value(type_name, number)
        return None

    def _decode_value(self, type_name: str, number: float) -> DecodedValue:
        if type_name == "category":
            return to_canonical_string(self._strings[number]).encode(errors="replace").decode()
        if type_name == "boolean" and number in (0, 1):
            return bool(number)
        if type_name == "time":
            return (datetime.min + timedelta(seconds=number)).time().isoformat()
        if FEATURE_TYPES[type_name].is_datetime:
            return _format_timestamp(number)
        return int(number) if number.is_integer() and abs(number) < 2**53 else number


def _format_timestamp(timestamp: float) -> str:
    seconds, fraction = divmod(timestamp, 1)
    value = np.datetime64(int(seconds), "s") + np.timedelta64(round(fraction * 1e6), "us")
    return str(np.datetime_as_string(value, "auto", "UTC"))
