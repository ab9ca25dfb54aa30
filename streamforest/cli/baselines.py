"""A replay's metrics beside its baselines, which it computes from its own labels.

The service's baselines cover every row of the model, which a replay may share with others.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from pydantic import BaseModel

from streamforest.cli.source_reader import get_canonical_labels
from streamforest.connectors.replay_progress import ReplayProgress
from streamforest.data.column_encoding import series_to_list
from streamforest.data.column_types import Float64Array
from streamforest.data.targets import parse_targets
from streamforest.schemas import Task
from streamforest.streaming.regression_errors import TargetMoments, compute_errors


class ClassBaselines(BaseModel):
    """The majority class and the last label."""

    class_weights: dict[str, float] = {}
    majority: str | None = None
    last_label: str | None = None
    scored_weight: float = 0
    majority_weight: float = 0
    last_label_weight: float = 0

    def record_rows(self, labels: pl.Series, weights: Float64Array, block_size: int) -> None:
        row_labels = get_canonical_labels(labels)
        for start in range(0, len(labels), block_size):
            span = slice(start, start + block_size)
            self._record_block(row_labels[span], weights[span].tolist())

    def _record_block(self, labels: Sequence[str], weights: Sequence[float]) -> None:
        """Score the block with the earlier blocks' predictions, as the model is scored."""
        totals, majority, last_label = self.class_weights, self.majority, self.last_label
        previous_totals = dict(totals)
        for label, weight in zip(labels, weights, strict=True):
            if weight:
                totals[label] = totals.get(label, 0) + weight
                if majority is None or totals[label] > totals[majority]:
                    majority = label
                last_label = label
        if self.majority is not None and self.last_label is not None:
            self.scored_weight += sum(weights)
            self.majority_weight += totals[self.majority] - previous_totals[self.majority]
            self.last_label_weight += totals[self.last_label] - previous_totals[self.last_label]
        self.majority, self.last_label = majority, last_label

    def get_score(self, progress: ReplayProgress) -> tuple[str, float | None]:
        return "accuracy", progress.accuracy

    def build_metrics(self, progress: ReplayProgress) -> dict[str, Any]:
        correct = {"majority": self.majority_weight, "last_label": self.last_label_weight}
        scored = self.scored_weight
        baselines = {name: weight / scored if scored else None for name, weight in correct.items()}
        return {"task": "classification", "accuracy": progress.accuracy, "baselines": baselines}


class ValueBaselines:
    """The running mean and the last value."""

    def __init__(self) -> None:
        self._all_targets, self._scored_targets = TargetMoments(), TargetMoments()
        self._last_value = 0.0
        self._error_sums = np.zeros((2, 2))  # [baseline, absolute or squared]

    def record_rows(self, labels: pl.Series, weights: Float64Array, block_size: int) -> None:
        all_targets = parse_targets(series_to_list(labels))
        for start in range(0, len(labels), block_size):
            rows = start + np.flatnonzero(weights[start : start + block_size])
            targets = all_targets[rows]
            if self._all_targets.weight:
                errors = np.abs(targets - [[self._all_targets.mean], [self._last_value]])
                self._error_sums += np.stack([errors, errors**2], axis=1) @ weights[rows]
                self._scored_targets.add_targets(targets, weights[rows])
            self._all_targets.add_targets(targets, weights[rows])
            self._last_value = targets[-1] if len(rows) else self._last_value

    def get_score(self, progress: ReplayProgress) -> tuple[str, float | None]:
        return "rmse", self.build_metrics(progress)["rmse"]

    def build_metrics(self, progress: ReplayProgress) -> dict[str, Any]:
        (weight, absolute, squared, covered), scored = progress.error_sums, self._scored_targets
        pairs = zip(("mean", "last_value"), self._error_sums.tolist(), strict=True)
        return {
            "task": "regression",
            **compute_errors(absolute, squared, weight, scored.variance),
            "interval_coverage": covered / weight if weight else None,
            "baselines": {
                name: compute_errors(sums[0], sums[1], scored.weight, scored.variance)
                for name, sums in pairs
            },
        }


BASELINES_BY_TASK: dict[Task, type[ClassBaselines | ValueBaselines]] = {
    "classification": ClassBaselines,
    "regression": ValueBaselines,
}
