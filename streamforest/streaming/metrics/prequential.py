"""Prequential metrics: a model's predictions, scored against the labels that arrive later."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from streamforest.errors import DamagedStateError
from streamforest.models.numerics.arrays import Float64Array, IndexArray, Int32Array
from streamforest.models.state import check_range, check_shape, count_bytes, dump, load, state_path
from streamforest.schemas import ClassSummary, Label
from streamforest.streaming.metrics import accumulators, classification
from streamforest.streaming.metrics.accumulators import (
    CORRECT,
    NO_PREDICTION,
    RECENT_ROWS,
    WEIGHT,
    AccuracyHistory,
    MetricAccumulator,
    ScoredRows,
)
from streamforest.streaming.metrics.base import ROW_COUNT, Metrics
from streamforest.streaming.metrics.classification import safe_divide
from streamforest.streaming.metrics.drift import DriftDetector, DriftDetectorState
from streamforest.streaming.metrics.score_archive import ScoreArchive, ScoreChunk, ScoreWindow


class PrequentialMetrics(Metrics):
    """Classification metrics over all rows and over recent rows, in bounded memory."""

    def __init__(self, n_classes: int = 0) -> None:
        self.rows_seen = 0
        self._overall = MetricAccumulator.create_empty(n_classes)
        self._recent = ScoredRows.create_empty(RECENT_ROWS, n_classes)
        self._archive = ScoreArchive()
        self._history = AccuracyHistory.create_empty(n_classes)
        self._drift = DriftDetector()

    @property
    def memory_bytes(self) -> int:
        return (
            count_bytes([self._overall, self._recent, self._history]) + self._archive.memory_bytes
        )

    @property
    def baselines(self) -> Int32Array:
        """The current predictions of the majority and last-label baselines."""
        return self._history.baselines.flatten()

    @property
    def accuracy(self) -> float | None:
        return safe_divide(self._overall.sums[CORRECT], self._overall.sums[WEIGHT])

    @property
    def recent_accuracy(self) -> float | None:
        labels, predicted, _, _, weights = self._recent
        total_weight = weights[predicted != NO_PREDICTION].sum()
        return safe_divide(weights[predicted == labels].sum(), total_weight)

    def get_score(self) -> tuple[str, float | None]:
        return "accuracy", self.accuracy

    def summarize_recent_rows(self) -> dict[str, float | None]:
        return {"accuracy": self.recent_accuracy}

    def record_labels(self, labels: Int32Array, weights: Float64Array) -> None:
        self.record_predictions(labels, None, None, weights)

    def record_predictions(
        self,
        labels: Int32Array,
        predicted: Int32Array | None,
        probabilities: Float64Array | None,
        weights: Float64Array,
        baselines: Int32Array | None = None,
    ) -> bool:
        """Score rows of positive weight, and return whether that detected a drift.

        A row without a prediction (`predicted` is None, or `NO_PREDICTION` for that row) is
        counted but not scored. For delayed labels, pass each row's `baselines` from the time of
        its prediction, so that the baselines have the same label delay as the model.
        """
        if not len(labels):
            return False
        if predicted is None or probabilities is None:
            _, predicted, _, probabilities, _ = ScoredRows.create_empty(len(labels), 0)
        if baselines is None:
            baselines = self._history.baselines.repeat(len(labels), axis=0)
        # Fixed dtypes and memory layouts, so that the kernel is compiled only once.
        rows = ScoredRows(
            np.array(labels, np.int32),
            np.array(predicted, np.int32),
            np.array(baselines, np.int32, order="C"),
            np.array(probabilities, np.float64, order="C"),
            np.array(weights, np.float64),
        )
        n_classes = max(int(rows.labels[rows.labels.argmax()]) + 1, rows.probabilities.shape[1])
        if n_classes > len(self._overall.class_counts):
            self._overall = self._overall.pad_classes(n_classes)
            self._recent = self._recent.pad_classes(n_classes)
            self._history = self._history.pad_classes(n_classes)
        return self._drift.update(self._record_rows(rows), self.rows_seen)

    def _record_rows(self, rows: ScoredRows) -> bytes:
        """Return the error flags of the rows that have a prediction."""
        errors = []
        while len(rows.labels) >= (n_free_slots := RECENT_ROWS - self.rows_seen % RECENT_ROWS):
            errors.append(self._accumulate_rows(_select_rows(rows, slice(n_free_slots))))
            self._archive = self._archive.with_chunk(self._create_chunk(RECENT_ROWS))
            rows = _select_rows(rows, slice(n_free_slots, None))
        errors.append(self._accumulate_rows(rows))
        return b"".join(errors)

    def _accumulate_rows(self, rows: ScoredRows) -> bytes:
        errors = accumulators.record_rows(
            rows, self._overall, self._recent, self._history, self.rows_seen
        )
        self.rows_seen += len(rows.labels)
        return errors.tobytes()

    def _create_chunk(self, n_slots: int) -> ScoreChunk:
        return ScoreChunk.from_rows(self._copy_scored_rows(np.arange(n_slots)))

    def _copy_scored_rows(self, slots: IndexArray) -> ScoredRows:
        slots = slots[self._recent.predicted[slots] != NO_PREDICTION]
        return ScoredRows(*(array.take(slots, axis=0) for array in self._recent))

    def reset(self) -> PrequentialMetrics:
        metrics = PrequentialMetrics(len(self._overall.class_counts))
        metrics.rows_seen = self.rows_seen
        metrics._history.baselines[:] = self._history.baselines
        metrics._drift = self._drift.reset_count()
        return metrics

    def get_recent_rows(self) -> ScoredRows:
        """Return a copy of the recent rows that had a prediction, oldest first."""
        return self._copy_scored_rows(np.roll(np.arange(RECENT_ROWS), -self.rows_seen))

    def get_score_window(self) -> ScoreWindow:
        """Return the input of `compute_class_curves`. Only the recent rows are copied."""
        newest_chunk = self._create_chunk(self.rows_seen % RECENT_ROWS)
        return ScoreWindow((*self._archive.chunks, newest_chunk), self.get_recent_rows())

    def summarize_classes(self, classes: Sequence[Label]) -> list[ClassSummary]:
        """Return each class's precision, recall and predicted share over the recent rows.

        Needs no lock: during learning, the rows that are being overwritten may be miscounted.
        """
        labels, predicted, _, _, weights = self._recent
        slots = np.flatnonzero((predicted := predicted.copy()) != NO_PREDICTION)
        return classification.summarize_classes(
            labels[slots], predicted[slots], weights[slots], classes
        )

    def build_report(self, classes: Sequence[object]) -> dict[str, Any]:
        recent_rows = self.get_recent_rows()
        recent = MetricAccumulator.create_empty(len(self._overall.class_counts))
        accumulators.accumulate_rows(recent, recent_rows)
        span = accumulators.compute_history_span(self.rows_seen)
        return {
            "rows_seen": self.rows_seen,
            **classification.compute_metrics(self._overall, classes),
            "recent": {
                "rows": len(recent_rows.labels),
                **classification.compute_metrics(recent, classes),
                "confusion": classification.compute_confusion(recent_rows, classes),
            },
            "history": [
                {"row": min(point * span, self.rows_seen)} | classification.compute_accuracies(sums)
                for point, sums in enumerate(self._history.sums, 1)
                if sums[WEIGHT] > 0
            ],
            **self._build_drift_report(),
        }

    def to_state(self) -> dict[str, Any]:
        return {
            "rows_seen": self.rows_seen,
            "overall": dump(self._overall),
            "recent": dump(self._recent),
            "archive": self._archive.to_state(),
            "history": dump(self._history),
            "drift": self._drift.state.model_dump(),
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        try:
            n_classes = len(state["overall"]["histograms"])
            metrics = cls(n_classes)
            metrics.rows_seen = ROW_COUNT.validate_python(state["rows_seen"])
            metrics._overall = _load_arrays(metrics._overall, state, "overall")
            metrics._recent = _load_arrays(metrics._recent, state, "recent")
            with state_path("archive"):
                metrics._archive = ScoreArchive.from_state(state["archive"], n_classes)
            metrics._history = _load_arrays(metrics._history, state, "history")
            metrics._drift = DriftDetector(DriftDetectorState.model_validate(state["drift"]))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise DamagedStateError(f"Invalid stored metrics: {error!r}") from error
        # The kernels use these as indices, without bounds checks.
        recent_rows = metrics.get_recent_rows()
        check_range("recent labels", recent_rows.labels, n_classes)
        check_range("recent predictions", recent_rows.predicted, n_classes)
        check_range("baselines", metrics.baselines, n_classes, start=NO_PREDICTION)
        return metrics


def _select_rows(rows: ScoredRows, selection: slice) -> ScoredRows:
    return ScoredRows._make(array[selection] for array in rows)


def _load_arrays[Arrays: (ScoredRows, MetricAccumulator, AccuracyHistory)](
    template: Arrays, state: Mapping[str, Any], key: str
) -> Arrays:
    with state_path(key):
        arrays: Arrays = load(template, state[key])
        for name in template._fields:
            check_shape(name, getattr(arrays, name), getattr(template, name).shape)
    return arrays
