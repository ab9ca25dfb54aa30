"""Appends members' outputs to the features of another learner."""

from functools import partial

import numpy as np

from streamforest.models.base import Features, FeatureStatistics, FeatureTransform, MiniBatch
from streamforest.models.numerics.arrays import BoolArray, Float32Array, pad_to_lanes, resize_array
from streamforest.models.state import Serializable, stored

OUTPUT_IMPORTANCE = 0.5  # Of all outputs together, as in the Mondrian deep forest.
OUTPUT_STD = 0.3


@stored("is_output")
class FeatureAugmenter(Serializable):
    """Orders features and outputs by first appearance, since a learner's columns must not move."""

    def __init__(self) -> None:
        self.is_output: BoolArray = np.zeros(0, bool)

    @property
    def width(self) -> int:
        return pad_to_lanes(len(self.is_output))

    def augment_features(self, features: Features, outputs: Float32Array) -> Features:
        return features.with_dense(self._interleave_columns(features.dense, outputs))

    def _interleave_columns(self, features: Float32Array, outputs: Float32Array) -> Float32Array:
        augmented = np.zeros((len(features), self.width), np.float32)
        for values, mask in ((features, ~self.is_output), (outputs, self.is_output)):
            columns = np.flatnonzero(mask)
            augmented[:, columns[: values.shape[1]]] = values[:, : len(columns)]
        return augmented

    def augment_batch(self, batch: MiniBatch, outputs: Float32Array) -> MiniBatch:
        """Add columns for any new features and outputs, and return `batch` with `outputs`."""
        n_outputs, n_known_outputs = outputs.shape[1], int(self.is_output.sum())
        n_known_features = len(self.is_output) - n_known_outputs
        n_new = np.maximum((batch.n_features - n_known_features, n_outputs - n_known_outputs), 0)
        self.is_output = np.append(self.is_output, np.repeat([False, True], n_new))
        importance, std, value_range = batch.feature_statistics
        output_statistics = np.array([OUTPUT_IMPORTANCE / n_outputs, OUTPUT_STD, 1], np.float32)
        statistics = self._interleave_columns(
            np.stack([importance * (1 - OUTPUT_IMPORTANCE), std, value_range]),
            output_statistics[:, None].repeat(n_outputs, axis=1),
        )
        return batch._replace(
            samples=batch.samples._replace(
                features=self._interleave_columns(batch.samples.features, outputs)
            ),
            n_features=len(self.is_output),
            feature_statistics=FeatureStatistics(*statistics),
        )

    def wrap_transform(self, transform: FeatureTransform) -> FeatureTransform:
        """Return a picklable transform of augmented features that leaves the outputs unchanged."""
        return partial(_transform_features, self.is_output, transform)


def _transform_features(
    is_output: BoolArray, transform: FeatureTransform, augmented: Float32Array
) -> Float32Array:
    columns = np.flatnonzero(~is_output[: augmented.shape[1]])
    width = pad_to_lanes(len(columns))
    features = resize_array(augmented.take(columns, axis=1), len(augmented), width)
    transformed = augmented.copy()
    transformed[:, columns] = transform(features)[:, : len(columns)]
    return transformed
