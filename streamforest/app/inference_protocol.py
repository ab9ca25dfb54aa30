"""Open Inference Protocol tensors, as JSON or in the binary extension, to and from tables."""

import math
import reprlib
import struct
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, NonNegativeInt

from streamforest.app.parsing import MAX_JSON_VALUES
from streamforest.app.requests import Level
from streamforest.data import Record, Table, table_from_rows, to_canonical_string
from streamforest.data.column_names import check_names, format_names
from streamforest.data.conversion import table_from_columns
from streamforest.data.limits import (
    MAX_COLUMN_NAME_LENGTH,
    MAX_COLUMNS,
    check_cell_count,
    check_row_count,
)
from streamforest.errors import InvalidInputError, LimitExceededError
from streamforest.schemas import Label

type TensorValues = NDArray[Any] | list[Any]
OutputName = Literal["label", "probabilities", "classes", "value", "interval"]

DTYPES = {
    "BOOL": "?",
    **{f"UINT{8 * size}": f"<u{size}" for size in (1, 2, 4, 8)},
    **{f"INT{8 * size}": f"<i{size}" for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    "BF16": "<u2",  # The upper half of a float32.
    "BYTES": "O",
}
_LENGTH_PREFIX = struct.Struct("<I")  # Precedes each value of a binary BYTES tensor.


class InputParameters(BaseModel):
    binary_data_size: NonNegativeInt | None = None


class InferInput(BaseModel):
    name: str = Field(max_length=MAX_COLUMN_NAME_LENGTH)
    shape: list[Annotated[int, Field(ge=1, lt=2**63)]] = Field(min_length=1, max_length=2)
    datatype: str = Field(json_schema_extra={"enum": list(DTYPES)})
    data: list[Any] | None = Field(default=None, description="Flat, or a list for each row.")
    parameters: InputParameters | None = None

    @property
    def width(self) -> int:
        return math.prod(self.shape[1:])


class OutputParameters(BaseModel):
    binary_data: bool | None = None


class InferOutput(BaseModel):
    name: OutputName
    parameters: OutputParameters | None = None


class InferParameters(BaseModel):
    binary_data_output: bool = False
    level: Level | None = None


class InferRequest(BaseModel):
    id: str | None = Field(default=None, max_length=256)
    inputs: list[InferInput] = Field(min_length=1, max_length=MAX_COLUMNS, fail_fast=True)
    outputs: list[InferOutput] | None = Field(default=None, max_length=3, fail_fast=True)
    parameters: InferParameters | None = None

    def is_binary_output(self, output: InferOutput) -> bool:
        if output.parameters and output.parameters.binary_data is not None:
            return output.parameters.binary_data
        return bool(self.parameters and self.parameters.binary_data_output)


class Tensor(NamedTuple):
    datatype: str
    values: NDArray[Any]

    @classmethod
    def from_labels(cls, labels: Sequence[Label], classes: Sequence[Label]) -> Tensor:
        """Use the narrowest datatype that can represent all `classes`."""
        class_types = set(map(type, classes))
        for datatype, types in (("BOOL", {bool}), ("INT64", {int}), ("FP64", {int, float})):
            if class_types and class_types <= types:
                return cls(datatype, np.array(labels, DTYPES[datatype]))
        strings = [
            label if isinstance(label, str) else to_canonical_string(label) for label in labels
        ]
        return cls("BYTES", np.array(strings, object))

    def to_bytes(self) -> bytes:
        if self.datatype != "BYTES":
            return self.values.tobytes()
        encoded = map(str.encode, self.values)
        return b"".join(_LENGTH_PREFIX.pack(len(value)) + value for value in encoded)


def decode_inputs(
    inputs: list[InferInput], binary: memoryview, columns: list[str], max_rows: int
) -> Table | Record:
    """Convert tensors to rows. A single 2-D tensor may be a matrix of the model's `columns`."""
    n_rows, width = inputs[0].shape[0], sum(tensor.width for tensor in inputs)
    check_row_count(n_rows, max_rows)
    check_cell_count(n_rows, width)
    if sum(n_rows * t.width for t in inputs if t.datatype == "BYTES") > MAX_JSON_VALUES:
        raise LimitExceededError(f"A request may hold at most {MAX_JSON_VALUES:,} BYTES values.")

    is_matrix = len(inputs) == 1 and (width > 1 or (len(columns) == 1 and len(inputs[0].shape) > 1))
    if is_matrix and width != len(columns):
        problem = f"has {width} columns, and the model has: {format_names(columns)}"
        raise _build_error(inputs[0], problem)
    for tensor in [] if is_matrix else inputs:
        if (tensor.shape[0], tensor.width) != (n_rows, 1):
            problem = f"must have the shape [{n_rows}] or [{n_rows}, 1], got {tensor.shape}"
            raise _build_error(tensor, problem)

    values = list(_decode_tensors(inputs, binary))
    names = columns if is_matrix else [tensor.name for tensor in inputs]
    if n_rows == 1:  # Building a one-row table would cost more than its prediction.
        check_names(names)
        lists = (part if isinstance(part, list) else part.tolist() for part in values)
        return dict(zip(names, chain.from_iterable(lists), strict=True))
    if is_matrix and isinstance(values[0], np.ndarray):
        return table_from_rows(values[0].reshape(n_rows, width), names)
    if is_matrix:
        values = [values[0][column::width] for column in range(width)]
    return table_from_columns(values, names)


def _decode_tensors(inputs: list[InferInput], binary: memoryview) -> Iterator[TensorValues]:
    for tensor in inputs:
        if tensor.datatype not in DTYPES:
            raise _build_error(tensor, f"must have one of the datatypes {', '.join(DTYPES)}")
        size = tensor.parameters.binary_data_size if tensor.parameters else None
        if size is None:
            values: TensorValues = _flatten_data(tensor)
        elif size > len(binary):
            raise _build_error(tensor, f"has binary_data_size={size}, beyond the end of the body")
        else:
            values, binary = _decode_binary(tensor, binary[:size]), binary[size:]
        if len(values) != math.prod(tensor.shape):
            raise _build_shape_error(tensor)
        yield values
    if len(binary):
        raise InvalidInputError(f"The body has {len(binary):,} bytes after the last tensor.")


def _flatten_data(tensor: InferInput) -> list[Any]:
    data = tensor.data or []
    if not (data and isinstance(data[0], list)):
        return data
    if not all(isinstance(row, list) and len(row) == tensor.width for row in data):
        raise _build_shape_error(tensor)
    return list(chain.from_iterable(data))


def _decode_binary(tensor: InferInput, binary: memoryview) -> TensorValues:
    try:
        if tensor.datatype == "BYTES":
            return list(_decode_strings(binary, math.prod(tensor.shape)))
        numbers = np.frombuffer(binary, DTYPES[tensor.datatype])
    except UnicodeDecodeError:
        raise _build_error(tensor, "holds text that is not UTF-8") from None
    except ValueError, struct.error:
        raise _build_shape_error(tensor) from None
    if tensor.datatype == "BF16":
        return (numbers.astype(np.uint32) << 16).view(np.float32)
    if tensor.datatype == "BOOL":
        return numbers.view(np.uint8).astype(bool)
    return numbers.astype(np.float32) if tensor.datatype == "FP16" else numbers


def _decode_strings(binary: memoryview, count: int) -> Iterator[str]:
    end = 0
    for _ in range(count):
        start = end + _LENGTH_PREFIX.size
        end = start + _LENGTH_PREFIX.unpack_from(binary, end)[0]
        yield str(binary[start:end], "utf-8")
    if end != len(binary):
        raise ValueError(f"The strings take {end} bytes, expected {len(binary)}.")


def _build_shape_error(tensor: InferInput) -> InvalidInputError:
    return _build_error(tensor, f"has data that does not match its shape {tensor.shape}")


def _build_error(tensor: InferInput, problem: str) -> InvalidInputError:
    return InvalidInputError(f"Tensor {reprlib.repr(tensor.name)} {problem}.")
