"""Sends a batch to the service, and isolates the rows that it refuses."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from streamforest.client import Client
from streamforest.client.encoding import RequestBody, encode_arrow_body
from streamforest.connectors.model_setup import is_model_trained
from streamforest.data import Table
from streamforest.errors import InvalidInputError, LimitExceededError

MAX_BATCH_BLOCKS = 32
MAX_BATCH_BYTES = 2_000_000
OFFSET_CHECK_SECONDS = 2.0  # how often an idle connector looks for a rollback


def encode_learn_body(
    rows: Table, target: str | None, weight: str | None, block_size: int
) -> RequestBody:
    block = str(block_size) if len(rows) > block_size else None
    return encode_arrow_body(rows, {"target": target, "weight": weight, "block": block})


class BatchDelivery(ABC):
    """The delivery of one batch. A refused request changes nothing, so its parts can be resent."""

    def __init__(self, client: Client, block_size: int, can_reject: bool) -> None:
        self._client, self._block_size, self._can_reject = client, block_size, can_reject

    @abstractmethod
    def _send_rows(self, indices: Sequence[int], stop: int) -> None:
        """Write these rows, if any, and move the offset past every row before index `stop`."""

    @abstractmethod
    def _reject_row(self, index: int, error: InvalidInputError) -> None:
        """Record an invalid row, before the offset moves past it."""

    def deliver_rows(self, indices: Sequence[int], stop: int) -> None:
        """Without `can_reject`, write the blocks before the first invalid row, then raise.

        The error's `row` is an index in the batch.
        """
        while True:
            try:
                self._send_rows(indices, stop)
                return
            except InvalidInputError as error:
                if len(indices) > self._block_size:
                    part_size = self._block_size
                    break
                if not (self._can_reject and indices and self._is_caused_by_rows(error)):
                    error.row = None if error.row is None else indices[error.row]
                    raise
                if error.row is None and len(indices) > 1:
                    part_size = (len(indices) + 1) // 2
                    break
                indices = list(indices)
                self._reject_row(indices.pop(error.row or 0), error)
        for start in range(0, len(indices), part_size):
            end = start + part_size
            self.deliver_rows(indices[start:end], indices[end] if end < len(indices) else stop)

    def _is_caused_by_rows(self, error: InvalidInputError) -> bool:
        """On an untrained model, an error without a row more likely means a wrong option.

        Bisection would defeat such checks: a few labels of a continuous target are valid classes.
        """
        if error.remedy and error.remedy.action == "declare_task":
            return False
        is_specific = error.row is not None or isinstance(error, LimitExceededError)
        return is_specific or is_model_trained(self._client)
