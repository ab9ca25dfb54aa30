"""The input and output types of a `Model`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamforest.models.base import Features, LearnerOutput
from streamforest.models.numerics.arrays import (
    BoolArray,
    Float64Array,
    pad_features,
)
from streamforest.models.numerics.sparse import SparseRows
from streamforest.models.task import LabelArray

BLOCK_ROWS = 500  # The maximum number of rows in one incremental update.


@dataclass(slots=True)
class EncodedRows:
    """Numeric rows. A feature's index is stable across batches; new ones are appended."""

    dense: Float64Array  # NaN is a missing value.
    tokens: SparseRows | None = None  # Of texts, tags and sparse matrices.

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, index: Any) -> EncodedRows:
        return EncodedRows(self.dense[index], self.tokens and self.tokens.take(index))

    @classmethod
    def concatenate(cls, parts: Sequence[EncodedRows]) -> EncodedRows:
        """Features are only ever appended, so a narrower part is missing the last ones."""
        if len(parts) == 1:
            return parts[0]
        arrays = [part.dense for part in parts]
        if len(widths := {array.shape[1] for array in arrays}) > 1:
            arrays = [pad_features(array, max(widths)) for array in arrays]
        dense = np.concatenate(arrays) if arrays else np.empty((0, 0))
        if not any(part.tokens for part in parts):
            return cls(dense)
        tokens = [part.tokens or SparseRows.create_empty(len(part)) for part in parts]
        return cls(dense, SparseRows.concatenate(tokens))

    def to_bytes(self) -> bytes:
        """Equal rows give equal bytes."""
        return b"".join(array.tobytes() for array in (self.dense, *(self.tokens or ())))


@dataclass(frozen=True)
class EncodedBatch:
    """Labeled rows."""

    rows: EncodedRows
    labels: LabelArray  # Class indices from 0, or float64 targets in regression.
    weights: Float64Array
    categorical: BoolArray  # The features that hold unordered category codes.
    votes: NDArray[Any] | None = None  # For delayed labels: the rows' earlier `ModelOutput.votes`.

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: Any) -> Self:
        votes = None if self.votes is None else self.votes[index]
        return type(self)(
            self.rows[index], self.labels[index], self.weights[index], self.categorical, votes
        )

    def iter_blocks(self, size: int = BLOCK_ROWS) -> Iterator[Self]:
        return (self[start : start + size] for start in range(0, len(self), size))


class ForwardCache(NamedTuple):
    """Results of `Model.predict` that `Model.learn` reuses while `revision` is current."""

    revision: int
    rows: EncodedRows  # With their summaries.
    features: Features
    learner_output: LearnerOutput


class ModelOutput(NamedTuple):
    """`votes`, if requested, hold what the model needs to learn from a delayed label."""

    probabilities: Float64Array  # [row, class]; no columns in regression
    votes: NDArray[Any]  # [row, vote, class]; float64 in regression
    forward_cache: ForwardCache | None = None
    values: Float64Array = np.empty(0)  # [row], in regression: the conditional mean
    error_scales: Float64Array = np.empty(0)  # [row], in regression: the expected absolute error

    @classmethod
    def concatenate(cls, parts: Iterable[ModelOutput]) -> ModelOutput:
        """The forward caches are dropped, each as soon as its part arrives."""
        get_arrays = attrgetter("probabilities", "votes", "values", "error_scales")
        arrays = zip(*map(get_arrays, parts), strict=True)
        probabilities, votes, values, error_scales = map(np.concatenate, arrays)
        return cls(probabilities, votes, None, values, error_scales)
