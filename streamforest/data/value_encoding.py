"""Encodes one value of a column: it goes to the features of the first type that can parse it."""

import math
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from streamforest.data.column_types import FEATURE_TYPES
from streamforest.data.datetimes import is_zoned
from streamforest.data.limits import MAX_TAGS, MAX_TEXT_LENGTH, MAX_TRACKED_CATEGORY_LENGTH
from streamforest.data.scalar_parsers import (
    NonFiniteNumberError,
    fold_category,
    hash_category,
    is_missing,
    is_missing_or_placeholder,
    to_canonical_string,
    to_category,
)
from streamforest.data.schema import Column
from streamforest.data.tags import try_parse_tags
from streamforest.data.text_detection import looks_like_text
from streamforest.data.value_types import detect_value_type


class Issue(Enum):
    INVALID = auto()  # refused
    TYPE_MISMATCH = auto()  # a category in an inferred column of another type
    CATEGORY_VARIANT = auto()  # read as a known category that is spelled differently
    TIME_ZONE_MISMATCH = auto()


class EncodedValue(NamedTuple):
    features: Sequence[tuple[int, float]] = ()  # indices and values; the others are missing
    category: str | None = None  # the text of the code in `features`
    issue: Issue | None = None
    is_new: bool = False  # learning the value may change the column
    tokens: str | list[str] = ""  # a text, or tags


_MAX_CACHE_SIZE = 1024
_MISSING = EncodedValue()
_INVALID = EncodedValue(issue=Issue.INVALID)


class ValueEncoder:
    def __init__(self, column: Column) -> None:
        self.column = column
        self._category_index = column.feature_indices.get("category")
        self._datetime_type = column.datetime_type
        self._parsers = [
            (type_name, parse, index)
            for type_name, index in column.feature_indices.items()
            if (parse := FEATURE_TYPES[type_name].parse)
        ]
        self._cache: dict[object, EncodedValue] = {}

    def encode(self, value: object) -> EncodedValue:
        if value is None:
            return _MISSING
        if (encoded := self._cache.get(value)) is None:
            encoded = self._encode_uncached(value)
            if self._is_cacheable(value, encoded):
                if len(self._cache) >= _MAX_CACHE_SIZE:
                    self._cache = {}
                self._cache[value] = encoded
        return encoded

    def _is_cacheable(self, value: object, encoded: EncodedValue) -> bool:
        """Only a short category is likely to recur. Unlike 1 and True, strings never collide."""
        is_short = isinstance(value, str) and len(value) <= MAX_TRACKED_CATEGORY_LENGTH
        return is_short and encoded.category is not None

    def _encode_uncached(self, value: object) -> EncodedValue:
        column = self.column
        if isinstance(value, bytes) or (isinstance(value, str) and len(value) > MAX_TEXT_LENGTH):
            return _INVALID
        is_category_column = column.holds_strings
        if is_missing(value) if is_category_column else is_missing_or_placeholder(value):
            return _MISSING
        for type_name, parse, index in self._parsers:
            try:
                number = parse(value)
            except ValueError as error:
                if isinstance(error, NonFiniteNumberError) and column.type == "number":
                    return _INVALID
                continue
            if type_name == self._datetime_type and not math.isnan(number):
                return self._encode_timestamp(index, number, is_zoned(value))
            if not (is_category_column and math.isnan(number)):
                return EncodedValue([(index, number)])
        if "tags" in column.feature_indices:
            if (tags := try_parse_tags(value)) is not None:
                return self._encode_tags(tags)
            if column.type == "tags":
                return self._encode_tags([to_category(value)])
        if column.is_strict and not is_category_column:
            return _INVALID
        return self._encode_category(value)

    def _encode_timestamp(self, index: int, timestamp: float, zoned: bool | None) -> EncodedValue:
        expected = self.column.is_zoned
        issue = Issue.TIME_ZONE_MISMATCH if {zoned, expected} == {True, False} else None
        is_new = expected is None and zoned is not None
        return EncodedValue([(index, timestamp)], None, issue, is_new)

    def _encode_category(self, value: object) -> EncodedValue:
        column = self.column
        issue = None if column.holds_strings else Issue.TYPE_MISMATCH
        if self._category_index is None:
            return EncodedValue(issue=issue, is_new=True)
        text = to_canonical_string(value) if column.has_exact_floats else to_category(value)
        if column.type == "text":
            return EncodedValue([(self._category_index, hash_category(text))], text, tokens=text)
        is_new = False
        if column.categories is not None and text not in column.category_set:
            is_new = len(text) <= MAX_TRACKED_CATEGORY_LENGTH or (
                column.type == "category" and not column.is_strict and looks_like_text([text])
            )
            variants = column.categories_by_folded_text.get(fold_category(text), [])
            if len(variants) == 1:
                text, issue = variants[0], issue or Issue.CATEGORY_VARIANT
        is_id = column.categories is None and text[:1].isalpha()  # spares parsing it as a date
        if not (is_new or is_id or column.is_strict or text in column.category_set):
            value_type = detect_value_type(value)
            is_new = value_type in FEATURE_TYPES and value_type not in ("category", "boolean")
        return EncodedValue([(self._category_index, hash_category(text))], text, issue, is_new)

    def _encode_tags(self, tags: list[str]) -> EncodedValue:
        column = self.column
        features = [(column.feature_indices["tags"], float(len(tags)))]
        indices, is_new = column.tag_indices, False
        for tag in tags:
            if (index := indices.get(tag)) is not None:
                features.append((index, 1.0))
            else:
                is_new |= len(indices) < MAX_TAGS and len(tag) <= MAX_TRACKED_CATEGORY_LENGTH
        return EncodedValue(features, is_new=is_new, tokens=tags)
