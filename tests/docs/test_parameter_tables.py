"""The generated parameter tables match the `Params` classes."""

import runpy

import pytest

from streamforest.models import KINDS
from tests.support.server import ROOT

GENERATOR = runpy.run_path(str(ROOT / "scripts" / "generate_parameter_tables.py"))
PAGE_PATHS = GENERATOR["PAGE_PATHS"]


@pytest.mark.parametrize("path", PAGE_PATHS, ids=lambda path: path.name)
def test_tables_are_up_to_date(path):
    text = path.read_text(encoding="utf-8")
    assert text == GENERATOR["render_page"](text), "Run scripts/generate_parameter_tables.py"


def test_generator_replaces_stale_table():
    page = "<!-- parameters: pdsrf -->\n| `removed` |\n<!-- end parameters -->"
    rendered = GENERATOR["render_page"](page)
    assert "`removed`" not in rendered
    assert "| `leaf_reach` |" in rendered


@pytest.mark.parametrize("kind", KINDS)
def test_docs_mention_every_parameter(kind):
    pages = [path.read_text(encoding="utf-8").split("\n## `") for path in PAGE_PATHS]
    [documentation] = [
        introduction + section
        for introduction, *sections in pages
        for section in sections
        if section.startswith(f"{kind}`")
    ]
    missing = [name for name in KINDS[kind].model_fields if f"`{name}" not in documentation]
    assert not missing
