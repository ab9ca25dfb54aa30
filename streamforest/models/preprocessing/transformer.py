"""Online transformation of raw features (inputs) into the features that learners use (outputs)."""

from functools import partial

import numpy as np

from streamforest.errors import InvalidInputError
from streamforest.models import state
from streamforest.models.base import UNBOUNDED, FeatureTransform
from streamforest.models.batches import EncodedBatch
from streamforest.models.numerics.arrays import (
    BoolArray,
    Float32Array,
    Float64Array,
    IndexArray,
    pad_features,
    pad_to_lanes,
    resize_array,
)
from streamforest.models.preprocessing import scaling
from streamforest.models.preprocessing.categorical import COLUMN_BYTES, CategoricalEncoder
from streamforest.models.preprocessing.scaling import INPUT_SPEC, NO_INDEX
from streamforest.models.state import Serializable, stored
from streamforest.models.task import LabelArray

MIN_RECENT_ROWS, MAX_RECENT_ROWS = 2, 256
MEDIAN_ROWS = 31
MAX_CHECK_INTERVAL = 1000  # Rows between two checks of the scaling.
MAX_DENSE_INPUTS, MIN_DENSE_INPUTS = 1000, 16  # See `add_sparse_inputs`.
MAX_SPARSE_DENSITY, MIN_SPARSITY_ROWS = 0.1, 20


