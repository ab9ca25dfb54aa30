"""Converts between rows of column values and the float features that models take."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamforest.data import input_warnings
from streamforest.data.column_admission import ColumnCandidates
from streamforest.data.column_encoding import EncodingPlan, EncodingReport
from streamforest.data.column_names import format_names, make_default_names
from streamforest.data.column_types import FEATURE_TYPES, IGNORE_TYPE, CategoryStrings, Float64Array
from streamforest.data.decoder import Decoder
from streamforest.data.encoder_state import dump_encoder, load_encoder
from streamforest.data.flattening import flatten_rows, flatten_table
from streamforest.data.labels import ColumnLike, EncodedLabels, LabelEncoder, parse_weights
from streamforest.data.schema import Schema
from streamforest.data.schema_update import SchemaUpdate, update_schema
from streamforest.data.table import NamedArray, Rows, Table, get_column_names
from streamforest.errors import InvalidInputError
from streamforest.schemas import InputWarning, Label, Task

if TYPE_CHECKING:
    from streamforest.models import EncodedBatch, EncodedRows

_PLAN_CACHE_SIZE = 4  # callers that learn and callers that predict may order columns differently


def attach_tokens(features: Float64Array, report: EncodingReport) -> EncodedRows:
    # Imported here, because they load Numba, which clients do not need.
    from streamforest.models import EncodedRows, tokenize_columns

    return EncodedRows(features, tokenize_columns(report.tokens) if report.tokens else None)


class Encoder:
    """Encodes rows and labels with the column types and classes seen so far.

    Immutable: `encode_labeled` returns an updated encoder, so a rejected batch changes nothing.
    With `task=None`, the task is inferred from the labels.
    """

    def __init__(
        self, columns: Mapping[str, str] | None = None, task: Task | None = "classification"
    ) -> None:
        self._schema = Schema().with_declared_types(columns or {})
        self._label_encoder = LabelEncoder(task=task)
        self._candidates = ColumnCandidates()
        self._plans: dict[tuple[str, ...], EncodingPlan] = {}

    def _from_parts(
        self,
        schema: Schema,
        label_encoder: LabelEncoder,
        candidates: ColumnCandidates | None = None,
    ) -> Encoder:
        encoder = Encoder()
        encoder._schema, encoder._label_encoder = schema, label_encoder
        encoder._candidates = candidates or self._candidates
        if schema is self._schema:
            encoder._plans = self._plans
        return encoder

    @property
    def task(self) -> Task:
        return self._label_encoder.task or "classification"

    @property
    def declared_task(self) -> Task | None:
        """None while the labels can still choose regression. Regression is final."""
        return self._label_encoder.task

    @property
    def classes(self) -> list[Label]:
        """The labels as first sent, by class index."""
        return list(self._label_encoder.labels)

    @property
    def column_types(self) -> dict[str, str]:
        """The type of each column."""
        return {column.name: column.type for column in self._schema.columns.values()}

    @property
    def declared_types(self) -> dict[str, str]:
        """The types that the caller set. Only these are strict."""
        return {name: c.type for name, c in self._schema.columns.items() if c.is_declared}

    @property
    def feature_names(self) -> list[str]:
        """The source column of each feature. A datetime, mixed or tags column has several."""
        return [feature.column_name for feature in self._schema.features]

    @property
    def features_by_column(self) -> dict[str, list[int]]:
        """The feature indices of each column that has features. They need not be contiguous."""
        columns = self._schema.columns.values()
        return {
            column.name: column.all_feature_indices for column in columns if column.feature_indices
        }

    @property
    def summary_features(self) -> dict[str, range]:
        """The features of each column with tokens that the model fills in."""
        columns = self._schema.columns.values()
        return {column.name: column.summary_indices for column in columns if column.summary_indices}

    @property
    def category_features(self) -> dict[str, int]:
        """The index of the category code of each column whose type is `category`."""
        return {
            name: column.feature_indices["category"]
            for name, column in self._schema.columns.items()
            if column.type == "category" and "category" in column.feature_indices
        }

    @property
    def categorical(self) -> NDArray[np.bool_]:
        """Mask of the features that are unordered category codes."""
        return self._schema.categorical

    def get_numeric_values(self, row: Float64Array) -> dict[str, float]:
        """Return the non-missing values of the `number` columns in an encoded row."""
        values = {index: value for index, value in enumerate(row.tolist()) if not math.isnan(value)}
        return {
            name: values[index]
            for name, column in self._schema.columns.items()
            if column.type == "number" and (index := column.feature_indices.get("number")) in values
        }

    def with_columns(self, columns: Mapping[str, str]) -> Encoder:
        """Declare, change or withdraw column types. The other columns keep their features."""
        return self._from_parts(self._schema.with_declared_types(columns), self._label_encoder)

    def with_task(self, task: Task) -> Encoder:
        """Declare the task. Only an inferred task can change."""
        if task == self.declared_task:
            return self
        return self._from_parts(self._schema, self._label_encoder.with_task(task))

    def drop_ignored(self, table: Table) -> Table:
        """Flatten `table`, and remove the ignored columns and the fields of ignored objects."""
        table = flatten_table(table)
        columns = self.get_plan(table.columns).columns
        names = [name for name, column in columns.items() if column.type != IGNORE_TYPE]
        if len(names) == table.width:
            return table
        # If every column is ignored, one remains without values, to keep the row count.
        return Table(
            list(map(table.get_column, names)) or [pl.Series(table.columns[0], [None] * len(table))]
        )

    def encode(
        self, rows: Rows, warnings: list[InputWarning] | None = None
    ) -> tuple[EncodedRows, list[str]]:
        """Encode rows for prediction. Returns the features and the unknown column names."""
        rows, plan, features, report = self._encode_rows(rows)
        if not plan.has_known_columns:
            raise InvalidInputError(
                f"None of the given columns ({format_names(plan.names)}) is a known feature."
                f" {self._describe_features()}"
            )
        if report.findings or (warnings is not None and plan.absent_columns):
            self._report_findings(plan, rows, report, warnings)
        return attach_tokens(features, report), plan.list_unknown_names(rows)

    def encode_labeled(
        self,
        rows: Rows,
        labels: ColumnLike,
        weights: ColumnLike | None = None,
        strings: CategoryStrings | None = None,
        warnings: list[InputWarning] | None = None,
    ) -> tuple[EncodedBatch, Encoder]:
        """Return a training batch and the updated encoder, which is `self` if nothing changed."""
        from streamforest.models import EncodedBatch  # loads Numba, which clients do not need

        rows, plan, features, report = self._encode_rows(rows)
        old_plan, names, n_rows = plan, plan.names, len(features)
        if not (names and n_rows):
            raise InvalidInputError("There is nothing to learn: send at least one row and column.")
        row_weights = parse_weights(weights, n_rows)
        row_labels, label_encoder = self._label_encoder.encode(labels, row_weights)
        schema, candidates, deferred_names = self._update_schema(plan, rows, report, row_weights)
        encoder = self
        if (schema, candidates) != (self._schema, self._candidates) or (
            label_encoder is not self._label_encoder
        ):
            encoder = self._from_parts(schema, label_encoder, candidates)
        if schema is not self._schema:
            plan = encoder.get_plan(names)
            features = plan.encode(rows, report := EncodingReport())
        self._report_findings(plan, rows, report, warnings)
        if warnings is not None:
            warnings += input_warnings.iter_declaration_warnings(old_plan, rows)
            if plan is not old_plan:
                warnings += input_warnings.iter_update_warnings(old_plan, plan, rows)
            if deferred_names:
                warnings.append(input_warnings.build_deferred_columns_warning(deferred_names))
        if strings is not None:
            strings.update(report.strings)
        encoded = attach_tokens(features, report)
        return EncodedBatch(encoded, row_labels, row_weights, schema.categorical), encoder

    def encode_labels(self, labels: ColumnLike) -> tuple[EncodedLabels, Encoder]:
        """Return the encoded labels and the updated encoder, for labels without rows."""
        indices, label_encoder = self._label_encoder.encode(labels, np.ones(len(labels)))
        if label_encoder is self._label_encoder:
            return indices, self
        return indices, self._from_parts(self._schema, label_encoder)

    def decode_labels(self, labels: EncodedLabels) -> list[Label]:
        if self.task == "regression":
            return list(labels.tolist())
        return list(map(self._label_encoder.labels.__getitem__, labels.tolist()))

    def convert_to_targets(self, labels: EncodedLabels) -> Float64Array:
        """Return encoded labels as numbers. A class that is not a number gives NaN."""
        return labels if self.task == "regression" else self._label_encoder.class_targets[labels]

    def with_classes(self, labels: Sequence[Label]) -> tuple[NDArray[np.int32], Encoder]:
        """Like `encode_labels` for a declared set of classes, which are taken as intended."""
        indices, label_encoder = self._label_encoder.declare(labels)
        return indices, self._from_parts(self._schema, label_encoder)

    def get_plan(self, names: Iterable[str]) -> EncodingPlan:
        plan = self._plans.get(key := tuple(names))
        if plan is None:
            plan = EncodingPlan(self._schema, key)
            # Copy on write, because other threads may be reading the cache.
            self._plans = dict([*self._plans.items(), (key, plan)][-_PLAN_CACHE_SIZE:])
        return plan

    def create_decoder(self, strings: CategoryStrings) -> Decoder:
        return Decoder(self._schema, strings)

    def _encode_rows(self, rows: Rows) -> tuple[Rows, EncodingPlan, Float64Array, EncodingReport]:
        """Encode without validating. Also returns the flattened rows and their plan."""
        plan, report = self.get_plan(get_column_names(rows)), EncodingReport()
        if (features := plan.try_encode_numbers(rows)) is None:
            if (flat_rows := flatten_rows(rows)) is not rows:
                rows, plan = flat_rows, self.get_plan(get_column_names(flat_rows))
            features = plan.encode(rows, report)
        return rows, plan, features, report

    def _update_schema(
        self, plan: EncodingPlan, rows: Rows, report: EncodingReport, weights: Float64Array
    ) -> SchemaUpdate:
        """Learn the columns' changes from the rows of nonzero weight."""
        is_unmapped = bool(plan.unmapped_columns) and (
            isinstance(rows, Table | NamedArray) or plan.has_unmapped_values(rows)
        )
        if not (is_unmapped or report.outdated_names):
            return SchemaUpdate(self._schema, self._candidates)
        is_unrecognized = self._schema.features and not plan.has_known_columns
        if is_unrecognized and plan.names == make_default_names(len(plan.names)):
            raise InvalidInputError(f"These rows need column names. {self._describe_features()}")
        return update_schema(plan, self._candidates, rows, report.outdated_names, weights > 0)

    def _report_findings(
        self,
        plan: EncodingPlan,
        rows: Rows,
        report: EncodingReport,
        warnings: list[InputWarning] | None,
    ) -> None:
        """Raise an error for invalid values, and append the other findings to `warnings`."""
        plan.check_values(report, self._schema)
        if warnings is not None:
            warnings += input_warnings.iter_value_warnings(plan, report)
            warnings += input_warnings.iter_missing_column_warnings(plan, rows)

    def _describe_features(self) -> str:
        names = [
            name for name, type_name in self.column_types.items() if type_name in FEATURE_TYPES
        ]
        return f"The features are: {format_names(names)}."

    def to_state(self) -> dict[str, Any]:
        return dump_encoder(self._schema, self._label_encoder, self._candidates)

    @classmethod
    def from_state(cls, state: object) -> Encoder:
        return cls()._from_parts(*load_encoder(state))

    def __reduce__(self) -> tuple[object, ...]:
        return type(self).from_state, (self.to_state(),)
