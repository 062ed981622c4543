"""What one server process shares among its requests."""

from __future__ import annotations

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, TypeAlias, TypeVar

from transom import memory
from transom.describe import summarise_kernels
from transom.errors import OverloadedError, UnknownRefError
from transom.scheduler import Scheduler
from transom.tensor import Tensor
from transom_service.admission import Budget, Lease
from transom_service.settings import Settings

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
TensorFetcher: TypeAlias = Callable[[Collection[str], Lease], Awaitable[Mapping[str, Tensor]]]
"""Gives the stored tensors of some ids, or raises `UnknownRefError` with all that are missing."""

_CODEC_THREADS = 4
_log = logging.getLogger("transom")


async def _fetch_nothing(ids: Collection[str], lease: Lease) -> Mapping[str, Tensor]:
    raise UnknownRefError("this server stores no tensors", missing=sorted(ids))


class Service:
    """The settings, the scheduler and the memory budget."""

    def __init__(self, settings: Settings, scheduler: Scheduler | None = None) -> None:
        self.settings = settings
        self.limits = settings.job_limits
        self.scheduler = scheduler or Scheduler(max_waiting=settings.max_waiting)
        self.budget = Budget(settings.worker_budget_bytes, memory.POOL)
        self.fetch_tensors: TensorFetcher = _fetch_nothing
        self.ready = not settings.warm_up
        self._threads = ThreadPoolExecutor(_CODEC_THREADS, "transom-codec")

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """The service's lifetime. The port answers at once, and `ready` follows the warm-up."""
        if not self.ready:
            self._threads.submit(self._warm_up)
        try:
            yield
        finally:
            await asyncio.to_thread(self._close)

    def new_lease(self) -> Lease:
        return Lease(self.budget, self.settings.max_body_bytes, self.settings.max_list_bytes)

    def check_queue(self) -> None:
        """Refuse a job that has no place to wait, before its body is read."""
        if self.scheduler.waiting >= self.settings.max_waiting:
            raise OverloadedError("the queue is full", "try again shortly")

    def off_loop(
        self, work: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Awaitable[Result]:
        """Do work that would hold up the event loop on a thread."""
        return asyncio.wrap_future(self._threads.submit(work, *args, **kwargs))

    def _warm_up(self) -> None:
        try:
            self.scheduler.pool.warm_up()
            summarise_kernels(self.scheduler)
        except Exception:
            _log.exception("the devices could not be warmed up, so this server is not ready")
        else:
            self.ready = True

    def _close(self) -> None:
        self._threads.shutdown()
        self.scheduler.close()
        self.budget.close()
