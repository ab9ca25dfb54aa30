"""A one-hidden-layer MLP, for the smooth and oblique boundaries that trees approximate slowly."""

from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from streamforest.models.base import (
    Features,
    FeatureTransform,
    Learner,
    LearnerOutput,
    MiniBatch,
    Samples,
)
from streamforest.models.numerics.arrays import (
    LANES,
    Float32Array,
    Int32Array,
    Real,
    aligned_zeros,
    pad_to_lanes,
    resize_array,
)
from streamforest.models.numerics.jit import jit_inline, kernel
from streamforest.models.numerics.linalg import dot, fill_zeros, flush_denormals, softmax
from streamforest.models.numerics.parallel import ParallelExecutor
from streamforest.models.numerics.rng import Generator, create_generators, uniform
from streamforest.models.numerics.simd import broadcast, load, maximum, sqrt, store
from streamforest.models.params import Params
from streamforest.models.state import check_finite, check_range, check_shape, check_state, stored
from streamforest.models.task import (
    MEAN,
    TASKS,
    Label,
    LabelArray,
    TargetRescaling,
    apply_link,
    select_by_task,
)
from streamforest.models.window import (
    Window,
    get_max_capacity,
    get_max_window_size,
    get_min_window_bytes,
    get_row_bytes,
)

N_UNITS = 64
BIAS_UNIT = 0
ROWS_PER_STEP = 32
LEARNING_RATE = 0.006
MIN_ERROR = 0.01  # Backpropagation is skipped if the true class is within this of probability 1.
MAX_RESIDUAL = 8.0  # The threshold of the Huber loss, in spreads of the target.
MAX_OUTPUT_RESCALING = 10  # A larger factor would magnify the noise of a nearly constant output.
MAX_RELATIVE_WEIGHT = 1000  # Old rows may far outweigh the recent ones that set the mean weight.
WARMUP_ROWS = 25_000  # Until this many rows have been seen, the replay ratio is increased.

CURRENT, AVERAGE, GRADIENT, SQUARED_GRADIENT = range(4)  # The slots of a layer.


class MLPParams(Params):
    TASKS = TASKS

    window: int = Field(ge=16, le=10**9)
    replay_ratio: float = Field(gt=0, le=100)  # Rows replayed per new row, favoring recent ones.
    weight_decay: float = Field(ge=0, le=1)  # Per step.
    averaging_rate: float = Field(gt=0, le=1)  # Per step, of the averaged weights that predict.

    @property
    def n_trees(self) -> int:
        return 0

    def get_min_bytes(self, width: int, n_classes: int, block_size: int) -> int:
        weight_bytes = 4 * (4 * N_UNITS * (1 + width + n_classes) + width)
        return weight_bytes + get_min_window_bytes(get_row_bytes(width), n_classes, block_size)

    def build_learner(self, budget: int, seed: int, threads: ParallelExecutor) -> OnlineMLP:
        return OnlineMLP(self, budget, seed)


@stored("hidden", "output", "input_scales")
class MLPWeights(NamedTuple):
    hidden: Float32Array  # [slot, 1 + feature, unit]; the first row is the bias
    output: Float32Array  # [slot, class, unit]
    input_scales: Float32Array


class OptimizerSchedule(NamedTuple):
    first_step: int
    stop_step: int
    weight_decay: float
    averaging_rate: float


class ActivationBuffers(NamedTuple):
    input_indices: Int32Array  # The rows of `hidden` for the bias and the nonzero inputs.
    input_values: Float32Array
    activations: Float32Array
    hidden_gradient: Float32Array


@kernel
def _allocate_buffers(width: int) -> ActivationBuffers:
    indices, values = np.zeros(width + 2, np.int32), np.ones(width + 2, np.float32)
    activations, gradient = np.empty(N_UNITS, np.float32), np.empty(N_UNITS, np.float32)
    return ActivationBuffers(indices, values, activations, gradient)


@jit_inline
def _forward(
    weights: MLPWeights, slot: int, row: Float32Array, buffers: ActivationBuffers, out: Float32Array
) -> int:
    """Fill `out` with the output layer's scores, and return the number of inputs in `buffers`."""
    indices, values, activations, _ = buffers
    n_inputs = np.uint64(1)
    for feature, value in enumerate(row):
        indices[n_inputs], values[n_inputs] = 1 + feature, value * weights.input_scales[feature]
        n_inputs += np.uint64(value != 0)
    hidden, output = weights.hidden[slot], weights.output[slot]
    for offset in range(0, N_UNITS, 2 * LANES):
        low = high = broadcast(0)
        for position in range(n_inputs):
            input_weights = hidden[np.uint32(indices[position])]
            low = low + load(input_weights, offset) * values[position]
            high = high + load(input_weights, offset + LANES) * values[position]
        store(activations, offset, maximum(low, 0))
        store(activations, offset + LANES, maximum(high, 0))
    activations[BIAS_UNIT] = 1
    for label in range(len(output)):
        out[label] = dot(activations, output[label])
    return int(np.int64(n_inputs))


