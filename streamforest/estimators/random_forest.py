"""The random forest estimators, with their out-of-bag and proximity diagnostics."""

from collections.abc import Sequence
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from streamforest.data import Rows, Table, as_table, find_column, get_row_count
from streamforest.data.column_names import match_names
from streamforest.data.labels import parse_weights
from streamforest.errors import InvalidInputError
from streamforest.estimators.batch import BATCH_MEMORY_MB, BatchEstimator
from streamforest.estimators.classifier import StreamClassifier
from streamforest.estimators.label_map import LabelMap
from streamforest.estimators.regressor import StreamRegressor
from streamforest.estimators.validation import as_weights
from streamforest.models.forest.oob import OutOfBagDiagnostics
from streamforest.models.forest.random_forest import RandomForest
from streamforest.models.numerics.arrays import Float64Array
from streamforest.models.preprocessing.scaling import NO_INDEX
from streamforest.models.proximity.index import LeafIndex
from streamforest.schemas import InputWarning
from streamforest.streaming.stream import StreamingModel
from streamforest.streaming.warnings import merge_warnings

REAL_LABEL, SHUFFLED_LABEL = "real", "shuffled"


class ForestEstimator(BatchEstimator):
    """The diagnostics of both tasks. A score is the accuracy or, in regression, R^2."""

    _diagnostics: OutOfBagDiagnostics | None = None
    _has_weight: NDArray[np.bool_]  # by row of the last `fit`

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train a new model on all rows."""
        super().fit(X, y, sample_weight)
        self._diagnostics = self._create_diagnostics()
        return self

    def apply(self, X: Any) -> NDArray[np.int32]:
        """Return the leaf index for each row and tree."""
        rows, model = self._encode_rows(X), self.stream_.model
        return self._forest.find_leaves(
            model.transformer.transform(model.summarizer.summarize_rows(rows).dense)
        )

    def proximities(self, X: Any, Y: Any = None) -> NDArray[np.float32]:
        """Return the fraction of trees in which rows of `X` and `Y` (default `X`) share a leaf."""
        leaves = self.apply(X)
        return LeafIndex.from_leaves(leaves if Y is None else self.apply(Y)).compute_proximities(
            leaves
        )

    @property
    def permutation_importances_(self) -> Float64Array:
        """The mean drop in a tree's out-of-bag score when each column is permuted."""
        return self._get_oob().importances[0].copy()

    @property
    def permutation_importances_error_(self) -> Float64Array:
        """The standard error of each importance over the trees. More trees reduce it."""
        return self._get_oob().importances[1].copy()

    @property
    def feature_importances_(self) -> Float64Array:
        """The permutation importances, clipped below at 0 and normalized to sum to 1."""
        importances = self.permutation_importances_.clip(0)
        return importances / importances.sum() if importances.any() else importances

    def interactions(self, columns: Sequence[str | int] | None = None) -> Float64Array:
        """For each pair of `columns` (default all), return both importances minus the joint one.

        It is positive for columns that are useful only together, and negative for redundant ones.
        """
        diagnostics, n_columns = self._get_oob(), len(self._schema.names)
        indices = list(map(self._find_column, range(n_columns) if columns is None else columns))
        if not 0 < len(indices) == len(set(indices)):
            raise InvalidInputError(f"columns must be non-empty and distinct, got {columns}.")
        return diagnostics.compute_interactions(np.array(indices, np.int32))

    @property
    def outlier_scores_(self) -> Float64Array:
        """Each training row's outlier score, within its class if any. Over 10 is extreme."""
        return self._to_input_order(self._get_diagnostics().outlier_scores)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle only a flag for the diagnostics, which would add a second copy of the forest."""
        return super().__getstate__() | ({"_diagnostics": True} if self._diagnostics else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self._diagnostics:
            self._diagnostics = self._create_diagnostics()

    @property
    def _forest(self) -> RandomForest:
        return cast("RandomForest", self.stream_.model.learner)

    def _create_diagnostics(self) -> OutOfBagDiagnostics:
        model, encoder, names = self.stream_.model, self.stream_.encoder, self._schema.names
        indices = {
            name: index for index, name in enumerate(match_names(names, encoder.column_types))
        }
        columns = np.array(
            [indices.get(name, NO_INDEX) for name in encoder.feature_names], np.int32
        )
        return OutOfBagDiagnostics(self._forest, model.transformer, columns, len(names))

    def _get_diagnostics(self) -> OutOfBagDiagnostics:
        check_is_fitted(self)
        if self._diagnostics is None:
            raise AttributeError("Diagnostics are only available directly after `fit`.")
        return self._diagnostics

    def _get_oob(self) -> OutOfBagDiagnostics:
        diagnostics = self._get_diagnostics()
        if not self._forest.params.uses_bootstrap:
            raise AttributeError("Out-of-bag diagnostics require bootstrap=True.")
        return diagnostics

    def _to_input_order(self, values: Float64Array) -> Float64Array:
        """Reorder from window order to that of `X`, and drop any shuffled copy that follows it."""
        model, mask = self.stream_.model, self._has_weight
        if len(values) < model.rows_seen:
            raise AttributeError(
                f"Per-row diagnostics need all {model.rows_seen} rows, but the forest stores only"
                f" {len(values)}. Increase memory_mb or window."
            )
        result = np.full((len(mask), *values.shape[1:]), np.nan)
        result[mask] = values[model.get_fit_order(model.rows_seen).argsort()[: mask.sum()]]
        return result

    def _find_column(self, column: str | int) -> int:
        names = self._schema.names
        if isinstance(column, str):
            return names.index(find_column(names, column, "such"))
        return range(len(names))[column]


class RandomForestClassifier(
    StreamClassifier, ForestEstimator, kind="random_forest", defaults={"memory_mb": BATCH_MEMORY_MB}
):
    """Random forest (Breiman, 2001) with native support for categories and missing values.

    Diagnostics such as `oob_score_` are computed on first access, so they do not slow down `fit`.
    They are available from `fit` until the next `partial_fit`.

    Examples
    --------
    >>> rows = [{"city": "Oslo", "age": 31}, {"city": "Lima", "age": None}] * 5
    >>> forest = RandomForestClassifier(random_state=0).fit(rows, ["yes", "no"] * 5)
    >>> forest.predict([{"city": "Lima"}]).tolist(), forest.oob_score_
    (['no'], 1.0)
    """

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train on all rows. Without `y`, learn to separate them from a column-shuffled copy."""
        return super().fit(X, y, sample_weight)

    def partial_fit(
        self,
        X: Any,
        y: Any,
        classes: Any = None,
        sample_weight: Any = None,
        keep_order: bool = False,
    ) -> Self:
        """Add the rows to a sliding window, on which the forest is refitted periodically."""
        super().partial_fit(X, y, classes, sample_weight, keep_order)
        self._diagnostics = None
        return self

    @property
    def oob_score_(self) -> float:
        """The out-of-bag accuracy on the training rows."""
        return self._get_oob().compute_accuracy(self._class_indices.argsort().astype(np.int32))

    @property
    def oob_decision_function_(self) -> Float64Array:
        """The out-of-bag probabilities by training row and class; NaN for a row that has none."""
        return self._to_input_order(self._get_oob().probabilities[:, self._class_indices.argsort()])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        return tags

    def _fit_stream(
        self, stream: StreamingModel, rows: Rows, y: Any, sample_weight: Any
    ) -> tuple[LabelMap, list[InputWarning]]:
        weights = parse_weights(as_weights(sample_weight), get_row_count(rows))
        if y is None:
            result = LabelMap(), _fit_unsupervised(stream, as_table(rows), weights)
        else:
            result = super()._fit_stream(stream, rows, y, sample_weight)
        self._has_weight = weights > 0
        return result


