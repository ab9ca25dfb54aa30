"""Warnings about a request's input."""

from collections.abc import Iterable

from streamforest.schemas import InputWarning

MAX_WARNINGS = 20


def merge_warnings(warnings: Iterable[InputWarning]) -> list[InputWarning]:
    """At most `MAX_WARNINGS`, one for each code and column, with the first one's `detail`.

    The first warning of every code comes first, so that many columns cannot hide another code.
    """
    merged: dict[tuple[str, str | None], InputWarning] = {}
    for warning in warnings:
        if earlier := merged.get(key := (warning["code"], warning["column"])):
            warning = earlier | {"count": earlier["count"] + warning["count"]}
        merged[key] = warning
    first_by_code = {w["code"]: w for w in reversed(merged.values())}
    return sorted(merged.values(), key=lambda w: first_by_code[w["code"]] is not w)[:MAX_WARNINGS]
