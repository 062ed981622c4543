"""The one queue of waiting jobs. The dispatcher's lock guards it."""

from __future__ import annotations

import bisect
import time
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field

from transom.core.tensor import Tensor
from transom.runtime.scheduler.batching import batch_size
from transom.runtime.scheduler.job import Job
from transom.runtime.scheduler.pooled_device import PooledDevice
from transom.runtime.scheduler.route import Route
from transom.runtime.scheduler.splitting import SplitRun

_DELAY_SECONDS = {"high": 0.0, "normal": 1.0, "low": 2.0}
"""A job is ranked as if it had come this much later, so that no priority starves another."""
_SHORTEST_TURN_SECONDS = 50e-6
"""About what dispatching a job takes."""


class Ticket:
    """A job's place in the queue, and the future of its result."""

    def __init__(self, job: Job, route: Route, future: Future[list[Tensor]]) -> None:
        self.job = job
        self.future = future
        self.arrived = time.perf_counter()
        self.started: float | None = None
        self.rank = self.arrived + _DELAY_SECONDS[job.options.priority]
        self.failed: tuple[PooledDevice, ...] = ()
        """The devices that failed on this job, and do not get it again."""
        self.error: BaseException | None = None
        """Why it is ending, while its last windows finish."""
        self.queued = False
        self.assign(route)

    @property
    def queue_seconds(self) -> float:
        return (self.started or self.arrived) - self.arrived

    def assign(self, route: Route) -> None:
        self.route = route
        self.split = SplitRun(self.job, route) if route.is_split else None
        self.expected_seconds = route.seconds
        """What it adds to its devices' backlogs."""

    def offers(self, pooled: PooledDevice) -> bool:
        if self.split is None:
            return pooled is self.route.first
        return self.error is None and self.split.offers(pooled)


@dataclass(slots=True)
class _Line:
    """One caller's tickets by rank, and the device time that it has had."""

    tickets: list[Ticket] = field(default_factory=list)
    waiting: int = 0
    served: float = 0.0
    last_turn: float = 0.0
    """The latest part of `served`."""

    def serve(self, seconds: float) -> None:
        self.served += seconds
        self.last_turn = seconds

    def insert(self, ticket: Ticket) -> None:
        bisect.insort(self.tickets, ticket, key=lambda queued: queued.rank)


class JobQueue:
    """Start-time fair queueing: the caller that has had the least time goes next.

    A whole job leaves when it starts, and a split one when it ends.
    """

    def __init__(self) -> None:
        self._lines: dict[str, _Line] = {}
        self._size = 0
        self.waiting = 0
        """How many have not started."""

    def __bool__(self) -> bool:
        return self._size > 0

    def __iter__(self) -> Iterator[Ticket]:
        return iter(list(self._in_turn()))

    def waiting_of(self, caller: str) -> int:
        """It needs no lock."""
        line = self._lines.get(caller)
        return 0 if line is None else line.waiting

    def add(self, ticket: Ticket) -> None:
        line = self._lines.get(ticket.job.caller)
        if line is None or not line.tickets:
            line = self._join(ticket.job.caller, line or _Line())
        line.insert(ticket)
        ticket.queued = True
        self._size += 1
        self._count_waiting(line, ticket.started is None)

    def remove(self, ticket: Ticket) -> None:
        line = self._lines[ticket.job.caller]
        line.tickets.remove(ticket)
        ticket.queued = False
        self._size -= 1
        self._count_waiting(line, -(ticket.started is None))

    def can_displace(self, caller: str) -> bool:
        """Whether a line could lose a job to the caller's and be no shorter. It needs no lock."""
        longest = max([line.waiting for line in list(self._lines.values())], default=0)
        return longest >= self.waiting_of(caller) + 2

    def displaced_by(self, caller: str) -> Ticket | None:
        """The last job of the longest line, if the caller may have its place."""
        if not self.can_displace(caller):
            return None
        longest = max(self._lines.values(), key=lambda line: line.waiting)
        return next(ticket for ticket in reversed(longest.tickets) if ticket.started is None)

    def start(self, ticket: Ticket) -> None:
        """Note that a ticket which stays in the queue is being worked on."""
        if ticket.started is None:
            ticket.started = time.perf_counter()
            self._count_waiting(self._lines[ticket.job.caller], -1)

    def charge(self, ticket: Ticket, seconds: float) -> None:
        """Move a split job back by the time that it has had, so that it cannot hold up the rest."""
        line = self._lines[ticket.job.caller]
        line.tickets.remove(ticket)
        ticket.rank += seconds
        line.insert(ticket)
        line.serve(seconds)

    def first_for(self, pooled: PooledDevice) -> Ticket | None:
        return next((ticket for ticket in self._in_turn() if ticket.offers(pooled)), None)

    def take_batch(self, first: Ticket, limit: int) -> list[Ticket]:
        """Remove `first` and the waiting jobs that can share its launch."""
        batch, route, memos = [first], first.route, [*first.job.memos]
        if self._size > 1 and batch_size(route, limit) > 1:
            batch = [t for t in self._in_turn() if t.route is route and [*t.job.memos] == memos]
            del batch[batch_size(route, min(len(batch), limit)) :]
        now = time.perf_counter()
        for ticket in batch:
            self.remove(ticket)
            self._lines[ticket.job.caller].serve(max(route.seconds, _SHORTEST_TURN_SECONDS))
            ticket.started = ticket.started or now
        return batch

    def _in_turn(self) -> Iterator[Ticket]:
        for line in sorted(self._lines.values(), key=lambda line: line.served):
            yield from line.tickets

    def _join(self, caller: str, line: _Line) -> _Line:
        """A caller saves up no time while it is away, and owes at most for its last turn."""
        busy = [each.served - each.last_turn for each in self._lines.values() if each.tickets]
        now = min(busy, default=line.served)
        line.last_turn = min(max(line.served - now, 0), line.last_turn)
        line.served = now + line.last_turn
        others = self._lines.items() if busy else ()
        self._lines = {name: each for name, each in others if each.tickets or each.served > now}
        self._lines[caller] = line
        return line

    def _count_waiting(self, line: _Line, change: int) -> None:
        line.waiting += change
        self.waiting += change
