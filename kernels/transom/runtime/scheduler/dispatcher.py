"""The threads that feed devices from the queue, and what they do when a device fails."""

from __future__ import annotations

import functools
import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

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
from transom.runtime.scheduler.member import Member
from transom.runtime.scheduler.queue import JobQueue, Ticket
from transom.runtime.scheduler.results import batch_results, run_whole, split_results
from transom.runtime.scheduler.route import Route
from transom.runtime.scheduler.splitting import SplitRun

Outcome: TypeAlias = list[Tensor] | BaseException

_SWEEP_SECONDS = 0.02
"""How late a waiting job may learn of its deadline or cancellation."""


class Dispatcher:
    """Owns the queue. One lock guards it, the members' loads and every split job's progress."""

    def __init__(
        self, place: Callable[[Job, Ticket], Route], max_waiting: int, max_batch: int
    ) -> None:
        self.queue = JobQueue()
        self._place = place
        self._max_waiting = max_waiting
        self._max_batch = max_batch
        self._lock = threading.Lock()
        self._work_for: dict[Member, threading.Condition] = {}
        self._threads: list[threading.Thread] = []
        self._occupied = threading.Event()
        self._unsettled = 0
        self._closed = False

    def enqueue(self, ticket: Ticket) -> None:
        """Queue a new job, or raise if there is no room."""
        with self._lock:
            if self._closed:
                raise DrainingError("the scheduler is closed")
            if self.queue.waiting >= self._max_waiting:
                raise OverloadedError(
                    f"{self.queue.waiting} jobs are already waiting", "try again shortly"
                )
            self._book(ticket, +1)
            self._admit(ticket)

    def claim(self, member: Member) -> bool:
        """Take a slot for the caller's own thread, if the device is idle and nobody is ahead."""
        with self._lock:
            free = not member.running and not (self.queue and self.queue.first_for(member))
            member.running += free
            return free

    def vacate(self, member: Member) -> None:
        """Give a slot back."""
        with self._lock:
            member.running -= 1
            if self.queue and member in self._work_for:
                self._work_for[member].notify()

    def take_over(self, ticket: Ticket, error: Exception) -> None:
        """Deal with a job that failed on the caller's own thread."""
        with self._lock:
            self._book(ticket, +1)
        self._recover(ticket.route.members[0], ticket, error)

    def close(self) -> None:
        """Let every job end, and stop the threads."""
        with self._lock:
            self._closed = True
            self._wake(self._work_for)
            self._occupied.set()
        for thread in self._threads:
            thread.join()

    @property
    def _serving(self) -> bool:
        return self._unsettled > 0 or not self._closed

    def _admit(self, ticket: Ticket) -> None:
        self.queue.add(ticket)
        for member in ticket.route.members:
            if member not in self._work_for:
                self._start_threads(member)
            self._work_for[member].notify(1 if ticket.split is None else member.slots)
        if not self._occupied.is_set():
            self._occupied.set()

    def _start_threads(self, member: Member) -> None:
        if not self._threads:
            self._start_thread("sweeper", self._sweep)
        self._work_for[member] = threading.Condition(self._lock)
        for _ in range(member.slots):
            self._start_thread(member.device.id, functools.partial(self._serve, member))

    def _start_thread(self, name: str, target: Callable[[], None]) -> None:
        self._threads.append(threading.Thread(target=target, name=f"transom-{name}", daemon=True))
        self._threads[-1].start()

    def _serve(self, member: Member) -> None:
        while work := self._next_work(member):
            try:
                work()
            finally:
                del work  # it holds a caller's tensors, which must not outlive the job
                self.vacate(member)

    def _next_work(self, member: Member) -> Callable[[], None] | None:
        with self._lock:
            while self._serving:
                usable = member.fault is None and member.running < member.slots
                if usable and (ticket := self.queue.first_for(member)):
                    member.running += 1
                    if ticket.split is None:
                        batch = self.queue.take_batch(ticket, self._max_batch)
                        return functools.partial(self._run_batch, member, batch)
                    self.queue.start(ticket)
                    window = ticket.split.take(member)
                    self._wake(ticket.split.members)  # a window held back may be free again
                    return functools.partial(self._run_window, member, ticket, ticket.split, window)
                self._work_for[member].wait()
            return None

    def _run_alone(self, member: Member, ticket: Ticket) -> None:
        try:
            ticket.job.checkpoint()
            results = run_whole(ticket.job, ticket.route, _queue_seconds(ticket))
        except Exception as error:
            self._recover(member, ticket, error)
        else:
            self._settle(ticket, results)

    def _run_batch(self, member: Member, tickets: Sequence[Ticket]) -> None:
        route, jobs = tickets[0].route, [ticket.job for ticket in tickets]
        try:
            batch = run_batch(route, jobs) if len(jobs) > 1 else None
        except Error:
            batch = None  # some caller's data has no result; running each job alone finds whose
        except Exception as error:
            for ticket in tickets:
                self._recover(member, ticket, error)
            return
        for index, ticket in enumerate(tickets):
            if batch is None:
                self._run_alone(member, ticket)
            else:
                results = batch_results(ticket.job, batch, index, _queue_seconds(ticket))
                self._settle(ticket, ticket.job.stop_reason() or results)

    def _run_window(self, member: Member, ticket: Ticket, split: SplitRun, window: Window) -> None:
        started, token = time.perf_counter(), CHECKPOINT.set(ticket.job.checkpoint)
        try:
            ticket.job.checkpoint()
            implementation = split.run(member, window)
        except Exception as error:
            fatal = self._blame(member, ticket, error)
            with self._lock:
                split.put_back(window)
                split.members = [other for other in split.members if other is not member]
                ticket.error = ticket.error or fatal
        else:
            with self._lock:
                split.complete(member, implementation)
                self.queue.charge(ticket, time.perf_counter() - started)
        finally:
            CHECKPOINT.reset(token)
        self._review([ticket])

    def _blame(self, member: Member, ticket: Ticket, error: Exception) -> BaseException | None:
        """Take the device out if the failure is its own; returns an error that ends the job."""
        if isinstance(error, Error):
            return error
        if isinstance(error, UnsupportedError):
            return UnsupportedBackendError(f"{member.device.id} cannot run this: {error}")
        if isinstance(error, MemoryError) and member.device.is_host:
            return _out_of_memory(ticket.job)
        if member.device.is_host:
            return error  # a fault of ours, which no probe would mend and which spares other jobs
        ticket.failed += (member,)
        if not isinstance(error, MemoryError):
            member.take_out(f"{type(error).__name__}: {error}")
        return None

    def _recover(self, member: Member, ticket: Ticket, error: Exception) -> None:
        if (fatal := self._blame(member, ticket, error)) is None:
            self._place_again(ticket)
        else:
            self._settle(ticket, fatal)

    def _place_again(self, ticket: Ticket) -> None:
        try:
            route = self._place(ticket.job, ticket)
        except Exception as error:
            self._settle(ticket, error)
            return
        with self._lock:
            self._book(ticket, -1)
            ticket.assign(route)
            self._book(ticket, +1)
            self._admit(ticket)

    def _sweep(self) -> None:
        """Attends to waiting jobs while every device is busy. It sleeps when there are none."""
        while self._serving:
            self._occupied.wait()
            time.sleep(_SWEEP_SECONDS)
            self._review(self.queue)
            with self._lock:
                if not self.queue and not self._closed:
                    self._occupied.clear()

    def _review(self, tickets: Iterable[Ticket]) -> None:
        """Take out of the queue the jobs that are done, must stop, or have lost their devices."""
        with self._lock:
            ended = [ticket for ticket in tickets if ticket.queued and self._has_ended(ticket)]
            for ticket in ended:
                self.queue.remove(ticket)
        for ticket in ended:
            if ticket.error is not None:
                self._settle(ticket, ticket.error)
            elif ticket.split is not None and ticket.split.done:
                seconds = time.perf_counter() - (ticket.started or ticket.arrived)
                if not ticket.failed and not ticket.route.resident:
                    ticket.route.record(seconds)
                waited = _queue_seconds(ticket)
                self._settle(ticket, split_results(ticket.job, ticket.split, waited, seconds))
            else:
                self._place_again(ticket)

    def _has_ended(self, ticket: Ticket) -> bool:
        ticket.error = ticket.error or ticket.job.stop_reason()
        split = ticket.split
        if split is None:
            return ticket.error is not None or ticket.route.members[0].fault is not None
        split.members = [member for member in split.members if member.fault is None]
        self._wake(split.members)
        # Windows in flight still write to the job's outputs, so the job outlasts them.
        return not split.in_flight and (split.done or not split.members or bool(ticket.error))

    def _settle(self, ticket: Ticket, outcome: Outcome) -> None:
        with self._lock:
            self._book(ticket, -1)
            if not self._serving:
                self._wake(self._work_for)
        if isinstance(outcome, BaseException):
            ticket.future.set_exception(outcome)
        else:
            ticket.future.set_result(outcome)

    def _book(self, ticket: Ticket, sign: int) -> None:
        self._unsettled += sign
        for member in ticket.route.members:
            member.backlog_seconds += sign * ticket.booked

    def _wake(self, members: Iterable[Member]) -> None:
        for member in members:
            self._work_for[member].notify_all()


def _out_of_memory(job: Job) -> Error:
    needed = job.plan.output_bytes + job.plan.scratch_bytes
    if needed <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        return OverloadedError("there is no memory left for this job", "try again shortly")
    return OutputTooLargeError(
        f"the job would take {needed:,} bytes, more than this machine has",
        "check the shapes, or do the work in smaller pieces",
    )


def _queue_seconds(ticket: Ticket) -> float:
    return (ticket.started or ticket.arrived) - ticket.arrived
