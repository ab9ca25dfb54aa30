"""The members of an ensemble. Only this module calls their learners, which may be remote proxies.

A vote is one prediction of a row. Most members output one; kNN and boosted trees output two.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamforest.models.base import Features, FeatureTransform, Learner, LearnerOutput, MiniBatch
from streamforest.models.numerics.arrays import (
    BoolArray,
    Float32Array,
    Int32Array,
    pad_to_lanes,
    resize_array,
)
from streamforest.models.numerics.parallel import ParallelExecutor
from streamforest.models.provisional import ProvisionalLearner, ProvisionalSample
from streamforest.models.state import Serializable, check_equal, check_state, stored
from streamforest.models.task import TargetRescaling

SAMPLING_RATE_SPAN = 2000  # Rows in the moving average of a member's sampling rate.
MIN_SAMPLING_RATE = 0.1
MIN_WINDOW_SIZE = 100  # After scaling, since sampling rates multiply in nested ensembles.
COST_PER_MEMBER_ROW = 17  # Approximate, in tree traversals.


@stored("learner", "vote_names", "sampling_rate", "n_rows_seen")
class Member(Serializable):
    """A learner, with a name for each of its votes."""

    def __init__(self, learner: Learner, *vote_names: str) -> None:
        self.learner = learner
        self.vote_names = list(vote_names)
        self.sampling_rate = 1.0  # The fraction of recent rows that it was trained on.
        self.n_rows_seen = 0

    @property
    def is_fitted(self) -> bool:
        return self.learner.shape[1] > 0

    @property
    def window_size(self) -> int:
        """The stream rows that its window spans, including those that it was not trained on."""
        return round(self.learner.window_size / max(self.sampling_rate, MIN_SAMPLING_RATE))

    def scale_window(self, batch: MiniBatch, mask: BoolArray) -> MiniBatch:
        """Scale the window limits by the updated `sampling_rate`, to span the same stream rows."""
        self.n_rows_seen += len(mask)
        alpha = len(mask) / min(self.n_rows_seen, len(mask) + SAMPLING_RATE_SPAN)
        self.sampling_rate = (1 - alpha) * self.sampling_rate + alpha * float(mask.mean())
        rate = max(self.sampling_rate, MIN_SAMPLING_RATE)
        return batch._replace(
            suggested_window_size=max(MIN_WINDOW_SIZE, int(batch.suggested_window_size * rate)),
            max_lookback=max(MIN_WINDOW_SIZE, int(batch.max_lookback * rate)),
        )


class MemberPredictions(NamedTuple):
    """The members' predictions for a batch. A vote that was not computed is all zeros.

    The vote axis holds the members' votes, then the context features, then nested members' votes.
    """

    votes: Float32Array  # [row, vote, padded class]
    n_classes: int  # The classes known at prediction time.
    outputs: list[LearnerOutput | None]  # Of the members that predicted every row.
    auxiliary: list[MemberPredictions]  # Of other learners that the strategy ran.


class MemberBatch(NamedTuple):
    """One member's training batch, and the mask of the rows to train on (None for all)."""

    batch: MiniBatch
    mask: BoolArray | None = None


