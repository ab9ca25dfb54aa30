"""The filtering step for each task's likelihood: softmax, or Gaussian with Huber's tails."""

import math
from typing import NamedTuple

import numpy as np

from streamforest.models.numerics.arrays import Float32Array
from streamforest.models.numerics.jit import jit_inline
from streamforest.models.numerics.linalg import softmax
from streamforest.models.task import MEAN, Label, select_by_task

# A diagonal posterior ignores that features occur together, so the exact update takes steps that
# are too small at first and too large later. These factors correct that, in classification.
STEP_FACTOR, CERTAINTY_FACTOR = 2, 6

# Surprise is the recent loss minus the loss that the model expected. Above a threshold that noise
# does not reach, the concept has drifted, and the weights in use return toward the prior.
SURPRISE_SPAN = 100
SURPRISE_THRESHOLD = 0.5
RESET_RATE = 0.2

# In regression, the surprise is the recent squared error, which stands for the noise variance.
MIN_NOISE, MAX_NOISE = 1e-12, 9.0
HUBER_THRESHOLD = 12  # In predictive standard deviations. A lower one biases skewed targets.


class FilterStep(NamedTuple):
    """One row's update, by output."""

    errors: Float32Array  # The gradient of the log likelihood.
    steps: Float32Array
    gains: Float32Array  # Of certainty. Before the step is computed, the logits' variances.


@jit_inline
def _measure_surprise(probabilities: Float32Array, true_label: int) -> float:
    surprise = -math.log(probabilities[true_label] + 0.01)
    for probability in probabilities:
        surprise += probability * math.log(probability + 0.01)
    return surprise


@jit_inline
def _compute_softmax_step(
    true_label: Label, sample_weight: float, logits: Float32Array, surprise: float, step: FilterStep
) -> tuple[float, np.float32]:
    """Fill `step`. Return the new surprise, and the fraction of the weights to retain."""
    errors, steps, gains = step
    softmax(logits)
    floor = 1 - 1 / (1 + 0.1 * sample_weight)
    rate = min(sample_weight / SURPRISE_SPAN, 0.1)
    surprise += rate * (_measure_surprise(logits, true_label) - surprise)
    for label, probability in enumerate(logits):
        # Two classes have one degree of freedom, which both weights of a feature move.
        curvature = probability * (1 - probability) * (2 if len(logits) == 2 else 1)
        curvature *= sample_weight
        errors[label] = sample_weight * ((label == true_label) - probability)
        # The floor bounds the step after a confident misprediction, most for a large weight.
        damping = 1 + max(curvature, floor * abs(errors[label])) * gains[label]
        steps[label] = STEP_FACTOR * errors[label] / damping
        gains[label] = CERTAINTY_FACTOR * curvature / damping
    return surprise, np.float32(1 - RESET_RATE * min(max(0, surprise - SURPRISE_THRESHOLD), 1))


@jit_inline
def _compute_kalman_step(
    target: Label, sample_weight: float, logits: Float32Array, noise: float, step: FilterStep
) -> tuple[float, np.float32]:
    error, variance, noise = target - logits[MEAN], step.gains[MEAN], noise or 1.0
    max_error = HUBER_THRESHOLD * math.sqrt(noise + variance)
    gain = step.gains[MEAN] = 1 / (noise / sample_weight + variance)
    step.errors[MEAN] = step.steps[MEAN] = gain * min(max(error, -max_error), max_error)
    # Updated last, because a large error that reduced its own gain would bias the mean.
    noise += min(sample_weight / SURPRISE_SPAN, 0.1) * (error * error - noise)
    return min(max(noise, MIN_NOISE), MAX_NOISE), np.float32(1)


compute_step = select_by_task(_compute_softmax_step, _compute_kalman_step)
