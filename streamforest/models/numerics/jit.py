"""Numba decorators."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import cache, cached_property
from typing import Any, cast

import numba
from llvmlite import binding as llvm
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher

from streamforest.models.numerics.kernel_cache import KernelCache

logger = logging.getLogger(__name__)


class _CalleeLibrary(JITCodeLibrary):  # type: ignore[misc]
    """The LLVM module of a function that only compiled code calls.

    Each kernel links a copy of its callees, then optimizes the whole and generates machine code.
    Numba would also do both at every level of the call tree, which doubles LLVM's work.
    """

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if not function.is_declaration and function.linkage == llvm.Linkage.external:
                function.linkage = llvm.Linkage.linkonce_odr  # Discarded where it is unused.
        self._shared_module = self._final_module.clone()  # The copy that callers link.
        passes = llvm.create_new_module_pass_manager()
        passes.add_global_dead_code_eliminate_pass()
        passes.run(self._final_module, self.codegen._pass_builder())


class _CalleeCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _CalleeLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


_COMMON_OPTIONS = {"nopython": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_CALLEE_OPTIONS = _COMMON_OPTIONS | {"no_cpython_wrapper": True, "pipeline_class": _CalleeCompiler}
JIT_HELPER_OPTIONS = _CALLEE_OPTIONS | {"_nrt": False}


@cache
def log_compilation_once() -> None:
    """Log at WARNING, the lowest level that is shown while logging is not configured."""
    logger.warning("streamforest is compiling its kernels. This can take a minute, and is cached.")


# If set, it is called with the entry's file name on a cache miss, and encloses the compilation.
compile_guard: ContextVar[Callable[[str], AbstractContextManager[Any]] | None] = ContextVar(
    "compile_guard", default=None
)


class Kernel(CPUDispatcher):  # type: ignore[misc]
    """A dispatcher that uses `KernelCache` and `compile_guard`."""

    def __init__(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> None:
        super().__init__(function, *arguments, **options)
        self._cache = KernelCache(function)

    @cached_property
    def _numba_type_(self) -> Any:
        """Compiled code calls a copy that has no Python wrapper. Its type refers to it weakly."""
        self._callee = numba.jit(self.py_func, _nrt=True, forceinline=False, **_CALLEE_OPTIONS)
        return self._callee._numba_type_

    def compile(self, signature: Any) -> Any:
        if not self._cache.has_entry(signature):
            if guard := compile_guard.get():
                with guard(self._cache.get_file_name(signature)):
                    return super().compile(signature)
            log_compilation_once()
        return super().compile(signature)


def kernel[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile a function that Python calls. It compiles on first use and releases the GIL."""
    compiled = Kernel(function, targetoptions=_COMMON_OPTIONS | {"nogil": True})
    return cast("Callable[P, R]", compiled)


def jit_inline[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile a kernel's helper. Without reference counts, it cannot allocate or return arrays."""
    return cast("Callable[P, R]", numba.jit(function, forceinline=True, **JIT_HELPER_OPTIONS))


def jit_noinline[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Like `jit_inline`, for a helper that is too large to inline."""
    return cast("Callable[P, R]", numba.jit(function, forceinline=False, **JIT_HELPER_OPTIONS))
