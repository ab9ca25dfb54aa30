"""Simulates labels that arrive late or never, and scores every prediction regardless."""

import heapq
import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from streamforest.data import Encoder, to_canonical_string
from streamforest.data.labels import EncodedLabels
from streamforest.schemas import InputWarning, Label, Task
from streamforest.streaming.metrics import (
    METRICS_BY_TASK,
    Metrics,
    PrequentialMetrics,
    RegressionMetrics,
)
from streamforest.streaming.predictions import Prediction
from streamforest.streaming.task_change import check_task_change

NEVER = math.inf


@dataclass(frozen=True)
class LabelDelays:
    """The number of rows that are predicted after a row, before its label arrives."""

    default: float = 0
    by_class: Mapping[str, float] = field(default_factory=dict)  # by canonical label
    # The label policy: a row with no label after `timeout` rows gets `default_label`.
    default_label: Label | None = None
    timeout: float = NEVER

    @property
    def is_immediate(self) -> bool:
        return not (self.default or any(self.by_class.values()))

    def get_delay(self, label: Label) -> float:
        return self.by_class.get(to_canonical_string(label), self.default)


class LabelSimulation:
    """A model's own metrics cover only the rows that it learns, which may all be of one class."""

    def __init__(self, delays: LabelDelays, task: Task | None = None) -> None:
        self._delays = delays
        self._encoder = Encoder(task=task)  # of every true label, even if it never arrives
        self._observed_labels: set[str] = set()  # those that `delays` names
        self._shortest_delay = NEVER
        self._warnings: list[InputWarning] = []
        self._queue: list[tuple[float, int, Label]] = []  # a heap of (due row, row, label)
        self._reset_metrics(rows_seen=0)

    @property
    def task(self) -> Task:
        return self._encoder.task

    def _reset_metrics(self, rows_seen: int) -> None:
        self.metrics: Metrics = METRICS_BY_TASK[self.task]()
        self.metrics.rows_seen, self._scored_count = rows_seen, 0
        # The baselines get every label, in order, after the shortest delay of any class.
        self._baseline_metrics: Metrics = METRICS_BY_TASK[self.task]()
        self._baseline_queue: deque[float] = deque()

    def record_block(self, prediction: Prediction, labels: pl.Series) -> None:
        """Score the next rows' predictions, and schedule their labels."""
        first_row, task = self.metrics.rows_seen, self.task
        encoded, self._encoder = self._encoder.encode_labels(labels)
        if self.task != task:
            self._warnings += check_task_change(first_row)
            self._reset_metrics(first_row)
        self._score_block(prediction, encoded)
        distinct, inverse = np.unique_inverse(encoded)
        distinct_labels = self._encoder.decode_labels(distinct)
        self._observed_labels.update(
            {*map(to_canonical_string, distinct_labels)} & {*self._list_named_labels()}
        )
        schedule = list(map(self._get_delivery, distinct_labels))
        for row, index in enumerate(inverse.tolist(), first_row):
            delay, label = schedule[index]
            if delay < NEVER:
                heapq.heappush(self._queue, (row + delay, row, label))
        self._shortest_delay = shortest = min(self._shortest_delay, *(d for d, _ in schedule))
        self._update_baselines(encoded, 0 if shortest == NEVER else int(shortest))

    def pop_labels(self, due_before: float, max_count: float = math.inf) -> dict[int, Label]:
        """Remove and return, by row, the next labels that are due before row `due_before`."""
        labels: dict[int, Label] = {}
        while self._queue and self._queue[0][0] < due_before and len(labels) < max_count:
            _, row, labels[row] = heapq.heappop(self._queue)
        return labels

    def build_report(self) -> dict[str, Any]:
        """The metrics of all predicted rows. Drift events are left to the model's own report."""
        report = self.metrics.build_report(self._encoder.classes)
        for name in ("rows_seen", "drift_count", "drift_events"):
            del report[name]
        return report | {"rows_scored": self._scored_count}

    def _list_named_labels(self) -> list[str]:
        named = list(self._delays.by_class)
        if self._delays.default_label is not None and self.task == "classification":
            named.append(to_canonical_string(self._delays.default_label))
        return list(dict.fromkeys(named))

    def build_warnings(self) -> list[InputWarning]:
        if not (
            unknown := [n for n in self._list_named_labels() if n not in self._observed_labels]
        ):
            return self._warnings
        detail = f"No row has the label {' or '.join(map(repr, unknown))}. Check the spelling."
        return [
            *self._warnings,
            InputWarning(code="unknown_class", column=None, count=len(unknown), detail=detail),
        ]

    def _get_delivery(self, label: Label) -> tuple[float, Label]:
        """Return the delay and the label that the model gets for a row of class `label`."""
        delay, default_label = self._delays.get_delay(label), self._delays.default_label
        if default_label is None or delay <= self._delays.timeout:
            return delay, label
        encoded, encoder = self._encoder.encode_labels([default_label])
        return self._delays.timeout, encoder.decode_labels(encoded)[0]  # 0, not "0"

    def _score_block(self, prediction: Prediction, labels: EncodedLabels) -> None:
        metrics, weights = self.metrics, np.ones(len(labels))
        baselines = np.tile(self._baseline_metrics.baselines, (len(labels), 1))
        if isinstance(metrics, PrequentialMetrics) and prediction.classes:
            class_indices, self._encoder = self._encoder.encode_labels(prediction.classes)
            predicted, _ = self._encoder.encode_labels(prediction.labels)
            probabilities = np.zeros((len(labels), len(self._encoder.classes)))
            probabilities[:, class_indices] = prediction.probabilities
            metrics.record_predictions(labels, predicted, probabilities, weights, baselines)
            self._scored_count += len(labels)
        elif isinstance(metrics, RegressionMetrics) and prediction.intervals is not None:
            values = np.array(prediction.labels, np.float64)
            estimates = np.column_stack([values, baselines, prediction.intervals])
            metrics.record_predictions(labels, estimates, weights)
            self._scored_count += int(np.isfinite(estimates).all(axis=1).sum())
        else:
            metrics.record_labels(labels, weights)

    def _update_baselines(self, labels: EncodedLabels, delay: int) -> None:
        queue = self._baseline_queue
        queue.extend(labels.tolist())
        due = np.array([queue.popleft() for _ in range(len(queue) - delay)], labels.dtype)
        self._baseline_metrics.record_labels(due, np.ones(len(due)))
