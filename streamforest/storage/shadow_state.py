"""What a challenger stores about its champion."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from pydantic import TypeAdapter

from streamforest.schemas import Comparison
from streamforest.streaming.comparison import PairedLosses
from streamforest.utils.serialization import State


@dataclass(frozen=True)
class ShadowLink:
    """Each entry in a challenger's journal holds the link as of that entry."""

    champion_id: str
    champion_name: str
    position: int  # Of the last entry in the champion's journal that the challenger has applied.
    is_demoted: bool = False  # It is the model that a promotion replaced.
    skipped_rows: int = 0  # Which the challenger refused, for the reason in `last_error`.
    last_error: str | None = None
    skipped_writes: int = 0  # Which the champion deleted before the challenger read them.
    undone_rows: int = 0  # Which the challenger has learned, and the champion has rolled back.
    # A source delivers undone rows again. This many more rows are not compared, as the challenger
    # may have seen their labels.
    unpaired_rows: int = 0

    def to_state(self) -> State:
        return {
            "champion_id": self.champion_id,
            "champion_name": self.champion_name,
            "position": self.position,
            "is_demoted": self.is_demoted,
            "skipped_rows": self.skipped_rows,
            "last_error": self.last_error,
            "skipped_writes": self.skipped_writes,
            "undone_rows": self.undone_rows,
            "unpaired_rows": self.unpaired_rows,
        }

    @classmethod
    def from_state(cls, state: State) -> ShadowLink:
        return _STORED_LINK.validate_python(state)


_STORED_LINK = TypeAdapter(ShadowLink)


class LinkChange(NamedTuple):
    """A step of a challenger that learns and predicts nothing."""

    link: ShadowLink | None  # None once the champion is deleted.
    is_restart: bool = False  # The champion was replaced, so its earlier predictions are obsolete.

    def to_state(self) -> State:
        return {"link": self.link and self.link.to_state(), "is_restart": self.is_restart}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(state["link"] and ShadowLink.from_state(state["link"]), state["is_restart"])


def build_comparison(
    link: ShadowLink, pairs: PairedLosses, loss_names: tuple[str, ...], rows: int, lag_writes: int
) -> Comparison:
    losses = pairs.compare_losses(loss_names, rows)
    comparison = Comparison(
        champion=link.champion_name,
        rows=min(rows, len(pairs)),
        metric=loss_names[0],
        winner=None,
        losses=losses,
        demoted=link.is_demoted,
        lag_writes=lag_writes,
        skipped_writes=link.skipped_writes,
        skipped_rows=link.skipped_rows,
        last_error=link.last_error,
        undone_rows=link.undone_rows,
    )
    if losses and (primary := losses[loss_names[0]])["significant"]:
        comparison["winner"] = "challenger" if primary["difference"] < 0 else "champion"
    return comparison
