"""Prediction results, and the batching of independent single rows."""

from collections.abc import Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamforest.data import Encoder, Record, Rows, get_row_count
from streamforest.errors import InvalidInputError, LimitExceededError
from streamforest.models import EncodedRows
from streamforest.schemas import Explanation, InputWarning
from streamforest.streaming.warnings import merge_warnings

MAX_PROBABILITIES = 32_000_000  # rows times classes in one request

# A record's unknown columns and warnings, or its error.
type EncodeResult = tuple[list[str], list[InputWarning]] | InvalidInputError


class Prediction(NamedTuple):
    """In regression, `labels` holds the values, and there are no classes."""

    labels: list[Any]  # All None if the model has learned nothing.
    classes: list[Any]
    probabilities: NDArray[np.float64]
    revision: int
    unknown_columns: list[str]
    warnings: Sequence[InputWarning] = ()
    explanations: Sequence[Explanation | None] | None = None  # One for each row, on request.
    intervals: NDArray[np.float64] | None = None  # [row, bound], only in regression.
    level: float | None = None

    @property
    def value_count(self) -> int:
        return (self.probabilities if self.intervals is None else self.intervals).size

    def to_response(self) -> dict[str, Any]:
        """The keys of a `BatchPredictionResponse`. Matrices remain arrays."""
        body = {key: value for key, value in self._asdict().items() if value is not None}
        if self.intervals is None:
            return body
        del body["classes"], body["probabilities"]
        return {"values": body.pop("labels")} | body

    def split_by_record(
        self, results: Sequence[EncodeResult]
    ) -> list[Prediction | InvalidInputError]:
        """For each record that was passed to `encode_records`, its prediction or its error."""
        labels, probabilities = iter(self.labels), iter(self.probabilities[:, np.newaxis])
        intervals = repeat(None) if self.intervals is None else iter(self.intervals[:, np.newaxis])
        return [
            Prediction(
                [next(labels)],
                self.classes,
                next(probabilities),
                self.revision,
                *result,
                None,
                next(intervals),
                self.level,
            )
            if isinstance(result, tuple)
            else result
            for result in results
        ]


def encode_records(
    encoder: Encoder, records: Sequence[Record]
) -> tuple[EncodedRows, list[EncodeResult]]:
    """The rows of the valid records, and a result for every record."""
    rows = []
    results: list[EncodeResult] = []
    for record in records:
        warnings: list[InputWarning] = []
        try:
            row, unknown_columns = encoder.encode(record, warnings)
        except InvalidInputError as error:
            results.append(error)
        else:
            rows.append(row)
            results.append((unknown_columns, warnings and merge_warnings(warnings)))
    return EncodedRows.concatenate(rows), results


def check_output_size(rows: Rows, encoder: Encoder) -> None:
    if (row_count := get_row_count(rows)) * len(encoder.classes) > MAX_PROBABILITIES:
        raise LimitExceededError(
            f"{row_count:,} rows of {len(encoder.classes):,} classes exceed the limit of "
            f"{MAX_PROBABILITIES:,} probabilities in one request. Send fewer rows at a time."
        )
