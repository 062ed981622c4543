"""The machine that a benchmark runs on: its name, its thread budget and its idle threads."""

from __future__ import annotations

import contextlib
import functools
import os
import platform
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

import transom
from transom.runtime.scheduler import default_scheduler

_TASKS = Path("/proc/self/task")
_LONGEST_SPIN_SECONDS = 0.2
_PEERS = {
    "numpy": "numpy",
    "cv2": "opencv",
    "onnxruntime": "onnxruntime",
    "openvino": "openvino",
    "torch": "torch",
}


@functools.cache
def cpu_device() -> dict[str, Any]:
    """Listing all devices would load Mesa, whose LLVM crashes PyTorch's."""
    return default_scheduler().pool.get("cpu:0").describe()


def threads() -> int:
    """The thread budget, which every peer is given too."""
    return int(cpu_device()["threads"])


def describe() -> dict[str, Any]:
    return {
        "cpu": _cpu_name(),
        "architecture": platform.machine(),
        "isa": cpu_device()["isa"],
        "cores": os.cpu_count(),
        "threads": threads(),
        "load": round(os.getloadavg()[0], 2),
    }


def versions() -> dict[str, str]:
    """Those of Python, transom and the peers that have been loaded."""
    loaded = {name: sys.modules[module] for module, name in _PEERS.items() if module in sys.modules}
    return {
        "python": platform.python_version(),
        "transom": transom.__version__,
        **{name: str(module.__version__) for name, module in loaded.items()},
    }


def _cpu_name() -> str:
    # An Arm kernel's /proc/cpuinfo has only part numbers, which lscpu can name.
    for command in (["lscpu"], ["sysctl", "machdep.cpu.brand_string"]):
        with contextlib.suppress(OSError, subprocess.CalledProcessError):
            listing = subprocess.check_output(command, env={**os.environ, "LC_ALL": "C"}, text=True)
            for line in listing.splitlines():
                label, _, value = line.partition(":")
                if label.strip() in ("Model name", "machdep.cpu.brand_string"):
                    return value.strip()
    return platform.machine()


def wait_for_idle_threads() -> None:
    """Return once no other thread of this process is running.

    Thread pools spin for a while after a job. Forbidding that would slow their owners, and allowing
    it would take cores from whoever is timed next, so each turn waits for the last one's spinning.
    """
    if not _TASKS.is_dir():
        time.sleep(_LONGEST_SPIN_SECONDS / 4)
        return
    deadline = time.monotonic() + _LONGEST_SPIN_SECONDS
    while _another_thread_runs() and time.monotonic() < deadline:
        time.sleep(0.001)


def _another_thread_runs() -> bool:
    own = str(threading.get_native_id())
    for task in _TASKS.iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # it has just ended
            state = (task / "stat").read_text().rpartition(") ")[2][:1]
            if state == "R" and task.name != own:
                return True
    return False
