"""JIT warm-up, so that no request waits for a kernel to compile."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from streamforest.models.auto import DEFAULT_COMPOSITIONS
from streamforest.models.base import FeatureStatistics, MiniBatch, Samples
from streamforest.models.batches import EncodedBatch, EncodedRows
from streamforest.models.gcforest.discriminant_analysis import MAX_COMPONENTS
from streamforest.models.model import Model
from streamforest.models.numerics.arrays import LANES
from streamforest.models.numerics.compile_pool import Step, run_steps
from streamforest.models.numerics.parallel import ParallelExecutor
from streamforest.models.params import Params
from streamforest.models.params_parser import parse_params
from streamforest.models.preprocessing.tokenizer import tokenize_columns
from streamforest.models.registry import KINDS
from streamforest.models.task import Task, create_labels
from streamforest.models.window_size import INTERVAL_ROWS

# For the kinds whose default parameters are slow or do not reach every kernel.
WARM_UP_PARAMS: dict[str, list[dict[str, Any]]] = {
    "random_forest": [{"n_estimators": 1}, {"n_estimators": 1, "tree_type": "x_of_n"}],
    "gcforest": [{"n_estimators": 3, "shape": [MAX_COMPONENTS + 1], "grains": [0.5]}],
}


class Workload(NamedTuple):
    """What a model must handle, besides learning and predicting blocks of numbers."""

    categories: bool = True
    tokens: bool = True
    queries: bool = True  # Explanations, feature rankings and provisional samples.


FULL_WORKLOAD = Workload()


def warm_up(kinds: Iterable[str] = KINDS, tasks: Iterable[Task] = ("classification",)) -> None:
    """Compile the kernels of `kinds`, or load them from the cache, by training on a few rows."""
    run_steps(list_warm_up_steps(kinds, tasks, FULL_WORKLOAD))


def list_warm_up_steps(
    kinds: Iterable[str], tasks: Iterable[Task], workload: Workload
) -> list[Step]:
    """The components come first. They share few kernels, so they compile in parallel."""
    components, models = [], []
    for kind, task in product(kinds, tasks):
        if task not in KINDS[kind].TASKS:
            continue
        components.append(Step(_run_preprocessing, (task, workload)))
        for values in WARM_UP_PARAMS.get(kind, [{}]):
            params = parse_params(kind, values)
            components += [
                Step(_run_learner, (p, task)) for p in _iter_learners(kind, params, task)
            ]
            models.append(Step(_run_model, (kind, params, task, workload.queries)))
        if workload.tokens:
            components.append(Step(_run_token_model, (task,)))
    return components + models


def _iter_learners(kind: str, params: Params, task: Task) -> Iterator[Params]:
    """Yield one of each type of learner in the model that runs on plain dense features."""
    members = {member.type: member.params for member in DEFAULT_COMPOSITIONS[task].members}
    # Trees take the longest to compile.
    learners = sorted(members.values(), key=lambda p: not p.n_trees) if kind == "auto" else [params]
    return (p for p in learners if not (p.n_members or p.grid_size or p.uses_hashed_features))


def _run_learner(params: Params, task: Task) -> None:
    """Train without a `Model`, which would first wait for the preprocessing kernels."""
    learner = params.with_task(task).build_learner(params.budget, 0, ParallelExecutor(1))
    n_rows, n_classes = 20, 1 if task == "regression" else 3
    labels, features = create_labels(task, n_rows), np.eye(n_rows, LANES, dtype=np.float32)
    labels[:] = np.arange(n_rows) % 3
    samples = Samples(features, labels, np.ones(n_rows, np.float32))
    statistics = FeatureStatistics(*np.full((3, LANES), 1 / LANES, np.float32))
    batch = MiniBatch(samples, n_classes, LANES, statistics, n_rows, 1.0, max_lookback=n_rows)
    for _ in range(4):
        learner.learn(batch, None)
        learner.predict(batch.features)


def _run_preprocessing(task: Task, workload: Workload) -> None:
    """Run the kernels that need many categories, a full window or several evaluation intervals."""
    model = Model("linear", n_jobs=1, task=task)
    batch = _make_batch(4 * INTERVAL_ROWS, 2, workload.categories)
    for block in (batch[:20], batch[20:40], batch[40:]):
        model.learn(block)
    if workload.queries:
        model.transformer.categorical_encoder.has_unseen_category(batch.rows.dense[0])


def _run_token_model(task: Task) -> None:
    batch = _make_batch(20, 2, has_categorical=False)
    rows = EncodedRows(batch.rows.dense, tokenize_columns({0: ["a"] * 20}))
    model = Model("linear", n_jobs=1, task=task)
    for _ in range(2):
        model.learn(replace(batch, rows=rows))


def _run_model(kind: str, params: Params, task: Task, has_queries: bool) -> None:
    model = Model(kind, params, n_jobs=1, task=task)
    batch = _make_batch(24, params.grid_size or 2, has_categorical=False)
    for block in batch.iter_blocks(12):
        model.learn(block)
        model.predict(block.rows)
    model.describe()
    if has_queries:
        search = model.build_proximity_search(*model.sample_buffer.get_window_rows())
        row = batch.rows[-1:]
        search.find_similar(row.dense, 1)
        output = model.predict(row, with_votes=True)
        label = float(batch.labels[-1]) if task == "regression" else int(batch.labels[-1])
        if model.provisional_capacity and model.add_provisional_sample(0, row, output, label, 1.0):
            model.predict(row)
            model.rollback_provisional(1)


def _make_batch(n_rows: int, n_features: int, has_categorical: bool) -> EncodedBatch:
    indices = np.arange(n_rows)
    rows = np.column_stack([indices] * (n_features - 1) + [indices % 20]).astype(np.float64)
    categorical = np.array([False] * (n_features - 1) + [has_categorical])
    labels = (indices % 20 // 7).astype(np.int32)
    return EncodedBatch(EncodedRows(rows), labels, np.ones(n_rows), categorical)
