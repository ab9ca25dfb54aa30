"""The strings behind the category codes in a model's sample buffer."""

import math
from typing import Self

import numpy as np
from numpy.typing import NDArray

from streamforest.data.column_types import CategoryStrings, Float64Array
from streamforest.errors import InvalidStateError
from streamforest.utils.serialization import State

_ENTRY_OVERHEAD_BYTES = 150  # a dict slot, a float and an empty string
_MIN_BYTES_TO_PRUNE = 4000


class CategoryVocabulary:
    """Limited to 1/64 of the model's memory budget. Strings of the oldest rows are evicted."""

    def __init__(self) -> None:
        self.strings: CategoryStrings = {}
        self.memory_bytes = 0
        self._bytes_after_pruning = 0

    def add(self, strings: CategoryStrings) -> None:
        for code, text in strings.items():
            if code not in self.strings and not math.isnan(code):
                self.strings[code] = text
                self.memory_bytes += _estimate_bytes(text)

    @property
    def needs_pruning(self) -> bool:
        return self.memory_bytes > 2 * self._bytes_after_pruning + _MIN_BYTES_TO_PRUNE

    def prune(self, codes: Float64Array, model_budget_bytes: int) -> None:
        """Keep only the strings of `codes` (newest row first) that fit the budget."""
        max_bytes = (model_budget_bytes // 64 - _MIN_BYTES_TO_PRUNE) // 2
        codes, retained, n_bytes = codes.ravel(), {}, 0
        for code in codes[np.sort(np.unique(codes, return_index=True)[1])].tolist():
            if (text := self.strings.get(code)) and n_bytes + _estimate_bytes(text) <= max_bytes:
                retained[code] = text
                n_bytes += _estimate_bytes(text)
        self.strings, self.memory_bytes, self._bytes_after_pruning = retained, n_bytes, n_bytes

    def get_decodable_mask(self, codes: Float64Array) -> NDArray[np.bool_]:
        """Return a mask of the rows of `codes` in which every non-missing code has a string."""
        is_known = np.isin(codes, list(self.strings)) | np.isnan(codes)
        return np.asarray(is_known.all(axis=1))

    def to_state(self) -> State:
        return strings_to_state(self.strings) | {"bytes_after_pruning": self._bytes_after_pruning}

    @classmethod
    def from_state(cls, state: State) -> Self:
        vocabulary = cls()
        vocabulary.add(strings_from_state(state))
        vocabulary._bytes_after_pruning = n_bytes = state["bytes_after_pruning"]
        if not 0 <= n_bytes <= vocabulary.memory_bytes:
            problem = f"expected 0 to {vocabulary.memory_bytes} bytes, got {n_bytes}"
            raise InvalidStateError(problem, ("bytes_after_pruning",))
        return vocabulary


def strings_to_state(strings: CategoryStrings) -> State:
    return {"codes": np.array(list(strings), np.float64), "strings": list(strings.values())}


def strings_from_state(state: State) -> CategoryStrings:
    return dict(zip(state["codes"].tolist(), state["strings"], strict=True))


def _estimate_bytes(text: str) -> int:
    return _ENTRY_OVERHEAD_BYTES + len(text) * (1 if text.isascii() else 4)
