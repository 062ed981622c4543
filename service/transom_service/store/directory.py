"""Buckets in the file system: one that its disk bounds, and one with a bound of its own."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import secrets
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from transom.core import mapped, memory
from transom.errors import StoreFullError, StoreUnavailableError
from transom.formats.allowance import Pieces
from transom_service.store.bucket import Bucket

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_BLOCK_BYTES = 4096
_COARSEST_TICK_NS = 2 * 10**9
"""Of a file system's clock. Within one, a new file can get the very stamp of an earlier one."""


class DirectoryBucket(Bucket):
    """An entry is a file, written under `partial/`, synced, and then renamed into place."""

    def __init__(self, root: Path, mode: int = 0o777) -> None:
        self._root = root.absolute()
        self._partial = self._root / "partial"
        with _store_errors():
            _make_folder(self._root, mode)  # one that exists may be read-only
        self._sweep()

    def size(self, key: str) -> int | None:
        with _store_errors(), contextlib.suppress(FileNotFoundError):
            return (self._root / key).stat().st_size
        return None

    def read(
        self, key: str, limit: int | None = None, spool: mapped.Spool | None = None
    ) -> memoryview | None:
        with (
            _store_errors(),
            contextlib.suppress(FileNotFoundError),
            (self._root / key).open("rb") as file,
        ):
            size = os.fstat(file.fileno()).st_size
            wanted = size if limit is None else min(size, limit)
            if spool is not None and spool.takes(wanted):
                return spool.keep(mapped.file_chunks(file, wanted), wanted)
            buffer = memory.allocate((wanted,), np.dtype(np.uint8)).data
            return buffer[: file.readinto(buffer)].toreadonly()
        return None

    def write(self, key: str, pieces: Pieces) -> None:
        target, partial = self._root / key, self._partial / secrets.token_hex(16)
        with _store_errors():
            _make_folder(self._partial)
            _make_folder(target.parent)
            try:
                with partial.open("xb") as file:
                    fcntl.flock(file, fcntl.LOCK_EX)  # tells `_sweep` that its writer lives
                    file.writelines(mapped.slices(pieces))
                    file.flush()
                    os.fsync(file.fileno())
                    partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)
            _sync_folder(target.parent)

    def delete(self, key: str) -> None:
        with _store_errors(), contextlib.suppress(FileNotFoundError):
            (self._root / key).unlink()
            _sync_folder((self._root / key).parent)

    def list(self, folder: str) -> dict[str, str]:
        stamps, now, path = {}, time.time_ns(), self._root / folder
        with _store_errors():
            for name in self.names(folder):
                with contextlib.suppress(FileNotFoundError):  # deleted meanwhile
                    status = os.stat(f"{path}/{name}")
                    is_fresh = abs(now - status.st_mtime_ns) < _COARSEST_TICK_NS
                    changed = now if is_fresh else status.st_mtime_ns
                    stamps[name] = f"{status.st_ino}:{status.st_size}:{changed}"
        return stamps

    def names(self, folder: str, after: str = "") -> Iterator[str]:
        with _store_errors(), contextlib.suppress(FileNotFoundError):
            return iter(sorted(name for name in os.listdir(self._root / folder) if name > after))
        return iter(())

    def mark(self, keys: Sequence[str]) -> None:
        with _store_errors():
            for path in (self._root / key for key in keys):
                _touch(path)
            for folder in {folder for key in keys for folder in Path(key).parents}:
                with contextlib.suppress(FileNotFoundError):
                    _sync_folder(self._root / folder)

    def unmark(self, keys: Sequence[str]) -> None:
        with _store_errors():
            for path in (self._root / key for key in keys):
                path.unlink(missing_ok=True)
                with contextlib.suppress(OSError):  # it has other marks
                    path.parent.rmdir()

    def _sweep(self) -> None:
        """Remove what writers left when they died. An empty file may not be locked yet."""
        for path in self._partial.glob("*"):
            with contextlib.suppress(OSError), path.open("rb+") as file:
                if path.stat().st_size:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    path.unlink()


class BoundedBucket(DirectoryBucket):
    """A private, local directory that holds at most `capacity` bytes and never drops an entry."""

    def __init__(self, root: Path, capacity: int) -> None:
        super().__init__(root, mode=0o700)
        self._capacity = capacity
        self._has_counted = False

    def write(self, key: str, pieces: Pieces) -> None:
        """Writers take turns, so the bound holds over all the servers that share the directory."""
        if not key.startswith("v1/"):  # the index is small, and a full store needs it too
            super().write(key, pieces)
            return
        needed, most = _blocks(sum(map(len, pieces))), self._capacity // _BLOCK_BYTES
        with _store_errors(), (self._root / "ledger").open("ab") as ledger:
            fcntl.flock(ledger, fcntl.LOCK_EX)
            # The count of blocks is the file's length, which a full disk can still change.
            used, replaced = os.fstat(ledger.fileno()).st_size, _blocks(self.size(key) or 0)
            # It knows nothing of deletions, nor of files copied in, so count before relying on it.
            if not self._has_counted or used - replaced + needed > most:
                used, self._has_counted = ledger.truncate(self._count_blocks()), True
            if used - replaced + needed > most:
                raise StoreFullError(
                    f"the store holds {used * _BLOCK_BYTES:,} of at most {self._capacity:,} bytes, "
                    f"and this needs {needed * _BLOCK_BYTES:,}",
                    "delete tensors or graphs, raise --max-store-bytes, or name a --store",
                )
            ledger.truncate(used + max(needed - replaced, 0))  # first, so a crash errs upwards
            super().write(key, pieces)

    def still_has(self, key: str, seen_at: float) -> bool:
        return os.access(f"{self._root}/{key}", os.F_OK)

    def _count_blocks(self) -> int:
        keys = (str(path.relative_to(self._root)) for path in self._root.glob("v1/*/*"))
        return sum(_blocks(self.size(key) or 0) for key in keys)


def _make_folder(path: Path, mode: int = 0o777) -> None:
    if not path.is_dir():
        _make_folder(path.parent)
        path.mkdir(mode, exist_ok=True)
        _sync_folder(path.parent)


def _touch(path: Path, attempts: int = 8) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        os.close(os.open(path, os.O_CREAT, 0o666))
    except (FileNotFoundError, FileExistsError):  # `unmark` has removed the folder just now
        if not attempts:
            raise
        _touch(path, attempts - 1)


def _sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _blocks(size: int) -> int:
    return -(-size // _BLOCK_BYTES)


@contextlib.contextmanager
def _store_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in _NO_ROOM:
            raise StoreFullError(
                f"the store's disk has no room: {error.strerror}",
                "delete tensors or graphs, or enlarge the volume",
            ) from error
        raise StoreUnavailableError(
            f"the store's directory cannot be used: {error.strerror}",
            "check that it is mounted, and that the server's user may write to it",
        ) from error
