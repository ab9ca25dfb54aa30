"""Translates between a caller's label values and the JSON scalars that name a model's classes.

A model normalizes labels, because they arrive as text: " a" and "a" are one class, and "?" is
missing. In Python, labels are one class if they are equal, and predictions must compare equal to
them. A class's name is its normalized value, or where that is taken or missing, its quoted string.
"""

import copy
from collections.abc import Collection, Container, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamforest.data import to_canonical_string
from streamforest.data.label_variants import check_variants
from streamforest.data.labels import (
    DeclaredLabels,
    check_class_count,
    check_discrete,
    check_label_types,
    parse_label,
    quote_label,
)
from streamforest.data.limits import MAX_CLASSES
from streamforest.data.scalar_parsers import is_missing, try_parse_numbers
from streamforest.errors import InvalidInputError
from streamforest.schemas import InputWarning, Label

NO_CLASS = -1
_NUMERIC_KINDS = frozenset("biuf")


class LabelColumn(NamedTuple):
    values: Sequence[Any]
    dtype: np.dtype[Any] | None = None  # None for a list


class LabelClass(NamedTuple):
    name: Label
    value: Any
    is_exact: bool = True  # False if only the name is known, as for a class from the service
    is_declared: bool = False


class LabelMap:
    """Immutable: each method returns an updated map, so a rejected batch changes nothing."""

    def __init__(self, classes: Iterable[LabelClass] = (), dtype: np.dtype[Any] | None = None):
        self.classes = {to_canonical_string(entry.name): entry for entry in classes}
        self.dtype = dtype  # of all the values; None if there are none
        self._names = {c.value: c.name for c in self.classes.values() if c.is_exact}

    def get_value(self, name: Label) -> Any:
        return self.classes[to_canonical_string(name)].value

    def declare(self, labels: LabelColumn) -> Self:
        """Add classes that are intended, even if they look like variants of each other."""
        names, updated = self._translate(labels)
        keys = set(map(to_canonical_string, names))
        if all(updated.classes[key].is_declared for key in keys):
            return updated
        check_class_count(len(updated.classes))
        classes = updated.classes.items()
        marked = (c._replace(is_declared=True) if key in keys else c for key, c in classes)
        return type(self)(marked, updated.dtype)

    def encode(
        self, labels: LabelColumn, warnings: list[InputWarning]
    ) -> tuple[DeclaredLabels, Self]:
        """Return the class name of each row, and the map with the new classes."""
        names, updated = self._translate(labels)
        if updated is not self:
            new = list(updated.classes.values())[len(self.classes) :]
            known = self.classes.values()
            check_discrete([c.name for c in new], [c.name for c in known], len(names))
            check_class_count(len(updated.classes))
            present = set(map(to_canonical_string, set(names)))
            absent = [entry.value for key, entry in self.classes.items() if key not in present]
            for entry in new:
                if (same := _find_same_number(entry.value, absent)) is None:
                    check_variants([entry.value], absent)
                else:
                    warnings.append(_build_warning(entry.value, same, names.count(entry.name)))
        return DeclaredLabels(names), updated

    def synchronize(self, names: Sequence[Label]) -> Self:
        """Match a model's classes: add the unknown ones, and drop those that it did not learn."""
        learned = {to_canonical_string(name): name for name in names}
        kept = [c for key, c in self.classes.items() if key in learned or c.is_declared]
        added = [name for key, name in learned.items() if key not in self.classes]
        dtype = _promote_dtypes(self.dtype, _infer_dtype(added)) if added else self.dtype
        return type(self)([*kept, *(LabelClass(name, name, False) for name in added)], dtype)

    def sort_classes(
        self, names: Sequence[Label], removed: Container[int] = ()
    ) -> tuple[NDArray[Any], NDArray[np.intp]]:
        """Return the sorted values, which scikit-learn assumes, and each name's index in them.

        `removed` holds indices into `names`. Those classes are omitted, and get `NO_CLASS`.
        """
        name_keys = list(map(to_canonical_string, names))
        keys = sorted(self.classes.keys() - {k for i, k in enumerate(name_keys) if i in removed})
        with suppress(TypeError):  # values of mixed types stay in the order of their names
            keys = sorted(keys, key=lambda key: self.classes[key].value)
        values = np.array([self.classes[key].value for key in keys], self.dtype)
        indices = {key: index for index, key in enumerate(keys)}
        return values, np.array([indices.get(key, NO_CLASS) for key in name_keys], np.intp)

    def _translate(self, labels: LabelColumn) -> tuple[list[Label], Self]:
        """Stops one class past the limit, and then returns no names for the other rows."""
        values = labels.values
        with suppress(KeyError, TypeError):
            return list(map(self._names.__getitem__, values)), self
        check_label_types(set(map(type, values)))
        keys = list(zip(map(type, values), values, strict=True))
        updated = copy.copy(self)
        updated.classes, updated._names = dict(self.classes), dict(self._names)
        name_by_key = {}
        # Of "1.1" and "1.10", the normalized string gets the unquoted name.
        for key in sorted(dict.fromkeys(keys), key=lambda key: _is_unnormalized(key[1])):
            try:
                name_by_key[key] = updated._add_value(key[1])
            except InvalidInputError as error:
                error.row = keys.index(key)
                raise
            if len(updated.classes) > MAX_CLASSES:
                break
        names = [name_by_key[key] for key in keys if key in name_by_key]
        if not (added := [c.value for c in updated.classes.values()][len(self.classes) :]):
            return names, self
        updated.dtype = _promote_dtypes(self.dtype, _select_dtype(labels.dtype, added))
        return names, updated

    def _add_value(self, value: Any) -> Label:
        """Return the name of the value's class, and add the class in place if it is new."""
        if value in self._names:
            return self._names[value]
        looks_missing = isinstance(value, str) and is_missing(value)
        name = parse_label(quote_label(value) if looks_missing else _unbox(value))
        text = str(value)
        while known := self.classes.get(to_canonical_string(name)):
            # As in the service, 1 and "1" are one class. Unequal values of one type are not.
            if not known.is_exact or _get_type(known.value) is not _get_type(value):
                return known.name
            name = text = quote_label(text)
        self.classes[to_canonical_string(name)] = LabelClass(name, value)
        self._names[value] = name
        return name


