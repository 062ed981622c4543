"""Starting the server."""

from __future__ import annotations

import contextlib
import importlib
import ipaddress
import logging
import os
import resource
import signal
import socket
import sys
from typing import Any

import uvicorn
from prometheus_client.multiprocess import mark_process_dead
from uvicorn.config import SSL_PROTOCOL_VERSION, create_ssl_context
from uvicorn.supervisors import Multiprocess

from transom.core.threads import thread_budget
from transom.errors import InvalidParamsError
from transom.runtime.scheduler import DevicePool
from transom_service.run_directory import RunDirectory, run_directory
from transom_service.server.acceptor import connection_limit
from transom_service.server.connection import Connection
from transom_service.server.worker import Worker
from transom_service.settings import Settings
from transom_service.store import describe_store
from transom_service.telemetry.logs import LOG
from transom_service.variables import find_strays

_BACKLOG = 2048
_REBALANCE_SECONDS = 2
"""One worker may accept a client's whole pool. When that reconnects, an idle one is quicker."""
_HUNG_SECONDS = 30
"""A worker that is silent for so long is replaced. Its imports must fit in, on a slow host too."""
_log = logging.getLogger("transom")


def serve(settings: Settings) -> int:
    """Serve until a signal says to stop, and return the exit status."""
    # Until there is work to drain. A container's first process ignores what it does not handle.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    _allow_many_connections()
    if settings.threads is not None:
        os.environ["TRANSOM_THREADS"] = str(settings.threads)
    DevicePool().open("cpu")  # a wrong variable fails here, and not in some later request
    tls = _tls_options(settings)
    with (
        _listen(settings, settings.port) as listener,
        _listen_for_grpc(settings) as grpc_listener,
        run_directory() as directory,
    ):
        LOG.start(settings.log_level)
        address, workers, threads = _address_of(listener), settings.workers, thread_budget()
        _log.info(
            "listening on %s://%s, workers: %d, threads: %d, connections each: %d",
            *("https" if tls else "http", address, workers, threads, connection_limit(settings)),
        )
        if grpc_listener is not None:
            _log.info("listening for gRPC on %s", _address_of(grpc_listener))
        _log_settings(settings)
        # It accepts, so uvicorn gets no socket.
        worker = Worker(settings, directory, listener, grpc_listener)
        worker.config = config = uvicorn.Config(
            worker.start,
            factory=True,
            workers=workers,
            http=Connection,
            ws="none",
            lifespan="off",  # its end would wait for threads, which a deadline cannot
            log_config=None,
            access_log=False,
            proxy_headers=bool(settings.forwarded_allow_ips),
            forwarded_allow_ips=settings.forwarded_allow_ips,
            server_header=False,
            limit_connection_max_age=_REBALANCE_SECONDS if workers > 1 else None,
            timeout_worker_healthcheck=_HUNG_SECONDS,
            **tls,
        )
        if workers == 1:
            uvicorn.Server(config).run([])
            return 0
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(directory.metrics)
        os.environ["TRANSOM_THREADS"] = share = str(max(threads // workers, 1))
        os.environ.setdefault("OPENBLAS_NUM_THREADS", share)
        supervisor = _Supervisor(config, directory)
        supervisor.run()
        LOG.wait_until_written()
        return supervisor.status


class _Supervisor(Multiprocess):
    """uvicorn's, which starts the workers, replaces any that die, and passes SIGTERM on."""

    def __init__(self, config: uvicorn.Config, directory: RunDirectory) -> None:
        # uvicorn would restart, add and remove workers on a terminal's signals.
        unwanted = signal.SIGHUP, signal.SIGQUIT, signal.SIGTTIN, signal.SIGTTOU
        handlers = {number: signal.getsignal(number) for number in unwanted}
        super().__init__(config, [])
        for number, handler in handlers.items():
            signal.signal(number, handler)
        self._directory = directory
        self.status = 0

    def keep_subprocess_alive(self) -> None:
        before = set(self.processes)
        for worker in before:
            worker.child_conn.close()  # or a worker that dies when asked would only seem hung
        super().keep_subprocess_alive()
        for dead in before.difference(self.processes):
            _log.warning("worker %s ended with status %s", dead.pid, dead.exitcode)
            mark_process_dead(dead.pid)  # type: ignore[no-untyped-call]
            if self._directory.count_warm() < self.processes_num:  # it would only fail again
                self.status = 1
                self.should_exit.set()


def _log_settings(settings: Settings) -> None:
    names = dict.fromkeys(key.name + ":run" * key.runs_only for key in settings.all_keys)
    _log.info("keys: %s", ", ".join(names) or "none, so whoever reaches the port may do anything")
    _log.info("store: %s", describe_store(settings))
    for key in settings.all_keys[: len(settings.api_keys)]:
        if "=" in key.secret.rstrip("="):
            _log.warning("%s is taken whole; NAME=KEY belongs in TRANSOM_NAMED_KEYS", key.name)
    if settings.ignores_store_limit:
        _log.warning("--max-store-bytes bounds only the default store or a temporary one")
    for stray in find_strays(settings, os.environ):
        _log.warning("%s", stray.message)


def _allow_many_connections() -> None:
    """The usual soft limit of 1,024 files is less than the queue holds."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _tls_options(settings: Settings) -> dict[str, Any]:
    """uvicorn's options for TLS, once they have been seen to work; none for plain HTTP."""
    password = settings.ssl_keyfile_password
    options: dict[str, Any] = {
        "certfile": settings.ssl_certfile,
        "keyfile": settings.ssl_keyfile,
        "ca_certs": settings.ssl_ca_certs,
        "cert_reqs": settings.ssl_cert_reqs,
        "ciphers": settings.ssl_ciphers,
    }
    if not (password or any(options.values())):
        return {}
    if not settings.ssl_certfile:
        raise InvalidParamsError("TLS needs a certificate", "pass --ssl-certfile")
    if bool(settings.ssl_cert_reqs) != bool(settings.ssl_ca_certs):
        raise InvalidParamsError(
            "checking clients' certificates takes both --ssl-ca-certs and --ssl-cert-reqs",
            "give the authorities' file, and 2 to require a certificate",
        )
    secret = password.get_secret_value() if password else None
    try:
        create_ssl_context(**options, password=secret, ssl_version=SSL_PROTOCOL_VERSION)
    except OSError as error:
        raise InvalidParamsError(
            f"TLS cannot be set up: {error}",
            "check that the --ssl-* files are PEM, and that the key and its password are right",
        ) from None
    return {"ssl_keyfile_password": secret, **{f"ssl_{k}": value for k, value in options.items()}}


def _listen_for_grpc(settings: Settings) -> contextlib.AbstractContextManager[socket.socket | None]:
    if settings.grpc_port is None:
        return contextlib.nullcontext()
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its lines are not JSON
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")  # no child process uses it
    try:
        importlib.import_module("transom_service.grpc.server")
    except ImportError as error:
        raise InvalidParamsError(
            f"gRPC cannot be served: {error}", "install transom[grpc]"
        ) from None
    return _listen(settings, settings.grpc_port)


def _address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _listen(settings: Settings, port: int) -> socket.socket:
    """The socket. The name is resolved once, so the address that is checked is the one bound."""
    host = settings.host.strip("[]")
    found = socket.getaddrinfo(host or None, port, 0, socket.SOCK_STREAM, 0, socket.AI_PASSIVE)
    family, _, _, _, address = min(found, key=lambda each: each[0] != socket.AF_INET)
    is_loopback = ipaddress.ip_address(address[0]).is_loopback
    if not (is_loopback or settings.all_keys or settings.allow_anonymous):
        raise InvalidParamsError(
            f"listening on {address[0]} would let anyone on the network use this server",
            "set TRANSOM_API_KEYS, or pass --allow-anonymous",
        )
    return socket.create_server(
        address, family=family, backlog=_BACKLOG, dualstack_ipv6=host == "::"
    )
