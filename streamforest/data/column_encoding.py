"""Encodes rows as float features: plain `number` columns together, and the others one by one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamforest.data import validation
from streamforest.data.column_names import normalize_name
from streamforest.data.column_types import (
    IGNORE_TYPE,
    MAX_FEATURES_PER_COLUMN,
    CategoryStrings,
    Float64Array,
    fill_calendar_features,
)
from streamforest.data.datetimes import to_epoch_seconds
from streamforest.data.flattening import OUT_OF_RANGE, list_values
from streamforest.data.limits import check_cell_count
from streamforest.data.number_encoding import (
    NUMERIC_DTYPES,
    PRIMITIVE_DTYPES,
    encode_number_columns,
    encode_number_values,
)
from streamforest.data.scalar_parsers import is_missing, try_parse_numbers
from streamforest.data.schema import Column, Schema
from streamforest.data.series import try_series_to_list
from streamforest.data.table import NamedArray, Record, Rows, Table, count_values
from streamforest.data.value_encoding import EncodedValue, Issue, ValueEncoder

type Indexer = slice | NDArray[np.intp]


@dataclass
class Finding:
    """The values of one column that have one issue. `row` and `value` are those of the first."""

    row: int
    value: object
    count: int = 0


class EncodingReport:
    """What encoding a batch found, by input column name."""

    __slots__ = "findings", "outdated_names", "strings", "tokens"

    def __init__(self) -> None:
        self.findings: dict[tuple[str, Issue], Finding] = {}
        self.outdated_names: dict[str, None] = {}  # columns that learning the batch may change
        self.strings: CategoryStrings = {}
        self.tokens: dict[int, Any] = {}  # by summary index: a matrix, or each row's text or tags

    def add_value(
        self, name: str, row: int, value: object, count: int, encoded: EncodedValue
    ) -> None:
        if encoded.category is not None:
            self.strings[encoded.features[0][1]] = encoded.category
        if encoded.issue:
            self.findings.setdefault((name, encoded.issue), Finding(row, value)).count += count
        if encoded.is_new:
            self.outdated_names[name] = None


class EncodingPlan:
    """Maps one sequence of column names to features, so that names are matched only once."""

    def __init__(self, schema: Schema, names: Sequence[str]) -> None:
        self.schema, self.names = schema, list(names)
        self.columns = dict(zip(names, schema.match_columns(list(map(str, names))), strict=True))
        self.unmapped_columns: dict[str, Column] = {}  # not ignored, but without features yet
        self._value_encoders: dict[str, ValueEncoder] = {}
        name_by_number_index = {}
        for name, column in self.columns.items():
            if column.feature_indices.keys() == {"number"}:
                name_by_number_index[column.feature_indices["number"]] = name
            elif column.feature_indices:
                self._value_encoders[name] = ValueEncoder(column)
            elif column.type != IGNORE_TYPE:
                self.unmapped_columns[name] = column
        unmapped = self.unmapped_columns
        self.new_names = [name for name in unmapped if unmapped[name].name not in schema.columns]
        # A null object has no fields to flatten, so it arrives under its own name.
        self.unknown_names = [
            name for name in self.new_names if normalize_name(str(name)) not in schema.parent_names
        ]
        self._unknown_set = set(self.unknown_names)
        self.has_known_columns = bool(name_by_number_index or self._value_encoders) or (
            len(unmapped) > len(self.unknown_names)
        )
        indices = sorted(name_by_number_index)
        self._number_names = [name_by_number_index[index] for index in indices]
        self._number_indices = _make_indexer(indices)
        self._get_numbers = _make_getter(self._number_names)
        others = [encoder.column for encoder in self._value_encoders.values()]
        self._timestamp_indices = [c.feature_indices[t] for c in others if (t := c.datetime_type)]
        self._tag_columns = [column for column in others if "tags" in column.feature_indices]
        self._missing_row = np.full((1, len(schema.features)), np.nan)
        for column in schema.columns.values():
            self._missing_row[0, column.summary_indices] = 0

    @cached_property
    def absent_columns(self) -> list[Column]:
        """The model's columns that are not in the input."""
        present = {column.name for column in self.columns.values()}
        return [column for name, column in self.schema.columns.items() if name not in present]

    @cached_property
    def absent_declared_columns(self) -> list[Column]:
        """The declared columns that are neither in the input nor in any learned batch."""
        return [
            column
            for column in self.absent_columns
            if column.is_declared and not (column.feature_indices or column.value_count)
        ]

    def list_unknown_names(self, rows: Rows) -> list[str]:
        """Return the input columns that the model lacks, other than its objects that are null."""
        if len(self.unknown_names) == len(self.new_names):
            return list(self.unknown_names)
        counts = count_values(rows, self.new_names)
        return [name for name in self.new_names if counts[name] or name in self._unknown_set]

    def has_unmapped_values(self, record: Record) -> bool:
        """Whether learning `record` could add a column, or give one its first features."""
        return bool(self.unknown_names) or any(
            column.is_declared or not is_missing(record[name])
            for name, column in self.unmapped_columns.items()
        )

    def check_values(self, report: EncodingReport, previous: Schema) -> None:
        """Raise one error that lists every column with an invalid value.

        Only `previous`, the schema before the batch, tells a declared column from an ambiguous one.
        """
        invalid = [
            (name, finding.row, finding.value, column.type, previous.is_declared(column.name))
            for (name, issue), finding in report.findings.items()
            if issue is Issue.INVALID
            for column in [self.columns[name]]
        ]
        if invalid:
            invalid.sort(key=lambda item: (item[1], self.names.index(item[0])))
            raise validation.merge_errors([validation.build_value_error(*item) for item in invalid])

    def try_encode_numbers(self, rows: Rows) -> Float64Array | None:
        """Fast path for only finite numbers in only `number` columns, which need no flattening."""
        if not 0 < len(self._number_names) == len(self.names):
            return None
        if isinstance(rows, Table):
            if len(rows) == 1 or not NUMERIC_DTYPES.issuperset(map(type, rows.dtypes)):
                return None
            rows = NamedArray(rows.to_numpy(), self.names)
        if isinstance(rows, NamedArray):
            features = self._copy_numbers(rows)
        elif (numbers := try_parse_numbers(self._get_numbers(rows))) is not None:
            features = self._missing_row.copy()
            features[0, self._number_indices] = numbers
        else:
            return None
        return None if np.count_nonzero(np.isinf(features)) else features

    def encode(self, rows: Rows, report: EncodingReport) -> Float64Array:
        """Return the features of flat rows. They are valid if `check_values` accepts `report`."""
        if isinstance(rows, NamedArray):
            return self._encode_array(rows, report)
        if not isinstance(rows, Table):
            return self._encode_record(rows, report)
        if len(rows) == 1 and PRIMITIVE_DTYPES.issuperset(map(type, rows.dtypes)):
            return self._encode_record(dict(zip(self.names, rows.row(0), strict=True)), report)
        features, encoders = self._allocate_features(len(rows)), self._value_encoders
        if names := self._number_names:
            numbers = encode_number_columns(rows if names == self.names else rows[names])
            features[:, self._number_indices] = numbers
            if np.count_nonzero(np.isinf(features)):
                encoders = encoders | self._clear_unparsed_columns(features)
        for name, encoder in encoders.items():
            _encode_series(rows.get_column(name), encoder, features, report)
        return self._fill_derived_features(features)

    def _encode_record(self, record: Record, report: EncodingReport) -> Float64Array:
        features, encoders = self._missing_row.copy(), self._value_encoders
        if self._number_names:
            features[0, self._number_indices] = encode_number_values(self._get_numbers(record))
            if np.count_nonzero(np.isinf(features)):
                encoders = encoders | self._clear_unparsed_columns(features)
        if not encoders:
            return features
        for name, encoder in encoders.items():
            encoded = encoder.encode(value := record[name])
            for index, number in encoded.features:
                features[0, index] = number
            report.add_value(name, 0, value, 1, encoded)
            if encoded.tokens:
                report.tokens[encoder.column.summary_indices.start] = [encoded.tokens]
        return self._fill_derived_features(features)

    def _encode_array(self, array: NamedArray, report: EncodingReport) -> Float64Array:
        if array.matrix is not None and (indices := self.columns[self.names[-1]].summary_indices):
            report.tokens[indices.start] = array.matrix
        if len(self._value_encoders) == len(report.tokens):
            features = self._copy_numbers(array)
            if not np.count_nonzero(np.isinf(features)):
                return features
        table = array.to_table()
        if array.matrix is not None:
            table = table.with_columns(pl.Series(self.names[-1], [None] * len(table)))
        return self.encode(table, report)

    def _copy_numbers(self, array: NamedArray) -> Float64Array:
        features = self._allocate_features(len(array))
        features[:, self._number_indices] = array.values[:, self._input_indices]
        return features

    @cached_property
    def _input_indices(self) -> Indexer:
        index_by_name = {name: index for index, name in enumerate(self.names)}
        return _make_indexer([index_by_name[name] for name in self._number_names])

    def _allocate_features(self, n_rows: int) -> Float64Array:
        # Absent columns can make the output far larger than the input, whose size was checked.
        if self._missing_row.size > MAX_FEATURES_PER_COLUMN * len(self.names):
            check_cell_count(n_rows, self._missing_row.size)
        return self._missing_row.repeat(n_rows, axis=0)

    def _clear_unparsed_columns(self, features: Float64Array) -> dict[str, ValueEncoder]:
        """Reset the `number` columns that hold other values, and return an encoder for each."""
        is_unparsed = np.isinf(features).any(axis=0)
        features[:, is_unparsed] = np.nan
        offsets = np.flatnonzero(is_unparsed[self._number_indices]).tolist()
        names = map(self._number_names.__getitem__, offsets)
        return {name: ValueEncoder(self.columns[name]) for name in names}

    def _fill_derived_features(self, features: Float64Array) -> Float64Array:
        if self._timestamp_indices:
            fill_calendar_features(features, np.array(self._timestamp_indices))
        for column in self._tag_columns:  # a tag that a set lacks is 0, not missing
            rows = np.flatnonzero(~np.isnan(features[:, column.feature_indices["tags"]]))
            cells = np.ix_(rows, column.tag_feature_indices)
            features[cells] = np.nan_to_num(features[cells])
        return features


