"""Accepting connections: many at a time, and no more than there are descriptors for.

The event loop's own server takes one in each turn. Under load a turn is long, so a probe would wait
for seconds behind the rest of the backlog. It has no limit, either.
"""

from __future__ import annotations

import asyncio
import heapq
import logging
import resource
import socket
import ssl
import time
from email.utils import formatdate

import uvicorn
from uvicorn.server import ServerState

from transom_service.http.gate import PAST_LIMIT
from transom_service.inference.turns import Turns
from transom_service.server.connection import Connection
from transom_service.settings import Settings

_LEAST_ACCEPTS = 16
"""A turn takes at least so many, or half as many as it began requests.

More would leave the other workers none, and let a flood's connections crowd out its answers.
"""
_OWN_DESCRIPTORS = 32
_QUIET_SECONDS = 0.25
"""A connection gives way once it has been silent this long. Before, a request may be on its way."""
_HANDSHAKE_SECONDS = 1.0
_PAUSE_SECONDS = 0.05
_log = logging.getLogger("transom")


def connection_limit(settings: Settings, descriptors_each: int = 1) -> int:
    """A third of the descriptors is left for the store, the devices and connections to refuse.

    HTTP and gRPC have half of the rest each.
    """
    descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    share = (descriptors - _OWN_DESCRIPTORS) * (2 if settings.grpc_port is None else 1) // 3
    return max(min(settings.max_connections, share // descriptors_each), 1)


class Acceptor:
    """At the limit, quiet connections give way. If there are none, a new one gets a 503."""

    def __init__(
        self, listener: socket.socket, config: uvicorn.Config, settings: Settings, turns: Turns
    ) -> None:
        self._listener, self._config, self._settings = listener, config, settings
        self._turns = turns
        self._limit = connection_limit(settings)
        self._margin = max(self._limit // 8, 4)
        """For the connections that are past the limit, since they may be probes."""
        self._state = ServerState()
        self._opening: dict[Connection, asyncio.Task[None]] = {}
        """Those that the loop has yet to take on, or that are in their TLS handshake."""
        self._next_search = 0.0
        self._loop = asyncio.get_running_loop()
        listener.setblocking(False)
        self.tick()
        self._resume()

    def tick(self) -> None:
        self._state.default_headers = [(b"date", formatdate(usegmt=True).encode())]
        for connection in list(Connection.all_open):
            connection.enforce_deadlines(self._settings)

    @property
    def _count(self) -> int:
        return len(Connection.all_open) + sum(not each.transport for each in self._opening)

    def _accept(self) -> None:
        if self._count >= self._limit:
            self._make_room()
        count = self._count
        is_full = count >= self._limit
        room = self._limit + self._margin * is_full - count
        if room <= 0:
            self._pause()
        for _ in range(min(room, max(self._turns.started // 2, _LEAST_ACCEPTS))):
            try:
                client, address = self._listener.accept()
            except (BlockingIOError, ConnectionError):
                return
            except OSError:  # something else has used the descriptors up
                self._make_room()
                self._pause()
                return
            state = {PAST_LIMIT: self._limit} if is_full else {}
            connection = Connection(self._config, self._state, state)
            if is_full:
                connection.retire(0)
            opening = self._open(connection, client, address[0])
            self._opening[connection] = self._loop.create_task(opening)

    async def _open(self, connection: Connection, client: socket.socket, host: str) -> None:
        tls = self._config.ssl
        timeout = self._settings.header_timeout_seconds if tls else None
        try:
            await self._loop.connect_accepted_socket(
                lambda: connection, client, ssl=tls, ssl_handshake_timeout=timeout
            )
        except ssl.SSLError as error:
            _log.info("the TLS handshake with %s failed: %s", host, error.reason or error)
        except OSError:  # it has left, as a TCP probe does
            pass
        finally:
            del self._opening[connection]

    def _make_room(self) -> None:
        """Close the quietest connections. Busy ones close after their next reply, to take turns."""
        now = time.monotonic()
        if now < self._next_search:
            return
        for connection, task in self._opening.items():
            if self._config.ssl and now - connection.heard_at > _HANDSHAKE_SECONDS:
                task.cancel()
        quietest = heapq.nsmallest(self._margin, Connection.all_open, Connection.quiet_since)
        for connection in quietest:
            if now - connection.quiet_since() > _QUIET_SECONDS:
                connection.drop()
        if self._count >= self._limit:
            for connection in quietest:
                connection.retire(0)
            self._next_search = now + _PAUSE_SECONDS

    def _pause(self) -> None:
        self._loop.remove_reader(self._listener)
        self._loop.call_later(_PAUSE_SECONDS, self._resume)

    def _resume(self) -> None:
        self._loop.add_reader(self._listener, self._accept)
