"""A model's columns: their types, and the indices of their features in an encoded row."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamforest.data.column_names import (
    list_parent_names,
    match_names,
    natural_sort_key,
    normalize_name,
)
from streamforest.data.column_types import (
    COLUMN_TYPES,
    FEATURE_TYPES,
    IGNORE_TYPE,
    INFERRED_TYPE,
    UNKNOWN_TYPE,
)
from streamforest.data.limits import MAX_COLUMNS, MAX_FEATURES, MAX_IGNORED_COLUMNS
from streamforest.data.scalar_parsers import fold_category
from streamforest.errors import InvalidInputError, LimitExceededError

UNASSIGNED = -1  # a feature index that `Schema.with_columns` will assign


@dataclass(frozen=True)
class Column:
    """An inferred column is mixed: it has features for each type of value that it has learned."""

    name: str
    type: str  # declared, or else the type of most of its values
    is_declared: bool = False
    is_nominal: bool = False  # inferred to hold codes, so that its numbers are categories too
    feature_indices: Mapping[str, int] = field(default_factory=dict)  # the first, by value type
    categories: tuple[str, ...] | None = ()  # those learned; None if there are too many to track
    has_exact_floats: bool = False  # its category codes distinguish float32 0.1 from float64 0.1
    tag_indices: Mapping[str, int] = field(default_factory=dict)
    is_zoned: bool | None = None  # whether its learned timestamps have a UTC offset
    value_count: int = 0  # non-missing values in the first batch that had any
    fill_rate: float = 0.0  # the estimated fraction of rows that have a value

    @property
    def is_strict(self) -> bool:
        """Whether every value is parsed as `type`."""
        return self.is_declared or self.is_nominal

    @property
    def datetime_type(self) -> str | None:
        return next((t for t in self.feature_indices if FEATURE_TYPES[t].is_datetime), None)

    @cached_property
    def category_set(self) -> frozenset[str]:
        return frozenset(self.categories or ())

    @cached_property
    def categories_by_folded_text(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for category in self.categories or ():
            groups.setdefault(fold_category(category), []).append(category)
        return groups

    @property
    def holds_strings(self) -> bool:
        """Whether a value of any type is read as a string."""
        return self.type in ("category", "text")

    @cached_property
    def tag_feature_indices(self) -> list[int]:
        return list(self.tag_indices.values())

    @cached_property
    def value_indices(self) -> dict[str, int]:
        """By value type, the feature from which a value is decoded."""
        indices = self.feature_indices.items()
        return {name: i for name, i in indices if FEATURE_TYPES[name].summary_offset != 0}

    @cached_property
    def summary_indices(self) -> range:
        """Empty unless the column has tokens."""
        for name, index in self.feature_indices.items():
            if (offset := FEATURE_TYPES[name].summary_offset) is not None:
                return range(index + offset, index + FEATURE_TYPES[name].n_features)
        return range(0)

    @cached_property
    def all_feature_indices(self) -> list[int]:
        return [
            index + offset
            for type_name, index in self.feature_indices.items()
            for offset in range(FEATURE_TYPES[type_name].n_features)
        ] + self.tag_feature_indices

    @cached_property
    def encoded_feature_indices(self) -> list[int]:
        """All but the summary features, which the model fills in."""
        return [index for index in self.all_feature_indices if index not in self.summary_indices]


class Feature(NamedTuple):
    column_name: str
    is_categorical: bool


class Schema:
    """Immutable. Features are only appended, so the indices that a model learned stay valid."""

    def __init__(self, columns: Iterable[Column] = (), features: Iterable[Feature] = ()) -> None:
        self.columns = {column.name: column for column in columns}
        self.features = tuple(features)
        self.categorical = np.array([feature.is_categorical for feature in self.features], bool)
        ignored = [name for name, column in self.columns.items() if column.type == IGNORE_TYPE]
        self._ignored_names = set(map(normalize_name, ignored))
        if len(self.columns) - len(ignored) > MAX_COLUMNS:
            raise LimitExceededError(
                f"A model can have at most {MAX_COLUMNS:,} columns. Ignore some to add others."
            )
        if len(ignored) > MAX_IGNORED_COLUMNS or len(self.features) > MAX_FEATURES:
            raise LimitExceededError(
                f"A model can have at most {MAX_IGNORED_COLUMNS:,} ignored columns and"
                f" {MAX_FEATURES:,} features, including those from before a change of type."
            )

    @cached_property
    def parent_names(self) -> set[str]:
        """The normalized names of the objects whose fields are columns."""
        return {parent for name in self.columns for parent in list_parent_names(name)}

    def is_declared(self, name: str) -> bool:
        return name in self.columns and self.columns[name].is_declared

    def match_columns(self, names: Sequence[str]) -> list[Column]:
        """Return the column that each name matches, or a new one without features."""
        matches = match_names(names, self.columns)
        return [self.columns.get(name) or self._create_column(name) for name in matches]

    def _create_column(self, name: str) -> Column:
        is_ignored = not self._ignored_names.isdisjoint(list_parent_names(name))
        return Column(name, IGNORE_TYPE if is_ignored else UNKNOWN_TYPE)

    def with_declared_types(self, types: Mapping[str, str]) -> Schema:
        """After an incompatible type change, a column's old features are always missing."""
        columns, ignored_objects, inferred_names = dict(self.columns), set(), dict[str, None]()
        for old, type_name in zip(self.match_columns(list(types)), types.values(), strict=True):
            if type_name not in COLUMN_TYPES:
                raise InvalidInputError(
                    f"Column {old.name!r} cannot be of type {type_name!r}."
                    f" The types are: {', '.join(COLUMN_TYPES)}.",
                    column=old.name,
                )
            if type_name == INFERRED_TYPE:
                inferred_names[old.name] = None
                if old.name in columns:
                    columns[old.name] = _withdraw_declaration(old)
                continue
            columns[old.name] = _declare_type(old, type_name)
            if type_name == IGNORE_TYPE != old.type and not old.feature_indices:
                ignored_objects.add(normalize_name(old.name))
        # An undeclared field follows its object, unless `types` names it.
        ignored_names = {
            normalize_name(name)
            for name, column in columns.items()
            if column.is_declared and column.type == IGNORE_TYPE
        }
        for name in inferred_names:
            if not ignored_names.isdisjoint(list_parent_names(name)):
                columns.setdefault(name, Column(name, UNKNOWN_TYPE))
        for name, column in columns.items():
            if column.is_declared or name in inferred_names:
                continue
            if not ignored_objects.isdisjoint(list_parent_names(name)):
                columns[name] = Column(name, IGNORE_TYPE)
            elif column.type == IGNORE_TYPE and ignored_names.isdisjoint(list_parent_names(name)):
                columns[name] = _withdraw_declaration(column)
        features = list(self.features)
        assigned = [
            _assign_features(c, features) if c.type == "text" else c for c in columns.values()
        ]
        return Schema(assigned, features)

    def with_columns(self, updated_columns: Sequence[Column]) -> Schema:
        """Add or replace columns, and assign their features. Returns `self` if nothing changes."""
        updated = {column.name: column for column in updated_columns}
        if all(self.columns.get(name) == column for name, column in updated.items()):
            return self
        # Unnamed arrays rely on the column order, so the first rows set it, not the declarations.
        columns = (self.columns if self.features else updated | self.columns) | updated
        features = list(self.features)
        # Sorted, so that the model does not depend on the order of a table's columns.
        for name in sorted(updated, key=natural_sort_key):
            columns[name] = _assign_features(updated[name], features)
        return Schema(columns.values(), features)


