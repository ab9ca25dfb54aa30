"""Types that several resources share."""

from typing import Annotated, Any, Literal, TypedDict

from pydantic import Field

# Plain assignments, because `type` aliases would become OpenAPI components.
Label = str | int | float | bool
RowId = str | int
JsonObject = dict[str, Any]
Task = Literal["classification", "regression"]


class InputWarning(TypedDict):
    """Something in a request that was accepted, but is probably not what the caller meant."""

    code: str
    column: str | None
    count: Annotated[int, Field(description="The number of affected values or rows.")]
    detail: Annotated[str, Field(description="Names the column, the count and an example.")]


class RegressionScores(TypedDict, total=False):
    """Only in regression. Null if no row was scored."""

    mae: float | None
    rmse: float | None
    interval_coverage: Annotated[float | None, Field(description="Of the 90% intervals.")]
