"""An online additive model of the logarithm of a prediction's absolute error.

It makes intervals narrower for easier rows. Each input is binned, and each bin has a term that is
learned by gradient descent on the Laplace likelihood.
"""

import math
from typing import NamedTuple

import numpy as np

from streamforest.models import state
from streamforest.models.numerics.arrays import Float32Array, Float64Array, resize_array
from streamforest.models.numerics.jit import jit_inline, kernel
from streamforest.models.state import Serializable, stored

MAX_FEATURES = 256
N_BINS, BINS_PER_UNIT = 16, 4
INTERCEPT_SPAN = 200  # In rows. It is short, so that the intercept follows bursts of large errors.
MAX_TERM_SPAN, MIN_TERM_SPAN = 5000, 100  # In rows of the term's bin.
MAX_ERROR_RATIO = 6  # Bounds the gradient of an outlier.
# Consecutive errors beyond that ratio, all above or all below, indicate a change of scale. Each row
# of a longer run multiplies the intercept's step further.
MIN_RUN_LENGTH, MAX_RUN_LENGTH = 10, 40
MIN_LOG_ERROR, MAX_LOG_ERROR = -16.0, 3.0  # In spreads of the target. The first is its precision.


@stored("intercept", "run_length", "terms", "counts")
class ErrorTerms(NamedTuple):
    intercept: Float64Array  # One element.
    run_length: Float64Array  # One element. It is negative for a run of small errors.
    terms: Float32Array  # [input, bin]. The first input is the prediction, then come the features.
    counts: Float32Array  # [input, bin]


@jit_inline
def _find_bin(features: Float32Array, prediction: float, index: int) -> int:
    """Return -1 for a feature that is 0, so that one-hot and sparse features add little noise."""
    value = features[index - 1] if index else math.copysign(math.log1p(abs(prediction)), prediction)
    bin_index = int(min(max(value * BINS_PER_UNIT + N_BINS / 2, 0), N_BINS - 1))
    return bin_index if value else -1


@jit_inline
def _predict_error(model: ErrorTerms, features: Float32Array, prediction: float) -> float:
    log_error = model.intercept[0]
    for index in range(min(len(model.terms), 1 + len(features))):
        bin_index = _find_bin(features, prediction, index)
        if bin_index >= 0:
            log_error += model.terms[index, bin_index]
    return math.exp(min(max(log_error, MIN_LOG_ERROR), MAX_LOG_ERROR))


@kernel
def _predict_errors(
    model: ErrorTerms, features: Float32Array, predictions: Float32Array
) -> Float64Array:
    errors = np.empty(len(features))
    for row in range(len(features)):
        errors[row] = _predict_error(model, features[row], predictions[row])
    return errors


@jit_inline
def _update_run(run_length: Float64Array, ratio: float) -> float:
    """Return the factor of the intercept's step."""
    sign = int(ratio > MAX_ERROR_RATIO) - int(ratio < 1 / MAX_ERROR_RATIO)
    length = min(max(sign * run_length[0], 0) + 1, MAX_RUN_LENGTH)
    run_length[0] = sign * length
    return float(max(1, length - MIN_RUN_LENGTH))


@kernel
def _learn_errors(
    model: ErrorTerms,
    features: Float32Array,
    predictions: Float32Array,
    errors: Float32Array,
    n_rows_seen: int,
) -> Float64Array:
    expected = np.empty(len(features))
    min_span = MIN_TERM_SPAN + len(model.terms)  # All of a row's terms take a step together.
    for row in range(len(features)):
        expected[row] = _predict_error(model, features[row], predictions[row])
        ratio = errors[row] / expected[row]
        if ratio < 1 and expected[row] <= math.exp(MIN_LOG_ERROR):
            continue
        gradient = min(ratio, MAX_ERROR_RATIO) - 1
        span = INTERCEPT_SPAN / _update_run(model.run_length, ratio)
        model.intercept[0] += gradient / min(2 + (n_rows_seen + row) / 2, span)
        for index in range(len(model.terms)):
            bin_index = _find_bin(features[row], predictions[row], index)
            if bin_index >= 0:
                count = model.counts[index, bin_index]
                model.terms[index, bin_index] += gradient / (min_span + count)
                model.counts[index, bin_index] = min(count + 0.5, MAX_TERM_SPAN)
    return expected


@stored("model", "n_rows_seen")
class ErrorModel(Serializable):
    """Predictions and errors are in the scale of the learner's targets."""

    def __init__(self) -> None:
        self.model = ErrorTerms(np.zeros(1), np.zeros(1), *np.zeros((2, 0, N_BINS), np.float32))
        self.n_rows_seen = 0

    @staticmethod
    def get_bytes(width: int) -> int:
        return 16 + 8 * N_BINS * (1 + min(width, MAX_FEATURES))

    def predict(self, features: Float32Array, predictions: Float32Array) -> Float64Array:
        return _predict_errors(self.model, features, predictions)

    def learn(
        self, features: Float32Array, predictions: Float32Array, errors: Float32Array
    ) -> Float64Array:
        """Return what it expected of each error, just before learning it."""
        if len(self.model.terms) != (n_inputs := 1 + min(features.shape[1], MAX_FEATURES)):
            self.model = self.model._replace(
                terms=resize_array(self.model.terms, n_inputs, N_BINS),
                counts=resize_array(self.model.counts, n_inputs, N_BINS),
            )
        if not self.n_rows_seen and (mean_error := errors.mean()):
            # Descending from one spread would make the first scores far too small.
            self.model.intercept[0] = min(max(math.log(mean_error), MIN_LOG_ERROR), MAX_LOG_ERROR)
        n_averaged = self.n_rows_seen or len(errors)
        expected = _learn_errors(self.model, features, predictions, errors, n_averaged)
        self.n_rows_seen += len(errors)
        return expected

    def scale_errors(self, factor: float) -> None:
        """The result is at most one spread, since errors on an absurd target no longer count."""
        if factor:
            self.model.intercept[0] = min(self.model.intercept[0] + math.log(factor), 0)

    def validate_state(self) -> None:
        intercept, run_length, terms, counts = self.model
        state.check_shape("run_length", run_length, (1,))
        state.check_finite("run_length", run_length)
        state.check_shape("intercept", intercept, (1,))
        state.check_shape("terms", terms, (len(counts), N_BINS))
        state.check_shape("counts", counts, terms.shape)
        state.check_finite("intercept", intercept)
        state.check_finite("terms", terms)
        state.check_range("counts", counts, MAX_TERM_SPAN + 1)
