"""Column scores from contingency tables of feature levels against classes.

Such scores are biased upward, more so with more levels. The mean score under permuted labels is
therefore subtracted.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamforest.models.numerics.arrays import Float64Array
from streamforest.streaming.inspection.ranking_dataset import RankingDataset

type Codes = NDArray[np.intp]
type Counts = NDArray[Any]  # [permutation, ..., level, class]

MISSING_LEVEL, RARE_LEVEL, FIRST_LEVEL = range(3)
MAX_BINS = 16
MAX_CATEGORIES = 250
MAX_CLASSES = 50
N_PERMUTATIONS = 4
N_FOLDS = 5
EPSILON = 1e-12


def compute_mutual_information(dataset: RankingDataset) -> Float64Array:
    """Return each column's mutual information with the class, in bits."""
    return _score_above_chance(dataset, lambda counts, _: compute_information(counts))


def compute_correlation(dataset: RankingDataset) -> Float64Array:
    """Return a numeric column's rank correlation ratio or a categorical one's Cramér's V."""
    return np.sqrt(_score_above_chance(dataset, _compute_squared_correlation))


def compute_balanced_accuracy(dataset: RankingDataset) -> Float64Array:
    """Score the prediction of one class per level, by repeated cross-validation.

    Classes have equal weight. Otherwise most features would tie by predicting the majority class.
    """
    labels = _encode_by_frequency(dataset.labels)
    class_weights = 1 / (np.bincount(labels) * (labels.max() + 1))
    folds = _stack_permutations(np.arange(len(labels)) % N_FOLDS)[1:]
    scores = []
    for feature in dataset.iter_features():
        test_counts = _cross_tabulate(folds, _discretize(*feature), labels)
        train_counts = test_counts.sum(axis=1, keepdims=True) - test_counts
        likelihoods = train_counts / np.maximum(train_counts.sum(axis=2, keepdims=True), 1)
        predicted = likelihoods.argmax(axis=3, keepdims=True)
        correct = np.take_along_axis(test_counts, predicted, axis=3) * class_weights[predicted]
        scores.append(correct.sum() / len(folds))
    return dataset.reduce_to_columns(np.array(scores))


def compute_shifts(
    reference: RankingDataset, recent: RankingDataset
) -> tuple[Float64Array, Float64Array]:
    """Return each column's covariate shift (of its values) and concept shift (of its relation)."""
    combined = recent._replace(rows=np.concatenate([reference.rows, recent.rows]))
    labels = _encode_by_frequency(np.concatenate([reference.labels, recent.labels]))
    windows = _stack_permutations(np.repeat([0, 1], [len(reference.labels), len(recent.labels)]))
    covariate, concept = np.zeros((2, len(combined.column_indices)))
    for index, feature in enumerate(combined.iter_features()):
        counts = _cross_tabulate(windows, _discretize(*feature), labels)
        covariate[index] = _compute_distance(counts.sum(axis=3)[:, :, None])
        # A change in P(value) or P(class) alone alters only one of the two conditionals.
        concept[index] = min(_compute_distance(counts), _compute_distance(counts.swapaxes(2, 3)))
    return recent.reduce_to_columns(covariate), recent.reduce_to_columns(concept)


