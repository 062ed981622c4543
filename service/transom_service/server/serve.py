"""Starting the server."""

from __future__ import annotations

import contextlib
import logging
import os
import resource
import signal
import socket
import sys
from typing import NoReturn

from transom.core.threads import thread_budget
from transom.runtime.scheduler import DevicePool
from transom_service.http.keys import require_loopback
from transom_service.run_directory import Seat, run_directory
from transom_service.server.supervisor import Supervisor
from transom_service.settings import Settings
from transom_service.telemetry.logs import LOG

_BACKLOG = 2048
_log = logging.getLogger("transom")


def serve(settings: Settings) -> NoReturn:
    """Serve until a signal says to stop, and end the process."""
    # Until there is work to drain. A container's first process ignores what it does not handle.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    _allow_many_connections()
    if settings.threads is not None:
        os.environ["TRANSOM_THREADS"] = str(settings.threads)
    DevicePool().members("cpu")  # a wrong variable fails here, and not in some later request
    with _listen(settings) as listener, run_directory() as root:
        LOG.start(settings.log_level)
        host, port = listener.getsockname()[:2]
        address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        threads = thread_budget()
        _log.info(
            "listening on http://%s, workers: %d, threads: %d", address, settings.workers, threads
        )
        if settings.workers > 1:
            status = Supervisor(settings, root, listener, threads).run()
        else:
            from transom_service.server.worker import work  # a supervisor needs no FastAPI

            status = work(settings, Seat(root), listener)
    LOG.stop()
    os._exit(status)  # an ordinary exit would wait for a job that was cut off


def _allow_many_connections() -> None:
    """The usual soft limit of 1,024 files is less than the queue holds."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _listen(settings: Settings) -> socket.socket:
    """The socket. The name is resolved once, so the address that is checked is the one bound."""
    host = settings.host.strip("[]")
    found = socket.getaddrinfo(
        host or None, settings.port, 0, socket.SOCK_STREAM, 0, socket.AI_PASSIVE
    )
    family, _, _, _, address = min(found, key=lambda each: each[0] != socket.AF_INET)
    if not (settings.api_keys or settings.allow_anonymous):
        require_loopback(str(address[0]))
    return socket.create_server(
        address, family=family, backlog=_BACKLOG, dualstack_ipv6=host == "::"
    )
