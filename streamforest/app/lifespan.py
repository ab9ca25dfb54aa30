"""Starting and stopping the model service."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import Context

from fastapi import FastAPI, Request
from starlette.types import ASGIApp, Receive, Scope, Send

from streamforest.app.dependencies import AppResources
from streamforest.app.exception_handlers import build_error_response
from streamforest.errors import UnavailableError
from streamforest.serving import create_service

logger = logging.getLogger(__name__)


@asynccontextmanager
async def run_service(app: FastAPI) -> AsyncIterator[None]:
    """Load the models on entry, and snapshot them on exit."""
    service = create_service(app.state.settings)
    try:
        await service.start()
        resources = AppResources(service)
        await resources.wait_until_ready()
        app.state.resources = resources
        yield
    finally:
        app.state.resources = None
        await service.stop()


class LazyStartupMiddleware:
    """Runs the lifespan in a task from the first request on, if the server has not run it.

    `asyncio.run` cancels the task as the event loop ends, which stops the service. If the process
    exits before that, the next start replays the journal, so no acknowledged write is lost.
    """

    def __init__(self, app: ASGIApp) -> None:
        self.app = app
        self._task: asyncio.Task[None] | None = None
        self._startup_finished = asyncio.Event()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler = self.app
        if scope["type"] == "http" and scope["app"].state.resources is None:
            await self._wait_for_startup(scope["app"])
            if scope["app"].state.resources is None:
                error = UnavailableError("The service failed to start. See the server log.")
                handler = build_error_response(Request(scope), error)
        await handler(scope, receive, send)

    async def _wait_for_startup(self, app: FastAPI) -> None:
        if self._task is None or self._task.done():
            self._startup_finished = asyncio.Event()
            # An empty context, so that the task does not retain this request's variables.
            self._task = asyncio.create_task(self._run_until_canceled(app), context=Context())
        await self._startup_finished.wait()

    async def _run_until_canceled(self, app: FastAPI) -> None:
        try:
            async with run_service(app):
                self._startup_finished.set()
                await asyncio.Future()
        except Exception:
            logger.exception("The service failed to start or stop.")
        finally:
            self._startup_finished.set()
