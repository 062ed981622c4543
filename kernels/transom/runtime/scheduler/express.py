"""Repeating a job that has one clear place to go, in as few steps as can be.

A large kernel evicts the interpreter from the caches, so every step here costs ten times what it
does when warm.
"""

from __future__ import annotations

from collections.abc import Sequence
from time import perf_counter

from transom.backends.device import Memos
from transom.core.info import Info
from transom.core.storage import Array
from transom.core.tensor import Tensor, wrap
from transom.errors import Error
from transom.runtime.scheduler.dispatcher import Dispatcher
from transom.runtime.scheduler.pool import DevicePool
from transom.runtime.scheduler.route import Route


class Express:
    """Runs a route's launch on the caller's thread, for one output and the device's own arrays."""

    __slots__ = (
        "_dispatcher",
        "_dtype",
        "_epoch",
        "_launch",
        "_member",
        "_pool",
        "_spec",
        "_takes_slot",
    )

    def __init__(
        self, route: Route, pool: DevicePool, dispatcher: Dispatcher, *, takes_slot: bool
    ) -> None:
        self._launch = route.launch
        self._member = route.members[0]
        self._spec = route.plan.call.output
        self._dtype = self._spec.dtype.dtype
        self._pool = pool
        self._epoch = pool.epoch
        self._dispatcher = dispatcher
        self._takes_slot = takes_slot

    def run(self, arrays: Sequence[Array], memos: Memos, out: Array | None) -> Tensor | None:
        """The result, or None if the job needs the scheduler after all."""
        member, dispatcher, spec = self._member, self._dispatcher, self._spec
        if self._pool.epoch is not self._epoch or member.fault or dispatcher.queue.waiting:
            return None
        if self._takes_slot and not dispatcher.claim(member):
            return None
        device, (implementation, launch), started = member.device, self._launch, perf_counter()
        try:
            if out is None:
                out = device.allocate(spec.shape, self._dtype)
            windows = launch(arrays, (out,), memos)
        except Error:
            raise
        except Exception:
            return None  # the scheduler meets the failure again, and knows what to do about it
        finally:
            if self._takes_slot:
                dispatcher.vacate(member)
        milliseconds = (perf_counter() - started) * 1000
        info = Info(device.backend, [device.id], implementation, windows, 1, 0.0, milliseconds, [])
        return wrap(spec, out, info)