def _assign_features(column: Column, features: list[Feature]) -> Column:
    """Replace each `UNASSIGNED` index with that of features appended to `features`."""

    def assign_index(index: int, count: int = 1, is_categorical: bool = False) -> int:
        if index != UNASSIGNED:
            return index
        features.extend([Feature(column.name, is_categorical)] * count)
        return len(features) - count

    return replace(
        column,
        feature_indices={
            name: assign_index(
                i, FEATURE_TYPES[name].n_features, FEATURE_TYPES[name].is_categorical
            )
            for name, i in column.feature_indices.items()
        },
        tag_indices={tag: assign_index(index) for tag, index in column.tag_indices.items()},
    )


def convert_to_text(column: Column) -> Column:
    """Keep the category feature, so that what was learned from whole values stays valid."""
    indices = {name: column.feature_indices.get(name, UNASSIGNED) for name in ("category", "text")}
    return replace(
        column,
        type="text",
        is_nominal=True,
        feature_indices=indices,
        categories=None,
        tag_indices={},
    )


def _declare_type(old: Column, type_name: str) -> Column:
    """Keep the features of `old` that hold values of the declared type."""
    if type_name == "text" and "category" in old.feature_indices:
        return replace(convert_to_text(old), is_declared=True)
    kept = [
        index for name, index in old.feature_indices.items() if _are_compatible(name, type_name)
    ]
    column = old if kept else Column(old.name, type_name, value_count=old.value_count)
    if type_name != "category":
        column = replace(column, categories=())
    if type_name != "tags":
        column = replace(column, tag_indices={})
    indices = {type_name: kept[0]} if kept else {}
    return replace(column, type=type_name, is_declared=True, feature_indices=indices)


def _withdraw_declaration(column: Column) -> Column:
    if column.feature_indices:
        return replace(column, is_declared=False)
    return Column(column.name, UNKNOWN_TYPE)


def _are_compatible(old_type: str, new_type: str) -> bool:
    types = {old_type, new_type}
    sets_date_order = "datetime" in types and all(name.startswith("datetime") for name in types)
    return old_type == new_type or types == {"boolean", "number"} or sets_date_order
