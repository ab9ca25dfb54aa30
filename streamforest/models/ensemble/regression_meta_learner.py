"""The meta-learner of stacking in regression: the mean vote, plus a linear correction.

Its inputs are each vote's difference from the mean vote, so it does not depend on the origin of the
target, and they are divided by the recent error, so it does not depend on the scale. The experts
and their Newton steps are those of classification, on a Huber loss.
"""

import math

import numpy as np

from streamforest.models.base import Samples
from streamforest.models.ensemble.meta_learner import (
    LOSS_SPAN,
    N_EXPERTS,
    MetaLearner,
    MetaLearnerExperts,
    MetaLearnerSettings,
    apply_newton_steps,
    compute_mixture_weights,
)
from streamforest.models.numerics.arrays import Float32Array, Float64Array, pad_to_lanes
from streamforest.models.numerics.jit import jit_inline, kernel
from streamforest.models.numerics.linalg import add_scaled, dot
from streamforest.models.state import check_finite, check_shape, stored
from streamforest.models.task import MEAN, TOTAL_WEIGHT, LabelArray, TargetRescaling

# The context holds moving averages of the latest targets, then of the latest residuals. Each is
# recorded as one more vote: the average target, or the mean vote plus the average residual.
CONTEXT_SPANS = (30, 3000, 1, 8, 60, 1000)
N_LEVELS, N_CONTEXT_VOTES = 2, len(CONTEXT_SPANS)

ERROR_SPAN = 200  # Of the mean squared error.
MIN_ERROR_SCALE = 1e-5  # In spreads of the target.
HUBER_THRESHOLD = 12  # In root mean squared errors. A lower one biases the mean of skewed targets.


@jit_inline
def _compute_mean_vote(votes: Float32Array) -> np.float32:
    total, n_members = np.float32(0), len(votes) - N_CONTEXT_VOTES
    for vote in range(n_members):
        total += votes[vote, MEAN]
    return np.float32(total / n_members)


@jit_inline
def _combine_votes(votes: Float32Array, weights: Float32Array, n_votes: int) -> np.float32:
    """Correct the mean vote by the first `n_votes` votes."""
    mean, correction = _compute_mean_vote(votes), np.float32(0)
    for vote in range(n_votes):
        correction += weights[vote] * (votes[vote, MEAN] - mean)
    return np.float32(mean + correction)


@kernel
def _mix_weights(experts: MetaLearnerExperts) -> Float32Array:
    weights = np.zeros(len(experts.prior_weights), np.float32)
    for expert, mixture_weight in enumerate(compute_mixture_weights(experts.losses)):
        add_scaled(weights, experts.weights[expert], mixture_weight)
    return weights


@kernel
def _fill_context(context: Float32Array, votes: Float32Array) -> None:
    first = votes.shape[1] - N_CONTEXT_VOTES
    for row in range(len(votes)):
        mean = _compute_mean_vote(votes[row])
        for index in range(N_CONTEXT_VOTES):
            votes[row, first + index, MEAN] = context[index, MEAN] + mean * (index >= N_LEVELS)
            votes[row, first + index, TOTAL_WEIGHT] = 1


@kernel
def _predict_means(experts: MetaLearnerExperts, votes: Float32Array, output: Float32Array) -> None:
    weights = _mix_weights(experts)
    for row in range(len(votes)):
        output[row, MEAN] = _combine_votes(votes[row], weights, votes.shape[1])
        output[row, TOTAL_WEIGHT] = 1


@kernel
def _update_context(
    experts: MetaLearnerExperts,
    context: Float32Array,
    votes: Float32Array,
    targets: Float32Array,
    n_rows_seen: int,
) -> None:
    """The residuals leave out their own correction, which would otherwise oscillate."""
    weights, n_votes = _mix_weights(experts), votes.shape[1] - N_CONTEXT_VOTES + N_LEVELS
    for row, target in enumerate(targets):
        residual = (target - _combine_votes(votes[row], weights, n_votes)) * votes[
            row, 0, TOTAL_WEIGHT
        ]
        for index, span in enumerate(CONTEXT_SPANS):
            value = target if index < N_LEVELS else residual
            context[index, MEAN] += (value - context[index, MEAN]) / min(
                span, n_rows_seen + row + 1
            )


