"""Stacking for regression, which scores its members by their absolute error."""

import numpy as np

from streamforest.models.base import MiniBatch
from streamforest.models.ensemble.ensemble import Ensemble
from streamforest.models.ensemble.members import Members
from streamforest.models.ensemble.meta_learner import MetaLearnerSettings
from streamforest.models.ensemble.regression_meta_learner import RegressionMetaLearner
from streamforest.models.ensemble.stacking import MAX_PROVISIONAL_SAMPLES, Stacking
from streamforest.models.ensemble.strategy import MemberScores
from streamforest.models.numerics.arrays import Float32Array
from streamforest.models.state import stored
from streamforest.models.task import MEAN, TOTAL_WEIGHT, TargetRescaling


@stored()
class RegressionEnsemble(Ensemble):
    SCORE_NAME = "mae"

    def __init__(self, members: Members, settings: MetaLearnerSettings) -> None:
        meta_learner = RegressionMetaLearner(members.n_own_votes, settings)
        super().__init__(Stacking(members, meta_learner, defer_refits=True))

    @property
    def provisional_capacity(self) -> int:
        """Even without a provisional member, a sample counts at once through its residual."""
        capacity = super().provisional_capacity
        return MAX_PROVISIONAL_SAMPLES if capacity is None else capacity

    def apply_target_rescaling(self, rescale: TargetRescaling) -> None:
        self.strategy.apply_target_rescaling(rescale)
        errors = (self.score_sums / np.maximum(self.prediction_counts, 1)).astype(np.float32)
        self.score_sums = rescale.convert_differences(errors) * self.prediction_counts

    def _update_scores(self, batch: MiniBatch, votes: Float32Array) -> MemberScores:
        """No vote counts as correct, so stacking never shortens a member's window."""
        own_votes = votes[:, : self.members.n_own_votes]
        has_prediction = own_votes[:, :, TOTAL_WEIGHT]
        errors = np.abs(own_votes[:, :, MEAN] - batch.samples.labels[:, None]) * has_prediction
        self._add_scores(errors, has_prediction)
        return MemberScores(has_prediction, np.zeros(errors.shape, np.bool_))
