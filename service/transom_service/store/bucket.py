"""The little that the store needs from a place that keeps bytes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from transom.core.mapped import Spool
from transom.formats.allowance import Pieces

Item = TypeVar("Item")
Result = TypeVar("Result")


class Bucket(ABC):
    """Entries under keys such as `v1/tensors/ID`, shared by any number of threads and processes.

    Methods block, and raise only `StoreFullError` and `StoreUnavailableError`.
    """

    patience: float | None = None
    """How many seconds a request waits to hear that what is loaded still exists; None is all."""

    @abstractmethod
    def size(self, key: str) -> int | None:
        """The entry's length, or None if there is none."""

    @abstractmethod
    def read(
        self, key: str, limit: int | None = None, spool: Spool | None = None
    ) -> memoryview | None:
        """The entry or its first `limit` bytes, read-only, or None if there is none.

        It goes to `spool` instead of memory, if that takes it.
        """

    @abstractmethod
    def write(self, key: str, pieces: Pieces) -> None:
        """Create or replace an entry. Readers see all of it or nothing, even after a crash."""

    @abstractmethod
    def delete(self, key: str) -> None:
        """Remove the entry if there is one."""

    @abstractmethod
    def list(self, folder: str) -> dict[str, str]:
        """The names in a folder, each with a stamp that changes when its entry does."""

    @abstractmethod
    def names(self, folder: str, after: str = "") -> Iterator[str]:
        """The names in a folder that sort after `after`, in order."""

    @abstractmethod
    def mark(self, keys: Sequence[str]) -> None:
        """Create empty entries, which all outlast a crash once this returns."""

    @abstractmethod
    def unmark(self, keys: Sequence[str]) -> None:
        """Remove such entries. A crash may bring some back."""

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> Sequence[Result]:
        """The results of many small accesses, which overlap if each has to wait for a network."""
        return [work(item) for item in items]

    def still_has(self, key: str, seen_at: float) -> bool:
        """Whether an entry seen at a `time.monotonic` moment can be taken to be there yet.

        This alone never blocks; False means that `size` has to be asked.
        """
        return False
