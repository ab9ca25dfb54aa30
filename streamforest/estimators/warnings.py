"""Reports the models' input warnings as Python warnings."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path

from streamforest.schemas import InputWarning

MAX_COLUMNS_PER_CODE = 10
_PACKAGE_PREFIX = f"{Path(__file__).parents[1]}{os.sep}"


class DataWarning(UserWarning):
    """The input was accepted, but is probably not what the caller meant.

    The message starts with `code`, so `warnings.filterwarnings("ignore", code)` selects one kind.
    """

    def __init__(self, detail: str, code: str = "", column: str | None = None, count: int = 0):
        super().__init__(detail)
        self.detail, self.code, self.column, self.count = detail, code, column, count

    def __str__(self) -> str:
        return f"{self.code}: {self.detail}"


class WarningEmitter:
    """Warns once for each code and column. Python's own filter compares messages, which vary."""

    def __init__(self) -> None:
        self._columns_by_code: dict[str, set[str | None]] = {}

    def emit(self, input_warnings: Iterable[InputWarning]) -> None:
        for warning in input_warnings:
            columns = self._columns_by_code.setdefault(warning["code"], set())
            if warning["column"] not in columns and len(columns) < MAX_COLUMNS_PER_CODE:
                warnings.warn(DataWarning(**warning), skip_file_prefixes=(_PACKAGE_PREFIX,))
                columns.add(warning["column"])  # not reached if a filter made it an error
