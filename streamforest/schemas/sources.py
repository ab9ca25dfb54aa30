"""The offsets of a model's sources."""

from typing import Annotated, Literal, NotRequired, TypedDict

from pydantic import ConfigDict, Field, with_config

SourceType = Literal["learn", "predict"]
SourceName = Annotated[str, Field(min_length=1, max_length=512)]
SourceFingerprint = Annotated[str, Field(min_length=1, max_length=1024)]
Offset = Annotated[int, Field(ge=0, lt=2**63, strict=True)]


@with_config(ConfigDict(extra="forbid"))
class OffsetRange(TypedDict):
    """The part of a source that one write covers. An unknown source is at offset 0."""

    start: Annotated[Offset, Field(description="Must equal the stored offset.")]
    end: Annotated[Offset, Field(description="Is stored. Below `start`, it needs a `fingerprint`.")]
    fingerprint: NotRequired[Annotated[SourceFingerprint | None, Field(description="Is stored.")]]
    start_fingerprint: NotRequired[
        Annotated[SourceFingerprint | None, Field(description="Must equal the stored one.")]
    ]


class Source(TypedDict):
    name: SourceName
    offset: Offset
    fingerprint: SourceFingerprint | None
    type: Annotated[SourceType, Field(description="A rollback restores only the `learn` sources.")]
    updated_at: Annotated[float | None, Field(description="In Unix time.", allow_inf_nan=False)]


class SourceList(TypedDict):
    sources: list[Source]
