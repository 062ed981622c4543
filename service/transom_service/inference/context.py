"""One request in flight, as the run path sees it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeVar

from transom.errors import OverloadedError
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
        "caller",
        "graph_name",
        "is_heavy",
        "lease",
        "model",
        "ran",
        "service",
    )

    def __init__(self, service: Service, caller: Caller) -> None:
        self.service = service
        self.caller = caller
        self.lease = service.new_lease(caller)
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

    def admit_job(self) -> None:
        """Refuse a job that has no place to wait, before its body is read."""
        if not self.service.scheduler.has_room(self.caller.name, self.service.settings.max_waiting):
            raise OverloadedError("the queue is full", "try again shortly")

    async def compute(self, work: Callable[[], Result], heavy: bool = False) -> Result:
        """The result of `work`: at once if it reserves little memory, or else from a thread.

        Unless it is known to be `heavy` it may be started twice, so it must have no other effects.
        """
        if not heavy:
            try:
                return self.lease.try_lightly(work)
            except HeavyWorkError:
                pass
        self.is_heavy = True
        return await self.service.off_loop(work)
