"""The temporary directory that one server's workers share."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

_PREFIX = "transom-server-"


class RunDirectory:
    """Holds the temporary store, the workers' metrics, and which workers have warmed up."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.store, self.metrics, self.warm = root / "store", root / "metrics", root / "warm"

    def mark_warm(self) -> None:
        (self.warm / str(os.getpid())).touch()

    def count_warm(self) -> int:
        """How many workers have warmed up, those that have since died included."""
        return len(os.listdir(self.warm))

    def remove(self) -> None:
        shutil.rmtree(self.root, ignore_errors=True)


@contextlib.contextmanager
def run_directory() -> Iterator[RunDirectory]:
    """A private directory that goes with the server or, if that is killed, when the next starts."""
    # `metrics` is made under the lock, so a directory that has it and no lock has no server.
    for metrics in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/metrics"):
        with contextlib.suppress(OSError), _locked(metrics.parent):
            if metrics.parent.lstat().st_uid == os.getuid():
                shutil.rmtree(metrics.parent)
    directory = RunDirectory(Path(tempfile.mkdtemp(prefix=_PREFIX)))
    try:
        with _locked(directory.root):
            directory.warm.mkdir()
            directory.metrics.mkdir()
            yield directory
    finally:
        directory.remove()


@contextlib.contextmanager
def _locked(directory: Path) -> Iterator[None]:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
