"""The part of a `StreamingModel` that depends on its task: from its output to a prediction."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from streamforest.data import Encoder, Record, Table
from streamforest.errors import InvalidInputError
from streamforest.models import DEFAULT_INTERVAL_LEVEL, EncodedRows, Model, ModelOutput
from streamforest.models.numerics.arrays import Float64Array, Int32Array
from streamforest.schemas import InputWarning, Label, PredictionDistribution, Task
from streamforest.streaming.config import ModelConfig
from streamforest.streaming.delayed_labels import rows as pending_rows
from streamforest.streaming.delayed_labels.rows import PackedOutputs
from streamforest.streaming.delayed_labels.selection import estimate_exceedance
from streamforest.streaming.metrics import Metrics, RegressionMetrics
from streamforest.streaming.metrics.accumulators import NO_PREDICTION
from streamforest.streaming.metrics.regression import TARGET, VALUE
from streamforest.streaming.monitoring import prediction_distribution
from streamforest.streaming.monitoring.prediction_log import PredictionLog
from streamforest.streaming.predictions import Prediction
from streamforest.streaming.recorded import RecordedClasses, RecordedPredictions, RecordedValues
from streamforest.streaming.warnings import merge_warnings


@dataclass(slots=True)
class Predictor(ABC):
    """A read-only view of a `StreamingModel`'s current parts."""

    model: Model
    encoder: Encoder
    config: ModelConfig
    metrics: Metrics
    revision: int
    log: PredictionLog | None  # Gets the rows of `predict_table` and `predict_encoded`.

    def predict_table(
        self, table: Table | Record, with_votes: bool = False, level: float | None = None
    ) -> tuple[Prediction, ModelOutput]:
        warnings: list[InputWarning] = []
        rows, unknown_columns = self.encoder.encode(table, warnings)
        prediction, output = self.predict_encoded(rows, with_votes, level)
        if unknown_columns or warnings:
            warnings = merge_warnings(warnings)
            prediction = prediction._replace(unknown_columns=unknown_columns, warnings=warnings)
        return prediction, output

    def get_classes(self) -> list[Label]:
        """The classes that predictions cover."""
        return self.config.get_classes(self.encoder.classes[: self.model.n_classes])

    @abstractmethod
    def predict_encoded(
        self, rows: EncodedRows, with_votes: bool = False, level: float | None = None
    ) -> tuple[Prediction, ModelOutput]: ...

    @abstractmethod
    def record_output(self, output: ModelOutput) -> RecordedPredictions:
        """Add the baselines' current predictions, for scoring."""

    @abstractmethod
    def pack_output(self, output: ModelOutput) -> PackedOutputs:
        """Convert `record_output` to what pending rows store."""

    @abstractmethod
    def predict_scores(self, rows: EncodedRows) -> tuple[Int32Array, Float64Array]:
        """Return the quantities that contributions explain, and each row's predicted column."""

    @abstractmethod
    def summarize_outputs(self, outputs: Float64Array) -> PredictionDistribution:
        """Compare the outputs from `log` with the predictions for the recently learned rows."""


class ClassPredictor(Predictor):
    """Turns probabilities into labels, under the thresholds, costs and removed classes."""

    def predict_encoded(
        self, rows: EncodedRows, with_votes: bool = False, level: float | None = None
    ) -> tuple[Prediction, ModelOutput]:
        if level is not None and self.model.is_trained:
            raise InvalidInputError(f"{level=} needs task=regression, but this is a classifier.")
        predicted, masked = self._decide_classes(output := self.model.predict(rows, with_votes))
        classes, probabilities = self.encoder.classes[: self.model.n_classes], masked.probabilities
        labels = list(map([*classes, None].__getitem__, predicted.tolist()))
        if removed := self.config.removed_classes:
            kept = [index for index in range(len(classes)) if index not in removed]
            classes, probabilities = self.get_classes(), probabilities.take(kept, axis=1)
        if self.log is not None and classes:
            self.log.append(rows.dense, predicted, self.model.rows_seen)
        return Prediction(labels, classes, probabilities, self.revision, [], []), output

    def record_output(self, output: ModelOutput) -> RecordedClasses:
        predicted, output = self._decide_classes(output)
        baselines = self.metrics.baselines[np.newaxis].repeat(len(predicted), axis=0)
        return RecordedClasses(predicted, output.probabilities, baselines, output.votes)

    def pack_output(self, output: ModelOutput) -> PackedOutputs:
        return pending_rows.pack_classes(self.record_output(output))

    def predict_scores(self, rows: EncodedRows) -> tuple[Int32Array, Float64Array]:
        predicted, output = self._decide_classes(self.model.predict(rows))
        return predicted, output.probabilities

    def summarize_outputs(self, outputs: Float64Array) -> PredictionDistribution:
        classes, removed = self.encoder.classes, self.config.removed_classes
        summaries = [
            s for i, s in enumerate(self.metrics.summarize_classes(classes)) if i not in removed
        ]
        return prediction_distribution.summarize_predictions(outputs, classes, summaries)

    def _decide_classes(self, output: ModelOutput) -> tuple[Int32Array, ModelOutput]:
        """Returns each row's class index, and `output` without the removed classes' probability."""
        probabilities, removed = output.probabilities, self.config.removed_classes
        if not probabilities.size or (removed and not self.get_classes()):
            return np.full(len(probabilities), NO_PREDICTION, np.int32), output
        if removed:
            output = output._replace(probabilities=self.config.mask_probabilities(probabilities))
        return self.config.rule.select_classes(
            output.probabilities, self.encoder.classes, removed
        ), output


class ValuePredictor(Predictor):
    """Whatever level the caller chooses, the intervals that are scored have the default one."""

    metrics: RegressionMetrics

    def predict_encoded(
        self, rows: EncodedRows, with_votes: bool = False, level: float | None = None
    ) -> tuple[Prediction, ModelOutput]:
        output, level = self.model.predict(rows, with_votes), level or DEFAULT_INTERVAL_LEVEL
        intervals = self.model.compute_intervals(output, level)
        values = output.values.tolist() if self.model.is_trained else [None] * len(rows)
        if self.log is not None and self.model.is_trained:
            self.log.append(rows.dense, output.values, self.model.rows_seen)
        fields = values, list[Label](), output.probabilities, self.revision
        return Prediction(*fields, [], [], intervals=intervals, level=level), output

    def record_output(self, output: ModelOutput) -> RecordedValues:
        baselines = self.metrics.baselines[np.newaxis].repeat(len(output.values), axis=0)
        intervals = self.model.compute_intervals(output)
        return RecordedValues(np.column_stack([output.values, baselines, intervals]), output.votes)

    def pack_output(self, output: ModelOutput) -> PackedOutputs:
        recent = self.metrics.get_recent_rows()
        exceedance = estimate_exceedance(output.values, recent[:, VALUE], recent[:, TARGET])
        return pending_rows.pack_values(self.record_output(output), *exceedance)

    def predict_scores(self, rows: EncodedRows) -> tuple[Int32Array, Float64Array]:
        return np.zeros(len(rows), np.int32), self.model.predict(rows).values[:, np.newaxis]

    def summarize_outputs(self, outputs: Float64Array) -> PredictionDistribution:
        learned = self.metrics.get_recent_rows()[:, VALUE]
        return prediction_distribution.summarize_values(outputs, learned)


PREDICTORS_BY_TASK: dict[Task, type[Predictor]] = {
    "classification": ClassPredictor,
    "regression": ValuePredictor,
}
