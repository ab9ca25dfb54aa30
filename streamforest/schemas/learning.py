"""The results of learning, and the label policy."""

from typing import Annotated, TypedDict

from pydantic import Field

from streamforest.schemas.common import InputWarning, Label, RegressionScores, RowId


class LabelPolicy(TypedDict):
    """A row that has no label `timeout_seconds` after its prediction gets `default_label`."""

    default_label: Label
    timeout_seconds: float


class LearnResponse(RegressionScores):
    learned: int
    rows_seen: int
    accuracy: Annotated[float | None, Field(description="On these rows, before learning them.")]
    new_columns: list[str]
    new_classes: Annotated[list[Label], Field(description="First seen in this request.")]
    unknown_ids: Annotated[
        list[RowId], Field(description="Never predicted, or no longer remembered. For `/labels`.")
    ]
    warnings: list[InputWarning]


class LabelsResponse(LearnResponse):
    """An id is in at most one of the lists of ids."""

    deferred: Annotated[
        int, Field(description="Labels that are stored, and are learned in order of prediction.")
    ]
    expired_ids: Annotated[list[RowId], Field(description="Their rows expired without a label.")]
    already_learned_ids: Annotated[list[RowId], Field(description="They already have a label.")]
