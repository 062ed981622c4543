"""`--workers N`: processes that share one port, one thread budget and one run directory."""

from __future__ import annotations

import contextlib
import logging
import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from transom_service.run_directory import Seat
from transom_service.settings import EXIT_SECONDS, Settings

_POLL_SECONDS = 0.25
_RESTART_SECONDS = 1.0
"""The least time between two starts in one seat, in case its workers keep dying."""
_log = logging.getLogger("transom")


def divide(threads: int, workers: int) -> list[int]:
    """Each worker's threads: as even as can be, and at least one."""
    return [max(threads // workers + (seat < threads % workers), 1) for seat in range(workers)]


class Supervisor:
    """Starts the workers, replaces any that die, and passes the signal to stop on."""

    def __init__(
        self, settings: Settings, root: Path, listener: socket.socket, threads: int
    ) -> None:
        self._settings = settings
        self._listener = listener
        shares = divide(threads, settings.workers)
        self._threads = {Seat(root, index): share for index, share in enumerate(shares)}
        self._workers: dict[Seat, tuple[subprocess.Popen[bytes], float]] = {}
        self._stopping = False

    def run(self) -> int:
        """Return the exit status, once every worker has gone."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._stop)
        try:
            for seat in self._threads:
                self._start(seat)
            while not self._stopping:
                if not self._replace_the_dead():
                    return 1
                time.sleep(_POLL_SECONDS)
            return 0
        finally:
            self._end_workers()

    def _stop(self, *_: object) -> None:
        self._stopping = True
        for process, _started in self._workers.values():
            process.terminate()

    def _start(self, seat: Seat) -> None:
        """A fresh interpreter, since OpenCL and thread pools do not survive a fork."""
        threads = str(self._threads[seat])
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "transom_service.server.worker"],
            stdin=subprocess.PIPE,
            pass_fds=[self._listener.fileno()],
            env={
                "OPENBLAS_NUM_THREADS": threads,
                **os.environ,
                "TRANSOM_THREADS": threads,
                "PYTHONPATH": os.pathsep.join(sys.path),
            },
        )
        assert process.stdin is not None
        with contextlib.suppress(BrokenPipeError):  # its death is noticed like any other
            pickle.dump((self._settings, seat, self._listener.fileno()), process.stdin)
            process.stdin.flush()
        self._workers[seat] = process, time.monotonic()

    def _replace_the_dead(self) -> bool:
        """Whether to carry on. A worker that never got ready would fail again the same way."""
        for seat, (process, started) in list(self._workers.items()):
            status = process.poll()
            if status is None or self._stopping or time.monotonic() - started < _RESTART_SECONDS:
                continue
            if not seat.was_warm():
                _log.error("worker %d failed to start, with status %d", process.pid, status)
                return False
            _log.warning("worker %d ended with status %d; replacing it", process.pid, status)
            self._start(seat)
        return True

    def _end_workers(self) -> None:
        self._listener.close()
        self._stop()
        deadline = time.monotonic() + self._settings.drain_seconds + EXIT_SECONDS
        for process, _ in self._workers.values():
            try:
                process.wait(deadline - time.monotonic())
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
