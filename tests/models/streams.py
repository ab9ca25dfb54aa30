"""Small seeded streams, and prequential (test-then-train) evaluation of a `Model`."""

from dataclasses import replace

import numpy as np

from streamforest.models import KINDS, EncodedBatch, EncodedRows


def make_batch(rows, labels, weights=None, categorical=()):
    """`categorical` lists the indices of the categorical features."""
    rows = np.asarray(rows, np.float64)
    weights = np.ones(len(rows)) if weights is None else np.asarray(weights, np.float64)
    is_categorical = np.isin(np.arange(rows.shape[1]), categorical)
    return EncodedBatch(EncodedRows(rows), np.asarray(labels, np.int32), weights, is_categorical)


def make_blobs(n_rows, seed=0, n_classes=3, noise=0.3):
    """One isotropic Gaussian in four features per class. The centers do not depend on `seed`."""
    generator = np.random.default_rng(seed)
    centers = np.random.default_rng(7).normal(size=(n_classes, 4)) * 2
    labels = generator.integers(n_classes, size=n_rows)
    return make_batch(centers[labels] + generator.normal(size=(n_rows, 4)) * noise, labels)


def run_prequential(model, batch, block=100):
    """Predict, then learn, each block. Return which predictions were correct, once trained."""
    is_correct = []
    for chunk in batch.iter_blocks(block):
        output = model.predict(chunk.rows)
        if model.n_classes and model.task == "classification":
            is_correct.extend(output.probabilities.argmax(axis=1) == chunk.labels)
        model.learn(chunk, output)
    return np.array(is_correct)


def compute_prequential_accuracy(model, batch, block=100):
    return run_prequential(model, batch, block).mean()


def make_regression_batch(rows, targets, weights=None, categorical=()):
    batch = make_batch(rows, np.zeros(len(rows)), weights, categorical)
    return replace(batch, labels=np.asarray(targets, np.float64))


def compute_signal(rows):
    """A smooth function of two features, with a standard deviation of about 1.4."""
    return 4 * rows[:, 0] + 2 * np.sin(6 * rows[:, 1]) * rows[:, 0]


def make_curve(n_rows, seed=0, noise=0.3):
    generator = np.random.default_rng(seed)
    rows = generator.random((n_rows, 3))
    return make_regression_batch(rows, compute_signal(rows) + noise * generator.normal(size=n_rows))


def predict_prequential_values(model, batch, block=100):
    """Predict, then learn, each block. The values are NaN until the model is trained."""
    values = []
    for chunk in batch.iter_blocks(block):
        output = model.predict(chunk.rows)
        values.extend(output.values)
        model.learn(chunk, output)
    return np.array(values)


def compute_rmse(values, expected):
    return np.sqrt(np.mean((values - expected) ** 2))


def list_kinds(task):
    return [kind for kind, params in KINDS.items() if task in params.TASKS]


def append_categorical(batch, codes):
    rows = EncodedRows(np.column_stack([batch.rows.dense, codes]))
    return replace(batch, rows=rows, categorical=np.append(batch.categorical, True))
