"""Options for reading text formats, for what cannot be detected from the data."""

import io
from collections.abc import Callable
from dataclasses import dataclass

from streamforest.errors import InvalidInputError


@dataclass(frozen=True)
class TextOptions:
    """A `separator`, `decimal` or `header` of None is detected from the data.

    With `reject_line`, an invalid line of CSV or NDJSON is skipped, and passed to it with its
    number and error. Values in `ignored_columns` (normalized names) never make a line invalid.
    """

    charset: str = "utf-8"
    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    reject_line: Callable[[int, str, InvalidInputError], None] | None = None
    ignored_columns: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        try:
            io.TextIOWrapper(io.BytesIO(), self.charset)
        except LookupError, ValueError:
            raise InvalidInputError(
                f"`charset` must be a text encoding such as utf-8 or cp1252, got {self.charset!r}."
            ) from None
        if self.separator not in (None, ",", ";", "\t", "|", ":", " "):
            raise InvalidInputError(
                f"`separator` must be one of , ; | : a tab or a space, got {self.separator!r}."
            )
        if self.decimal not in (None, ".", ","):
            raise InvalidInputError(f"`decimal` must be '.' or ',', got {self.decimal!r}.")
