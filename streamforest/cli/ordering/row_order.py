"""The options `--shuffle`, `--order-by` and `--keep-order`."""

from dataclasses import dataclass

from typer import BadParameter


@dataclass(frozen=True)
class RowOrder:
    """With no field set, the source's order is kept, unless it is sorted by class."""

    shuffle_seed: int | None = None
    order_by: str | None = None
    keep_order: bool = False

    def __post_init__(self) -> None:
        if (self.shuffle_seed is not None) + (self.order_by is not None) + self.keep_order > 1:
            raise BadParameter("--shuffle, --order-by and --keep-order are mutually exclusive.")

    @property
    def is_reordered(self) -> bool:
        return self.shuffle_seed is not None or self.order_by is not None
