"""The limits that Linux's control groups, of version 1 or 2, put on this process."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def cgroup_cores(root: Path = Path("/")) -> int | None:
    """The tightest CPU quota on this process, rounded up to whole cores; None if it has none."""
    quotas = [quota for group in _groups("cpu", root) if (quota := _quota(group)) is not None]
    return math.ceil(min(quotas)) if quotas else None


def memory_limit(root: Path = Path("/")) -> int:
    """The least of the machine's memory and the limits of this process's groups."""
    stated = (
        _read(group / "memory.max") or _read(group / "memory.limit_in_bytes")
        for group in _groups("memory", root)
    )
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([machine, *(int(text) for text in stated if text.isdecimal())])


def _groups(controller: str, root: Path) -> Iterator[Path]:
    """This process's cgroup and its ancestors, whose quotas bind it too.

    A container may see its own group at the mount point, under a path that does not exist there.
    """
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = PurePosixPath(path.lstrip("/"))
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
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
