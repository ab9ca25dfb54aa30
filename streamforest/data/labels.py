"""Encodes labels as class indices or as targets, and parses sample weights."""

import math
import re
import reprlib
from collections.abc import Container, Iterable, Sequence
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamforest.data.column_encoding import series_to_list
from streamforest.data.column_types import Float64Array
from streamforest.data.label_variants import check_variants
from streamforest.data.limits import MAX_CLASSES, MAX_NAME_LENGTH, MAX_WEIGHT
from streamforest.data.scalar_parsers import is_missing, parse_number_or_nan, to_canonical_string
from streamforest.data.targets import convert_classes, is_regression, parse_targets
from streamforest.errors import InvalidInputError, LimitExceededError
from streamforest.schemas import Label, Task

type ColumnLike = Sequence[Any] | NDArray[Any] | pl.Series
type EncodedLabels = NDArray[Any]  # int32 class indices, or float64 targets in regression

# A target is continuous if it has too many non-integer or date labels, in total or in one batch.
_MAX_CONTINUOUS_CLASSES = 50
_MIN_CONTINUOUS_IN_BATCH = 5
_DATE_PREFIX = re.compile(r"\d{4}-\d\d-\d\d")
_NUMBER_OR_BOOLEAN = re.compile(r"[-\d.]+|true|false|yes|no", re.IGNORECASE)


class DeclaredLabels(list[Label]):
    """A column of labels whose new classes are intended, so that only the limits apply to them."""


class LabelEncoder:
    """Immutable. Indexes classes in order of appearance, and keeps each label as first sent.

    With `task=None`, labels are classes until a fractional number chooses regression.
    """

    def __init__(self, labels: Iterable[Label] = (), task: Task | None = "classification") -> None:
        self.labels, self.task = tuple(labels), task
        self.indices = {to_canonical_string(label): i for i, label in enumerate(self.labels)}

    @cached_property
    def class_targets(self) -> Float64Array:
        return convert_classes(self.labels)

    def with_task(self, task: Task) -> LabelEncoder:
        if task == self.task:
            return self
        if self.task:
            raise InvalidInputError(
                f"The model has task={self.task}, which cannot change to {task}."
                " Delete the model, or use another one."
            )
        if task == "classification":
            return LabelEncoder(self.labels)
        if (is_text := np.isnan(self.class_targets)).any():
            raise InvalidInputError(
                "task=regression needs numeric labels, but the model has the class"
                f" {self.labels[is_text.argmax()]!r}."
            )
        return LabelEncoder(task=task)

    def encode(
        self, labels: ColumnLike, weights: Float64Array
    ) -> tuple[EncodedLabels, LabelEncoder]:
        """Return the encoded labels and the updated encoder. A row of weight 0 adds no class."""
        values = _to_list(labels, len(weights), "labels")
        if self.task == "regression":
            return parse_targets(values), self
        types = set(map(type, values))
        check_label_types(types)
        # True and 1 are equal as dict keys but distinct as labels, so mixed keys include the type.
        is_mixed, is_declared = len(types) > 1, isinstance(labels, DeclaredLabels)
        keys = list(zip(map(type, values), values, strict=True)) if is_mixed else values
        weighted_keys = dict.fromkeys(keys if weights.all() else compress(keys, weights))

        index_by_key: dict[object, int] = {}
        indices, new_labels = self.indices, list[Label]()
        for key in weighted_keys if weights.all() else weighted_keys | dict.fromkeys(keys):
            try:
                value = key[1] if is_mixed else key
                label = parse_label(value if is_declared else self._resolve_quoted(value))
            except InvalidInputError as error:
                error.row = keys.index(key)
                raise
            canonical = to_canonical_string(label)
            if canonical not in indices and key in weighted_keys:
                indices = indices | {canonical: len(indices)}
                new_labels.append(label)
                if len(indices) > MAX_CLASSES:
                    break
            index_by_key[key] = indices.get(canonical, 0)
        encoder = self
        if new_labels:
            if not is_declared:
                if not self.task and is_regression(self.class_targets, convert_classes(new_labels)):
                    return parse_targets(values), self.with_task("regression")
                present = {index for key, index in index_by_key.items() if key in weighted_keys}
                self._check_new_labels(new_labels, present, len(values))
            check_class_count(len(indices))
            encoder = LabelEncoder([*self.labels, *new_labels], self.task)
        return np.fromiter(map(index_by_key.__getitem__, keys), np.int32, len(keys)), encoder

    def declare(self, labels: Sequence[Label]) -> tuple[NDArray[np.int32], LabelEncoder]:
        """Like `encode`, for distinct labels that are intended as classes. Some may be known."""
        indices, encoder = self.encode(DeclaredLabels(labels), np.ones(len(labels)))
        label_by_index: dict[int, Label] = {}
        for index, label in zip(indices.tolist(), labels, strict=True):
            if index in label_by_index:
                raise InvalidInputError(
                    f"classes has duplicates: {label_by_index[index]!r} is the same as {label!r}."
                )
            label_by_index[index] = label
        return indices, encoder

    def _resolve_quoted(self, label: object) -> object:
        """Return the class that `quote_label` named for this exact string, or else `label`."""
        if isinstance(label, str) and (quoted := quote_label(label)) in self.indices:
            return label if label in self.labels else quoted
        return label

    def _check_new_labels(
        self, new_labels: list[Label], present_indices: Container[int], n_rows: int
    ) -> None:
        check_discrete(new_labels, self.labels, n_rows)
        absent = [label for index, label in enumerate(self.labels) if index not in present_indices]
        check_variants(new_labels, absent)
        if "NA" in new_labels:
            others = {*self.indices, *map(to_canonical_string, new_labels)} - {"NA"}
            if others and all(map(_NUMBER_OR_BOOLEAN.fullmatch, others)):
                raise InvalidInputError(
                    "Among numeric or boolean labels, 'NA' looks like a missing label."
                    " Omit those rows."
                )


