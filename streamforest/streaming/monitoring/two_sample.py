"""Two-sample statistics of one feature. Samples are in order of arrival, without missing values.

A stream's rows are not independent, so significance alone would raise alerts all the time. Each
statistic is therefore also compared with its value between the two halves of the reference.
Significance levels are near 1e-8, since a monitor repeats each test for every column and scrape.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

from streamforest.models.numerics.arrays import Float64Array

MIN_SAMPLE_SIZE = 10
CRITICAL_G = 33.0  # The likelihood ratio statistic, with one degree of freedom.
SIGNIFICANCE_LEVEL = 1e-8
MIN_SCALE_RATIO = 5
MIN_LEVEL_SHARE = 0.02  # Rarer categories are pooled.
MIN_MODE_SHARE = 0.3
MIN_TREND_CORRELATION = 0.95  # A step between two stationary distributions reaches 0.75.
MIN_UNIT_RATIO = 500  # Between seconds and milliseconds, with a margin.


class Proportion(NamedTuple):
    successes: float
    trials: int

    @property
    def rate(self) -> float:
        return self.successes / max(1, self.trials)

    @property
    def complement(self) -> Proportion:
        return Proportion(self.trials - self.successes, self.trials)

    def exceeds(self, other: Proportion, *, margin: float = 0.0, ratio: float = 1.0) -> bool:
        """Whether `rate` is above `ratio * other.rate + margin`, and significant by a G-test."""
        if not other.trials or self.rate <= ratio * other.rate + margin:
            return False
        pooled = Proportion(self.successes + other.successes, self.trials + other.trials)
        gain = self._log_likelihood + other._log_likelihood - pooled._log_likelihood
        return 2 * gain > CRITICAL_G

    @property
    def _log_likelihood(self) -> float:
        parts = self, self.complement
        return sum(part.successes * math.log(part.rate) for part in parts if part.successes > 0)


class Distance(NamedTuple):
    value: float  # From 0 to 1.
    chance: float  # Its mean for two samples of one distribution.
    critical: float


class Shift(NamedTuple):
    size: float = 0.0  # The distance in excess of chance and of the reference's own variation.
    is_significant: bool = False


class UnseenCounts(NamedTuple):
    total: Proportion
    most_frequent: Proportion  # Of the one unseen value that occurs most often.


def compute_numeric_shift(reference: Float64Array, recent: Float64Array) -> Shift:
    if min(len(reference), len(recent)) < MIN_SAMPLE_SIZE:
        return Shift()
    shifts = [_compute_shift(_compute_kuiper_distance, reference, recent)]
    values, counts = np.unique(reference, return_counts=True)
    if counts.max() >= MIN_MODE_SHARE * len(reference):  # Zeros would hide a change of unit.
        mode = values[counts.argmax()]
        others = reference[reference != mode], recent[recent != mode]
        size, is_significant = _compute_shift(_compute_kuiper_distance, *others)
        shifts.append(Shift(size, is_significant or _is_rescaled(*others)))
    shift = max(shifts, key=lambda shift: (shift.is_significant, shift.size))
    if shift.size and (_is_monotonic(reference) or _is_monotonic(recent)):
        shift = Shift()
    return max(shift, compute_magnitude_shift(reference, recent))


def compute_magnitude_shift(reference: Float64Array, recent: Float64Array) -> Shift:
    """For timestamps, which always leave the reference's range: only a change of unit counts."""
    if min(len(reference), len(recent)) < MIN_SAMPLE_SIZE:
        return Shift()
    low, high = np.quantile(reference, [0.05, 0.95], method="nearest").tolist()
    if not 0 < high < 1.1 * low:  # A counter that started near 0 can grow by any factor.
        return Shift()
    is_rescaled = (recent > high * MIN_UNIT_RATIO) | (recent < low / MIN_UNIT_RATIO)
    rescaled = Proportion(int(is_rescaled.sum()), len(recent))
    is_significant = rescaled.exceeds(Proportion(0.05 * len(reference), len(reference)))
    return Shift(rescaled.rate, True) if is_significant else Shift()


def compute_categorical_shift(reference: Float64Array, recent: Float64Array) -> Shift:
    return _compute_shift(_compute_total_variation, reference, recent)


