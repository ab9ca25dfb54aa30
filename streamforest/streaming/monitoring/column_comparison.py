"""One column's rates and alerts."""

from collections.abc import Iterator

import numpy as np

from streamforest.data.column_types import FEATURE_TYPES
from streamforest.data.schema import Column
from streamforest.models.numerics.arrays import Float64Array
from streamforest.schemas import ColumnInputs, InputAlert
from streamforest.streaming.monitoring import two_sample
from streamforest.streaming.monitoring.prediction_log import UNRECORDED
from streamforest.streaming.monitoring.two_sample import Proportion, Shift

MIN_ALERT_ROWS = 100  # Of predicted rows.
MIN_MISSING_INCREASE = 0.2
MIN_UNSEEN_INCREASE = 0.02
MIN_SHIFT = 0.15
MIN_PRESENCE_RATIO = 4  # A sparse column or a tag alerts if it becomes this many times rarer.


class ColumnComparison:
    def __init__(
        self, column: Column, features: list[int], reference: Float64Array, recent: Float64Array
    ) -> None:
        """`features` hold the column's values, including those from before a change of type."""
        self._column, self._reference, self._recent = column, reference, recent
        self._reference_presence = _count_present(reference[:, features])
        self._presence = _count_present(recent[:, features])
        codes = self._get_samples(column.feature_indices.get("category"))
        self._unseen = two_sample.count_unseen(*codes, int(self._presence.successes))
        self._expected_unseen = two_sample.estimate_unseen(
            codes[0], int(self._reference_presence.successes)
        )
        self._shifts = [self._compute_shift(*item) for item in column.value_indices.items()]

    def build_summary(self) -> ColumnInputs:
        return ColumnInputs(
            missing_rate=round(self._presence.complement.rate, 6),
            learned_missing_rate=round(self._reference_presence.complement.rate, 6),
            unseen_rate=round(self._unseen.total.rate, 6),
            shift=round(max(shift.size for shift in self._shifts), 6),
        )

    def find_alert(self) -> InputAlert | None:
        """Only the most specific alert, because a renamed category is a shift too."""
        return next(self._iter_alerts(), None) if self._presence.trials >= MIN_ALERT_ROWS else None

    def _iter_alerts(self) -> Iterator[InputAlert]:
        name = self._column.name
        missing, learned_missing = self._presence.complement, self._reference_presence.complement
        if missing.exceeds(
            learned_missing, margin=MIN_MISSING_INCREASE
        ) or self._reference_presence.exceeds(self._presence, ratio=MIN_PRESENCE_RATIO):
            detail = (
                f"Column {name!r} is missing in {missing.rate:.0%} of the predicted rows, and in "
                f"{learned_missing.rate:.0%} of the learned rows."
            )
            yield InputAlert(column=name, type="missing", detail=detail)
        if any(
            observed.exceeds(expected, margin=MIN_UNSEEN_INCREASE, ratio=2)
            for observed, expected in zip(self._unseen, self._expected_unseen, strict=True)
        ):
            detail = (
                f"In column {name!r}, {self._unseen.total.rate:.0%} of the predicted values are "
                f"not among the learned rows; expected {self._expected_unseen.total.rate:.0%}."
            )
            yield InputAlert(column=name, type="unseen", detail=detail)
        for shift, (type_name, index) in zip(
            self._shifts, self._column.value_indices.items(), strict=True
        ):
            if shift.is_significant and shift.size >= MIN_SHIFT:
                detail = f"The distribution of column {name!r} has shifted by {shift.size:.2f}."
                if type_name == "number":
                    detail += self._describe_quantiles(index)
                yield InputAlert(column=name, type="shift", detail=detail)
        for tag, index in self._column.tag_indices.items():
            learned, predicted = (Proportion(v.sum(), len(v)) for v in self._get_samples(index))
            if learned.exceeds(predicted, ratio=MIN_PRESENCE_RATIO):
                detail = (
                    f"In column {name!r}, {predicted.rate:.0%} of the predicted rows have the tag "
                    f"{tag!r}, and {learned.rate:.0%} of the learned rows."
                )
                yield InputAlert(column=name, type="shift", detail=detail)

    def _compute_shift(self, type_name: str, index: int) -> Shift:
        samples, feature_type = self._get_samples(index), FEATURE_TYPES[type_name]
        if feature_type.is_categorical:
            return two_sample.compute_categorical_shift(*samples)
        if feature_type.is_datetime:
            return two_sample.compute_magnitude_shift(*samples)
        return two_sample.compute_numeric_shift(*samples)

    def _describe_quantiles(self, index: int) -> str:
        learned, predicted = (
            "{:.4g} to {:.4g}".format(*np.quantile(values, [0.05, 0.95], method="nearest"))
            for values in self._get_samples(index)
        )
        return f" The central 90% is {predicted} in predicted rows, and {learned} in learned rows."

    def _get_samples(self, index: int | None) -> tuple[Float64Array, Float64Array]:
        if index is None:
            return np.zeros(0), np.zeros(0)
        reference, recent = self._reference[:, index], self._recent[:, index]
        return reference[np.isfinite(reference)], recent[np.isfinite(recent)]


def _count_present(values: Float64Array) -> Proportion:
    """Rows that were predicted before the model had the column do not count."""
    present_count = int(np.isfinite(values).any(axis=1).sum())
    return Proportion(present_count, int((values != UNRECORDED).any(axis=1).sum()))
