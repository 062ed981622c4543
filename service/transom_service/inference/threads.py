"""The threads that decode, plan and encode, shared so that long work never holds up short work.

Nobody knows beforehand which is which. So all work starts in the quick lane, and what outlasts
`_QUICK_SECONDS` moves to the long one: as it runs if there is room, or else by starting again.
"""

from __future__ import annotations

import asyncio
import functools
import time
import traceback
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from transom.core.stopping import CHECKPOINT

_QUICK_SECONDS = 0.1
_QUICK_THREADS = 5
_LONG_THREADS = 3
"""Most of such work needs the interpreter's lock, so more would only slow the event loop."""


class _Interrupted(BaseException):
    """It is no `Exception`, so that the work does not take it for a fault in its input."""


class Errand:
    """One piece of work, which may be started twice."""

    def __init__(self, caller: str, work: Callable[[], Any]) -> None:
        self.caller = caller
        self.future: Future[Any] = Future()
        """It is done once no thread has the work any more, even if that was stopped."""
        self.lane: _Lane
        self.is_stopped = self.must_make_way = False
        self.work = work

    def attempt(self) -> Callable[[], None] | None:
        """Do the work, and return what settles its future; or None, if it was interrupted."""
        self._quick_until = time.thread_time() + _QUICK_SECONDS
        token = CHECKPOINT.set(self._checkpoint)
        try:
            return functools.partial(self.future.set_result, self.work())
        except _Interrupted:
            return None
        except Exception as error:
            traceback.clear_frames(error.__traceback__)
            return functools.partial(self.future.set_exception, error)
        finally:
            CHECKPOINT.reset(token)

    def _checkpoint(self) -> None:
        if self.is_stopped or (self.must_make_way and time.thread_time() > self._quick_until):
            raise _Interrupted


class _Lane:
    """Some threads, of which no caller gets the last, and the errands that wait for them."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.running = Counter[str]()
        self.waiting: dict[str, deque[Errand]] = {}

    def has_room(self, caller: str) -> bool:
        return self.running.total() < self.size and self.running[caller] < self.size - 1

    def add(self, errand: Errand) -> None:
        errand.lane = self
        self.waiting.setdefault(errand.caller, deque()).append(errand)

    def remove(self, errand: Errand) -> None:
        """Its caller goes to the back."""
        line = self.waiting.pop(errand.caller)
        line.remove(errand)
        if line:
            self.waiting[errand.caller] = line

    def next(self) -> Errand | None:
        """The first errand of the caller that has the fewest threads, if it may have one more."""
        caller = min(self.waiting, key=self.running.__getitem__, default=None)
        return self.waiting[caller][0] if caller is not None and self.has_room(caller) else None

    def enter(self, errand: Errand) -> None:
        errand.lane = self
        self.running[errand.caller] += 1

    def leave(self, errand: Errand) -> None:
        self.running -= Counter([errand.caller])


class Threads:
    """All of it is used from the event loop, so it needs no lock."""

    def __init__(self) -> None:
        self._quick, self._long = _Lane(_QUICK_THREADS), _Lane(_LONG_THREADS)
        self._executor = ThreadPoolExecutor(_QUICK_THREADS + _LONG_THREADS, "transom-codec")

    def start(self, caller: str, work: Callable[[], Any]) -> Errand:
        self._quick.add(errand := Errand(caller, work))
        self._fill()
        return errand

    def stop(self, errand: Errand) -> None:
        """End an errand now if it waits, and otherwise at its next checkpoint."""
        errand.is_stopped = True
        if errand in errand.lane.waiting.get(errand.caller, ()):
            errand.lane.remove(errand)
            errand.future.cancel()

    def close(self) -> None:
        self._executor.shutdown()

    def _fill(self) -> None:
        loop = asyncio.get_running_loop()
        for lane in (self._long, self._quick):
            while errand := lane.next():
                lane.remove(errand)
                lane.enter(errand)
                errand.must_make_way = False
                timer = loop.call_later(_QUICK_SECONDS, self._move_on, errand)
                attempt = loop.run_in_executor(self._executor, errand.attempt)
                attempt.add_done_callback(functools.partial(self._end, errand, timer))

    def _move_on(self, errand: Errand) -> None:
        if errand.lane is self._long:
            return
        if self._long.has_room(errand.caller):
            self._quick.leave(errand)
            self._long.enter(errand)
            self._fill()
        else:
            errand.must_make_way = True

    def _end(
        self,
        errand: Errand,
        timer: asyncio.TimerHandle,
        attempt: asyncio.Future[Callable[[], None] | None],
    ) -> None:
        timer.cancel()
        errand.lane.leave(errand)
        if settle := errand.future.cancel if errand.is_stopped else attempt.result():
            del errand.work  # an error's frames keep the errand, and this would keep the body
            settle()
        else:
            self._long.add(errand)
        self._fill()
