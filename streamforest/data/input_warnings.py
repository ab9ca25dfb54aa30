"""Warnings about input that was accepted, but is probably not what the caller meant."""

import re
import reprlib
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import get_close_matches

from streamforest.data.column_admission import MIN_ROWS, MIN_ROWS_IN_BULK
from streamforest.data.column_encoding import EncodingPlan, EncodingReport
from streamforest.data.column_names import list_parent_names, normalize_name
from streamforest.data.column_types import IGNORE_TYPE, UNKNOWN_TYPE
from streamforest.data.flattening import list_values
from streamforest.data.scalar_parsers import fold_category, is_missing, to_category
from streamforest.data.schema import Column
from streamforest.data.table import NamedArray, Rows, Table, get_row_count
from streamforest.data.value_encoding import Issue
from streamforest.schemas import InputWarning

# A column is reported as missing if sparse rows would all lack it with a lower probability.
_MAX_ABSENCE_PROBABILITY = 0.05
_MAX_NAMES_FOR_SUGGESTION = 1000
_MIN_UNPARSED_VALUES = 20  # a few, such as "36 months" and "60 months", are fine as categories
_QUANTITY = re.compile(r"-?\d+([.,]\d+)?\s?(?P<unit>[^\d\s]{1,10})")
_TIMESTAMP_LIKE = re.compile(r"(?=.*\b(19|20)\d\d\b).{6,20}[ T]\d\d?:\d\d.{0,25}")


def iter_value_warnings(plan: EncodingPlan, report: EncodingReport) -> Iterator[InputWarning]:
    for (name, issue), finding in report.findings.items():
        code, problem = _describe_issue(issue, plan.columns[name])
        yield _build_value_warning(code, str(name), finding.count, finding.value, problem)


def iter_missing_column_warnings(plan: EncodingPlan, rows: Rows) -> Iterator[InputWarning]:
    """A single row omits its missing values as a matter of course, so it gets no warning."""
    if not isinstance(rows, Table | NamedArray) or len(rows) == 1:
        return
    for column in plan.absent_columns:
        if (
            column.feature_indices
            and (1 - column.fill_rate) ** len(rows) < _MAX_ABSENCE_PROBABILITY
        ):
            detail = (
                f"Column {column.name!r} is a feature, but none of the {len(rows):,} rows has it."
                " It is read as missing."
            )
            yield _build_warning("missing_column", column.name, len(rows), detail)


def iter_declaration_warnings(plan: EncodingPlan, rows: Rows) -> Iterator[InputWarning]:
    """An ignored column leaves no record of its arrival, so only the first batch is checked."""
    for column in plan.absent_declared_columns:
        if column.type == IGNORE_TYPE and (plan.schema.features or _has_fields(plan, column)):
            continue
        detail = f"Column {column.name!r} is declared as {column.type}, but no learned row has it."
        names = list(map(str, plan.names[:_MAX_NAMES_FOR_SUGGESTION]))
        for match in get_close_matches(column.name, names, n=1):
            detail += f" The most similar column is {match!r}."
        yield _build_warning("unused_declaration", column.name, get_row_count(rows), detail)


def iter_update_warnings(
    old: EncodingPlan, new: EncodingPlan, rows: Rows
) -> Iterator[InputWarning]:
    """Report how learning `rows` changed the columns."""
    for name, column in new.columns.items():
        if (previous := old.columns[name]) == column:
            continue
        if previous.type not in (column.type, UNKNOWN_TYPE):
            detail = (
                f"The inferred type of column {column.name!r} changed from {previous.type} to"
                f" {column.type}. Declare the type to prevent changes."
            )
            yield _build_warning("type_changed", column.name, get_row_count(rows), detail)
        if column.categories != previous.categories:
            yield from _iter_category_warnings(previous, column, _list_column(rows, name))


def build_deferred_columns_warning(names: Sequence[str]) -> InputWarning:
    detail = (
        f"{len(names):,} new column(s), such as {reprlib.repr(names[0])}, are not learned yet. A"
        f" new column is added once {MIN_ROWS} rows have had a value in it, or {MIN_ROWS_IN_BULK}"
        " if many arrive together. Declare its type to add it at once."
    )
    return _build_warning(
        "deferred_columns", names[0] if len(names) == 1 else None, len(names), detail
    )


def _iter_category_warnings(
    old: Column, new: Column, values: list[object]
) -> Iterator[InputWarning]:
    counts: Counter[str] = Counter()
    for value, count in Counter(values).items():
        if not is_missing(value):
            counts[to_category(value)] += count
    added, groups = new.category_set - old.category_set, new.categories_by_folded_text
    if twins := {text for text in added if groups[fold_category(text)][0] != text}:
        example = min(twins)
        problem = (
            "differ only in case, width or spacing from another category"
            f" ({groups[fold_category(example)][0]!r}), and are learned separately"
        )
        count = sum(counts[text] for text in twins)
        yield _build_value_warning("similar_categories", new.name, count, example, problem)
    distinct = list(counts if new.categories is None else new.categories)
    is_reached = len(old.categories or ()) < _MIN_UNPARSED_VALUES <= len(distinct)  # true once
    if is_reached and new.type == "category" and not new.is_strict and _look_ordered(distinct):
        problem = "look like quantities or times, but are learned as categories without an order"
        yield _build_value_warning(
            "unordered_values", new.name, counts.total(), distinct[0], problem
        )


def _look_ordered(texts: list[str]) -> bool:
    """Whether `texts` are numbers with one unit, such as "12 kg", or times in an unknown format."""
    units = {match and match["unit"] for match in map(_QUANTITY.fullmatch, texts)}
    return (len(units) == 1 and None not in units) or all(map(_TIMESTAMP_LIKE.fullmatch, texts))


def _describe_issue(issue: Issue, column: Column) -> tuple[str, str]:
    if issue is Issue.TYPE_MISMATCH:
        effect = "categories" if "category" in column.feature_indices else "missing"
        problem = f"do not have its inferred type {column.type}, and are read as {effect}"
        return "mixed_values", problem
    if issue is Issue.CATEGORY_VARIANT:
        problem = "are read as a known category that differs in case, width or spacing"
        return "category_variant", problem
    problem = f"{'lack' if column.is_zoned else 'have'} a UTC offset, unlike the learned times"
    return "time_zone_mismatch", f"{problem}; a time without one is read as UTC"


def _has_fields(plan: EncodingPlan, column: Column) -> bool:
    parent = normalize_name(column.name)
    return any(parent in list_parent_names(str(name)) for name in plan.names)


def _list_column(rows: Rows, name: str) -> list[object]:
    if isinstance(rows, NamedArray):
        return list(rows.values[:, rows.columns.index(name)].tolist())
    return list_values(rows.get_column(name)) if isinstance(rows, Table) else [rows[name]]


def _build_value_warning(
    code: str, name: str, count: int, example: object, problem: str
) -> InputWarning:
    detail = (
        f"Column {name!r} has {count:,} value(s), such as {str(example)[:60]!r}, that {problem}."
    )
    return _build_warning(code, name, count, detail)


def _build_warning(code: str, column: str | None, count: int, detail: str) -> InputWarning:
    return InputWarning(code=code, column=column, count=count, detail=detail)
