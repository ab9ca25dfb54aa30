"""Detection of increases in the error rate, with river's ADWIN."""

from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt

from streamforest.models.numerics.arrays import Float64Array

# ADWIN receives the error count of each group of rows. That keeps the bound of single rows (the
# group mean would make it far looser) with a twentieth of the calls.
ROWS_PER_GROUP = 20
GROUPS_BETWEEN_CHECKS = 5
MAX_GROUPS = 4096
MAX_EVENTS = 100
CALIBRATION_ROWS = 200
LARGE_ERROR_QUANTILE = 0.75
MIN_MAE_RATIO = 1.25  # Errors are autocorrelated, so ADWIN also reports smaller fluctuations.

type AbsoluteError = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class DriftEvent(BaseModel, frozen=True):
    """An error is a rate or, in regression, a mean absolute error."""

    row: NonNegativeInt
    error_before: AbsoluteError
    error_after: AbsoluteError


class DriftDetectorState(BaseModel):
    """Replaying the error counts in `groups` rebuilds ADWIN exactly. Fields are stored keys."""

    error_counts: list[Annotated[int, Field(ge=0, le=ROWS_PER_GROUP)]] = Field(
        [], max_length=MAX_GROUPS
    )
    partial_group_rows: int = Field(0, ge=0, lt=ROWS_PER_GROUP)  # of the incomplete last group
    partial_group_errors: int = Field(0, ge=0, lt=ROWS_PER_GROUP)
    event_count: NonNegativeInt = 0  # since the last reset, even if dropped from `events`
    events: list[DriftEvent] = Field([], max_length=MAX_EVENTS)


class DriftDetector:
    def __init__(self, state: DriftDetectorState | None = None) -> None:
        self.state = state or DriftDetectorState()

    def get_counted_events(self) -> list[DriftEvent]:
        """Return the stored events since the last `reset_count`."""
        return self.state.events[-self.state.event_count :] if self.state.event_count else []

    def reset_count(self) -> Self:
        """Return a copy that has counted no event, and detects the same drifts from here on."""
        return type(self)(self.state.model_copy(update={"event_count": 0}, deep=True))

    def update(self, errors: bytes, last_row: int) -> bool:
        """Add one byte per row, 1 if it was misclassified. Return whether the error rate rose."""
        state = self.state
        drift_detected, start = False, 0
        for stop in range(
            ROWS_PER_GROUP - state.partial_group_rows, len(errors) + 1, ROWS_PER_GROUP
        ):
            n_errors = errors.count(1, start, stop) + (0 if start else state.partial_group_errors)
            self._adwin.update(n_errors)
            state.error_counts.append(n_errors)
            if self._adwin.drift_detected:
                drift_detected |= self._handle_change(row=last_row - len(errors) + stop)
            elif len(state.error_counts) >= MAX_GROUPS:
                self._reset_adwin(state.error_counts[MAX_GROUPS // 2 :])
            start = stop
        state.partial_group_errors = errors.count(1, start) + (
            0 if start else state.partial_group_errors
        )
        state.partial_group_rows = (state.partial_group_rows + len(errors)) % ROWS_PER_GROUP
        return drift_detected

    def _handle_change(self, row: int) -> bool:
        if increase := self._measure_increase(_find_change_point(self.state.error_counts)):
            event = DriftEvent(row=row, error_before=increase[0], error_after=increase[1])
            self.state.events = [*self.state.events, event][-MAX_EVENTS:]
            self.state.event_count += 1
        self._reset_adwin([])
        return increase is not None

    def _measure_increase(self, change_point: int) -> tuple[float, float] | None:
        """Return the errors before and after the group `change_point`, unless they fell."""
        rates = np.array(self.state.error_counts) / ROWS_PER_GROUP
        before, after = float(rates[:change_point].mean()), float(rates[change_point:].mean())
        return (before, after) if after > before else None

    @cached_property
    def _adwin(self) -> Any:
        from river.drift import ADWIN  # a one-second import, which prediction does not need

        adwin = ADWIN(clock=GROUPS_BETWEEN_CHECKS, min_window_length=2)
        for n_errors in self.state.error_counts:
            adwin.update(n_errors)
        return adwin

    def _reset_adwin(self, groups: list[int]) -> None:
        self.state.error_counts = groups
        del self._adwin


class RegressionDriftState(DriftDetectorState):
    threshold: AbsoluteError | None = None
    # Those of an incomplete group or, while there is no threshold, of the calibration.
    buffered_errors: list[AbsoluteError] = Field([], max_length=CALIBRATION_ROWS)
    group_maes: list[AbsoluteError] = Field([], max_length=MAX_GROUPS)


class RegressionDriftDetector(DriftDetector):
    """Counts the errors above a threshold, so neither the scale nor an outlier matters.

    The threshold is a quantile of the first errors after each change. If it adapted continuously,
    the recovery from a drift would look like another one.
    """

    state: RegressionDriftState

    def add_errors(self, errors: Float64Array, last_row: int) -> bool:
        """Add absolute errors, and return whether they rose."""
        state, drift_detected, start = self.state, False, 0
        buffered = state.buffered_errors + errors.tolist()
        while True:
            stop = start + (CALIBRATION_ROWS if state.threshold is None else ROWS_PER_GROUP)
            if stop > len(buffered):
                state.buffered_errors = buffered[start:]
                return drift_detected
            group, start = buffered[start:stop], stop
            if state.threshold is None:
                state.threshold = float(np.quantile(group, LARGE_ERROR_QUANTILE))
            else:
                state.group_maes.append(sum(group) / len(group))
                flags = bytes(map(state.threshold.__lt__, group))
                drift_detected |= self.update(flags, last_row - len(buffered) + stop)

    def _measure_increase(self, change_point: int) -> tuple[float, float] | None:
        if not super()._measure_increase(change_point):
            return None
        maes = self.state.group_maes  # Medians, because one outlier can dominate a mean.
        before, after = (float(np.median(part)) for part in np.split(maes, [change_point]))
        return (before, after) if after > MIN_MAE_RATIO * before else None

    def _reset_adwin(self, groups: list[int]) -> None:
        super()._reset_adwin(groups)
        del self.state.group_maes[: len(self.state.group_maes) - len(groups)]
        if not groups:
            self.state.threshold = None


def _find_change_point(groups: list[int]) -> int:
    """Return the index of the first group after the most likely change.

    ADWIN's own window cannot give the direction of the change: it still holds mostly old rows.
    """
    rates = np.array(groups) / ROWS_PER_GROUP
    sizes = np.arange(1, len(rates))
    contrast = (rates - rates.mean()).cumsum()[:-1] ** 2 / (sizes * sizes[::-1])
    return int(sizes[contrast.argmax()])
