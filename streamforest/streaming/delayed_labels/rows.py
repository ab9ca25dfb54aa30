"""Rows that were predicted with ids, each with its prediction."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from streamforest.data import Table, to_canonical_string
from streamforest.errors import LimitExceededError
from streamforest.models import Model
from streamforest.models.numerics.arrays import Float32Array, Float64Array, resize_array
from streamforest.schemas import Label, Task
from streamforest.streaming.metrics.accumulators import NO_PREDICTION
from streamforest.streaming.metrics.regression import N_ESTIMATES, VALUE
from streamforest.streaming.recorded import RecordedClasses, RecordedPredictions, RecordedValues
from streamforest.streaming.serialized_rows import (
    SerializedRow,
    rows_to_bytes,
    serialize_rows,
)
from streamforest.utils.retention import RetentionPolicy
from streamforest.utils.serialization import State

MAX_OUTPUTS = 256
MAX_PENDING_BYTES_PER_REQUEST = 256 * 2**20

# A regression row has this in place of its classes, since it can outlive the model's task. Its
# `outputs` are float64: the estimates, two values for the selection test, and then the votes.
PREDICTED_VALUE = -2
THRESHOLD, EXCEEDANCE, FIRST_VOTE = range(N_ESTIMATES, N_ESTIMATES + 3)


class PackedOutputs(NamedTuple):
    """The fields of `PendingPrediction` with these names, for several rows."""

    predicted: list[tuple[int, ...]]
    output_count: int
    outputs: Iterable[bytes]


class PendingPrediction(NamedTuple):
    """One row that awaits its label. It is not encoded, since its columns may have no type yet."""

    predicted_at: float
    expires_at: float
    predicted: tuple[int, ...]  # The classes predicted by the model and by the two baselines.
    output_count: int
    outputs: bytes  # float32 [output, class]: the model's probabilities, then its members' votes.
    row: SerializedRow

    @property
    def has_value(self) -> bool:
        return self.predicted[0] == PREDICTED_VALUE

    @property
    def n_classes(self) -> int:
        return 0 if self.has_value else len(self.outputs) // (4 * self.output_count)

    def get_label(self, classes: Sequence[Label]) -> Label | None:
        """The predicted class or value."""
        if self.has_value:
            value = float(np.frombuffer(self.outputs)[VALUE])
            return None if math.isnan(value) else value
        return classes[self.predicted[0]] if 0 <= self.predicted[0] < len(classes) else None

    @property
    def size(self) -> int:
        _, numbers, others = self.row  # The column names repeat, so they compress to nothing.
        return len(self.outputs) + len(numbers) + len(others)


def check_pending_size(table: Table, model: Model) -> None:
    """Each pending row repeats the column names, and holds the model's and members' outputs."""
    output_bytes = 4 * model.n_classes * max(8, 1 + model.n_votes)
    if model.task == "regression":
        output_bytes = 8 * (FIRST_VOTE + model.n_votes)
    size = len(table) * (sum(map(len, table.columns)) + output_bytes)
    if size > MAX_PENDING_BYTES_PER_REQUEST:
        raise LimitExceededError(
            f"Storing these rows would take {size:,} bytes, over the limit of "
            f"{MAX_PENDING_BYTES_PER_REQUEST:,} for one request. Send fewer rows at a time."
        )


def pack_classes(recorded: RecordedClasses) -> PackedOutputs:
    probabilities = recorded.probabilities[:, np.newaxis]
    outputs = np.concatenate([probabilities, recorded.votes], axis=1, dtype=np.float32)
    classes = map(tuple, np.column_stack([recorded.predicted, recorded.baselines]).tolist())
    return PackedOutputs(list(classes), outputs.shape[1], rows_to_bytes(outputs))


def pack_values(
    recorded: RecordedValues, threshold: float, exceedance: Float64Array
) -> PackedOutputs:
    thresholds = np.full(len(exceedance), threshold)
    outputs = np.column_stack([recorded.predicted, thresholds, exceedance, recorded.votes[:, :, 0]])
    predicted = PREDICTED_VALUE, NO_PREDICTION, NO_PREDICTION
    return PackedOutputs([predicted] * len(outputs), 1, rows_to_bytes(outputs))


def build_pending(
    ids: Iterable[str], table: Table, packed: PackedOutputs, retention: RetentionPolicy
) -> dict[str, PendingPrediction]:
    columns = zip(ids, packed.predicted, packed.outputs, serialize_rows(table), strict=True)
    times = retention.now, retention.expires_at
    return {
        row_id: PendingPrediction(*times, predicted, packed.output_count, row_outputs, row)
        for row_id, predicted, row_outputs, row in columns
    }


def unpack_predictions(
    rows: Sequence[PendingPrediction], model: Model, task: Task
) -> RecordedPredictions:
    """`task` is the model's once it learns `rows`. A row of the other task has no prediction."""
    if task == "classification":
        return stack_predictions(_drop_values(rows), model.n_classes)
    outputs = _stack_values(rows, n_votes := model.n_votes if model.task == task else 0)
    if np.isinf(outputs).any() or np.isnan(outputs[:, FIRST_VOTE:]).any():
        raise ValueError("A stored prediction is not finite.")
    votes = outputs[:, FIRST_VOTE:].reshape(len(rows), n_votes, 1)
    return RecordedValues(outputs[:, :N_ESTIMATES].copy(), votes.copy())


