"""Sums the warnings of many blocks or responses, in bounded memory."""

from collections.abc import Iterable, Sequence

from streamforest.schemas import InputWarning
from streamforest.streaming.warnings import merge_warnings


class WarningSummary:
    """Keeps the total count and the first detail for each code and column, and counts the rest."""

    def __init__(self) -> None:
        self._warnings: list[InputWarning] = []
        self._total_count = 0

    def add(self, warnings: Sequence[InputWarning]) -> None:
        if warnings:
            self._warnings = merge_warnings([*self._warnings, *warnings])
            self._total_count += sum(warning["count"] for warning in warnings)

    def to_list(self) -> list[InputWarning]:
        if not (count := self._total_count - sum(warning["count"] for warning in self._warnings)):
            return list(self._warnings)
        detail = f"The warnings after the first {len(self._warnings)} are omitted."
        omitted = InputWarning(code="warnings_omitted", column=None, count=count, detail=detail)
        return [*self._warnings, omitted]


def deduplicate_warnings(warnings: Iterable[InputWarning]) -> list[InputWarning]:
    """Merge several reports on the same rows: keep the largest count of each code and column."""
    largest: dict[tuple[str, str | None], InputWarning] = {}
    for warning in warnings:
        key = warning["code"], warning["column"]
        if key not in largest or warning["count"] > largest[key]["count"]:
            largest[key] = warning
    return list(largest.values())
