"""Warming devices up without keeping the memory that their compilers took."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import re
import subprocess
import sys
from pathlib import Path

from transom.runtime.scheduler import DevicePool
from transom_service.inference import heap

_CHILD = """
from transom.runtime.scheduler.pool import DevicePool, default_opener
DevicePool({"opencl": default_opener("opencl")}).warm_up()
"""
_UNCHANGED_LIBRARY_PAGES = re.compile(
    rb"^(\w+)-(\w+) r-[x-]p .*\.so[.\d]*\n(?:[A-Z].*\n)*?Anonymous: +0 kB\n"
    rb"(?:[A-Z].*\n)*?Swap: +0 kB",
    re.MULTILINE,
)
"""Read-only mappings that still equal their files, so dropping them loses nothing."""


def compile_elsewhere(pool: DevicePool) -> None:
    """Fill PoCL's cache on disk from a child, since compiling anything costs it 140 MiB for good.

    If that fails, the warm-up compiles in this process.
    """
    if pool.is_on_cpu("opencl"):
        with contextlib.suppress(OSError):
            command = [sys.executable, "-P", "-c", _CHILD]
            subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)


def release_compilers() -> None:
    """Give back the heap that compilers have freed, and code, most of which will not run again."""
    heap.trim()
    libc = ctypes.CDLL(None)
    with contextlib.suppress(OSError):
        for found in _UNCHANGED_LIBRARY_PAGES.findall(Path("/proc/self/smaps").read_bytes()):
            start, end = (int(address, 16) for address in found)
            libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)
