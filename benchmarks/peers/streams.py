"""Locates the streams, and reads them with the column types that the peers are given."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl
from numpy.typing import NDArray

from benchmarks.peers.synthetic import SYNTHETIC
from streamforest.data.sources import BUNDLED_DATASETS
from streamforest.errors import InvalidInputError
from streamforest.schemas import Task

BUSINESS_METRICS = {
    "sms_spam": "accuracy",
    "airline_tweets": "accuracy",
    "nber_papers": "accuracy",
    "movielens_like": "log_loss",
    "hotel_cancel": "log_loss",
    "bank_marketing": "log_loss",
    "flights_late": "log_loss",
    "credit_gmsc": "log_loss",
}
STREAM_GROUPS = {
    "small": ["electricity", "weather", "insects", "outdoor", "spam", "electricity:1"],
    "synthetic": list(SYNTHETIC),
    "business": list(BUSINESS_METRICS),
    "regression": ["bike_sharing", "house_sales", "beijing_pm25", "hotel_rate", "flights_delay"],
}


@dataclass(frozen=True)
class ColumnRoles:
    """What the dtypes do not show. Only the peers get it."""

    text: tuple[str, ...] = ()
    ids: tuple[str, ...] = ()
    cyclic: tuple[str, ...] = ()  # numbers for trees, and categories for linear models


COLUMN_ROLES = {
    "sms_spam": ColumnRoles(text=("message",)),
    "airline_tweets": ColumnRoles(text=("text",)),
    "nber_papers": ColumnRoles(text=("title",)),
    "movielens_like": ColumnRoles(text=("genres",), ids=("movieId", "userId")),
    "flights_late": ColumnRoles(ids=("flight",)),
    "bike_sharing": ColumnRoles(cyclic=("hr",)),
    "flights_delay": ColumnRoles(ids=("flight",)),
}


@dataclass(frozen=True)
class Stream:
    features: Any  # a Polars frame; the speed benchmark also uses pandas frames and SciPy matrices
    targets: NDArray[Any]  # class indices, or floats for regression
    roles: ColumnRoles = ColumnRoles()

    @property
    def task(self) -> Task:
        return "regression" if self.targets.dtype.kind == "f" else "classification"

    @property
    def n_outputs(self) -> int:
        """The width of a prediction: one value, or one vote per class."""
        return 1 if self.task == "regression" else max(int(self.targets.max()) + 1, 2)

    def head(self, n_rows: int) -> Stream:
        return replace(self, features=self.features[:n_rows], targets=self.targets[:n_rows])


def parse_stream_spec(spec: str) -> tuple[str, int]:
    name, _, block = spec.partition(":")
    return name, int(block or (500 if name == "covertype" else 100))


def locate_stream(name: str, data_dir: Path | None, temporary_dir: Path) -> Path:
    """Return a Parquet file whose last column is the target."""
    if name in BUNDLED_DATASETS:
        return BUNDLED_DATASETS[name]
    if name in SYNTHETIC:
        path = temporary_dir / f"{name}.parquet"
        SYNTHETIC[name]().write_parquet(path)
        return path
    if data_dir and (paths := sorted(data_dir.rglob(f"{name}.parquet"))):
        return paths[0]
    raise InvalidInputError(f"--data must be a directory that contains {name}.parquet.")


def read_task(path: Path) -> Task:
    """A floating-point target means regression."""
    *_, target_dtype = pl.read_parquet_schema(path).values()
    return "regression" if target_dtype.is_float() else "classification"


def get_column_roles(path: Path) -> ColumnRoles:
    return COLUMN_ROLES.get(path.stem, ColumnRoles())


def read_stream(path: Path, limit: int | None) -> Stream:
    """Classes are indexed in order of appearance."""
    table = pl.read_parquet(path, n_rows=limit)
    targets = table.drop_in_place(table.columns[-1])
    if read_task(path) == "classification":
        targets = index_values(targets)
    return Stream(table, targets.to_numpy(), get_column_roles(path))


def index_values(column: pl.Series) -> pl.Series:
    """Number the distinct values in order of appearance. Nulls stay null."""
    strings = column.cast(pl.String)
    values = pl.Enum(strings.drop_nulls().unique(maintain_order=True))
    return strings.cast(values).to_physical().cast(pl.Int32)