def count_unseen(reference: Float64Array, recent: Float64Array, row_count: int) -> UnseenCounts:
    counts = np.unique(recent[~np.isin(recent, reference)], return_counts=True)[1]
    total, maximum = int(counts.sum()), int(counts.max(initial=0))
    return UnseenCounts(Proportion(total, row_count), Proportion(maximum, row_count))


def estimate_unseen(reference: Float64Array, row_count: int) -> UnseenCounts:
    """What `count_unseen` gives for a stream that does not change.

    The Good-Turing estimate covers ids and rare categories, and a holdout those that come in runs.
    """
    singleton_count = int(np.sum(np.unique(reference, return_counts=True)[1] == 1))
    holdout = count_unseen(*_split_halves(reference), row_count)
    return UnseenCounts(
        Proportion(min(row_count, max(singleton_count, 2 * holdout.total.successes)), row_count),
        Proportion(min(row_count, 2 * holdout.most_frequent.successes), row_count),
    )


def _compute_shift(
    compute_distance: Callable[[Float64Array, Float64Array], Distance],
    reference: Float64Array,
    recent: Float64Array,
) -> Shift:
    if min(len(reference), len(recent)) < MIN_SAMPLE_SIZE:
        return Shift()
    distance = compute_distance(reference, recent)
    baseline = max(distance.chance, compute_distance(*_split_halves(reference)).value)
    return Shift(max(0.0, distance.value - baseline), distance.value > distance.critical)


def _compute_kuiper_distance(first: Float64Array, second: Float64Array) -> Distance:
    """Unlike the Kolmogorov-Smirnov statistic, it is as sensitive to scale as to location."""
    first, second = np.sort(first), np.sort(second)
    points = np.concatenate([first, second])
    gaps = first.searchsorted(points, "right") / len(first)
    gaps -= second.searchsorted(points, "right") / len(second)
    error = math.sqrt(1 / len(first) + 1 / len(second))
    return Distance(float(np.ptp(gaps)), 1.25 * error, 3.4 * error)


def _compute_total_variation(first: Float64Array, second: Float64Array) -> Distance:
    """The critical value is a bound on the mean, plus McDiarmid's bound on the deviation."""
    values, codes = np.unique(np.concatenate([first, second]), return_inverse=True)
    parts = np.split(codes, [len(first)])
    shares = np.stack([np.bincount(part, minlength=len(values)) / len(part) for part in parts])
    gaps = (shares[0] - shares[1])[shares.mean(axis=0) >= MIN_LEVEL_SHARE]
    distance = float(np.abs(gaps).sum() + abs(gaps.sum())) / 2  # The last term is the pooled rest.
    error, root = math.sqrt(1 / len(first) + 1 / len(second)), math.sqrt(len(gaps) + 1)
    return Distance(distance, 0.4 * root * error, (0.5 * root + 3) * error)


def _is_rescaled(first: Float64Array, second: Float64Array) -> bool:
    """A t-test on the logarithms of magnitudes, which needs far fewer values than Kuiper's test."""
    logs = [np.log(np.abs(values[values != 0])) for values in (first, second)]
    if min(map(len, logs)) < MIN_SAMPLE_SIZE:
        return False
    degrees = sum(map(len, logs)) - 2
    variance = sum(len(values) * values.var() for values in logs) / degrees
    error = math.sqrt(variance * sum(1 / len(values) for values in logs))
    critical = -error * scipy.special.stdtrit(degrees, SIGNIFICANCE_LEVEL / 2)
    return bool(abs(logs[0].mean() - logs[1].mean()) > max(critical, math.log(MIN_SCALE_RATIO)))


def _is_monotonic(values: Float64Array) -> bool:
    """Whether the values rise or fall with time, as a counter does, apart from some jitter."""
    ranks = np.sort(values).searchsorted(values).astype(np.float64)
    ranks -= ranks.mean()
    ascending = np.sort(ranks)
    covariance = max(ranks @ ascending, ranks @ ascending[::-1])
    return bool(covariance > MIN_TREND_CORRELATION * (ranks @ ranks))


def _split_halves(values: Float64Array) -> tuple[Float64Array, Float64Array]:
    return values[: len(values) // 2], values[len(values) // 2 :]
