"""The on-disk cache of compiled kernels.

Numba's own cache is keyed by the source path, and concurrent writers can corrupt its index. This
one has no index: each signature is one file, named after everything that its code depends on.
"""

import hashlib
import inspect
import pickle
import secrets
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
import platformdirs
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target
from numba.core.serialize import dumps

# A kernel may use only its own file and those in this directory, since they key the cache.
HASHED_DIRECTORY = Path(__file__).parents[1]


def _hash_values(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


def _hash_file(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _list_directories() -> list[Path]:
    """In order of preference. The second serves accounts that have no writable home directory."""
    key = _hash_values(
        [_hash_file(path) for path in sorted(HASHED_DIRECTORY.rglob("*.py"))],
        (sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__),
        (numba.config.BOUNDSCHECK, numba.config.OPT),
    )
    if root := numba.config.CACHE_DIR:
        return [Path(root, key).absolute()]
    return [
        platformdirs.user_cache_path("streamforest") / key,
        HASHED_DIRECTORY / "__pycache__" / key,
    ]


DIRECTORIES = _list_directories()


@cache
def find_writable_directory() -> Path | None:
    for directory in DIRECTORIES:
        with suppress(OSError):
            directory.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=directory).close()
            return directory
    return None


class KernelCache(NullCache):  # type: ignore[misc]
    """The entries of one kernel. A file that cannot be read or written is a cache miss."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__name__}"
        self._source_hash = _hash_file(Path(inspect.getfile(function)))

    def get_file_name(self, signature: Any) -> str:
        processor = cpu_target.target_context.codegen().magic_tuple()
        return f"{self._name}-{_hash_values(self._source_hash, processor, str(signature))}"

    def has_entry(self, signature: Any) -> bool:
        name = self.get_file_name(signature)
        return any((directory / name).exists() for directory in DIRECTORIES)

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        for directory in DIRECTORIES:
            with suppress(OSError, EOFError, pickle.UnpicklingError):
                payload = pickle.loads((directory / self.get_file_name(signature)).read_bytes())
                target_context.refresh()
                return CompileResult._rebuild(target_context, *payload)
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        directory = find_writable_directory()
        if directory is None or result.library.has_dynamic_globals:  # They are addresses.
            return
        partial_path = directory / f"{secrets.token_hex(8)}.partial"
        with suppress(OSError):
            try:
                partial_path.write_bytes(dumps(result._reduce()))
                partial_path.replace(directory / self.get_file_name(signature))
            finally:
                partial_path.unlink(missing_ok=True)
