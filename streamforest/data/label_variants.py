"""Detects a new label that is probably another spelling of a known class."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from functools import lru_cache

import numpy as np

from streamforest.data.limits import MAX_CLASSES
from streamforest.data.scalar_parsers import to_canonical_string
from streamforest.errors import InvalidInputError

# An initial matches only its own word, so that the letters T and Y are distinct classes.
_BOOLEAN_KEYS = {"true": ("1", "t"), "yes": ("1", "y"), "false": ("0", "f"), "no": ("0", "n")}
_INSIGNIFICANT = re.compile(
    r"""
    ^["']+ | ["'.]+$
    | (?<!\d)\s | \s(?!\d)              # "1 23" and "12 3" differ
    | (?<=[^\W\d])[-_](?=[^\W\d])       # "A-" and "A" differ
    | ^0+(?=\d)
    | t00:00:00$
    """,
    re.VERBOSE,
)
_FRACTION = re.compile(r"-?\d{1,7}\.\d+", re.ASCII)


def check_variants(new: Iterable[object], known: Collection[object]) -> None:
    """Raise if one of the `new` labels is a variant of one of the `known` classes."""
    known_by_key = {key: label for label in known for key in _compute_keys(label)}
    for label in new:
        for key in _compute_keys(label):
            if key in known_by_key:
                raise InvalidInputError(
                    f"The new label {label!r} looks like a variant of the class"
                    f" {known_by_key[key]!r}. Use that label, or, if they are different classes,"
                    " list both in `classes` or send both in one batch (in a command, with"
                    " --shuffle or a larger --block)."
                )


@lru_cache(2 * MAX_CLASSES, typed=True)
def _compute_keys(label: object) -> tuple[str, ...]:
    """Two labels are variants of each other if they share a key."""
    text = unicodedata.normalize("NFKC", to_canonical_string(label)).casefold()
    text = "".join(char for char in text if unicodedata.category(char) != "Cf")  # zero-width
    text = to_canonical_string(_INSIGNIFICANT.sub("", " ".join(text.split())))
    if _FRACTION.fullmatch(text):
        return (str(np.float32(text)),)  # 0.1 at either float width
    return _BOOLEAN_KEYS.get(text, (text,))
