"""The base class of the scikit-learn regressors."""

from typing import Any, Self

from sklearn.base import RegressorMixin

from streamforest.data import Rows
from streamforest.estimators.base import StreamEstimator
from streamforest.estimators.label_map import LabelMap
from streamforest.estimators.validation import as_labels, as_weights
from streamforest.models import DEFAULT_INTERVAL_LEVEL
from streamforest.models.numerics.arrays import Float64Array
from streamforest.schemas import InputWarning
from streamforest.streaming.stream import StreamingModel


class StreamRegressor(RegressorMixin, StreamEstimator):  # type: ignore[misc]
    """Subclass it with `kind=` to define the regressor of a model kind."""

    task = "regression"

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Score the rows and then learn them, as the service does."""
        stream, rows, first_schema = self._prepare_partial_fit(X)
        result = stream.learn(rows, as_labels(y).values, as_weights(sample_weight))
        if first_schema:
            self._set_fitted_attributes(stream, first_schema, LabelMap())
        self._warning_emitter.emit(result.warnings)
        return self

    def predict(self, X: Any) -> Float64Array:
        """Return the conditional means."""
        rows = self._encode_rows(X)
        return self.stream_.model.predict(rows).values

    def predict_interval(self, X: Any, level: float = DEFAULT_INTERVAL_LEVEL) -> Float64Array:
        """Return each row's lower and upper bound, which cover the fraction `level` of targets."""
        rows, model = self._encode_rows(X), self.stream_.model
        return model.compute_intervals(model.predict(rows), level)

    def _fit_stream(
        self, stream: StreamingModel, rows: Rows, y: Any, sample_weight: Any
    ) -> tuple[LabelMap, list[InputWarning]]:
        return LabelMap(), stream.fit(rows, as_labels(y).values, as_weights(sample_weight))
