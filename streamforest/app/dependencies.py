"""What endpoints depend on, and the route class for those that cannot afford injection."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import Depends, Header, Request, Response
from fastapi.routing import APIRoute

from streamforest.app.admission import AdmissionController
from streamforest.app.auth import authorize_request
from streamforest.app.metrics import RequestMetrics
from streamforest.app.requests import check_query_names
from streamforest.errors import InvalidInputError
from streamforest.serving.service import DEFAULT_MODEL, ModelService

MAX_IDEMPOTENCY_KEY_LENGTH = 256


class AppResources:
    """The state that requests share, from startup to shutdown."""

    def __init__(self, service: ModelService) -> None:
        self.service = service
        self.admission = AdmissionController(service.settings)
        self.metrics = RequestMetrics(service)

    async def wait_until_ready(self) -> None:
        await self.service.wait_until_ready()
        await self.metrics.exclude_stored_drift_events()


class DirectRoute(APIRoute):
    """Authorizes the request and calls `endpoint(request)`, without dependency injection.

    Solving dependencies takes longer than predicting one row. The route's `dependencies` only
    describe its parameters for OpenAPI, and the endpoint reads them from the request.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        async def handle_request(request: Request) -> Response:
            await authorize_request(request)
            response: Response = await self.endpoint(request)
            return response

        return handle_request


# These are coroutines because FastAPI would run plain functions on a thread.
async def get_resources(request: Request) -> AppResources:
    resources: AppResources = request.app.state.resources
    return resources


async def get_service(request: Request) -> ModelService:
    return (await get_resources(request)).service


async def get_model_name(request: Request) -> str:
    name: str = request.path_params.get("name", DEFAULT_MODEL)
    return name


async def reject_undeclared_query(request: Request) -> None:
    """An endpoint declares its query parameters as one `QueryModel`, or else accepts none."""
    route: APIRoute = request.scope["route"]
    if request.scope["query_string"] and not route.dependant.query_params:
        check_query_names(request.query_params, [])


async def validate_idempotency_key(
    idempotency_key: Annotated[
        str | None,
        Header(alias="Idempotency-Key", description="A retry with the same key changes nothing."),
    ] = None,
) -> str | None:
    if idempotency_key is not None and not 0 < len(idempotency_key) <= MAX_IDEMPOTENCY_KEY_LENGTH:
        raise InvalidInputError(
            f"Idempotency-Key must have 1 to {MAX_IDEMPOTENCY_KEY_LENGTH} characters, "
            f"got {len(idempotency_key)}."
        )
    return idempotency_key


Resources = Annotated[AppResources, Depends(get_resources)]
Service = Annotated[ModelService, Depends(get_service)]
ModelName = Annotated[str, Depends(get_model_name)]
IdempotencyKey = Annotated[str | None, Depends(validate_idempotency_key)]