@kernel
def _update_experts(
    experts: MetaLearnerExperts,
    settings: MetaLearnerSettings,
    votes: Float32Array,
    samples: Samples,
    mean_weight: float,
    squared_error: float,
) -> float:
    """Return the new `squared_error`. It includes this batch, which bounds the step on a shock."""
    size, weights = len(experts.prior_weights), _mix_weights(experts)
    for row, target in enumerate(samples.labels):
        if votes[row, 0, TOTAL_WEIGHT]:
            error = _combine_votes(votes[row], weights, votes.shape[1]) - target
            squared_error += (error * error - squared_error) / ERROR_SPAN
    scale, inputs = max(math.sqrt(squared_error), MIN_ERROR_SCALE), np.zeros(size, np.float32)
    gradients, hessian = np.zeros((N_EXPERTS, size), np.float32), np.zeros((size, size), np.float32)
    for expert in range(N_EXPERTS):
        experts.losses[expert] *= math.exp(-len(votes) / LOSS_SPAN)
    for row, target in enumerate(samples.labels):
        mean = _compute_mean_vote(votes[row])
        weight = votes[row, 0, TOTAL_WEIGHT] * samples.weights[row] / mean_weight
        for vote in range(votes.shape[1]):
            inputs[vote] = (votes[row, vote, MEAN] - mean) / scale
        for expert in range(N_EXPERTS):
            error = dot(inputs, experts.weights[expert]) - (target - mean) / scale
            clipped = min(max(error, -HUBER_THRESHOLD), HUBER_THRESHOLD)
            experts.losses[expert] += weight * clipped * (error - clipped / 2)
            add_scaled(gradients[expert], inputs, weight * clipped)
        for vote in range(votes.shape[1]):
            add_scaled(hessian[vote], inputs, weight * inputs[vote])
    apply_newton_steps(experts, settings, len(votes), gradients, hessian)
    return squared_error


@stored("squared_error")
class RegressionMetaLearner(MetaLearner):
    n_context_features = N_CONTEXT_VOTES

    def __init__(self, n_votes: int, settings: MetaLearnerSettings) -> None:
        super().__init__(np.zeros(pad_to_lanes(n_votes + N_CONTEXT_VOTES), np.float32), settings)
        self.context = np.zeros((N_CONTEXT_VOTES, 1), np.float32)
        self.squared_error = 0.0

    def fill_context(self, votes: Float32Array) -> None:
        _fill_context(self.context, votes)

    def predict_proba(self, votes: Float32Array, n_classes: int) -> Float32Array:
        output = np.zeros((len(votes), votes.shape[2]), np.float32)
        _predict_means(self.experts, votes, output)
        return output

    def learn(self, votes: Float32Array, rows: Samples, mean_weight: float, n_classes: int) -> None:
        arguments = votes, rows, mean_weight, self.squared_error
        self.squared_error = _update_experts(self.experts, self.settings, *arguments)
        self.update_context(votes, rows.labels, self.n_rows_seen)
        self.n_rows_seen += len(votes)

    def update_context(self, votes: Float32Array, labels: LabelArray, n_rows_seen: int) -> None:
        _update_context(self.experts, self.context, votes, labels, n_rows_seen)

    def apply_target_rescaling(self, rescale: TargetRescaling) -> None:
        self.context[:N_LEVELS] = rescale.convert_targets(self.context[:N_LEVELS])
        self.context[N_LEVELS:] = rescale.convert_differences(self.context[N_LEVELS:])
        self.squared_error = min(math.sqrt(self.squared_error) * rescale.factor, 1.0) ** 2

    def compute_vote_importances(self, n_votes: int) -> Float64Array:
        """Each member's coefficient in the prediction, normalized to unit L1 norm."""
        weights = _mix_weights(self.experts).astype(np.float64)
        effects = weights[:n_votes] + (1 - weights[: n_votes + N_LEVELS].sum()) / n_votes
        return np.asarray(effects / np.abs(effects).sum())

    def validate_shapes(self, n_votes: int, n_classes: int) -> None:
        self.validate_experts(RegressionMetaLearner(n_votes, self.settings))
        check_shape("meta-learner context", self.context, (N_CONTEXT_VOTES, 1))
        check_finite("meta-learner context", self.context)
