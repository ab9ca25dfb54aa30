"""The preprocessing of a `Model`, from encoded rows to the features that its learner gets."""

from dataclasses import replace

import numpy as np

from streamforest.models.base import Features
from streamforest.models.batches import EncodedBatch, EncodedRows
from streamforest.models.memory import SUMMARY_FRACTION, MemoryPlanner, ModelShape
from streamforest.models.numerics.arrays import BoolArray, Float32Array, pad_to_lanes
from streamforest.models.numerics.sparse import SparseRows
from streamforest.models.params import Params
from streamforest.models.preprocessing.hashing import FeatureHasher
from streamforest.models.preprocessing.summary import FIT_BLOCKS, TokenSummarizer
from streamforest.models.preprocessing.transformer import FeatureTransformer, GridFeatureTransformer
from streamforest.models.state import Serializable, stored
from streamforest.models.task import TargetRescaling


@stored("summarizer", "transformer", "hasher")
class FeaturePipeline(Serializable):
    """Rows pass the summarizer first. The other methods take its output, except `fit_transform`."""

    def __init__(self, params: Params, seed: int) -> None:
        budget = params.budget
        self.summarizer = TokenSummarizer(int(budget * SUMMARY_FRACTION), params.task)
        self.transformer = (
            GridFeatureTransformer(budget // 16, params.grid_size)
            if params.grid_size
            else FeatureTransformer(budget // 16, params.scales_by_range)
        )
        self.hasher = FeatureHasher(seed)
        self.uses_hashed_features = params.uses_hashed_features
        self.planner = MemoryPlanner(params)

    def transform_rows(self, rows: EncodedRows) -> tuple[Features, bool]:
        """Return the features, and whether they represent every value without `add_outputs`."""
        dense, is_complete = self.transformer.transform_with_status(rows.dense)
        return Features(dense, self.hash_rows(rows)), is_complete

    def hash_rows(self, rows: EncodedRows) -> SparseRows | None:
        if not self.uses_hashed_features:
            return None
        rows = EncodedRows(self.transformer.conform_rows(rows.dense), rows.tokens)
        return self.hasher.hash_rows(self.transformer.inputs, rows, self.transformer.rows_seen)

    def fit_transform(
        self, batch: EncodedBatch, n_classes: int, target_encode: bool
    ) -> tuple[EncodedRows, Float32Array]:
        """Return the summarized rows and their dense features. No row sees its own label."""
        if target_encode:
            batch = replace(batch, rows=self.summarizer.fit_summaries(batch))
        self.add_outputs(batch, n_classes)
        transformer, size = self.transformer, max(1, len(batch) // FIT_BLOCKS)
        features = np.empty((len(batch), pad_to_lanes(transformer.n_features_out)), np.float32)
        for index, block in enumerate(batch.iter_blocks(size)):
            features[index * size :][:size] = transformer.transform(block.rows.dense)
            transformer.learn_labels(block.rows.dense, block.labels * target_encode)
        transformer.count_fitted_rows(len(batch))
        return batch.rows, features

    def add_outputs(self, batch: EncodedBatch, n_classes: int) -> None:
        if self.uses_hashed_features:
            self.transformer.add_sparse_inputs(batch)
        shape = self.extend_shape(batch.categorical, n_classes)
        self.transformer.add_outputs(batch, self.planner.get_max_outputs(shape))

    def select_crosses(self, relevance: Float32Array) -> None:
        if self.uses_hashed_features:
            self.hasher.select_crossed_inputs(self.transformer.sum_by_input(relevance))

    def apply_target_rescaling(self, rescale: TargetRescaling) -> None:
        self.transformer.categorical_encoder.apply_target_rescaling(rescale)
        self.summarizer.model.apply_target_rescaling(rescale)

    def get_shape(self, n_classes: int) -> ModelShape:
        transformer = self.transformer
        n_inputs, n_categorical = len(transformer.inputs), len(transformer.categorical_encoder)
        n_outputs, has_tokens = transformer.n_features_out, self.summarizer.model.n_classes > 0
        n_hashed = int(np.count_nonzero(transformer.inputs["hashed_only"]))
        return ModelShape(n_inputs, n_categorical, n_outputs, n_classes, has_tokens, n_hashed)

    def extend_shape(self, categorical: BoolArray, n_classes: int) -> ModelShape:
        """The shape with these inputs and classes, before any output is assigned to them."""
        n_inputs, n_categorical, *others = self.get_shape(n_classes)
        new_inputs = categorical[n_inputs:]
        n_categorical += int(np.count_nonzero(new_inputs))
        return ModelShape._make((n_inputs + len(new_inputs), n_categorical, *others))

    def check_capacity(self, categorical: BoolArray, n_classes: int, n_known_classes: int) -> None:
        self.transformer.check_features(categorical)
        shape = self.extend_shape(categorical, max(n_classes, n_known_classes))
        # A model from release 0.1.0 may already exceed its budget.
        if shape != self.get_shape(n_known_classes):
            n_new_inputs = shape.n_inputs - len(self.transformer.inputs)
            n_outputs = self.transformer.n_reserved_outputs + n_new_inputs
            self.planner.check_shape(shape._replace(n_outputs=n_outputs))

    def validate_state(self) -> None:
        self.hasher.validate_bounds(len(self.transformer.inputs))
