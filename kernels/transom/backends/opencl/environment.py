"""Settings that pyopencl and the drivers take from the environment. A user's own always win."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import shutil
import tempfile
from pathlib import Path

from transom.core.threads import thread_budget


@functools.cache
def prepare_environment() -> None:
    """Hold PoCL to the thread budget, and keep an unwritable cache from costing the devices."""
    for name in ("POCL_CPU_MAX_CU_COUNT", "POCL_MAX_PTHREAD_COUNT"):  # its new name and its old
        os.environ.setdefault(name, str(thread_budget()))
    if _is_writable(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")):
        return
    os.environ.setdefault("PYOPENCL_NO_CACHE", "1")
    if "POCL_CACHE_DIR" not in os.environ:  # PoCL cannot work without some folder
        with contextlib.suppress(OSError):
            os.environ["POCL_CACHE_DIR"] = folder = tempfile.mkdtemp(prefix="transom-pocl-")
            atexit.register(shutil.rmtree, folder, ignore_errors=True)


def _is_writable(folder: str) -> bool:
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder):
            return True
    except OSError:
        return False
