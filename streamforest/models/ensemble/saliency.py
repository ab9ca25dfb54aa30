"""Measures and removes a meta-learner's inputs, by Optimal Brain Surgeon (Hassibi and Stork, 1993).

The experts hold the Hessian of their loss, so neither needs any stored row.
"""

import math
from collections.abc import Sequence

import numpy as np

from streamforest.models.ensemble.meta_learner import LOSS_SPAN, PRIOR_PRECISION, OnlineMetaLearner
from streamforest.models.numerics.arrays import BoolArray, Float64Array

MEASURED_EXPERT = 1  # The first is too noisy, and the last is too slow to follow drift.
MIN_LOSS = 0.01


def measure_saliencies(
    meta_learner: OnlineMetaLearner, vote_masks: Sequence[BoolArray], n_rows: int
) -> Float64Array:
    """For each set of votes, the relative rise in loss if the weights were refitted without it.

    `n_rows` is the number of rows that the weights have been trained on.
    """
    weights, hessians, losses, _ = meta_learner.experts
    covariance = _invert_hessian(hessians[MEASURED_EXPERT])
    increases = []
    for mask in vote_masks:
        inputs = np.flatnonzero(np.tile(mask, 2))
        removed = weights[MEASURED_EXPERT, inputs]
        increases.append(removed @ np.linalg.solve(covariance[np.ix_(inputs, inputs)], removed) / 2)
    mean_loss = max(MIN_LOSS, losses.min() / _count_effective_rows(n_rows, LOSS_SPAN))
    span = meta_learner.settings.spans[MEASURED_EXPERT]
    return np.asarray(np.array(increases) / _count_effective_rows(n_rows, span) / mean_loss)


def restrict_votes(meta_learner: OnlineMetaLearner, is_used: BoolArray) -> None:
    """Move the weights of the other votes, which must be 0 from now on, to the used ones."""
    experts, inputs = meta_learner.experts, np.flatnonzero(~np.tile(is_used, 2))
    for weights, hessian in zip(experts.weights, experts.hessians, strict=True):
        covariance = _invert_hessian(hessian)[:, inputs]
        weights -= covariance @ np.linalg.solve(covariance[inputs], weights[inputs])
        weights[inputs] = hessian[inputs] = hessian[:, inputs] = 0
    experts.prior_weights[: len(is_used)] = is_used / is_used.sum()


def _invert_hessian(hessian: np.ndarray) -> Float64Array:
    return np.linalg.inv(
        hessian * (1 + 1e-4 * (identity := np.eye(len(hessian)))) + PRIOR_PRECISION * identity
    )


def _count_effective_rows(n_rows: int, span: int) -> float:
    return -span * math.expm1(-n_rows / span)
