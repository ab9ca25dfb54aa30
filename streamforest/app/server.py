"""`streamforest serve`: runs the application in Uvicorn, and tunes the process for it."""

import asyncio
import gc
import logging
import os
import signal
import socket
import sys
import threading

import prometheus_client
import uvicorn

from streamforest.app.app import create_app
from streamforest.app.auth import ensure_api_key, is_loopback_address
from streamforest.app.dependencies import AppResources
from streamforest.app.http_protocol import HttpProtocol
from streamforest.errors import ConflictError
from streamforest.serving import create_service
from streamforest.serving.logging_config import configure_logging
from streamforest.serving.service import ModelService
from streamforest.settings import Settings

logger = logging.getLogger(__name__)

SHUTDOWN_TIMEOUT_SECONDS = 60


class StandaloneServer(uvicorn.Server):
    """Runs the service in place of the lifespan, so that probes are answered while it loads."""

    def __init__(self, service: ModelService, settings: Settings) -> None:
        app = create_app(settings)
        app.state.resources = self._resources = AppResources(service)
        config = uvicorn.Config(
            app,
            lifespan="off",
            log_config=None,
            access_log=False,  # Query strings hold feature values.
            http=HttpProtocol,
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,  # Longer than clients and proxies keep idle connections.
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
        )
        super().__init__(config)
        self._service = service

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        await self._service.start()
        startup = asyncio.create_task(self._finish_startup())
        await super().serve(sockets)
        if not self._service.is_ready:
            os._exit(0)  # Compilation cannot be interrupted, and nothing is unsaved yet.
        await startup
        await self._service.stop()

    async def _finish_startup(self) -> None:
        try:
            await self._resources.wait_until_ready()
        except Exception:
            logger.exception("The service failed to start.")
            os._exit(1)
        gc.freeze()  # Otherwise each full collection would traverse the libraries' objects.
        sys.setswitchinterval(0.001)  # A prediction waits this long for the GIL, several times.
        logger.info("Ready.")


def serve(settings: Settings) -> None:
    """Serve until SIGTERM or SIGINT, then finish the requests in flight."""
    configure_logging(settings.log_format)
    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    with _create_listener(settings.host, settings.port) as listener:
        host, port = listener.getsockname()[:2]
        service = create_service(settings)
        if not is_loopback_address(host):
            settings = ensure_api_key(settings)
        server = StandaloneServer(service, settings)
        if threading.current_thread() is threading.main_thread():
            # Uvicorn re-raises the signal after shutdown, and the default handler would exit.
            for signal_number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(signal_number, server.handle_exit)
        logger.info("Listening on http://%s:%d", f"[{host}]" if ":" in host else host, port)
        server.run([listener])
    logger.info("Stopped.")


def _create_listener(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise ConflictError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener
