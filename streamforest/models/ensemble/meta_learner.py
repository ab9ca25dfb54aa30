"""The online meta-learner of stacking: softmax regression on the members' votes.

A class's logit is a weighted sum of what each vote gives it, so the probabilities are calibrated.
Online Newton steps need no learning rate, which leaves the forgetting rate as the only choice.
One expert runs for each of several rates, and the experts are mixed by their recent loss.
"""

import math
from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from streamforest.models.base import Samples
from streamforest.models.numerics.arrays import (
    LANES,
    Float32Array,
    Float64Array,
    Int32Array,
    aligned_zeros,
    pad_to_lanes,
    resize_array,
)
from streamforest.models.numerics.jit import jit_inline, kernel
from streamforest.models.numerics.linalg import (
    add_scaled,
    dot,
    fill_zeros,
    flush_denormals,
    scale_vector,
    softmax,
    solve,
)
from streamforest.models.numerics.simd import load, store
from streamforest.models.state import Serializable, check_finite, check_range, check_shape, stored
from streamforest.models.task import LabelArray, TargetRescaling

N_EXPERTS = 3
LOSS_SPAN = 1000
PRIOR_PRECISION = 40.0  # L2 penalty toward uniform weights, in units of one row's Hessian.
MAX_STEP_NORM = 0.5  # Per batch.

# Context features are moving averages over the latest learned rows. They are recorded with the
# votes, so with delayed labels they are equally stale, and their weights reflect that.
LAST_LABEL, RECENT_RESIDUALS, RECENT_LABELS, OLDER_LABELS, CLASS_PRIOR = range(5)
CONTEXT_SPANS = (1, 8, 30, 300, 3000)
N_CONTEXT_FEATURES = len(CONTEXT_SPANS)


class MetaLearnerSettings(NamedTuple):
    log_offset: float  # Added to a vote before the logarithm, so that no member rules a class out.
    probability_offset: float  # In the loss. It downweights improbable rows, which may be outliers.
    inverse_temperature: float  # Corrects the overconfidence that `probability_offset` causes.
    spans: tuple[int, int, int]  # Each expert's time constant of exponential forgetting, in rows.


ROBUST_SETTINGS = MetaLearnerSettings(0.1, 0.02, 0.85, (150, 1000, 10_000))


@stored("weights", "losses", "hessians", "prior_weights")
class MetaLearnerExperts(NamedTuple):
    weights: Float32Array  # [expert, input]
    hessians: Float32Array  # [expert, input, input], without the prior
    losses: Float64Array  # [expert]
    prior_weights: Float32Array  # [input]


@jit_inline
def _fill_inputs(votes: Float32Array, log_offset: float, inputs: Float32Array) -> None:
    """Fill `inputs[class]` with the log votes, the votes, and then the context features."""
    n_votes, offset = len(votes) - N_CONTEXT_FEATURES, np.float32(log_offset)
    log_of_offset = math.log(offset)  # Most votes are 0 for most classes.
    for label in range(len(inputs)):
        for vote in range(n_votes):
            value = votes[vote, label]
            inputs[label, vote] = math.log(value + offset) if value else log_of_offset
            inputs[label, n_votes + vote] = 4 * value
        for feature in range(N_CONTEXT_FEATURES):
            inputs[label, 2 * n_votes + feature] = 2 * votes[n_votes + feature, label]
        prior = votes[n_votes + CLASS_PRIOR, label]
        inputs[label, 2 * n_votes + CLASS_PRIOR] = 2 * math.log(prior * len(inputs) + 0.3)


@jit_inline
def _count_votes(votes: Float32Array) -> int:
    """Count the members' votes for one row. That of a member which did not run is all zeros."""
    count = 0
    for vote in range(len(votes) - N_CONTEXT_FEATURES):
        count += dot(votes[vote], votes[vote]) > 0
    return count


@jit_inline
def _mix_experts(
    experts: MetaLearnerExperts,
    mixture_weights: Float64Array,
    inputs: Float32Array,
    expert_outputs: Float32Array,
    mixture: Float32Array,
) -> None:
    """Fill in each expert's probabilities, and add their weighted mean to `mixture`."""
    for expert in range(N_EXPERTS):
        for label in range(len(inputs)):
            expert_outputs[expert, label] = dot(inputs[label], experts.weights[expert])
        softmax(expert_outputs[expert, : len(inputs)])
        add_scaled(mixture, expert_outputs[expert], mixture_weights[expert])


@kernel
def compute_mixture_weights(losses: Float64Array) -> Float64Array:
    weights = np.empty(len(losses))
    for expert, loss in enumerate(losses):
        weights[expert] = -0.3 * loss
    softmax(weights)
    return weights


@kernel
def _predict_proba(
    experts: MetaLearnerExperts,
    settings: MetaLearnerSettings,
    votes: Float32Array,
    n_classes: int,
    output: Float32Array,
) -> None:
    inputs = np.zeros((n_classes, len(experts.prior_weights)), np.float32)
    expert_outputs = np.zeros((N_EXPERTS, output.shape[1]), np.float32)
    mixture_weights = compute_mixture_weights(experts.losses)
    for row in range(len(votes)):
        _fill_inputs(votes[row], settings.log_offset, inputs)
        _mix_experts(experts, mixture_weights, inputs, expert_outputs, output[row])
        probabilities = output[row, :n_classes]
        for label, probability in enumerate(probabilities):
            logit = math.log(probability + np.float32(1e-30))
            probabilities[label] = settings.inverse_temperature * logit
        softmax(probabilities)