def _is_unnormalized(value: object) -> bool:
    return isinstance(value, str) and value != to_canonical_string(value)


def _unbox(value: object) -> object:
    """NumPy converts a time in nanoseconds to an integer, rather than a Python time."""
    if isinstance(value, np.datetime64 | np.timedelta64) and isinstance(value.item(), int):
        return value.astype(f"{value.dtype.kind}8[us]").item()
    return value


def _get_type(value: object) -> type:
    return str if isinstance(value, str) else type(value)


def _select_dtype(dtype: np.dtype[Any] | None, values: Sequence[Any]) -> np.dtype[Any]:
    """Nullable containers yield numbers as objects, which scikit-learn's metrics reject."""
    inferred = _infer_dtype(values)
    if dtype is None or (dtype.kind == "O" and inferred.kind in _NUMERIC_KINDS):
        return inferred
    return dtype


def _infer_dtype(values: Sequence[Any]) -> np.dtype[Any]:
    """Unlike NumPy, never converts a number to a string, or a subclass to its base class."""
    dtype = None
    for value in values:
        is_native = type(value) in (str, bool, int, float) or isinstance(value, np.generic)
        dtype = _promote_dtypes(dtype, np.array(value).dtype if is_native else np.dtype(object))
    return np.dtype(object) if dtype is None else dtype


def _promote_dtypes(first: np.dtype[Any] | None, second: np.dtype[Any]) -> np.dtype[Any]:
    if first is None:
        return second
    is_compatible = first.kind == second.kind or {first.kind, second.kind} <= _NUMERIC_KINDS
    return np.result_type(first, second) if is_compatible else np.dtype(object)


def _find_same_number(value: object, known: Collection[object]) -> object | None:
    """Find "1.1" for "1.10". Codes and versions differ like this, so it is only a warning."""
    if not isinstance(value, str) or value != value.strip() or try_parse_numbers([value]) is None:
        return None
    canonical = to_canonical_string(value)
    return next((other for other in known if to_canonical_string(other) == canonical), None)


def _build_warning(value: object, known: object, n_rows: int) -> InputWarning:
    detail = (
        f"The new label {value!r} ({n_rows:,} rows) is the same number as the class {known!r}, but"
        " is learned as another class. Convert the labels to numbers, or list both in `classes`."
    )
    return InputWarning(code="similar_classes", column=None, count=n_rows, detail=detail)
