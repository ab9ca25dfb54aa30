"""The grid's random tables. No default parameter was tuned on them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import polars as pl
from numpy.random import Generator

TARGET = "class"
EARLY_CLASS = "c0"  # with deferred labels, its labels arrive before the others
INFORMATIVE_FEATURES = 10
VOCABULARY_SIZE = 50_000

type Measurements = Iterator[tuple[str, float]]  # milliseconds, or MB if the name ends in "MB"
# "zeros" and "sparse" have the same cells, but "sparse" is sent without its zeros.
type CellType = Literal["numbers", "strings", "missing", "zeros", "sparse", "text", "nested"]


class GridTables(NamedTuple):
    history: pl.DataFrame  # learned first, and not timed
    batches: list[pl.DataFrame]


@dataclass(frozen=True)
class TableShape:
    n_rows: int
    n_features: int = 20
    n_classes: int = 5
    cell_type: CellType = "numbers"
    is_regression: bool = False
    has_deferred_labels: bool = False
    history_rows: int = 1000
    min_timed_rows: int = 1000

    def generate_tables(self) -> GridTables:
        """Small batches are repeated, so that deferred work is included in the timing."""
        rng = np.random.default_rng(0)
        centers = rng.normal(size=(self.n_classes, min(self.n_features, INFORMATIVE_FEATURES)))
        history = self._generate_table(self.history_rows, centers, rng)
        n_batches = np.clip(self.min_timed_rows // self.n_rows, 1, 100)
        timed_rows = self._generate_table(self.n_rows * n_batches, centers, rng)
        return GridTables(history, list(timed_rows.iter_slices(self.n_rows)))

    def _generate_table(self, n_rows: int, centers: np.ndarray, rng: Generator) -> pl.DataFrame:
        labels = rng.integers(self.n_classes, size=n_rows)
        values = rng.normal(size=(n_rows, self.n_features))
        values[:, :INFORMATIVE_FEATURES] += centers[labels]
        if self.is_regression:  # fractional, so that every interface infers the task
            targets = values[:, :INFORMATIVE_FEATURES] @ centers[0] + rng.normal(size=n_rows)
        else:
            targets = [f"c{label}" for label in labels]
        table = self._convert_cells(values.round(3), labels, rng)
        return table.with_columns(pl.Series(TARGET, targets))

    def _convert_cells(
        self, values: np.ndarray, labels: np.ndarray, rng: Generator
    ) -> pl.DataFrame:
        if self.cell_type == "missing":
            values[rng.random(values.shape) < 0.9] = np.nan
        if self.cell_type in ("zeros", "sparse"):
            values[np.abs(values) < 2.5] = 0
        table = pl.DataFrame(values, [f"x{i}" for i in range(self.n_features)], orient="row")
        if self.cell_type == "strings":  # cardinalities from about 10 to about 7,000
            string_columns = [
                _to_category(name, 10 ** (i % 4)) for i, name in enumerate(table.columns[2:])
            ]
            table = table.with_columns(string_columns)
        if self.cell_type == "text":
            messages = _generate_words(labels, 5, 30, rng).list.join(" ")
            table = table.select("x0", "x1", author=_to_category("x2", 1000), message=messages)
        if self.cell_type == "nested":
            table = table.select(
                user=pl.struct(id=_to_category("x0", 1000), age="x1"),
                event=pl.struct(type=_to_category("x2", 1), position=pl.struct("x3", "x4")),
                tags=_generate_words(labels, 0, 5, rng),
            )
        return table.fill_nan(None)


def _to_category(column: str, values_per_unit: int) -> pl.Expr:
    return pl.format("v{}", (pl.col(column) * values_per_unit).cast(int)).alias(column)


def _generate_words(labels: np.ndarray, minimum: int, maximum: int, rng: Generator) -> pl.Series:
    """Return a list of words per row, from a Zipf distribution that is shifted by the label."""
    lengths = rng.integers(minimum, maximum + 1, len(labels))
    ranks = rng.zipf(1.2, (len(labels), maximum)) % VOCABULARY_SIZE + labels[:, None]
    rows = zip(ranks.tolist(), lengths, strict=True)
    return pl.Series([[f"w{rank}" for rank in row[:n]] for row, n in rows], dtype=pl.List(str))


class ScalingPair(NamedTuple):
    larger: str
    smaller: str
    size_ratio: float


def build_scaled_shapes(base: TableShape) -> tuple[dict[str, TableShape], list[ScalingPair]]:
    """Return each variant of `base` with its number of rows, and with ten times as many."""
    variants = {
        "text": replace(base, cell_type="text"),
        "nested events": replace(base, cell_type="nested"),
        "sparse rows": replace(base, cell_type="sparse", n_features=1000),
        "regression": replace(base, is_regression=True),
        "deferred labels": replace(base, has_deferred_labels=True),
    }
    shapes, pairs = {}, []
    for name, shape in variants.items():
        smaller, larger = f"{name}, {base.n_rows:,}", f"{name}, {10 * base.n_rows:,}"
        shapes |= {smaller: shape, larger: replace(shape, n_rows=10 * base.n_rows)}
        pairs.append(ScalingPair(larger, smaller, 10))
    return shapes, pairs


_SCALED_SHAPES, _SCALED_PAIRS = build_scaled_shapes(TableShape(1000))
SHAPES = {
    "1 row": TableShape(1),
    "100 rows": TableShape(100),
    "10,000 rows": TableShape(10_000),
    "100,000 rows": TableShape(100_000),
    "5 features": TableShape(500, n_features=5),
    "500 features": TableShape(500, n_features=500),
    "5,000 features": TableShape(500, n_features=5000),
    "2 classes": TableShape(2000, n_classes=2),
    "40 classes": TableShape(2000, n_classes=40),
    "300 classes": TableShape(2000, n_classes=300),
    "strings": TableShape(10_000, cell_type="strings"),
    "missing": TableShape(10_000, cell_type="missing"),
    "sparse": TableShape(500, n_features=5000, cell_type="zeros"),
    **_SCALED_SHAPES,
}
SCALING_PAIRS = [
    ScalingPair("100,000 rows", "10,000 rows", 10),
    ScalingPair("5,000 features", "500 features", 10),
    ScalingPair("300 classes", "40 classes", 7.5),
    ScalingPair("200 models", "20 models", 10),
    *_SCALED_PAIRS,
]
