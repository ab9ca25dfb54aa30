"""Filter, embedded and wrapper methods of feature selection."""

from functools import partial

import numpy as np

from streamforest.models.numerics.arrays import Float64Array
from streamforest.models.numerics.parallel import ParallelExecutor
from streamforest.streaming.inspection import forest_importance
from streamforest.streaming.inspection.feature_ranking import score_columns
from streamforest.streaming.inspection.methods import RankingMethod, SelectionMethod
from streamforest.streaming.inspection.ranking_dataset import RankingDataset

MIN_SHADOW_COLUMNS = 30
MAX_CANDIDATES = 30
MAX_WRAPPER_ROWS = 2000
COLUMN_PENALTY = 0.002
N_ITER_NO_CHANGE = 2


def select_columns(
    dataset: RankingDataset, selection: SelectionMethod, method: RankingMethod, keep: int | None
) -> list[int]:
    """Return column indices, best first: `keep` of them, or all useful ones but at least one."""
    if selection == "wrapper":
        return _run_forward_selection(dataset.sample_rows(MAX_WRAPPER_ROWS), keep)
    method = "splits" if selection == "embedded" else method
    if keep:
        return _argsort_descending(score_columns(dataset, method))[:keep]
    all_scores = score_columns(_add_shadow_columns(dataset), method)
    scores, shadow_scores = np.split(all_scores, [dataset.n_columns])
    return _argsort_descending(scores)[: max(1, int(np.sum(scores > shadow_scores.max())))]


def _argsort_descending(scores: Float64Array) -> list[int]:
    return list(np.argsort(-scores, kind="stable").tolist())


def _add_shadow_columns(dataset: RankingDataset) -> RankingDataset:
    """Append permuted copies of the columns, which show how high a useless column can score."""
    rng, n_columns = np.random.default_rng(1), dataset.n_columns
    n_copies = -(-MIN_SHADOW_COLUMNS // n_columns)
    return RankingDataset(
        np.hstack([dataset.rows, *(rng.permutation(dataset.rows) for _ in range(n_copies))]),
        dataset.labels,
        np.tile(dataset.categorical, 1 + n_copies),
        np.concatenate([dataset.column_indices + copy * n_columns for copy in range(1 + n_copies)]),
    )


def _run_forward_selection(dataset: RankingDataset, keep: int | None) -> list[int]:
    """Greedily maximize the out-of-bag score. Impurity importance preselects the candidates."""
    remaining = _argsort_descending(forest_importance.compute_impurity_importance(dataset))
    selected, best_score, best_size = list[int](), -np.inf, 0
    while remaining and len(selected) < (keep or best_size + N_ITER_NO_CHANGE):
        subsets = [dataset.take_columns([*selected, index]) for index in remaining[:MAX_CANDIDATES]]
        tasks = [partial(forest_importance.compute_oob_score, subset) for subset in subsets]
        scores = ParallelExecutor().run_tasks(tasks, len(tasks) * len(dataset.labels))
        selected.append(remaining.pop(int(np.argmax(scores))))
        if (score := max(scores) - COLUMN_PENALTY * len(selected)) > best_score:
            best_score, best_size = score, len(selected)
    return selected[: keep or best_size]
