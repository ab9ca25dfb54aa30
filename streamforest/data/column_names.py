"""Validation and matching of column names. Matching ignores case and surrounding whitespace."""

import re
import reprlib
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import accumulate

from streamforest.data.limits import (
    MAX_COLUMN_NAME_LENGTH,
    MAX_COLUMNS,
    MAX_NESTING_DEPTH,
    check_column_count,
)
from streamforest.errors import InvalidInputError, LimitExceededError

_MAX_NAMES_IN_MESSAGE = 60


def normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.split())).casefold()


# Matching a single new name normalizes every known name.
_normalize_cached = lru_cache(MAX_COLUMNS)(normalize_name)


def list_parent_names(name: str) -> list[str]:
    """Return the normalized names of the objects that would contain the field `name`."""
    if "." not in name:
        return []
    parts = normalize_name(name).split(".")[:-1]
    return list(accumulate(parts[: 2 * MAX_NESTING_DEPTH], "{}.{}".format))


def natural_sort_key(name: str) -> tuple[str, str]:
    """Sort key that compares runs of digits numerically, so x2 precedes x10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), normalize_name(name)), name


def check_names(names: Sequence[str]) -> None:
    check_column_count(len(names))
    if len(longest := max(names, key=len, default="")) > MAX_COLUMN_NAME_LENGTH:
        raise LimitExceededError(
            f"The column name {reprlib.repr(longest)} exceeds "
            f"{MAX_COLUMN_NAME_LENGTH:,} characters."
        )
    if len(set(map(str.strip, names))) < len(names):
        [(name, _)] = Counter(map(str.strip, names)).most_common(1)
        raise InvalidInputError(f"Duplicate column name {name!r}: rename one.", column=name)


def resolve_names(columns: Sequence[object] | None, width: int) -> list[str]:
    """Return validated names for rows of `width` values: `columns`, or default names if None."""
    names = make_default_names(width) if columns is None else list(map(str, columns))
    if len(names) != width:
        raise InvalidInputError(f"Rows have {width} values, but there are {len(names)} columns.")
    check_names(names)
    return names


def match_names(names: Sequence[str], known_names: Collection[str]) -> list[str]:
    """Map each of `names` to the known name that it matches, or to itself, stripped, if none.

    An exact match takes precedence, because a table can have both a column `t` and a column `T`.
    """
    check_names(names)
    names = [name.strip() for name in names]
    if not (unmatched := [name for name in names if name not in known_names]):
        return names
    key_counts = Counter(map(normalize_name, unmatched))
    similar_names = {name for name in known_names if _normalize_cached(name) in key_counts}
    candidates_by_key: dict[str, list[str]] = {}
    for name in sorted(similar_names.difference(names)):
        candidates_by_key.setdefault(normalize_name(name), []).append(name)
    matches = {}
    for name in unmatched:
        if candidates := candidates_by_key.get(key := normalize_name(name)):
            if len(candidates) > 1 or key_counts[key] > 1:
                raise InvalidInputError(
                    f"The column name {name!r} is ambiguous: several differ from it only in case."
                    f" Use exactly one of {format_names(candidates)}.",
                    column=name,
                )
            matches[name] = candidates[0]
    return [matches.get(name, name) for name in names]


def find_column(names: Sequence[str], requested: str, role: str) -> str:
    """Return the name that `requested` matches. `role`, such as "target", is for the error."""
    if requested in names:
        return requested
    original_names = {name.strip(): name for name in names}
    [match] = match_names([requested], original_names)
    if match not in original_names:
        raise InvalidInputError(
            f"There is no {role} column {requested!r}. The columns are: {format_names(names)}.",
            column=requested,
        )
    return original_names[match]


def make_default_names(n_columns: int) -> list[str]:
    check_column_count(n_columns)
    return [f"x{index}" for index in range(n_columns)]


def format_names(names: Sequence[str]) -> str:
    quoted = [repr(name) for name in names]
    if (n_omitted := len(quoted) - _MAX_NAMES_IN_MESSAGE) > 0:
        quoted[_MAX_NAMES_IN_MESSAGE - 10 : -10] = [f"({n_omitted} more)"]
    return ", ".join(quoted) or "none"
