"""Sets of tags. A table holds each as the text of a sorted JSON array, which any format carries."""

import json
from collections.abc import Iterable

from pydantic_core import from_json

from streamforest.data.scalar_parsers import is_missing, to_category


def format_tags(values: Iterable[object]) -> str:
    return json.dumps(normalize_tags(values), separators=(",", ":"))


def normalize_tags(values: Iterable[object]) -> list[str]:
    return sorted({to_category(value) for value in values if not is_missing(value)})


def try_parse_tags(value: object) -> list[str] | None:
    """Return the tags in the text of a JSON array of scalars, or None for any other value."""
    if not (isinstance(value, str) and value.lstrip().startswith("[")):
        return None
    try:
        items = from_json(value)
    except ValueError, TypeError:
        return None
    return None if any(isinstance(item, list | dict) for item in items) else normalize_tags(items)
