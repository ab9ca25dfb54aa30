"""Errors for values that do not match their column's type, each with the most likely remedy."""

import reprlib

from streamforest.data.column_names import format_names
from streamforest.data.column_types import FEATURE_TYPES, IGNORE_TYPE, INFERRED_TYPE
from streamforest.data.datetimes import AmbiguousDateError
from streamforest.data.flattening import describe_bytes
from streamforest.data.limits import MAX_TEXT_LENGTH
from streamforest.data.scalar_parsers import NonFiniteNumberError
from streamforest.errors import ColumnTypeError, InvalidInputError, LimitExceededError, Remedy

_MAX_LISTED_COLUMNS = 50


def build_value_error(
    name: str, row: int, value: object, type_name: str, is_declared: bool
) -> InvalidInputError:
    """Explain why the invalid `value` is refused for column `name`."""
    if isinstance(value, bytes):
        return build_type_error(name, row, describe_bytes(value), IGNORE_TYPE)
    if isinstance(value, str) and len(value) > MAX_TEXT_LENGTH:
        return LimitExceededError(
            f"Column {name!r} has a value that exceeds {MAX_TEXT_LENGTH:,} characters.",
            remedy=Remedy("declare_type", name, (IGNORE_TYPE,)),
            row=row,
            column=name,
        )
    try:
        if parse := FEATURE_TYPES[type_name].parse:
            parse(value)
    except ValueError as error:
        # `category` would discard what a declared column has learned, and the order of its values.
        accepting_type = INFERRED_TYPE if is_declared else "category"
        return _build_parse_error(name, row, value, error, accepting_type)
    raise AssertionError(f"Row {row} of column {name!r} failed encoding, but passed parsing.")


def merge_errors(errors: list[InvalidInputError]) -> InvalidInputError:
    """Return the first error, with the other columns' problems added to its detail."""
    first, *others = errors
    if not others:
        return first
    details = [
        f"{error.detail.removesuffix('.')} (accepted as {' or '.join(error.remedy.values)})."
        if error.remedy
        else error.detail
        for error in others[:_MAX_LISTED_COLUMNS]
    ]
    if unlisted := [str(error.column) for error in others[_MAX_LISTED_COLUMNS:]]:
        details.append(f"The others are: {format_names(unlisted)}.")
    detail = " ".join([first.detail, f"{len(others):,} more column(s) are invalid:", *details])
    return type(first)(detail, row=first.row, column=first.column, remedy=first.remedy)


def build_type_error(name: str, row: int | None, problem: str, *types: str) -> ColumnTypeError:
    """`types` are the column types that would accept the value."""
    remedy = Remedy("declare_type", name, types)
    return ColumnTypeError(f"Column {name!r} {problem}.", row=row, column=name, remedy=remedy)


def _build_parse_error(
    name: str, row: int, value: object, cause: ValueError, accepting_type: str
) -> InvalidInputError:
    problem = f"has {reprlib.repr(value)}, which {cause}"
    if isinstance(cause, NonFiniteNumberError):
        detail = f"Column {name!r} {problem}. Send a finite number or a missing value."
        return InvalidInputError(detail, row=row, column=name)
    if isinstance(cause, AmbiguousDateError):
        return build_type_error(name, row, problem, "datetime_dmy", "datetime_mdy")
    if "," in str(value) and not str(value).strip("0123456789,.+- "):
        # Not the remedy, because `decimal` has no effect on formats other than CSV.
        problem += " (for a decimal comma or thousands separator in CSV, set `decimal` to , or .)"
    return build_type_error(name, row, problem, accepting_type)
