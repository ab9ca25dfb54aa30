"""JSON responses that may contain NumPy arrays, and downloads."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import numpy as np
import orjson
from fastapi.responses import JSONResponse, Response, StreamingResponse
from pydantic_core import to_jsonable_python
from starlette.types import Receive, Scope, Send

from streamforest.schemas import Label

VALUES_PER_CHUNK = 50_000  # About a millisecond of serialization.
DOWNLOAD_CHUNK_BYTES = 2**18
DOWNLOAD_IDLE_TIMEOUT_SECONDS = 60


class NumpyJSONResponse(JSONResponse):
    """Endpoints return this directly, so `response_model` documents but does not filter."""

    def render(self, content: Any) -> bytes:
        return _serialize_json(content)


class DownloadResponse(Response):
    """Is sent as fast as the client reads it, and abandoned if the client stops reading.

    A plain `Response` would return at once, leaving its whole body in the socket's write buffer.
    """

    media_type = "application/octet-stream"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        with suppress(TimeoutError):  # The server closes the connection of an incomplete response.
            for start in range(0, len(self.body), DOWNLOAD_CHUNK_BYTES):
                chunk = self.body[start : start + DOWNLOAD_CHUNK_BYTES]
                has_more = start + len(chunk) < len(self.body)
                async with asyncio.timeout(DOWNLOAD_IDLE_TIMEOUT_SECONDS):
                    await send({"type": "http.response.body", "body": chunk, "more_body": has_more})
        self.body = b""  # The request's objects may stay in memory until a garbage collection.


def format_label(label: Label) -> str:
    """Return a label as the key of a JSON object, or as the value of a Prometheus label."""
    return label if isinstance(label, str) else orjson.dumps(label).decode()


def build_array_response(content: Any, value_count: int) -> Response:
    """Stream `content` if its arrays are large, so that the event loop is not blocked."""
    if value_count <= VALUES_PER_CHUNK:
        return NumpyJSONResponse(content)
    return StreamingResponse(_serialize_chunks(content), media_type=JSONResponse.media_type)


async def _serialize_chunks(content: Any) -> AsyncIterator[bytes]:
    arrays = []

    def defer_array(value: Any) -> orjson.Fragment:
        if not isinstance(value, np.ndarray):
            return orjson.Fragment(_serialize_json(value))
        arrays.append(value)
        return orjson.Fragment(b"[\0]")  # A placeholder: JSON contains no other zero byte.

    prefix, *suffixes = orjson.dumps(content, defer_array).split(b"\0")
    yield prefix
    for array, suffix in zip(arrays, suffixes, strict=True):
        step = max(1, VALUES_PER_CHUNK // max(1, array[:1].size))
        for start in range(0, len(array), step):
            yield (b"," if start else b"") + _serialize_json(array[start : start + step])[1:-1]
            await asyncio.sleep(0)
        yield suffix


def _serialize_json(content: Any) -> bytes:
    return orjson.dumps(content, to_jsonable_python, orjson.OPT_SERIALIZE_NUMPY)
