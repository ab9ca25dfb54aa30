"""A paired comparison of two models' losses on the same rows of a stream.

Neighboring rows are correlated, so a t-test on single rows would report differences that are only
noise. This is the Diebold-Mariano test with a batch-means variance: it treats only the means of a
few long runs of consecutive rows as independent (Ibragimov and Müller, 2010).
"""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
import scipy

from streamforest.models.numerics.arrays import Float64Array
from streamforest.models.state import check_finite
from streamforest.schemas import LossComparison
from streamforest.streaming.row_losses import LOSS_COUNT, RowLosses

DEFAULT_COMPARISON_ROWS = 10_000
MAX_COMPARISON_ROWS = 100_000
MIN_TEST_ROWS = 1000
BATCH_COUNT = 20
SIGNIFICANCE_LEVEL = 0.01  # Stricter than usual, because operators look more than once.

_WIDTH = 1 + 2 * LOSS_COUNT  # The weight, the champion's losses, and the challenger's.


class PairedLosses:
    """The newest `MAX_COMPARISON_ROWS` pairs. One thread may add while others read."""

    def __init__(self) -> None:
        self._buffer: Float64Array = np.empty((0, _WIDTH))
        self._rows = self._buffer  # A prefix of the buffer, which is never overwritten.

    def __len__(self) -> int:
        return min(len(self._rows), MAX_COMPARISON_ROWS)

    @property
    def memory_bytes(self) -> int:
        return self._buffer.nbytes

    def add(self, champion: RowLosses, challenger: RowLosses) -> None:
        """Keep the rows that both models predicted."""
        pairs = np.hstack([champion, challenger[:, 1:]])
        pairs = pairs[np.isfinite(pairs).all(axis=1)][-MAX_COMPARISON_ROWS:]
        if (start := len(self._rows)) + len(pairs) > len(self._buffer):
            start = min(start, MAX_COMPARISON_ROWS - len(pairs))
            self._buffer = np.empty(((start + len(pairs)) * 5 // 4, _WIDTH))
            self._buffer[:start] = self._rows[len(self._rows) - start :]
        self._buffer[start : start + len(pairs)] = pairs
        self._rows = self._buffer[: start + len(pairs)]

    def compare_losses(self, names: Sequence[str], row_count: int) -> dict[str, LossComparison]:
        """Over the newest `row_count` pairs. It is empty if there are none."""
        if not len(rows := self._rows[-row_count:]):
            return {}
        return {
            name: _compare_loss(rows[:, column], rows[:, column + LOSS_COUNT], rows[:, 0])
            for column, name in enumerate(names, 1)
        }

    def to_state(self) -> Float64Array:
        return self._rows[-MAX_COMPARISON_ROWS:]

    @classmethod
    def from_state(cls, state: Float64Array) -> Self:
        losses = cls()
        losses._buffer = losses._rows = state.astype(np.float64).reshape(-1, _WIDTH)
        check_finite("paired losses", losses._rows)
        return losses


def _compare_loss(
    champion: Float64Array, challenger: Float64Array, weights: Float64Array
) -> LossComparison:
    shares, differences = weights / weights.sum(), challenger - champion
    difference = float(shares @ differences)
    comparison = LossComparison(
        champion=float(shares @ champion),
        challenger=float(shares @ challenger),
        difference=difference,
        interval=None,
        p_value=None,
        significant=False,
    )
    if len(weights) < MIN_TEST_ROWS:
        return comparison
    starts = np.arange(BATCH_COUNT) * len(weights) // BATCH_COUNT
    residuals, degrees = (
        np.add.reduceat(shares * (differences - difference), starts),
        BATCH_COUNT - 1,
    )
    standard_error = math.hypot(*residuals) * math.sqrt(BATCH_COUNT / degrees)
    # A late label's prediction is stored as float32, and rounding alone must not be significant.
    standard_error = max(standard_error, 1e-6 * comparison["champion"], 1e-100)
    statistic = abs(difference) / standard_error
    p_value = 2 * float(scipy.special.stdtr(degrees, -statistic))
    margin = standard_error * float(scipy.special.stdtrit(degrees, 1 - SIGNIFICANCE_LEVEL / 2))
    return comparison | {
        "interval": [difference - margin, difference + margin],
        "p_value": p_value,
        "significant": p_value < SIGNIFICANCE_LEVEL,
    }
