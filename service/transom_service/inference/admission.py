"""One budget of bytes over all the requests in flight."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from transom.core.memory import HostPool
from transom.errors import BodyTooLargeError, OutputTooLargeError, OverloadedError
from transom.formats.allowance import Allowance

Result = TypeVar("Result")

_OVERHEAD_BYTES = 512 << 10
"""What the HTTP layer may hold of a large body, and about what decoding a small one takes."""
_LIGHT_BYTES = 1 << 20
"""Work that allocates no more than this is over too soon to be worth a thread."""
_BUDGET_HINT = "send the work in smaller pieces, or raise the server's memory_budget"
_TRUSTED_BYTES = 32 << 10
"""While memory is plentiful, a body of which this much has come is expected to come whole."""
_SPARE_DIVISOR = 32
_WANT_SECONDS = 5.0
"""Long enough for a caller that was refused to come back."""


class _Want(NamedTuple):
    """The most that a caller has lately held or asked for, while memory was short."""

    nbytes: int
    until: float


class Budget:
    """Counts the memory that requests hold, and keeps the pool's idle blocks within the rest.

    Nothing ever waits for memory, so requests that each hold a part cannot deadlock.
    """

    def __init__(self, capacity: int, pool: HostPool) -> None:
        self.capacity = capacity
        self.largest = capacity * _SPARE_DIVISOR // (_SPARE_DIVISOR + 2)
        """What one request can hold on an idle server."""
        self.used = 0
        self._held: dict[str, int] = {}
        self._wanted: dict[str, _Want] = {}
        self._pool = pool
        self._idle_limit = pool.idle_limit_bytes
        self._lock = threading.Lock()

    def take(self, caller: str, nbytes: int, before: int) -> None:
        """Count `nbytes` more, or fewer if it is negative, for a request that held `before`."""
        with self._lock:
            if nbytes > 0 and 2 * (self.used + nbytes) > self.capacity:
                self._require_room(caller, nbytes, before)
            if held := self._held.pop(caller, 0) + nbytes:
                self._held[caller] = held
            self.used += nbytes
            self._pool.limit_idle(min(self._idle_limit, self.capacity - self.used))

    def check_room(self, caller: str, nbytes: int, before: int) -> None:
        """Raise if `take` would."""
        if 2 * (self.used + nbytes) > self.capacity:
            with self._lock:
                self._require_room(caller, nbytes, before)

    def check_job(self, nbytes: int, hint: str | None = None) -> None:
        """Refuse a job that would not fit even on an idle server."""
        if nbytes > self.largest:
            raise OutputTooLargeError(
                f"the job would take {nbytes:,} bytes; {self.describe()}", hint or _BUDGET_HINT
            )

    def describe(self) -> str:
        return f"the memory budget is {self.capacity:,}, of which one may have {self.largest:,}"

    def _require_room(self, caller: str, nbytes: int, before: int) -> None:
        """Whoever holds much leaves a part of that free, so lesser callers and requests get in.

        Past an equal share, a caller also leaves what the others have lately wanted of theirs. Its
        only request does not, or two callers that each need over half would block each other.
        """
        now, held = time.monotonic(), self._held.get(caller, 0) + nbytes
        wanted = self._wanted = {name: w for name, w in self._wanted.items() if w.until > now}
        if caller not in wanted or wanted[caller].nbytes <= held:
            wanted[caller] = _Want(held, now + _WANT_SECONDS)
        spare = (held + before + nbytes) // _SPARE_DIVISOR
        share = self.capacity // len(wanted.keys() | self._held.keys())
        if held > max(share, before + nbytes):
            spare += sum(
                max(min(want.nbytes, share) - self._held.get(name, 0), 0)
                for name, want in wanted.items()
            )
        if self.used + nbytes + spare > self.capacity:
            raise OverloadedError(
                "other requests hold the server's memory budget", "try again shortly"
            )

    def close(self) -> None:
        self._pool.limit_idle(self._idle_limit)


class HeavyWorkError(Exception):
    """Work that was being tried on the event loop belongs on a thread."""


class Lease(Allowance):
    """One request's share of the budget. One thread uses it at a time."""

    __slots__ = ("_budget", "_caller", "_held", "_light_until", "_reserved")

    def __init__(self, budget: Budget, caller: str, body_bytes: int, list_bytes: int) -> None:
        super().__init__(body_bytes, list_bytes)
        self._budget = budget
        self._caller = caller
        self._reserved = 0
        self._held = 0
        """Taken from the budget: what is reserved, and what is expected to be."""
        self._light_until: int | None = None

    def expect(self, nbytes: int) -> None:
        """Refuse `nbytes` more for which there is no room now. Nothing is held for a promise."""
        self._check_total(self._reserved + nbytes)
        self._budget.check_room(self._caller, nbytes, self._held)

    def expect_body(self, nbytes: int) -> None:
        """So that a 503 comes before the body does."""
        self.expect(max(nbytes, self._with_outputs(nbytes)))

    def admit_body(self, nbytes: int) -> None:
        """Reserve a body, and set as much aside for the outputs."""
        self._hold(self._with_outputs(nbytes))
        self.reserve(nbytes)

    def admit_piece(self, nbytes: int, arrived: int) -> None:
        """Reserve the latest piece of a body, of which `arrived` bytes have now come."""
        self.reserve(nbytes)
        self._hold(min(self._reserved + _overhead(arrived), self._budget.largest))

    def try_admit_rest(self, size: int, arrived: int) -> bool:
        """Reserve all of a body's `size` once enough has come, so that nothing can stop it later.

        Uploads that were charged only piece by piece could all be refused near their ends.
        """
        budget, whole = self._budget, self._with_outputs(size)
        is_trusted = arrived >= _TRUSTED_BYTES and 8 * (budget.used + whole) <= budget.capacity
        if is_admitted := is_trusted or 4 * arrived >= size:
            self._hold(whole)
            self.reserve(size - arrived)
        return is_admitted

    def reserve(self, nbytes: int) -> None:
        total = self._reserved + nbytes
        if self._light_until is not None and total > self._light_until:
            raise HeavyWorkError
        if total > self._held:
            self._check_total(total)
            self._hold(total)
        self._reserved = total

    def expect_slow_work(self) -> None:
        if self._light_until is not None:
            raise HeavyWorkError

    def try_lightly(self, work: Callable[[], Result]) -> Result:
        """Do `work`, or raise `HeavyWorkError` before it allocates much."""
        self._light_until = self._reserved + _LIGHT_BYTES
        try:
            return self.attempt(work)
        finally:
            self._light_until = None

    def attempt(self, work: Callable[[], Result]) -> Result:
        """Do `work`. If it is cut short, what it reserved is there for it to start again."""
        before = self._reserved, self._listed, self._containers
        try:
            return work()
        except BaseException:
            self._reserved, self._listed, self._containers = before
            raise

    def release(self, keep: int = 0) -> None:
        """Give back all but `keep` bytes."""
        if keep < self._held:
            self._budget.take(self._caller, keep - self._held, self._held)
            self._held = self._reserved = keep

    def _with_outputs(self, body_bytes: int) -> int:
        return min(2 * body_bytes + _overhead(body_bytes), self._budget.capacity // 2)

    def _check_total(self, total: int) -> None:
        if total > self._budget.largest:  # trying again would not help
            raise BodyTooLargeError(
                f"this request would take {total:,} bytes of memory; {self._budget.describe()}",
                f"send data as bytes rather than lists, {_BUDGET_HINT}",
            )

    def _hold(self, nbytes: int) -> None:
        if nbytes > self._held:
            self._budget.take(self._caller, nbytes - self._held, self._held)
            self._held = nbytes


def _overhead(body_bytes: int) -> int:
    return min(16 * body_bytes, _OVERHEAD_BYTES)
