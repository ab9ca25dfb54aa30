"""Model management: configuration, export and import, checkpoints and placement."""

from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response

from streamforest.app import openapi
from streamforest.app.dependencies import IdempotencyKey, Resources, Service
from streamforest.app.parsing import MAX_CONFIG_MB, read_config, read_payload
from streamforest.app.requests import (
    CreateModelRequest,
    ImportQuery,
    PlacementRequest,
    UpdateModelRequest,
)
from streamforest.app.responses import DownloadResponse, NumpyJSONResponse
from streamforest.schemas import Checkpoint, CheckpointList, ModelDescription, ModelList, Placement
from streamforest.serving.service import ModelService
from streamforest.storage.idempotency import compute_fingerprint

router = APIRouter(prefix="/models", tags=["Model management"])

Name = Annotated[str, openapi.describe_name("shop")]
Tag = Annotated[str, openapi.describe_name("monday")]
_CREATED: dict[int | str, dict[str, Any]] = {201: {"model": ModelDescription}}


@router.get("", response_model=ModelList)
async def list_models(service: Service) -> Response:
    """List the models, sorted by name."""
    return NumpyJSONResponse({"models": await service.list_models()})


@router.put(
    "/{name}", response_model=ModelDescription, responses=_CREATED, openapi_extra=openapi.CREATE
)
async def create_model(request: Request, service: Service, name: Name) -> Response:
    """Create a model. One that holds rows is kept: 200 if it matches the request, or else 409."""
    async with read_payload(request, MAX_CONFIG_MB) as payload:
        body = CreateModelRequest()
        if payload.body:
            body = await payload.run(payload.parse_json, CreateModelRequest)
    is_new = await service.create_model(name, body.to_command())
    return await _build_description(service, name, is_new)


@router.get("/{name}", response_model=ModelDescription)
async def describe_model(service: Service, name: Name) -> Response:
    """Get the model's kind, parameters, column types, classes and internal state."""
    return await _build_description(service, name)


@router.patch("/{name}", response_model=ModelDescription, openapi_extra=openapi.UPDATE)
async def update_model(request: Request, service: Service, name: Name) -> Response:
    """Change column types, classes, thresholds, costs or the label policy, or pause learning."""
    body = await read_config(request, UpdateModelRequest)
    await service.update_model(name, body.to_command())
    return await _build_description(service, name)


@router.delete("/{name}", status_code=204, response_class=Response)
async def delete_model(resources: Resources, name: Name) -> None:
    """Delete the model with its journal, snapshots and checkpoints."""
    await resources.service.delete_model(name)
    resources.metrics.remove_deleted_models()


async def _hold_export_slot(request: Request, resources: Resources) -> AsyncIterator[None]:
    """FastAPI resumes a dependency after it has sent the response."""
    async with resources.admission.admit_export(request):
        yield


@router.get(
    "/{name}/export",
    response_class=Response,
    responses={200: openapi.MODEL_FILE},
    dependencies=[Depends(_hold_export_slot)],
)
async def export_model(service: Service, name: Name) -> Response:
    """Download the model as one file. It contains some of the training rows."""
    content = await service.export_model(name)
    headers = {"Content-Disposition": f'attachment; filename="{name}.streamforest"'}
    return DownloadResponse(content, headers=headers)


@router.put(
    "/{name}/export",
    response_model=ModelDescription,
    responses=_CREATED,
    openapi_extra=openapi.IMPORT,
)
async def import_model(
    request: Request,
    resources: Resources,
    name: Name,
    idempotency_key: IdempotencyKey,
    query: Annotated[ImportQuery, Query()],
) -> Response:
    """Serve an exported model under this name."""
    service = resources.service
    async with (
        read_payload(request, service.settings.max_model_mb) as payload,
        resources.admission.transfer_semaphore,
        resources.metrics.exclude_drift_change(name),
    ):
        command = await payload.run(payload.parse_import_command, query.replace, idempotency_key)
        is_new = await service.import_model(name, command)
    return await _build_description(service, name, is_new)


@router.get("/{name}/checkpoints", response_model=CheckpointList)
async def list_checkpoints(service: Service, name: Name) -> Response:
    """List the model's checkpoints, oldest first."""
    return NumpyJSONResponse({"checkpoints": await service.list_checkpoints(name)})


@router.put("/{name}/checkpoints/{tag}", response_model=Checkpoint)
async def save_checkpoint(service: Service, name: Name, tag: Tag) -> Response:
    """Save the model's current state, replacing any checkpoint with this tag."""
    return NumpyJSONResponse(await service.save_checkpoint(name, tag))


@router.post("/{name}/checkpoints/{tag}/restore", response_model=ModelDescription)
async def restore_checkpoint(
    resources: Resources, name: Name, tag: Tag, idempotency_key: IdempotencyKey
) -> Response:
    """Roll the model back. Its paused state and its pending ids are kept."""
    fingerprint = compute_fingerprint(idempotency_key, tag.encode())
    async with resources.metrics.exclude_drift_change(name):
        await resources.service.restore_checkpoint(name, tag, fingerprint)
    return await _build_description(resources.service, name)


@router.delete("/{name}/checkpoints/{tag}", status_code=204, response_class=Response)
async def delete_checkpoint(service: Service, name: Name, tag: Tag) -> None:
    """Delete the checkpoint."""
    await service.delete_checkpoint(name, tag)


@router.get("/{name}/placement")
async def get_placement(service: Service, name: Name) -> Placement:
    """Get the cluster nodes that run the model, and the lag of its replicas."""
    return await service.get_placement(name)


@router.put("/{name}/placement", openapi_extra=openapi.PLACEMENT)
async def set_placement(request: Request, service: Service, name: Name) -> Placement:
    """On a cluster, add read replicas or distribute the members. They start in the background."""
    body = await read_config(request, PlacementRequest)
    await service.set_placement(name, body.replicas, body.spread_members)
    return await service.get_placement(name)


async def _build_description(service: ModelService, name: str, is_new: bool = False) -> Response:
    description = {"name": name, **await service.describe_model(name)}
    return NumpyJSONResponse(description, 201 if is_new else 200)