def _discretize(values: Float64Array, is_categorical: bool) -> Codes:
    """Map numbers to quantile bins and categories to levels. Equal values get the same level."""
    is_present, levels = ~np.isnan(values), np.full(len(values), MISSING_LEVEL)
    _, inverse, counts = np.unique(values[is_present], return_inverse=True, return_counts=True)
    if is_categorical:
        is_frequent = counts > max(1, len(values) / MAX_CATEGORIES)
        value_levels = np.where(is_frequent, RARE_LEVEL + is_frequent.cumsum(), RARE_LEVEL)
    else:
        n_bins = min(MAX_BINS, max(2, math.isqrt(len(inverse) // 4)))
        value_levels = np.arange(len(counts))
        if len(counts) > n_bins:
            value_levels = (2 * counts.cumsum() - counts) * n_bins // (2 * len(inverse))
        value_levels += FIRST_LEVEL
    levels[is_present] = value_levels[inverse]
    return levels


def compute_information(counts: Counts) -> Float64Array:
    joint = counts / counts.sum(axis=(-2, -1), keepdims=True)
    ratios = np.maximum(joint, EPSILON) / np.maximum(_multiply_marginals(joint), EPSILON)
    return np.asarray((joint * np.log2(ratios)).sum(axis=(-2, -1)))


def _compute_squared_correlation(counts: Counts, is_categorical: bool) -> Float64Array:
    if is_categorical:
        return _compute_squared_cramers_v(counts)
    present, n_rows = counts[:, FIRST_LEVEL:], counts[0].sum()
    bin_sizes = present[0].sum(axis=1)
    ranks = bin_sizes.cumsum() - bin_sizes / 2 - bin_sizes.sum() / 2
    between_classes = ((ranks @ present) ** 2 / np.maximum(present.sum(axis=1), 1)).sum(axis=1)
    value_score = between_classes / max(bin_sizes @ ranks**2, EPSILON) * bin_sizes.sum() / n_rows
    missingness = np.stack([counts[:, MISSING_LEVEL], present.sum(axis=1)], axis=1)
    return np.asarray(np.maximum(value_score, _compute_squared_cramers_v(missingness)))


def _compute_squared_cramers_v(counts: Counts) -> Float64Array:
    joint = counts / counts[0].sum()
    expected = _multiply_marginals(joint)
    degrees_of_freedom = min(np.count_nonzero(counts[0].sum(axis=axis)) for axis in (0, 1)) - 1
    chi_squared_terms = (joint - expected) ** 2 / np.maximum(expected, EPSILON)
    return np.asarray(chi_squared_terms.sum(axis=(1, 2)) / max(1, degrees_of_freedom))


def _compute_distance(counts: Counts) -> float:
    """Return the total variation distance between two windows, rescaled so that chance is 0.

    It compares the distributions over the last axis, within each group that both windows contain.
    """
    sizes = counts.sum(axis=3)  # [permutation, window, group]
    conditionals = counts / np.maximum(sizes, 1)[..., None]
    distances = np.abs(conditionals[:, 0] - conditionals[:, 1]).sum(axis=2) / 2
    overlap = (sizes / sizes.sum(axis=2, keepdims=True)).min(axis=1)
    observed, *permuted = (overlap * distances).sum(axis=1).tolist()
    chance = sum(permuted) / N_PERMUTATIONS
    return float((observed - chance) / max(1 - chance, EPSILON))


def _score_above_chance(
    dataset: RankingDataset, compute_statistic: Callable[[Counts, bool], Float64Array]
) -> Float64Array:
    labels, scores = _stack_permutations(_encode_by_frequency(dataset.labels)), []
    for values, is_categorical in dataset.iter_features():
        counts = _cross_tabulate(_discretize(values, is_categorical), labels)
        statistics = compute_statistic(counts, is_categorical)
        scores.append(statistics[0] - statistics[1:].mean())
    return dataset.reduce_to_columns(np.array(scores))


def _multiply_marginals(joint: Float64Array) -> Float64Array:
    return np.asarray(joint.sum(axis=-1, keepdims=True) * joint.sum(axis=-2, keepdims=True))


def _cross_tabulate(*codes: Codes) -> Counts:
    """Count along [permutation, *codes]. One argument is 2-D, with a row for each permutation."""
    codes = (np.arange(np.broadcast(*codes).shape[0])[:, None], *codes)
    shape = [int(axis_codes.max()) + 1 for axis_codes in codes]
    cells = np.ravel_multi_index(codes, shape)
    return np.bincount(np.ravel(cells), minlength=math.prod(shape)).reshape(shape)


def _encode_by_frequency(labels: NDArray[Any]) -> Codes:
    """Number the classes by descending size, and merge the rarest to bound the table size."""
    _, inverse, counts = np.unique(labels, return_inverse=True, return_counts=True)
    ranks = np.argsort(np.argsort(-counts, kind="stable"))
    return np.asarray(ranks.clip(max=MAX_CLASSES - 1)[inverse])


def _stack_permutations(codes: Codes) -> Codes:
    rng = np.random.default_rng(0)
    return np.stack([codes, *(rng.permutation(codes) for _ in range(N_PERMUTATIONS))])
