"""The labeled rows on which columns are ranked."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, Self

import numpy as np

from streamforest.data import Encoder, Table, split_target
from streamforest.data.labels import EncodedLabels
from streamforest.models.numerics.arrays import BoolArray, Float64Array, Int32Array, pad_features
from streamforest.models.preprocessing.summary import TokenSummarizer
from streamforest.schemas import InputWarning, Label, Task

TARGET_BINS = 8


def discretize_labels(encoder: Encoder, labels: EncodedLabels) -> tuple[Int32Array, list[Label]]:
    """Return class indices and classes. In regression those are quantile bins, named by medians."""
    if encoder.task == "classification":
        return labels, encoder.classes
    ordered = np.sort(labels)  # Midranks keep equal targets in one bin.
    ranks = ordered.searchsorted(labels) + ordered.searchsorted(labels, "right")
    _, bins, counts = np.unique(
        ranks * TARGET_BINS // (2 * len(labels) + 1), return_inverse=True, return_counts=True
    )
    return bins.astype(np.int32), ordered[counts.cumsum() - (counts + 1) // 2].tolist()


SUMMARY_BYTES = 16_000_000


class RankingDataset(NamedTuple):
    """Unweighted encoded rows. A datetime, mixed or tags column has several features."""

    rows: Float64Array
    labels: Int32Array
    categorical: BoolArray  # by feature
    column_indices: Int32Array  # by feature: consecutive, ascending from 0

    @classmethod
    def from_encoded(cls, encoder: Encoder, rows: Float64Array, labels: EncodedLabels) -> Self:
        """`rows` may lack the newest features. The order is `encoder.features_by_column`'s."""
        spans = encoder.features_by_column.values()
        features = np.array([feature for span in spans for feature in span], np.intp)
        rows = pad_features(rows, len(encoder.categorical))
        column_indices = np.repeat(np.arange(len(spans), dtype=np.int32), list(map(len, spans)))
        labels, _ = discretize_labels(encoder, labels)
        return cls(rows[:, features], labels, encoder.categorical[features], column_indices)

    @property
    def n_columns(self) -> int:
        return int(self.column_indices.max(initial=-1)) + 1

    def iter_features(self) -> Iterator[tuple[Float64Array, bool]]:
        return zip(self.rows.T, self.categorical.tolist(), strict=True)

    def sample_rows(self, max_rows: int) -> Self:
        """Return up to `max_rows` rows, shuffled with a fixed seed."""
        indices = np.random.default_rng(0).permutation(len(self.labels))[:max_rows]
        return self._replace(rows=self.rows[indices], labels=self.labels[indices])

    def take_columns(self, columns: list[int]) -> RankingDataset:
        mask = np.isin(self.column_indices, columns)
        indices = np.unique(self.column_indices[mask], return_inverse=True)[1].astype(np.int32)
        return RankingDataset(self.rows[:, mask], self.labels, self.categorical[mask], indices)

    def reduce_to_columns(self, feature_scores: Float64Array) -> Float64Array:
        """Return the maximum of each column's feature scores, clipped below at 0."""
        scores = np.zeros(self.n_columns)
        np.maximum.at(scores, self.column_indices, feature_scores)
        return scores


def encode_ranking_dataset(
    table: Table,
    target: str | None,
    columns: Mapping[str, str] | None = None,
    warnings: list[InputWarning] | None = None,
    task: Task | None = None,
) -> tuple[RankingDataset, Encoder]:
    features, labels, _ = split_target(table, target)
    batch, encoder = Encoder(columns, task).encode_labeled(features, labels, warnings=warnings)
    rows = batch.rows.dense
    if batch.rows.tokens is not None:
        order = np.random.default_rng(0).permutation(len(batch))
        rows[order] = TokenSummarizer(SUMMARY_BYTES).fit_summaries(batch[order]).dense
    return RankingDataset.from_encoded(encoder, rows, batch.labels), encoder