@jit_inline
def _differentiate_log_loss(label: Label, scores: Float32Array) -> bool:
    """Replace `scores` by the gradient of the loss. Return whether it is worth propagating."""
    softmax(scores)
    scores[label] -= 1
    return bool(scores[label] < -MIN_ERROR)


@jit_inline
def _differentiate_huber_loss(target: Label, scores: Float32Array) -> bool:
    scores[MEAN] = min(max(scores[MEAN] - target, -MAX_RESIDUAL), MAX_RESIDUAL)
    return True


_differentiate_loss = select_by_task(_differentiate_log_loss, _differentiate_huber_loss)


@jit_inline
def _add_scaled_units(target: Float32Array, source: Float32Array, factor: Real) -> None:
    """`add_scaled` with a constant length, which compiles to straight-line code."""
    for offset in range(0, N_UNITS, LANES):
        store(target, offset, load(target, offset) + load(source, offset) * factor)


@jit_inline
def _backward(
    weights: MLPWeights,
    buffers: ActivationBuffers,
    n_inputs: int,
    errors: Float32Array,
    weight: float,
) -> None:
    indices, values, activations, gradient = buffers
    fill_zeros(gradient)
    for label in range(weights.output.shape[1]):
        if abs(errors[label]) > 1e-4:
            _add_scaled_units(gradient, weights.output[CURRENT, label], weight * errors[label])
            _add_scaled_units(weights.output[GRADIENT, label], activations, weight * errors[label])
    for offset in range(0, N_UNITS, LANES):
        store(gradient, offset, load(gradient, offset) * (load(activations, offset) > 0))
    gradient[BIAS_UNIT] = 0
    for position in range(n_inputs):
        input_gradient = weights.hidden[GRADIENT, np.uint32(indices[position])]
        _add_scaled_units(input_gradient, gradient, values[position])


@jit_inline
def _apply_gradient(layer: Float32Array, step: int, decay: float, averaging_rate: float) -> None:
    """RMSProp with weight decay, then Polyak averaging. `step` counts from 1."""
    alpha, rate = max(0.005, 1 / step), max(averaging_rate, 4 / (step + 3))
    for row in range(layer.shape[1]):
        for offset in range(0, N_UNITS, LANES):
            gradient = load(layer[GRADIENT, row], offset)
            squared = load(layer[SQUARED_GRADIENT, row], offset)
            squared = squared * (1 - alpha) + gradient * gradient * alpha
            current = load(layer[CURRENT, row], offset) * (1 - decay)
            current -= gradient * LEARNING_RATE / (sqrt(squared) + 0.01)
            average = load(layer[AVERAGE, row], offset) * (1 - rate) + current * rate
            store(layer[GRADIENT, row], offset, broadcast(0))
            store(layer[SQUARED_GRADIENT, row], offset, flush_denormals(squared))
            store(layer[CURRENT, row], offset, flush_denormals(current))
            store(layer[AVERAGE, row], offset, flush_denormals(average))


@kernel
def _predict_rows(
    labels: LabelArray, weights: MLPWeights, features: Float32Array, out: Float32Array
) -> None:
    buffers = _allocate_buffers(features.shape[1])
    for row in range(len(features)):
        _forward(weights, AVERAGE, features[row], buffers, out[row])
        apply_link(labels, out[row], weights.output.shape[1])


@kernel
def train_weights(
    weights: MLPWeights,
    samples: Samples,
    mean_weight: float,
    schedule: OptimizerSchedule,
    generator: Generator,
) -> None:
    buffers = _allocate_buffers(samples.features.shape[1])
    errors = np.empty(weights.output.shape[1], np.float32)
    for step in range(schedule.first_step, schedule.stop_step):
        for _ in range(ROWS_PER_STEP):
            row = len(samples.labels) - 1 - int(len(samples.labels) * uniform(generator) ** 2)
            n_inputs = _forward(weights, CURRENT, samples.features[row], buffers, errors)
            if _differentiate_loss(samples.labels[row], errors):
                weight = min(samples.weights[row] / mean_weight, MAX_RELATIVE_WEIGHT)
                _backward(weights, buffers, n_inputs, errors, weight)
        for layer in (weights.hidden, weights.output):
            _apply_gradient(layer, step + 1, schedule.weight_decay, schedule.averaging_rate)


