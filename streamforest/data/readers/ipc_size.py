"""Reads the decompressed size of Arrow IPC data from its metadata, without decompressing it.

PyArrow splits the data into messages, but it neither reports nor limits this size. The field
indices are those of Message.fbs and File.fbs in the Arrow format.
"""

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from flatbuffers.table import Table as FlatBufferTable
from numpy.typing import NDArray

_MESSAGE_HEADER, _MESSAGE_CUSTOM_METADATA = 2, 4
_DICTIONARY_BATCH_DATA = 1
_RECORD_BATCH_BUFFERS, _RECORD_BATCH_COMPRESSION = 2, 3
_FOOTER_DICTIONARIES, _FOOTER_RECORD_BATCHES = 2, 3
_FILE_TRAILER = struct.Struct("<I6s")  # the footer's length, and the magic number
_SIZE_PREFIX = struct.Struct("<q")  # of a compressed buffer; -1 if it is stored as it is


def iter_message_sizes(body: bytes, is_stream: bool) -> Iterator[int]:
    """Yield the decompressed size of each record batch and dictionary."""
    try:
        messages = pa.ipc.MessageReader.open_stream(body) if is_stream else _iter_blocks(body)
        for message in messages:
            if message.type in ("record batch", "dictionary"):
                yield _measure_message(message)
    except struct.error, TypeError, ValueError, EOFError, OverflowError:
        raise pa.ArrowInvalid("its metadata is corrupt or truncated") from None


def _iter_blocks(body: bytes) -> Iterator[Any]:
    """A file's reader follows the offsets in its footer, not the order of its messages."""
    trailer_offset = len(body) - _FILE_TRAILER.size
    footer_length, _ = _FILE_TRAILER.unpack_from(body, trailer_offset)
    footer = _get_root(body[trailer_offset - footer_length : trailer_offset])
    for field_index in (_FOOTER_DICTIONARIES, _FOOTER_RECORD_BATCHES):
        for offset in _get_structs(footer, field_index, n_words=3)[:, 0].tolist():
            yield pa.ipc.read_message(pa.py_buffer(body).slice(min(max(offset, 0), len(body))))


def _measure_message(message: Any) -> int:
    root = _get_root(message.metadata.to_pybytes())
    batch = _get_child(root, _MESSAGE_HEADER)
    if message.type == "dictionary":
        batch = _get_child(batch, _DICTIONARY_BATCH_DATA)
    buffers = _get_structs(batch, _RECORD_BATCH_BUFFERS, n_words=2)  # offsets and lengths
    is_compressed = _get_offset(batch, _RECORD_BATCH_COMPRESSION) or (
        # Arrow 0.17 named the codec in the custom metadata.
        message.metadata_version < pa.MetadataVersion.V5
        and _get_offset(root, _MESSAGE_CUSTOM_METADATA)
    )
    if not is_compressed:
        return sum(map(abs, buffers[:, 1].tolist()))
    body = memoryview(message.body or b"")
    return sum(
        max(length, _SIZE_PREFIX.unpack_from(body, offset)[0])
        for offset, length in buffers.tolist()
        if length > 0
    )


def _get_root(data: bytes) -> Any:
    return FlatBufferTable(data, struct.unpack_from("<I", data)[0])


def _get_offset(table: Any, field_index: int) -> int:
    """Return 0 if the field is absent."""
    return int(table.Offset(4 + 2 * field_index))


def _get_child(table: Any, field_index: int) -> Any:
    return FlatBufferTable(table.Bytes, table.Indirect(table.Pos + _get_offset(table, field_index)))


def _get_structs(table: Any, field_index: int, n_words: int) -> NDArray[np.int64]:
    """Return a vector of structs as a matrix with `n_words` 64-bit columns."""
    if not (offset := _get_offset(table, field_index)):
        return np.empty((0, n_words), np.int64)
    count = table.VectorLen(offset) * n_words
    return np.frombuffer(table.Bytes, "<i8", count, table.Vector(offset)).reshape(-1, n_words)
