"""Keeping the event loop quick while very many requests are open."""

from __future__ import annotations

import contextlib
import gc
import os
import threading
from pathlib import Path

CROWD = 256
"""How many open requests make one."""
NICENESS = 10
_CPU_THREADS = "transom-cpu"
_CROWDED_PERIOD = 300
"""Between full collections, in those of the middle generation."""


class Crowd:
    """In a crowd, full collections are rare, and the cpu's threads give way to the loop.

    The former walk every open request, and on half a core the loop refuses too slowly for a flood.
    """

    def __init__(self) -> None:
        self._is_there = False
        self._thresholds = gc.get_threshold()

    def count(self, requests: int) -> None:
        """To be called now and then, from the loop's thread."""
        was_there, self._is_there = self._is_there, requests > CROWD
        if was_there or self._is_there:
            young, middle, full = self._thresholds
            gc.set_threshold(young, middle, _CROWDED_PERIOD if self._is_there else full)
            niceness = os.nice(0) + NICENESS * self._is_there
            for thread in _cpu_threads():
                with contextlib.suppress(OSError):  # going back takes a privilege
                    os.setpriority(os.PRIO_PROCESS, thread, niceness)


def _cpu_threads() -> list[int]:
    """The scheduler's and the native pool's. Only Linux has a priority for each thread."""
    names = {each.native_id: each.name for each in threading.enumerate()}
    found = []
    for task in Path("/proc/self/task").glob("*"):
        with contextlib.suppress(OSError):  # it has ended
            name = names.get(int(task.name)) or (task / "comm").read_text()
            if name.startswith(_CPU_THREADS):
                found.append(int(task.name))
    return found