@stored(
    "by_range",
    "rows_seen",
    "inputs",
    "categorical_encoder",
    "recent_rows",
    "recent_rows_budget",
    "next_check_row",
    "n_features_out",
)
class FeatureTransformer(Serializable):
    """Maps float64 rows of any scale, with missing values and categories, to bounded float32.

    Outputs are only appended, and earlier rows are 0 in a new output, so trained learners stay
    valid. An output is rescaled only during the first rows, or if its input drifts out of range.
    """

    def __init__(self, budget: int, by_range: bool) -> None:
        self.by_range = by_range
        self.inputs = np.zeros(0, INPUT_SPEC)
        self.categorical_encoder = CategoricalEncoder(budget // 2)
        self.recent_rows: Float64Array = np.zeros((0, 0))
        self.recent_rows_budget = budget // 2
        self.n_features_out = self.rows_seen = self.next_check_row = 0

    @property
    def categorical(self) -> BoolArray:
        return self.inputs["categorical"]

    @property
    def _is_scalable(self) -> BoolArray:
        return np.asarray(~(self.categorical | self.inputs["hashed_only"]))

    @property
    def n_reserved_outputs(self) -> int:
        """`n_features_out`, plus one for each numeric input that has been constant until now."""
        is_unassigned = (self.inputs["output_index"] == NO_INDEX) & self._is_scalable
        return self.n_features_out + int(np.count_nonzero(is_unassigned))

    @staticmethod
    def get_min_bytes(n_inputs: int, n_categorical: int) -> int:
        return n_inputs * (INPUT_SPEC.itemsize + 8 * MIN_RECENT_ROWS) + n_categorical * COLUMN_BYTES

    def conform_rows(self, rows: Float64Array) -> Float64Array:
        """Pad `rows` to every known input, in the only array type that kernels are compiled for."""
        if rows.shape[1] < len(self.inputs):
            rows = pad_features(rows, len(self.inputs))
        if rows.dtype == np.float64 and rows.flags.carray:
            return rows
        return np.array(rows, np.float64, order="C")

    def transform_with_status(self, rows: Float64Array) -> tuple[Float32Array, bool]:
        """Return the outputs, and whether they represent every value without `add_outputs`."""
        rows = self.conform_rows(rows)
        features = np.zeros((len(rows), pad_to_lanes(self.n_features_out)), np.float32)
        is_complete = scaling.scale_rows(self.inputs, rows, features)
        if len(self.categorical_encoder):
            is_complete &= self.categorical_encoder.encode_rows(rows, features)
        return features, is_complete and rows.shape[1] == len(self.inputs)

    def transform(self, rows: Float64Array) -> Float32Array:
        return self.transform_with_status(rows)[0]

    def check_features(self, categorical: BoolArray) -> None:
        """Raise `InvalidInputError` if inputs with this categorical mask are not supported."""

    def add_sparse_inputs(self, batch: EncodedBatch) -> None:
        """If `batch` adds very many inputs, leave those that are mostly 0 to the hasher."""
        n_known = len(self.inputs)
        if len(batch.categorical) - n_known <= MAX_DENSE_INPUTS or len(batch) < MIN_SPARSITY_ROWS:
            return
        self._add_inputs(batch.categorical)
        densities = np.count_nonzero(batch.rows.dense[:, n_known:], axis=0) / len(batch)
        is_sparse = (densities < MAX_SPARSE_DENSITY) & ~batch.categorical[n_known:]
        is_sparse[np.argsort(-densities, kind="stable")[:MIN_DENSE_INPUTS]] = False
        self.inputs["hashed_only"][n_known:] = is_sparse

    def add_outputs(self, batch: EncodedBatch, max_outputs: int = UNBOUNDED) -> None:
        """Assign outputs to the batch's new inputs, missing indicators and categories.

        A numeric input always gets its output. The others are added only up to `max_outputs`.
        """
        self._add_inputs(batch.categorical)
        rows = self.conform_rows(batch.rows.dense)
        needs_indicator = (np.isnan(rows) != self.inputs["missing_by_default"]).any(axis=0)
        needs_indicator &= ~self.inputs["hashed_only"]
        n_available = max(0, max_outputs - self.n_reserved_outputs)
        self._assign_outputs("indicator_index", needs_indicator, n_available)
        self._fit_constant_inputs(rows)
        self._assign_outputs("output_index", self.inputs["spread"] > 0)
        max_outputs -= self.n_reserved_outputs - self.n_features_out
        self.n_features_out = self.categorical_encoder.add_outputs(
            rows, self.n_features_out, max_outputs
        )

    def update_scaling(self, batch: EncodedBatch) -> FeatureTransform | None:
        """Call after `add_outputs`. If a scale changes, return the map from old to new outputs."""
        is_initial = 0 < self.rows_seen < MAX_RECENT_ROWS
        self.rows_seen += len(batch)
        if self.rows_seen + MAX_RECENT_ROWS >= self.next_check_row:
            self._append_recent_rows(batch.rows.dense)
        if self.rows_seen < self.next_check_row:
            return None
        self._schedule_check()
        if is_initial:
            return self._refit_inputs(self.inputs["spread"] > 0, force=True)
        return self._refit_inputs(
            scaling.find_misscaled(self.inputs, self.recent_rows, self.rows_seen)
        )

    def count_fitted_rows(self, n_rows: int) -> None:
        """Count rows that need no `update_scaling`, as the scales were fitted to all of them."""
        self.rows_seen += n_rows
        self._schedule_check()

    def learn_labels(self, rows: Float64Array, labels: LabelArray) -> None:
        """Update the target encodings. Transform `rows` first, or their labels would leak."""
        if len(self.categorical_encoder):
            self.categorical_encoder.learn_labels(self.conform_rows(rows), labels)

    def get_output_mapping(self) -> tuple[IndexArray, IndexArray]:
        """Return the assigned output indices, and the input index of each."""
        encoded_outputs, encoded_inputs = self.categorical_encoder.get_output_mapping()
        outputs = np.concatenate([self.inputs["output_index"], self.inputs["indicator_index"]])
        inputs = np.tile(np.arange(len(self.inputs)), 2)[outputs != NO_INDEX]
        outputs = outputs[outputs != NO_INDEX]
        return np.concatenate([outputs, encoded_outputs]), np.concatenate([inputs, encoded_inputs])

    def sum_by_input(self, output_values: Float32Array) -> Float64Array:
        outputs, inputs = self.get_output_mapping()
        return np.bincount(inputs, output_values[outputs], len(self.inputs)).astype(np.float64)

    def compute_median_row(self) -> Float64Array:
        """Return each input's median over the last `MEDIAN_ROWS` buffered rows, or NaN."""
        return np.asarray(scaling.compute_quantiles(self.recent_rows[-MEDIAN_ROWS:], 0.5)[0])

    def validate_state(self) -> None:
        outputs, n_inputs = np.sort(self.get_output_mapping()[0]), len(self.inputs)
        state.check_equal("n_features_out", self.n_features_out, len(outputs))
        state.check_absent("skipped or repeated output indices", outputs != np.arange(len(outputs)))
        state.check_range("width of recent_rows", self.recent_rows.shape[1], n_inputs + 1)
        columns = self.categorical_encoder.one_hot.columns
        state.check_range("input_index", columns["input_index"], n_inputs)
        scaled = self.inputs[self.inputs["spread"] != 0]
        state.check_absent("scaled inputs without output_index", scaled["output_index"] == NO_INDEX)
        state.check_finite("origin", scaled["origin"])
        state.check_finite("spread", scaled["spread"])

    def _schedule_check(self) -> None:
        self.next_check_row = self.rows_seen + min(self.rows_seen, MAX_CHECK_INTERVAL)

    def _add_inputs(self, categorical: BoolArray) -> None:
        n_known = len(self.inputs)
        self.inputs = resize_array(self.inputs, max(n_known, len(categorical)))
        new = self.inputs[n_known:]
        new["origin"], new["missing_by_default"] = np.nan, self.rows_seen > 0
        new["output_index"] = new["indicator_index"] = NO_INDEX
        new["categorical"] = categorical[n_known:]
        self.categorical_encoder.add_inputs(n_known + np.flatnonzero(new["categorical"]))

    def _assign_outputs(self, field: str, is_needed: BoolArray, max_count: int = UNBOUNDED) -> None:
        unassigned = np.flatnonzero(is_needed & (self.inputs[field] == NO_INDEX))[:max_count]
        self.inputs[field][unassigned] = self.n_features_out + np.arange(len(unassigned))
        self.n_features_out += len(unassigned)

    def _append_recent_rows(self, rows: Float64Array) -> None:
        row_bytes = 8 * max(1, len(self.inputs))
        max_rows = min(MAX_RECENT_ROWS, max(MIN_RECENT_ROWS, self.recent_rows_budget // row_bytes))
        new_rows = self.conform_rows(rows)[-max_rows:]
        old_rows = self.recent_rows[max(0, len(self.recent_rows) + len(new_rows) - max_rows) :]
        self.recent_rows = np.concatenate([self.conform_rows(old_rows), new_rows])

    def _fit_constant_inputs(self, rows: Float64Array) -> None:
        """Fit the scale of the numeric inputs that have been constant or missing until now."""
        is_constant = (self.inputs["spread"] == 0) & self._is_scalable
        old = self.inputs[is_constant]
        values = np.concatenate([rows[:, is_constant], old["origin"][None]])
        new = scaling.fit_scaler(old, values, self.by_range)
        # Earlier rows were mapped to 0, so an existing origin must not change.
        new["origin"] = np.where(np.isnan(old["origin"]), new["origin"], old["origin"])
        self.inputs[is_constant] = new

    def _refit_inputs(self, mask: BoolArray, force: bool = False) -> FeatureTransform | None:
        """Refit the inputs in `mask` to `recent_rows`. Without `force`, ignore small changes."""
        if not mask.any():
            return None
        old = self.inputs[mask]
        new = scaling.fit_scaler(old, self.recent_rows[:, mask], self.by_range)
        with np.errstate(over="ignore"):
            max_shift = np.nan_to_num(scaling.MAX_SCALED_DISTANCE * old["spread"])
            is_shifted = np.abs(new["origin"] - old["origin"]) > max_shift
            is_resized = (new["spread"] > max_shift / 2) | (new["spread"] < old["spread"] / 4)
        # The spread of a trending input grows geometrically, so it is rescaled ever less often.
        new["spread"] = np.maximum(new["spread"], max_shift * is_shifted)
        update = (new["spread"] > 0) & (is_shifted | is_resized | force)
        if not force:  # An input that is narrow only in bursts would be rescaled back and forth.
            new["next_shrink_row"][new["spread"] < old["spread"]] = 2 * self.rows_seen
        self.inputs[mask] = np.where(update, new, old)
        return partial(scaling.rescale_features, old[update], new[update]) if update.any() else None


@stored("grid_size")
class GridFeatureTransformer(FeatureTransformer):
    """For a sequence or an image, whose patches must be comparable.

    The first `grid_size` inputs map to the first outputs, with one common scale that never changes.
    """

    def __init__(self, budget: int, grid_size: int) -> None:
        super().__init__(budget, by_range=False)
        self.grid_size = grid_size

    def check_features(self, categorical: BoolArray) -> None:
        if len(categorical) != self.grid_size or categorical.any():
            raise InvalidInputError(
                f"The parameter shape takes {self.grid_size:,} numeric features and no others, but"
                f" the rows have {np.sum(~categorical):,} numeric and {np.sum(categorical):,}"
                " categorical."
            )

    def add_outputs(self, batch: EncodedBatch, max_outputs: int = UNBOUNDED) -> None:
        if not len(self.inputs):
            self._add_inputs(batch.categorical)
            size = self.grid_size
            grid, pooled = self.inputs[:size], batch.rows.dense[:, :size].reshape(-1, 1)
            [common] = scaling.fit_scaler(grid[:1], pooled[:: 1 + len(pooled) // 10**6], True)
            grid["origin"], grid["spread"] = np.nan_to_num(common["origin"]), common["spread"] or 1
            grid["output_index"], self.n_features_out = np.arange(size), size
        super().add_outputs(batch, max_outputs)

    def _refit_inputs(self, mask: BoolArray, force: bool = False) -> FeatureTransform | None:
        return super()._refit_inputs(mask & (np.arange(len(mask)) >= self.grid_size), force)
