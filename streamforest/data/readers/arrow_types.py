"""Converts Arrow record batches of any type to tables.

Polars imports only some Arrow types, so the others are first decoded to an equivalent that it
does import. A column without one becomes `Binary`, which is valid only if the column is ignored.
"""

from collections.abc import Collection
from contextlib import suppress
from typing import Any
from uuid import UUID

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamforest.data.column_names import check_names
from streamforest.data.limits import check_decompressed_size
from streamforest.data.table import Table, clear_name

POLARS_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException)
_CONVERSION_ERRORS = (pa.ArrowInvalid, pa.ArrowNotImplementedError, *POLARS_ERRORS)
_PLAIN_TYPE_IDS = frozenset(
    pa.type_for_alias(alias).id
    for alias in (
        *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "bool"),
        *("float16", "float32", "float64", "string", "large_string", "date32", "date64"),
        *("time32[s]", "time64[ns]", "duration[s]"),
    )
)
_STRING_VIEW_ID = pa.string_view().id
_DAY_MICROSECONDS = 86_400e6
_MONTH_MICROSECONDS = 30 * _DAY_MICROSECONDS  # as PostgreSQL and DuckDB compare intervals
# The memory layout of each interval type, and the microseconds in a unit of each of its fields.
_INTERVAL_LAYOUTS = {
    "month_interval": ("<i4,", (_MONTH_MICROSECONDS,)),
    "day_time_interval": ("<i4,<i4", (_DAY_MICROSECONDS, 1e3)),
    "month_day_nano_interval": ("<i4,<i4,<i8", (_MONTH_MICROSECONDS, _DAY_MICROSECONDS, 1e-3)),
}
_INDEX_BYTES = 8
_VIEW_BYTES = 16


