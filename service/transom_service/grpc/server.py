"""One worker's gRPC server: it accepts connections, and relays them to grpcio."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import math
import secrets
import socket
import ssl
from typing import Self

import grpc

from transom_service.grpc.gate import Gate
from transom_service.grpc.messages import LARGEST_BYTES
from transom_service.grpc.relay import MAX_STREAMS, Relay
from transom_service.inference.service import Service
from transom_service.settings import Settings

_REBALANCE_SECONDS = 30
"""One worker may accept several clients' channels. When they reconnect, an idle one is quicker."""
_PAUSE_SECONDS = 0.05

# grpcio would log any caller's header that is not UTF-8 as an error, though it may be a key.
logging.getLogger("grpc._cython.cygrpc").addFilter(
    lambda record: not str(record.msg).startswith("Invalid encoding")
)


class GrpcServer:
    """At the limit on connections, the one that has been idle the longest gives way."""

    def __init__(
        self, service: Service, listener: socket.socket, tls: ssl.SSLContext | None, limit: int
    ) -> None:
        self._settings, self._listener, self._tls = service.settings, listener, tls
        self._limit = limit
        self._name = f"transom-{secrets.token_hex(16)}"
        self._relays: dict[str, Relay] = {}
        self._opening: dict[asyncio.Task[None], None] = {}
        """Connections in their TLS handshake, the oldest first."""
        gate = Gate(service, self._relays)
        self._server = grpc.aio.server(handlers=[gate], options=_options(self._settings))
        self._server.add_insecure_port(f"unix-abstract:{self._name}")
        listener.setblocking(False)
        if tls is not None:
            tls.set_alpn_protocols(["h2"])

    async def start(self) -> Self:
        await self._server.start()
        self._accepting = asyncio.create_task(self._accept())
        return self

    async def stop(self, grace_seconds: float) -> None:
        """Send the clients elsewhere, and return when their calls and connections have ended."""
        await self._server.stop(grace_seconds)
        while self._relays:
            await asyncio.sleep(_PAUSE_SECONDS / 10)
        self._accepting.cancel()

    async def _accept(self) -> None:
        while True:
            try:
                client, _ = await asyncio.get_running_loop().sock_accept(self._listener)
            except OSError:  # the descriptors are used up
                await asyncio.sleep(_PAUSE_SECONDS)
                continue
            if len(self._relays) + len(self._opening) < self._limit or self._make_room():
                self._opening[task := asyncio.create_task(self._open(client))] = None
                task.add_done_callback(self._opening.pop)
            else:
                client.close()
            await asyncio.sleep(0)

    async def _open(self, client: socket.socket) -> None:
        settings = self._settings
        with contextlib.suppress(OSError):  # the handshake failed
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: Relay(f"\0{self._name}", self._relays, settings.body_timeout_seconds),
                client,
                ssl=self._tls,
                ssl_handshake_timeout=settings.header_timeout_seconds if self._tls else None,
            )

    def _make_room(self) -> bool:
        quietest = min(self._relays.values(), key=Relay.idle_since, default=None)
        if quietest is not None and quietest.idle_since() < math.inf:
            quietest.drop()
            return True
        return self._tls is not None and any(task.cancel() for task in self._opening)


def _options(settings: Settings) -> list[tuple[str, int]]:
    seconds = {
        "grpc.server_handshake_timeout_ms": settings.header_timeout_seconds,
        "grpc.max_connection_idle_ms": settings.keep_alive_seconds,
        # By default, a client that pings more often than every 5 minutes is thrown off.
        "grpc.http2.min_ping_interval_without_data_ms": 5,
    }
    if settings.workers > 1:
        seconds["grpc.max_connection_age_ms"] = _REBALANCE_SECONDS
    return [
        *((name, min(math.ceil(value * 1000), 2**31 - 1)) for name, value in seconds.items()),
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.max_concurrent_streams", MAX_STREAMS),
        ("grpc.max_receive_message_length", LARGEST_BYTES),  # a call applies the real limit
    ]
