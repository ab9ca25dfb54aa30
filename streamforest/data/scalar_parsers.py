"""Parsers of single values, shared by every input format and by both learning and prediction.

A parser returns a float, which is NaN for a missing value. For an invalid value it raises a
`ValueError` whose message completes the sentence "The value ...".
"""

import hashlib
import math
import re
import unicodedata
from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

MISSING_TOKENS = frozenset({"", "?", "nan", "NaN", "NaT", "null", "NULL", "<NA>", "#N/A", "\\N"})
# Missing except in a category column, where they can be real values ("NA" is Namibia).
_PLACEHOLDER_TOKENS = frozenset({"na", "n/a", "n.a.", "nan", "null", "none", "nil", "-", "."})

_BOOLEAN_LITERALS = {"true": 1.0, "false": 0.0}
_BOOLEAN_SYNONYMS = {"yes": 1.0, "y": 1.0, "t": 1.0, "no": 0.0, "n": 0.0, "f": 0.0}

_FLOAT_COMPATIBLE_TYPES = frozenset({int, float, bool, type(None), np.float64})
_NUMBER_LITERAL = re.compile(
    r"[-+]?(0|[1-9]\d*|(?=\.\d))(?P<fraction>(\.\d*)?([eE][-+]?\d+)?)", re.ASCII
)
_TO_ASCII_WITHOUT_CURRENCY = str.maketrans(
    "\N{MINUS SIGN}\N{FULLWIDTH HYPHEN-MINUS}\N{FULLWIDTH FULL STOP}", "--.", "$€£¥₹"
)
_MAX_FLOAT32 = float(np.finfo(np.float32).max)
_MAX_CACHED_LENGTH = 100  # characters in a category whose hash is cached


class NonFiniteNumberError(ValueError):
    """The value is infinite, or overflows a float."""


def is_missing(value: object) -> bool:
    if isinstance(value, str):
        return value.strip() in MISSING_TOKENS
    return value is None or (isinstance(value, float) and math.isnan(value))


def is_missing_or_placeholder(value: object) -> bool:
    is_placeholder = isinstance(value, str) and value.strip().lower() in _PLACEHOLDER_TOKENS
    return is_placeholder or is_missing(value)


def parse_number(value: object) -> float:
    if isinstance(value, str) and value in MISSING_TOKENS:
        return math.nan
    try:
        number = float(value)  # type: ignore[arg-type]
    except OverflowError:
        number = math.inf
    except TypeError, ValueError:
        number = _parse_formatted_number(value)
    if math.isinf(number):
        raise NonFiniteNumberError("is not a finite number")
    if isinstance(value, str) and "_" in value:  # `float` accepts 1_2 as 12, but Polars does not
        raise ValueError("is not a number")
    return number


def parse_number_or_nan(value: object) -> float:
    try:
        return parse_number(value)
    except ValueError:
        return math.nan


def try_parse_numbers(values: Sequence[Any]) -> NDArray[np.float64] | None:
    """Vectorized fast path, which keeps infinities. None if any value needs `parse_number`."""
    try:
        if _FLOAT_COMPATIBLE_TYPES.issuperset(map(type, values)) or "_" not in "".join(values):
            return np.array(values, np.float64)
    except TypeError, ValueError, OverflowError:
        pass
    return None


def _parse_formatted_number(value: object) -> float:
    if is_missing_or_placeholder(value):
        return math.nan
    if isinstance(value, timedelta):
        return value.total_seconds()
    text = str(value).strip().lower()
    if text in _BOOLEAN_LITERALS:
        return _BOOLEAN_LITERALS[text]
    text = text.translate(_TO_ASCII_WITHOUT_CURRENCY)
    if text.startswith("(") and text.endswith(")"):  # accounting notation for a negative number
        text = "-" + text[1:-1].strip()
    if text.endswith("%"):
        text = text[:-1].rstrip() + "e-2"
    try:
        return float(text)
    except ValueError:
        raise ValueError("is not a number") from None


def parse_boolean(value: object) -> float:
    if is_missing_or_placeholder(value):
        return math.nan
    text = to_canonical_string(value).lower()
    number = _BOOLEAN_LITERALS.get(text, _BOOLEAN_SYNONYMS.get(text))
    if number is None and text not in ("0", "1"):
        raise ValueError("is not a boolean")
    return float(text) if number is None else number


def hash_category(text: str) -> float:
    """Return the category's code: a 48-bit hash, so memory does not grow with cardinality."""
    return _hash_text_cached(text) if len(text) <= _MAX_CACHED_LENGTH else _hash_text(text)


def _hash_text(text: str) -> float:
    digest = hashlib.blake2b(text.encode(errors="replace"), digest_size=6).digest()
    return float(int.from_bytes(digest))


_hash_text_cached = lru_cache(2**14)(_hash_text)


def to_category(value: object) -> str:
    """Like `to_canonical_string`, but a widened float32 is written as its shortest decimal.

    The test is on the value, because JSON, `tolist` and mixed columns all lose the dtype.
    """
    text = to_canonical_string(value)
    if not text.isascii():
        return text.encode(errors="replace").decode()
    if "." in text and _NUMBER_LITERAL.fullmatch(text):
        number = float(text)
        if abs(number) < _MAX_FLOAT32 and float(narrowed := np.float32(number)) == number:
            return to_canonical_string(float(str(narrowed)))
    return text


def fold_category(text: str) -> str:
    """Remove the differences in case, character width and spacing from a category."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def to_canonical_string(value: object) -> str:
    """Normalize a category or label: 1, 1.0 and " 1" are equal, but "01" is distinct."""
    if isinstance(value, str):
        return _normalize_string(value)
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 2**53 else f"{value}"
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC)
    if isinstance(value, timedelta):
        return to_canonical_string(value.total_seconds())
    if isinstance(value, date | time):
        return value.isoformat()
    return _normalize_string(format(value, "f") if isinstance(value, Decimal) else str(value))


def _normalize_string(text: str) -> str:
    text = text.strip()
    if match := _NUMBER_LITERAL.fullmatch(text):
        if not match["fraction"]:  # converting an integer to float would round long identifiers
            return text.removeprefix("+")
        return to_canonical_string(float(text)) if math.isfinite(float(text)) else text
    return text.lower() if text.lower() in _BOOLEAN_LITERALS else unicodedata.normalize("NFC", text)
