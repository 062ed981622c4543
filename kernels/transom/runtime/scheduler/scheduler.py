"""The way in: runs a job on the caller's thread where that is quickest, and else queues it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from transom.core.storage import Array, DeviceArray
from transom.core.tensor import Tensor
from transom.errors import UnsupportedBackendError
from transom.runtime.options import Options
from transom.runtime.planner import Plan
from transom.runtime.scheduler.dispatcher import Dispatcher
from transom.runtime.scheduler.express import Express
from transom.runtime.scheduler.job import Job, Situation
from transom.runtime.scheduler.placement import choice_for, require_support
from transom.runtime.scheduler.pool import DevicePool
from transom.runtime.scheduler.queue import Ticket
from transom.runtime.scheduler.results import run_whole
from transom.runtime.scheduler.route import Route

_INLINE_SECONDS = 250e-6
"""Handing a shorter job to another thread and back would cost as much as running it."""
_DISCOVERY_SECONDS = 1.0
"""About what opening a GPU costs. `auto` looks for one once it has spent this much without."""
_MOST_PARTS_CUT_INLINE = 48
"""Windows times inputs. Cutting more would hold up the caller of `submit`."""


class Scheduler:
    """Runs jobs on a device pool. It starts no thread until a job has to wait."""

    def __init__(
        self, pool: DevicePool | None = None, *, max_waiting: int = 1024, max_batch: int = 64
    ) -> None:
        self.pool = pool or DevicePool()
        self.max_waiting = max_waiting
        self._dispatcher = Dispatcher(self._place, max_waiting, max_batch)
        self._queue = self._dispatcher.queue
        self._placing = ThreadPoolExecutor(1, "transom-placing")
        self._seconds_until_discovery = _DISCOVERY_SECONDS

    @property
    def waiting(self) -> int:
        """How many jobs are queued and have not started."""
        return self._queue.waiting

    def check(self, plan: Plan, options: Options, targets: Sequence[Array] = ()) -> None:
        """Raise `UnsupportedBackendError` unless some device that the options allow runs it."""
        require_support(self.pool, plan, options)
        if homes := [target.memory.id for target in targets if isinstance(target, DeviceArray)]:
            situation = Situation(options.backend, options.device, home=homes[-1])
            _require_reachable(targets, choice_for(self.pool, plan, situation).routes[0])

    def run(self, job: Job) -> list[Tensor]:
        """Run a job and return its outputs, which share one `info`."""
        route = self._place(job)
        if self._is_instant(route):
            return run_whole(job, route)
        if job.options.backend == "auto" and not route.resident and self._discover(route):
            route = self._place(job)
        if not route.is_split and self._dispatcher.claim(route.members[0]):
            try:
                return run_whole(job, route)
            except Exception as error:
                ticket = Ticket(job, _running_future(), route)
                self._dispatcher.take_over(ticket, error)
            finally:
                self._dispatcher.vacate(route.members[0])
        else:
            ticket = Ticket(job, _running_future(), route)
            self._dispatcher.enqueue(ticket)
        try:
            return ticket.future.result()
        except BaseException:  # an interrupt must not leave the job running
            job.cancel()
            raise

    def submit(self, job: Job) -> Future[list[Tensor]]:
        """Start a job without blocking. The future is already done if the job ran inline."""
        future = _running_future()
        options = job.options
        parts = (options.windows or 0) * len(job.arrays)
        if self.pool.is_ready(options.backend) and parts <= _MOST_PARTS_CUT_INLINE:
            self._start(job, future)
        else:
            self._placing.submit(self._start_or_fail, job, future)
        return future

    def express_for(self, job: Job) -> Express | None:
        """The quick way to repeat a job that has just run, if nothing is left to decide for it."""
        options = job.options
        if options.windows or options.timeout_ms or len(job.plan.call.outputs) > 1:
            return None
        route = choice_for(self.pool, job.plan, job.situation or Situation.of(job)).foregone()
        if route is None or route.is_split or not route.is_settled or not _is_in_place(job, route):
            return None
        is_long = not route.resident and route.seconds >= _INLINE_SECONDS
        if is_long and options.backend == "auto" and self._seconds_until_discovery < math.inf:
            return None
        return Express(route, self.pool, self._dispatcher, takes_slot=is_long)

    def close(self) -> None:
        """Finish what is queued and stop the threads."""
        self._placing.shutdown()
        self._dispatcher.close()
        self.pool.close()

    def _start(self, job: Job, future: Future[list[Tensor]]) -> None:
        route = self._place(job)
        if route.is_trusted and self._is_instant(route):
            future.set_result(run_whole(job, route))
        else:
            self._dispatcher.enqueue(Ticket(job, future, route))

    def _start_or_fail(self, job: Job, future: Future[list[Tensor]]) -> None:
        try:
            job.checkpoint()
            self._start(job, future)
        except Exception as error:
            future.set_exception(error)

    def _place(self, job: Job, ticket: Ticket | None = None) -> Route:
        """The route for a job, avoiding any device that has failed on its ticket."""
        situation = job.situation or Situation.of(job)
        choice = choice_for(self.pool, job.plan, situation)
        route = choice.pick(() if ticket is None else ticket.failed)
        if situation.home is not None:
            _require_reachable(job.targets or (), route)
        return route

    def _is_instant(self, route: Route) -> bool:
        return route.seconds < _INLINE_SECONDS and route.whole_on_host and not self._queue.waiting

    def _discover(self, route: Route) -> bool:
        """Look for accelerators if it is time to. A short script never pays for that."""
        self._seconds_until_discovery -= route.seconds
        if self._seconds_until_discovery > 0:
            return False
        self._seconds_until_discovery = math.inf
        self.pool.find_accelerators()
        return True


def _running_future() -> Future[list[Tensor]]:
    """A future that ignores `cancel`: only the job can stop, and it does so between windows."""
    future: Future[list[Tensor]] = Future()
    future.set_running_or_notify_cancel()
    return future


def _is_in_place(job: Job, route: Route) -> bool:
    """Whether the job's operands and results are all where the route's device works on them."""
    operands = [*job.arrays, *(target for target in job.targets or () if target is not None)]
    homes = {array.memory if isinstance(array, DeviceArray) else None for array in operands}
    if route.resident:
        return homes == {route.members[0].device}
    return route.whole_on_host and homes <= {None}


def _require_reachable(targets: Sequence[Array | None], route: Route) -> None:
    for target in targets:
        if isinstance(target, DeviceArray) and not (
            route.resident and target.memory is route.members[0].device
        ):
            raise UnsupportedBackendError(
                f"an output is on {target.memory.id}, where this job does not run",
                "pass an output on the host, or let the job run on that device",
            )