@stored("members")
class Members(Serializable):
    """Members and their threads. One that is trained on a subset may lack features or classes."""

    def __init__(self, members: list[Member], threads: ParallelExecutor) -> None:
        self.members, self.executor = members, threads
        self.n_own_votes = self.n_nested_votes = 0
        self.has_deferred_refits = False
        # By member, the indices on the vote axis of its own votes and of its nested members' votes:
        self._own_indices: list[int | slice] = []
        self._nested_indices: list[slice | None] = []
        for member in members:
            start, n_own = self.n_own_votes, len(member.vote_names)
            self._own_indices.append(start if n_own == 1 else slice(start, start + n_own))
            # Negative indices, which do not depend on the number of context features.
            stop, n_nested = -self.n_nested_votes, member.learner.n_votes
            self._nested_indices.append(slice(stop - n_nested, stop or None) if n_nested else None)
            self.n_own_votes += n_own
            self.n_nested_votes += n_nested

    def __len__(self) -> int:
        return len(self.members)

    def __iter__(self) -> Iterator[Member]:
        return iter(self.members)

    @property
    def window_size(self) -> int:
        return max(member.window_size for member in self.members)

    def compute_leaves(self, features: Float32Array, n_members: int | None = None) -> Int32Array:
        """Leaf indices by row and tree, for the first `n_members` members or for all."""
        leaves = [
            learner.find_leaves(resize_array(features, len(features), learner.shape[0]))
            for learner in self._get_fitted_learners(n_members)
        ]
        return np.hstack(leaves)

    def allocate_predictions(self, n_rows: int, n_votes: int, n_classes: int) -> MemberPredictions:
        votes = np.zeros((n_rows, n_votes, pad_to_lanes(n_classes)), np.float32)
        return MemberPredictions(votes, n_classes, [None] * len(self.members), [])

    def predict_all(self, inputs: Sequence[Features], predictions: MemberPredictions) -> None:
        """Fill `predictions` for every row. `inputs` holds the features for each member."""
        tasks = [
            partial(self.predict_member, index, features, predictions)
            for index, features in enumerate(inputs)
        ]
        self._run_tasks(tasks, len(predictions.votes))

    def predict_member(
        self,
        index: int,
        features: Features,
        predictions: MemberPredictions,
        mask: BoolArray | None = None,
    ) -> None:
        """Fill one member's part of `predictions`, for the rows in `mask` or for all."""
        if mask is None or mask.all():
            predictions.outputs[index] = self._fill_votes(index, features, predictions, slice(None))
        else:
            self._fill_votes(index, features[mask], predictions, mask)

    def predict_subset(
        self,
        indices: Sequence[int],
        features: Features,
        predictions: MemberPredictions,
        mask: BoolArray | None,
    ) -> None:
        """Run the members at `indices` on the rows in `mask`. They must then learn only those."""
        rows, features = (slice(None), features) if mask is None else (mask, features[mask])

        def fill_output(index: int) -> None:
            predictions.outputs[index] = self._fill_votes(index, features, predictions, rows)

        self._run_tasks([partial(fill_output, index) for index in indices], len(features))

    def _fill_votes(
        self,
        index: int,
        features: Features,
        predictions: MemberPredictions,
        rows: BoolArray | slice,
    ) -> LearnerOutput | None:
        learner = self.members[index].learner
        width, n_classes = learner.shape
        if not n_classes:
            return None
        if width != features.dense.shape[1]:
            features = features.with_dense(resize_array(features.dense, len(features), width))
        output = learner.predict(features)
        own, nested = self._own_indices[index], self._nested_indices[index]
        votes, classes = predictions.votes, slice(output.probabilities.shape[1])
        votes[rows, own, classes] = output.probabilities if type(own) is int else output.votes
        if nested:
            votes[rows, nested, classes] = output.votes
        return output

    def learn(
        self,
        batches: Sequence[MemberBatch | None],
        predictions: MemberPredictions,
        *other_tasks: Callable[[], None],
        defer_refits: bool = False,
    ) -> None:
        """Train each member on its batch, if it has one, concurrently with `other_tasks`."""
        tasks: list[Callable[[], None]] = []
        items = zip(self.members, batches, predictions.outputs, self._nested_indices, strict=True)
        for member, member_batch, output, nested in items:
            if member_batch is None:
                continue
            batch, mask = member_batch
            if batch.votes is not None:
                batch = batch._replace(votes=nested and predictions.votes[:, nested])
            if mask is not None:
                batch = member.scale_window(batch, mask)
                if not mask.all():
                    batch, output = batch.take(mask), None
            if len(batch.samples.labels):
                learner = member.learner
                learn = learner.learn_without_refit if defer_refits else learner.learn
                tasks.append(partial(learn, batch, output))
        self._run_tasks([*tasks, *other_tasks], len(predictions.votes))
        self.has_deferred_refits = defer_refits

    def run_deferred_refits(self) -> Callable[[], None] | None:
        """See `Learner.run_deferred_refit`."""
        if not self.has_deferred_refits:
            return None
        self.has_deferred_refits = False
        commits = [commit for member in self if (commit := member.learner.run_deferred_refit())]

        def commit_all() -> None:
            for commit in commits:
                commit()

        return commit_all  # Even if empty, so that revisions do not depend on where members run.

    def get_provisional_capacity(self, indices: Sequence[int]) -> int | None:
        """Members without provisional updates set no limit: they learn the samples later."""
        capacities = (learner.provisional_capacity for learner, _ in self._get_provisional(indices))
        return min((capacity for capacity in capacities if capacity is not None), default=None)

    def add_provisional_sample(self, indices: Sequence[int], sample: ProvisionalSample) -> None:
        for learner, nested in self._get_provisional(indices):
            member_sample = sample._replace(votes=sample.votes[:, nested]) if nested else sample
            learner.add_provisional_sample(member_sample)

    def rollback_provisional(self, indices: Sequence[int], n_samples: int) -> None:
        for learner, _ in self._get_provisional(indices):
            learner.rollback_provisional(n_samples)

    def apply_rescaling(self, transforms: Sequence[FeatureTransform]) -> None:
        for member, transform in zip(self.members, transforms, strict=True):
            if member.is_fitted:
                member.learner.apply_rescaling(transform)

    def apply_target_rescaling(self, rescale: TargetRescaling) -> None:
        for learner in self._get_fitted_learners():
            learner.apply_target_rescaling(rescale)

    def finish_fit(self) -> None:
        tasks = [learner.finish_fit for learner in self._get_fitted_learners()]
        self._run_tasks(tasks, self.window_size)

    def react_to_drift(self) -> None:
        for learner in self._get_fitted_learners():
            learner.react_to_drift()

    def describe(self) -> list[dict[str, Any]]:
        """One entry per vote."""
        return [
            {"name": name} | member.learner.describe()
            for member in self.members
            for name in member.vote_names
        ]

    def validate_shapes(self, max_widths: Sequence[int], max_classes: int) -> None:
        for index, (member, max_width) in enumerate(zip(self.members, max_widths, strict=True)):
            shape, rate = member.learner.shape, member.sampling_rate
            expected = f"member {index} to have a shape of at most {max_width, max_classes}"
            check_state(shape[0] <= max_width and shape[1] <= max_classes, expected, shape=shape)
            check_state(rate < 2, f"member {index} to have sampling_rate < 2", sampling_rate=rate)

    def validate_fitted(self, n_classes: int) -> None:
        all_fitted = all(member.is_fitted for member in self.members)
        check_equal(f"all members fitted (n_classes={n_classes})", all_fitted, n_classes > 0)

    def _get_provisional(
        self, indices: Sequence[int]
    ) -> Iterator[tuple[ProvisionalLearner, slice | None]]:
        for index in indices:
            if isinstance(learner := self.members[index].learner, ProvisionalLearner):
                yield learner, self._nested_indices[index]

    def _get_fitted_learners(self, n_members: int | None = None) -> list[Learner]:
        return [member.learner for member in self.members[:n_members] if member.is_fitted]

    def _run_tasks(self, tasks: Sequence[Callable[[], Any]], n_rows: int) -> None:
        self.executor.run_tasks(tasks, n_rows * len(self.members) * COST_PER_MEMBER_ROW)
