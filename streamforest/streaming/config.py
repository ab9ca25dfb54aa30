"""The settings of a model that can change while it runs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np

from streamforest.data import Encoder, to_canonical_string
from streamforest.data.column_names import format_names
from streamforest.errors import InvalidInputError
from streamforest.models.numerics.arrays import Float64Array, Int32Array
from streamforest.models.state import check_range
from streamforest.schemas import InputWarning, Label, LabelPolicy, Task
from streamforest.streaming.decision_rule import DecisionRule
from streamforest.utils.serialization import State


@dataclass(frozen=True)
class ModelConfig:
    rule: DecisionRule = field(default_factory=DecisionRule)
    paused: bool = False
    label_policy: LabelPolicy | None = None
    closed_classes: bool = False  # Refuse labels other than the current classes.
    # Learners cannot forget a class index, so a removed class is masked in their output.
    removed_classes: frozenset[int] = frozenset()

    def update(
        self,
        encoder: Encoder,
        thresholds: Mapping[str, float] | None = None,
        costs: Mapping[str, float] | None = None,
        paused: bool | None = None,
        classes: Sequence[Label] | None = None,
        label_policy: LabelPolicy | Literal[False] | None = None,
        task: Task | None = None,
    ) -> tuple[Self, Encoder]:
        """Replace the arguments that are not None. Also returns the updated encoder."""
        encoder = encoder.with_task(task) if task else encoder
        for name, value in (("classes", classes), ("thresholds", thresholds), ("costs", costs)):
            if value and encoder.task == "regression":
                raise InvalidInputError(f"{name} needs task=classification, got task=regression.")
            encoder = encoder.with_task("classification") if value else encoder
        config = replace(
            self,
            rule=DecisionRule(
                self.rule.thresholds if thresholds is None else thresholds,
                self.rule.costs if costs is None else costs,
            ),
            paused=self.paused if paused is None else paused,
            label_policy=self.label_policy if label_policy is None else label_policy or None,
            closed_classes=self.closed_classes if classes is None else bool(classes),
        )
        if classes:
            indices, encoder = encoder.with_classes(classes)
            removed = frozenset(range(len(encoder.classes))) - set(indices.tolist())
            config = replace(config, removed_classes=removed)
        if policy := config.label_policy:
            if not 0 < (timeout := policy["timeout_seconds"]) < math.inf:
                raise InvalidInputError(f"timeout_seconds must be finite and > 0, got {timeout}.")
            previous = encoder
            try:
                indices, encoder = encoder.encode_labels([policy["default_label"]])
                config.check_labels(indices, previous, encoder)
            except InvalidInputError as error:
                raise InvalidInputError(f"In label_policy.default_label: {error.detail}") from None
        if config.closed_classes and (thresholds or costs):
            for warning in config.find_warnings(encoder.classes):
                raise InvalidInputError(warning["detail"])
        return config, encoder

    def inherit(
        self,
        encoder: Encoder,
        replaced: ModelConfig,
        replaced_classes: Sequence[Label],
        *,
        is_rollback: bool,
        is_ancestor: bool,
    ) -> tuple[Self, Encoder]:
        """Adopt the operational settings of the model that this one replaces."""
        changes: dict[str, Any] = {
            "paused": replaced.paused or (not is_rollback and self.paused),
            "label_policy": replaced.label_policy or (False if is_rollback else None),
        }
        if not is_ancestor:  # A model's own checkpoint restores the settings of its time.
            changes["thresholds"] = replaced.rule.thresholds or None
            changes["costs"] = replaced.rule.costs or None
            if replaced.closed_classes:
                changes["classes"] = replaced.get_classes(replaced_classes)
        return self.update(encoder, **changes)

    def get_classes(self, classes: Sequence[Label]) -> list[Label]:
        """`classes` without the removed ones."""
        return [label for index, label in enumerate(classes) if index not in self.removed_classes]

    def check_labels(self, labels: Int32Array, previous: Encoder, encoder: Encoder) -> None:
        """`encoder` is `previous` after encoding `labels`."""
        if not self.closed_classes:
            return
        classes = previous.classes
        is_invalid = (labels >= len(classes)) | np.isin(labels, list(self.removed_classes))
        if is_invalid.any():
            row = int(is_invalid.argmax())
            raise InvalidInputError(
                f"The label {encoder.classes[labels[row]]!r} is not one of the model's classes: "
                f"{format_names(list(map(str, self.get_classes(classes))))}.",
                row=row,
            )

    def restore_classes(self, labels: Int32Array) -> Self:
        """Once the set is open again, learning a removed class brings it back."""
        return replace(self, removed_classes=self.removed_classes - set(labels.tolist()))

    def mask_probabilities(self, probabilities: Float64Array) -> Float64Array:
        """Give the probability of the removed classes to the others."""
        is_kept = ~np.isin(np.arange(probabilities.shape[1]), list(self.removed_classes))
        masked = (probabilities + 1e-12) * is_kept
        return np.asarray(masked / np.maximum(masked.sum(axis=1, keepdims=True), 1e-300))

    def find_warnings(self, classes: Sequence[Label]) -> list[InputWarning]:
        """Thresholds and costs that name no class, once the model has classes."""
        known = dict.fromkeys(map(to_canonical_string, self.get_classes(classes)))
        warnings = []
        for setting, values in (("thresholds", self.rule.thresholds), ("costs", self.rule.costs)):
            if known and (names := [n for n in map(to_canonical_string, values) if n not in known]):
                detail = (
                    f"{setting} has no effect for {format_names(names)}. "
                    f"The classes are: {format_names(list(known))}."
                )
                warnings.append(
                    InputWarning(code="unknown_class", column=None, count=len(names), detail=detail)
                )
        return warnings

    def to_state(self) -> State:
        return {
            "thresholds": self.rule.thresholds,
            "costs": self.rule.costs,
            "paused": self.paused,
            "label_policy": self.label_policy,
            "closed_classes": self.closed_classes,
            "removed_classes": sorted(self.removed_classes),
        }

    @classmethod
    def from_state(cls, state: State, encoder: Encoder) -> Self:
        removed = frozenset(map(int, state["removed_classes"]))
        check_range("removed_classes", np.array(list(removed), int), len(encoder.classes))
        config = cls(closed_classes=bool(state["closed_classes"]), removed_classes=removed)
        rule = DecisionRule(state["thresholds"], state["costs"])
        config = replace(config, rule=rule, paused=bool(state["paused"]))
        return config.update(encoder, label_policy=state["label_policy"])[0]