@jit_inline
def _add_hessian(
    inputs: Float32Array,
    probabilities: Float32Array,
    weight: float,
    mean: Float32Array,
    hessian: Float32Array,
) -> None:
    """Add the covariance of `inputs` under `probabilities`. Centers `inputs` in place."""
    fill_zeros(mean)
    for label in range(len(inputs)):
        add_scaled(mean, inputs[label], probabilities[label])
    for label in range(len(inputs)):
        add_scaled(inputs[label], mean, -1)
        if probabilities[label] > 2e-3:
            for index, value in enumerate(inputs[label]):
                add_scaled(hessian[index], inputs[label], weight * probabilities[label] * value)


@kernel
def _update_experts(
    experts: MetaLearnerExperts,
    settings: MetaLearnerSettings,
    votes: Float32Array,
    samples: Samples,
    n_classes: int,
    mean_weight: float,
) -> None:
    size = len(experts.prior_weights)
    inputs, mean = np.zeros((n_classes, size), np.float32), np.zeros(size, np.float32)
    expert_outputs = np.zeros((N_EXPERTS, votes.shape[2]), np.float32)
    mixture = np.zeros(votes.shape[2], np.float32)
    gradients, hessian = np.zeros((N_EXPERTS, size), np.float32), np.zeros((size, size), np.float32)
    mixture_weights = compute_mixture_weights(experts.losses)
    for expert in range(N_EXPERTS):
        experts.losses[expert] *= math.exp(-len(votes) / LOSS_SPAN)
    for row, true_label in enumerate(samples.labels):
        if true_label >= n_classes or not _count_votes(votes[row]):
            continue  # The class was unknown at prediction time, or the members were not fitted.
        weight = samples.weights[row] / mean_weight
        _fill_inputs(votes[row], settings.log_offset, inputs)
        fill_zeros(mixture)
        _mix_experts(experts, mixture_weights, inputs, expert_outputs, mixture)
        for expert in range(N_EXPERTS):
            likelihood = expert_outputs[expert, true_label]
            smoothed = likelihood + settings.probability_offset
            experts.losses[expert] -= weight * math.log(smoothed)
            for label in range(n_classes):
                error = expert_outputs[expert, label] - (label == true_label)
                add_scaled(gradients[expert], inputs[label], weight * error * likelihood / smoothed)
        # Blending in the true label keeps the step small after a confident misprediction.
        scale_vector(mixture, 0.6)
        mixture[true_label] += 0.4
        _add_hessian(inputs, mixture, weight, mean, hessian)
    apply_newton_steps(experts, settings, len(votes), gradients, hessian)


@kernel
def apply_newton_steps(
    experts: MetaLearnerExperts,
    settings: MetaLearnerSettings,
    n_rows: int,
    gradients: Float32Array,
    hessian: Float32Array,
) -> None:
    system = np.empty(hessian.shape, np.float32)
    for expert, span in enumerate(settings.spans):
        decay = math.exp(-n_rows / span)
        _apply_newton_step(experts, expert, decay, gradients[expert], hessian, system)


@jit_inline
def _apply_newton_step(
    experts: MetaLearnerExperts,
    expert: int,
    decay: float,
    gradient: Float32Array,
    batch_hessian: Float32Array,
    system: Float32Array,
) -> None:
    """Past evidence is multiplied by `decay`, and the prior replaces the forgotten fraction."""
    weights, hessian = experts.weights[expert], experts.hessians[expert]
    for row in range(len(weights)):
        for offset in range(0, len(weights), LANES):
            entries = load(hessian[row], offset) * decay + load(batch_hessian[row], offset)
            entries = flush_denormals(entries)
            store(hessian[row], offset, entries)
            store(system[row], offset, entries)
        system[row, row] = system[row, row] * 1.0001 + PRIOR_PRECISION
    add_scaled(gradient, weights, (1 - decay) * PRIOR_PRECISION)
    add_scaled(gradient, experts.prior_weights, -(1 - decay) * PRIOR_PRECISION)
    solve(system, gradient)
    add_scaled(weights, gradient, -1 / max(1, math.sqrt(dot(gradient, gradient)) / MAX_STEP_NORM))


@kernel
def _update_context(
    context: Float32Array, votes: Float32Array, labels: Int32Array, n_rows_seen: int
) -> None:
    n_votes = votes.shape[1] - N_CONTEXT_FEATURES
    for row, label in enumerate(labels):
        for feature, span in enumerate(CONTEXT_SPANS):
            average, alpha = context[feature], 1 / min(span, n_rows_seen + row + 1)
            for offset in range(0, len(average), LANES):
                store(average, offset, flush_denormals(load(average, offset) * (1 - alpha)))
            average[label] += alpha
            if feature == RECENT_RESIDUALS:
                share = alpha / max(1, _count_votes(votes[row]))
                for vote in range(n_votes):
                    add_scaled(average, votes[row, vote], -share)


