"""Adaptive conformal prediction (Gibbs and Candes, 2021), for every level at once.

A score is a row's absolute error divided by its expected error. An interval's radius is a quantile
of the recent scores, times a multiplier. The quantile lags behind drift, and the multiplier makes
up for it: it integrates the miscoverage of the default level, as in quantile tracking (Angelopoulos
et al., 2023).
"""

import math

import numpy as np

from streamforest.models import state
from streamforest.models.numerics.arrays import BoolArray, Float64Array
from streamforest.models.state import Serializable, stored

DEFAULT_INTERVAL_LEVEL = 0.9
MAX_SCORES = 2000
MAX_SCORE = 1e30  # Fits float32.
TINY = np.finfo(np.float64).smallest_subnormal
MAX_GAIN = 0.005  # Per row, on the logarithm of the multiplier.
GAIN_PER_DELAY = 3.0  # With late feedback, the integrator oscillates from about 4.5 / delay.
MIN_MULTIPLIER, MAX_MULTIPLIER = 0.7, 4.0


@stored("scores", "multiplier")
class ConformalCalibrator(Serializable):
    def __init__(self) -> None:
        self.scores = np.zeros(0, np.float32)
        self.multiplier = 1.0

    def compute_radius(self, level: float) -> float:
        """Return the radius of an interval at `level`, in units of the row's expected error."""
        n_scores = len(self.scores)
        if (rank := math.ceil((n_scores + 1) * level) - 1) < n_scores:
            quantile = float(np.partition(self.scores, rank)[rank])
        else:  # Too few scores for this level, so assume that their tail is exponential.
            excess = -math.log((1 - level) * (n_scores + 1))
            quantile = float(self.scores.max(initial=0)) + max(excess, 0)
        return self.multiplier * quantile

    def add_scores(self, errors: Float64Array, expected_errors: Float64Array) -> None:
        scores = np.minimum(errors, MAX_SCORE * expected_errors) / np.maximum(expected_errors, TINY)
        self.scores = np.concatenate([self.scores, scores], dtype=np.float32)[-MAX_SCORES:]

    def track_coverage(self, is_missed: BoolArray, delays: Float64Array) -> None:
        """`delays` counts the rows learned since each prediction, up to the end of this batch."""
        gains = np.minimum(GAIN_PER_DELAY / np.maximum(delays, 1), MAX_GAIN)
        step = float((gains * (is_missed - (1 - DEFAULT_INTERVAL_LEVEL))).sum())
        self.multiplier = min(max(self.multiplier * math.exp(step), MIN_MULTIPLIER), MAX_MULTIPLIER)

    def validate_state(self) -> None:
        state.check_range("scores", self.scores, np.inf)
        state.check_range(
            "multiplier", np.array(self.multiplier), 2 * MAX_MULTIPLIER, MIN_MULTIPLIER
        )
