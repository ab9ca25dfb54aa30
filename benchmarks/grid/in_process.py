"""The estimators and the river interface."""

from itertools import batched
from statistics import fmean
from typing import Any

import polars as pl

import streamforest
from benchmarks.grid.case import GridCase
from benchmarks.grid.shapes import TARGET, Measurements
from benchmarks.measurement import measure_mean_ms, measure_ms

CLASSIFIERS = {
    "auto": "StreamForestClassifier",
    "pdsrf": "PDSRFClassifier",
    "mondrian": "MondrianForestClassifier",
    "mdf": "MondrianDeepForestClassifier",
    "stacking": "StackingClassifier",
    "boosting": "BoostingClassifier",
}
REGRESSORS = {
    "auto": "StreamForestRegressor",
    "pdsrf": "PDSRFRegressor",
    "mondrian": "MondrianForestRegressor",
}
BATCH_CLASSIFIERS = {"random_forest": "RandomForestClassifier", "gcforest": "DeepForestClassifier"}
BATCH_REGRESSORS = {"random_forest": "RandomForestRegressor"}
RIVER_ROWS = 300


def create_estimator(class_name: str, **params: Any) -> Any:
    return getattr(streamforest, class_name)(random_state=0, **params)


def time_estimators(case: GridCase) -> Measurements:
    if case.shape.has_deferred_labels:  # an estimator has no row ids
        return
    batches = list(map(case.to_estimator_input, case.batches))
    class_names = REGRESSORS if case.shape.is_regression else CLASSIFIERS
    for kind in case.select_variants(class_names):
        model = create_estimator(class_names[kind])
        model.partial_fit(*case.to_estimator_input(case.history))
        predict = model.predict if case.shape.is_regression else model.predict_proba
        yield f"predict, {kind}", measure_mean_ms(predict, [rows for rows, _ in batches])
        yield f"partial_fit, {kind}", fmean(measure_ms(model.partial_fit, *xy) for xy in batches)


def time_batch_forests(case: GridCase) -> Measurements:
    if case.shape.has_deferred_labels:
        return
    rows, targets = case.to_estimator_input(case.batches[0])
    class_names = BATCH_REGRESSORS if case.shape.is_regression else BATCH_CLASSIFIERS
    for kind, class_name in class_names.items():
        model = create_estimator(class_name)
        yield f"fit, {kind}", measure_ms(model.fit, rows, targets)
        predict = model.predict if case.shape.is_regression else model.predict_proba
        yield f"predict, {kind}", measure_ms(predict, rows)


def time_river(case: GridCase) -> Measurements:
    """Test-then-train time per row, independent of the table's length."""
    records = case.to_records(pl.concat([case.history, *case.batches])[: 2 * RIVER_ROWS])
    samples = [(record, record.pop(TARGET)) for record in records]
    warm_up_samples, timed_samples = samples[: len(samples) // 2], samples[len(samples) // 2 :]
    for kind in case.select_variants(["auto", "pdsrf"]):
        if case.shape.is_regression:
            model = streamforest.RiverRegressor(kind, seed=0)
        else:
            model = streamforest.RiverClassifier(kind, seed=0)
        _predict_and_learn(case, model, warm_up_samples)
        total_ms = measure_ms(_predict_and_learn, case, model, timed_samples)
        yield f"a row through river, {kind}", total_ms / len(timed_samples)


def _predict_and_learn(case: GridCase, model: Any, samples: list[tuple[dict, Any]]) -> None:
    """Deferred labels are learned after all of the predictions."""
    predict = model.predict_one if case.shape.is_regression else model.predict_proba_one
    for block in [samples] if case.shape.has_deferred_labels else batched(samples, 1, strict=True):
        for features, _ in block:
            predict(features)
        for features, target in block:
            model.learn_one(features, target)
