"""Prequential (test-then-train) evaluation: each block is predicted before it is learned."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from streamforest.data import Table, split_target
from streamforest.errors import InvalidInputError, offset_error_rows, remap_error_rows
from streamforest.schemas import Label
from streamforest.streaming.label_simulation import NEVER, LabelDelays, LabelSimulation
from streamforest.streaming.metrics import Metrics
from streamforest.streaming.stream import StreamingModel
from streamforest.streaming.warning_summary import WarningSummary, deduplicate_warnings


class Evaluation:
    """One model's pass over a source, whose rows it learns in the order given."""

    def __init__(
        self,
        model: StreamingModel,
        target: str | None = None,
        delays: LabelDelays | None = None,
        weight: str | None = None,
    ) -> None:
        self._simulation = None
        if delays and not delays.is_immediate:
            self._simulation = LabelSimulation(delays, model.encoder.declared_task)
        if self._simulation and weight is not None:
            raise InvalidInputError(f"A delay excludes {weight=}: delayed labels have no weights.")
        self.model, self._target, self._weight = model, target, weight
        self.row_count = self._max_block_size = 0
        self.seconds = 0.0  # set by `run_evaluations`
        # Separate, because a delayed row is encoded twice and its values must be counted once.
        self._predict_warnings, self._learn_warnings = WarningSummary(), WarningSummary()

    @property
    def metrics(self) -> Metrics:
        return (self._simulation or self.model).metrics

    def process_block(self, block: Table) -> None:
        features, labels, weights = split_target(block, self._target, self._weight)
        self._target = labels.name  # the default is the last column, and a later block may add one
        rows = range(self.row_count, self.row_count + len(block))
        with offset_error_rows(rows.start):
            if self._simulation:
                prediction = self.model.predict(features, rows)
                self._predict_warnings.add(prediction.warnings)
                self._simulation.record_block(prediction, labels)
                if (task := self._simulation.task) != self.model.get_task():
                    self.model.apply_config(self.model.prepare_config(task=task))
            else:
                result = self.model.learn(features, labels, weights, keep_order=True)
                self._learn_warnings.add(result.warnings)
        self.row_count, self._max_block_size = rows.stop, max(self._max_block_size, len(rows))
        if self._simulation and (due_labels := self._simulation.pop_labels(rows.stop)):
            self._deliver_labels(due_labels)

    def flush_labels(self) -> None:
        """Deliver the labels that are due after the last block."""
        while labels := self._simulation and self._simulation.pop_labels(
            NEVER, self._max_block_size
        ):
            self._deliver_labels(labels)

    def build_report(self) -> dict[str, Any]:
        """The model's statistics, with metrics that cover every predicted row."""
        report = self.model.stats()
        warnings = deduplicate_warnings(
            [*self._predict_warnings.to_list(), *self._learn_warnings.to_list()]
        )
        # Each result repeats the current backlog of deferred labels. Only the last one counts.
        warnings = [w for w in warnings if w["code"] != "selective_labels"] + report["warnings"]
        if self._simulation:
            report |= self._simulation.build_report() | {"rows_learned": report["rows_seen"]}
            warnings += self._simulation.build_warnings()
        return report | {"warnings": warnings}

    def _deliver_labels(self, labels: Mapping[int, Label]) -> None:
        rows = list(labels)
        with remap_error_rows(rows.__getitem__):
            self._learn_warnings.add(self.model.label(rows, list(labels.values())).warnings)


def evaluate(
    model: StreamingModel,
    blocks: Iterable[Table],
    target: str | None = None,
    delay: int = 0,
    weight: str | None = None,
) -> Iterator[int]:
    """Predict and learn each block, then yield the number of rows predicted so far.

    The labels of the newest `delay` rows are withheld, and are delivered after the last block.
    """
    return run_evaluations([Evaluation(model, target, LabelDelays(delay), weight)], blocks)


def run_evaluations(evaluations: Sequence[Evaluation], blocks: Iterable[Table]) -> Iterator[int]:
    """Make a single pass over `blocks`, which may come from a pipe, and yield the row count.

    Each evaluation's `seconds` covers its own work plus all of the reading.
    """
    resumed_at = time.perf_counter()
    for block in chain(blocks, [None]):
        read_seconds = time.perf_counter() - resumed_at
        for evaluation in evaluations:
            started_at = time.perf_counter()
            if block is None:
                evaluation.flush_labels()
            else:
                evaluation.process_block(block)
            evaluation.seconds += read_seconds + time.perf_counter() - started_at
        if block is not None:
            yield evaluations[0].row_count
        resumed_at = time.perf_counter()
