"""The part of a `Model` that depends on its task: from labels to the learner's, and back."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from streamforest.models.base import Features, Learner, LearnerOutput, MiniBatch
from streamforest.models.batches import ForwardCache, ModelOutput
from streamforest.models.numerics.arrays import Float32Array, pad_to_lanes, resize_array
from streamforest.models.numerics.linalg import normalize_rows
from streamforest.models.provisional import ProvisionalSample
from streamforest.models.state import Serializable, check_range, stored
from streamforest.models.task import Label, LabelArray, TargetRescaling

type Votes = LabelArray  # See `ModelOutput.votes`.


class Head(Serializable, ABC):
    n_votes = 0  # Recorded in addition to the learner's.

    def check_labels(self, labels: LabelArray) -> None:
        """Raise `InvalidInputError` if the labels of an `EncodedBatch` cannot be learned."""

    @abstractmethod
    def conform_labels(self, labels: LabelArray) -> LabelArray:
        """Convert the labels of an `EncodedBatch` to the type that the other methods take."""

    @abstractmethod
    def count_classes(self, labels: LabelArray) -> int: ...

    @abstractmethod
    def observe_labels(self, labels: LabelArray, n_classes: int) -> TargetRescaling | None:
        """Call before `encode_labels`. `n_classes` is the model's count before these labels."""

    @abstractmethod
    def is_known_label(self, label: Label, n_classes: int) -> bool:
        """Whether the label can be encoded and learned without `observe_labels`."""

    def encode_labels(self, labels: LabelArray) -> LabelArray:
        return labels

    @abstractmethod
    def encode_sample(self, sample: ProvisionalSample) -> ProvisionalSample:
        """Encode its label, as a NumPy scalar, and its votes."""

    @abstractmethod
    def encode_votes(self, votes: Votes, n_classes: int) -> Float32Array:
        """Convert recorded votes to the learner's."""

    @abstractmethod
    def decode_output(
        self,
        output: LearnerOutput,
        features: Features,
        n_classes: int,
        with_votes: bool,
        cache: ForwardCache | None = None,
    ) -> ModelOutput: ...

    @abstractmethod
    def create_default_output(self, n_rows: int, n_classes: int, n_votes: int) -> ModelOutput:
        """The output before training, or for no rows."""

    def calibrate_intervals(self, votes: Votes, labels: LabelArray, features: Features) -> None:
        """Learn from the errors of the recorded predictions. Call after `observe_labels`."""

    def fit_learner(self, learner: Learner, batch: MiniBatch, labels: LabelArray) -> None:
        learner.fit(batch)

    def describe_learner(self, learner: Learner) -> dict[str, Any]:
        return learner.describe()

    @abstractmethod
    def validate_classes(self, n_classes: int) -> None: ...


@stored("empty_classes")
class ClassificationHead(Head):
    def __init__(self) -> None:
        self.empty_classes = np.zeros(0, np.int32)  # Indices below `n_classes` with no row yet.

    def conform_labels(self, labels: LabelArray) -> LabelArray:
        return labels.astype(np.int32)

    def count_classes(self, labels: LabelArray) -> int:
        return int(labels.max()) + 1

    def observe_labels(self, labels: LabelArray, n_classes: int) -> None:
        if (new_count := self.count_classes(labels)) > n_classes or len(self.empty_classes):
            candidates = np.append(self.empty_classes, np.arange(n_classes, new_count))
            self.empty_classes = np.setdiff1d(candidates, labels).astype(np.int32)

    def is_known_label(self, label: Label, n_classes: int) -> bool:
        return label < n_classes and not (len(self.empty_classes) and label in self.empty_classes)

    def encode_sample(self, sample: ProvisionalSample) -> ProvisionalSample:
        position, features, label, weight, votes = sample
        return ProvisionalSample(position, features, np.int32(label), weight, votes)

    def encode_votes(self, votes: Votes, n_classes: int) -> Float32Array:
        return resize_array(votes, *votes.shape[:2], pad_to_lanes(n_classes))

    def decode_output(
        self,
        output: LearnerOutput,
        features: Features,
        n_classes: int,
        with_votes: bool,
        cache: ForwardCache | None = None,
    ) -> ModelOutput:
        probabilities = np.empty((len(output.probabilities), n_classes))
        normalize_rows(output.probabilities, probabilities)
        if len(self.empty_classes):  # Smoothing gives them mass. The offset avoids a sum of 0.
            probabilities += np.finfo(np.float64).tiny
            probabilities[:, self.empty_classes] = 0
            probabilities /= probabilities.sum(axis=1, keepdims=True)
        if with_votes and output.votes is not None:
            return ModelOutput(probabilities, output.votes[:, :, :n_classes].copy(), cache)
        votes = np.empty((len(probabilities), 0, n_classes), np.float32)
        return ModelOutput(probabilities, votes, cache)

    def create_default_output(self, n_rows: int, n_classes: int, n_votes: int) -> ModelOutput:
        votes = np.empty((n_rows, 0, n_classes), np.float32)
        return ModelOutput(np.empty((n_rows, n_classes)), votes)

    def validate_classes(self, n_classes: int) -> None:
        check_range("empty_classes", self.empty_classes, n_classes - 1)