def _make_getter(names: list[str]) -> Callable[[Record], Sequence[Any]]:
    return itemgetter(*names) if len(names) > 1 else lambda record: [record[names[0]]]


def _make_indexer(indices: list[int]) -> Indexer:
    """Return a slice if `indices` are contiguous, because NumPy copies a slice much faster."""
    start = indices[0] if indices else 0
    stop = start + len(indices)
    return slice(start, stop) if indices == list(range(start, stop)) else np.array(indices)


def _encode_series(
    series: pl.Series, encoder: ValueEncoder, features: Float64Array, report: EncodingReport
) -> None:
    """Write the features of one column, parsing each unique value once."""
    if series.null_count() == len(series) or _try_copy_series(series, encoder, features, report):
        return
    first_rows: dict[object, int] = {}
    values = list_values(series)
    row_indices = map(first_rows.setdefault, values, range(len(values)), strict=True)
    source_rows = np.fromiter(row_indices, np.intp, len(values))
    name, tokens_by_row = series.name, {}
    counts = np.bincount(source_rows)
    for value, row in first_rows.items():
        encoded = encoder.encode(value)
        for index, number in encoded.features:
            features[row, index] = number
        report.add_value(name, row, value, counts.item(row), encoded)
        if encoded.tokens:
            tokens_by_row[row] = encoded.tokens
    column = encoder.column
    for index in column.encoded_feature_indices:
        features[:, index] = features[:, index][source_rows]
    if tokens_by_row:
        tokens = [tokens_by_row.get(row, "") for row in source_rows.tolist()]
        report.tokens[column.summary_indices.start] = tokens


