"""Models, their placement and their checkpoints, and the service's probes."""

from typing import Annotated, Literal, TypedDict

from pydantic import Field

from streamforest.schemas.common import InputWarning, JsonObject, Label, Task
from streamforest.schemas.learning import LabelPolicy
from streamforest.schemas.monitoring import Comparison
from streamforest.schemas.sources import Source
from streamforest.schemas.statistics import (
    ClassSummary,
)


class ModelSummary(TypedDict):
    """The nullable fields are null while the model is unavailable."""

    name: str
    id: Annotated[str | None, Field(description="Changes if the model is deleted and recreated.")]
    status: Literal["ready", "unavailable"]
    kind: str | None
    task: Task | None
    rows_seen: int | None
    revision: int | None
    recent_accuracy: float | None
    recent_mae: float | None
    recent_rmse: float | None
    recent_interval_coverage: float | None
    drift_count: int | None
    memory_bytes: int
    budget_bytes: int | None
    queue_depth: int | None
    label_coverage: float | None
    pending_ids: int | None
    deferred_ids: int | None
    expired_ids: int | None
    per_class: list[ClassSummary] | None
    sources: list[Source] | None
    comparison: Annotated[Comparison | None, Field(description="Null unless it is a challenger.")]


class ModelList(TypedDict):
    models: list[ModelSummary]


class ModelDescription(TypedDict):
    name: str
    shadow_of: Annotated[str | None, Field(description="The champion, if this is a challenger.")]
    kind: str
    task: Task
    task_declared: Annotated[bool, Field(description="False while labels can still change it.")]
    params: JsonObject
    seed: int
    schema: Annotated[dict[str, str], Field(description="The type of each column.")]
    typical: JsonObject
    categories: Annotated[
        dict[str, list[str]], Field(description="The most frequent recent values of each column.")
    ]
    classes: list[Label]
    closed_classes: Annotated[bool, Field(description="Any other label is refused.")]
    label_policy: LabelPolicy | None
    thresholds: dict[str, float]
    costs: dict[str, float]
    paused: bool
    rows_seen: int
    revision: int
    model: Annotated[JsonObject, Field(description="Details that depend on the kind.")]
    warnings: list[InputWarning]


class ReplicaStatus(TypedDict):
    node: str
    lag_writes: int
    lag_seconds: Annotated[
        float, Field(description="It has applied every write acknowledged longer ago than this.")
    ]


class Placement(TypedDict):
    replicas: Annotated[int, Field(description="The requested number of read replicas.")]
    spread_members: Annotated[bool, Field(description="Each ensemble member has its own actor.")]
    node: Annotated[str | None, Field(description="Null without Ray, or while the model is down.")]
    running_replicas: list[ReplicaStatus]
    member_nodes: list[str]


class Checkpoint(TypedDict):
    tag: str
    bytes: int
    saved: Annotated[str, Field(description="In ISO 8601.")]


class CheckpointList(TypedDict):
    checkpoints: list[Checkpoint]


class ProbeResponse(TypedDict):
    status: Literal["alive", "ready"]
