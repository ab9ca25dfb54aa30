"""Low-latency prediction and learning of one record at a time.

Per-block overhead dominates the cost of a single sample. A kind that supports provisional samples
applies each one immediately, and pays that overhead once for a few dozen of them.
"""

import math
from abc import ABC, abstractmethod
from collections import OrderedDict
from operator import is_
from typing import Any, NamedTuple

import numpy as np

from streamforest.data import Record
from streamforest.data.column_encoding import EncodingReport
from streamforest.data.column_types import CategoryStrings
from streamforest.data.encoder import attach_tokens
from streamforest.data.flattening import flatten_record
from streamforest.data.input_warnings import iter_value_warnings
from streamforest.data.limits import MAX_TARGET, MAX_WEIGHT
from streamforest.estimators.label_map import LabelColumn, LabelMap
from streamforest.estimators.warnings import WarningEmitter
from streamforest.models import EncodedBatch, EncodedRows, ModelOutput
from streamforest.models.numerics.arrays import resize_array
from streamforest.schemas import InputWarning
from streamforest.streaming.label_leakage import find_label_leaks
from streamforest.streaming.stream import StreamingModel
from streamforest.streaming.training_batch import TrainingBatch

MAX_PROVISIONAL_SAMPLES = 100
MAX_CACHE_BYTES = 32_000_000
ENTRY_OVERHEAD_BYTES = 600


class CachedPrediction(NamedTuple):
    record: Record
    row: EncodedRows
    category_strings: CategoryStrings
    output: ModelOutput
    changes_schema: bool  # the record adds a column or determines a column's type
    is_delayed: bool  # other samples were learned after `output` was computed

    def matches(self, record: Record) -> bool:
        """Compare values by identity: 1 and True are equal, but may be different categories."""
        are_identical = map(is_, self.record.values(), record.values(), strict=False)
        return list(self.record) == list(record) and all(are_identical)


class DelayedPredictionCache:
    """A size-limited FIFO cache of the outputs for rows that were predicted but not yet learned.

    As in `StreamingModel.label`, a delayed label is scored against the original output, so an
    ensemble learns its weights from the votes that its members cast at prediction time.
    """

    def __init__(self) -> None:
        self._outputs: OrderedDict[bytes, ModelOutput] = OrderedDict()

    def put(self, row: EncodedRows, output: ModelOutput) -> None:
        probabilities, votes, _, values, error_scales = output
        key = row.to_bytes()
        self._outputs[key] = ModelOutput(probabilities, votes, None, values, error_scales)
        entry_bytes = len(key) + probabilities.nbytes + votes.nbytes + ENTRY_OVERHEAD_BYTES
        while len(self._outputs) * entry_bytes > MAX_CACHE_BYTES:
            self._outputs.popitem(last=False)

    def pop(self, row: EncodedRows, n_classes: int) -> ModelOutput | None:
        """Classes that appeared after the prediction get probability zero."""
        output = self._outputs.pop(row.to_bytes(), None)
        if not output or output.values.size:
            return output
        votes = resize_array(output.votes, *output.votes.shape[:2], n_classes)
        return ModelOutput(resize_array(output.probabilities, 1, n_classes), votes)


def _is_valid_weight(weight: Any) -> bool:
    try:
        return bool(0 < weight <= MAX_WEIGHT)
    except TypeError:
        return False