def _try_copy_series(
    series: pl.Series, encoder: ValueEncoder, features: Float64Array, report: EncodingReport
) -> bool:
    """Vectorized fast path for a dtype whose values all have one of the column's types."""
    dtype, indices = series.dtype, encoder.column.feature_indices
    if isinstance(dtype, pl.Boolean) and "boolean" in indices:
        features[:, indices["boolean"]] = series.cast(pl.Float64).to_numpy()
    elif type(dtype) in NUMERIC_DTYPES and "number" in indices:
        if np.isinf(numbers := series.to_numpy()).any():
            return False
        features[:, indices["number"]] = numbers
    elif isinstance(dtype, pl.Date | pl.Datetime) and (type_name := encoder.column.datetime_type):
        times = series.to_numpy()
        present = np.flatnonzero(~np.isnat(times))
        features[present, indices[type_name]] = to_epoch_seconds(times[present])
        [example] = list_values(series.slice(int(present[0]), 1))
        encoded = encoder.encode(example)
        if encoded.issue is not Issue.INVALID:  # a date outside Python's range is valid here
            report.add_value(series.name, 0, example, len(present), encoded)
    else:
        return False
    return True


def series_to_list(series: pl.Series) -> list[Any]:
    """Convert `series` to Python scalars, or raise `ColumnTypeError`."""
    is_non_scalar = series.dtype.is_nested() or isinstance(series.dtype, pl.Binary | pl.Object)
    if is_non_scalar and series.null_count() < len(series):
        problem = "has non-scalar values (lists, objects or bytes)"
    elif (values := try_series_to_list(series)) is None:
        problem = OUT_OF_RANGE.decode()
    else:
        return values
    raise validation.build_type_error(series.name, None, problem, IGNORE_TYPE)
