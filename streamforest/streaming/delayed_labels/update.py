"""Turns requests with labels, and the passage of time, into one journaled update."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from streamforest.data.column_types import IGNORE_TYPE
from streamforest.data.labels import EncodedLabels
from streamforest.errors import InvalidInputError, remap_error_rows
from streamforest.models.numerics.arrays import Int32Array
from streamforest.schemas import InputWarning, Label
from streamforest.streaming import label_leakage
from streamforest.streaming.batch_preparation import BatchPreparer
from streamforest.streaming.config import ModelConfig
from streamforest.streaming.delayed_labels.cohort import (
    COHORT_ROWS,
    DEFERRED,
    EXPIRED,
    FREE,
    LEARNED,
    PENDING,
    REPLACED,
)
from streamforest.streaming.delayed_labels.rows import PendingPrediction, unpack_predictions
from streamforest.streaming.delayed_labels.scheduler import (
    MAX_ROWS_PER_UPDATE,
    CohortView,
    LabelScheduler,
    SequenceNumbers,
)
from streamforest.streaming.delayed_labels.selection import classify_targets
from streamforest.streaming.delayed_labels.store import PendingLabelStore, StoreChanges
from streamforest.streaming.recorded import score_rows
from streamforest.streaming.serialized_rows import deserialize_rows
from streamforest.streaming.training_batch import TrainingBatch
from streamforest.streaming.warnings import merge_warnings
from streamforest.utils.serialization import State

_FIELDS_BY_STATUS = {FREE: "unknown_ids", EXPIRED: "expired_ids", LEARNED: "already_learned_ids"}


class LabelUpdate(NamedTuple):
    """Applying it takes no decision, so a replay gives the same model under any later version."""

    changes: StoreChanges
    batches: list[TrainingBatch]  # The new classes, if any, and then the rows that are due.

    def to_state(self) -> State:
        changes = self.changes
        return {
            "labeled": changes.labeled,
            "labels": changes.labels,
            "targets": changes.targets,
            "learned": changes.learned,
            "discarded": changes.discarded,
            "expired": changes.expired,
            "default_count": changes.default_count,
            "retain_learned": changes.retain_learned,
            "now": changes.now,
            "scheduler": changes.scheduler.to_state(),
            "batches": [batch.to_state() for batch in self.batches],
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        changes = StoreChanges(
            labeled=state["labeled"],
            labels=state["labels"],
            targets=state["targets"],
            learned=state["learned"],
            discarded=state["discarded"],
            expired=state["expired"],
            default_count=state["default_count"],
            retain_learned=state["retain_learned"],
            now=state["now"],
            scheduler=LabelScheduler.from_state(state["scheduler"]),
        )
        return cls(changes, [TrainingBatch.from_state(batch) for batch in state["batches"]])


@dataclass
class _Request:
    numbers: list[int]
    fields: dict[str, Any] = field(default_factory=dict)  # Of its `LearnResult`.


class LabelUpdateBuilder:
    """Changes nothing. Only the thread that learns may use it."""

    def __init__(self, store: PendingLabelStore, preparer: BatchPreparer, now: float) -> None:
        self._store = store
        self._preparer = preparer
        self._now = now
        self._encoder = preparer.encoder
        self._labels: dict[int, int] = {}  # By sequence number.
        self._targets: dict[int, float] = {}  # The same labels as numbers.
        self._requests: list[_Request] = []
        self._warnings: list[InputWarning] = []
        self._has_ids = False
        self._deferred_count = 0  # With the new labels, before any row is learned or discarded.

    def add_request(self, ids: Sequence[Any], labels: Sequence[Any]) -> None:
        """A later label for an id replaces an earlier one. An invalid label refuses them all."""
        if len(ids) != len(labels):
            raise InvalidInputError(f"There are {len(ids)} ids but {len(labels)} labels.")
        with self._store.lock.lock_for_reading():
            indices_by_number, fields = self._match_ids(ids)
        numbers = sorted(indices_by_number)  # So that class indices do not depend on the order.
        if numbers:
            indices = [indices_by_number[number] for number in numbers]
            with remap_error_rows(indices.__getitem__):
                encoded, encoder = self._preparer.encode_labels(
                    [labels[index] for index in indices], self._encoder, self._warnings
                )
            fields["new_classes"] = encoder.classes[len(self._encoder.classes) :]
            self._encoder = encoder
            self._labels |= self._store_targets(numbers, encoded)
        self._requests.append(_Request(numbers, fields))
        self._has_ids |= len(ids) > 0

    def build(self, retain_learned: bool) -> tuple[LabelUpdate, list[TrainingBatch]]:
        """Also returns an empty batch for each request, which carries that request's result."""
        with self._store.lock.lock_for_reading():
            changes, due_labels = self._plan_changes(retain_learned)
            rows = self._store.read_rows(changes.learned)
        batches = []
        if self._encoder is not self._preparer.encoder:
            batches.append(replace(TrainingBatch.create_empty(), encoder=self._encoder))
        is_learned = np.array(self._prepare_rows(rows, due_labels, batches), bool)
        discarded = np.union1d(changes.discarded, changes.learned[~is_learned])
        changes = changes._replace(learned=changes.learned[is_learned], discarded=discarded)
        return LabelUpdate(changes, batches), self._build_results(changes, batches)

    def _store_targets(self, numbers: list[int], labels: EncodedLabels) -> dict[int, int]:
        """Return the classes that the scheduler sees."""
        if self._encoder.declared_task != "classification":
            targets = self._encoder.convert_to_targets(labels)
            self._targets.update(zip(numbers, targets.tolist(), strict=True))
        if self._encoder.task == "regression":
            cohorts = self._store.cohorts
            thresholds = [cohorts[n // COHORT_ROWS].thresholds[n % COHORT_ROWS] for n in numbers]
            labels = classify_targets(labels, np.array(thresholds), np.array(numbers))
        return dict(zip(numbers, labels.tolist(), strict=True))

    def _get_due_labels(self, due: list[int], views: dict[int, CohortView]) -> list[Label]:
        if self._encoder.task == "classification":
            classes = self._encoder.classes
            return [classes[views[n // COHORT_ROWS].labels[n % COHORT_ROWS]] for n in due]
        cohorts = self._store.cohorts
        return [
            self._targets.get(n, cohorts[n // COHORT_ROWS].targets[n % COHORT_ROWS]) for n in due
        ]

    def _match_ids(self, ids: Sequence[Any]) -> tuple[dict[int, int], dict[str, Any]]:
        store, expiry_time = self._store, get_expiry_time(self._preparer.config, self._now)
        indices_by_number: dict[int, int] = {}
        unmatched: dict[int, int] = {}  # The status, by index in `ids`.
        absent = []
        for index, row_id in enumerate(ids):
            if (number := store.numbers.get(str(row_id))) is None:
                absent.append(index)
                continue
            cohort, offset = store.cohorts[number // COHORT_ROWS], number % COHORT_ROWS
            if cohort.status[offset] == LEARNED:
                unmatched[index] = LEARNED
            elif cohort.expires_at[offset] <= expiry_time:
                unmatched[index] = EXPIRED
            else:
                indices_by_number[number] = index
        if absent:
            statuses = store.get_finished_status([str(ids[index]) for index in absent])
            unmatched.update(zip(absent, statuses, strict=True))
        fields: dict[str, Any] = {name: [] for name in _FIELDS_BY_STATUS.values()}
        for index, status in sorted(unmatched.items()):
            fields[_FIELDS_BY_STATUS[status]].append(ids[index])
        return indices_by_number, fields

    def _plan_changes(self, retain_learned: bool) -> tuple[StoreChanges, list[Label]]:
        """Also returns the labels of the rows that are due."""
        store, config = self._store, self._preparer.config
        scheduler = store.scheduler.observe_labels(*_to_arrays(self._labels))
        defaults = self._find_default_labels()
        labeled, labels = _to_arrays(defaults | self._labels)
        views = self._create_views(labeled, labels)
        expired, overdue = self._find_overdue_rows(views)
        if config.paused:
            due, discarded = overdue[:0], overdue
        elif config.label_policy:
            due, scheduler = scheduler.select_labeled_prefix(views, store.next_number)
            discarded = due[:0]
        else:
            watermark = max([scheduler.watermark, *expired[-1:], *overdue[-1:]])
            due, scheduler = scheduler.select_due_rows(
                views, set((labeled // COHORT_ROWS).tolist()), int(watermark), store.next_number
            )
            discarded = np.setdiff1d(overdue[overdue < scheduler.cursor], due)
        targets = np.array([self._targets[n] for n in labeled.tolist()]) if self._targets else None
        counts = len(defaults), retain_learned, self._now
        changes = StoreChanges(
            labeled, labels, due, discarded, expired, *counts, scheduler, targets
        )
        return changes, self._get_due_labels(due.tolist(), views)

    def _find_default_labels(self) -> dict[int, int]:
        config, defaults = self._preparer.config, dict[int, int]()
        if config.paused or not (policy := config.label_policy):
            return defaults
        cutoff = self._now - policy["timeout_seconds"]
        for index, cohort in self._store.cohorts.items():
            if cohort.first_pending_at <= cutoff and len(defaults) < MAX_ROWS_PER_UPDATE:
                offsets = np.flatnonzero(
                    (cohort.status == PENDING) & (cohort.predicted_at <= cutoff)
                )
                defaults |= dict.fromkeys((index * COHORT_ROWS + offsets).tolist(), 0)
        if not (numbers := list(defaults.keys() - self._labels.keys())):
            return {}
        label, _ = self._encoder.encode_labels([policy["default_label"]])
        return self._store_targets(numbers, label.repeat(len(numbers)))

    def _create_views(self, labeled: SequenceNumbers, labels: Int32Array) -> dict[int, CohortView]:
        # Until it has learned two classes, a model's probabilities are no expectation.
        model = self._preparer.model
        has_expectation = (
            model.task == "regression" or model.n_classes - len(model.empty_classes) > 1
        )
        views = {
            index: CohortView(
                c.status,
                c.labels,
                c.probabilities if has_expectation else c.probabilities[:, :0],
                bool(c.counts[DEFERRED]),
            )
            for index, c in self._store.cohorts.items()
            if c.counts[PENDING] or c.counts[DEFERRED] or c.counts[REPLACED]
        }
        self._deferred_count = sum(c.counts[DEFERRED] for c in self._store.cohorts.values())
        indices, offsets = np.divmod(labeled, COHORT_ROWS)
        for index in np.unique(indices).tolist():
            view, span = views[index], slice(*indices.searchsorted([index, index + 1]))
            status, view_labels = view.status.copy(), view.labels.copy()
            self._deferred_count += int(np.count_nonzero(status[offsets[span]] != DEFERRED))
            status[offsets[span]], view_labels[offsets[span]] = DEFERRED, labels[span]
            views[index] = view._replace(status=status, labels=view_labels, has_deferred=True)
        return views

    def _find_overdue_rows(
        self, views: dict[int, CohortView]
    ) -> tuple[SequenceNumbers, SequenceNumbers]:
        """The pending and the deferred rows whose retention has ended."""
        expiry_time = get_expiry_time(self._preparer.config, self._now)
        found: dict[int, list[int]] = {PENDING: [], DEFERRED: []}
        for index, view in views.items():
            if (cohort := self._store.cohorts[index]).first_expiry <= expiry_time:
                for status, numbers in found.items():
                    is_overdue = (view.status == status) & (cohort.expires_at <= expiry_time)
                    numbers += (index * COHORT_ROWS + np.flatnonzero(is_overdue)).tolist()
        return np.array(found[PENDING], np.int64), np.array(found[DEFERRED], np.int64)

    def _prepare_rows(
        self, rows: list[PendingPrediction], labels: list[Label], batches: list[TrainingBatch]
    ) -> list[bool]:
        """Append batches of the rows that can be learned, and return which those are."""
        if not rows:
            return []
        try:
            table = deserialize_rows([row.row for row in rows])
            recorded = unpack_predictions(rows, self._preparer.model, self._encoder.task)
            batch = self._preparer.prepare_batch(table, labels, None, batches, keep_order=True)
        except (ValueError, TypeError) as error:  # A type was declared since, or a file is damaged.
            if len(rows) > 1:
                middle = len(rows) // 2
                first_half = self._prepare_rows(rows[:middle], labels[:middle], batches)
                return first_half + self._prepare_rows(rows[middle:], labels[middle:], batches)
            column, cause = None, "Its stored data is damaged."
            if isinstance(error, InvalidInputError):
                column, cause = error.column, error.detail
            detail = f"A labeled row cannot be learned, and was discarded. {cause}"
            self._warnings.append(
                InputWarning(code="row_discarded", column=column, count=1, detail=detail)
            )
            return [False]
        batches.append(replace(batch, recorded=recorded))
        return [True] * len(rows)

    def _build_results(
        self, changes: StoreChanges, batches: list[TrainingBatch]
    ) -> list[TrainingBatch]:
        """Each request is credited with its own rows, and the last with all the others too."""
        scored = [(b.recorded.predicted, b.encoded.labels) for b in batches if b.recorded]
        learned, finished = changes.learned.tolist(), {*changes.learned, *changes.discarded}
        last = len(self._requests) - 1
        owners_by_number = {
            n: i for i, request in enumerate(self._requests) for n in request.numbers
        }
        owners = np.array([owners_by_number.get(number, last) for number in learned], int)
        types = self._encoder.declared_types  # Pending rows are stored without ignored columns.
        warnings = [
            w
            for batch in batches
            for w in batch.result_fields.get("warnings", ())
            if w["code"] != "unused_declaration" or types.get(w["column"] or "") != IGNORE_TYPE
        ]
        if self._has_ids:
            warnings += label_leakage.pop_postponed_warnings(self._preparer.model)
        else:  # Nobody reads the result of an update by the timer.
            label_leakage.postpone_warnings(self._preparer.model, warnings)
        warnings = merge_warnings([*self._warnings, *warnings])
        if changes.scheduler.is_selective and (count := self._deferred_count - len(finished)):
            warnings.append(build_selection_warning(count))
        new_columns = [name for b in batches for name in b.result_fields.get("new_columns", ())]
        results = []
        for index, request in enumerate(self._requests):
            is_own = owners == index
            fields = request.fields | {
                "learned": int(is_own.sum()),
                "deferred": sum(number not in finished for number in request.numbers),
                "new_columns": new_columns if index == last else [],
                "warnings": warnings,
            }
            if scored:
                predicted, labels = (
                    np.concatenate(parts)[is_own] for parts in zip(*scored, strict=True)
                )
                fields |= score_rows(predicted, labels, np.ones(len(labels)))
            results.append(replace(TrainingBatch.create_empty(), result_fields=fields))
        return results


def get_expiry_time(config: ModelConfig, now: float) -> float:
    """Rows that wait for a policy's timeout do not expire, unless the model stays paused."""
    if not (policy := config.label_policy):
        return now
    return now - policy["timeout_seconds"] if config.paused else -math.inf


def is_update_due(store: PendingLabelStore, config: ModelConfig, now: float) -> bool:
    """Whether an update without any request would change something. It takes no lock."""
    expiry_time, policy = get_expiry_time(config, now), config.label_policy
    cutoff = now - policy["timeout_seconds"] if policy and not config.paused else -math.inf
    scheduler = store.scheduler
    # A policy that was just set releases the labels that failed the selection test.
    has_due_rows = scheduler.has_backlog or (policy is not None and scheduler.cursor > 0)
    return (has_due_rows and not config.paused) or any(
        cohort.first_expiry <= expiry_time
        or cohort.first_pending_at <= cutoff
        or cohort.first_learned_expiry <= now
        or cohort.counts[REPLACED]
        for cohort in list(store.cohorts.values())
    )


def build_selection_warning(deferred_count: int) -> InputWarning:
    detail = (
        f"{deferred_count:,} labels are deferred, because the labeled rows are not a fair sample "
        "of the predicted ones: some outcomes are labeled sooner or more often than others. They "
        "are learned once the other labels arrive. If no label means a default class, set "
        'label_policy, such as {"default_label": "ok", "timeout_seconds": 2592000}.'
    )
    return InputWarning(code="selective_labels", column=None, count=deferred_count, detail=detail)


def _to_arrays(labels: dict[int, int]) -> tuple[SequenceNumbers, Int32Array]:
    numbers = sorted(labels)
    return np.array(numbers, np.int64), np.array([labels[n] for n in numbers], np.int32)
