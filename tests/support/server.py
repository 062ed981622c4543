"""Real servers on loopback: in a thread of the tests' process, or in a process of their own."""

import contextlib
import functools
import os
import re
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

import httpx
import uvicorn
from fastapi import FastAPI

from transom_service.http.app import create_app
from transom_service.server.connection import Connection
from transom_service.settings import TEMPORARY_STORE, Settings

PATIENCE = 120
"""Seconds to wait for what should take a moment, even on a loaded or emulated machine."""


class Server(NamedTuple):
    url: str
    http: httpx.Client
    app: FastAPI | None = None
    """Only for a server in this process."""
    process: subprocess.Popen | None = None
    grpc_address: str | None = None

    @property
    def service(self):
        return self.app.state.service

    def connect(self):
        """A bare connection, for what no HTTP library would send."""
        return socket.create_connection(("127.0.0.1", httpx.URL(self.url).port), PATIENCE)

    def memory(self, field):
        """A figure of /proc/PID/status, such as VmRSS or VmHWM, in bytes."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{field}:\s*(\d+) kB", status)[1]) << 10


def wait_until(condition, what="the condition", seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _http(url, verify=False):
    return httpx.Client(base_url=url, timeout=PATIENCE, trust_env=False, verify=verify)


@contextlib.contextmanager
def serving(scheduler=None, protocol=Connection, **settings):
    """A server in a thread, without warm-up and with a temporary store unless `settings` differ."""
    app = create_app(
        Settings(**{"warm_up": False, "store": TEMPORARY_STORE, **settings}), scheduler
    )
    config = uvicorn.Config(
        app,
        http=protocol,
        log_config=None,
        ws="none",
        timeout_graceful_shutdown=5,
    )
    server = uvicorn.Server(config)
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_server(("127.0.0.1", 0)) as second,
    ):
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        if "grpc_port" in settings:
            server.serve = functools.partial(_beside_grpc, server.serve, app.state.service, second)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            wait_until(lambda: server.started or not thread.is_alive(), "the server")
            assert server.started
            with _http(url) as http:
                yield Server(
                    url, http, app=app, grpc_address=f"127.0.0.1:{second.getsockname()[1]}"
                )
        finally:
            server.should_exit = True
            thread.join(PATIENCE)


async def _beside_grpc(serve, service, listener, sockets):
    from transom_service.grpc.server import GrpcServer

    grpc = await GrpcServer(service, listener, None, service.settings.max_connections).start()
    await serve(sockets)
    await grpc.stop(0)


@contextlib.contextmanager
def serving_process(*flags, port=None, env=None, verify=False, grpc=False, **popen):
    """`transom serve` without warm-up and with a temporary store unless `flags` differ."""
    port, grpc_port = port or free_port(), free_port()
    flags += (f"--grpc-port={grpc_port}",) * grpc
    scheme = "https" if any(flag.startswith("--ssl-certfile") for flag in flags) else "http"
    url = f"{scheme}://127.0.0.1:{port}"
    command = [sys.executable, "-m", "transom_service", "serve", "--no-warm-up", f"--port={port}"]
    environment = {**os.environ, "TRANSOM_STORE": TEMPORARY_STORE, **(env or {})}
    with (
        subprocess.Popen([*command, *flags], env=environment, **popen) as process,
        _http(url, verify) as http,
    ):

        def is_ready():
            assert process.poll() is None, "the server exited"
            with contextlib.suppress(httpx.TransportError):
                return http.get("/readyz").status_code == 200

        try:
            wait_until(is_ready, "readiness")
            yield Server(url, http, process=process, grpc_address=f"127.0.0.1:{grpc_port}")
        finally:
            process.terminate()
            try:
                process.wait(PATIENCE)
            finally:
                process.kill()
