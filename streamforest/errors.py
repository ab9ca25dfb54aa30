"""The exceptions that streamforest raises, in process and over HTTP."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Literal, NamedTuple


class Remedy(NamedTuple):
    """What the caller can do about an error. Each interface words it in its own syntax."""

    action: Literal[
        "declare_type",
        "declare_task",
        "set_option",
        "resume_learning",
        "learn_rows",
        "create_model",
    ]
    name: str = ""  # of the column, option or model
    values: tuple[str, ...] = ()  # alternative types or option values

    def format_choices(self, template: str) -> str:
        return " or ".join(template.format(name=self.name, value=value) for value in self.values)


class StreamForestError(Exception):
    """A failure with a stable `code`, a readable `detail`, and where known its cause and remedy."""

    code = "error"

    def __init__(
        self,
        detail: str,
        *,
        row: int | None = None,
        column: str | None = None,
        remedy: Remedy | None = None,
    ) -> None:
        super().__init__(detail)
        self.detail = detail
        self.row = row
        self.column = column
        self.remedy = remedy

    def __str__(self) -> str:
        message = self.detail if self.row is None else f"Row {self.row} (from 0): {self.detail}"
        if self.remedy and self.remedy.action == "declare_type":
            choices = self.remedy.format_choices("columns={{{name!r}: {value!r}}}")
            return f"{message} Correct the data, or declare the type: {choices}."
        if self.remedy and self.remedy.action in ("set_option", "declare_task"):
            return f"{message} Set {self.remedy.format_choices('{name}={value!r}')}."
        if self.remedy and self.remedy.action == "resume_learning":
            return f"{message} Update the model with paused=False."
        return message


class InvalidInputError(StreamForestError, ValueError):
    """The caller's rows, labels or parameters are invalid. None of the rows was learned."""

    code = "invalid_input"


class ColumnTypeError(InvalidInputError):
    """A value does not match its column's type."""


class LimitExceededError(InvalidInputError):
    """The input exceeds a documented limit."""

    code = "limit_exceeded"


class DamagedStateError(StreamForestError):
    """A stored model fails its checksum or validation."""

    code = "damaged_state"


class InvalidStateError(DamagedStateError):
    """The stored value at `path` fails validation."""

    def __init__(self, problem: str, path: tuple[str, ...] = ()) -> None:
        super().__init__(f"Invalid stored state at {'.'.join(path) or 'the root'}: {problem}.")
        self.problem, self.path = problem, path


class NewerFormatError(DamagedStateError):
    """A stored model was written by a later version of streamforest."""

    code = "newer_format"


class ConflictError(StreamForestError):
    """The request is valid, but the model's current state does not allow it."""

    code = "conflict"


class NotTrainedError(ConflictError):
    """The model has learned no rows, so it cannot predict."""

    code = "not_trained"


class PausedError(ConflictError):
    """The model's learning is paused."""

    code = "learning_paused"


class KeyReusedError(ConflictError):
    """An idempotency key was reused for a different request."""

    code = "idempotency_key_reused"


class OffsetConflictError(ConflictError):
    """A write does not start at a source's stored offset. Nothing was changed.

    `sources` holds the current `schemas.Source` of each source that the write named.
    """

    code = "offset_conflict"

    def __init__(
        self, detail: str, *, sources: Sequence[Mapping[str, Any]] = (), **context: Any
    ) -> None:
        super().__init__(detail, **context)
        self.sources: list[Any] = list(sources)


class BusyError(StreamForestError):
    """The request queue is full. Nothing changed, so the request can be retried."""

    code = "busy"


class UnavailableError(StreamForestError):
    """The service or the model is temporarily unavailable. The request can be retried."""

    code = "unavailable"


class NotFoundError(StreamForestError):
    """No model, checkpoint or source has that name."""

    code = "not_found"


class StorageError(StreamForestError):
    """The disk is full or the memory limit is reached. The model is unchanged."""

    code = "insufficient_storage"


class UnrecoverableError(StreamForestError):
    """A served model's files no longer hold every acknowledged write."""

    code = "model_damaged"


class ServiceError(StreamForestError):
    """The client got no response, or an error response with an unknown code."""

    code = "service_error"


@contextmanager
def remap_error_rows(get_source_index: Callable[[int], int]) -> Iterator[None]:
    """Translate an error's `row` from an index in a subset to one in the caller's data."""
    try:
        yield
    except StreamForestError as error:
        if error.row is not None:
            error.row = get_source_index(error.row)
        raise


def offset_error_rows(first_row: int) -> AbstractContextManager[None]:
    """`remap_error_rows` for a block that starts at `first_row`."""
    return remap_error_rows(lambda row: first_row + row)
