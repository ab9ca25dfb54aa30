"""The options of `evaluate` that describe when labels arrive."""

from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Option

if TYPE_CHECKING:
    from streamforest.streaming.label_simulation import LabelDelays

PANEL = "Delayed labels"
DELAY_HELP = "The label delay, or `never`. For one class, as in fraud=3000. Repeatable."

Delays = Annotated[
    list[str] | None,
    Option(
        "--delay", metavar="[CLASS=]ROWS", help=DELAY_HELP, show_default="0", rich_help_panel=PANEL
    ),
]
LabelPolicy = Annotated[
    str | None,
    Option(
        metavar="LABEL=ROWS",
        help="A row that has no label after ROWS more rows is learned with LABEL.",
        rich_help_panel=PANEL,
    ),
]


def parse_label_delays(arguments: list[str] | None, label_policy: str | None) -> LabelDelays:
    from streamforest.data import to_canonical_string
    from streamforest.streaming.label_simulation import NEVER, LabelDelays

    default, by_class = 0.0, {}
    for argument in arguments or []:
        label, separator, rows = argument.rpartition("=")
        if (separator and not label) or not (rows == "never" or _is_row_count(rows)):
            raise BadParameter(f"--delay takes ROWS, CLASS=ROWS or CLASS=never, got {argument!r}.")
        delay = NEVER if rows == "never" else int(rows)
        if label:
            by_class[to_canonical_string(label)] = delay
        else:
            default = delay
    if label_policy is None:
        return LabelDelays(default, by_class)
    label, _, rows = label_policy.rpartition("=")
    if not (label and _is_row_count(rows)):
        raise BadParameter(f"--label-policy takes LABEL=ROWS, got {label_policy!r}.")
    delays = LabelDelays(default, by_class, label, int(rows))
    if delays.is_immediate:
        raise BadParameter("--label-policy requires --delay, as in --delay ok=never.")
    return delays


def _is_row_count(text: str) -> bool:
    return text.isdecimal() and len(text) < 19
