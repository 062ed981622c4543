"""The threads that feed devices from the queue, and what they do when a device fails."""

from __future__ import annotations

import functools
import os
import threading
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import Future

from transom.backends.device import UnsupportedError
from transom.core.stopping import CHECKPOINT
from transom.core.tensor import Tensor
from transom.errors import (
    DrainingError,
    Error,
    OutputTooLargeError,
    OverloadedError,
    UnsupportedBackendError,
)
from transom.ops.operation import Window
from transom.runtime.scheduler.batching import run_batch
from transom.runtime.scheduler.job import Job
from transom.runtime.scheduler.pooled_device import PooledDevice
from transom.runtime.scheduler.queue import JobQueue, Ticket
from transom.runtime.scheduler.route import Route
from transom.runtime.scheduler.splitting import SplitRun

_SWEEP_SECONDS = 0.02
"""How late a waiting job may learn of its deadline or cancellation."""
_SWEPT_PER_SECOND = 10_000
"""A long queue is swept less often, since a sweep holds the interpreter's lock."""


class Dispatcher:
    """Owns the queue. One lock guards it, the devices' loads and every split job's progress."""

    def __init__(
        self,
        place: Callable[[Job, Collection[PooledDevice]], Route],
        max_waiting: int,
        max_batch: int,
    ) -> None:
        self.queue = JobQueue()
        self._place = place
        self._max_waiting = max_waiting
        self._max_batch = max_batch
        self._lock = threading.Lock()
        self._work_for: dict[PooledDevice, threading.Condition] = {}
        self._threads: list[threading.Thread] = []
        self._has_jobs = threading.Event()
        self._unfinished = 0
        self._closed = False

    def enqueue(self, job: Job, route: Route, future: Future[list[Tensor]]) -> None:
        """Queue a new job. In a full queue it displaces one of a caller with more, or raises."""
        token = CHECKPOINT.set(job.checkpoint)  # cutting many windows can stop too
        try:
            ticket, displaced = Ticket(job, route, future), None
        finally:
            CHECKPOINT.reset(token)
        with self._lock:
            if self._closed:
                raise DrainingError("the scheduler is closed")
            if self.queue.waiting >= self._max_waiting:
                refusal = f"{self.queue.waiting} jobs are already waiting", "try again shortly"
                if (displaced := self.queue.displaced_by(job.caller)) is None:
                    raise OverloadedError(*refusal)
                self.queue.remove(displaced)
            self._count(ticket, +1)
            self._admit(ticket)
        if displaced is not None:
            self._finish(displaced, OverloadedError(*refusal))

    def claim(self, pooled: PooledDevice, holder: object) -> bool:
        """Take a slot for the caller's own thread, if the device is idle and nobody is ahead."""
        with self._lock:
            free = not pooled.running and not (self.queue and self.queue.first_for(pooled))
            if free:
                pooled.running.add(holder)
            return free

    def release(self, pooled: PooledDevice, holder: object) -> None:
        """Give back the slot that `holder` has, if any."""
        with self._lock:
            pooled.running.discard(holder)
            if self.queue and pooled in self._work_for:
                self._work_for[pooled].notify()

    def take_over(
        self, job: Job, route: Route, future: Future[list[Tensor]], error: Exception
    ) -> None:
        """Place again, or fail, a job that raised on the caller's own thread."""
        ticket = Ticket(job, route, future)
        with self._lock:
            self._count(ticket, +1)
        self._recover(ticket.route.first, ticket, error)

    def close(self) -> None:
        """Let every job end, and stop the threads."""
        with self._lock:
            self._closed = True
            self._wake(self._work_for)
            self._has_jobs.set()
        for thread in self._threads:
            thread.join()

    @property
    def _serving(self) -> bool:
        return self._unfinished > 0 or not self._closed

    def _admit(self, ticket: Ticket) -> None:
        self.queue.add(ticket)
        for pooled in ticket.route.devices:
            if pooled not in self._work_for:
                self._start_threads(pooled)
            self._work_for[pooled].notify(1 if ticket.split is None else pooled.slots)
        if not self._has_jobs.is_set():
            self._has_jobs.set()

    def _start_threads(self, pooled: PooledDevice) -> None:
        if not self._threads:
            self._start_thread("sweeper", self._sweep)
        self._work_for[pooled] = threading.Condition(self._lock)
        for _ in range(pooled.slots):
            self._start_thread(pooled.device.id, functools.partial(self._serve, pooled))

    def _start_thread(self, name: str, target: Callable[[], None]) -> None:
        self._threads.append(threading.Thread(target=target, name=f"transom-{name}", daemon=True))
        self._threads[-1].start()

    def _serve(self, pooled: PooledDevice) -> None:
        while work := self._next_work(pooled):
            try:
                work()
            finally:
                del work  # it holds a caller's tensors, which must not outlive the job
                self.release(pooled, threading.get_ident())

    def _next_work(self, pooled: PooledDevice) -> Callable[[], None] | None:
        with self._lock:
            while self._serving:
                usable = pooled.fault is None and len(pooled.running) < pooled.slots
                if usable and (ticket := self.queue.first_for(pooled)):
                    pooled.running.add(threading.get_ident())
                    if ticket.split is None:
                        batch = self.queue.take_batch(ticket, self._max_batch)
                        return functools.partial(self._run_whole, pooled, batch)
                    self.queue.start(ticket)
                    window = ticket.split.take(pooled)
                    self._wake(ticket.split.devices)  # a window kept back may now be free
                    return functools.partial(self._run_window, pooled, ticket, ticket.split, window)
                self._work_for[pooled].wait()
            return None

    def _run_whole(self, pooled: PooledDevice, tickets: Sequence[Ticket]) -> None:
        """Run jobs of one route: in one launch if they can share it, and otherwise one by one."""
        route, batch = tickets[0].route, None
        if len(tickets) > 1:
            jobs, waits = [t.job for t in tickets], [t.queue_seconds for t in tickets]
            try:
                batch = run_batch(route, jobs, waits)
            except Error:
                pass  # some caller's data has no result; running each job alone finds whose
            except Exception as error:
                for ticket in tickets:
                    self._recover(pooled, ticket, error)
                return
        for index, ticket in enumerate(tickets):
            try:
                ticket.job.checkpoint()
                results = batch[index] if batch else route.run(ticket.job, ticket.queue_seconds)
            except Exception as error:
                self._recover(pooled, ticket, error)
            else:
                self._finish(ticket, results)

    def _run_window(
        self, pooled: PooledDevice, ticket: Ticket, split: SplitRun, window: Window
    ) -> None:
        started, token = time.perf_counter(), CHECKPOINT.set(ticket.job.checkpoint)
        try:
            ticket.job.checkpoint()
            implementation = split.run(pooled, window)
        except Exception as error:
            fatal = self._handle_fault(pooled, ticket, error)
            with self._lock:
                is_first = split.put_back(window)
                split.devices = [other for other in split.devices if other is not pooled]
                # Timing must not choose which of several bad values an error names.
                ticket.error = (fatal or ticket.error) if is_first else (ticket.error or fatal)
        else:
            with self._lock:
                split.complete(pooled, implementation)
                self.queue.charge(ticket, time.perf_counter() - started)
        finally:
            CHECKPOINT.reset(token)
        self._review([ticket])

    def _handle_fault(
        self, pooled: PooledDevice, ticket: Ticket, error: Exception
    ) -> BaseException | None:
        """Take the device out if the failure is its own; returns an error that ends the job."""
        if isinstance(error, Error):
            return error
        if isinstance(error, UnsupportedError):
            return UnsupportedBackendError(f"{pooled.device.id} cannot run this: {error}")
        if isinstance(error, MemoryError) and pooled.device.is_host:
            return _out_of_memory(ticket.job)
        if pooled.device.is_host:
            return error  # a bug of ours: taking the cpu out would only fail other jobs too
        ticket.failed += (pooled,)
        if not isinstance(error, MemoryError):
            pooled.take_out(f"{type(error).__name__}: {error}")
        return None

    def _recover(self, pooled: PooledDevice, ticket: Ticket, error: Exception) -> None:
        if (fatal := self._handle_fault(pooled, ticket, error)) is None:
            self._place_again(ticket)
        else:
            self._finish(ticket, fatal)

    def _place_again(self, ticket: Ticket) -> None:
        try:
            route = self._place(ticket.job, ticket.failed)
        except Exception as error:
            self._finish(ticket, error)
            return
        with self._lock:
            self._count(ticket, -1)
            ticket.assign(route)
            self._count(ticket, +1)
            self._admit(ticket)

    def _sweep(self) -> None:
        """Ends waiting jobs that must stop, even while every device is busy."""
        while self._serving:
            self._has_jobs.wait()
            time.sleep(max(_SWEEP_SECONDS, self.queue.waiting / _SWEPT_PER_SECOND))
            self._review(self.queue)
            with self._lock:
                if not self.queue and not self._closed:
                    self._has_jobs.clear()

    def _review(self, tickets: Iterable[Ticket]) -> None:
        """Take out of the queue the jobs that are done, must stop, or have lost their devices."""
        with self._lock:
            ended = [ticket for ticket in tickets if ticket.queued and self._has_ended(ticket)]
            for ticket in ended:
                self.queue.remove(ticket)
        for ticket in ended:
            if ticket.error is not None:
                self._finish(ticket, ticket.error)
            elif ticket.split is not None and ticket.split.done:
                seconds = time.perf_counter() - (ticket.started or ticket.arrived)
                if not ticket.failed:
                    ticket.route.record(seconds)
                self._finish(ticket, ticket.split.results(ticket.queue_seconds, seconds))
            else:
                self._place_again(ticket)

    def _has_ended(self, ticket: Ticket) -> bool:
        ticket.error = ticket.error or ticket.job.stop_reason()
        split = ticket.split
        if split is None:
            return ticket.error is not None or ticket.route.first.fault is not None
        working = [pooled for pooled in split.devices if pooled.fault is None]
        if ticket.started is not None or working != split.devices:  # a long queue is swept often
            split.devices = working
            self._wake(working)
        # Windows in flight still write to the job's outputs, so the job outlasts them.
        return not split.in_flight and (split.done or not split.devices or bool(ticket.error))

    def _finish(self, ticket: Ticket, outcome: list[Tensor] | BaseException) -> None:
        with self._lock:
            self._count(ticket, -1)
            if not self._serving:
                self._wake(self._work_for)
        if isinstance(outcome, BaseException):
            ticket.future.set_exception(outcome)
        else:
            ticket.future.set_result(outcome)

    def _count(self, ticket: Ticket, sign: int) -> None:
        """Add a job to the unfinished ones and to its devices' backlogs, or take it off."""
        self._unfinished += sign
        for pooled in ticket.route.devices:
            pooled.backlog_seconds += sign * ticket.expected_seconds

    def _wake(self, devices: Iterable[PooledDevice]) -> None:
        for pooled in devices:
            self._work_for[pooled].notify_all()


def _out_of_memory(job: Job) -> Error:
    needed = job.plan.output_bytes + job.plan.scratch_bytes
    if needed <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        return OverloadedError("there is no memory left for this job", "try again shortly")
    return OutputTooLargeError(
        f"the job would take {needed:,} bytes, more than this machine has",
        "check the shapes, or do the work in smaller pieces",
    )
