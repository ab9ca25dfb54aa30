"""What every request gets: an id, cache control, and a log line if it is refused or fails."""

import re
import secrets
from http import HTTPStatus

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streamforest.app.exception_handlers import ERROR_KEY, EXCEPTION_KEY
from streamforest.app.request_log import RequestFailure, RequestLog
from streamforest.app.routes import MODEL_ROUTERS, health, v2
from streamforest.data.limits import MAX_NAME_LENGTH
from streamforest.serving.service import DEFAULT_MODEL, NAME_PATTERN

REQUEST_ID_HEADER = "X-Request-ID"

_HEADER_NAME = REQUEST_ID_HEADER.lower().encode()
_VALID_REQUEST_ID = re.compile(rb"[\w.:=+/|-]{1,128}")
_MODEL_ROUTES = [route for router in MODEL_ROUTERS for route in router.routes]
_READINESS_PROBES = (health.get_readiness, v2.get_server_readiness)  # "Not yet" is no failure.


class RequestContextMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app
        self._request_log = RequestLog()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        request_id, status = _choose_request_id(scope), 200

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, headers = message["status"], message["headers"]
                message["headers"] = [*headers, (_HEADER_NAME, request_id)]
                # A cache would answer GET /predict from an old model, and not store its `_id`.
                if b"cache-control" not in dict(headers):
                    message["headers"].append((b"cache-control", b"no-store"))
            await send(message)

        try:
            await self.app(scope, receive, send_with_headers)
        finally:
            if status >= 400 and scope.get("endpoint") not in _READINESS_PROBES:
                failure = _describe_failure(scope, status, request_id.decode())
                self._request_log.record(failure, scope.pop(EXCEPTION_KEY, None))


def _choose_request_id(scope: Scope) -> bytes:
    """Use the caller's or a proxy's id if it is safe to log, so that their logs can be joined."""
    request_id: bytes = dict(scope["headers"]).get(_HEADER_NAME, b"")
    return request_id if _VALID_REQUEST_ID.fullmatch(request_id) else secrets.token_hex(8).encode()


def _describe_failure(scope: Scope, status: int, request_id: str) -> RequestFailure:
    error, route = scope.get(ERROR_KEY, {}), scope.get("route")
    template, model = getattr(route, "path", None), scope.get("path_params", {}).get("name")
    if route in _MODEL_ROUTES:
        template = f"/models/{{name}}{template}" if model else template
        model = model or DEFAULT_MODEL
    return RequestFailure(
        status=status,
        code=error.get("code") or HTTPStatus(status).name.lower(),
        request_id=request_id,
        method=scope["method"],
        route=template,
        model=model if model and re.fullmatch(NAME_PATTERN, model) else None,
        column=error["column"][:MAX_NAME_LENGTH] if "column" in error else None,
    )
