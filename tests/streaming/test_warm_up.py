"""Coverage of `warm_up`. The test runs in a new process, in which no kernel is loaded yet."""

import gc
import json
import subprocess
import sys
from functools import partial
from typing import get_args

import numpy as np
import polars as pl
import pytest

from streamforest.data import Table
from streamforest.estimators.river import RiverClassifier, RiverRegressor
from streamforest.models import KINDS
from streamforest.models.numerics.jit import Kernel
from streamforest.models.warmup import Workload
from streamforest.streaming.inspection.methods import RankingMethod
from streamforest.streaming.stream import StreamingModel, warm_up

SINGLE_ROW_KINDS = ["auto", "pdsrf", "mdf", "linear", "stacking"]
NON_DEFAULT_CONFIGS = [
    ("random_forest", {"tree_type": "x_of_n", "n_estimators": 2}),
    ("random_forest", {"tree_type": "subspace", "n_estimators": 2}),
    ("gcforest", {"shape": [2, 2], "answer": "stack_all", "n_estimators": 3}),
    ("pdsrf", {"preset": "paper", "n_estimators": 2}),
    ("mdf", {"preset": "paper", "n_estimators": 2}),
    ("stacking", {"members": ["bagging", "mondrian"]}),
]


def find_loaded_kernels():
    kernels = (value for value in gc.get_objects() if type(value) is Kernel)
    return {(kernel.py_func, signature) for kernel in kernels for signature in kernel.signatures}


def make_data(n_rows, task, has_text, center=0.0):
    rng = np.random.default_rng(n_rows)
    classes = rng.integers(3, size=n_rows)
    table = Table(rng.normal(size=(n_rows, 4)) + 3 * classes[:, None] + center, list("abcd"))
    if has_text:
        texts = [f"the order number {index} has class {c}" for index, c in enumerate(classes)]
        table = table.with_columns(e=table["a"].round(1).cast(str), text=pl.Series(texts))
    return table, classes + rng.random(n_rows) if task == "regression" else classes


def train_model(kind, params, task, has_text):
    columns = {"e": "category", "text": "text"} if has_text else None
    model = StreamingModel(kind, params, columns, task=task)
    for n_rows, center in [(1, 0), (120, 0), (3500 if kind == "auto" else 200, 1e6)]:
        model.learn(*make_data(n_rows, task, has_text, center))
    model.stats()
    return model


def exercise_kind(kind, params):
    has_text = "shape" not in params
    for task in KINDS[kind].TASKS:
        model = train_model(kind, params, task, has_text)
        table, labels = make_data(5, task, has_text)
        model.predict(table, ids=range(5), explain=2)
        model.explain_pending("0", 2)
        model.label(range(5), labels + 1)
        model.compare_inputs()
        model.curves()
        StreamingModel.from_state(model.to_state()).predict_records(table.to_dicts())
        if kind == "auto":
            for method in get_args(RankingMethod):
                model.features(method)
        if kind in SINGLE_ROW_KINDS and not params:
            exercise_single_rows(kind, task)


def exercise_single_rows(kind, task):
    model = (RiverRegressor if task == "regression" else RiverClassifier)(kind, seed=0)
    table, labels = make_data(120, task, has_text=True)
    for record, label in zip(table.to_dicts(), labels.tolist(), strict=True):
        model.predict_one(record)
        model.learn_one(record, label)


def exercise_all_kinds():
    for kind, params in [*((kind, {}) for kind in KINDS if kind != "auto"), *NON_DEFAULT_CONFIGS]:
        exercise_kind(kind, params)
    wide_table = Table(np.random.default_rng(0).normal(size=(120, 200)))
    StreamingModel("gcforest").learn(wide_table, np.arange(120) % 3)


def print_coverage():
    """Each stage needs more kernels than the one before it."""
    numeric = Workload(categories=False, tokens=False, queries=False)
    stages = {
        "numeric": (
            partial(warm_up, ["auto"], ["classification"], numeric),
            partial(train_model, "auto", {}, "classification", has_text=False),
        ),
        "auto": (partial(warm_up, ["auto"]), partial(exercise_kind, "auto", {})),
        "all": (warm_up, exercise_all_kinds),
    }
    coverage = {}
    for name, (load_kernels, exercise) in stages.items():
        load_kernels()
        preloaded = find_loaded_kernels()
        exercise()
        coverage[name] = {
            "modules": sorted({function.__module__ for function, _ in preloaded}),
            "missed": [f"{f.__name__}{types}" for f, types in find_loaded_kernels() - preloaded],
        }
    print(json.dumps(coverage))


@pytest.fixture(scope="module")
def coverage():
    code = "from tests.streaming.test_warm_up import print_coverage; print_coverage()"
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


@pytest.mark.parametrize("stage", ["numeric", "auto", "all"])
def test_warm_up_loads_every_kernel_that_requests_use(coverage, stage):
    assert coverage[stage]["missed"] == []


@pytest.mark.parametrize(
    ("package", "stages"),
    [
        ("pdsrf", ["numeric", "auto", "all"]),
        ("tokenizer", ["auto", "all"]),
        ("proximity", ["auto", "all"]),
        ("regression", ["auto", "all"]),
        ("gcforest", ["all"]),
    ],
)
def test_warm_up_loads_only_the_kernels_that_are_needed(coverage, package, stages):
    assert [name for name in coverage if package in str(coverage[name]["modules"])] == stages
