"""The temporary directory through which one server's workers share its store, metrics and state."""

from __future__ import annotations

import contextlib
import fcntl
import mmap
import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

_PREFIX = "transom-server-"


@dataclass(frozen=True)
class Seat:
    """One worker's place in its server. A worker that replaces a dead one takes the same seat."""

    root: Path
    index: int = 0

    @property
    def store(self) -> Path:
        return self.root / "store"

    @property
    def metrics(self) -> Path:
        return self.root / "metrics" / str(self.index)

    def connection_counts(self, workers: int) -> memoryview:
        """An integer for each seat, in memory that all the workers share."""
        return map_zeros(self.root / "connections", 8 * workers).cast("q")

    def mark_warm(self) -> None:
        (self.root / "warm" / str(self.index)).touch()

    def was_warm(self) -> bool:
        return (self.root / "warm" / str(self.index)).exists()

    def count_warm(self) -> int:
        """How many seats have had a worker with warm devices."""
        return len(os.listdir(self.root / "warm"))


def map_zeros(path: Path, size: int) -> memoryview:
    """A file as shared memory, which holds zeros if the file is new."""
    with path.open("a+b") as file:
        # Written out, since on a full disk a write to a hole would kill the process.
        file.write(bytes(max(size - os.fstat(file.fileno()).st_size, 0)))
        file.flush()
        return memoryview(mmap.mmap(file.fileno(), size))


@contextlib.contextmanager
def run_directory() -> Iterator[Path]:
    """A private directory that goes with the server or, if that is killed, when the next starts."""
    _remove_abandoned()
    with tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as name:
        root = Path(name)
        with _locked(root):
            (root / "warm").mkdir()
            (root / "metrics").mkdir()
            yield root


def _remove_abandoned() -> None:
    # `metrics` is made under the lock, so a directory that has it and no lock has no server.
    for metrics in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/metrics"):
        root = metrics.parent
        with contextlib.suppress(OSError), _locked(root):
            if root.lstat().st_uid == os.getuid():
                shutil.rmtree(root)


@contextlib.contextmanager
def _locked(directory: Path) -> Iterator[None]:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