class SingleSampleLearner(ABC):
    """Owns its `StreamingModel` exclusively. Not thread-safe."""

    def __init__(self, stream: StreamingModel) -> None:
        self._stream = stream
        self._last: CachedPrediction | None = None
        self._delayed = DelayedPredictionCache()
        self._provisional: list[tuple[CachedPrediction, float, float]] = []  # label, weight
        self._capacity = 0
        self._warning_emitter = WarningEmitter()

    def flush(self) -> StreamingModel:
        """Fully learn the provisional samples, and return the up-to-date model."""
        if self._provisional:
            self._defer_last_prediction()
            self._commit_samples(n_applied=len(self._provisional))
        return self._stream

    def _predict_output(self, record: Record) -> ModelOutput | None:
        """Return None if `record` has no known column."""
        record = flatten_record(record)
        if not (self._last and self._last.matches(record)):
            self._defer_last_prediction()
            self._last = self._predict_record(record)
        return self._last.output if self._last else None

    def learn(self, record: Record, label: Any, weight: float = 1.0) -> None:
        record = flatten_record(record)
        encoded = self._encode_label(label) if _is_valid_weight(weight) else None
        cached = self._last
        if cached and cached.matches(record):
            self._last = None
        else:
            self._defer_last_prediction()
            cached = self._predict_record(record, for_learning=True)
        if encoded is None or cached is None or cached.changes_schema:
            self._learn_as_batch(record, label, weight)
            return
        model, slot, weight = self._stream.model, len(self._provisional), float(weight)
        if not slot:
            self._capacity = min(model.provisional_capacity, MAX_PROVISIONAL_SAMPLES)
        self._provisional.append((cached, encoded, weight))
        if slot >= self._capacity or not model.add_provisional_sample(
            slot, cached.row, cached.output, encoded, weight
        ):
            self._commit_samples(n_applied=slot)

    def _predict_record(
        self, record: Record, for_learning: bool = False
    ) -> CachedPrediction | None:
        plan, model = self._stream.encoder.get_plan(record), self._stream.model
        if not (plan.has_known_columns and model.is_trained):
            return None
        row = attach_tokens(plan.encode(record, report := EncodingReport()), report)
        changes_schema = bool(report.outdated_names) or plan.has_unmapped_values(record)
        if report.findings:
            plan.check_values(report, plan.schema)
            if not (for_learning and changes_schema):  # `_learn_as_batch` reports those
                self._warning_emitter.emit(iter_value_warnings(plan, report))
        delayed = self._delayed.pop(row, model.n_classes) if for_learning else None
        output = delayed or model.predict(row, with_votes=True)
        return CachedPrediction(
            dict(record), row, report.strings, output, changes_schema, bool(delayed)
        )

    def _defer_last_prediction(self) -> None:
        if self._last:
            self._delayed.put(self._last.row, self._last.output)
        self._last = None

    @abstractmethod
    def _encode_label(self, label: Any) -> float | None:
        """Return the class index or the target, or None if the label needs `_learn_as_batch`."""

    @abstractmethod
    def _learn_as_batch(self, record: Record, label: Any, weight: float) -> None:
        """The slow path, which handles new classes and columns and raises the input errors."""

    def _commit_samples(self, n_applied: int) -> None:
        """Roll back the `n_applied` provisional updates, then learn the samples as one batch."""
        if n_applied:
            self._stream.model.rollback_provisional(n_applied)
        predictions, encoded, weights = zip(*self._provisional, strict=True)
        _, rows, row_strings, outputs, *_ = zip(*predictions, strict=True)
        self._provisional.clear()
        output = ModelOutput.concatenate(outputs) if len(outputs) > 1 else outputs[0]
        labels = np.array(encoded, np.float64 if output.values.size else np.int32)
        categorical = self._stream.encoder.categorical
        votes = output.votes if len(outputs) > 1 or predictions[0].is_delayed else None
        batch = EncodedBatch(
            EncodedRows.concatenate(rows), labels, np.array(weights), categorical, votes
        )
        strings = {code: text for mapping in row_strings for code, text in mapping.items()}
        warnings = find_label_leaks(batch, self._stream.model, self._stream.encoder)
        self._stream.score_and_learn([TrainingBatch(batch, strings=strings)], output)
        self._warning_emitter.emit(warnings)


class SingleSampleClassifier(SingleSampleLearner):
    def __init__(self, stream: StreamingModel, label_map: LabelMap) -> None:
        super().__init__(stream)
        self.label_map = label_map
        self.labels: list[Any] = []  # by class index: the first object passed for each class
        self._class_indices: dict[Any, int] = {}  # 1 and True are one key, so they are one class

    def predict(self, record: Record) -> list[float]:
        """Return a probability for each of `labels`, or [] if `record` has no known column."""
        output = self._predict_output(record)
        return output.probabilities.tolist()[0] if output else []

    def _encode_label(self, label: Any) -> int | None:
        try:
            return self._class_indices.get(label)
        except TypeError:
            return None

    def _learn_as_batch(self, record: Record, label: Any, weight: float) -> None:
        stream, warnings = self.flush(), list[InputWarning]()
        if (index := self._encode_label(label)) is not None:
            label = self.labels[index]
        names, label_map = self.label_map.encode(LabelColumn([label]), warnings)
        prepared = stream.prepare_batch(record, names, [weight])
        warnings += stream.apply_batches([prepared])[0].warnings
        for class_index in prepared.encoded.labels.tolist():
            self.label_map, self._class_indices[label] = label_map, class_index
            if class_index == len(self.labels):
                self.labels.append(label)
        self._warning_emitter.emit(warnings)


class SingleSampleRegressor(SingleSampleLearner):
    def predict_value(self, record: Record) -> float:
        if output := self._predict_output(record):
            return float(output.values[0])
        return float(np.nan_to_num(self._stream.metrics.baselines[0]))  # the running mean

    def predict_interval(self, record: Record, level: float) -> tuple[float, float]:
        if not (output := self._predict_output(record)):
            return -math.inf, math.inf
        [(lower, upper)] = self._stream.model.compute_intervals(output, level).tolist()
        return lower, upper

    def _encode_label(self, label: Any) -> float | None:
        label = label.item() if isinstance(label, np.generic) else label
        is_valid = isinstance(label, float | int) and abs(label) <= MAX_TARGET
        return float(label) if is_valid else None

    def _learn_as_batch(self, record: Record, label: Any, weight: float) -> None:
        self._warning_emitter.emit(self.flush().learn(record, [label], [weight]).warnings)