class BatchConverter:
    """Converts the batches of one file. `max_bytes` limits their total size after decoding."""

    def __init__(self, max_bytes: int | None, categorical_names: Collection[str] = ()) -> None:
        self._max_bytes = max_bytes
        self._categorical_names = categorical_names
        self._n_bytes = 0

    def convert_batch(self, batch: Any) -> Table:
        """`batch` must be fully validated."""
        check_names(names := batch.schema.names)
        pending = []  # the indices of the columns that Polars cannot import as they are
        for index, field in enumerate(batch.schema):
            # Field metadata can name an extension type that is not registered.
            if field.metadata or names[index] in self._categorical_names:
                pending.append(index)
            elif (type_id := field.type.id) == _STRING_VIEW_ID:
                if (array := batch.column(index)).null_count:
                    batch = batch.set_column(index, field, _clear_null_views(array))
            elif type_id not in _PLAIN_TYPE_IDS:
                pending.append(index)
        plain = batch.select(sorted(set(range(len(names))) - set(pending))) if pending else batch
        table = pl.Series(plain).struct.unnest() if plain.num_columns else Table()
        if not pending:
            return table
        columns = table.get_columns()
        for index in pending:
            columns.insert(index, self._convert_column(batch, index))
        return Table(columns)

    def _convert_column(self, batch: Any, index: int) -> pl.Series:
        field = batch.schema.field(index)
        try:
            series = clear_name(pl.Series(self._decode_array(batch.column(index))))
            if pa.types.is_dictionary(field.type) or field.name in self._categorical_names:
                series = _cast_to_categorical(series)
        except _CONVERSION_ERRORS:
            series = pl.repeat(b"", batch.num_rows, dtype=pl.Binary, eager=True)
        return series.alias(field.name)

    def _reserve_bytes(self, n_bytes: float) -> None:
        if self._max_bytes is not None:
            self._n_bytes += int(n_bytes)
            check_decompressed_size(self._n_bytes, self._max_bytes)

    def _decode_array(self, array: Any) -> Any:
        """Return an array of a type that Polars imports, without views or dictionaries."""
        arrow_type = array.type
        if arrow_type.id in _PLAIN_TYPE_IDS:
            return array
        # The length of some types, such as null and run-end encoded, takes no space in the file.
        self._reserve_bytes(len(array))
        if array.offset:  # the buffers and children of a slice do not start at its first value
            array = pa.concat_arrays([array])
        if isinstance(arrow_type, pa.BaseExtensionType):
            return self._decode_extension(array)
        if pa.types.is_dictionary(arrow_type):
            return self._take_values(self._decode_array(array.dictionary), array.indices)
        if pa.types.is_run_end_encoded(arrow_type):
            self._reserve_bytes(_INDEX_BYTES * len(array))
            indices = np.searchsorted(array.run_ends.to_numpy(), np.arange(len(array)), "right")
            return self._take_values(self._decode_array(array.values), pa.array(indices))
        if pa.types.is_union(arrow_type):
            return self._decode_union(array)
        if pa.types.is_nested(arrow_type):
            return self._decode_nested(array)
        if arrow_type in (pa.string_view(), pa.binary_view()):
            array = self._decode_views(array)
        return _cast_scalars(array)

    def _decode_extension(self, array: Any) -> Any:
        if array.type.extension_name == "arrow.uuid":
            values = array.storage.to_pylist()
            return pa.array([value and str(UUID(bytes=value)) for value in values], pa.string())
        if array.type.extension_name == "arrow.bool8":
            return array.storage.cast(pa.bool_())
        return self._decode_array(array.storage)

    def _decode_views(self, array: Any) -> Any:
        array = _clear_null_views(array)
        self._reserve_bytes(int(_get_views(array)[:, 0].sum()))  # views can overlap
        is_string = array.type == pa.string_view()
        return array.cast(pa.large_string() if is_string else pa.large_binary())

    def _decode_union(self, array: Any) -> Any:
        """Return strings, like any column of mixed types."""
        children = [
            self._decode_array(array.field(index)).cast(pa.large_string())
            for index in range(array.type.num_fields)
        ]
        start_by_type_code = np.zeros(128, np.int64)
        start_by_type_code[array.type.type_codes] = np.cumsum([0, *map(len, children)])[:-1]
        offsets = array.offsets.to_numpy() if array.type.mode == "dense" else np.arange(len(array))
        indices = start_by_type_code[array.type_codes.to_numpy()] + offsets
        return self._take_values(pa.concat_arrays(children), pa.array(indices))

    def _decode_nested(self, array: Any) -> Any:
        arrow_type, mask = array.type, array.is_null()
        if pa.types.is_struct(arrow_type):
            if not (names := arrow_type.names):
                return pa.nulls(len(array))
            children = [self._decode_array(array.field(index)) for index in range(len(names))]
            return pa.StructArray.from_arrays(children, names, mask=mask)
        if pa.types.is_map(arrow_type):
            keys, items = self._decode_array(array.keys), self._decode_array(array.items)
            return pa.MapArray.from_arrays(array.offsets, keys, items, mask=mask)
        values = self._decode_array(array.values)
        if pa.types.is_fixed_size_list(arrow_type):
            offsets = np.arange(len(array) + 1) * arrow_type.list_size
            if arrow_type.list_size:
                values = values[: offsets[-1]]
                return pa.FixedSizeListArray.from_arrays(values, arrow_type.list_size, mask=mask)
        elif pa.types.is_list_view(arrow_type) or pa.types.is_large_list_view(arrow_type):
            sizes = pc.list_value_length(array).fill_null(0).to_numpy()
            self._reserve_bytes(_INDEX_BYTES * sizes.sum(dtype=np.float64))
            offsets = np.concatenate([[0], sizes.cumsum(dtype=np.int64)])
            shifts = np.repeat(array.offsets.to_numpy() - offsets[:-1], sizes)
            values = self._take_values(values, pa.array(np.arange(offsets[-1]) + shifts))
        else:
            offsets = array.offsets.to_numpy() if len(array) else [0]
        return pa.LargeListArray.from_arrays(pa.array(offsets, pa.int64()), values, mask=mask)

    def _take_values(self, values: Any, indices: Any) -> Any:
        if self._max_bytes is not None:
            self._reserve_bytes(measure_values(values)[indices.drop_null().to_numpy()].sum())
        is_string = values.type == pa.string()  # the result can exceed its 32-bit offsets
        return (values.cast(pa.large_string()) if is_string else values).take(indices)


