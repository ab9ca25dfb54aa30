"""Markdown table output."""

from collections.abc import Sequence
from decimal import Decimal

type Cell = str | int | float | None


def format_table(title: str, header: Sequence[str], rows: Sequence[Sequence[Cell]]) -> str:
    """Floats get two decimals and `None` is blank. Returns "" if `rows` is empty."""
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    body = "\n".join(f"| {' | '.join(map(_format_cell, line))} |" for line in lines)
    return f"### {title}\n\n{body}" if rows else ""


def format_significant(value: float, digits: int) -> str:
    """Round to `digits` significant digits, and use no exponent."""
    return f"{Decimal(f'{value:.{digits - 1}e}'):,f}"


def _format_cell(cell: Cell) -> str:
    if isinstance(cell, float):
        return f"{cell:,.2f}"
    return "" if cell is None else str(cell)
