"""Conversion of every exception to an `ErrorResponse`."""

from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode

import orjson
from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import iter_route_contexts
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from streamforest import errors
from streamforest.app.auth import authorize_request
from streamforest.app.requests import convert_validation_error
from streamforest.app.responses import NumpyJSONResponse
from streamforest.schemas import ErrorRemedy, ErrorResponse
from streamforest.serving.service import DEFAULT_MODEL

# Keys in the ASGI scope, for the request log.
ERROR_KEY = "streamforest.error"  # The `ErrorResponse` that was sent.
EXCEPTION_KEY = "streamforest.exception"  # An unhandled exception.

STATUS_CODES = {
    errors.InvalidInputError: 422,
    errors.LimitExceededError: 413,
    errors.DamagedStateError: 422,
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
    errors.BusyError: 429,
    errors.UnavailableError: 503,
    errors.StorageError: 507,
    errors.StreamForestError: 500,
}


async def handle_http_exception(request: Request, error: HTTPException) -> Response:
    if error.status_code in (404, 405):
        # No dependency has run, and only an authorized caller may learn which paths exist.
        try:
            await authorize_request(request)
        except HTTPException as auth_error:
            error = auth_error
    headers = {"Allow": _list_methods(request)} if error.status_code == 405 else error.headers
    body = ErrorResponse(code=HTTPStatus(error.status_code).name.lower(), detail=error.detail)
    _release_frames(error)
    return _render_error(request, body, error.status_code, headers)


async def handle_validation_error(request: Request, error: RequestValidationError) -> Response:
    issue = error.errors()[0]
    issue = issue | {"loc": issue["loc"][1:]}  # Without the leading "query" or "header".
    return build_error_response(request, convert_validation_error(issue))


async def handle_memory_error(request: Request, error: MemoryError) -> Response:
    _release_frames(error)
    detail = "The service ran out of memory. Send fewer rows per request."
    return build_error_response(request, errors.StorageError(detail))


async def handle_service_error(request: Request, error: errors.StreamForestError) -> Response:
    _release_frames(error)
    return build_error_response(request, error)


EXCEPTION_HANDLERS: dict[int | type[Exception], Any] = {
    HTTPException: handle_http_exception,
    RequestValidationError: handle_validation_error,
    MemoryError: handle_memory_error,
    errors.StreamForestError: handle_service_error,
}


@dataclass
class UnhandledErrorMiddleware:
    """Responds to any other exception with a 500, and passes it to the request log.

    A handler for `Exception` would bypass the CORS and metrics middleware, and Starlette would
    re-raise the exception, which makes the server close the connection.
    """

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self.app(scope, receive, send)
        except Exception as exception:
            if scope["type"] != "http":
                raise
            scope[EXCEPTION_KEY] = exception
            error = errors.StreamForestError("Internal error. The server log has the traceback.")
            await build_error_response(Request(scope), error)(scope, receive, send)


def build_error_response(request: Request, error: errors.StreamForestError) -> Response:
    body = ErrorResponse(code=error.code, detail=error.detail)
    if error.row is not None:
        body["row"] = error.row
    if error.column is not None:
        body["column"] = error.column
    if isinstance(error, errors.OffsetConflictError):
        body["sources"] = error.sources
    if remedy := error.remedy:
        hint = _format_hint(request, remedy)
        body["detail"] += f" {hint}"
        body["remedy"] = ErrorRemedy(
            action=remedy.action, name=remedy.name, values=list(remedy.values), hint=hint
        )
    status = next(STATUS_CODES[base] for base in type(error).__mro__ if base in STATUS_CODES)
    headers = {"Retry-After": "1"} if status in (429, 503) else None
    return _render_error(request, body, status, headers)


def _format_hint(request: Request, remedy: errors.Remedy) -> str:
    prefix, name = (
        request.scope.get("root_path", ""),
        request.path_params.get("name", DEFAULT_MODEL),
    )
    method = "PATCH" if name in request.app.state.resources.service else "PUT"
    update_request = f"{method} {prefix}/models/{name}"
    match remedy.action:
        case "declare_type":
            bodies = (orjson.dumps({"columns": {remedy.name: v}}).decode() for v in remedy.values)
            return f"Correct the data, or declare the type: {update_request} {' or '.join(bodies)}"
        case "declare_task":
            bodies = (orjson.dumps({"task": task}).decode() for task in remedy.values)
            return (
                f"Declare the task: PUT {prefix}/models/{name} {' or '.join(bodies)}. "
                "Use PATCH if the model exists."
            )
        case "set_option":
            queries = (f"?{urlencode({remedy.name: value})}" for value in remedy.values)
            return f"Add {' or '.join(queries)} to the URL."
        case "create_model":
            return f"Create it with PUT {prefix}/models/{remedy.name}."
        case "resume_learning":
            return f'To resume: {update_request} {{"paused": false}}'
        case "learn_rows":
            prefix += "" if name == DEFAULT_MODEL else f"/models/{name}"
            return (
                f"POST labeled rows to {prefix}/learn, "
                f"or predict with ids and POST their labels to {prefix}/labels."
            )


def _get_route_path(request: Request) -> str:
    return str(request.scope["path"]).removeprefix(request.scope.get("root_path", ""))


def _list_methods(request: Request) -> str:
    """FastAPI's own Allow header has only the methods of the first route that matches."""
    path, routes = _get_route_path(request), iter_route_contexts(request.app.routes)
    matches = (route for route in routes if route.methods and route.path_regex.match(path))
    return ", ".join(method for route in matches for method in route.methods or ())


def _render_error(
    request: Request, body: ErrorResponse, status: int, headers: Mapping[str, str] | None
) -> Response:
    request.scope[ERROR_KEY] = body
    if _get_route_path(request).startswith("/v2"):
        body["error"] = body["detail"]
    return NumpyJSONResponse(body, status, headers)


def _release_frames(error: Exception) -> None:
    """The frames hold the parsed request, in a cycle that only a full collection would free."""
    error.__traceback__ = error.__context__ = error.__cause__ = None
