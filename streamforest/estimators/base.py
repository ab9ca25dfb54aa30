"""The base estimator: scikit-learn's interface to a `StreamingModel`."""

import numbers
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, check_scalar

from streamforest.data import Rows
from streamforest.data.column_names import format_names, match_names
from streamforest.errors import InvalidInputError
from streamforest.estimators.imputation import fill_array, fill_frame
from streamforest.estimators.label_map import LabelMap
from streamforest.estimators.model_file import load_estimator, save_estimator
from streamforest.estimators.parameters import add_parameters_section, build_constructor
from streamforest.estimators.validation import InputSchema, get_frame_names
from streamforest.estimators.warnings import WarningEmitter
from streamforest.models import KINDS, EncodedRows
from streamforest.schemas import Explanation, InputWarning, Task
from streamforest.streaming.inspection.contributions import extract_texts
from streamforest.streaming.inspection.explainer import SimilarityExplainer
from streamforest.streaming.stream import StreamingModel

ESTIMATORS: dict[tuple[str, Task], type[StreamEstimator]] = {}


class StreamEstimator(BaseEstimator):  # type: ignore[misc]
    """What classifiers and regressors have in common.

    `X` is an array, whose columns are matched by position, or a data frame or list of records,
    whose columns are matched by name and may be added or omitted.
    """

    MAX_DENSE_COLUMNS: ClassVar[int] = 1000  # a wider sparse matrix stays sparse

    kind: ClassVar[str]
    task: ClassVar[Task]
    defaults: ClassVar[dict[str, Any]]  # overrides of the kind's defaults
    stream_: StreamingModel
    _applied_columns: dict[str, str]

    if TYPE_CHECKING:

        def __init__(self, **params: Any) -> None: ...

    def __init_subclass__(
        cls, kind: str | None = None, defaults: dict[str, Any] | None = None, **options: Any
    ) -> None:
        super().__init_subclass__(**options)
        if kind is not None:
            cls.kind, cls.defaults = kind, defaults or {}
            ESTIMATORS.setdefault((kind, cls.task), cls)
            cls.__init__ = build_constructor(kind)  # type: ignore[method-assign]
            cls.__doc__ = add_parameters_section(cls.__doc__ or "", kind, cls.defaults)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train a new model on all rows at once. Old and new rows count equally."""
        stream, (rows, schema) = self._create_stream(), InputSchema.infer(X, self)
        label_map, warnings = self._fit_stream(stream, rows, y, sample_weight)
        self._set_fitted_attributes(stream, schema, label_map)._warning_emitter.emit(warnings)
        return self

    def explain(self, X: Any, n_similar: int = 5) -> list[Explanation]:
        """Return each row's `similar_rows` among the stored rows, and its `outlier_score`.

        That score is the fraction of stored rows that are closer to their own similar rows.
        `contributions` and `tokens` give each column's and word's effect on the predicted value,
        or on the probability of the predicted class.
        """
        check_scalar(n_similar, "n_similar", (int, np.integer), min_val=1)
        explainer, rows = self._get_explainer(), self._encode_rows(X)
        encoder = self.stream_.encoder
        texts = extract_texts(encoder, self._schema.read_rows(X, self)) if rows.tokens else None
        explanations = explainer.explain(rows, n_similar, texts)
        for explanation in explanations:
            self._restore_labels(explanation)
        return explanations

    def impute(self, X: Any) -> Any:
        """Fill missing values from similar rows.

        Return a copy of a data frame or a float array, and records for any other input.
        """
        rows = self._encode_rows(X, expected_code="missing_column")
        imputed = self._get_explainer().impute_values(rows)
        if isinstance(X, np.ndarray) and X.dtype.kind == "f" and not self._schema.layout:
            return fill_array(X, self._schema.names, imputed)
        if get_frame_names(X):
            return fill_frame(X, self.stream_.encoder.column_types, imputed)
        table = self._schema.read_table(X, self)
        names = match_names(table.columns, self.stream_.encoder.column_types)
        records = (dict(zip(names, row, strict=True)) for row in table.iter_rows())
        return [record | values for record, values in zip(records, imputed, strict=True)]

    def save(self, path: str | Path) -> None:
        """Write a model file that `load`, the command line and the service can read."""
        check_is_fitted(self)
        save_estimator(self.stream_, self._label_map, path)

    @classmethod
    def load(cls, path: str | Path, n_jobs: int | None = None) -> Self:
        """Read a model file written by `save` or exported by the service."""
        stream, label_map = load_estimator(path, n_jobs)
        kind, task = stream.model.kind, stream.model.task
        if (kind, task) != (cls.kind, cls.task):
            raise InvalidInputError(
                f"{path} has {kind=} and {task=}, expected {cls.kind!r} and {cls.task!r}."
                f" Use {ESTIMATORS[kind, task].__name__}.load."
            )
        stream.encoder = stream.encoder.with_task(task)  # The service may only have inferred it.
        estimator = cls(
            **stream.model.params.model_dump(),
            columns=stream.encoder.declared_types or None,
            random_state=stream.model.seed,
            n_jobs=n_jobs,
        )
        schema = InputSchema.from_stored_types(stream.encoder.column_types)
        return estimator._set_fitted_attributes(stream, schema, label_map)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the stored state, because joblib may restore arrays read-only or unaligned."""
        state = dict(super().__getstate__())
        return state | {"stream_": self.stream_.to_state()} if "stream_" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "stream_" in state:
            self.stream_ = StreamingModel.from_state(state["stream_"], self.n_jobs)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "stream_") and self.stream_.model.is_trained

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags

    def _create_stream(self) -> StreamingModel:
        seed = self.random_state
        if not isinstance(seed, numbers.Integral):
            seed = check_random_state(seed).randint(2**31)
        params = self.defaults | self._get_model_params()
        return StreamingModel(self.kind, params, self.columns, int(seed), self.n_jobs, self.task)

    def _prepare_partial_fit(self, X: Any) -> tuple[StreamingModel, Rows, InputSchema | None]:
        """The schema is returned only on the first call, which must set the fitted attributes."""
        if not hasattr(self, "stream_"):
            return self._create_stream(), *InputSchema.infer(X, self)
        stream, rows = self.stream_, self._schema.read_rows(X, self)
        if self.columns and self.columns != self._applied_columns:
            stream.apply_config(stream.prepare_config(self.columns))
            self._applied_columns = dict(self.columns)
        return stream, rows, None

    def _get_model_params(self) -> dict[str, Any]:
        params = {name: getattr(self, name) for name in KINDS[self.kind].model_fields}
        return {name: _to_spec(value) for name, value in params.items() if value is not None}

    def _fit_stream(
        self, stream: StreamingModel, rows: Rows, y: Any, sample_weight: Any
    ) -> tuple[LabelMap, list[InputWarning]]:
        raise NotImplementedError

    def _restore_labels(self, explanation: Explanation) -> None:
        """Replace the model's labels with the caller's values."""

    def _set_fitted_attributes(
        self, stream: StreamingModel, schema: InputSchema, label_map: LabelMap
    ) -> Self:
        self.stream_, self._schema, self._warning_emitter = stream, schema, WarningEmitter()
        self._applied_columns = dict(self.columns or {})
        self.n_features_in_ = schema.width
        self.feature_names_in_ = np.array(schema.names, object)
        if not schema.is_named:
            del self.feature_names_in_  # also removes the names from an earlier fit
        self._set_label_map(label_map)
        return self

    def _set_label_map(self, label_map: LabelMap) -> None:
        self._label_map = label_map

    def _get_explainer(self) -> SimilarityExplainer:
        check_is_fitted(self)
        return self.stream_.get_explainer()

    def _encode_rows(self, X: Any, expected_code: str | None = None) -> EncodedRows:
        """Also emit the input warnings, except those with `expected_code`."""
        check_is_fitted(self)
        warnings: list[InputWarning] = []
        rows, unknown = self.stream_.encoder.encode(self._schema.read_rows(X, self), warnings)
        if unknown:
            detail = f"Ignoring {len(unknown)} untrained columns: {format_names(unknown)}."
            warnings.append(
                InputWarning(
                    code="unknown_columns", column=unknown[0], count=len(unknown), detail=detail
                )
            )
        self._warning_emitter.emit(w for w in warnings if w["code"] != expected_code)
        return rows


def _to_spec(value: Any) -> Any:
    """Replace each estimator in a parameter value with its member specification."""
    if isinstance(value, list | tuple):
        return [_to_spec(item) for item in value]
    if not isinstance(value, StreamEstimator):
        return value
    if value.columns:
        raise InvalidInputError(f"Set columns={value.columns} on the outer estimator instead.")
    # A member's default budget would skew the division of the outer estimator's budget.
    defaults = {name: default for name, default in value.defaults.items() if name != "memory_mb"}
    return {"kind": value.kind, "params": defaults | value._get_model_params()}
