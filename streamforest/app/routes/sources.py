"""The offsets of a model's sources."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from streamforest.app import openapi
from streamforest.app.dependencies import ModelName, Service
from streamforest.app.parsing import read_config
from streamforest.app.requests import AdvanceSourcesRequest, SourceQuery
from streamforest.app.responses import NumpyJSONResponse
from streamforest.schemas import SourceList

router = APIRouter(prefix="/sources")


@router.get("", response_model=SourceList)
async def list_sources(service: Service, name: ModelName) -> Response:
    """Get each source's offset, sorted by name."""
    return NumpyJSONResponse({"sources": await service.list_sources(name)})


@router.post("", response_model=SourceList, openapi_extra=openapi.ADVANCE_SOURCES)
async def advance_sources(request: Request, service: Service, name: ModelName) -> Response:
    """Advance offsets without any rows, as when every event in a batch was rejected."""
    body = await read_config(request, AdvanceSourcesRequest)
    return NumpyJSONResponse({"sources": await service.advance_sources(name, body.to_command())})


@router.delete("", status_code=204, response_class=Response)
async def delete_source(
    service: Service, name: ModelName, query: Annotated[SourceQuery, Query()]
) -> None:
    """Delete a source's offset. The model keeps what it has learned from that source."""
    await service.delete_source(name, query.source)
