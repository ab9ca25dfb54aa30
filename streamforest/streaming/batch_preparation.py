"""Validation and encoding of labeled rows: everything that can refuse a request."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamforest.data import Encoder, Rows, Table
from streamforest.data.class_order import MIN_MEAN_RUN_LENGTH, ClassRunCounter
from streamforest.data.column_types import CategoryStrings
from streamforest.data.labels import EncodedLabels
from streamforest.errors import (
    LimitExceededError,
    PausedError,
    Remedy,
    offset_error_rows,
    remap_error_rows,
)
from streamforest.models import EncodedRows, Model
from streamforest.models.numerics.arrays import Int32Array
from streamforest.schemas import InputWarning
from streamforest.streaming.config import ModelConfig
from streamforest.streaming.label_leakage import find_label_leaks
from streamforest.streaming.metrics import Metrics, PrequentialMetrics
from streamforest.streaming.predictions import check_output_size
from streamforest.streaming.task_change import check_task_change, create_regressor
from streamforest.streaming.training_batch import TrainingBatch, get_latest_encoder

MAX_BLOCKS_PER_REQUEST = 1000


class BatchPreparer(NamedTuple):
    """A read-only view of a `StreamingModel`'s current parts."""

    model: Model
    encoder: Encoder
    config: ModelConfig
    metrics: Metrics

    def prepare_batch(
        self,
        table: Rows,
        labels: Any,
        weights: Any = None,
        after: Sequence[TrainingBatch] = (),
        keep_order: bool = False,
    ) -> TrainingBatch:
        """`after` lists the batches that are already prepared and will be applied first."""
        self._check_not_paused()
        previous = get_latest_encoder(after) or self.encoder
        strings: CategoryStrings = {}
        warnings: list[InputWarning] = []
        encoded, encoder = previous.encode_labeled(table, labels, weights, strings, warnings)
        check_output_size(table, encoder)
        if not encoded.weights.all():
            rows = np.flatnonzero(encoded.weights)
            with remap_error_rows(rows.tolist().__getitem__):
                self.config.check_labels((encoded := encoded[rows]).labels, previous, encoder)
        else:
            self.config.check_labels(encoded.labels, previous, encoder)
        if encoder.task != previous.task:
            warnings += check_task_change(self.metrics.rows_seen + sum(b.row_count for b in after))
        warnings += find_label_leaks(encoded, self.model, encoder)
        keep_order = keep_order or encoder.task == "regression"  # A trend is sorted too.
        if not keep_order and self._is_sorted(encoded.labels) and _has_variance(encoded.rows):
            encoded = encoded[self._create_shuffle(len(encoded), warnings)]
        fields: dict[str, Any] = {"warnings": warnings} if warnings else {}
        if encoder is previous:
            return TrainingBatch(encoded, None, strings, fields)
        self.check_capacity(encoder)
        known_columns = previous.column_types
        fields["new_columns"] = [name for name in encoder.column_types if name not in known_columns]
        fields["new_classes"] = encoder.classes[len(previous.classes) :]
        return TrainingBatch(encoded, encoder, strings, fields)

    def prepare_blocks(
        self,
        table: Table,
        labels: Any,
        weights: Any,
        size: int,
        after: Sequence[TrainingBatch] = (),
        keep_order: bool = False,
    ) -> TrainingBatch:
        """One batch with the same effect as a separate request for each block of `size` rows."""
        if len(table) > MAX_BLOCKS_PER_REQUEST * size:
            raise LimitExceededError(
                f"{len(table):,} rows at block={size} exceed the limit of "
                f"{MAX_BLOCKS_PER_REQUEST:,} blocks in one request."
            )
        lengths = {len(column) for column in (table, labels, weights) if column is not None}
        if len(table) <= size or len(lengths) > 1:  # `prepare_batch` refuses unequal lengths.
            return self.prepare_batch(table, labels, weights, after, keep_order)
        warnings: list[InputWarning] = []
        order, is_regression = (
            None,
            (get_latest_encoder(after) or self.encoder).task == "regression",
        )
        keep_order = keep_order or is_regression or table[1:].equals(table[:-1])
        if not keep_order and self._is_sorted(np.unique_inverse(list(map(str, labels)))[1]):
            order = self._create_shuffle(len(table), warnings)
            table, labels, weights = table[order], _take(labels, order), _take(weights, order)
        batches = list(after)
        with remap_error_rows(int if order is None else order.tolist().__getitem__):
            for start in range(0, len(table), size):
                rows = slice(start, start + size)
                block = table[rows], labels[rows], None if weights is None else weights[rows]
                with offset_error_rows(start):
                    batches.append(self.prepare_batch(*block, batches, keep_order=True))
        return TrainingBatch.from_blocks(batches[len(after) :], warnings)

    def encode_labels(
        self, labels: Sequence[Any], previous: Encoder, warnings: list[InputWarning]
    ) -> tuple[EncodedLabels, Encoder]:
        """For labels whose rows are learned later."""
        self._check_not_paused()
        indices, encoder = previous.encode_labels(labels)
        self.config.check_labels(indices, previous, encoder)
        if encoder is not previous:
            self.check_capacity(encoder)
        if encoder.task != previous.task:
            warnings += check_task_change(self.metrics.rows_seen)
        return indices, encoder

    def check_capacity(self, encoder: Encoder) -> None:
        """Refuse columns, classes or a task that the model cannot hold."""
        model = self.model if encoder.task == self.model.task else create_regressor(self.model)
        model.check_capacity(encoder.categorical, max(1, len(encoder.classes)))

    def _check_not_paused(self) -> None:
        if self.config.paused:
            raise PausedError("Learning is paused.", remedy=Remedy("resume_learning"))

    def _is_sorted(self, labels: NDArray[Any]) -> bool:
        """Whether the rows are sorted by class, in a stream that has no long runs otherwise."""
        if len(labels) < 2 * MIN_MEAN_RUN_LENGTH:
            return False
        if _count_label_changes(labels) * MIN_MEAN_RUN_LENGTH > len(labels):
            return False
        (counter := ClassRunCounter()).update(labels.tolist())
        if not counter.is_sorted or 2 * self.metrics.rows_seen < len(labels):
            return counter.is_sorted
        assert isinstance(self.metrics, PrequentialMetrics)
        return not _has_runs(self.metrics.get_recent_rows().labels)

    def _create_shuffle(self, row_count: int, warnings: list[InputWarning]) -> NDArray[np.intp]:
        detail = (
            f"The {row_count:,} rows are sorted by class, so they were learned in random order. "
            "If this is the order of events, set keep_order=true."
        )
        warnings.append(
            InputWarning(code="sorted_by_class", column=None, count=row_count, detail=detail)
        )
        return np.random.default_rng(self.metrics.rows_seen).permutation(row_count)


def _has_variance(rows: EncodedRows) -> bool:
    """If all rows are equal, only time can explain a change of class, so their order is kept."""
    return rows[1:].to_bytes() != rows[:-1].to_bytes()


def _count_label_changes(labels: NDArray[Any]) -> int:
    return int(np.count_nonzero(labels[1:] != labels[:-1]))


def _has_runs(labels: Int32Array) -> bool:
    """Whether the label changes far less often than it would in random order."""
    expected_changes = len(labels) - (np.bincount(labels) ** 2).sum() / max(1, len(labels))
    return len(labels) > 0 and bool(_count_label_changes(labels) <= expected_changes / 2)


def _take(values: Any, order: NDArray[np.intp]) -> Any:
    if values is None or isinstance(values, pl.Series):
        return values if values is None else values[order]
    return [values[index] for index in order.tolist()]
