"""Pure ASGI middleware. `BaseHTTPMiddleware` would cost more than a prediction."""

import time
from dataclasses import dataclass

from fastapi import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streamforest.app.metrics import Operation

_OPERATION_KEY = "streamforest.operation"


def set_operation(request: Request, operation: Operation, model_name: str) -> None:
    """Attribute the request to a model in the metrics. Otherwise it counts as "other"."""
    request.scope[_OPERATION_KEY] = operation, model_name


@dataclass
class MetricsMiddleware:
    """Records the status and duration of each request."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        metrics, start_time, status = scope["app"].state.resources.metrics, time.perf_counter(), 500

        async def send_and_record_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        await self.app(scope, receive, send_and_record_status)
        operation, model_name = scope.get(_OPERATION_KEY, ("other", ""))
        metrics.record_request(model_name, operation, status, start_time)


@dataclass
class RootPathMiddleware:
    """Restores the path prefix that a reverse proxy strips, as `uvicorn --root-path` does."""

    app: ASGIApp
    root_path: str

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            root_path = self.root_path + scope.get("root_path", "")
            scope = {**scope, "root_path": root_path, "path": self.root_path + scope["path"]}
        await self.app(scope, receive, send)
