"""What every call passes: its id and key, the drain, its status, metrics and the log."""

from __future__ import annotations

import asyncio
import functools
import time
from collections.abc import Mapping
from typing import Any

import grpc

from transom.errors import DrainingError, Error, MethodNotAllowedError, quote
from transom_service.grpc.call import Call
from transom_service.grpc.methods import METHODS, PROBES
from transom_service.grpc.relay import TAG, Relay
from transom_service.inference.callers import ANYONE
from transom_service.inference.records import RequestIds, as_error, keep
from transom_service.inference.service import TRY_ANOTHER, Service
from transom_service.telemetry.metrics import NO_ROUTE
from transom_service.telemetry.record import LONGEST_PATH, Record

_STATUSES = {
    200: "OK",
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    404: "NOT_FOUND",
    405: "UNIMPLEMENTED",
    408: "DEADLINE_EXCEEDED",
    413: "RESOURCE_EXHAUSTED",
    422: "INVALID_ARGUMENT",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}
"""By HTTP's. Any other is INTERNAL."""
_LONGEST_DETAILS_BYTES = 2000
"""Clients take 8 KiB of metadata, in which each byte may be escaped as three."""


class Gate(grpc.GenericRpcHandler):  # type: ignore[misc]
    """To grpcio every method is a stream, so that a refusal can come before the message is read."""

    def __init__(self, service: Service, relays: Mapping[str, Relay]) -> None:
        self._service, self._relays, self._ids = service, relays, RequestIds()

    def service(self, handler_call_details: Any) -> Any:
        handle = functools.partial(self._handle, handler_call_details.method)
        return grpc.stream_stream_rpc_method_handler(handle)

    async def _handle(self, path: str, _: object, rpc: Any) -> None:
        metadata = rpc.invocation_metadata()
        secret, _, stream = dict(metadata).get(TAG, "").partition(":")
        if (relay := self._relays.get(secret)) is None:  # it has closed, or there never was one
            rpc.set_code(grpc.StatusCode.UNAVAILABLE)
            return
        headers = [(k.encode(), v.encode()) for k, v in metadata if isinstance(v, str)]
        left = asyncio.Event()
        # grpcio cancels this task when the caller leaves. Another lets the work end in order.
        task = asyncio.create_task(self._answer(path, headers, rpc, relay, int(stream), left))
        self._service.in_flight.add(task)
        task.add_done_callback(self._service.in_flight.discard)
        try:
            await asyncio.shield(task)
        finally:
            left.set()

    async def _answer(
        self,
        path: str,
        headers: list[tuple[bytes, bytes]],
        rpc: Any,
        relay: Relay,
        stream: int,
        left: asyncio.Event,
    ) -> None:
        service, started, named = self._service, time.perf_counter(), dict(headers)
        request_id = self._ids.choose(named.get(b"x-request-id")).decode()
        caller, call = ANYONE, None
        error: Error | None = None
        try:
            with relay.serving(stream):
                if path not in PROBES:
                    caller = service.callers.identify(
                        named.get(b"authorization", b""), relay.client
                    )
                    self._check(path)
                    if turn := service.turns.join(caller.name):
                        await turn
                call = Call(service, caller, rpc, relay, stream, left)
                await call.send(await METHODS[path](call))
        except asyncio.CancelledError:
            error = DrainingError("the server shut down before this was done", TRY_ANOTHER)
        except Exception as failure:
            error = as_error(failure, request_id)
        finally:
            if call is not None:
                call.lease.release()
        status = error.status if error else 200
        record = Record(
            request_id,
            "GRPC",
            path[:LONGEST_PATH],
            path if path in METHODS else NO_ROUTE,
            headers,
            relay.client,
            caller.name if caller.has_key else None,
            status,
            time.perf_counter() - started,
            error,
            call.ran if call else None,
            _STATUSES.get(status, "INTERNAL"),
            call.model_name[:LONGEST_PATH] if call and call.model_name else None,
        )
        _set_status(rpc, record)
        keep(service, record, path in PROBES)

    def _check(self, path: str) -> None:
        if self._service.draining:
            raise DrainingError("the server is shutting down", TRY_ANOTHER)
        if path not in METHODS:
            served = ", ".join(each.rpartition("/")[2] for each in METHODS)
            raise MethodNotAllowedError(f"there is no method {quote(path)}", f"use {served}")


def _set_status(rpc: Any, record: Record) -> None:
    trailers = [("x-request-id", record.request_id)]
    if record.error is not None:
        text = str(record.error).encode(errors="backslashreplace")
        rpc.set_code(grpc.StatusCode[record.grpc_status])
        rpc.set_details(text[:_LONGEST_DETAILS_BYTES].decode(errors="ignore"))
        trailers.append(("transom-code", record.error.code))
    rpc.set_trailing_metadata(trailers)
