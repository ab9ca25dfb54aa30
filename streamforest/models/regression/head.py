"""The head of a regression model: it scales targets, and calibrates prediction intervals."""

from typing import Any

import numpy as np

from streamforest.errors import InvalidInputError
from streamforest.models.base import Features, Learner, LearnerOutput, MiniBatch
from streamforest.models.batches import ForwardCache, ModelOutput
from streamforest.models.head import Head, Votes
from streamforest.models.numerics.arrays import LANES, Float32Array, Float64Array
from streamforest.models.provisional import ProvisionalSample
from streamforest.models.regression import conformal
from streamforest.models.regression.conformal import DEFAULT_INTERVAL_LEVEL, ConformalCalibrator
from streamforest.models.regression.error_model import ErrorModel
from streamforest.models.regression.target_scaler import TargetScaler
from streamforest.models.state import check_range, stored
from streamforest.models.task import MEAN, TOTAL_WEIGHT, Label, LabelArray, TargetRescaling
from streamforest.utils.target_limit import MAX_TARGET

# What a prediction records after the learner's votes, all in the units of the target except the
# row count, which is 0 before training.
VALUE, RADIUS, ROWS_SEEN = range(-3, 0)

HOLDOUT_FRACTION, MAX_HOLDOUT_ROWS, HOLDOUT_BLOCK_ROWS = 0.2, 2000, 100


