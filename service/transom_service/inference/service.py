"""What one server process shares among its requests."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, ParamSpec, TypeVar

import numpy as np

from transom.api.describe import summarise_kernels
from transom.core import memory
from transom.core.devices import ACCELERATORS
from transom.core.request import Request
from transom.core.spec import Spec
from transom.core.tensor import wrap
from transom.errors import DeviceFailedError, DrainingError, Error, OverloadedError
from transom.graph import Graph
from transom.runtime.planner import check_request
from transom.runtime.scheduler import Scheduler, prepare_job
from transom_service.inference.admission import Budget, Lease
from transom_service.inference.callers import ANYONE, Caller, Callers
from transom_service.inference.compilers import compile_elsewhere, release_compilers
from transom_service.inference.names import Names
from transom_service.inference.threads import Threads
from transom_service.inference.turns import Turns
from transom_service.run_directory import RunDirectory, run_directory
from transom_service.settings import Settings
from transom_service.store import open_bucket
from transom_service.store.library import Library
from transom_service.telemetry.logs import LOG
from transom_service.telemetry.metrics import Metrics
from transom_service.telemetry.traces import open_traces

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

TRY_ANOTHER = "send it again; another replica, or this one once restarted, will take it"

_CHORE_THREADS = 4
_NAMES_SECONDS = 300.0
"""How long readiness waits for the stored names, so that none can hold it up for good."""
_log = logging.getLogger("transom")


class Service:
    """The settings, the scheduler, the memory budget, the store and the metrics."""

    def __init__(
        self,
        settings: Settings,
        scheduler: Scheduler | None = None,
        directory: RunDirectory | None = None,
    ) -> None:
        """Without the `directory` of `transom serve`, it is a server by itself."""
        self._resources = contextlib.ExitStack()
        self._directory = directory = directory or self._resources.enter_context(run_directory())
        self.settings = settings
        self.limits = settings.job_limits
        self.callers = Callers(settings)
        self.scheduler = scheduler or Scheduler(max_waiting=settings.max_waiting)
        self.budget = Budget(settings.worker_budget_bytes, memory.POOL)
        self.metrics = Metrics(
            directory.metrics if settings.workers > 1 else None, settings.graph_files
        )
        self.traces = open_traces()
        bucket = open_bucket(settings, directory.store)
        self.library = Library(bucket, settings.loaded_cache_bytes, settings.max_graph_nodes)
        self.names = Names(self.library, self._rehearse, lambda: self.new_lease(ANYONE))
        self.in_flight: set[asyncio.Task[Any]] = set()
        self.draining = False
        self._ready = False
        self.threads = Threads()
        self.turns = Turns()
        self._chores = ThreadPoolExecutor(_CHORE_THREADS, "transom-chores")

    @property
    def ready(self) -> bool:
        """Whether every worker has warmed up. One that is being replaced does not undo it."""
        self._ready = self._ready or self._directory.count_warm() >= self.settings.workers
        return self._ready

    def require_readiness(self) -> None:
        if self.draining:
            raise DrainingError("the server is shutting down", "send work to another replica")
        if not self.ready:
            raise OverloadedError("the devices are warming up", "try again shortly")

    def start(self) -> Future[None]:
        """Load the named graphs, and begin the warm-up, during which the port answers."""
        for name, path in self.settings.graph_files.items():
            self.library.name_graph(name, path)
        self.library.keep_index()
        warming = self._chores.submit(self._warm_up)
        if not self.settings.warm_up:
            warming.result()
        return warming

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """The service's lifetime, under any ASGI server."""
        try:
            self.start().add_done_callback(Future.result)  # which logs a failure
            yield
        finally:
            await asyncio.to_thread(self._close)

    def update_gauges(self) -> None:
        self.metrics.in_flight.set(len(self.in_flight))
        self.metrics.waiting.set(self.scheduler.waiting)
        self.metrics.memory_bytes.set(self.budget.used)
        self.metrics.failing.set(self.scheduler.pool.count_failing())
        self.metrics.dropped_lines.inc(LOG.take_dropped())

    def new_lease(self, caller: Caller) -> Lease:
        settings = self.settings
        return Lease(self.budget, caller.name, settings.max_body_bytes, settings.max_list_bytes)

    def off_loop(
        self, work: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Awaitable[Result]:
        """Do a chore on a thread. Work whose length a caller decides is for `Context.compute`."""
        return asyncio.wrap_future(self._chores.submit(work, *args, **kwargs))

    def _require_gpu(self) -> None:
        pool = self.scheduler.pool
        devices = [each for backend in ACCELERATORS for each in pool.open(backend)]
        if all(each.device.shares_cpu or each.fault for each in devices):
            reasons = [f"{each.device.id}: {each.fault or 'it is the CPU'}" for each in devices]
            reasons += [f"{backend}: {reason}" for backend, reason in pool.unavailable.items()]
            raise DeviceFailedError(
                f"--require-gpu is set, and no GPU works: {'; '.join(reasons)}",
                "check that the GPU and its OpenCL driver reach this process",
            )

    def _warm_up(self) -> None:
        if self.settings.require_gpu:
            self._require_gpu()
        if self.settings.warm_up:
            _log.info("warming up: opening the devices and building their programs")
            compile_elsewhere(self.scheduler.pool)
            self.scheduler.pool.warm_up()
            summarise_kernels(self.scheduler)
            release_compilers()
            _log.info("warming up: running any named graphs")
            for model in self.library.named.values():
                self._rehearse(model.graph)
        self.names.follow(_NAMES_SECONDS if self.settings.warm_up else 0)
        self._directory.mark_warm()
        _log.info("ready")

    def _rehearse(self, graph: Graph) -> None:
        """Run on zeros, so that the first caller waits for no packing or upload of weights."""
        specs = {
            name: Spec(**{**spec.to_dict(), "shape": [size or 1 for size in spec.shape or ()]})
            for name, spec in graph.inputs.items()
        }
        lease = self.new_lease(ANYONE)
        try:
            plan = check_request(graph.kernel, Request(specs), self.limits).plan
            lease.reserve(plan.call.nbytes + plan.scratch_bytes)
            zeros = {
                name: wrap(spec, np.zeros(spec.shape, spec.dtype.dtype))
                for name, spec in zip(specs, plan.call.inputs, strict=True)
            }
            job = prepare_job(graph.kernel, Request(zeros))
            job.admit = lambda stage, _: stage.check(self.limits)
            job.deadline = time.monotonic() + self.settings.deadline_seconds
            self.scheduler.run(job)
        except OverloadedError:
            raise
        except Error:  # 1 need not suit an open dimension
            pass
        finally:
            lease.release()

    def _close(self) -> None:
        self.names.close()
        self.threads.close()
        self._chores.shutdown()
        self.library.close()
        self.scheduler.close()
        self.budget.close()
        self._resources.close()
        if self.traces:
            self.traces.close()
