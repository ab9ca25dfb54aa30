"""Online standardization and winsorizing of targets, so that learners can work in float32."""

import math

import numpy as np

from streamforest.models import state
from streamforest.models.numerics.arrays import Float32Array, Float64Array
from streamforest.models.state import Serializable, stored
from streamforest.models.task import TargetRescaling
from streamforest.utils.target_limit import MAX_TARGET as MAX_TARGET

MAX_RECENT_TARGETS = 8192
MAX_CHECK_INTERVAL = 1000  # In rows.
MAX_SCALE_ERROR = 4  # The mean may move by this many spreads, and the spread by this factor.
MAX_FACTOR = 1e100  # Of a rescaling. Its result is clipped, so a larger factor would only overflow.
OUTLIER_ROW_COUNTS = (5, 100)  # From each of these row counts, one more outlier is tolerated.

ORIGIN, SPREAD, LOWER, UPPER = range(4)


@stored("scale", "recent_targets", "rows_seen", "next_check_row")
class TargetScaler(Serializable):
    """Targets are clipped to the recent range, widened by its own width on both sides.

    That range ignores the two most extreme values at each end. An isolated absurd value is thus
    clipped, but a heavy tail, a trend or a new level is not, and the mean stays nearly unbiased.
    """

    def __init__(self, budget: int) -> None:
        self.max_recent_targets = min(budget // 8, MAX_RECENT_TARGETS)
        self.scale = np.zeros(4)  # `SPREAD` is 0 while the target is constant.
        self.recent_targets: Float64Array = np.zeros(0)
        self.rows_seen = self.next_check_row = 0

    @property
    def spread(self) -> float:
        return float(self.scale[SPREAD])

    def clip_values(self, values: Float64Array) -> Float64Array:
        return np.asarray(np.minimum(np.maximum(values, self.scale[LOWER]), self.scale[UPPER]))

    def is_within_limits(self, target: float) -> bool:
        return bool(self.scale[LOWER] <= target <= self.scale[UPPER])

    def scale_values(self, values: Float64Array) -> Float32Array:
        scaled = (self.clip_values(values) - self.scale[ORIGIN]) / (self.spread or 1)
        return np.asarray(scaled, np.float32)

    def unscale_values(self, scaled: Float32Array) -> Float64Array:
        return self.clip_values(self.scale[ORIGIN] + self.scale[SPREAD] * scaled)

    def observe_targets(self, targets: Float64Array) -> TargetRescaling | None:
        """Call before scaling `targets`. If the scale changes, return the map from old to new."""
        n_old = max(0, self.max_recent_targets - len(targets))
        recent = np.concatenate([self.recent_targets[-n_old:][:n_old], targets])
        self.recent_targets = recent[-self.max_recent_targets :].copy()
        self.rows_seen += len(targets)
        if self.rows_seen < self.next_check_row and (self.clip_values(targets) == targets).all():
            return None
        self.next_check_row = self.rows_seen + min(self.rows_seen // 4, MAX_CHECK_INTERVAL)
        return self._fit_scale(recent)

    def validate_state(self) -> None:
        state.check_shape("scale", self.scale, (4,))
        for name in ("scale", "recent_targets"):
            is_valid = np.abs(getattr(self, name)) <= 4 * MAX_TARGET
            state.check_absent(f"NaN or too large values in {name}", ~is_valid)
        _, spread, lower, upper = self.scale
        state.check_state(spread >= 0 and lower <= upper, "spread >= 0 and ordered limits")

    def _fit_scale(self, targets: Float64Array) -> TargetRescaling | None:
        n_outliers = sum(len(targets) >= count for count in OUTLIER_ROW_COUNTS)
        ordered = np.sort(targets)
        low, high = ordered[n_outliers].item(), ordered[-1 - n_outliers].item()
        old_origin, old_spread = self.scale[[ORIGIN, SPREAD]].tolist()
        if low == high and old_spread and self.rows_seen > self.max_recent_targets:
            return None  # Other values are rare, but the learners' windows may still hold some.
        width = high - low
        self.scale[[LOWER, UPPER]] = low - width, high + width
        unit_values = (self.clip_values(targets) - low) / (width or 1)  # Squares cannot underflow.
        origin, spread = low + width * float(unit_values.mean()), width * float(unit_values.std())
        if (
            abs(origin - old_origin) <= MAX_SCALE_ERROR * old_spread
            and old_spread / MAX_SCALE_ERROR <= spread <= MAX_SCALE_ERROR * old_spread
        ):
            return None
        self.scale[[ORIGIN, SPREAD]] = origin, spread
        unit = max(spread, old_spread / MAX_FACTOR) if spread else math.inf
        lower, upper = self.scale_values(self.scale[[LOWER, UPPER]]).tolist()
        return TargetRescaling(old_spread / unit, (old_origin - origin) / unit, lower, upper)
