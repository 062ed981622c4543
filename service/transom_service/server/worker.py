"""One server process: uvicorn with our deadlines, and the drain that a signal starts."""

from __future__ import annotations

import asyncio
import contextlib
import faulthandler
import functools
import logging
import os
import pickle
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType

import uvicorn

from transom.core.cache import DERIVED
from transom.errors import Error
from transom_service.http.app import create_app
from transom_service.inference.service import Service
from transom_service.run_directory import Seat
from transom_service.server.acceptor import Acceptor
from transom_service.server.connection import Connection
from transom_service.settings import EXIT_SECONDS, Settings
from transom_service.telemetry.logs import LOG

_FLUSH_SECONDS = 2.0
_KEEP_ALIVE_SECONDS = 75
"""Longer than clients and proxies keep a connection, so that it is they who close it."""
_TICK_SECONDS = 0.5
_log = logging.getLogger("transom")


class Worker(uvicorn.Server):
    """Serves until a signal arrives, then finishes what it has accepted."""

    def __init__(self, settings: Settings, seat: Seat) -> None:
        # Reading a number takes time in the square of its length, and none needs more.
        sys.set_int_max_str_digits(sys.int_info.str_digits_check_threshold)
        DERIVED.capacity = settings.worker_cache_bytes
        app = create_app(settings, seat=seat)
        self._service: Service = app.state.service
        self._settings = settings
        self._seat = seat
        self._accepting: asyncio.Task[None] | None = None
        self._drain_ends = 0.0
        self._wake: Callable[[], object] = lambda: None
        super().__init__(
            uvicorn.Config(
                app,
                http=Connection,
                ws="none",
                lifespan="off",  # its end would wait for threads, which a deadline cannot
                log_config=None,
                access_log=False,
                proxy_headers=False,
                server_header=False,
                timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            )
        )

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        is_replacement = self._seat.was_warm()
        self._warming = self._service.start()
        # A replacement leaves the connections to the other workers until it is warm too.
        while is_replacement and not (self._warming.done() or self.should_exit):
            await asyncio.sleep(0.05)
        if self._settings.workers == 1 or not sockets:
            await super().startup(sockets)
            return
        await super().startup([])
        connect = functools.partial(Connection, self.config, self.server_state, {})
        counts = self._seat.connection_counts(self._settings.workers)
        acceptor = Acceptor(sockets[0], connect, counts, self._seat.index)
        self._accepting = asyncio.create_task(acceptor.run())

    async def main_loop(self) -> None:
        """Seldom awake, so that an idle server costs next to nothing."""
        loop, signalled = asyncio.get_running_loop(), asyncio.Event()
        self._wake = lambda: loop.call_soon_threadsafe(signalled.set)
        while not await self.on_tick(0):  # which keeps the Date header current
            if self._warming.done():
                self._warming.result()  # a server that can never be ready had better stop
            self._look_around()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(signalled.wait(), _TICK_SECONDS)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if not self.should_exit:
            self.should_exit = self._service.draining = True
            seconds = self._settings.drain_seconds
            self._drain_ends = time.monotonic() + seconds
            # This watchdog needs no interpreter lock, and says where the process was stuck.
            faulthandler.dump_traceback_later(seconds + EXIT_SECONDS, exit=True)
            self._wake()
        elif sig == signal.SIGINT:  # a second Ctrl-C
            self._drain_ends = 0.0

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """The port stays open while work remains, so that probes and new requests get a 503."""
        service, state = self._service, self.server_state
        _log.info("draining %d requests", service.in_flight)
        for connection in self._connections():
            connection.close_after_reply()
        while self._has_work() and time.monotonic() < self._drain_ends:
            self._look_around()
            await asyncio.sleep(0.05)
        if self._accepting is not None:
            self._accepting.cancel()
        for task in state.tasks:
            task.cancel()  # the gate answers it
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(super().shutdown(sockets), _FLUSH_SECONDS)

    def _connections(self) -> list[Connection]:
        return [each for each in self.server_state.connections if isinstance(each, Connection)]

    def _look_around(self) -> None:
        self._service.publish_levels()
        now, settings = time.monotonic(), self._settings
        for connection in self._connections():
            connection.enforce_deadlines(
                now, settings.header_timeout_seconds, settings.body_timeout_seconds
            )

    def _has_work(self) -> bool:
        unsent = (each.transport.get_write_buffer_size() for each in self._connections())
        return bool(self.server_state.tasks) or any(unsent)


def work(settings: Settings, seat: Seat, listener: socket.socket) -> int:
    """Serve on `listener`, and return the exit status."""
    try:
        Worker(settings, seat).run([listener])
    except (Error, OSError, ValueError) as error:
        _log.error("cannot serve: %s", error)
        return 1
    return 0


def _work_for_supervisor() -> None:
    """Its orders come on stdin, which it then holds open for as long as it lives."""

    def die_with_supervisor() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(1)

    settings, seat, descriptor = pickle.load(sys.stdin.buffer)
    threading.Thread(target=die_with_supervisor, daemon=True).start()
    LOG.start(settings.log_level)
    status = work(settings, seat, socket.socket(fileno=descriptor))
    LOG.stop()
    os._exit(status)


if __name__ == "__main__":
    _work_for_supervisor()
