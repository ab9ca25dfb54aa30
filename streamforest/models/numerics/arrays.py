"""Array type aliases, aligned allocation and resizing."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

type BoolArray = NDArray[np.bool_]
type Float64Array = NDArray[np.float64]
type Float32Array = NDArray[np.float32]
type Int32Array = NDArray[np.int32]
type IndexArray = NDArray[np.intp]
type StructuredArray = NDArray[Any]
type StructuredScalar = Any
type NodeIndex = int | np.integer[Any]
type Real = float | np.float32

LANES = 16  # The SIMD width. Feature and class axes are padded to a multiple of it.
CACHE_LINE_BYTES = 64


def pad_to_lanes(count: int) -> int:
    return (count + LANES - 1) // LANES * LANES or LANES


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Allocate zeros at the start of a cache line, so that no SIMD load spans two lines."""
    buffer = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, buffer, -buffer.ctypes.data % CACHE_LINE_BYTES)


def resize_array(array: NDArray[Any], *shape: int) -> NDArray[Any]:
    """Truncate or zero-pad the end of each axis. Returns `array` itself if it has that shape."""
    if array.shape == shape:
        return array
    resized = aligned_zeros(shape, array.dtype)
    overlap = tuple(slice(min(sizes)) for sizes in zip(array.shape, shape, strict=True))
    resized[overlap] = array[overlap]
    return resized


def pad_features(rows: Float64Array, n_features: int) -> Float64Array:
    """Append missing values for the features that were added after `rows` were encoded."""
    return np.pad(rows, [(0, 0), (0, n_features - rows.shape[1])], constant_values=np.nan)
