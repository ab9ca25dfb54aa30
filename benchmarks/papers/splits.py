"""The batch datasets, with the train/test splits of their papers."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from streamforest.errors import InvalidInputError

TRAINING_ROWS = {
    "adult": 32_561,
    "dna": 2000,
    "letter": 16_000,
    "mnist15k": 10_000,
    "olivetti": 200,
    "satimage": 4435,
    "usps": 7291,
    "yeast": 1038,
}


class LabeledFrame(NamedTuple):
    features: pl.DataFrame
    labels: pl.Series

    def take(self, rows: Any) -> LabeledFrame:
        return LabeledFrame(self.features[rows], self.labels[rows])


class TrainTestSplit(NamedTuple):
    train: LabeledFrame
    test: LabeledFrame

    def score_estimator(self, estimator: Any) -> float:
        """A trained estimator's accuracy on the test rows, in percent."""
        return 100 * float(estimator.score(*self.test))


def load_split(
    name: str, data_dir: Path, seed: int = 0, n_train: int | None = None
) -> TrainTestSplit:
    """A file's training rows come first. Only yeast and olivetti are shuffled, with `seed`."""
    if name not in TRAINING_ROWS:
        raise InvalidInputError(f"Unknown dataset {name!r}. Use {', '.join(TRAINING_ROWS)}.")
    if not (paths := sorted(data_dir.rglob(f"{name}.parquet"))):
        raise InvalidInputError(f"--data {data_dir} does not contain {name}.parquet.")
    table = pl.read_parquet(paths[0])
    label = table.columns[-1]
    if name in ("yeast", "olivetti"):
        table = table[np.random.default_rng(seed).permutation(len(table))]
    if name == "olivetti":  # five images per person for training, five for testing
        table = table.sort(pl.int_range(pl.len()).over(label), maintain_order=True)
    dataset = LabeledFrame(table.drop(label), table[label])
    boundary = n_train or TRAINING_ROWS[name]
    return TrainTestSplit(dataset.take(slice(boundary)), dataset.take(slice(boundary, None)))
