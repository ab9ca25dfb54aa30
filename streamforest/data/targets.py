"""Parses the numeric targets of regression, and infers the task from labels."""

import math
import re
import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamforest.data.column_types import Float64Array
from streamforest.data.limits import MAX_INFERRED_CLASSES, MAX_TARGET
from streamforest.data.scalar_parsers import (
    parse_number_or_nan,
    try_parse_numbers,
)
from streamforest.errors import InvalidInputError, Remedy
from streamforest.schemas import Label

DECLARE_TASK = Remedy("declare_task", "task", ("regression", "classification"))

_NOT_A_QUANTITY = re.compile(r"0\d+|true|false", re.IGNORECASE)  # such as the postal code 01234


def parse_targets(values: Sequence[Any]) -> Float64Array:
    targets = try_parse_numbers(values)
    if targets is None:
        targets = np.fromiter(map(parse_number_or_nan, values), np.float64, len(values))
    if not (is_valid := np.abs(targets) <= MAX_TARGET).all():
        row = int(is_valid.argmin())
        raise InvalidInputError(
            f"With task=regression, a label must be a number from {-MAX_TARGET:g} to"
            f" {MAX_TARGET:g}, got {reprlib.repr(values[row])}. Correct it, or omit the row.",
            row=row,
        )
    return targets


def convert_classes(classes: Sequence[Label]) -> Float64Array:
    """Return each class as a target, or NaN if it is not a quantity."""
    targets = np.array(
        [math.nan if _NOT_A_QUANTITY.fullmatch(str(c)) else parse_number_or_nan(c) for c in classes]
    )
    return np.where(np.abs(targets) <= MAX_TARGET, targets, np.nan)


def is_regression(known: Float64Array, new: Float64Array) -> bool:
    """Infer the task from `convert_classes` of the known and of the new distinct labels.

    A few new labels that are not numbers count as invalid targets, rather than as classes.
    """
    numbers = new[~np.isnan(new)]
    if (numbers % 1).any() and not np.isnan(known).any() and 2 * len(numbers) > len(new):
        return True
    if len(numbers) and np.count_nonzero(np.append(known, new) % 1 == 0) > MAX_INFERRED_CLASSES:
        raise InvalidInputError(
            f"The labels are whole numbers with over {MAX_INFERRED_CLASSES} distinct values, so"
            " they may be quantities or classes, and the model has no declared task.",
            remedy=DECLARE_TASK,
        )
    return False