@stored("scaler", "error_model", "calibrator")
class RegressionHead(Head):
    n_votes = -VALUE

    def __init__(self, budget: int) -> None:
        self.scaler = TargetScaler(budget)
        self.error_model = ErrorModel()
        self.calibrator = ConformalCalibrator()

    @staticmethod
    def get_min_bytes(width: int) -> int:
        return ErrorModel.get_bytes(width) + 4 * conformal.MAX_SCORES

    def check_labels(self, labels: LabelArray) -> None:
        targets = self.conform_labels(labels)
        if not (is_valid := np.abs(targets) <= MAX_TARGET).all():
            raise InvalidInputError(
                f"A regression target must be a number from {-MAX_TARGET:g} to {MAX_TARGET:g}, "
                f"got {targets[~is_valid][0]:g}."
            )

    def conform_labels(self, labels: LabelArray) -> LabelArray:
        return labels.astype(np.float64)

    def count_classes(self, labels: LabelArray) -> int:
        return 1

    def observe_labels(self, labels: LabelArray, n_classes: int) -> TargetRescaling | None:
        if rescale := self.scaler.observe_targets(labels):
            self.error_model.scale_errors(rescale.factor)
        return rescale

    def is_known_label(self, label: Label, n_classes: int) -> bool:
        return self.scaler.is_within_limits(label)

    def encode_labels(self, labels: LabelArray) -> LabelArray:
        return self.scaler.scale_values(labels)

    def encode_sample(self, sample: ProvisionalSample) -> ProvisionalSample:
        [label] = self.encode_labels(np.array([sample.label], np.float64))
        votes = self.encode_votes(sample.votes, 1) if sample.votes.size else sample.votes
        return sample._replace(label=label, votes=votes)

    def encode_votes(self, votes: Votes, n_classes: int) -> Float32Array:
        encoded = np.zeros((len(votes), votes.shape[1] - self.n_votes, LANES), np.float32)
        encoded[:, :, TOTAL_WEIGHT] = is_predicted = votes[:, ROWS_SEEN] > 0
        encoded[:, :, MEAN] = self.scaler.scale_values(votes[:, :VALUE, 0]) * is_predicted
        return encoded

    def decode_output(
        self,
        output: LearnerOutput,
        features: Features,
        n_classes: int,
        with_votes: bool,
        cache: ForwardCache | None = None,
    ) -> ModelOutput:
        scaler, means = self.scaler, output.probabilities[:, MEAN].copy()
        values, n_rows = scaler.unscale_values(means), len(means)
        error_scales = scaler.spread * self.error_model.predict(features.dense, means)
        votes = np.empty((n_rows, 0, 1))
        if with_votes:
            own_votes = means[:, None][:, :0] if output.votes is None else output.votes[:, :, MEAN]
            votes = np.empty((n_rows, own_votes.shape[1] + self.n_votes, 1))
            record = votes[:, :, 0]
            record[:, :VALUE], record[:, VALUE] = scaler.unscale_values(own_votes), values
            radius = self.calibrator.compute_radius(DEFAULT_INTERVAL_LEVEL)
            record[:, RADIUS], record[:, ROWS_SEEN] = radius * error_scales, scaler.rows_seen
        return ModelOutput(np.empty((n_rows, 0)), votes, cache, values, error_scales)

    def create_default_output(self, n_rows: int, n_classes: int, n_votes: int) -> ModelOutput:
        values, error_scales = np.full((2, n_rows), np.nan)
        votes = np.zeros((n_rows, n_votes, 1))
        return ModelOutput(np.empty((n_rows, 0)), votes, None, values, error_scales)

    def compute_intervals(self, output: ModelOutput, level: float) -> Float64Array:
        if not 0 < level < 1:
            raise InvalidInputError(f"level must be above 0 and below 1, got {level}.")
        radius = self.calibrator.compute_radius(level)
        return output.values[:, None] + output.error_scales[:, None] * (-radius, radius)

    def calibrate_intervals(self, votes: Votes, labels: LabelArray, features: Features) -> None:
        scaler, record, dense = self.scaler, votes[:, VALUE:, 0], features.dense
        if not (is_predicted := record[:, ROWS_SEEN] > 0).all():
            record, labels, dense = record[is_predicted], labels[is_predicted], dense[is_predicted]
        if not (len(labels) and scaler.spread):
            return
        # Scores use the current error model. With the one from prediction time, a change in the
        # errors would be corrected twice: by the error model, and by the quantile of the scores.
        errors = np.abs(labels - record[:, VALUE])
        self.calibrator.add_scores(errors, self._learn_errors(dense, record[:, VALUE], labels))
        delays = np.maximum(scaler.rows_seen - record[:, ROWS_SEEN], len(labels))
        self.calibrator.track_coverage(errors > record[:, RADIUS], delays)

    def fit_learner(self, learner: Learner, batch: MiniBatch, labels: LabelArray) -> None:
        """Intervals need out-of-sample errors, so the last rows are predicted, then learned."""
        n_rows, block_size = len(labels), min(HOLDOUT_BLOCK_ROWS, batch.memory.block_size)
        n_initial_rows = n_rows - min(int(n_rows * HOLDOUT_FRACTION), MAX_HOLDOUT_ROWS)
        learner.fit(batch.take(slice(n_initial_rows)))
        means = np.empty(n_rows, np.float32)
        for start in range(n_initial_rows, n_rows, block_size):
            rows = slice(start, start + block_size)
            block = batch.take(rows)._replace(n_fit_rows=n_rows)
            output = learner.predict(block.features)
            means[rows] = output.probabilities[:, MEAN]
            learner.learn(block, output)
        learner.finish_fit()
        if n_initial_rows < n_rows and self.scaler.spread:
            holdout = slice(n_initial_rows, None)
            self._calibrate_holdout(batch.features.dense[holdout], means[holdout], labels[holdout])

    def describe_learner(self, learner: Learner) -> dict[str, Any]:
        description = learner.describe()
        for member in description.get("members", ()):
            member["mae"] = member["mae"] and member["mae"] * self.scaler.spread
        return description

    def validate_classes(self, n_classes: int) -> None:
        check_range("n_classes", n_classes, 2)

    def _learn_errors(
        self, features: Float32Array, values: Float64Array, targets: Float64Array
    ) -> Float64Array:
        """Return each row's expected error, in the units of the target, before it was learned."""
        means, scaler = self.scaler.scale_values(values), self.scaler
        errors = np.abs(scaler.scale_values(targets) - means)
        return scaler.spread * self.error_model.learn(features, means, errors)

    def _calibrate_holdout(
        self, features: Float32Array, means: Float32Array, targets: Float64Array
    ) -> None:
        """No later feedback corrects the final error model, so the scores are set to its level."""
        values = self.scaler.unscale_values(means)
        expected = self._learn_errors(features, values, targets)
        final = self.scaler.spread * self.error_model.predict(features, means)
        self.calibrator.add_scores(np.abs(targets - values), expected * np.median(final / expected))
