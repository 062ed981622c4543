"""Runs a job on the caller's thread where that is quickest, and otherwise queues it."""

from __future__ import annotations

import _thread
import functools
import math
import os
import threading
from collections.abc import Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue

from transom.core.devices import BACKENDS, shared_devices
from transom.core.stopping import CHECKPOINT
from transom.core.storage import Array
from transom.core.tensor import Tensor
from transom.runtime.options import Options
from transom.runtime.planner import Plan
from transom.runtime.scheduler.dispatcher import Dispatcher
from transom.runtime.scheduler.job import Job
from transom.runtime.scheduler.placement import require_support, routes_for
from transom.runtime.scheduler.pool import DevicePool
from transom.runtime.scheduler.pooled_device import PooledDevice
from transom.runtime.scheduler.route import Route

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
        self._dispatcher = Dispatcher(self._place, max_waiting, max_batch)
        self._queue = self._dispatcher.queue
        self._placing = ThreadPoolExecutor(1, "transom-placing")
        self._seconds_until_discovery = _DISCOVERY_SECONDS

    @property
    def waiting(self) -> int:
        """How many jobs are queued and have not started."""
        return self._queue.waiting

    def has_room(self, caller: str, max_waiting: int) -> bool:
        """Whether a job of this caller's would find a place in a queue of that length."""
        return self._queue.waiting < max_waiting or self._queue.can_displace(caller)

    def check(self, plan: Plan, options: Options, targets: Sequence[Array] = ()) -> None:
        """Raise `UnsupportedBackendError` unless some device that the options allow runs it."""
        require_support(self.pool, plan, options, targets)

    def host_copy_bytes(self, plan: Plan, options: Options) -> int:
        """The most of the host's memory that a device's copies of a job's operands take."""
        if not self.pool.copies_within_host(options.backend):
            return 0
        return 2 * plan.call.nbytes - plan.output_bytes  # an input may also be packed

    def is_compiled(self, job: Job) -> bool:
        """Whether the job's routes are known, so that `submit` has nothing to compile."""
        return (self.pool.epoch, job.prepared.constraints) in job.plan.compiled

    def compile(self, job: Job) -> None:
        """Find the job's routes ahead of `submit`, or raise as `check` does."""
        routes_for(self.pool, job.prepared)

    def run(self, job: Job) -> list[Tensor]:
        """Run a job and return its outputs, which share one `info`."""
        prepared, route = job.prepared, self._place(job)
        is_short = route.seconds < route.inline_seconds and not self._queue.waiting
        may_discover = not is_short and prepared.options.backend == "auto"
        if may_discover and self._discover(route):
            route = self._place(job)
        is_settled = not (may_discover and self._seconds_until_discovery < math.inf)
        leads = prepared.routes is not None and prepared.routes.has_settled_on(route)
        prepared.settled = route if is_settled and leads and route.is_plain(prepared) else None
        try:
            outcome = self._run_inline(job, route, is_short)
            return outcome if isinstance(outcome, list) else self._wait(job, route, outcome)
        except BaseException:  # an interrupt must leave neither the job running nor a slot taken
            job.cancel()
            self._dispatcher.release(route.first, job)
            raise

    def submit(self, job: Job) -> Future[list[Tensor]]:
        """Start a job without blocking. The future is already done if the job ran inline."""
        if isinstance(outcome := self.start(job), Future):
            return outcome
        (future := _running_future()).set_result(outcome)
        return future

    def start(self, job: Job) -> list[Tensor] | Future[list[Tensor]]:
        """As `submit`, but with the outputs of a job that ran inline: a future costs it as much."""
        options = job.prepared.options
        if self.pool.is_ready(options.backend) and not _is_slow_to_cut(job, options.windows):
            return self._start(job)
        self._placing.submit(self._start_or_fail, job, future := _running_future())
        return future

    def close(self) -> None:
        """Finish what is queued and stop the threads."""
        self._placing.shutdown()
        self._dispatcher.close()
        self.pool.close()

    def _run_inline(
        self, job: Job, route: Route, is_short: bool
    ) -> list[Tensor] | Exception | None:
        """The outputs, or what the route raised; None if the job has to queue."""
        if not is_short and (route.is_split or not self._dispatcher.claim(route.first, job)):
            return None
        try:
            return route.run(job)
        except Exception as error:
            return error
        finally:
            if not is_short:
                self._dispatcher.release(route.first, job)

    def _wait(self, job: Job, route: Route, error: Exception | None) -> list[Tensor]:
        """Hand a job to the dispatcher, and wait for its end.

        An interrupt can come between any two calls of the main thread. So that thread neither
        changes the queue nor takes a future's lock, and what it does takes one call each.
        """
        future = _running_future()
        ended: SimpleQueue[Future[list[Tensor]]] = SimpleQueue()
        future.add_done_callback(ended.put)

        def hand_over() -> None:
            try:
                if error is None:
                    self._dispatcher.enqueue(job, route, future)
                else:
                    self._dispatcher.take_over(job, route, future, error)
            except Exception as refusal:
                future.set_exception(refusal)

        if threading.current_thread() is threading.main_thread():
            _thread.start_new_thread(hand_over, ())
        else:
            hand_over()
        return ended.get().result()

    def _start(
        self, job: Job, future: Future[list[Tensor]] | None = None
    ) -> list[Tensor] | Future[list[Tensor]]:
        route = self._place(job)
        is_short = route.seconds < route.inline_seconds and route.is_trusted and not route.resident
        if is_short and not self._queue.waiting_of(job.caller):
            try:
                return route.run(job)
            except Exception as error:
                self._dispatcher.take_over(job, route, future := future or _running_future(), error)
        elif future is None and _is_slow_to_cut(job, route.uncut_windows):
            self._placing.submit(self._start_or_fail, job, future := _running_future(), route)
        else:
            self._dispatcher.enqueue(job, route, future := future or _running_future())
        return future

    def _start_or_fail(
        self, job: Job, future: Future[list[Tensor]], route: Route | None = None
    ) -> None:
        try:
            job.checkpoint()
            if route is not None:
                self._dispatcher.enqueue(job, route, future)
            elif isinstance(outcome := self._start(job, future), list):
                future.set_result(outcome)
        except Exception as error:
            future.set_exception(error)

    def _place(self, job: Job, failed: Collection[PooledDevice] = ()) -> Route:
        """The route for a job, avoiding any device that has failed on it."""
        routes = job.prepared.routes
        if routes is None or routes.epoch is not self.pool.epoch:
            token = CHECKPOINT.set(job.checkpoint)  # compiling a long program can stop too
            try:
                routes = routes_for(self.pool, job.prepared)
            finally:
                CHECKPOINT.reset(token)
        route = routes.only
        return route if route and route.first.fault is None and not failed else routes.pick(failed)

    def _discover(self, route: Route) -> bool:
        """Look for accelerators if it is time to. A short script never pays for that."""
        self._seconds_until_discovery -= 0 if route.resident else route.seconds
        if self._seconds_until_discovery > 0:
            return False
        self._seconds_until_discovery = math.inf
        self.pool.find_accelerators()
        return True


@functools.cache
def default_scheduler() -> Scheduler:
    """The scheduler of in-process calls, on the devices that `Tensor.to` uses."""
    openers = {backend: functools.partial(shared_devices, backend) for backend in BACKENDS}
    return Scheduler(DevicePool(openers))


os.register_at_fork(after_in_child=default_scheduler.cache_clear)  # a child has no threads


def _is_slow_to_cut(job: Job, windows: int | None) -> bool:
    if not windows:
        return False
    is_graph = job.plan.kernel.name == "graph"  # each of its nodes is cut
    return is_graph or windows * len(job.arrays) > _MOST_PARTS_CUT_INLINE


def _running_future() -> Future[list[Tensor]]:
    """A future that ignores `cancel`: only the job can stop, and it does so between windows."""
    future: Future[list[Tensor]] = Future()
    future.set_running_or_notify_cancel()
    return future
