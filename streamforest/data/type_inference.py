"""Updates a column from the values that it learns: its types, categories, tags and time zone."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import polars as pl

from streamforest.data.column_types import FEATURE_TYPES, UNKNOWN_TYPE
from streamforest.data.datetimes import is_zoned
from streamforest.data.flattening import list_values
from streamforest.data.limits import MAX_TAGS, MAX_TRACKED_CATEGORIES, MAX_TRACKED_CATEGORY_LENGTH
from streamforest.data.scalar_parsers import is_missing, is_missing_or_placeholder, to_category
from streamforest.data.schema import UNASSIGNED, Column, convert_to_text
from streamforest.data.table import clear_name
from streamforest.data.tags import try_parse_tags
from streamforest.data.text_detection import looks_like_text
from streamforest.data.value_encoding import ValueEncoder
from streamforest.data.value_types import AMBIGUOUS_DATE, AMBIGUOUS_NUMBER, detect_value_type

type _ValuesByType = defaultdict[str, list[Any]]

_ZERO_PADDED_INTEGER = re.compile(r"0\d+")
_DATE_TYPES = ("datetime", "datetime_dmy", "datetime_mdy", AMBIGUOUS_DATE)
# A batch replaces a type other than category if it has this many values for each that set the type.
_MIN_RATIO_TO_REPLACE_TYPE = 10


def update_column(column: Column, series: pl.Series) -> Column:
    """Return `column` as it is after learning `series`. New features are `UNASSIGNED`."""
    if not column.feature_indices and (type_name := _get_uniform_type(column, series)):
        column = with_value_type(column, type_name)
        if isinstance(series.dtype, pl.Datetime) and column.datetime_type:
            return replace(column, is_zoned=series.dtype.time_zone is not None)
        return column
    counts = Counter(list_values(series))
    counts = Counter({value: count for value, count in counts.items() if not is_missing(value)})
    if column.type == "text":
        return convert_to_text(column)
    if column.is_declared:
        column = with_value_type(column, column.type)
    elif counts and not column.is_nominal:
        column = _infer_types(column, counts, isinstance(series.dtype, pl.Categorical | pl.Enum))
    if column.datetime_type and column.is_zoned is None:
        zones = Counter(map(is_zoned, counts))
        if zones[True] or zones[False]:
            column = replace(column, is_zoned=zones[True] >= zones[False])
    if "tags" in column.feature_indices:
        column = _add_tags(column, counts)
    return _add_categories(column, counts)


def with_value_type(column: Column, type_name: str) -> Column:
    """Give `column` features for values of `type_name`, unless it has them."""
    if type_name in column.feature_indices:
        return column
    return replace(
        column,
        type=type_name if column.type == UNKNOWN_TYPE else column.type,
        feature_indices={**column.feature_indices, type_name: UNASSIGNED},
    )


def _get_uniform_type(column: Column, series: pl.Series) -> str | None:
    """Vectorized fast path for a new column of only numbers or only timestamps."""
    dtype = series.dtype
    if column.is_declared:
        return column.type if column.type in ("number", "boolean", "time") else None
    if series.null_count() == len(series) or (dtype.is_float() and is_missing(series.max())):
        return None
    if dtype.is_numeric() or (dtype == pl.String and _is_numeric(series)):
        return "number"
    return "datetime" if dtype in (pl.Date, pl.Datetime) else None


def _is_numeric(series: pl.Series) -> bool:
    strings = clear_name(series)
    numbers = strings.cast(pl.Float64, strict=False)
    return (
        numbers.null_count() == strings.null_count()
        and numbers.is_finite().all()
        and not strings.str.contains(f"^{_ZERO_PADDED_INTEGER.pattern}$").any()
    )


def _infer_types(column: Column, counts: Counter[Any], has_categorical_dtype: bool) -> Column:
    values: _ValuesByType = defaultdict(list)
    for value in counts:
        if not is_missing_or_placeholder(value):
            values[detect_value_type(value)].append(value)
    has_only_categories = column.feature_indices.keys() <= {"category"}
    if has_only_categories and (has_categorical_dtype or _are_identifiers(values["number"])):
        return replace(with_value_type(column, "category"), is_nominal=True)
    column = _resolve_booleans(_resolve_dates(column, values), values)
    sizes = {name: len(values[name]) for name in sorted(values) if values[name]}
    sizes["category"] = _count_categories(column, values["category"])
    # On a tie, an ambiguous type precedes the others, and category is last.
    dominant = max(sizes, key=lambda name: (sizes[name], name != "category"))
    if has_only_categories and dominant in (AMBIGUOUS_DATE, AMBIGUOUS_NUMBER):
        # As a strict column, it is refused during encoding, together with any other problem.
        strict_type = "datetime" if dominant == AMBIGUOUS_DATE else "number"
        return with_value_type(Column(column.name, strict_type, is_declared=True), strict_type)
    if dominant == "category" and column.type in ("category", UNKNOWN_TYPE):
        strings = dict.fromkeys([*map(str, values["category"]), *(column.categories or ())])
        if looks_like_text(strings):
            return convert_to_text(column)
    if dominant in FEATURE_TYPES:
        value_count = sum(map(counts.__getitem__, values[dominant]))
        is_outnumbered = value_count >= _MIN_RATIO_TO_REPLACE_TYPE * max(1, column.value_count)
        if has_only_categories or (is_outnumbered and not values[column.type]):
            column = replace(with_value_type(column, dominant), type=dominant)
    for type_name in (sizes.keys() & FEATURE_TYPES.keys()) - {"category"}:
        column = with_value_type(column, type_name)
    return replace(column, feature_indices=dict(sorted(column.feature_indices.items())))


def _count_categories(column: Column, new_values: list[Any]) -> int:
    """Count the distinct categories, learned or new, other than placeholders such as "NA"."""
    if column.categories is None:
        return MAX_TRACKED_CATEGORIES + len(new_values)
    categories = column.category_set.union(map(to_category, new_values))
    return sum(not is_missing_or_placeholder(category) for category in categories)


def _are_identifiers(numbers: list[Any]) -> bool:
    texts = [str(number).strip() for number in numbers]
    return any(map(_ZERO_PADDED_INTEGER.fullmatch, texts)) and not any("." in t for t in texts)


def _resolve_dates(column: Column, values: _ValuesByType) -> Column:
    """Group the dates under one type. It has an order only if some date rules out the other."""
    plain, day_first, month_first, ambiguous = (values.pop(name, []) for name in _DATE_TYPES)
    type_name = column.datetime_type or "datetime"
    if type_name == "datetime" and len(day_first) != len(month_first):
        type_name = "datetime_dmy" if len(day_first) > len(month_first) else "datetime_mdy"
        column = _rename_type(column, "datetime", type_name)
    values[type_name] = plain
    values[AMBIGUOUS_DATE if type_name == "datetime" else type_name] += (
        day_first + month_first + ambiguous
    )
    return column


def _resolve_booleans(column: Column, values: _ValuesByType) -> Column:
    """Booleans are numbers beside numbers, and categories beside categories."""
    if "boolean" in column.feature_indices:
        if {to_category(number) for number in values["number"]} <= {"0", "1"}:
            values["boolean"] += values.pop("number")
            return column
        column = _rename_type(column, "boolean", "number")
    if values["number"] or "number" in column.feature_indices:
        values["number"] += values.pop("boolean", [])
    elif values["category"] or "category" in column.feature_indices:
        values["category"] += values.pop("boolean", [])
    return column


def _rename_type(column: Column, old: str, new: str) -> Column:
    indices = {new if name == old else name: i for name, i in column.feature_indices.items()}
    return replace(column, type=new if column.type == old else column.type, feature_indices=indices)


def _add_tags(column: Column, counts: Counter[Any]) -> Column:
    """The most frequent new tags get dense features. All tags are tokens as well."""
    tag_counts: Counter[str] = Counter()
    for value, count in counts.items():
        tags = try_parse_tags(value)
        if tags is None and column.type == "tags" and not is_missing_or_placeholder(value):
            tags = [to_category(value)]
        tag_counts.update(dict.fromkeys(tags or (), count))
    new_tags = tag_counts.keys() - column.tag_indices.keys()
    short_tags = [tag for tag in new_tags if len(tag) <= MAX_TRACKED_CATEGORY_LENGTH]
    ranked = sorted(short_tags, key=lambda tag: (-tag_counts[tag], tag))
    added = dict.fromkeys(ranked[: MAX_TAGS - len(column.tag_indices)], UNASSIGNED)
    return replace(column, tag_indices={**column.tag_indices, **added})


def _add_categories(column: Column, values: Iterable[Any]) -> Column:
    """Add a categorical feature if some value needs one, and track the new categories."""
    if column.categories is None or (column.is_strict and column.type != "category"):
        return column
    extended = with_value_type(column, "category")
    encode = ValueEncoder(replace(extended, categories=None)).encode
    categories: set[str] = set()
    for value in values:
        if (category := encode(value).category) is not None:
            categories.add(category)
            if len(categories) > MAX_TRACKED_CATEGORIES:
                return replace(extended, categories=None)
    if not categories:
        return column
    short = {text for text in categories if len(text) <= MAX_TRACKED_CATEGORY_LENGTH}
    tracked = (*column.categories, *sorted(short - column.category_set))
    return replace(extended, categories=tracked if len(tracked) <= MAX_TRACKED_CATEGORIES else None)
