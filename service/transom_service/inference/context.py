"""One request in flight, as the run path sees it."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

from transom.errors import Error, OverloadedError
from transom.runtime.options import parse_options
from transom.runtime.scheduler.job import stop_error
from transom_service.inference.admission import HeavyWorkError
from transom_service.inference.callers import Caller
from transom_service.inference.service import Service
from transom_service.store.graphs import Model
from transom_service.telemetry.record import Ran

Result = TypeVar("Result")

LIGHT_SCAN_BYTES = 256 << 10
"""Scanning or checksumming this much does not hold up the event loop."""


class Context(ABC):
    """A transport makes one for each request, and releases its `lease` when that ends."""

    __slots__ = (
        "_started",
        "caller",
        "graph_name",
        "is_heavy",
        "lease",
        "model",
        "ran",
        "service",
        "timeout_seconds",
    )

    def __init__(self, service: Service, caller: Caller) -> None:
        self.service = service
        self.caller = caller
        self.lease = service.new_lease(caller)
        """Read it anew after any await, since work that is abandoned takes it along."""
        self.timeout_seconds = math.inf
        self._started = 0.0
        self.is_heavy = False
        """Whether some of its work has had to go to a thread."""
        self.model: Model | None = None
        """The graph that it names. Held to the end, since a graph's plans are dropped with it."""
        self.graph_name: str | None = None
        """The name by which it did so."""
        self.ran: Ran | None = None
        """What ran and how, for metrics and the log."""

    @abstractmethod
    async def wait_for_disconnect(self) -> None:
        """Return when the caller has left. It is called only once the request has been read."""

    @property
    def deadline(self) -> float:
        """On the clock of `time.monotonic`. It counts from when the request first has to wait."""
        self._started = self._started or time.monotonic()
        return self._started + self.timeout_seconds

    def limit_time(self, timeout_ms: float | None = None) -> None:
        """Apply the server's deadline, and the caller's if that is sooner."""
        own = math.inf if timeout_ms is None else timeout_ms / 1000
        most = self.service.settings.deadline_seconds
        self.timeout_seconds = min(self.timeout_seconds, own, most)

    def limit_time_by_query(self, query: Sequence[tuple[str, str]]) -> None:
        """Only there is a timeout known before the body has been decoded."""
        for key, value in query:
            if key == "timeout_ms":
                with contextlib.suppress(Error):  # reading the request reports it
                    self.limit_time(parse_options({key: value}).timeout_ms)

    def admit_job(self) -> None:
        """Refuse a job that has no place to wait, before its body is read."""
        service = self.service
        if not service.scheduler.has_room(self.caller.name, service.settings.max_waiting):
            raise OverloadedError("the queue is full", "try again shortly")
        self.timeout_seconds = service.settings.deadline_seconds

    async def compute(self, work: Callable[[], Result], heavy: bool = False) -> Result:
        """The result of `work`: at once if it reserves little memory, or else from a thread.

        It may be cut short and started again, so it must be safe to repeat. On a thread, it stops
        at a checkpoint once the deadline has passed or the caller has left.
        """
        if not heavy:
            try:
                return self.lease.try_lightly(work)
            except HeavyWorkError:
                pass
        self.is_heavy, threads, deadline = True, self.service.threads, self.deadline
        errand = threads.start(self.caller.name, functools.partial(self.lease.attempt, work))
        await self.wait(errand.future, deadline, lambda: threads.stop(errand))
        result: Result = errand.future.result()
        return result

    async def wait(self, future: Future[Any], deadline: float, stop: Callable[[], None]) -> None:
        """Wait for work on a thread. At the deadline, or if the caller leaves, stop it and raise.

        The work then keeps the request's memory until it has noticed.
        """
        loop, woken = asyncio.get_running_loop(), asyncio.Event()

        def wake_from_worker(_: object) -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(woken.set)

        future.add_done_callback(wake_from_worker)
        disconnect = asyncio.ensure_future(self.wait_for_disconnect())
        disconnect.add_done_callback(lambda _: woken.set())
        timer = loop.call_later(deadline - time.monotonic(), woken.set)
        try:
            await woken.wait()
        finally:
            timer.cancel()
            has_left = not disconnect.cancel()
            if is_abandoned := not future.done():
                stop()
                lease, self.lease = self.lease, self.service.new_lease(self.caller)
                future.add_done_callback(lambda _: lease.release())
        if is_abandoned:
            raise stop_error(cancelled=has_left)