def stack_predictions(rows: Sequence[PendingPrediction], n_classes: int) -> RecordedClasses:
    """The predictions of `rows` as arrays, with zeros for the classes that were added since."""
    outputs = np.zeros((len(rows), max(row.output_count for row in rows), n_classes), np.float32)
    start = 0
    for run in _stack_outputs(rows):
        row_count, output_count, class_count = (run := run[:, :, :n_classes]).shape
        outputs[start : start + row_count, :output_count, :class_count] = run
        start += row_count
    if not np.isfinite(outputs).all():
        raise ValueError("A stored prediction is not finite.")
    predicted = np.array([row.predicted for row in rows], np.int32)
    predicted[predicted >= n_classes] = NO_PREDICTION  # Kernels index by these, unchecked.
    probabilities, votes = outputs[:, 0].astype(np.float64), outputs[:, 1:].copy()
    return RecordedClasses(predicted[:, 0], probabilities, predicted[:, 1:], votes)


def stack_probabilities(rows: Sequence[PendingPrediction]) -> tuple[Float32Array, Float64Array]:
    """For the selection test: the rows' class probabilities, and their thresholds in regression."""
    without_values = _drop_values(rows)
    runs = [run[:, 0] for run in _stack_outputs(without_values)]
    n_classes = max(run.shape[1] for run in runs)
    probabilities = np.concatenate([resize_array(run, len(run), n_classes) for run in runs])
    if without_values is rows:
        return probabilities, np.full(len(rows), np.nan)
    thresholds, exceedance = _stack_values(rows, 0)[:, THRESHOLD:].T
    exceedance = np.nan_to_num(exceedance, nan=0.5)
    return np.column_stack([1 - exceedance, exceedance]).astype(np.float32), thresholds


