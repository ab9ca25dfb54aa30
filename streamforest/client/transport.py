"""Retries while the service is busy or restarting, and conversion of errors to exceptions."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import httpx
import orjson
import tenacity

from streamforest import errors
from streamforest.client.encoding import RequestBody
from streamforest.errors import InvalidInputError, NotFoundError, ServiceError, StreamForestError
from streamforest.schemas import ErrorResponse

# A service that has never responded is more likely absent than restarting.
FIRST_CONTACT_SECONDS = 5.0
_RETRYABLE_STATUSES = {429, 502, 503, 504}
_LOOPBACK_HOSTS = {"127.0.0.1", "localhost", "::1"}
_ERROR_TYPES = {
    error.code: error
    for error in vars(errors).values()
    if isinstance(error, type) and issubclass(error, StreamForestError) and "code" in vars(error)
}
_backoff = tenacity.wait_random_exponential(multiplier=0.1, min=0.05, max=2)

logger = logging.getLogger("streamforest.client")


def parse_object(content: bytes) -> Any:
    return dict(orjson.loads(content))


@dataclass(frozen=True)
class RequestSpec[T]:
    """A request and the parser of its response, for either client to send."""

    method: str
    path: str
    body: RequestBody | None = None
    idempotency_key: str | None = None
    parse: Callable[[bytes], T] = parse_object


class RetryingTransport:
    """The part of a call that both clients share: everything but the I/O."""

    def __init__(self, url: str, api_key: str | None, timeout: float, retry_timeout: float) -> None:
        base_url = _parse_url(url)
        if api_key and not (api_key.isascii() and api_key.isprintable()):
            raise InvalidInputError("api_key must contain only printable ASCII characters.")
        self.url = str(base_url.copy_with(userinfo=b"")).rstrip("/")
        self.client_options: dict[str, Any] = {
            "base_url": base_url,
            "headers": {"Authorization": f"Bearer {api_key}"} if api_key else None,
            "timeout": httpx.Timeout(timeout, connect=FIRST_CONTACT_SECONDS),
            "trust_env": base_url.host not in _LOOPBACK_HOSTS,  # Keep local rows from a proxy.
        }
        self.retry_options: dict[str, Any] = {
            "retry": tenacity.retry_if_exception_type(httpx.TransportError)
            | tenacity.retry_if_result(self._is_retryable),
            "wait": _compute_delay,
            "stop": self._is_timed_out,
            "before_sleep": self._log_retry,
            "retry_error_callback": lambda state: state.outcome and state.outcome.result(),
        }
        self._retry_timeout = retry_timeout
        self._has_responded = False

    def build_request[T](
        self, http: httpx.Client | httpx.AsyncClient, spec: RequestSpec[T]
    ) -> httpx.Request:
        content, content_type, query = spec.body or (None, None, {})
        headers = {"Content-Type": content_type, "Idempotency-Key": spec.idempotency_key}
        return http.build_request(
            spec.method,
            spec.path,
            content=content,
            params={name: value for name, value in query.items() if value is not None},
            headers={name: value for name, value in headers.items() if value},
        )

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        try:
            yield
        except httpx.HTTPError as error:
            raise ServiceError(
                f"No response from {self.url} ({str(error) or type(error).__name__}). Is the "
                "service running? Start it with `streamforest serve`, or give its URL."
            ) from error

    def parse_response[T](self, spec: RequestSpec[T], response: httpx.Response, attempts: int) -> T:
        if response.is_success:
            with suppress(KeyError, TypeError, ValueError):
                return spec.parse(response.content)
        error = self._parse_error(response)
        if spec.method == "DELETE" and attempts > 1 and isinstance(error, NotFoundError):
            return spec.parse(b"")  # An attempt whose response was lost may have deleted it.
        raise error

    def _is_retryable(self, response: httpx.Response) -> bool:
        self._has_responded = True
        return response.status_code in _RETRYABLE_STATUSES

    def _is_timed_out(self, state: tenacity.RetryCallState) -> bool:
        timeout = self._retry_timeout
        if not self._has_responded:
            timeout = min(timeout, FIRST_CONTACT_SECONDS)
        return (state.seconds_since_start or 0) + state.upcoming_sleep > timeout

    def _log_retry(self, state: tenacity.RetryCallState) -> None:
        if state.attempt_number == 2:
            logger.info("Waiting for the service at %s...", self.url)

    def _parse_error(self, response: httpx.Response) -> StreamForestError:
        try:
            body: ErrorResponse = response.json()
            code, detail = str(body["code"]), str(body["detail"])
        except KeyError, TypeError, ValueError:
            return ServiceError(
                f"{self.url} responded with {response.status_code} {response.reason_phrase}."
                " Is that a streamforest service?"
            )
        error_type = _ERROR_TYPES.get(code, ServiceError)
        error = error_type(detail, row=body.get("row"), column=body.get("column"))
        error.code = code
        if isinstance(error, errors.OffsetConflictError):
            error.sources = body.get("sources", [])
        if remedy := body.get("remedy"):  # Its hint is for HTTP, and this caller is in Python.
            action: Any = remedy["action"]  # A later version may add actions.
            error.detail = detail.removesuffix(f" {remedy['hint']}")
            error.remedy = errors.Remedy(action, remedy["name"], tuple(remedy["values"]))
        return error


def _parse_url(url: str) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        parsed = httpx.URL(url if "://" in url else f"http://{url}")
        if parsed.scheme in ("http", "https") and parsed.host and (parsed.port or 0) < 2**16:
            return parsed
    raise InvalidInputError(f"{url!r} is not a URL such as http://127.0.0.1:8000.")


def _compute_delay(state: tenacity.RetryCallState) -> float:
    retry_after = ""
    if state.outcome and not state.outcome.failed:
        retry_after = state.outcome.result().headers.get("Retry-After", "")
    return max(_backoff(state), float(retry_after) if retry_after.isdecimal() else 0)
