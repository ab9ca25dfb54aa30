"""Detects a column that is a one-to-one recoding of the label, and so inflates every metric."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import compress
from weakref import WeakKeyDictionary

import numpy as np

from streamforest.data import Encoder
from streamforest.data.column_types import FEATURE_TYPES
from streamforest.models import EncodedBatch, EncodedRows, Model
from streamforest.models.numerics.arrays import Float64Array, IndexArray, Int32Array
from streamforest.models.task import NO_CLASS
from streamforest.schemas import InputWarning

MIN_CHECK_INTERVAL = 32  # rows; also the fewest rows that support a warning
MAX_CHECK_INTERVAL = 8192
SAMPLE_ROWS = 128  # over all classes; as many again are spread over the older rows
MIN_SAMPLE_ROWS_PER_CLASS = 3
MIN_MINORITY_REPEATS = 10  # rows outside the largest class that repeat their class's value
MIN_DISTINCT_TARGETS = 10
MIN_CLASS_COVERAGE = 0.9  # the share of recent rows whose class has a value in the column


@dataclass
class _CheckSchedule:
    """Doubles the interval between checks, and starts over when a column appears.

    It counts rows itself, because `Model.rows_seen` excludes batches that are prepared but not yet
    learned. It affects only warnings, so it is not stored: a restarted model warns once more.
    """

    interval: int = MIN_CHECK_INTERVAL
    unchecked_rows: int = 0
    n_features: int = 0
    reported_columns: set[str] = field(default_factory=set)
    postponed_warnings: list[InputWarning] = field(default_factory=list)

    def advance(self, n_rows: int, n_features: int) -> bool:
        """Count a batch, and return whether a check is due."""
        if n_features > self.n_features:
            self.n_features, self.interval = n_features, MIN_CHECK_INTERVAL
        self.unchecked_rows += n_rows
        if self.unchecked_rows < self.interval:
            return False
        self.unchecked_rows, self.interval = 0, min(2 * self.interval, MAX_CHECK_INTERVAL)
        return True


_schedules: WeakKeyDictionary[Model, _CheckSchedule] = WeakKeyDictionary()


def find_label_leaks(batch: EncodedBatch, model: Model, encoder: Encoder) -> list[InputWarning]:
    """Call this before `model` learns `batch`. Each column is reported once for each model."""
    if (schedule := _schedules.get(model)) is None:
        schedule = _schedules[model] = _CheckSchedule()
    if not (len(batch) and schedule.advance(*batch.rows.dense.shape)):
        return []
    features_by_column, column_types = encoder.features_by_column, encoder.column_types
    if len(features_by_column) < 2:  # The only column is the input, not a copy left beside it.
        return []
    if encoder.task == "regression":
        copies = _find_target_copies(batch, model, encoder) - schedule.reported_columns
        schedule.reported_columns |= copies
        return [_build_copy_warning(name, len(batch)) for name in sorted(copies)]
    rows, labels, class_shares = _sample_rows(batch, model)
    names, warnings = encoder.feature_names, []
    for feature in _find_candidates(rows, labels).tolist():
        name = names[feature]
        if (
            name not in schedule.reported_columns
            and feature in features_by_column.get(name, ())  # not left by a type change
            and feature not in encoder.summary_features.get(name, ())
            and not FEATURE_TYPES[column_types[name]].is_datetime
        ):
            for values, classes in _iter_subsets(rows[:, feature], labels, model.rows_seen > 0):
                if _is_recoding(values, classes, class_shares, model.rows_seen > 0):
                    schedule.reported_columns.add(name)
                    warnings.append(_build_warning(name, len(values), encoder.classes[classes[-1]]))
                    break
    return warnings


def postpone_warnings(model: Model, warnings: list[InputWarning]) -> None:
    """Keep the leakage warnings that no response carries, since they are not repeated."""
    if schedule := _schedules.get(model):
        schedule.postponed_warnings += [w for w in warnings if w["code"] == "label_leakage"]


def pop_postponed_warnings(model: Model) -> list[InputWarning]:
    if not (schedule := _schedules.get(model)):
        return []
    warnings, schedule.postponed_warnings = schedule.postponed_warnings, []
    return warnings


def _find_target_copies(batch: EncodedBatch, model: Model, encoder: Encoder) -> set[str]:
    """Only exact copies, because a column may legitimately determine a numeric target."""
    row_count = MIN_CHECK_INTERVAL if model.task == encoder.task else 0
    earlier, earlier_targets = model.sample_buffer.get_newest_rows(row_count)
    rows = EncodedRows.concatenate([EncodedRows(earlier), batch.rows[-SAMPLE_ROWS:]]).dense
    targets = np.append(earlier_targets, batch.labels[-SAMPLE_ROWS:])
    if len(np.unique(targets)) < MIN_DISTINCT_TARGETS:
        return set()
    is_copy = (rows == targets[:, np.newaxis]).all(axis=0)
    return set(compress(encoder.feature_names, is_copy))


def _build_copy_warning(column: str, n_rows: int) -> InputWarning:
    detail = (
        f"The column {column!r} equals the target in all rows checked. If it is unknown at"
        " prediction time, the errors are too low: omit it, or declare its type as 'ignore'."
    )
    return InputWarning(code="label_leakage", column=column, count=n_rows, detail=detail)


def _sample_rows(
    batch: EncodedBatch, model: Model
) -> tuple[Float64Array, Int32Array, Float64Array]:
    """Return a stratified sample in arrival order, and each class's share of the recent rows."""
    buffer = model.sample_buffer
    slots = np.roll(np.arange(len(buffer.labels)), -buffer.oldest_slot)
    slots = slots[buffer.labels[slots] != NO_CLASS]
    labels = np.concatenate([buffer.labels[slots], batch.labels])
    counts = np.bincount(labels)

    # A class's newest rows hold the late columns. Its older rows rule out the ids of runs.
    quota = max(MIN_SAMPLE_ROWS_PER_CLASS, SAMPLE_ROWS // int(np.count_nonzero(counts)))
    order = np.argsort(labels, kind="stable")
    ages = np.repeat(counts.cumsum(), counts) - 1 - np.arange(len(labels))
    strides = np.repeat(counts // quota + 1, counts)
    indices = np.sort(order[(ages < quota) | (ages % strides == 0)])

    n_buffered = int(np.searchsorted(indices, len(slots)))
    rows = np.full((len(indices), batch.rows.dense.shape[1]), np.nan)
    rows[:n_buffered, : buffer.rows.shape[1]] = buffer.rows[slots[indices[:n_buffered]]]
    rows[n_buffered:] = batch.rows.dense[indices[n_buffered:] - len(slots)]
    recent = labels[-max(len(batch), MIN_CHECK_INTERVAL) :]
    return rows, labels[indices], np.bincount(recent, minlength=len(counts)) / len(recent)


def _find_candidates(rows: Float64Array, labels: Int32Array) -> IndexArray:
    """A vectorized filter for the features that vary between classes but not within one."""
    order = np.argsort(labels, kind="stable")
    rows, is_same_class = rows[order], np.diff(labels[order]) == 0
    differs = (rows[1:] < rows[:-1]) | (rows[1:] > rows[:-1])  # false for a missing value
    n_present = np.count_nonzero(~np.isnan(rows), axis=0)
    varies = differs.any(axis=0) | (n_present < len(rows))
    is_consistent = ~differs[is_same_class].any(axis=0)
    return np.flatnonzero(varies & is_consistent & (n_present > MIN_MINORITY_REPEATS))


def _iter_subsets(
    values: Float64Array, labels: Int32Array, is_stream: bool
) -> Iterator[tuple[Float64Array, Int32Array]]:
    """A missing value is either a row without the copy, or the code of one class."""
    is_present = ~np.isnan(values)
    yield values[is_present], labels[is_present]
    if not is_present.all():
        start = int(is_present.argmax()) if is_stream else 0  # where the column first appears
        yield np.where(is_present, values, math.inf)[start:], labels[start:]


def _is_recoding(
    values: Float64Array, labels: Int32Array, class_shares: Float64Array, is_stream: bool
) -> bool:
    classes, first_rows, inverse, counts = np.unique_all(labels)
    codes = values[first_rows]
    # While each class has had one or two runs, anything that drifts slowly also identifies it.
    has_recurring_classes = np.count_nonzero(np.diff(labels)) > 2 * len(classes)
    return bool(
        len(labels) >= MIN_CHECK_INTERVAL
        and len(labels) - counts.max() - (len(classes) - 1) >= MIN_MINORITY_REPEATS
        and (has_recurring_classes or not is_stream)
        and class_shares[classes].sum() >= MIN_CLASS_COVERAGE
        and len(np.unique(codes)) == len(classes)
        and (codes[inverse] == values).all()
    )


def _build_warning(column: str, n_rows: int, example_class: object) -> InputWarning:
    detail = (
        f"The column {column!r} matches the label one to one in all {n_rows:,} rows checked: for"
        f" example, one of its values always means {example_class!r}. If it is unknown at"
        " prediction time, the metrics are too high: omit it, or declare its type as 'ignore'."
    )
    return InputWarning(code="label_leakage", column=column, count=n_rows, detail=detail)
