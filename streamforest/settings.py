"""The service's settings. Each has an environment variable, such as STREAMFOREST_PORT."""

import re
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, SecretStr, field_validator, model_validator
from pydantic_core import PydanticUseDefault
from pydantic_settings import BaseSettings, SettingsConfigDict

MB = 1_000_000
LOCAL_RAY = "local"
POSTGRESQL_SCHEMES = ("postgresql://", "postgres://", "postgresql+psycopg://")

LogFormat = Literal["text", "json"]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="STREAMFOREST_", env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65535)
    root_path: str = ""  # The path prefix that a reverse proxy strips.
    data_dir: Path = Path("streamforest-data")
    n_jobs: PositiveInt | None = None
    auto_create: bool = True
    snapshot_seconds: PositiveFloat = 10
    log_format: LogFormat = "text"

    ray: str | None = None  # A cluster's address, or "local" to start one.
    database: SecretStr | None = None
    snapshots: str | None = None
    max_replica_lag_seconds: PositiveFloat = 5
    max_models_per_actor: PositiveInt = 250

    # Comma-separated lists.
    api_key: SecretStr = SecretStr("")
    predict_key: SecretStr = SecretStr("")
    allowed_hosts: str = ""
    cors_origin: str = ""

    max_body_mb: PositiveFloat = 128
    max_rows: PositiveInt = 1_000_000
    max_queued_requests: PositiveInt = 1000
    max_queued_mb: PositiveFloat = 128
    max_models: PositiveInt = 1000
    max_model_mb: PositiveFloat = 1000
    max_memory_mb: PositiveFloat = 4000

    max_pending_ids: PositiveInt = 1_000_000
    max_pending_mb: PositiveFloat = 1000
    max_pending_seconds: PositiveFloat = 30 * 86_400

    max_idempotency_seconds: PositiveFloat = 86_400

    @field_validator("port", mode="before")
    @classmethod
    def _ignore_service_link(cls, port: object) -> object:
        """Kubernetes sets STREAMFOREST_PORT=tcp://ADDRESS:PORT for a Service of that name.

        That is the Service's port, which need not be the container's.
        """
        if isinstance(port, str) and port.startswith(("tcp://", "udp://", "sctp://")):
            raise PydanticUseDefault
        return port

    @field_validator("root_path")
    @classmethod
    def _normalize_root_path(cls, root_path: str) -> str:
        if not re.fullmatch(r"(/[^/?#\s]+)*/?", root_path):
            raise ValueError(f"expected a path such as /ml, got {root_path!r}")
        return root_path.rstrip("/")

    @field_validator("cors_origin")
    @classmethod
    def _normalize_origins(cls, cors_origin: str) -> str:
        origins = [origin.lower().removesuffix("/") for origin in split_list(cors_origin)]
        for origin in origins:
            if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[^/*]+", origin):
                raise ValueError(f"expected an origin such as https://example.com, got {origin!r}")
        return ",".join(origins)

    @model_validator(mode="after")
    def _check_cluster(self) -> Self:
        if self.database and not self.database.get_secret_value().startswith(POSTGRESQL_SCHEMES):
            raise ValueError("--database takes a URL such as postgresql://user@host/name")
        if self.snapshots and "://" in self.snapshots and not self.snapshots.startswith("s3://"):
            raise ValueError("--snapshots takes a directory, or a URL such as s3://bucket/prefix")
        if self.database and not self.ray:
            raise ValueError("--database needs --ray, because a single process uses SQLite")
        if self.snapshots and not self.database:
            raise ValueError("--snapshots needs --database")
        if self.ray not in (None, LOCAL_RAY) and not self.snapshots:
            raise ValueError("--ray ADDRESS needs a --database and --snapshots that nodes share")
        return self


def split_list(value: str) -> list[str]:
    """Split a comma-separated setting."""
    return value.replace(",", " ").split()
