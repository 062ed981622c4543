"""How many threads this process may keep busy."""

from __future__ import annotations

import os

from transom.core.control_groups import cgroup_cores
from transom.errors import InvalidParamsError, quote


def thread_budget() -> int:
    """The least of `TRANSOM_THREADS`, the affinity mask and the cgroup's CPU quota."""
    limits = (_setting(), _usable_cores(), cgroup_cores())
    return min(limit for limit in limits if limit is not None)


def _setting() -> int | None:
    text = os.environ.get("TRANSOM_THREADS", "").strip()
    if not text:
        return None
    if not text.isdecimal() or int(text) < 1:
        raise InvalidParamsError(f"TRANSOM_THREADS is {quote(text)}; give a whole number from 1 up")
    return int(text)


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
