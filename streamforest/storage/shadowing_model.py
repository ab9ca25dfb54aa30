"""A journaled model as a champion or as a challenger.

A challenger reads its champion's journal, and stores its position there with each of its own
writes. So the champion never waits for it, and it gets each write once, also across crashes.
"""

from collections.abc import Callable
from typing import NamedTuple

from streamforest.errors import ConflictError, InvalidInputError, PausedError, Remedy
from streamforest.schemas import Comparison, Task
from streamforest.storage.champion_journal import find_slowest_position, read_next_entries
from streamforest.storage.journal import EntryType, ModelRecord
from streamforest.storage.journal_entries import CommitGroup, PendingGroup
from streamforest.storage.journaled_model import JournaledModel
from streamforest.storage.model_file import encode_state
from streamforest.storage.shadow_state import LinkChange, ShadowLink
from streamforest.storage.shadow_steps import ShadowStep, prepare_step


class ChallengerCopy(NamedTuple):
    id: str
    name: str
    champion_name: str
    content: bytes


class ShadowingModel(JournaledModel):
    lag_writes = 0  # As of its last step as a challenger.

    # As a champion

    def create_link(self, task: Task | None) -> tuple[ShadowLink, dict[str, str], Task | None]:
        """The link of a new challenger, and the declared column types and task that it inherits."""
        machine, record = self.machine, self.record
        if machine.shadow:
            raise ConflictError(
                f"shadow_of={record.name!r} names a challenger. "
                f"Use its champion, {machine.shadow.champion_name!r}."
            )
        if task not in (None, (encoder := machine.stream.encoder).task):
            raise InvalidInputError(
                f"A challenger has its champion's task, but got task={task}, and "
                f"{record.name!r} has task={encoder.task}."
            )
        link = ShadowLink(record.id, record.name, record.position)
        return link, encoder.declared_types, task or encoder.declared_task

    def refresh_challengers(self) -> None:
        """Start to mirror writes, once the journal lists a challenger."""
        with self._learn_lock:
            self._detect_challengers()

    def _check_no_challengers(self) -> None:
        if find_slowest_position(self._storage.journal, self.record.id) is not None:
            raise ConflictError(
                f"Model {self.record.name!r} has challengers, so it cannot have shadow_of."
            )

    # As a challenger

    def compare_with_champion(self, rows: int) -> Comparison:
        champion = self._find_champion(link := self._get_link())
        lag_writes = max(0, champion.committed_position - link.position) if champion else 0
        return self.machine.build_comparison(link, rows, lag_writes)

    def follow_champion(self, should_stop: Callable[[], bool] = lambda: False) -> None:
        """Apply the writes that the champion has acknowledged so far."""
        if not (link := self.machine.shadow):
            return
        if not (champion := self._find_champion(link)):
            with self._learn_lock, self._track_write():
                if self.machine.shadow is link:
                    self._commit_step(LinkChange(None))
            return
        while (link := self.machine.shadow) and link.champion_id == champion.id:
            self.lag_writes = max(0, champion.committed_position - link.position)
            if not self.lag_writes or self.stream.config.paused or should_stop():
                return
            if not self._apply_next_entries(link, champion.committed_position):
                return

    def copy_for_promotion(self) -> ChallengerCopy:
        if self._get_link() and self.stream.config.paused:
            detail = f"Challenger {self.record.name!r} is paused."
            raise PausedError(detail, remedy=Remedy("resume_learning"))
        self.follow_champion()
        with self._storage.memory.reserve_copies(self.memory_bytes):
            with self._learn_lock:
                link, state = self._get_link(), self.machine.to_state()
            record = self.record
            return ChallengerCopy(record.id, record.name, link.champion_name, encode_state(state))

    def _get_link(self) -> ShadowLink:
        if not (link := self.machine.shadow):
            raise ConflictError(
                f"Model {self.record.name!r} is not a challenger: it was created without "
                "shadow_of, or its champion was deleted."
            )
        return link

    def _find_champion(self, link: ShadowLink) -> ModelRecord | None:
        record = self._storage.journal.find_model(link.champion_name)
        return record if record and record.id == link.champion_id else None

    def _apply_next_entries(self, link: ShadowLink, last: int) -> bool:
        """Returns whether there were any."""
        entries = read_next_entries(
            self._storage.journal, link.champion_id, link.position + 1, last
        )
        sizes = self.memory_usage.model_bytes, self.stream.model.params.budget
        with (
            self._storage.memory.reserve_growth(*sizes) as memory_error,
            self._learn_lock,
            self._track_write(),
        ):
            if memory_error:
                raise memory_error
            if entries and self.machine.shadow is link:  # Or another thread has applied them.
                self._writer.confirm_entry()
                self._commit_step(prepare_step(self.machine, self.record.id, entries))
        return bool(entries)

    def _commit_step(self, step: ShadowStep) -> None:
        if isinstance(step, CommitGroup):
            self._commit_and_apply(step)
            return
        if isinstance(step, PendingGroup | LinkChange):
            entry_type = EntryType.PENDING if isinstance(step, PendingGroup) else EntryType.SHADOW
            with self._commit_lock:
                self._append_entry(entry_type, encode_state(step.to_state()))
                self.machine.apply_step(step)
            return
        step.stream.revision = max(step.stream.revision, self.stream.revision) + 1
        payload = encode_state(step.to_state())
        with self._commit_lock:
            self._append_state(step, payload)
            self._state = step
