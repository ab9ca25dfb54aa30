"""Reads Parquet and Arrow with PyArrow, which validates untrusted files and reports sizes first."""

import base64
import binascii
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate, compress
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from streamforest.data.limits import CHUNK_CELLS, check_cell_count, check_decompressed_size
from streamforest.data.readers.arrow_types import POLARS_ERRORS, BatchConverter, measure_values
from streamforest.data.readers.ipc_size import iter_message_sizes
from streamforest.data.table import Table
from streamforest.errors import InvalidInputError

_NESTED_VALUE_BYTES = 8


def read_parquet(file: IO[bytes] | bytes, max_bytes: int | None) -> Iterator[Table]:
    with _translate_errors("Parquet"):
        source = pa.BufferReader(file) if isinstance(file, bytes) else file
        parquet = pq.ParquetFile(source, pre_buffer=False, arrow_extensions_enabled=True)
        batch_size = max(1, CHUNK_CELLS // max(1, parquet.metadata.num_columns))
        if max_bytes is not None:
            _check_parquet_size(source, parquet, max_bytes)
        converter = BatchConverter(max_bytes, _find_dictionary_columns(parquet))
        yield from _convert_batches(parquet.iter_batches(batch_size, use_threads=False), converter)


def count_parquet_rows(file: IO[bytes]) -> int | None:
    """Return None if `file` is not a readable Parquet file."""
    try:
        return int(pq.read_metadata(file).num_rows)
    except pa.ArrowException, OSError, UnicodeError:
        return None


def read_arrow(file: IO[bytes] | bytes, max_bytes: int | None, is_stream: bool) -> Iterator[Table]:
    """`max_bytes` requires that `file` is bytes."""
    with _translate_errors("Arrow"):
        if max_bytes is not None:
            assert isinstance(file, bytes)
            _check_total_size(iter_message_sizes(file, is_stream), max_bytes)
        if is_stream:
            batches = pa.ipc.open_stream(file)
        else:
            reader = pa.ipc.open_file(file)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        yield from _convert_batches(batches, BatchConverter(max_bytes))


def _convert_batches(batches: Iterable[Any], converter: BatchConverter) -> Iterator[Table]:
    for batch in batches:
        batch.validate(full=True)
        table = converter.convert_batch(batch)
        pandas_index = [name for name in table.columns if name.startswith("__index_level_")]
        yield table.drop(pandas_index) if pandas_index else table


def _find_dictionary_columns(parquet: Any) -> set[str]:
    """PyArrow restores only dictionaries of strings, but stores the type of every column."""
    if not (stored := (parquet.metadata.metadata or {}).get(b"ARROW:schema")):
        return set()
    schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored)))
    return set(compress(schema.names, map(pa.types.is_dictionary, schema.types)))


def _check_parquet_size(source: Any, parquet: Any, max_bytes: int) -> None:
    metadata, leaves = parquet.metadata, list(parquet.schema)
    check_cell_count(metadata.num_rows, metadata.num_columns)
    row_groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
    _check_total_size((group.total_byte_size for group in row_groups), max_bytes)
    # Those sizes are of encoded values, so they count a repeated value once.
    physical_types = [leaf.physical_type for leaf in leaves]
    sizes = (
        group.column(index).num_values * max(leaf.length, _NESTED_VALUE_BYTES)
        for index, leaf in enumerate(leaves)
        if leaf.max_repetition_level or physical_types[index] == "FIXED_LEN_BYTE_ARRAY"
        for group in row_groups
    )
    _check_total_size(sizes, max_bytes)
    if paths := [leaves[i].path for i, name in enumerate(physical_types) if name == "BYTE_ARRAY"]:
        encoded = pq.ParquetFile(source, read_dictionary=paths, arrow_extensions_enabled=False)
        arrays = (array for batch in encoded.iter_batches(columns=paths) for array in batch.columns)
        _check_total_size(map(_count_dictionary_bytes, arrays), max_bytes)


def _count_dictionary_bytes(array: Any) -> int:
    """Return the size of the dictionary-encoded strings in `array` after decoding."""
    if isinstance(array.type, pa.BaseExtensionType):
        return _count_dictionary_bytes(array.storage)
    if pa.types.is_dictionary(array.type):
        array.validate(full=True)
        return int(measure_values(array.dictionary)[array.indices.drop_null().to_numpy()].sum())
    if pa.types.is_struct(array.type):
        return sum(map(_count_dictionary_bytes, array.flatten()))
    return _count_dictionary_bytes(array.values) if pa.types.is_nested(array.type) else 0


def _check_total_size(sizes: Iterable[int], max_bytes: int) -> None:
    for n_bytes in accumulate(sizes):
        check_decompressed_size(n_bytes, max_bytes)


@contextmanager
def _translate_errors(format_name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError, binascii.Error, *POLARS_ERRORS) as error:
        raise InvalidInputError(f"The {format_name} data cannot be read: {error}") from None
