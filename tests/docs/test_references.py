"""The manual documents every route, command, option, setting and public name."""

import re

import typer

import streamforest
from streamforest import cli, errors
from streamforest.settings import Settings
from tests.support.server import ROOT

PAGES = {path.stem: path.read_text(encoding="utf-8") for path in (ROOT / "docs").glob("*.md")}
MANUAL = "\n".join(PAGES.values())


def find_missing_names(names, text):
    assert names
    return [name for name in names if not re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text)]


def test_routes_and_error_codes_are_documented(server):
    paths = server.http.get("/openapi.json").json()["paths"]
    per_model_paths = {f"/models/{{name}}{path}" for path in paths}
    assert find_missing_names(paths.keys() - per_model_paths, PAGES["http"]) == []
    codes = {error.code for error in vars(errors).values() if hasattr(error, "code")}
    assert find_missing_names(codes - {errors.ServiceError.code}, PAGES["http"]) == []


def test_commands_and_options_are_documented():
    commands = typer.main.get_command(cli.app).commands
    assert find_missing_names(commands, PAGES["cli"]) == []
    options = {param.opts[0] for command in commands.values() for param in command.params}
    assert (
        find_missing_names([option for option in options if option.startswith("--")], MANUAL) == []
    )


def test_settings_are_documented():
    text = MANUAL.replace("STREAMFOREST_", "")
    assert find_missing_names([name.upper() for name in Settings.model_fields], text) == []


def test_public_api_is_documented():
    assert find_missing_names(streamforest.__all__, PAGES["python"]) == []
    exports = [getattr(streamforest, name) for name in streamforest.__all__]
    classes = {base for export in exports if isinstance(export, type) for base in export.__mro__}
    members = {
        name
        for base in classes
        if "streamforest" in base.__module__
        for name in vars(base)
        if not name.startswith(("_", "set_"))
    }
    members -= {"model_config"}  # Pydantic's configuration of `Settings`, which is not our API.
    assert find_missing_names(members, MANUAL) == []


def test_links_resolve():
    pages = {ROOT / "docs" / f"{name}.md": text for name, text in PAGES.items()}
    for path in (ROOT / "README.md", ROOT / "CHANGELOG.md"):
        pages[path] = path.read_text(encoding="utf-8")
    broken_links = []
    for page, text in pages.items():
        for link, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            target = (page.parent / link).resolve() if link else page
            headings = re.findall(r"^#+ (.*)", pages.get(target, ""), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", line.lower()).replace(" ", "-") for line in headings]
            if not target.exists() or (anchor and anchor not in anchors):
                broken_links.append(f"{page.name}: {link}#{anchor}")
    assert broken_links == []
