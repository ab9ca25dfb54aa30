"""The body of an error response."""

from typing import Annotated, NotRequired, TypedDict

from pydantic import Field

from streamforest.schemas.sources import Source


class ErrorRemedy(TypedDict):
    """What the caller can do about an error."""

    action: str
    name: Annotated[str, Field(description="The column, option or model, if there is one.")]
    values: Annotated[list[str], Field(description="Alternative types or option values.")]
    hint: Annotated[str, Field(description="The remedy in HTTP terms. `detail` ends with it.")]


class ErrorResponse(TypedDict):
    code: str
    detail: str
    row: NotRequired[Annotated[int, Field(description="Counted from 0.")]]
    column: NotRequired[str]
    remedy: NotRequired[ErrorRemedy]
    sources: NotRequired[Annotated[list[Source], Field(description="For `offset_conflict`.")]]
    error: NotRequired[Annotated[str, Field(description="Under /v2, a copy of `detail`.")]]
