"""The type of a single value, independent of its column and of the other rows."""

import re
from datetime import date, time, timedelta
from numbers import Number

from streamforest.data.datetimes import (
    AmbiguousDateError,
    DateOrder,
    has_time_format,
    parse_time_of_day,
    parse_timestamp,
)
from streamforest.data.readers.csv_dialect import NUMBER_PATTERNS
from streamforest.data.scalar_parsers import parse_number
from streamforest.data.tags import try_parse_tags

# Values with two interpretations. They are categories, unless a column consists of them.
AMBIGUOUS_DATE = "ambiguous_date"  # 01/02/2024
AMBIGUOUS_NUMBER = "ambiguous_number"  # 1,234

_MAX_SCALAR_LENGTH = 500  # characters in a number or a date
_DIGIT = re.compile(r"\d")
_LOCALIZED_NUMBER = re.compile("|".join(NUMBER_PATTERNS.values()))


def detect_value_type(value: object) -> str:
    """Return a column type, `AMBIGUOUS_DATE` or `AMBIGUOUS_NUMBER`. `value` is not missing."""
    if isinstance(value, str):
        return _detect_string_type(value.strip())
    if isinstance(value, bool):
        return "boolean"
    if isinstance(value, Number | timedelta):
        return "number"
    if isinstance(value, date):
        return "datetime"
    return "time" if isinstance(value, time) else "category"


def _detect_string_type(text: str) -> str:
    if try_parse_tags(text) is not None:
        return "tags"
    if len(text) > _MAX_SCALAR_LENGTH or not _DIGIT.search(text):
        return "boolean" if text.lower() in ("true", "false") else "category"
    try:
        if not (text[0].isalpha() or ":" in text):  # avoids an exception
            parse_number(text)
            return "number"
    except ValueError:
        pass
    try:
        if has_time_format(text):
            parse_time_of_day(text)
            return "time"
        parse_timestamp(text)
    except AmbiguousDateError:
        return _detect_date_order(text)
    except ValueError:
        return AMBIGUOUS_NUMBER if _LOCALIZED_NUMBER.match(text) else "category"
    return "datetime"


def _detect_date_order(text: str) -> str:
    is_day_first, is_month_first = _is_date(text, "dmy"), _is_date(text, "mdy")
    if is_day_first == is_month_first:
        return AMBIGUOUS_DATE if is_day_first else "category"
    return "datetime_dmy" if is_day_first else "datetime_mdy"


def _is_date(text: str, order: DateOrder) -> bool:
    try:
        parse_timestamp(text, order)
    except ValueError:
        return False
    return True
