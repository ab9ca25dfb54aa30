"""Converts an inferred classifier to regression, when whole numbers are followed by fractions."""

import numpy as np

from streamforest.data import Encoder
from streamforest.data.targets import DECLARE_TASK
from streamforest.errors import InvalidInputError
from streamforest.models import EncodedBatch, EncodedRows, Model
from streamforest.schemas import InputWarning
from streamforest.streaming.metrics import RegressionMetrics

MAX_INFERENCE_ROWS = 1000  # Later, a fractional label is more likely a mistake than a new task.


def check_task_change(rows_seen: int) -> list[InputWarning]:
    """For a fractional label that follows `rows_seen` whole numbers."""
    if rows_seen > MAX_INFERENCE_ROWS:
        raise InvalidInputError(
            f"A label is fractional, but {rows_seen:,} earlier labels were whole numbers, which"
            " were learned as classes, and the model has no declared task.",
            remedy=DECLARE_TASK,
        )
    detail = (
        f"A fractional label changed the task to regression, after {rows_seen:,} whole numbers were"
        " learned as classes. The statistics start again. Declare the task to prevent this."
    )
    warning = InputWarning(code="task_changed", column=None, count=rows_seen, detail=detail)
    return [warning] if rows_seen else []


def create_regressor(classifier: Model) -> Model:
    """An untrained model with the same parameters. It raises if the kind has no regression."""
    params, n_jobs = classifier.params.model_dump(), classifier.executor.n_jobs
    try:
        return Model(classifier.kind, params, classifier.seed, n_jobs, "regression")
    except InvalidInputError as error:
        error.remedy = DECLARE_TASK._replace(values=("classification",))
        raise


def convert_classifier(classifier: Model, encoder: Encoder) -> tuple[Model, RegressionMetrics]:
    """Relearn the rows that `classifier` stores, which have neither weights nor tokens."""
    model = create_regressor(classifier)
    rows, labels = classifier.sample_buffer.get_newest_rows(classifier.rows_seen)
    rows, targets = rows[::-1].copy(), encoder.convert_to_targets(labels[::-1])
    for indices in encoder.summary_features.values():  # They summarize class probabilities.
        rows[:, indices.start : indices.stop] = 0
    weights, categorical = np.ones(len(rows)), encoder.categorical[: rows.shape[1]]
    for block in EncodedBatch(EncodedRows(rows), targets, weights, categorical).iter_blocks():
        model.learn(block)
    metrics = RegressionMetrics(classifier.rows_seen - len(rows))
    metrics.record_labels(targets, weights)
    model.rows_seen = classifier.rows_seen
    return model, metrics
