"""The one queue of waiting jobs. The dispatcher's lock guards it."""

from __future__ import annotations

import bisect
import time
from collections.abc import Iterator
from concurrent.futures import Future

from transom.core.tensor import Tensor
from transom.runtime.scheduler.batching import batch_size
from transom.runtime.scheduler.job import Job
from transom.runtime.scheduler.pooled_device import PooledDevice
from transom.runtime.scheduler.route import Route
from transom.runtime.scheduler.splitting import SplitRun

_DELAY_SECONDS = {"high": 0.0, "normal": 1.0, "low": 2.0}
"""A job is ranked as if it had come this much later, so that no priority starves another."""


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


class JobQueue:
    """Tickets by rank. A whole job leaves when it starts, and a split one when it ends."""

    def __init__(self) -> None:
        self._tickets: list[Ticket] = []
        self.waiting = 0
        """How many have not started."""

    def __bool__(self) -> bool:
        return bool(self._tickets)

    def __iter__(self) -> Iterator[Ticket]:
        return iter(self._tickets.copy())

    def add(self, ticket: Ticket) -> None:
        if self._tickets and ticket.rank < self._tickets[-1].rank:
            bisect.insort(self._tickets, ticket, key=lambda queued: queued.rank)
        else:
            self._tickets.append(ticket)
        ticket.queued = True
        self.waiting += ticket.started is None

    def remove(self, ticket: Ticket) -> None:
        self._tickets.remove(ticket)
        ticket.queued = False
        self.waiting -= ticket.started is None

    def start(self, ticket: Ticket) -> None:
        """Note that a ticket which stays in the queue is being worked on."""
        if ticket.started is None:
            ticket.started = time.perf_counter()
            self.waiting -= 1

    def charge(self, ticket: Ticket, seconds: float) -> None:
        """Move a split job back by the time that it has had, so that it cannot hold up the rest."""
        self.remove(ticket)
        ticket.rank += seconds
        self.add(ticket)

    def first_for(self, pooled: PooledDevice) -> Ticket | None:
        return next((ticket for ticket in self._tickets if ticket.offers(pooled)), None)

    def take_batch(self, first: Ticket, limit: int) -> list[Ticket]:
        """Remove `first` and the waiting jobs that can share its launch."""
        batch, route, memos = [first], first.route, [*first.job.memos]
        if len(self._tickets) > 1 and batch_size(route, limit) > 1:
            batch = [t for t in self._tickets if t.route is route and [*t.job.memos] == memos]
            del batch[batch_size(route, min(len(batch), limit)) :]
        now = time.perf_counter()
        for ticket in batch:
            self.remove(ticket)
            ticket.started = ticket.started or now
        return batch
