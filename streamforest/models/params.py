"""Base classes and field types for the parameters of every model kind."""

from abc import abstractmethod
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, model_validator

from streamforest.models.base import Learner
from streamforest.models.numerics.parallel import ParallelExecutor
from streamforest.models.task import Task

MIN_TREE_BYTES = 4000
TREE_HEADER_BYTES = 160  # An upper bound on a tree's counters and random generator.

WindowSize = Annotated[int | None, Field(ge=16, le=10**9)]
MaxFeatures = Annotated[
    float,
    Field(ge=0, le=1),
    Field(description="A split tries n_features ** max_features features; 0.5 is the square root."),
]


class Params(BaseModel):
    """A model kind's parameters, declared once for Python, HTTP and the docs."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    TASKS: ClassVar[tuple[Task, ...]] = ("classification",)
    RELEVANCE_TREES: ClassVar[int] = 48  # The tree count of the initial importance estimate.

    memory_mb: float = Field(
        default=256,
        ge=1,
        le=2**20,
        description="The memory budget, in MB. The model evicts old rows to stay within it.",
    )

    _task: Task = PrivateAttr(default="classification")

    @property
    def task(self) -> Task:
        """The task of the learners that it builds. It belongs to the model, and is stored there."""
        return self._task

    def with_task(self, task: Task) -> Self:
        """`task` must be one of `TASKS`."""
        params = self.model_copy()
        params._task = task
        return params

    @property
    def budget(self) -> int:
        return int(self.memory_mb * 1e6)

    @property
    @abstractmethod
    def n_trees(self) -> int:
        """The maximum number of trees in the model."""

    @property
    def n_members(self) -> int:
        """The number of ensemble members, including nested ones."""
        return 0

    @property
    def scales_by_range(self) -> bool:
        """Whether features are scaled by their range, with no correction for outliers or skew."""
        return False

    @property
    def uses_hashed_features(self) -> bool:
        """Whether the learner needs `Features.hashed`."""
        return False

    @property
    def grid_size(self) -> int:
        """The number of features that form a sequence or an image, and so have a common scale."""
        return 0

    @property
    def n_class_vectors(self) -> int:
        """The approximate number of temporary class vectors for each row that is processed."""
        return 2

    @abstractmethod
    def get_min_bytes(self, width: int, n_classes: int, block_size: int, /) -> int:
        """The most memory that a learner with a budget of 0 holds. `width` is padded."""

    @abstractmethod
    def build_learner(self, budget: int, seed: int, executor: ParallelExecutor, /) -> Learner: ...


class PresetParams(Params):
    """The parameters of an algorithm whose paper specifies its own values."""

    PAPER: ClassVar[dict[str, Any]]

    preset: Literal["default", "paper"] = Field(
        default="default",
        description="`paper` uses the paper's value for every parameter that is not set.",
    )

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("preset") == "paper":
            return cls.PAPER | values
        return values
