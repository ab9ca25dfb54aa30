"""Logging that never contains callers' values."""

import json
import logging
import traceback
from datetime import UTC, datetime
from typing import Any

from streamforest.settings import LogFormat


class RedactingFormatter(logging.Formatter):
    """Formats an exception's traceback and type, but not its message, which may quote a row."""

    def formatException(self, ei: Any) -> str:
        error, lines = ei[1], []
        while error is not None:
            reason = f": {error.strerror}" if isinstance(error, OSError) else ""
            lines += [
                *traceback.format_tb(error.__traceback__),
                f"{type(error).__name__}{reason}\n",
            ]
            error = error.__cause__
        return "".join(lines).rstrip()


class JsonFormatter(RedactingFormatter):
    """Formats a record as one JSON object, with the keys of its `fields` attribute, if any."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def configure_logging(log_format: LogFormat = "text") -> None:
    handler = logging.StreamHandler()
    if log_format == "json":
        handler.setFormatter(JsonFormatter())
        logging.captureWarnings(True)  # Otherwise they would be lines of plain text.
    else:
        handler.setFormatter(RedactingFormatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("streamforest").setLevel(logging.INFO)
