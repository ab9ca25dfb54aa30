"""Batch models that are refitted on a sliding window. Fitting and predicting are timed."""

from typing import Any

import numpy as np
import polars as pl
import polars.selectors as cs
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from benchmarks.peers.block_learner import BlockLearner
from benchmarks.peers.features import (
    encode_dense,
    encode_for_linear_model,
    encode_ordinal,
    join_text_columns,
)
from benchmarks.peers.runs import BenchmarkRun
from benchmarks.peers.streams import Stream
from streamforest.models.numerics.arrays import Float64Array


class RefittedLearner(BlockLearner):
    """Refits a scikit-learn estimator whenever the history has grown by a tenth."""

    package = "scikit-learn"
    window_rows = 50_000
    min_refit_interval, max_refit_interval = 1, 2000

    def __init__(self, stream: Stream, estimator: Any, features: Any, **fit_params: Any) -> None:
        super().__init__(stream)
        self.estimator, self.features, self.fit_params = estimator, features, fit_params
        self.next_fit_row = 0
        self.only_class: int | None = None

    def predict(self, rows: slice, output: Float64Array) -> None:
        with self.usage.track_time():
            if self.only_class is not None:
                output[:, self.only_class] = 1
            elif self.stream.task == "regression":
                output[:, 0] = self.estimator.predict(self.features[rows])
            else:
                probabilities = self.estimator.predict_proba(self.features[rows])
                output[:, self.estimator.classes_] = probabilities

    def learn(self, rows: slice) -> None:
        if rows.stop < self.next_fit_row:
            return
        interval = np.clip(rows.stop / 10, self.min_refit_interval, self.max_refit_interval)
        self.next_fit_row = rows.stop + interval
        window = slice(max(0, rows.stop - self.window_rows), rows.stop)
        targets = self.stream.targets[window]
        # Logistic regression and LightGBM require two classes.
        has_one_class = self.stream.task == "classification" and np.ptp(targets) == 0
        self.only_class = targets[0] if has_one_class else None
        if not has_one_class:
            with self.usage.track_time():
                self.estimator.fit(self.features[window], targets, **self.fit_params)


class RefittedExtraTrees(RefittedLearner):
    window_rows = 1500
    min_refit_interval = max_refit_interval = 100

    def __init__(self, stream: Stream, run: BenchmarkRun) -> None:
        # One job: at this size, scikit-learn's threads cost more than they save.
        estimator = ExtraTreesClassifier(30, random_state=run.seed)
        super().__init__(stream, estimator, encode_dense(stream).astype(np.float32))


class RefittedLightGBM(RefittedLearner):
    package = "lightgbm"

    def __init__(self, stream: Stream, run: BenchmarkRun) -> None:
        from lightgbm import LGBMClassifier, LGBMRegressor

        params = {"random_state": run.seed, "n_jobs": run.threads, "verbose": -1}
        if stream.task == "regression":
            estimator = LGBMRegressor(**params)
        else:  # with the defaults, it is overconfident on a short history
            estimator = LGBMClassifier(learning_rate=0.05, reg_lambda=5, **params)
        features, categorical = encode_ordinal(stream)
        if not features.size:  # the table has only text
            features = encode_dense(stream)
        super().__init__(stream, estimator, features, categorical_feature=categorical)


class RefittedTfidf(RefittedLearner):
    """Logistic regression on TF-IDF words and word pairs, one-hot categories and numbers."""

    def __init__(self, stream: Stream, run: BenchmarkRun) -> None:
        table, documents = encode_for_linear_model(stream), join_text_columns(stream)
        encoder = make_column_transformer(
            (TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True), "(text)"),
            (OneHotEncoder(handle_unknown="ignore"), table.select(cs.string()).columns),
            remainder="passthrough",
            sparse_threshold=1,
        )
        # The default, alpha=1, underfits rows of unit norm.
        estimator = make_pipeline(encoder, LogisticRegression(alpha=0.1, max_iter=1000))
        super().__init__(stream, estimator, pl.DataFrame([*table, pl.Series("(text)", documents)]))
