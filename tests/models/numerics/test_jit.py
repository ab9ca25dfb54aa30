import ast
import os
import subprocess
import sys

import numba

from streamforest.models.numerics.kernel_cache import HASHED_DIRECTORY

JIT_DECORATORS = {"kernel", "jit_inline", "jit_noinline"}
COMPILE_TWO_SIGNATURES = """
import numpy as np
from streamforest.models.numerics.linalg import normalize_rows

for dtype in (np.float32, np.float64):
    normalize_rows(np.ones((1, 16), dtype), np.empty((1, 2)))
"""


def run_python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def test_compilation_is_logged_once_and_cache_hit_is_silent(tmp_path):
    cold = run_python(COMPILE_TWO_SIGNATURES, NUMBA_CACHE_DIR=str(tmp_path))
    assert (cold.returncode, cold.stdout, cold.stderr.count("compiling")) == (0, "", 1)
    warm = run_python(COMPILE_TWO_SIGNATURES, NUMBA_CACHE_DIR=str(tmp_path))
    assert (warm.returncode, warm.stderr) == (0, "")


def test_compilation_by_other_packages_is_not_logged(caplog):
    namespace = {}
    exec("def increment(value): return value + 1", namespace)
    assert namespace["increment"].__module__ is None
    assert numba.njit(namespace["increment"])(1) == 2
    assert not caplog.records


def test_import_leaves_numba_cache_directory_unchanged():
    assert os.environ.get("NUMBA_CACHE_DIR", "") == numba.config.CACHE_DIR


def find_unhashed_dependencies(path):
    """Return the names that the file's kernels use from modules outside `HASHED_DIRECTORY`."""
    nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
    imported = {
        alias.asname or alias.name
        for node in nodes
        if isinstance(node, ast.ImportFrom)
        and node.module.startswith("streamforest")
        and not node.module.startswith("streamforest.models")
        for alias in node.names
    }
    statements = (
        statement
        for node in nodes
        if isinstance(node, ast.FunctionDef)
        and JIT_DECORATORS.intersection(map(ast.unparse, node.decorator_list))
        for statement in node.body
    )
    used = {node.id for s in statements for node in ast.walk(s) if isinstance(node, ast.Name)}
    return imported & used


def test_cache_key_covers_every_kernel_dependency():
    paths = HASHED_DIRECTORY.parent.rglob("*.py")
    assert not {path: names for path in paths if (names := find_unhashed_dependencies(path))}


def test_unhashed_dependency_is_detected(tmp_path):
    path = tmp_path / "module.py"
    path.write_text("from streamforest.data import LIMIT\n@kernel\ndef get_limit(): return LIMIT")
    assert find_unhashed_dependencies(path) == {"LIMIT"}