@stored(
    "budget", "seed", "window", "weights", "generators", "n_steps", "step_budget", "n_rows_seen"
)
class OnlineMLP(Learner):
    """Trained by experience replay from a sliding window."""

    def __init__(self, params: MLPParams, budget: int, seed: int) -> None:
        self.params, self.budget, self.seed = params, budget, seed
        self.window = Window(params.task)
        hidden, output = aligned_zeros((4, 1, N_UNITS)), aligned_zeros((4, 0, N_UNITS))
        self.weights = MLPWeights(hidden, output, aligned_zeros((0,)))
        self.generators = create_generators(seed, 1)
        self.n_steps = self.n_rows_seen = 0
        self.step_budget = 0.0

    @property
    def shape(self) -> tuple[int, int]:
        return self.window.shape

    def predict(self, features: Features) -> LearnerOutput:
        probabilities = np.zeros((len(features), pad_to_lanes(self.window.n_classes)), np.float32)
        _predict_rows(self.window.samples.labels, self.weights, features.dense, probabilities)
        return LearnerOutput(probabilities)

    def learn(self, batch: MiniBatch, output: LearnerOutput | None) -> None:
        params, window, previous_shape = self.params, self.window, self.shape
        window.compact(window.start)
        budget = batch.memory.scale_budget(self.budget)
        max_size = get_max_window_size(budget, batch.samples.features.shape[1])
        max_capacity = get_max_capacity(max_size, batch.memory.block_size)
        size = min(batch.get_window_size(params.window), max_size)
        window.append(batch.samples, batch.n_classes, size, max_capacity)
        if self.shape != previous_shape:
            self._resize_weights()
        n_rows = len(batch.samples.labels)
        self.n_rows_seen += n_rows
        replay_multiplier = min(4, max(1, WARMUP_ROWS / self.n_rows_seen) ** 0.5)
        self.step_budget += n_rows * params.replay_ratio * replay_multiplier / ROWS_PER_STEP
        if self.step_budget >= self.n_steps + 1:
            schedule = OptimizerSchedule(
                self.n_steps, int(self.step_budget), params.weight_decay, params.averaging_rate
            )
            self.weights.input_scales[:] = batch.get_feature_weights(0.4)
            samples = window.get_samples()
            train_weights(self.weights, samples, batch.mean_weight, schedule, self.generators[0])
            self.n_steps = schedule.stop_step

    def apply_rescaling(self, transform: FeatureTransform) -> None:
        self.window.apply_rescaling(transform)

    def apply_target_rescaling(self, rescale: TargetRescaling) -> None:
        self.window.apply_target_rescaling(rescale)
        for slot in (CURRENT, AVERAGE):
            output_weights = self.weights.output[slot, MEAN]
            bias = rescale.convert_targets(output_weights)[BIAS_UNIT]
            output_weights *= min(rescale.factor, MAX_OUTPUT_RESCALING)
            output_weights[BIAS_UNIT] = bias

    def describe(self) -> dict[str, Any]:
        return {"window_rows": len(self.window)}

    def validate_state(self) -> None:
        (width, n_classes), n_steps, step_budget = self.shape, self.n_steps, self.step_budget
        shapes = [(4, 1 + width, N_UNITS), (4, n_classes, N_UNITS), (width,)]
        for name, array, shape in zip(MLPWeights._fields, self.weights, shapes, strict=True):
            check_shape(f"weights.{name}", array, shape)
            check_finite(f"weights.{name}", array)
        for layer in (self.weights.hidden, self.weights.output):
            check_range("squared gradients", layer[SQUARED_GRADIENT], np.inf)
        check_shape("generators", self.generators, create_generators(0, 1).shape)
        expected = f"step_budget in [{n_steps}, {n_steps + 1})"
        check_state(0 <= n_steps <= step_budget < n_steps + 1, expected, step_budget=step_budget)

    def _resize_weights(self) -> None:
        width, n_classes = self.shape
        hidden, output, input_scales = self.weights
        n_known_inputs = hidden.shape[1]
        hidden = resize_array(hidden, 4, 1 + width, N_UNITS)
        generator = np.random.default_rng([self.seed, width])
        noise = generator.normal(size=(1 + width - n_known_inputs, N_UNITS))
        hidden[[CURRENT, AVERAGE], n_known_inputs:] = noise * 0.5 / width**0.5
        output = resize_array(output, 4, n_classes, N_UNITS)
        self.weights = MLPWeights(hidden, output, resize_array(input_scales, width))
