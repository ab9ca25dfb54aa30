"""What the metrics of both tasks have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, TypeAdapter

from streamforest.schemas import ClassSummary, Label
from streamforest.streaming.metrics.drift import DriftDetector

ROW_COUNT: TypeAdapter[int] = TypeAdapter(Annotated[int, Field(ge=0, lt=2**60)])


class Metrics(ABC):
    """Prequential metrics over all rows and over recent rows, in bounded memory."""

    rows_seen: int
    _drift: DriftDetector

    @property
    @abstractmethod
    def baselines(self) -> NDArray[Any]:
        """The current predictions of the two baselines."""

    @abstractmethod
    def record_labels(self, labels: NDArray[Any], weights: NDArray[np.float64]) -> None:
        """Count rows that had no prediction."""

    @property
    def drift_count(self) -> int:
        return self._drift.state.event_count

    @property
    def drift_rows(self) -> list[int]:
        """The rows of the latest drifts, including those before a `reset`."""
        return [event.row for event in self._drift.state.events]

    @abstractmethod
    def get_score(self) -> tuple[str, float | None]:
        """The name and the value of the main metric, over all rows."""

    @abstractmethod
    def summarize_recent_rows(self) -> dict[str, float | None]:
        """The main metrics by name. Needs no lock, like `summarize_classes`."""

    def summarize_classes(self, classes: Sequence[Label]) -> list[ClassSummary]:
        return []

    @abstractmethod
    def build_report(self, classes: Sequence[object]) -> dict[str, Any]:
        """Return all metrics as JSON values. `classes` maps class indices to labels."""

    @abstractmethod
    def reset(self) -> Metrics:
        """Return empty metrics that continue this row count.

        The drift detector keeps its window, so a reset does not change what the model learns.
        The baselines keep their current predictions until the next label.
        """

    @abstractmethod
    def to_state(self) -> dict[str, Any]: ...

    def _build_drift_report(self) -> dict[str, Any]:
        events = [event.model_dump() for event in self._drift.get_counted_events()]
        return {"drift_count": self.drift_count, "drift_events": events}
