"""The one thread on which a context lives."""

from __future__ import annotations

import atexit
import ctypes
import os
import queue
import threading
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")

FORKED = "the GLES driver cannot be used after fork; start this process with spawn or forkserver"
_FEWEST_WAITING, _MOST_WAITING = 2, 32
"""A caller that never waited would keep the GIL, and so keep its own work from the GPU. But each
wait costs two thread wake-ups, so the queue may grow longer once the GPU has work in hand."""


class _Task:
    __slots__ = ("arguments", "done", "error", "function", "result")

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.function = function
        self.arguments = arguments
        self.result: Any = None
        self.error: BaseException | None = None
        self.done = threading.Lock()  # a Future costs several times as much
        self.done.acquire()

    def run(self) -> None:
        """Call the function, and let go of whatever it was given."""
        try:
            self.result = self.function(*self.arguments)
        except BaseException as error:
            self.error = error
        del self.function, self.arguments

    def wait(self) -> Any:
        self.done.acquire()
        error, self.error = self.error, None
        if error is not None:
            raise error
        return self.result


class Worker:
    """Runs functions one by one, in the order in which any threads hand them in.

    `on_idle` runs whenever the queue has emptied, and `on_stop` is the thread's last act.
    """

    is_in_own_process = True
    """False in a fork of a process that had a worker: its thread and the driver's are gone."""

    def __init__(self, on_idle: Callable[[], object], on_stop: Callable[[], object]) -> None:
        os.register_at_fork(after_in_child=Worker._disown)
        self._on_idle = on_idle
        self._on_stop = on_stop
        self._tasks: queue.SimpleQueue[_Task | None] = queue.SimpleQueue()
        self._allowed_waiting = _FEWEST_WAITING
        self._is_stopped = False
        self._lock = threading.Lock()
        # A daemon, since Python waits for all other threads before it runs `atexit`.
        self._thread = threading.Thread(target=self._serve, name="transom-gles", daemon=True)
        self._thread.start()
        atexit.register(self.stop)

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Run `function`, and return or raise what it does."""
        self._allowed_waiting = _FEWEST_WAITING
        result: Result = self._submit(function, arguments).wait()
        return result

    def post(self, function: Callable[..., None], *arguments: Any) -> None:
        """Queue a function that raises nothing, waiting only if the worker has fallen behind."""
        task = self._submit(function, arguments)
        if self._tasks.qsize() > self._allowed_waiting:
            self._allowed_waiting = min(2 * self._allowed_waiting, _MOST_WAITING)
            task.wait()

    def post_cleanup(self, function: Callable[..., None], *arguments: Any) -> None:
        """Queue a function from a finalizer. It never waits, and a stopped worker ignores it."""
        self._tasks.put(_Task(function, arguments))

    def stop(self) -> None:
        """Finish what is queued, and end the thread."""
        atexit.unregister(self.stop)
        if not self.is_in_own_process:
            return
        with self._lock:
            self._is_stopped = True
            self._tasks.put(None)
        self._thread.join()

    def require_own_process(self) -> None:
        if not self.is_in_own_process:
            raise RuntimeError(FORKED)

    @classmethod
    def _disown(cls) -> None:
        cls.is_in_own_process = False
        _skip_inherited_exit_handlers()

    def _submit(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> _Task:
        self.require_own_process()
        task = _Task(function, arguments)
        with self._lock:
            if self._is_stopped:
                raise RuntimeError("the GLES device is closed")
            self._tasks.put(task)
        return task

    def _serve(self) -> None:
        while (task := self._tasks.get()) is not None:
            task.run()
            if self._tasks.empty():
                self._on_idle()
            task.done.release()
        self._on_stop()


def _skip_inherited_exit_handlers() -> None:
    """Have C's `exit` end a forked child before it reaches the driver's handler.

    With NVIDIA's, the parent hangs at its next call. Python's own shutdown still comes first, and
    so do handlers that the child adds later.
    """
    libc = ctypes.CDLL(None)
    if hasattr(libc, "on_exit"):  # glibc has it, and passes the exit status on
        libc.on_exit(libc._exit, None)
