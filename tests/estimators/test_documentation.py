"""The estimators' signatures, docstrings and type stub."""

import doctest
import inspect

import pytest

import streamforest
from scripts import generate_estimator_stub
from streamforest import estimators
from streamforest.models import KINDS

ESTIMATORS = [value for value in vars(estimators).values() if hasattr(value, "kind")]


def test_every_kind_has_estimator_with_documented_parameters():
    pairs = [(kind, task) for kind, params in KINDS.items() for task in params.TASKS]
    assert sorted((estimator.kind, estimator.task) for estimator in ESTIMATORS) == sorted(pairs)
    for estimator in ESTIMATORS:
        expected = [*KINDS[estimator.kind].model_fields, "columns", "random_state", "n_jobs"]
        assert list(inspect.signature(estimator).parameters) == expected
        assert all(f"\n{name} : " in estimator.__doc__ for name in expected)


@pytest.mark.parametrize(
    "estimator", [*ESTIMATORS, streamforest.RiverClassifier, streamforest.RiverRegressor]
)
def test_docstring_example_runs(estimator):
    [example] = doctest.DocTestFinder(recurse=False).find(estimator)
    results = doctest.DocTestRunner().run(example)
    assert results.attempted > 0
    assert results.failed == 0


def test_type_stub_is_up_to_date():
    stub = generate_estimator_stub.STUB_PATH.read_text(encoding="utf-8")
    assert stub == generate_estimator_stub.render_stub(), "Run scripts/generate_estimator_stub.py."
