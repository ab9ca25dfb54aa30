"""The container format of journal entries, snapshots, checkpoints and exports.

    streamforest VERSION\\n   followed by one checksummed Zstandard frame that holds
    one line of JSON         {"state": ..., "arrays": [[path in the state, dtype, shape], ...]}
    the arrays' bytes        in that order

Reading executes no stored code and allocates no more than the frame's declared size.
"""

import io
import json
import math
import re
from collections.abc import Iterator
from compression import zstd
from contextlib import contextmanager
from functools import reduce
from operator import getitem
from typing import IO, Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr
from numpy.typing import NDArray

from streamforest.errors import DamagedStateError, LimitExceededError

type State = dict[str, Any]
type ArrayIndex = list[tuple[tuple[str | int, ...], NDArray[Any]]]

_CHUNK_BYTES = 2**20
_HEADER = re.compile(rb"streamforest (\d{1,9})\n")
_COMPRESSION_OPTIONS: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.checksum_flag: 1,
}


def write_container(state: State, version: int, file: IO[bytes]) -> None:
    arrays: ArrayIndex = []
    tree = _extract_arrays(state, (), arrays)
    layout = [(path, dtype_to_descr(array.dtype), array.shape) for path, array in arrays]
    index = json.dumps({"state": tree, "arrays": layout}, separators=(",", ":")).encode() + b"\n"
    compressor = zstd.ZstdCompressor(options=_COMPRESSION_OPTIONS)
    compressor.set_pledged_input_size(len(index) + sum(array.nbytes for _, array in arrays))
    file.write(b"streamforest %d\n" % version)
    file.write(compressor.compress(index))
    for _, array in arrays:
        file.write(compressor.compress(array.ravel().view(np.uint8).data))
    file.write(compressor.flush())


def read_version(container: bytes) -> int:
    if (header := _HEADER.match(container)) is None:
        raise DamagedStateError("This is not a streamforest model file.")
    return int(header[1])


def read_content_size(container: bytes, max_bytes: int) -> int:
    """The container's size after decompression. More than `max_bytes` is refused."""
    with report_as_damage():
        frame = memoryview(container)[container.index(b"\n") + 1 :]
        size = zstd.get_frame_info(frame).decompressed_size
    if size is None:
        raise DamagedStateError("The stored model's frame header has no content size.")
    if size > max_bytes:
        raise LimitExceededError(
            f"The model decompresses to {size:,} bytes, over the limit of {max_bytes:,}."
        )
    return size


def read_container(container: bytes, max_bytes: int) -> State:
    """Decompress directly into the arrays, so that the content is in memory only once."""
    size, compressed = read_content_size(container, max_bytes), io.BytesIO(container)
    compressed.readline()
    with report_as_damage(), zstd.ZstdFile(compressed) as file:
        index = json.loads(file.readline(size))
        state: State = dict(index["state"])
        for (*parents, key), descr, shape in index["arrays"]:
            dtype = descr_to_dtype(descr)
            if dtype.hasobject or math.prod(shape) * dtype.itemsize > size - file.tell():
                raise DamagedStateError("The stored model is damaged (invalid array layout).")
            reduce(getitem, parents, state)[key] = array = np.empty(shape, dtype)
            buffer = array.reshape(-1).view(np.uint8).data
            for start in range(0, len(buffer), _CHUNK_BYTES):
                file.readinto(buffer[start : start + _CHUNK_BYTES])
        if file.read(1):  # Reaching the end of the frame verifies its checksum.
            raise DamagedStateError("The stored model is damaged (trailing data).")
        return state


@contextmanager
def report_as_damage() -> Iterator[None]:
    """Convert any failure to interpret a stored state into `DamagedStateError`."""
    try:
        yield
    except DamagedStateError, LimitExceededError, MemoryError:
        raise
    except Exception as error:
        raise DamagedStateError(f"The stored model is damaged ({type(error).__name__}).") from error


def _extract_arrays(node: Any, path: tuple[str | int, ...], arrays: ArrayIndex) -> Any:
    """Return `node` with None for each array, and append the arrays to `arrays`."""
    if isinstance(node, dict):
        return {key: _extract_arrays(child, (*path, key), arrays) for key, child in node.items()}
    if isinstance(node, list | tuple):
        if set(map(type, node)) == {str}:  # Such as a million ids.
            return node
        return [_extract_arrays(child, (*path, index), arrays) for index, child in enumerate(node)]
    if isinstance(node, np.ndarray):
        arrays.append((path, node))
        return None
    return node