def _get_views(array: Any) -> NDArray[np.int32]:
    """Return a row for each value. Its first column is the value's length."""
    offset = _VIEW_BYTES * array.offset
    return np.frombuffer(array.buffers()[1] or b"", "<i4", 4 * len(array), offset).reshape(-1, 4)


def _clear_null_views(array: Any) -> Any:
    """Validation skips the views in null slots, but Polars reads them."""
    is_valid = array.is_valid().to_numpy(zero_copy_only=False)
    views = _get_views(array) * is_valid[:, None]
    validity = pa.py_buffer(np.packbits(is_valid, bitorder="little"))
    buffers = [validity, pa.py_buffer(views), *array.buffers()[2:]]
    return pa.Array.from_buffers(array.type, len(array), buffers)


def measure_values(array: Any) -> NDArray[np.float64]:
    """Return the size in bytes of each value of an array without views or dictionaries."""
    arrow_type = array.type
    if pa.types.is_struct(arrow_type):
        children = map(array.field, range(arrow_type.num_fields))
        return sum(map(measure_values, children), np.zeros(len(array)))
    if pa.types.is_nested(arrow_type):
        if pa.types.is_fixed_size_list(arrow_type):
            offsets = np.arange(len(array) + 1) * arrow_type.list_size
        else:
            offsets = array.offsets.to_numpy() if len(array) else np.zeros(1, np.int64)
        cumulative_sizes = np.concatenate([[0], measure_values(array.values).cumsum()])
        return np.asarray(np.diff(cumulative_sizes[offsets]))
    if arrow_type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return np.asarray(pc.binary_length(array).fill_null(0), np.float64)
    return np.full(len(array), 1 if pa.types.is_null(arrow_type) else arrow_type.bit_width / 8)


def _cast_scalars(array: Any) -> Any:
    arrow_type = array.type
    if pa.types.is_timestamp(arrow_type):
        # The values are in UTC already. Polars rejects a fixed offset, such as +05:30.
        return array.view(pa.timestamp(arrow_type.unit, "UTC")) if arrow_type.tz else array
    if pa.types.is_decimal(arrow_type):
        if 0 <= arrow_type.scale <= arrow_type.precision <= 38:
            return array.cast(pa.decimal128(arrow_type.precision, arrow_type.scale))
        return array.cast(pa.large_string())
    if pa.types.is_interval(arrow_type):
        return _cast_intervals(array)
    if pa.types.is_null(arrow_type):
        return array
    with suppress(pa.ArrowInvalid):  # Hive and Impala write strings as binary
        return array.cast(pa.large_string())
    return array.cast(pa.large_binary())


def _cast_intervals(array: Any) -> Any:
    """PyArrow has no cast from an interval to a duration."""
    layout, units = _INTERVAL_LAYOUTS[str(array.type)]
    parts = np.frombuffer(array.buffers()[1] or b"", layout, len(array))
    microseconds = np.sum([parts[f"f{index}"] * unit for index, unit in enumerate(units)], axis=0)
    mask = array.is_null().to_numpy(zero_copy_only=False)
    return pa.array(microseconds.round(), mask=mask).cast(pa.int64()).view(pa.duration("us"))


def _cast_to_categorical(series: pl.Series) -> pl.Series:
    dtype = series.dtype
    is_category = dtype in (pl.String, pl.Boolean) or dtype.is_integer() or dtype.is_float()
    return series.cast(pl.String).cast(pl.Categorical) if is_category else series
