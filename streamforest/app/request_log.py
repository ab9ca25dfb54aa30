"""The log of refused and failed requests. It holds no value, path, query string or key."""

import asyncio
import json
import logging
from collections import Counter
from time import monotonic
from typing import NamedTuple

logger = logging.getLogger(__name__)

WINDOW_SECONDS = 60
MAX_LINES_PER_CAUSE = 10  # In a window. A cause is a status, a code, a model and a column.
MAX_LINES_PER_CODE = 100  # Callers choose model and column names, so causes are unlimited.


class RequestFailure(NamedTuple):
    status: int
    code: str
    request_id: str | None = None
    method: str | None = None
    route: str | None = None  # A template, such as /models/{name}/learn.
    model: str | None = None
    column: str | None = None


class RequestLog:
    """Rate-limited for each code and cause, so that a flood of one does not hide the others."""

    def __init__(self) -> None:
        self._window_end = 0.0
        self._line_counts: Counter[tuple[object, ...]] = Counter()
        self._suppressed_counts: Counter[tuple[int, str]] = Counter()

    def record(self, failure: RequestFailure, exception: Exception | None = None) -> None:
        if (now := monotonic()) >= self._window_end:
            self._window_end = now + WINDOW_SECONDS
            self._line_counts.clear()
        code = failure.status, failure.code
        cause = *code, failure.model, failure.column
        counts = self._line_counts
        if counts[code] < MAX_LINES_PER_CODE and counts[cause] < MAX_LINES_PER_CAUSE:
            counts.update([code, cause])
            message = "Request failed" if failure.status >= 500 else "Request refused"
            _write_line(message, failure.status, failure._asdict(), exception)
            return
        if not self._suppressed_counts:
            asyncio.get_running_loop().call_later(self._window_end - now, self._report_suppressed)
        self._suppressed_counts[code] += 1

    def _report_suppressed(self) -> None:
        for (status, code), count in self._suppressed_counts.items():
            fields = {"status": status, "code": code, "count": count}
            _write_line("Log lines suppressed", status, fields)
        self._suppressed_counts.clear()


def _write_line(
    message: str, status: int, fields: dict[str, object], exception: Exception | None = None
) -> None:
    fields = {name: value for name, value in fields.items() if value is not None}
    # JSON escapes quotes, control characters and non-ASCII, so a name cannot forge a line.
    pairs = " ".join(f"{name}={json.dumps(value)}" for name, value in fields.items())
    level = logging.ERROR if status >= 500 else logging.WARNING
    logger.log(level, "%s: %s", message, pairs, exc_info=exception, extra={"fields": fields})
