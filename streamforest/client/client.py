"""`Client` and `AsyncClient`, which send the requests that their base class builds."""

from collections.abc import Callable
from typing import Self

import httpx
import tenacity

from streamforest.client.base import BaseClient
from streamforest.client.transport import RequestSpec


class Client(BaseClient[httpx.BaseTransport]):
    """A thread-safe client for one model on a running service.

    `url` and `api_key` default to STREAMFOREST_URL and STREAMFOREST_API_KEY. While the service
    is busy or restarting, a request is retried for `patience` seconds, under an idempotency key
    so that it takes effect once. An error raises the matching class of `streamforest.errors`.

    Rows are records, arrays with `columns`, a NumPy matrix or any library's data frame. Labels,
    weights and ids are each either one value for each row or the name of a column.
    """

    def _create_http_client(self, transport: httpx.BaseTransport | None) -> None:
        self._http = httpx.Client(transport=transport, **self._transport.client_options)

    def _send[T](self, build_spec: Callable[[], RequestSpec[T]]) -> T:
        spec, transport = build_spec(), self._transport
        retrying = tenacity.Retrying(**transport.retry_options)
        with transport.translate_errors():
            response = retrying(self._http.send, transport.build_request(self._http, spec))
        return transport.parse_response(spec, response, retrying.statistics["attempt_number"])

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(BaseClient[httpx.AsyncBaseTransport]):
    """`Client` with coroutine methods. The tasks of one event loop may share it."""

    def _create_http_client(self, transport: httpx.AsyncBaseTransport | None) -> None:
        self._http = httpx.AsyncClient(transport=transport, **self._transport.client_options)

    async def _send[T](self, build_spec: Callable[[], RequestSpec[T]]) -> T:
        spec, transport = build_spec(), self._transport
        request = transport.build_request(self._http, spec)
        retrying = tenacity.AsyncRetrying(**transport.retry_options)
        with transport.translate_errors():
            response: httpx.Response = await retrying(self._http.send, request)
        return transport.parse_response(spec, response, retrying.statistics["attempt_number"])

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