def quote_label(text: str) -> str:
    """Name a class whose string would otherwise be read as missing, or as another class."""
    return f'"{text}"'


def check_label_types(types: Iterable[type]) -> None:
    if any(issubclass(cls, list | dict | tuple | set | bytes | np.ndarray) for cls in types):
        raise InvalidInputError("A label must be one string, number or boolean.")


def check_discrete(new_labels: Sequence[Label], known: Iterable[Label], n_rows: int) -> None:
    """Raise if the new classes of a batch of `n_rows` indicate a continuous target."""
    continuous = list(filter(_is_continuous, new_labels))
    if continuous and (
        len(continuous) >= max(_MIN_CONTINUOUS_IN_BATCH, 0.75 * n_rows)
        or len(continuous) + sum(map(_is_continuous, known)) > _MAX_CONTINUOUS_CLASSES
    ):
        raise InvalidInputError(
            f"Labels such as {continuous[0]!r} look like a continuous target, and this is a"
            " classifier. Check the target column, bin its values into classes, or use a model"
            " with task=regression."
        )


def check_class_count(n_classes: int) -> None:
    if n_classes > MAX_CLASSES:
        raise LimitExceededError(
            f"The labels exceed the limit of {MAX_CLASSES:,} classes, and this is a classifier."
            " Check the target column, group its values into fewer classes, or use a model with"
            " task=regression."
        )


def parse_weights(weights: ColumnLike | None, n_rows: int) -> Float64Array:
    if weights is None:
        return np.ones(n_rows)
    values = _to_list(weights, n_rows, "weights")
    try:
        numbers = np.array(values, np.float64).reshape(n_rows)
    except TypeError, ValueError, OverflowError:
        numbers = np.fromiter(map(parse_number_or_nan, values), np.float64, n_rows)
    if len(invalid_rows := np.flatnonzero(~((numbers >= 0) & (numbers <= MAX_WEIGHT)))):
        row = int(invalid_rows[0])
        raise InvalidInputError(
            f"The weight {reprlib.repr(values[row])} is not a number from 0 to {MAX_WEIGHT:g}.",
            row=row,
        )
    return numbers


def _to_list(values: ColumnLike, n_rows: int, parameter_name: str) -> list[Any]:
    if len(values) != n_rows:
        raise InvalidInputError(f"There are {n_rows} rows but {len(values)} {parameter_name}.")
    if isinstance(values, pl.Series):
        return series_to_list(values)
    return values.tolist() if isinstance(values, np.ndarray) else list(values)


def parse_label(label: object) -> Label:
    """Return `label` as a JSON scalar."""
    if isinstance(label, np.generic):
        label = label.item()
    if isinstance(label, int) and abs(label) < 2**63:
        return label
    if isinstance(label, float) and math.isfinite(label):
        return label
    text = label.strip() if isinstance(label, str) else to_canonical_string(label)
    if label is None or is_missing(text):
        raise InvalidInputError("A label is missing. Give the row a label, or omit the row.")
    if isinstance(label, float):
        raise InvalidInputError("A label is infinite.")
    if len(text) > MAX_NAME_LENGTH:
        raise LimitExceededError(f"A label exceeds the limit of {MAX_NAME_LENGTH} characters.")
    return text


def _is_continuous(label: Label) -> bool:
    return parse_number_or_nan(label) % 1 > 0 or bool(_DATE_PREFIX.match(str(label)))
