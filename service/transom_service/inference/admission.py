"""One budget of bytes over all the requests in flight."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TypeVar

from transom.core.memory import HostPool
from transom.errors import BodyTooLargeError, OutputTooLargeError, OverloadedError
from transom.formats.allowance import Allowance

Result = TypeVar("Result")

_OVERHEAD_BYTES = 512 << 10
"""What the HTTP layer may hold of a large body, and about what decoding a small one takes."""
_LIGHT_BYTES = 1 << 20
"""Work that allocates no more than this is over too soon to be worth a thread."""
_BUDGET_HINT = "send the work in smaller pieces, or raise the server's memory_budget"


class Budget:
    """Counts the memory that requests hold, and keeps the pool's idle blocks within the rest."""

    def __init__(self, capacity: int, pool: HostPool) -> None:
        self.capacity = capacity
        self.used = 0
        self._pool = pool
        self._idle_limit = pool.idle_limit_bytes
        self._lock = threading.Lock()

    def take(self, nbytes: int) -> None:
        """Count `nbytes` more, or fewer if it is negative."""
        with self._lock:
            if self.used + nbytes > self.capacity:
                raise OverloadedError(
                    "other requests hold the server's memory budget", "try again shortly"
                )
            self.used += nbytes
            self._pool.idle_limit_bytes = min(self._idle_limit, self.capacity - self.used)

    def check_job(self, nbytes: int, hint: str | None = None) -> None:
        """Refuse a job that would not fit even on an idle server."""
        if nbytes > self.capacity:
            raise OutputTooLargeError(
                f"the job would take {nbytes:,} bytes; the memory budget is {self.capacity:,}",
                hint or _BUDGET_HINT,
            )

    def close(self) -> None:
        self._pool.idle_limit_bytes = self._idle_limit


class HeavyWorkError(Exception):
    """Work that was being tried on the event loop belongs on a thread."""


class Lease(Allowance):
    """One request's share of the budget. One thread uses it at a time."""

    __slots__ = ("_budget", "_held", "_light_until", "_reserved")

    def __init__(self, budget: Budget, body_bytes: int, list_bytes: int) -> None:
        super().__init__(body_bytes, list_bytes)
        self._budget = budget
        self._reserved = 0
        self._held = 0
        """Taken from the budget: what is reserved, and what is expected to be."""
        self._light_until: int | None = None

    def admit_body(self, nbytes: int) -> None:
        """Reserve a body, and set as much aside for the outputs, so that a 503 comes before it."""
        expected = 2 * nbytes + min(16 * nbytes, _OVERHEAD_BYTES)
        self._hold(min(expected, self._budget.capacity // 2))
        self.reserve(nbytes)

    def reserve(self, nbytes: int) -> None:
        total = self._reserved + nbytes
        if self._light_until is not None and total > self._light_until:
            raise HeavyWorkError
        if total > self._held:
            if total > self._budget.capacity:  # trying again would not help
                raise BodyTooLargeError(
                    f"this request would take {total:,} bytes of memory; "
                    f"the budget is {self._budget.capacity:,}",
                    f"send data as bytes rather than lists, {_BUDGET_HINT}",
                )
            self._hold(total)
        self._reserved = total

    def expect_slow_work(self) -> None:
        if self._light_until is not None:
            raise HeavyWorkError

    def try_lightly(self, work: Callable[[], Result]) -> Result:
        """Do `work`, or raise `HeavyWorkError` before it allocates much, and forget the attempt."""
        before = self._reserved, self._listed, self._containers
        self._light_until = self._reserved + _LIGHT_BYTES
        try:
            return work()
        except HeavyWorkError:
            self._reserved, self._listed, self._containers = before
            raise
        finally:
            self._light_until = None

    def hand_over(self) -> Lease:
        """Move all that is held to a new lease, for work that outlives the request."""
        heir = Lease(self._budget, self.body_bytes, self.list_bytes)
        heir._held = heir._reserved = self._held
        self._held = self._reserved = 0
        return heir

    def release(self, keep: int = 0) -> None:
        """Give back all but `keep` bytes."""
        if keep < self._held:
            self._budget.take(keep - self._held)
            self._held = self._reserved = keep

    def _hold(self, nbytes: int) -> None:
        if nbytes > self._held:
            self._budget.take(nbytes - self._held)
            self._held = nbytes
