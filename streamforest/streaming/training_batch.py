"""Validated, encoded training requests, and their results."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamforest.data import Encoder
from streamforest.data.column_types import CategoryStrings
from streamforest.data.vocabulary import strings_from_state, strings_to_state
from streamforest.models import EncodedBatch, EncodedRows
from streamforest.models.numerics.sparse import SparseRows
from streamforest.schemas import InputWarning, Label
from streamforest.streaming.recorded import (
    RecordedPredictions,
    Scores,
    average_scores,
    load_recorded,
    score_rows,
)
from streamforest.streaming.warnings import merge_warnings
from streamforest.utils.serialization import State


class LearnResult(NamedTuple):
    learned: int
    rows_seen: int
    accuracy: float | None  # On these rows, before they were learned.
    new_columns: Sequence[str] = ()
    unknown_ids: Sequence[Any] = ()
    expired_ids: Sequence[Any] = ()
    already_learned_ids: Sequence[Any] = ()
    deferred: int = 0  # Labels of this request that are stored, and not learned yet.
    new_classes: Sequence[Label] = ()
    warnings: Sequence[InputWarning] = ()
    errors: Scores | None = None  # In regression, in place of `accuracy`.
    replayed: bool = False  # It is the cached result of an earlier request with the same key.


@dataclass(frozen=True)
class TrainingBatch:
    """One request's rows as numbers. Applying it needs no further validation and no clock."""

    encoded: EncodedBatch
    encoder: Encoder | None = None  # The updated encoder, if the rows add a column or class.
    strings: CategoryStrings = field(default_factory=dict)  # By category code.
    result_fields: dict[str, Any] = field(default_factory=dict)  # Of its `LearnResult`.
    blocks: Sequence[TrainingBatch] = ()  # Instead of `encoded`: scored and learned one by one.
    recorded: RecordedPredictions | None = None  # For delayed labels.

    @classmethod
    def create_empty(cls) -> Self:
        rows, labels = EncodedRows(np.empty((0, 0))), np.empty(0, np.int32)
        return cls(EncodedBatch(rows, labels, np.empty(0), np.empty(0, bool)))

    @classmethod
    def from_blocks(cls, blocks: Sequence[TrainingBatch], warnings: list[InputWarning]) -> Self:
        encoder, fields = get_latest_encoder(blocks), {"warnings": warnings}
        return replace(cls.create_empty(), encoder=encoder, result_fields=fields, blocks=blocks)

    @property
    def row_count(self) -> int:
        return len(self.encoded) + sum(block.row_count for block in self.blocks)

    def to_state(self) -> State:
        tokens = self.encoded.rows.tokens
        return {
            "rows": self.encoded.rows.dense,
            "tokens": tokens
            and {"offsets": tokens.offsets, "keys": tokens.keys, "values": tokens.values},
            "labels": self.encoded.labels,
            "weights": self.encoded.weights,
            "categorical": self.encoded.categorical,
            "encoder": self.encoder and self.encoder.to_state(),
            "result_fields": self.result_fields,
            "strings": strings_to_state(self.strings),
            "blocks": [block.to_state() for block in self.blocks],
            "recorded": self.recorded and self.recorded.to_state(),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        rows = EncodedRows(state["rows"], state["tokens"] and SparseRows(**state["tokens"]))
        return cls(
            EncodedBatch(rows, state["labels"], state["weights"], state["categorical"]),
            encoder=state["encoder"] and Encoder.from_state(state["encoder"]),
            result_fields=state["result_fields"],
            strings=strings_from_state(state["strings"]),
            blocks=[cls.from_state(block) for block in state["blocks"]],
            recorded=state["recorded"] and load_recorded(state["recorded"]),
        )


def get_latest_encoder(batches: Sequence[TrainingBatch]) -> Encoder | None:
    return next((batch.encoder for batch in reversed(batches) if batch.encoder), None)


def group_batches(batches: Sequence[TrainingBatch]) -> Iterator[list[TrainingBatch]]:
    """Join the adjacent batches that have prompt labels of one task, and no blocks."""
    runs = groupby(batches, lambda b: (bool(b.recorded or b.blocks), b.encoded.labels.dtype))
    for (is_separate, _), run in runs:
        yield from ([batch] for batch in run) if is_separate else [list(run)]


def concat_batches(batches: Sequence[EncodedBatch]) -> EncodedBatch:
    if len(batches) == 1:
        return batches[0]
    categorical = max((batch.categorical for batch in batches), key=len)
    labels = np.concatenate([batch.labels for batch in batches])
    weights = np.concatenate([batch.weights for batch in batches])
    rows = EncodedRows.concatenate([batch.rows for batch in batches])
    return EncodedBatch(rows, labels, weights, categorical)


def build_results(
    batches: Sequence[TrainingBatch], predicted: NDArray[Any], rows_seen: int
) -> list[LearnResult]:
    """Each batch's result, from the predictions for their concatenated rows."""
    results = []
    for batch in batches:
        labels, weights = batch.encoded.labels, batch.encoded.weights
        batch_predicted, predicted = predicted[: len(labels)], predicted[len(labels) :]
        rows_seen += len(labels)
        fields = score_rows(batch_predicted, labels, weights)
        fields |= {"learned": len(labels), "rows_seen": rows_seen}
        results.append(create_result(fields | batch.result_fields))
    return results


def merge_results(batch: TrainingBatch, results: Sequence[LearnResult]) -> LearnResult:
    """One request's result, from those of its blocks."""
    weights = [float(block.encoded.weights.sum()) for block in batch.blocks]
    accuracies = [{"accuracy": result.accuracy} for result in results]
    warnings = [warning for result in results for warning in result.warnings]
    return create_result(
        {
            "learned": sum(result.learned for result in results),
            "rows_seen": results[-1].rows_seen,
            **average_scores(accuracies, weights),
            "errors": average_scores([result.errors or {} for result in results], weights) or None,
            "new_columns": [column for result in results for column in result.new_columns],
            "new_classes": [label for result in results for label in result.new_classes],
            "warnings": [*batch.result_fields.get("warnings", ()), *warnings],
        }
    )


def create_result(fields: dict[str, Any]) -> LearnResult:
    """A result that equals its own JSON round trip, with a bounded list of warnings."""
    empty: dict[str, Any] = {k: [] for k, v in LearnResult._field_defaults.items() if v == ()}
    result = LearnResult(**empty | fields)
    return result._replace(warnings=result.warnings and merge_warnings(result.warnings))
