"""Parses dates by the patterns of Java's SimpleDateFormat, which ARFF declares.

`strptime` has no equivalent of the letters k, K, S and X, or of z with a zone name.
"""

import re
from datetime import datetime, timedelta

_PATTERN_TOKEN = re.compile(r"'(?P<quoted>(?:[^']|'')+)'|(?P<letter>[a-zA-Z])(?P=letter)*|''|.")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NUMERIC_LETTERS = "yYMLdDHkKhmsSuFW"
_ZONE = r"(?:GMT|UTC)?[-+]\d\d?(?::?\d\d)?|[a-z]{1,4}"
_TEXT_PATTERNS = {"a": "[ap]m", "G": "AD", "E": "[a-z]{3,9}", "z": _ZONE, "Z": _ZONE, "X": _ZONE}
_LETTER_ALIASES = {"Y": "y", "L": "M", "Z": "z", "X": "z"}
_OFFSET = re.compile(r"(?:gmt|utc)?([-+])(\d\d?):?(\d\d)?")
_ZONE_HOURS = {
    **{"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "bst": 1, "cet": 1, "cest": 2, "eet": 2},
    **{"eest": 3, "jst": 9, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13},
    **{"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7},
}


class JavaDateFormat:
    """Fields that `pattern` lacks default to 1970-01-01 00:00, as in Java."""

    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        tokens = list(_PATTERN_TOKEN.finditer(pattern))
        letters = [token["letter"] for token in tokens if token["letter"]]
        self._letters = [_LETTER_ALIASES.get(letter, letter) for letter in letters]
        self.has_zone = "z" in self._letters
        parts = map(_translate_token, tokens, [*tokens[1:], None], strict=False)
        self._regex = re.compile("".join(parts), re.IGNORECASE | re.ASCII)

    def parse_date(self, text: str) -> datetime:
        """Return a naive datetime, which is in UTC if `has_zone`. Raises `ValueError`."""
        if not (match := self._regex.fullmatch(text.strip().lower())):
            raise ValueError("the text does not match")
        fields = dict(zip(self._letters, match.groups(), strict=True))
        year = int(fields.get("y", 1970))
        if len(fields.get("y", "")) == 2:
            year += 1900 if year >= 69 else 2000
        month = fields.get("M", "1")
        parsed = datetime(
            year,
            int(month) if month.isdigit() else _MONTHS.index(month[:3]) + 1,
            int(fields.get("d", 1)),
            _parse_hour(fields),
            int(fields.get("m", 0)),
            int(fields.get("s", 0)),
            _parse_microseconds(fields.get("S", "0")),
        )
        try:
            if "D" in fields and "d" not in fields:
                parsed += timedelta(days=int(fields["D"]) - 1)
                if parsed.year != year:
                    raise ValueError("the day of the year is out of range")
            return parsed - _parse_offset(fields.get("z", "utc"))
        except OverflowError:
            raise ValueError("the year is out of range") from None


def _translate_token(token: re.Match[str], next_token: re.Match[str] | None) -> str:
    """Return a regular expression, with one group if `token` is a field."""
    if not (letter := token["letter"]):
        return re.escape((token["quoted"] or token[0]).replace("''", "'"))
    if _is_numeric_field(token):
        is_adjacent = next_token is not None and _is_numeric_field(next_token)  # as in yyyyMMdd
        return rf"(\d{{{len(token[0])}}})" if is_adjacent else r"(\d{1,9}+)"
    if letter in "ML":
        return f"((?:{'|'.join(_MONTHS)})[a-z]{{0,6}}+)"
    if letter not in _TEXT_PATTERNS:
        raise ValueError(f"the date pattern letter {letter!r} is not supported")
    return f"((?>{_TEXT_PATTERNS[letter]}))"


def _is_numeric_field(token: re.Match[str]) -> bool:
    letter = token["letter"]
    return bool(letter) and letter in _NUMERIC_LETTERS and (letter not in "ML" or len(token[0]) < 3)


def _parse_hour(fields: dict[str, str]) -> int:
    if "H" in fields or "k" in fields:
        return 0 if fields.get("k") == "24" else int(fields.get("H") or fields["k"])
    if (hour := int(fields.get("h") or fields.get("K", "0"))) > 12:
        raise ValueError(f"hour {hour} is not on a 12-hour clock")
    return hour % 12 + (12 if fields.get("a") == "pm" else 0)


def _parse_microseconds(digits: str) -> int:
    """S counts milliseconds. More than three digits can only be a decimal fraction."""
    return int(digits.zfill(3).ljust(6, "0")[:6])


def _parse_offset(zone: str) -> timedelta:
    if zone in _ZONE_HOURS:
        return timedelta(hours=_ZONE_HOURS[zone])
    if not (match := _OFFSET.fullmatch(zone)):
        raise ValueError(f"the time zone {zone.upper()!r} is unknown or ambiguous")
    sign, hours, minutes = match.groups("0")
    return timedelta(hours=int(sign + hours), minutes=int(sign + minutes))
