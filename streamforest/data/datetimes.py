"""Parsers of dates and times of day, to seconds. The order of day and month is never guessed."""

import math
import re
from contextlib import suppress
from datetime import UTC, date, datetime, time
from functools import lru_cache
from typing import Literal

import numpy as np
from dateutil import parser
from numpy.typing import NDArray

from streamforest.data.scalar_parsers import is_missing_or_placeholder

type DateOrder = Literal["dmy", "mdy"]

_NAIVE_EPOCH = datetime(1970, 1, 1)
_UTC_EPOCH = _NAIVE_EPOCH.replace(tzinfo=UTC)

_TIME = r"\d\d?:\d\d(:\d\d([.,]\d+)?)?(\s?[ap]m)?"
_ZONE = r"(?P<zone>\s?(z|utc|gmt|[-+]\d\d(:?\d\d)?))?"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR = r"(\d{4}|\d\d)"
# dateutil finds a date in almost any string, so it is only given strings that match this.
_DATETIME_PATTERN = re.compile(
    rf"""(?P<date> \d{{4}} (?P<separator>[-/.]) \d\d? (?P=separator) \d\d?
           | (?P<dotted> \d\d?\.\d\d?\.\d{{4}} | \d\d\.\d\d\.\d\d )
           | (?P<ambiguous> \d\d? [-/] \d\d? [-/] {_YEAR} )
           | ([a-z]{{3,9}},?\s)? (?P<day_month_name> \d\d? [-\s] {_MONTH} [-\s] {_YEAR} )
           | ([a-z]{{3,9}},?\s)? {_MONTH} \s \d\d?,? \s \d{{4}}
         ) ( (t|,?\s+) (?P<time> {_TIME} {_ZONE} ) )?""",
    re.IGNORECASE | re.VERBOSE,
)
_TIME_PATTERN = re.compile(_TIME, re.IGNORECASE)


class AmbiguousDateError(ValueError):
    """The date, such as 01/02/2024, can only be parsed with a `DateOrder`."""


class _PosixParserInfo(parser.parserinfo):
    """Expands two-digit years as POSIX does. dateutil's rule depends on the current date."""

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        if year >= 100 or century_specified:
            return year
        return year + (1900 if year >= 69 else 2000)


_PARSER = parser.parser(_PosixParserInfo())


def has_time_format(value: object) -> bool:
    return isinstance(value, time) or bool(_TIME_PATTERN.fullmatch(str(value).strip()))


def is_zoned(value: object) -> bool | None:
    """Whether a timestamp has a UTC offset. None for a date without a time, or any other value."""
    if isinstance(value, datetime):
        return value.tzinfo is not None
    match = _DATETIME_PATTERN.fullmatch(value.strip()) if isinstance(value, str) else None
    return bool(match["zone"]) if match and match["time"] else None


def parse_timestamp(value: object, order: DateOrder | None = None) -> float:
    """Return the Unix timestamp in seconds. A value without a time zone is in UTC."""
    if is_missing_or_placeholder(value):
        return math.nan
    if isinstance(value, date):
        value = value.isoformat()
    parsed = _parse_datetime(str(value).strip(), order)
    return (parsed - (_UTC_EPOCH if parsed.tzinfo else _NAIVE_EPOCH)).total_seconds()


def parse_time_of_day(value: object) -> float:
    """Return the seconds since midnight."""
    if is_missing_or_placeholder(value):
        return math.nan
    if has_time_format(value):
        with suppress(ValueError):
            return parse_timestamp(f"1970-01-01 {str(value).strip()}")
    raise ValueError("is not a time of day such as 14:30")


def _parse_datetime(text: str, order: DateOrder | None) -> datetime:
    match = _DATETIME_PATTERN.fullmatch(text)
    if not match and re.search(r"T[\d:.]+ \d\d:?\d\d$", text):
        raise ValueError("is missing the + of its UTC offset (in a URL, encode it as %2B)")
    if not match:
        raise ValueError("is not a date such as 2024-03-31 or 2024-03-31T14:30:00Z")
    if match["ambiguous"] and not order:
        raise AmbiguousDateError("is ambiguous: it could be day-first or month-first")
    if match["separator"] == "-":
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    if match["dotted"] or match["day_month_name"]:
        order = "dmy"
    elif not match["ambiguous"]:
        order = None
    time_text = match["time"] or "00:00"
    return datetime.combine(_parse_date(match["date"], order), _parse_time(time_text))


# dateutil is slow, and dates and times repeat far more often than their combinations.
@lru_cache(2**14)
def _parse_date(text: str, order: DateOrder | None) -> date:
    day_first = order == "dmy"
    parsed = _parse_with_dateutil(text, day_first)
    # dateutil swaps the day and the month instead of rejecting a month above 12.
    if order and int(re.findall(r"\d+", text)[0]) != (parsed.day if day_first else parsed.month):
        raise ValueError(f"is not a {'day' if day_first else 'month'}-first date")
    return parsed.date()


@lru_cache(2**11)
def _parse_time(text: str) -> time:
    try:
        return time.fromisoformat(text)
    except ValueError:
        return _parse_with_dateutil(f"1970-01-01 {text}").timetz()


def _parse_with_dateutil(text: str, day_first: bool = False) -> datetime:
    try:
        return _PARSER.parse(text.upper(), dayfirst=day_first)
    except ValueError, OverflowError:
        raise ValueError("is not a valid calendar date or time") from None


def to_epoch_seconds(times: NDArray[np.datetime64]) -> NDArray[np.float64]:
    """Truncated to microseconds, like Python's times. Polars' calls cost more for a small block."""
    ticks, (unit, _) = times.view(np.int64), np.datetime_data(times.dtype)
    if unit == "D":
        return ticks.astype(np.float64) * 86_400
    return np.asarray(ticks // 1000 / 1e6 if unit == "ns" else ticks / {"ms": 1e3, "us": 1e6}[unit])
