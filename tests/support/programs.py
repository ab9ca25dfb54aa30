"""Programs that some tests need, and that pip cannot install."""

import os
import shutil

import pytest


def find_program(*names):
    """The path of the first that is installed. Without one a test is skipped, but fails in CI."""
    path = next(filter(None, map(shutil.which, names)), None)
    if not path:
        abort_test = pytest.fail if os.environ.get("REQUIRE_PROGRAMS") else pytest.skip
        abort_test(f"{names[0]} is not installed.")
    return path
