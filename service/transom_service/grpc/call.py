"""One call as a method sees it: its message, its reply and its share of the memory budget."""

from __future__ import annotations

import asyncio
import contextlib
import functools
from collections.abc import Awaitable
from typing import Any

import grpc

from transom.errors import BodyTimeoutError, BodyTooLargeError, MalformedBodyError
from transom.formats import compression
from transom_service.grpc import messages
from transom_service.grpc.relay import Relay, Upload
from transom_service.inference import heap
from transom_service.inference.callers import Caller
from transom_service.inference.context import Context
from transom_service.inference.pace import Pace
from transom_service.inference.service import Service

_COPIES = 3
"""grpcio holds a message in its own buffers, as Python's pieces, and then joined."""
_COMPRESSED = b"\x1f", b"\x78"
"""How gzip and zlib begin. As protobuf, neither is a field of any request."""
_CALL_ENDED = (grpc.aio.BaseError, grpc.aio.InternalError)


class Call(Context):
    """A gRPC call in flight."""

    __slots__ = ("_left", "_relay", "_rpc", "_stream", "model_name")

    def __init__(
        self,
        service: Service,
        caller: Caller,
        rpc: Any,
        relay: Relay,
        stream: int,
        left: asyncio.Event,
    ) -> None:
        super().__init__(service, caller)
        self._rpc, self._relay, self._stream, self._left = rpc, relay, stream, left
        self.model_name = ""

    async def wait_for_disconnect(self) -> None:
        await self._left.wait()

    async def read(self, name: str) -> Any:
        """The request, as the message of that name."""
        data = await self.read_bytes()
        return await self.compute(functools.partial(messages.decode, name, data, self.lease))

    async def read_bytes(self) -> memoryview:
        """The request's message, decompressed. It is limited and charged as it arrives."""
        if upload := self._relay.uploads.get(self._stream):
            reading = _to_its_end(self._rpc.read())  # which lets the client send
            try:
                await self._follow(upload)
                message = await reading
            finally:
                reading.cancel()
            if upload.arrived > heap.largest_kept(self.service.budget.capacity):
                await self.service.off_loop(heap.trim)  # of its pieces, while they are charged
            self.lease.release()
        else:
            message = await _to_its_end(self._rpc.read())
        if not isinstance(message, bytes):
            raise MalformedBodyError("the call ended before its message did")
        self._check_size(len(message))
        self.lease.admit_body(len(message))
        data = memoryview(message)
        if message.startswith(_COMPRESSED):
            inflate = functools.partial(compression.inflate, data, self.lease)
            return await self.compute(inflate, heavy=True)
        return data

    async def send(self, reply: bytes) -> None:
        """Send the reply. If its reader stalls, drop the connection."""
        if self._left.is_set() or not self._relay.is_open(self._stream):
            return  # grpcio never frees a reply to a call that has ended
        self.lease.release(keep=2 * len(reply))
        pace = Pace(self.service.settings.body_timeout_seconds)
        self._relay.on_sent.add(pace.advance)
        try:
            with pace:
                await _to_its_end(self._rpc.write(reply))
        except TimeoutError:
            self._relay.drop()
        finally:
            self._relay.on_sent.discard(pace.advance)

    async def _follow(self, upload: Upload) -> None:
        charged = 0
        try:
            with Pace(self.service.settings.body_timeout_seconds) as pace:
                while True:
                    if upload.arrived > upload.size:
                        raise MalformedBodyError("the call has more than one message")
                    self._check_size(upload.size)
                    self.lease.reserve(_COPIES * (upload.arrived - charged))
                    pace.advance(upload.arrived - charged)
                    if upload.ended:
                        return
                    charged = upload.arrived
                    upload.moved.clear()
                    await upload.moved.wait()
        except TimeoutError:
            raise BodyTimeoutError(
                "the message stopped arriving, or arrives too slowly",
                "send one message and end the call's stream, without pausing",
            ) from None

    def _check_size(self, size: int) -> None:
        self.lease.check_size(size, f"the message of {size:,} bytes")
        if size > messages.LARGEST_BYTES:
            raise BodyTooLargeError("the message passes gRPC's limit of 2 GiB", "use HTTP")


def _to_its_end(operation: Awaitable[object]) -> asyncio.Future[object]:
    """Its result, or None if the call ends. grpcio never frees a cancelled operation's message."""

    async def finish() -> object:
        with contextlib.suppress(*_CALL_ENDED):
            return await operation
        return None

    return asyncio.shield(finish())
