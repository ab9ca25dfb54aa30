"""A test for selective labeling: are the labeled rows an unbiased sample of the predicted ones?

An unexpected class mix is not enough, because concept drift causes that too. But under random
sampling the labeled rows have the same predicted probabilities as the unlabeled ones, whatever the
concept, while selection by class favors the rows on which that class was predicted.

In regression the test has two classes: whether a target exceeds the median of the recent ones.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamforest.models.numerics.arrays import BoolArray, Float64Array, Int32Array, resize_array

MIN_LOG_LIKELIHOOD_RATIO = 7.0  # Of the class mix. Chance reaches it about once in 5,000 samples.
MIN_NORMAL_ROWS = 10
MIN_SCORE_Z = 3.0
MIN_SCORE_SHIFT = 0.25  # As a fraction of the shift under selection with a calibrated model.
MIN_RELATIVE_BIAS = 0.15  # The mix's total variation distance, over the fraction without labels.
MIN_PROBABILITY = 1e-4
EXCEEDANCE_BINS = 10
MIN_ROWS_PER_BIN = 10

# The rows of `SampleStatistics.sums`, whose columns are the classes.
LABEL_COUNTS, LABELED_PROBABILITIES, ALL_PROBABILITIES, ALL_SQUARES = range(N_SUMS := 4)


def estimate_exceedance(
    values: Float64Array, recent_values: Float64Array, recent_targets: Float64Array
) -> tuple[float, Float64Array]:
    """Return a threshold, and the probability that the target of each predicted value exceeds it.

    That is the frequency among the recent rows with similar predictions, so it is calibrated for
    any distribution. With too few rows the threshold is NaN.
    """
    if len(recent_values) < EXCEEDANCE_BINS * MIN_ROWS_PER_BIN:
        return math.nan, np.full(len(values), 0.5)
    threshold, ordered = (
        float(np.sort(recent_targets)[len(recent_targets) // 2]),
        np.sort(recent_values),
    )
    edges = ordered[np.arange(1, EXCEEDANCE_BINS) * len(ordered) // EXCEEDANCE_BINS]
    bins = edges.searchsorted(recent_values)
    exceeding = np.bincount(bins, recent_targets > threshold, EXCEEDANCE_BINS)
    frequencies = (exceeding + 0.5) / (np.bincount(bins, minlength=EXCEEDANCE_BINS) + 1)
    return threshold, frequencies[edges.searchsorted(values)]


def classify_targets(
    targets: Float64Array, thresholds: Float64Array, numbers: NDArray[np.int64]
) -> Int32Array:
    """A row without a threshold gets a hash of its sequence number, which shows no selection."""
    random_bits = (numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(63)
    return np.where(np.isnan(thresholds), random_bits, targets > thresholds).astype(np.int32)


class SampleStatistics(NamedTuple):
    """Sums over some labeled rows and over the unlabeled rows among them."""

    sums: Float64Array
    unlabeled_count: float = 0

    @classmethod
    def create_empty(cls) -> Self:
        return cls(np.zeros((N_SUMS, 2)))

    @classmethod
    def from_rows(
        cls, probabilities: NDArray[Any], is_labeled: BoolArray, labels: Int32Array
    ) -> Self:
        """`labels` has one item for each labeled row."""
        n_classes = max(2, probabilities.shape[1], int(labels.max()) + 1)
        if probabilities.shape[1] < 2:  # A model that knows one class has no expectation.
            probabilities = probabilities[:, :0]
        scores = resize_array(probabilities.astype(np.float64), len(probabilities), n_classes)
        scores[~scores.any(axis=1)] = 1 / n_classes
        counts = np.bincount(labels, minlength=n_classes)
        sums = [counts, scores[is_labeled].sum(axis=0), scores.sum(axis=0), (scores**2).sum(axis=0)]
        return cls(np.array(sums), len(scores) - len(labels))

    def pool(self, other: Self) -> Self:
        shape = N_SUMS, max(self.sums.shape[1], other.sums.shape[1])
        sums = resize_array(self.sums, *shape) + resize_array(other.sums, *shape)
        return type(self)(sums, self.unlabeled_count + other.unlabeled_count)

    @property
    def labeled_count(self) -> float:
        return float(self.sums[LABEL_COUNTS].sum())

    @property
    def has_one_class(self) -> bool:
        return bool(np.count_nonzero(self.sums[LABEL_COUNTS]) == 1)

    @property
    def unlabeled_fraction(self) -> float:
        return self.unlabeled_count / (self.unlabeled_count + self.labeled_count)

    def compute_surprise(self) -> Float64Array:
        """For each class, the binomial log-likelihood ratio of its count against its prediction."""
        observed, expected = self._compute_class_mixes()
        rates = np.stack([observed, 1 - observed])
        ratios = np.maximum(rates, MIN_PROBABILITY**2) / np.stack([expected, 1 - expected])
        return np.asarray(self.labeled_count * (rates * np.log(ratios)).sum(axis=0))

    def is_selective(self, usual_unlabeled_fraction: float) -> bool:
        """`usual_unlabeled_fraction` is that of the samples that were recently found unbiased."""
        if not (unlabeled := self.unlabeled_fraction):
            return False
        observed, expected = self._compute_class_mixes()
        surprise = self.compute_surprise()
        bias = float(np.maximum(expected - observed, 0).sum())
        # Selection shifts the mix by at most the unlabeled fraction. Far more is the model's error.
        if not MIN_RELATIVE_BIAS * unlabeled <= bias <= 3 * unlabeled:
            return False
        index = int(surprise.argmax())
        evidence = surprise[index] / (MIN_LOG_LIKELIHOOD_RATIO + math.log(len(surprise) / 2))
        # One class alone is selective even if the model is too weak to show it, unless labels
        # have been sampled at about this rate all along, as in a stream with long runs.
        if evidence >= 1 and self.has_one_class and usual_unlabeled_fraction < 0.7 * unlabeled:
            return True
        # Shifted scores are evidence too, once the sample's mean is about normally distributed.
        is_unexpected = evidence >= (0.5 if self.labeled_count >= MIN_NORMAL_ROWS else 1)
        return bool(is_unexpected) and self._has_shifted_scores(
            index, observed[index], expected[index]
        )

    def _compute_class_mixes(self) -> tuple[Float64Array, Float64Array]:
        labeled_count = self.labeled_count
        expected = self.sums[ALL_PROBABILITIES] / (labeled_count + self.unlabeled_count)
        observed = self.sums[LABEL_COUNTS] / labeled_count
        return observed, expected.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)

    def _has_shifted_scores(self, index: int, observed: float, expected: float) -> bool:
        count = self.labeled_count
        _, labeled_sum, total, squares = self.sums[:, index]
        mean = total / (count + self.unlabeled_count)
        variance = max(squares / (count + self.unlabeled_count) - mean**2, 1e-6)
        shift = math.copysign(1, observed - expected) * (labeled_sum / count - mean)
        standard_error = math.sqrt(variance * self.unlabeled_fraction / count)
        selection_shift = variance * abs(observed - expected) / (expected * (1 - expected))
        return bool(shift > max(MIN_SCORE_Z * standard_error, MIN_SCORE_SHIFT * selection_shift))
