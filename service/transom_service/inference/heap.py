"""Keeping what malloc holds on to small beside the memory budget, which cannot count it.

glibc keeps freed blocks of up to 32 MiB, such as PoCL's and grpcio's, in a heap for each thread.
"""

from __future__ import annotations

import ctypes

_LIBC = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_LIBC, "malloc_trim")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_GLIBCS_LARGEST_BYTES = 32 << 20


def largest_kept(budget_bytes: int) -> int:
    """Reusing a block saves page faults, so a larger budget keeps larger ones."""
    return max(budget_bytes // 128, 512 << 10)


def limit(budget_bytes: int) -> None:
    """Have larger blocks go back to the system as they are freed."""
    if _IS_GLIBC and (largest := largest_kept(budget_bytes)) < _GLIBCS_LARGEST_BYTES:
        _LIBC.mallopt(_M_MMAP_THRESHOLD, largest)
        _LIBC.mallopt(_M_TRIM_THRESHOLD, 2 * largest)


def trim() -> None:
    """Give back the pages of all freed blocks, however small."""
    if _IS_GLIBC:
        _LIBC.malloc_trim(0)