class RandomForestRegressor(
    StreamRegressor, ForestEstimator, kind="random_forest", defaults={"memory_mb": BATCH_MEMORY_MB}
):
    """Random forest (Breiman, 2001) for a numeric target, with the classifier's diagnostics.

    Examples
    --------
    >>> model = RandomForestRegressor(random_state=0)
    >>> model.fit([[0], [1]] * 100, [2.0, 8.0] * 100).predict([[1]]).round()
    array([8.])
    """

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add the rows to a sliding window, on which the forest is refitted periodically."""
        super().partial_fit(X, y, sample_weight)
        self._diagnostics = None
        return self

    @property
    def oob_score_(self) -> float:
        """The out-of-bag R^2 on the training rows."""
        return self._get_oob().compute_r2()

    @property
    def oob_prediction_(self) -> Float64Array:
        """The out-of-bag prediction of each training row; NaN for a row that has none."""
        values = self._get_oob().compute_values(self.stream_.model.target_scaler)
        return self._to_input_order(values)

    def _fit_stream(
        self, stream: StreamingModel, rows: Rows, y: Any, sample_weight: Any
    ) -> tuple[LabelMap, list[InputWarning]]:
        result = super()._fit_stream(stream, rows, y, sample_weight)
        self._has_weight = parse_weights(as_weights(sample_weight), get_row_count(rows)) > 0
        return result


def _fit_unsupervised(
    stream: StreamingModel, table: Table, weights: Float64Array
) -> list[InputWarning]:
    """Classify the rows against a copy with independently shuffled columns (Breiman, 2001).

    The two differ only in the dependencies between columns, so the proximities reflect those.
    """
    warnings: list[InputWarning] = []  # those of `fit` would also count the copy's values
    stream.encoder.encode_labeled(table, [REAL_LABEL] * len(table), weights, warnings=warnings)
    rng, indices = np.random.default_rng(stream.model.seed), np.flatnonzero(weights)
    shuffled = Table([column[rng.permutation(indices)] for column in table.iter_columns()])
    labels = [REAL_LABEL] * len(table) + [SHUFFLED_LABEL] * len(shuffled)
    weights = np.append(weights, weights[indices])
    # A rare category occurs once in each class, so target encoding would leak the label.
    stream.fit(table.vstack(shuffled), labels, weights, target_encode=False)
    stream.model.sample_buffer.drop_class(stream.encoder.classes.index(SHUFFLED_LABEL))
    return merge_warnings(warnings)
