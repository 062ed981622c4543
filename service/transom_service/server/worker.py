"""What a serving process does beside uvicorn: the warm-up, deadlines, gauges and the drain."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import faulthandler
import gc
import logging
import multiprocessing
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

import uvicorn
from fastapi import FastAPI
from uvicorn.config import create_ssl_context

from transom.core.cache import DERIVED
from transom.errors import Error
from transom_service.http.app import create_app
from transom_service.inference import heap
from transom_service.inference.service import Service
from transom_service.run_directory import RunDirectory
from transom_service.server.acceptor import Acceptor, connection_limit
from transom_service.server.connection import Connection
from transom_service.server.crowd import Crowd
from transom_service.server.preload import preload
from transom_service.settings import Settings
from transom_service.telemetry.logs import LOG

if TYPE_CHECKING:
    from transom_service.grpc.server import GrpcServer

_EXIT_SECONDS = 4.0
"""How long after the end of its drain a worker may still be there."""
_FLUSH_SECONDS = 2.0
_TICK_SECONDS = 0.5
_TRIM_SECONDS = 10.0
"""Freed blocks among live ones would add up in the threads' heaps."""
_POLL_SECONDS = 0.05
_SWITCH_SECONDS = 0.001
"""Beside a thread that decodes or plans, the event loop waits so long after every system call."""
_log = logging.getLogger("transom")


class Worker:
    """Serves until a signal arrives, finishes what it has accepted, and ends the process.

    uvicorn's own shutdown would close the port at once, or keep it open for a fixed time. Ours
    keeps it open for as long as work remains, so that probes and new requests get a 503.
    """

    def __init__(
        self,
        settings: Settings,
        directory: RunDirectory,
        listener: socket.socket,
        grpc_listener: socket.socket | None,
    ) -> None:
        self.config: uvicorn.Config
        """To be set before `start`."""
        self._listener, self._grpc_listener = listener, grpc_listener
        self._settings = settings
        self._directory = directory
        self._drain_ends = 0.0
        self._next_trim = time.monotonic() + _TRIM_SECONDS
        self._crowd = Crowd()

    def start(self) -> FastAPI:
        """uvicorn's application factory: it runs in the worker's loop."""
        settings, self._signalled = self._settings, asyncio.Event()
        if multiprocessing.parent_process():
            LOG.start(settings.log_level)
        # Reading a number takes time in the square of its length, and none needs more.
        sys.set_int_max_str_digits(sys.int_info.str_digits_check_threshold)
        sys.setswitchinterval(_SWITCH_SECONDS)
        DERIVED.capacity = settings.derived_cache_bytes
        heap.limit(settings.worker_budget_bytes)
        try:
            preload()
            app = create_app(settings, directory=self._directory)
            self._service: Service = app.state.service
            gc.freeze()  # or every full collection would walk all modules, while requests wait
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, self._begin_drain)
            is_replacement, self._warming = self._service.ready, self._service.start()
        except Exception as error:
            self._fail(error)
        # A replacement leaves the connections to the other workers until it is warm too.
        while is_replacement and not (self._warming.done() or self._service.draining):
            concurrent.futures.wait([self._warming], _POLL_SECONDS)
        self._task = asyncio.create_task(self._serve())
        return app

    async def _serve(self) -> None:
        try:
            self._acceptor = Acceptor(
                self._listener, self.config, self._settings, self._service.turns
            )
            grpc = await self._start_grpc(self._grpc_listener) if self._grpc_listener else None
            while not self._service.draining:
                if self._warming.done():
                    self._warming.result()  # a server that can never be ready had better stop
                self._tick()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._signalled.wait(), _TICK_SECONDS)
            await self._drain(grpc)
        except Exception as error:
            self._fail(error)
        if self._service.traces:
            self._service.traces.close()
        self._exit(0)

    async def _start_grpc(self, listener: socket.socket) -> GrpcServer:
        from transom_service.grpc.relay import DESCRIPTORS
        from transom_service.grpc.server import GrpcServer

        config = self.config
        # A context of its own, since it must offer HTTP/2.
        tls = config.ssl and create_ssl_context(
            config.ssl_certfile or "",
            config.ssl_keyfile,
            config.ssl_keyfile_password,
            config.ssl_version,
            config.ssl_cert_reqs,
            config.ssl_ca_certs,
            config.ssl_ciphers,
        )
        limit = connection_limit(self._settings, DESCRIPTORS)
        return await GrpcServer(self._service, listener, tls, limit).start()

    def _begin_drain(self, number: int, _: object) -> None:
        if not self._service.draining:
            self._service.draining = True
            seconds = self._settings.drain_seconds
            self._drain_ends = time.monotonic() + seconds
            # This watchdog needs no interpreter lock, and says where the process was stuck.
            faulthandler.dump_traceback_later(seconds + _EXIT_SECONDS, exit=True)
            asyncio.get_running_loop().call_soon_threadsafe(self._signalled.set)
        elif number == signal.SIGINT:  # a second Ctrl-C
            self._drain_ends = 0.0

    async def _drain(self, grpc: GrpcServer | None) -> None:
        _log.info("draining %d requests", len(self._service.in_flight))
        grace_seconds = self._settings.drain_seconds + _FLUSH_SECONDS
        stopping = asyncio.create_task(grpc.stop(grace_seconds)) if grpc else None
        for connection in Connection.all_open:
            connection.close_after_reply()
        await self._wait_while(lambda each: each.unsent_bytes > 0)
        for task in self._service.in_flight:
            task.cancel()  # the gate answers it
        self._drain_ends = time.monotonic() + _FLUSH_SECONDS
        await self._wait_while(lambda each: each.unsent_bytes > 0 or each.lingering)
        if stopping is not None:
            await asyncio.wait([stopping], timeout=self._drain_ends - time.monotonic())

    async def _wait_while(self, is_busy: Callable[[Connection], bool]) -> None:
        """Wait for the requests in flight and the busy connections, or for the drain's end."""
        while time.monotonic() < self._drain_ends and (
            self._service.in_flight or any(map(is_busy, Connection.all_open))
        ):
            self._tick()
            await asyncio.sleep(_POLL_SECONDS)

    def _tick(self) -> None:
        if (parent := multiprocessing.parent_process()) and not parent.is_alive():
            self._exit(1)
        self._service.update_gauges()
        self._acceptor.tick()
        self._crowd.count(len(self._service.in_flight))
        if (now := time.monotonic()) > self._next_trim:
            self._next_trim = now + _TRIM_SECONDS
            self._service.off_loop(heap.trim)

    def _fail(self, error: Exception) -> NoReturn:
        is_foreseen = isinstance(error, Error | OSError | ValueError)
        _log.error("cannot serve: %s", error, exc_info=not is_foreseen)
        self._exit(1)

    def _exit(self, status: int) -> NoReturn:
        if not multiprocessing.parent_process():
            self._directory.remove()
        LOG.wait_until_written()
        os._exit(status)  # an ordinary exit would wait for a job that was cut off
