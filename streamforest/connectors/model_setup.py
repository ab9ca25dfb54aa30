"""Creates or updates the model that a connector feeds."""

from collections.abc import Iterable, Mapping
from typing import Any

from streamforest.client import Client
from streamforest.data import COLUMN_TYPES
from streamforest.data.column_names import (
    format_names,
    list_parent_names,
    match_names,
    normalize_name,
)
from streamforest.data.column_types import IGNORE_TYPE
from streamforest.errors import InvalidInputError, NotFoundError
from streamforest.schemas import ModelDescription, Task


def configure_model(
    client: Client,
    columns: Mapping[str, str] | None = None,
    task: Task | None = None,
    **config: Any,
) -> None:
    """`columns` and `task` are a separate update, so that it can correct a trained model."""
    if (description := _try_describe_model(client)) is None:
        client.create(**config, task=task)
    else:
        declared_task = description["task"] if description["task_declared"] else None
        has_other_task = task and declared_task not in (None, task)
        if has_other_task or not _matches_config(description, **config):
            schema = description["schema"]  # the service replaces only untrained models
            declared = {name: schema[name] for name in schema if schema[name] in COLUMN_TYPES}
            config = {"kind": description["kind"], "task": task or declared_task, **config}
            client.create(**config, columns=declared)
    if columns or (task and description):
        client.update(columns=columns, task=task)


def check_columns_exist(declared_names: Iterable[str], actual_names: Iterable[str]) -> None:
    """Reject unknown names: a typo in `--column leaky=ignore` would cause label leakage."""
    columns = [name.strip() for name in actual_names]
    object_names = {parent for name in columns for parent in list_parent_names(name)}
    for name in match_names(list(declared_names), columns):
        if name not in columns and normalize_name(name) not in object_names:
            raise InvalidInputError(
                f"--column names {name!r}, but the columns are: {format_names(columns)}. "
                "Use --columns FILE to declare a column that appears only in later rows."
            )


def fetch_task(client: Client) -> Task:
    description = _try_describe_model(client)
    return description["task"] if description else "classification"


def is_model_trained(client: Client) -> bool:
    description = _try_describe_model(client)
    return description is not None and description["rows_seen"] > 0


def fetch_ignored_columns(client: Client, new_types: Mapping[str, str]) -> frozenset[str]:
    """Return the normalized names of the columns that are ignored once `new_types` apply."""
    description = _try_describe_model(client)
    pairs = [*(description["schema"].items() if description else []), *new_types.items()]
    types = {normalize_name(name): column_type for name, column_type in pairs}
    return frozenset(name for name in types if types[name] == IGNORE_TYPE)


def _try_describe_model(client: Client) -> ModelDescription | None:
    try:
        return client.describe()
    except NotFoundError:
        return None


def _matches_config(
    description: Mapping[str, Any], params: Mapping[str, Any] | None = None, **config: Any
) -> bool:
    pairs = [(config, description), (params or {}, description["params"])]
    return all(requested.items() <= actual.items() for requested, actual in pairs)
