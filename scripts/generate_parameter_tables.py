"""Generate the manual's parameter tables from each kind's `Params` class.

Run `python scripts/generate_parameter_tables.py` after changing a parameter. It replaces the text
between `<!-- parameters: KIND -->` and `<!-- end parameters -->`.
"""

import json
import re
from pathlib import Path
from typing import Any

from streamforest.models import KINDS
from streamforest.models.ensemble.params import MemberSpec
from streamforest.models.params import PresetParams

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
PAGE_PATHS = [DOCS_DIRECTORY / "models.md", DOCS_DIRECTORY / "combining.md"]
TABLE_PATTERN = re.compile(r"(<!-- parameters: (\w+) -->\n).*?(<!-- end parameters -->)", re.DOTALL)
COMMON_FIELDS = PresetParams.model_fields


def format_value(value: Any) -> str:
    if isinstance(value, MemberSpec):
        params = value.params.model_dump(exclude_unset=True)
        arguments = ", ".join(f"{name}={argument:g}" for name, argument in params.items())
        copies = f"{value.copies} x " if value.copies > 1 else ""
        return f"{copies}`{value.kind}({arguments})`"
    if isinstance(value, tuple):
        return ", ".join(map(format_value, value))
    if isinstance(value, str):
        return f"`{value}`"
    if value is None or isinstance(value, bool):
        return f"`{json.dumps(value)}`"
    return f"{value:,}".removesuffix(".0")


def render_table(kind: str, references: dict[tuple[str, str], str]) -> str:
    """`references` has the text that replaces each description already shown on the page."""
    paper: dict[str, object] = {}
    if kind == "common":
        fields = COMMON_FIELDS
        defaults = {name: field.default for name, field in fields.items()}
    else:
        params_class = KINDS[kind]
        defaults, paper = dict(params_class()), getattr(params_class, "PAPER", {})
        fields = {
            name: field
            for name, field in params_class.model_fields.items()
            if name not in COMMON_FIELDS
            or name in paper
            or field.default != COMMON_FIELDS[name].default
        }
    header = "default (paper preset)" if paper else "default"
    lines = [f"| parameter | {header} | description |", "|---|---|---|"]
    for name, field in fields.items():
        if not field.description:
            raise ValueError(f"parameter {name!r} of {kind!r} has no description")
        default = format_value(defaults[name])
        if paper.get(name, defaults[name]) != defaults[name]:
            default += f" ({format_value(paper[name])})"
        key = name, field.description
        description = references.get(key, field.description).replace("|", r"\|")
        references.setdefault(key, "As above." if kind == "common" else f"See `{kind}`.")
        lines.append(f"| `{name}` | {default} | {description} |")
    return "\n".join(lines) + "\n"


def render_page(text: str) -> str:
    references: dict[tuple[str, str], str] = {}
    return TABLE_PATTERN.sub(
        lambda match: match[1] + render_table(match[2], references) + match[3], text
    )


if __name__ == "__main__":
    for path in PAGE_PATHS:
        path.write_text(render_page(path.read_text(encoding="utf-8")), encoding="utf-8")
