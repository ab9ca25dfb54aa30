"""Admission control: limits on body size and on the requests in flight."""

import asyncio
import io
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from streamforest.errors import BusyError, LimitExceededError
from streamforest.settings import MB, Settings

UPLOAD_TIMEOUT_SECONDS = 600
MAX_PARSED_BODIES = 2  # Per path. A parsed body may be 1,000 times its compressed size.
MAX_CONCURRENT_RANKINGS = 1  # Each occupies a core. The others wait without a thread.
# Exports and imports in memory. It exceeds the limit per path, so no one model holds every slot.
MAX_CONCURRENT_TRANSFERS = MAX_PARSED_BODIES + 1
TOTAL_QUEUE_FACTOR = 4  # All paths together may hold this many full queues.


@dataclass
class PathUsage:
    """The requests to one path that are uploading or waiting for their response."""

    request_count: int = 0
    byte_count: int = 0
    parse_semaphore: asyncio.Semaphore = field(
        default_factory=lambda: asyncio.Semaphore(MAX_PARSED_BODIES)
    )


class AdmissionController:
    """Bounds the requests in flight for each path, so that a busy model does not block others."""

    def __init__(self, settings: Settings) -> None:
        self.ranking_semaphore = asyncio.Semaphore(MAX_CONCURRENT_RANKINGS)
        self.transfer_semaphore = asyncio.Semaphore(MAX_CONCURRENT_TRANSFERS)
        self._settings = settings
        self._usage: defaultdict[str, PathUsage] = defaultdict(PathUsage)
        self._total_bytes = 0

    @asynccontextmanager
    async def read_body(self, request: Request, max_mb: float) -> AsyncIterator[bytes]:
        """Yield the body, which counts against the limits until the block exits."""
        _check_body_size(int(request.headers.get("content-length", 0)), max_mb)
        buffer, body_size = io.BytesIO(), 0  # Joining a list of chunks would double the memory.
        with self._admit_request(request) as usage:
            try:
                try:
                    async with asyncio.timeout(UPLOAD_TIMEOUT_SECONDS):
                        async for chunk in request.stream():
                            body_size += buffer.write(chunk)
                            self._add_bytes(usage, len(chunk))
                            _check_body_size(body_size, max_mb)
                            self._check_capacity(usage, body_size)
                except TimeoutError, ClientDisconnect:
                    detail = f"The body stopped after {body_size:,} bytes."
                    raise HTTPException(408, detail) from None
                yield buffer.getvalue()
            finally:
                self._add_bytes(usage, -body_size)

    @asynccontextmanager
    async def admit_export(self, request: Request) -> AsyncIterator[None]:
        """Wait for a slot, to hold while an exported model is in memory."""
        with self._admit_request(request) as usage:
            async with usage.parse_semaphore, self.transfer_semaphore:
                yield

    def get_parse_semaphore(self, request: Request) -> asyncio.Semaphore:
        """Return the semaphore to hold, inside `read_body`, while a parsed body is in memory."""
        return self._usage[request.scope["path"]].parse_semaphore

    @contextmanager
    def _admit_request(self, request: Request) -> Iterator[PathUsage]:
        usage = self._usage[path := request.scope["path"]]
        usage.request_count += 1
        try:
            self._check_capacity(usage, 0)
            yield usage
        finally:
            usage.request_count -= 1
            if not usage.request_count:
                del self._usage[path]

    def _add_bytes(self, usage: PathUsage, byte_count: int) -> None:
        usage.byte_count += byte_count
        self._total_bytes += byte_count

    def _check_capacity(self, usage: PathUsage, own_bytes: int) -> None:
        """Only other requests' bytes count, so a single request of any allowed size is admitted."""
        max_requests, max_mb = self._settings.max_queued_requests, self._settings.max_queued_mb
        if usage.request_count > max_requests:
            exceeded = f"this path exceeds STREAMFOREST_MAX_QUEUED_REQUESTS={max_requests}"
        elif usage.byte_count - own_bytes > max_mb * MB:
            exceeded = f"this path exceeds STREAMFOREST_MAX_QUEUED_MB={max_mb:g}"
        elif self._total_bytes - own_bytes > TOTAL_QUEUE_FACTOR * max_mb * MB:
            exceeded = f"all paths exceed {TOTAL_QUEUE_FACTOR} x STREAMFOREST_MAX_QUEUED_MB"
        else:
            return
        raise BusyError(f"The request queue is full: {exceeded}. Retry after 1 second.")


def _check_body_size(body_size: int, max_mb: float) -> None:
    if body_size > max_mb * MB:
        raise LimitExceededError(f"The request body exceeds the limit of {max_mb:g} MB.")
