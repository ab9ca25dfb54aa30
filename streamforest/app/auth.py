"""Authentication by API key or, without keys, by loopback address and origin."""

import hashlib
import ipaddress
import logging
import re
import secrets
from collections.abc import Callable
from enum import IntEnum
from functools import lru_cache
from typing import Any

from fastapi import HTTPException, Request
from pydantic import SecretStr
from starlette.types import Scope

from streamforest.settings import Settings, split_list
from streamforest.storage.blob_store import translate_disk_errors

logger = logging.getLogger(__name__)

_LOOPBACK_HOST = re.compile(r"localhost|127(\.\d+){3}|\[::1\]")
_PORT_SUFFIX = re.compile(r":\d+$")
_TEST_CLIENT = ("testclient", "testserver")  # The client address and Host of `TestClient`.


class Permission(IntEnum):
    """Each level includes those below it."""

    PUBLIC = 0
    PREDICT = 1
    FULL = 2


def require_permission[F: Callable[..., Any]](permission: Permission) -> Callable[[F], F]:
    """Declare an endpoint's permission. Without this decorator it requires `Permission.FULL`."""

    def decorate(endpoint: F) -> F:
        vars(endpoint)["required_permission"] = permission
        return endpoint

    return decorate


async def authorize_request(request: Request) -> None:
    """Enforce the endpoint's permission, and store the caller's in `request.state.permission`.

    No route declares a FastAPI body parameter, so this runs before the body is read.
    """
    required = getattr(request.scope.get("endpoint"), "required_permission", Permission.FULL)
    if required is not Permission.PUBLIC:
        granted = request.app.state.authenticator.authenticate(request.scope)
        if granted < required:
            raise HTTPException(403, "This key may only predict. This route requires a full key.")
        request.state.permission = granted


class Authenticator:
    """Determines the caller's permission from the headers and the client address."""

    def __init__(self, settings: Settings) -> None:
        predict_keys = split_list(settings.predict_key.get_secret_value())
        if predict_keys:
            settings = ensure_api_key(settings)
        full_keys = split_list(settings.api_key.get_secret_value())
        # Indexed by hash, so that the lookup time reveals nothing about a key.
        self._permissions = {_hash_key(key.encode()): Permission.PREDICT for key in predict_keys}
        self._permissions |= {_hash_key(key.encode()): Permission.FULL for key in full_keys}
        self._allowed_hosts = split_list(settings.allowed_hosts.lower())
        # The wildcard would give every website full access to a service without keys.
        self._allowed_origins = set(split_list(settings.cors_origin)) - {"*"}

    def authenticate(self, scope: Scope) -> Permission:
        headers = dict(scope["headers"])
        if self._permissions:
            return self._get_key_permission(headers.get(b"authorization", b""))
        host = headers.get(b"host", b"").decode("latin-1").lower()
        self._check_loopback(scope["client"][0] if scope.get("client") else "", host)
        self._check_origin(headers, host)
        return Permission.FULL

    def _get_key_permission(self, authorization: bytes) -> Permission:
        scheme, _, key = authorization.partition(b" ")
        permission = self._permissions.get(_hash_key(key.strip()))
        if permission is None or scheme.lower() != b"bearer":
            raise HTTPException(
                401,
                "Send a valid key as `Authorization: Bearer KEY`. The client and the command line "
                "read it from STREAMFOREST_API_KEY.",
                {"WWW-Authenticate": "Bearer"},
            )
        return permission

    def _check_loopback(self, client_address: str, host: str) -> None:
        if (client_address, host) == _TEST_CLIENT:
            return
        # Under another server or in a parent application, the bind address is unknown.
        if not is_loopback_address(client_address):
            raise HTTPException(
                403,
                "Without an API key, the service accepts only loopback clients, "
                f"got the address {client_address!r}. Set STREAMFOREST_API_KEY.",
            )
        # In DNS rebinding, a page points its own name at this machine, but Host has that name.
        hostname = _PORT_SUFFIX.sub("", host)
        if not (_LOOPBACK_HOST.fullmatch(hostname) or hostname in self._allowed_hosts):
            raise HTTPException(
                403,
                "Without an API key, the Host header must be a loopback name. "
                "Set STREAMFOREST_API_KEY, or add the name to STREAMFOREST_ALLOWED_HOSTS.",
            )

    def _check_origin(self, headers: dict[bytes, bytes], host: str) -> None:
        origin = headers.get(b"origin", b"").decode("latin-1")
        if origin in self._allowed_origins:
            return
        # An image or a link sends no Origin, and GET /predict?_id= is a write.
        is_cross_site = headers.get(b"sec-fetch-site", b"none") not in (b"none", b"same-origin")
        if is_cross_site or (origin and origin.partition("://")[2] != host):
            raise HTTPException(
                403,
                "Without an API key, the service rejects cross-origin requests. "
                "Set STREAMFOREST_API_KEY, or name the origin in STREAMFOREST_CORS_ORIGIN.",
            )


def ensure_api_key(settings: Settings) -> Settings:
    """Return settings with an `api_key`: if none is set, the one in `data_dir`, created once."""
    if split_list(settings.api_key.get_secret_value()):
        return settings
    key_path = settings.data_dir / "key"
    with translate_disk_errors():
        key_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        key_path.touch(mode=0o600)
        if not split_list(key := key_path.read_text().strip()):
            key_path.write_text(key := secrets.token_urlsafe(32))
    logger.info("Requests need a key. It is in %s", key_path)
    return settings.model_copy(update={"api_key": SecretStr(key)})


@lru_cache(maxsize=64)
def is_loopback_address(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False


def _hash_key(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()
