"""Request bodies and query parameters."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any

from pydantic import (
    AliasChoices,
    BaseModel,
    Field,
    FiniteFloat,
    PositiveInt,
    StrictBool,
    StringConstraints,
    ValidationError,
    model_validator,
)

from streamforest.data import COLUMN_TYPES, TextOptions
from streamforest.data.column_names import format_names
from streamforest.data.limits import MAX_CLASSES
from streamforest.errors import InvalidInputError
from streamforest.models import KINDS
from streamforest.schemas import LabelPolicy, OffsetRange, SourceName, SourceType, Task
from streamforest.storage.commands import AdvanceSourcesCommand, CreateCommand, UpdateCommand
from streamforest.storage.source_offsets import MAX_SOURCES
from streamforest.streaming.comparison import DEFAULT_COMPARISON_ROWS, MAX_COMPARISON_ROWS
from streamforest.streaming.inspection.methods import (
    DEFAULT_RANKING_ROWS,
    MAX_RANKING_ROWS,
    RankingMethod,
    RankingOrder,
)

DEFAULT_EXPLAIN_COUNT = 5
MAX_CURVE_ROWS = 100_000

RowIds = Annotated[
    list[
        Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=256)]
        | Annotated[int, Field(ge=-(2**63), lt=2**64)]
    ],
    Field(fail_fast=True),
]
ColumnTypes = Annotated[
    dict[str, Annotated[str, Field(json_schema_extra={"enum": list(COLUMN_TYPES)})]],
    Field(description="Column types that override type inference."),
]
ExplainCount = Annotated[
    Annotated[int, Field(ge=0, le=100)] | bool,
    Field(description=f"The number of similar training rows; true is {DEFAULT_EXPLAIN_COUNT}."),
]
Level = Annotated[
    float, Field(gt=0, lt=1, description="The coverage of regression intervals. By default 0.9.")
]
ClassValues = Annotated[dict[Annotated[str, Field(max_length=256)], float], Field(max_length=1000)]
LabelValue = str | bool | int | FiniteFloat
ClassSet = Annotated[
    list[LabelValue],
    Field(max_length=MAX_CLASSES, description="The only valid labels; [] accepts any label."),
]
Offsets = Annotated[dict[SourceName, OffsetRange], Field(max_length=MAX_SOURCES)]


def validate_request[T: BaseModel](request_type: type[T], content: object) -> T:
    try:
        return request_type.model_validate(content)
    except ValidationError as error:
        raise convert_validation_error(error.errors()[0]) from None


def convert_validation_error(issue: Mapping[str, Any]) -> InvalidInputError:
    """Convert one of pydantic's errors. An index in its location becomes the error's `row`."""
    if isinstance(cause := issue.get("ctx", {}).get("error"), InvalidInputError):
        return cause
    row = next((part for part in issue["loc"] if isinstance(part, int)), None)
    location = ".".join(map(str, issue["loc"][:2])) or "the body"
    return InvalidInputError(f"{issue['msg']}, at {location}.", row=row)


def check_query_names(names: Iterable[str], expected: Sequence[str]) -> None:
    """If a misspelled `weights=w` were ignored, `w` would be learned as a feature."""
    if unknown := [name for name in names if name not in expected]:
        advice = f"Expected one of {format_names(expected)}" if expected else "This route has none"
        raise InvalidInputError(f"Unknown query parameter {format_names(unknown[:1])}. {advice}.")


class StrictModel(BaseModel, extra="forbid"):
    pass


class RowsRequest(StrictModel):
    # The encoder validates the cells, one column at a time.
    rows: list[Any] = Field(
        min_length=1,
        validation_alias=AliasChoices("rows", "data"),
        description="Objects, or arrays named by `columns`. It may also be called `data`.",
    )
    columns: list[str] | None = Field(default=None, fail_fast=True)
    index: Any = Field(default=None, description="Ignored. pandas writes it beside `data`.")


class LearnRequest(RowsRequest):
    labels: list[Any]
    weights: list[Any] | None = None


class PredictRequest(RowsRequest):
    ids: RowIds | None = Field(default=None, description="Store the rows for `/labels`.")
    explain: ExplainCount = False
    level: Level | None = None


class LabelsRequest(StrictModel):
    ids: RowIds
    labels: list[Any]


class LabelPolicyRequest(StrictModel):
    """A row that has no label `timeout_seconds` after its prediction gets `default_label`."""

    default_label: LabelValue
    timeout_seconds: FiniteFloat = Field(gt=0, strict=True)

    def to_policy(self) -> LabelPolicy:
        return LabelPolicy(default_label=self.default_label, timeout_seconds=self.timeout_seconds)


class CreateModelRequest(StrictModel):
    kind: str = Field(default="auto", json_schema_extra={"enum": list(KINDS)})
    params: dict[str, Any] = Field(
        default={},
        json_schema_extra={"anyOf": [kind.model_json_schema() for kind in KINDS.values()]},
    )
    columns: ColumnTypes = {}
    seed: int | None = Field(default=None, ge=0, lt=2**63, description="Random by default.")
    classes: ClassSet | None = None
    label_policy: LabelPolicyRequest | None = None
    shadow_of: str | None = Field(default=None, description="Make it this model's challenger.")
    task: Task | None = Field(default=None, description="By default, the labels choose it.")

    def to_command(self) -> CreateCommand:
        policy = self.label_policy.to_policy() if self.label_policy else None
        return CreateCommand(
            self.kind,
            self.params,
            self.columns,
            self.seed,
            self.classes,
            policy,
            self.shadow_of,
            self.task,
        )


class UpdateModelRequest(StrictModel):
    columns: ColumnTypes | None = None
    thresholds: ClassValues | None = Field(default=None, description="Replaces all; {} clears.")
    costs: ClassValues | None = Field(default=None, description="Replaces all; {} clears.")
    paused: StrictBool | None = None
    classes: ClassSet | None = None
    label_policy: LabelPolicyRequest | None = Field(default=None, description="null removes it.")
    task: Task | None = Field(default=None, description="Only an inferred task can change.")

    def to_command(self) -> UpdateCommand:
        command = UpdateCommand(
            self.columns, self.thresholds, self.costs, self.paused, self.classes, task=self.task
        )
        if "label_policy" not in self.model_fields_set:
            return command
        policy = self.label_policy
        return command._replace(label_policy=policy.to_policy() if policy else False)


class PlacementRequest(StrictModel):
    replicas: int = Field(default=0, ge=0, le=64, description="The number of read replicas.")
    spread_members: StrictBool = Field(
        default=False, description="Run each ensemble member in its own actor."
    )


class AdvanceSourcesRequest(StrictModel):
    offsets: Offsets
    type: SourceType = Field(default="learn", description="`predict` for predictions with ids.")

    def to_command(self) -> AdvanceSourcesCommand:
        return AdvanceSourcesCommand(self.offsets, self.type)


class QueryModel(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _reject_unknown(cls, query: dict[str, str]) -> dict[str, str]:
        if query:
            check_query_names(query, list(cls.model_fields))
        return query


class FileQuery(QueryModel):
    """Overrides for text files whose format is ambiguous."""

    charset: str = Field(default="utf-8", description="The encoding of a text file.")
    separator: str | None = Field(default=None, description="The CSV delimiter.")
    decimal: str | None = Field(default=None, description="The decimal mark of a CSV file.")
    header: bool | None = Field(default=None, description="Whether a CSV file has a header row.")

    def to_text_options(self) -> TextOptions:
        return TextOptions(self.charset, self.separator, self.decimal, self.header)


class WriteQuery(FileQuery):
    offsets: str | None = Field(
        default=None,
        description='The sources that the rows cover, as {"SOURCE": {"start": 0, "end": 500}}.',
    )


class LearnQuery(WriteQuery):
    target: str | None = Field(default=None, description="A file's label column, as `bought`.")
    weight: str | None = Field(default=None, description="A file's sample weight column.")
    block: PositiveInt | None = Field(default=None, description="Rows per test-then-train step.")
    keep_order: bool = Field(default=False, description="Do not shuffle rows sorted by class.")


class LabelsQuery(WriteQuery):
    id: str | None = Field(default=None, description="A file's id column.")
    target: str | None = Field(default=None, description="A file's label column.")


class PredictQuery(WriteQuery):
    id: str | None = Field(default=None, description="A file's id column.")
    explain: str | None = Field(default=None, description="The number of similar training rows.")
    level: Level | None = None


class ExplanationQuery(QueryModel):
    id: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=256)] = (
        Field(description="The id of a row that waits for its label.")
    )
    explain: int = Field(
        default=DEFAULT_EXPLAIN_COUNT, ge=1, le=100, description="The number of similar rows."
    )


class SourceQuery(QueryModel):
    source: SourceName = Field(description="The name of the source.")


class ImportQuery(QueryModel):
    replace: bool = Field(default=False, description="Overwrite a model that holds rows.")


class CurvesQuery(QueryModel):
    label: list[str] | None = Field(default=None, description="Only this class. Repeatable.")
    rows: int | None = Field(
        default=None, ge=1, le=MAX_CURVE_ROWS, description="The number of recent rows to use."
    )


class ComparisonQuery(QueryModel):
    rows: int = Field(
        default=DEFAULT_COMPARISON_ROWS,
        ge=1,
        le=MAX_COMPARISON_ROWS,
        description="The maximum number of recent rows to use.",
    )


class RankingQuery(QueryModel):
    method: RankingMethod = Field(default="mutual_information", description="The scoring method.")
    rows: int = Field(
        default=DEFAULT_RANKING_ROWS,
        ge=1,
        le=MAX_RANKING_ROWS,
        description="The maximum number of recent rows to use.",
    )
    order: RankingOrder = Field(default="score", description="`shift` sorts by drift.")
    limit: int | None = Field(default=None, ge=1, description="The maximum number of columns.")