def remap_classes(
    rows: Sequence[PendingPrediction],
    source: Sequence[object],
    target: Sequence[object],
    keep_votes: bool = True,
) -> tuple[list[PendingPrediction], dict[int, int]]:
    """Convert class indices from the class list `source` to `target`. Also returns the mapping.

    A class that `target` lacks is dropped, or it would be scored as the next to get its index.
    """
    indices = {to_canonical_string(label): index for index, label in enumerate(target)}
    names = map(to_canonical_string, source)
    mapping = {old: indices[name] for old, name in enumerate(names) if name in indices}
    if (
        keep_votes
        and list(source) == list(target)
        and all(r.n_classes <= len(target) for r in rows)
    ):
        return list(rows), mapping
    outputs: list[bytes] = []
    for run in _stack_outputs(_drop_values(rows)):
        run, retained = run if keep_votes else run[:, :1], [k for k in mapping if k < run.shape[2]]
        remapped = np.zeros((*run.shape[:2], len(target)), np.float32)
        remapped[:, :, [mapping[old] for old in retained]] = run[:, :, retained]
        outputs += rows_to_bytes(remapped)
    remapped_rows = [
        row._replace(outputs=row.outputs[: None if keep_votes else 8 * FIRST_VOTE])
        if row.has_value
        else row._replace(
            predicted=tuple(mapping.get(old, NO_PREDICTION) for old in row.predicted),
            output_count=row.output_count if keep_votes else 1,
            outputs=row_outputs,
        )
        for row, row_outputs in zip(rows, outputs, strict=True)
    ]
    return remapped_rows, mapping


def pending_to_state(rows: Mapping[str, PendingPrediction]) -> State:
    """`data` holds five byte strings for each row: its id, its outputs and its `SerializedRow`."""
    parts = [part for key, row in rows.items() for part in (key.encode(), row.outputs, *row.row)]
    return {
        "prediction_times": np.array([row.predicted_at for row in rows.values()], np.float64),
        "expiry_times": np.array([row.expires_at for row in rows.values()], np.float64),
        "output_counts": np.array([row.output_count for row in rows.values()], np.int32),
        "predicted": np.array([row.predicted for row in rows.values()], np.int32).reshape(-1, 3),
        "data": np.frombuffer(b"".join(parts), np.uint8),
        "offsets": np.cumsum([0, *map(len, parts)]),
    }


def pending_from_state(state: State) -> dict[str, PendingPrediction]:
    data = state["data"].tobytes()
    parts = [data[start:end] for start, end in pairwise(state["offsets"].tolist())]
    rows = map(
        PendingPrediction,
        state["prediction_times"].astype(np.float64).tolist(),
        state["expiry_times"].astype(np.float64).tolist(),
        map(tuple, state["predicted"].astype(np.int32).reshape(-1, 3).tolist()),
        state["output_counts"].astype(np.int32).tolist(),
        parts[1::5],
        zip(parts[2::5], parts[3::5], parts[4::5], strict=True),
        strict=True,
    )
    return dict(zip(map(bytes.decode, parts[::5]), rows, strict=True))


def _drop_values(rows: Sequence[PendingPrediction]) -> Sequence[PendingPrediction]:
    """Remove the predictions of the regression rows. Returns `rows` if there are none."""
    if all(row.predicted[0] != PREDICTED_VALUE for row in rows):
        return rows
    predicted = (NO_PREDICTION,) * 3
    return [r._replace(predicted=predicted, outputs=b"") if r.has_value else r for r in rows]


def _stack_values(rows: Sequence[PendingPrediction], n_votes: int) -> Float64Array:
    """Votes of another size come from another model. They become 0, which a model ignores."""
    header, size = np.full(FIRST_VOTE, np.nan).tobytes(), 8 * (FIRST_VOTE + n_votes)
    outputs = (row.outputs if row.has_value else header for row in rows)
    parts = (p if len(p) == size else p[: len(header)].ljust(size, b"\0") for p in outputs)
    return np.frombuffer(b"".join(parts)).reshape(len(rows), -1)


def _stack_outputs(rows: Iterable[PendingPrediction]) -> Iterator[Float32Array]:
    """An array [row, output, class] for each run of rows whose outputs have one shape."""
    for (output_count, _), run in groupby(rows, lambda row: (row.output_count, len(row.outputs))):
        outputs = [row.outputs for row in run]
        yield np.frombuffer(b"".join(outputs), np.float32).reshape(len(outputs), output_count, -1)