@stored("experts", "context", "n_rows_seen")
class MetaLearner(Serializable, ABC):
    """Its `votes` are indexed by row, vote and class, and end with the context features."""

    n_context_features: ClassVar[int]

    def __init__(self, prior_weights: Float32Array, settings: MetaLearnerSettings) -> None:
        self.settings, size = settings, len(prior_weights)
        weights, losses = np.tile(prior_weights, (N_EXPERTS, 1)), np.zeros(N_EXPERTS)
        hessians = aligned_zeros((N_EXPERTS, size, size))
        self.experts = MetaLearnerExperts(weights, hessians, losses, prior_weights)
        self.context: Float32Array = aligned_zeros((self.n_context_features, 0))
        self.n_rows_seen = 0

    @abstractmethod
    def fill_context(self, votes: Float32Array) -> None:
        """Write the context features after the members' votes."""

    @abstractmethod
    def predict_proba(self, votes: Float32Array, n_classes: int) -> Float32Array: ...

    @abstractmethod
    def learn(self, votes: Float32Array, rows: Samples, mean_weight: float, n_classes: int) -> None:
        """`n_classes` is the number of classes that were known when `votes` were predicted."""

    @abstractmethod
    def update_context(self, votes: Float32Array, labels: LabelArray, n_rows_seen: int) -> None:
        """The part of `learn` that a provisional sample applies."""

    def apply_target_rescaling(self, rescale: TargetRescaling) -> None: ...

    @abstractmethod
    def compute_vote_importances(self, n_votes: int) -> Float64Array: ...

    @abstractmethod
    def validate_shapes(self, n_votes: int, n_classes: int) -> None: ...

    def validate_experts(self, template: MetaLearner) -> None:
        for name, array in self.experts._asdict().items():
            check_shape(f"meta-learner {name}", array, getattr(template.experts, name).shape)
            check_finite(f"meta-learner {name}", array)


@stored()
class OnlineMetaLearner(MetaLearner):
    n_context_features = N_CONTEXT_FEATURES

    def __init__(self, n_votes: int, settings: MetaLearnerSettings = ROBUST_SETTINGS) -> None:
        size = pad_to_lanes(2 * n_votes + N_CONTEXT_FEATURES)
        super().__init__(resize_array(np.full(n_votes, 1 / n_votes, np.float32), size), settings)

    @staticmethod
    def get_bytes(n_votes: int, n_classes: int) -> int:
        """An upper bound on its memory, with a second copy of `context` for a rollback."""
        size = pad_to_lanes(2 * n_votes + N_CONTEXT_FEATURES)
        return 4 * N_EXPERTS * size * (size + 2) + 8 * N_CONTEXT_FEATURES * pad_to_lanes(n_classes)

    def fill_context(self, votes: Float32Array) -> None:
        votes[:, -N_CONTEXT_FEATURES:] = self.context

    def predict_proba(self, votes: Float32Array, n_classes: int) -> Float32Array:
        probabilities = np.zeros((len(votes), votes.shape[2]), np.float32)
        _predict_proba(self.experts, self.settings, votes, n_classes, probabilities)
        return probabilities

    def learn(self, votes: Float32Array, rows: Samples, mean_weight: float, n_classes: int) -> None:
        self.update_weights(votes, rows, mean_weight, n_classes)
        self.observe_labels(votes, rows.labels)

    def update_weights(
        self, votes: Float32Array, rows: Samples, mean_weight: float, n_classes: int
    ) -> None:
        if n_classes > 1:
            _update_experts(self.experts, self.settings, votes, rows, n_classes, mean_weight)

    def observe_labels(self, votes: Float32Array, labels: LabelArray) -> None:
        self.context = resize_array(self.context, N_CONTEXT_FEATURES, votes.shape[2])
        self.update_context(votes, labels, self.n_rows_seen)
        self.n_rows_seen += len(votes)

    def update_context(self, votes: Float32Array, labels: LabelArray, n_rows_seen: int) -> None:
        _update_context(self.context, votes, labels, n_rows_seen)

    def compute_vote_importances(self, n_votes: int) -> Float64Array:
        """The change in a logit as each vote goes from 0 to 1, normalized to unit L1 norm."""
        weights = compute_mixture_weights(self.experts.losses) @ self.experts.weights
        log_weights, linear_weights = weights[:n_votes], weights[n_votes : 2 * n_votes]
        effects = log_weights * math.log(1 + 1 / self.settings.log_offset) + 4 * linear_weights
        return np.asarray(effects / np.abs(effects).sum())

    def validate_shapes(self, n_votes: int, n_classes: int) -> None:
        self.validate_experts(OnlineMetaLearner(n_votes))
        context_shape = (N_CONTEXT_FEATURES, n_classes and pad_to_lanes(n_classes))
        check_shape("meta-learner context", self.context, context_shape)
        check_finite("meta-learner context", self.context)
        check_range("meta-learner class prior", self.context[CLASS_PRIOR], np.inf)
