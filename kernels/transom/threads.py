"""How many threads this process may keep busy."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from transom.errors import InvalidParamsError, quote


def thread_budget() -> int:
    """The least of `TRANSOM_THREADS`, the affinity mask and the cgroup's CPU quota."""
    limits = (_setting(), _usable_cores(), cgroup_cores())
    return min(limit for limit in limits if limit is not None)


def cgroup_cores(root: Path = Path("/")) -> int | None:
    """The tightest CPU quota on this process, rounded up to whole cores; None if it has none."""
    quotas = [quota for group in _cpu_groups(root) if (quota := _quota(group)) is not None]
    return math.ceil(min(quotas)) if quotas else None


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


def _cpu_groups(root: Path) -> Iterator[Path]:
    """This process's cgroup and its ancestors, whose quotas bind it too.

    A container may see its own group at the mount point, under a path that does not exist there.
    """
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            group = PurePosixPath(path.lstrip("/"))
            mount = root / "sys/fs/cgroup" / ("cpu" if controllers else "")
            yield from (mount / each for each in (group, *group.parents))


def _quota(group: Path) -> float | None:
    version_1 = [_read(group / f"cpu.cfs_{name}_us") for name in ("quota", "period")]
    fields = _read(group / "cpu.max").split() or version_1
    if len(fields) != 2 or not all(field.isdecimal() and int(field) for field in fields):
        return None  # "max" and -1 mean no limit
    return int(fields[0]) / int(fields[1])


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
