"""A blob store in an S3-compatible service, configured by the standard AWS_* variables."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cached_property

from obstore.exceptions import BaseError
from obstore.store import S3Store

from streamforest.errors import UnavailableError
from streamforest.storage.blob_store import BlobMetadata, BlobStore
from streamforest.storage.model_file import encode_state
from streamforest.utils.serialization import State

log = logging.getLogger(__name__)


class S3BlobStore(BlobStore):
    def __init__(self, url: str) -> None:
        self._url = url.rstrip("/")

    def __str__(self) -> str:
        return self._url

    def get_child(self, name: str) -> S3BlobStore:
        return S3BlobStore(f"{self._url}/{name}")

    def list_blobs(self) -> dict[str, BlobMetadata]:
        with _translate_errors():
            blobs = self._store.list_with_delimiter()["objects"]
        return {blob["path"]: BlobMetadata(blob["size"], blob["last_modified"]) for blob in blobs}

    def read(self, name: str) -> bytes:
        with _translate_errors():
            return bytes(self._store.get(name).bytes())

    def save(self, name: str, state: State) -> None:
        with _translate_errors():
            self._store.put(name, encode_state(state))

    def delete(self, name: str) -> None:
        with _translate_errors():
            self._store.delete(name)

    def clear(self) -> None:
        for name in self.list_blobs():
            self.delete(name)

    @cached_property
    def _store(self) -> S3Store:
        return S3Store.from_url(
            self._url,
            client_options={
                "timeout": timedelta(minutes=10),  # A snapshot may be a gigabyte.
                "allow_http": True,  # Used only if AWS_ENDPOINT_URL asks for it.
            },
            retry_config={"max_retries": 3},
        )


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except BaseError as error:
        log.warning("The object store failed: %s", str(error).partition("\n")[0])
        raise UnavailableError("The snapshot store is unavailable.") from None
