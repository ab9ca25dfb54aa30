"""The operations of a `StreamingModel` that leave what it has learned unchanged."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streamforest.data import Encoder, Record, Rows, Table, as_table
from streamforest.data.vocabulary import CategoryVocabulary
from streamforest.errors import (
    InvalidInputError,
    NotTrainedError,
    Remedy,
)
from streamforest.models import EncodedRows, Model
from streamforest.schemas import (
    ClassSummary,
    Explanation,
    InputsResponse,
    PendingExplanation,
    Task,
)
from streamforest.streaming import predictions
from streamforest.streaming.config import ModelConfig
from streamforest.streaming.decision_rule import DecisionRule
from streamforest.streaming.delayed_labels import rows as pending_rows
from streamforest.streaming.delayed_labels import update as label_update
from streamforest.streaming.delayed_labels.rows import PendingPrediction
from streamforest.streaming.delayed_labels.store import PendingLabelStore
from streamforest.streaming.description import describe_model
from streamforest.streaming.inspection import explainer
from streamforest.streaming.inspection.contributions import extract_texts
from streamforest.streaming.inspection.explainer import ExplainerCache, SimilarityExplainer
from streamforest.streaming.inspection.feature_ranking import DriftWindows
from streamforest.streaming.inspection.methods import (
    DEFAULT_RANKING_ROWS,
    RankingMethod,
    RankingOrder,
)
from streamforest.streaming.metrics import (
    Metrics,
    PrequentialMetrics,
    compute_class_curves,
)
from streamforest.streaming.monitoring.input_report import build_input_report, copy_reference_rows
from streamforest.streaming.monitoring.prediction_log import LoggedRows, PredictionLog
from streamforest.streaming.predictions import Prediction
from streamforest.streaming.predictor import PREDICTORS_BY_TASK, Predictor
from streamforest.streaming.row_losses import LOSS_NAMES
from streamforest.streaming.serialized_rows import deserialize_rows
from streamforest.utils.retention import RetentionPolicy
from streamforest.utils.rwlock import ReadWriteLock


class ModelReader:
    """Predictions, explanations and reports. Any number of threads may use them."""

    model: Model
    encoder: Encoder
    vocabulary: CategoryVocabulary
    metrics: Metrics
    pending: PendingLabelStore
    config: ModelConfig
    revision: int
    _lock: ReadWriteLock
    _explainer_cache: ExplainerCache
    _prediction_log: PredictionLog

    @property
    def is_empty(self) -> bool:
        return not (self.model.n_classes or self.pending.cohorts)

    @property
    def rule(self) -> DecisionRule:
        return self.config.rule

    @property
    def _predictor(self) -> Predictor:
        return PREDICTORS_BY_TASK[self.model.task](
            self.model, self.encoder, self.config, self.metrics, self.revision, self._prediction_log
        )

    @property
    def loss_names(self) -> tuple[str, ...]:
        return LOSS_NAMES[self.model.task]

    def get_task(self) -> Task:
        return self.model.task

    @property
    def model_bytes(self) -> int:
        """The memory that counts against the model's budget."""
        log_bytes = self._prediction_log.get_reserved_bytes(len(self.encoder.categorical))
        return self._learned_bytes + log_bytes

    @property
    def _learned_bytes(self) -> int:
        return self.model.memory_bytes + self.vocabulary.memory_bytes

    def check_trained(self) -> None:
        if (
            self.model.n_classes <= len(self.config.removed_classes)
            and not self._predictor.get_classes()
        ):
            raise NotTrainedError(
                "This model has learned nothing yet.", remedy=Remedy("learn_rows")
            )

    # Prediction

    def predict(
        self,
        table: Table | Record,
        ids: Sequence[Any] | None = None,
        explain: int = 0,
        level: float | None = None,
    ) -> Prediction:
        """With `ids`, also store the rows for `label`. `explain` is a number of similar rows."""
        if ids is not None:
            prediction, pending = self.prepare_pending(
                table, ids, RetentionPolicy(), explain, level
            )
            self.pending.add(pending)
            return prediction
        with self._lock.lock_for_reading():
            self.check_trained()
            predictions.check_output_size(table, self.encoder)
            prediction = self._predictor.predict_table(table, level=level)[0]
            return self._add_explanations(prediction, table, explain) if explain else prediction

    def predict_records(
        self, records: Sequence[Record], blocking: bool = True
    ) -> list[Prediction | InvalidInputError]:
        """Predict independent single rows in one pass through the model.

        With `blocking=False`, raises BlockingIOError instead of waiting for a block to be learned.
        """
        with self._lock.lock_for_reading(blocking=blocking):
            self.check_trained()
            rows, results = predictions.encode_records(self.encoder, records)
            prediction = self._predictor.predict_encoded(rows)[0]
        return prediction.split_by_record(results)

    def prepare_pending(
        self,
        table: Table | Record,
        ids: Sequence[Any],
        retention: RetentionPolicy,
        explain: int = 0,
        level: float | None = None,
    ) -> tuple[Prediction, dict[str, PendingPrediction]]:
        """Predict, and build the entries that `pending` stores until the labels arrive."""
        table = as_table(table)
        if len(ids) != (row_count := len(table)):
            raise InvalidInputError(f"There are {row_count} rows but {len(ids)} ids.")
        pending_rows.check_pending_size(table, self.model)
        with self._lock.lock_for_reading():
            encoder, predictor = self.encoder, self._predictor
            if is_trained := self.model.is_trained:
                prediction, output = predictor.predict_table(table, True, level)
            else:
                rows = EncodedRows(np.empty((row_count, 0)))
                prediction, output = predictor.predict_encoded(rows, True, level)
            packed = predictor.pack_output(output)
            if explain:
                prediction = self._add_explanations(prediction, table, explain)
        if prediction.unknown_columns or not is_trained:  # Refuse what could not be learned later.
            encoder.encode_labeled(table, [next(iter(encoder.classes), 0)] * row_count)
        table = encoder.drop_ignored(table)
        return prediction, pending_rows.build_pending(map(str, ids), table, packed, retention)

    def get_explainer(self) -> SimilarityExplainer:
        """No thread may write while the result is in use."""
        self.check_trained()
        return self._explainer_cache.get_explainer(self._predictor, self.vocabulary)

    def explain_pending(self, row_id: str, count: int) -> PendingExplanation:
        """Explain the current model's prediction for a stored row. It is not monitored again."""
        stored = self.pending.get_row(row_id)
        table = deserialize_rows([stored.row])
        with self._lock.lock_for_reading():
            self.check_trained()
            prediction = replace(self._predictor, log=None).predict_table(table)[0]
            [explanation] = self._explain_rows(table, count)
            predicted_label = stored.get_label(self.encoder.classes)
        return PendingExplanation(
            id=row_id,
            predicted_at=stored.predicted_at,
            predicted_label=predicted_label,
            label=prediction.labels[0],
            revision=prediction.revision,
            explanation=explanation,
        )

    def _add_explanations(self, prediction: Prediction, rows: Rows, count: int) -> Prediction:
        explainer.check_similar_row_count(row_count := len(prediction.labels), count)
        if not self.model.n_classes:
            return prediction._replace(explanations=[None] * row_count)
        return prediction._replace(explanations=self._explain_rows(rows, count))

    def _explain_rows(self, rows: Rows, count: int) -> list[Explanation]:
        encoded, texts = self.encoder.encode(rows)[0], extract_texts(self.encoder, rows)
        explanations = self.get_explainer().explain(encoded, count, texts)
        explainer.check_response_size(explanations)
        return explanations

    # Reports, as JSON values

    def stats(self, now: float = 0.0) -> dict[str, Any]:
        with self._lock.lock_for_reading():
            report = self.metrics.build_report(self.encoder.classes)
            report["task"] = self.model.task
            report |= {"memory_bytes": self.model_bytes, "revision": self.revision}
            warnings = self.config.find_warnings(self.encoder.classes)
            if self.config.removed_classes:
                classes = self.config.get_classes(self.encoder.classes)
                for part in (report, report["recent"]):
                    part["per_class"] = [c for c in part["per_class"] if c["label"] in classes]
        counts = self.get_label_counts(now)
        is_selective = self.pending.scheduler.is_selective and not self.config.label_policy
        if is_selective and counts["deferred_ids"]:
            warnings.append(label_update.build_selection_warning(counts["deferred_ids"]))
        return report | counts | {"warnings": warnings}

    def summarize_classes(self) -> list[ClassSummary]:
        """Takes no lock."""
        summaries, removed = (
            self.metrics.summarize_classes(self.encoder.classes),
            self.config.removed_classes,
        )
        return [summary for index, summary in enumerate(summaries) if index not in removed]

    def get_label_counts(self, now: float) -> dict[str, Any]:
        """Takes no lock."""
        return self.pending.get_counts(label_update.get_expiry_time(self.config, now))

    def curves(
        self, labels: Sequence[object] | None = None, rows: int | None = None
    ) -> list[dict[str, Any]]:
        """Precision-recall and ROC curves over the recent rows, for `labels` or for all classes."""
        with self._lock.lock_for_reading():
            if not isinstance(self.metrics, PrequentialMetrics):
                return []
            window, classes = self.metrics.get_score_window(), self.encoder.classes
            labels = self.config.get_classes(classes) if labels is None else labels
        return compute_class_curves(window, classes, labels, rows)

    def features(
        self,
        method: RankingMethod = "mutual_information",
        rows: int = DEFAULT_RANKING_ROWS,
        order: RankingOrder = "score",
        limit: int | None = None,
    ) -> dict[str, Any]:
        """Rank the columns on the newest rows. Learning is blocked only while those are copied."""
        with self._lock.lock_for_reading():
            self.check_trained()
            windows = DriftWindows.from_model(
                self.model, self.encoder, self.metrics.drift_rows, rows
            )
            revision, strings = self.revision, self.vocabulary.strings
        return {"revision": revision} | windows.rank_columns(method, order, limit, strings)

    def copy_predicted_rows(self) -> LoggedRows:
        return self._prediction_log.copy_rows()

    def add_predicted_rows(self, rows: LoggedRows) -> None:
        """Log the rows that another process has predicted with a copy of this model."""
        features = rows.resize(len(self.encoder.categorical)).features
        self._prediction_log.append(features, rows.outputs, int(rows.rows_seen.min()))

    def compare_inputs(self, replica_rows: Sequence[LoggedRows] = ()) -> InputsResponse:
        """Compare the rows that it and its replicas last predicted with those that it learned."""
        parts = [self.copy_predicted_rows(), *replica_rows]
        with self._lock.lock_for_reading():
            encoder = self.encoder
            recent = LoggedRows.merge(parts, len(encoder.categorical))
            reference = copy_reference_rows(self.model, recent)
            distribution = self._predictor.summarize_outputs(recent.outputs)
        return build_input_report(encoder, reference, recent.features, distribution)

    def get_signature(self, require_trained: bool) -> tuple[dict[str, str], list[Any]]:
        """The column types and the classes."""
        if require_trained:
            self.check_trained()
        encoder = self.encoder
        return encoder.column_types, self.config.get_classes(encoder.classes)

    def describe(self) -> dict[str, Any]:
        with self._lock.lock_for_reading():
            description = describe_model(self.model, self.encoder, self.vocabulary, self.config)
            return description | {"rows_seen": self.metrics.rows_seen, "revision": self.revision}
