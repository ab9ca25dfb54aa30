"""The training samples of each tree. Bags are never stored: they are redrawn from their seed."""

import numpy as np
from numpy.typing import NDArray

from streamforest.models.cascade import N_FOLDS
from streamforest.models.numerics.jit import kernel
from streamforest.models.numerics.rng import create_generators, random_int

type Bags = NDArray[np.uint8]
"""[tree, row]: the number of times that the row was drawn."""


def create_full_bags(n_trees: int, n_rows: int) -> Bags:
    return np.ones((n_trees, n_rows), np.uint8)


def draw_bootstrap_bags(n_trees: int, n_rows: int, seed: int) -> Bags:
    return _draw_with_replacement(create_generators(seed, n_trees), n_rows)


def draw_fold_bags(n_trees: int, n_rows: int, seed: int) -> Bags:
    """Repeated k-fold: each tree omits one fold, and rows are reshuffled every `N_FOLDS` trees."""
    if n_rows < N_FOLDS:
        return create_full_bags(n_trees, n_rows)
    folds = np.tile((np.arange(n_rows) % N_FOLDS).astype(np.uint8), (-(-n_trees // N_FOLDS), 1, 1))
    folds = np.random.default_rng(seed).permuted(folds, axis=2)
    is_in_bag: NDArray[np.bool_] = folds != np.arange(N_FOLDS, dtype=np.uint8)[:, None]
    return is_in_bag.reshape(-1, n_rows)[:n_trees].view(np.uint8)


@kernel
def _draw_with_replacement(generators: NDArray[np.uint64], n_rows: int) -> Bags:
    bags = np.zeros((len(generators), n_rows), np.uint8)
    for tree in range(len(bags)):
        bag, rng = bags[tree], generators[tree]
        for _ in range(n_rows):
            bag[random_int(rng, n_rows)] += 1
    return bags
