"""Validates parameters by kind. Ensembles need this for their members, so it imports no kind."""

import reprlib
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from streamforest.errors import InvalidInputError
from streamforest.models.params import Params
from streamforest.models.task import TASKS, Task

PARAMS_BY_KIND: dict[str, type[Params]] = {}  # Filled by `registry`.


def parse_params(
    kind: str, params: Mapping[str, Any] | Params | None, context: Mapping[str, Any] | None = None
) -> Params:
    """With `context={"stored": True}`, also accept the internal keys of a stored model."""
    if kind not in PARAMS_BY_KIND:
        kinds = ", ".join(PARAMS_BY_KIND)
        raise InvalidInputError(f"There is no model kind {kind!r}. Use one of: {kinds}.")
    values = params if isinstance(params, Params) else {**(params or {})}
    try:
        return PARAMS_BY_KIND[kind].model_validate(values, context=context)
    except ValidationError as error:
        raise InvalidInputError(_format_error(kind, error)) from None


def check_task(kind: str, task: Task) -> None:
    if task not in TASKS:
        raise InvalidInputError(f"task must be {' or '.join(TASKS)}, got {reprlib.repr(task)}.")
    if task not in PARAMS_BY_KIND[kind].TASKS:
        kinds = ", ".join(name for name, params in PARAMS_BY_KIND.items() if task in params.TASKS)
        raise InvalidInputError(f"Kind {kind} does not support task={task}. Use one of: {kinds}.")


def _format_error(kind: str, error: ValidationError) -> str:
    messages = []
    for detail in error.errors():
        name, *path = detail["loc"] or ["params"]
        if path and isinstance(path[0], int):
            name = ".".join([f"{name}[{path[0]}]", *map(str, path[1:])])
        cause, value = detail.get("ctx", {}).get("error", detail["msg"]), detail["input"]
        if isinstance(cause, InvalidInputError):  # From a member; it lists its own parameters.
            return f"In {name}: {cause}"
        suffix = f", got {reprlib.repr(value)}" if isinstance(value, int | float | str) else ""
        messages.append(f"{name}: {cause}{suffix}")
    names = ", ".join(PARAMS_BY_KIND[kind].model_fields)
    return f"Invalid parameters ({'; '.join(messages)}). Kind {kind} takes: {names}."
