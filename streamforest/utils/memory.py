"""Returning freed memory to the operating system."""

import ctypes
import platform


def trim_heap() -> None:
    """glibc's allocator retains the memory of a deleted model or a snapshot until trimmed."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
