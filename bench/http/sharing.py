"""One key's small requests, while another key sends ten times what the server can do."""

from __future__ import annotations

import contextlib
import functools
import multiprocessing
import os
import re
import resource
import selectors
import socket
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import httpx
import numpy as np

from bench.harness import Case, Match, Measured, Sample, WrongResultError
from bench.http.load import transom_server
from transom import Tensor
from transom.formats import msgpack
from transom_client import Client

_DEPTHS = {"heavy": 32768, "light": 8192}
"""Of a 256x256 product. The lighter come four times as fast, which tries the event loop."""
_OVERLOAD = 10
_SMALL_PER_SECOND = 200
_SECONDS = 3.0
_FILLING_SECONDS = 2.5
"""Before the small requests start, so that they meet a full queue."""
_LENGTH = re.compile(rb"content-length: (\d+).*?\r\n\r\n", re.DOTALL)


class _Sent(NamedTuple):
    statuses: Counter[int]
    """What got no answer counts as 0."""
    latencies: list[float]
    delays: list[float]
    """How late each request left, which is what the sender itself adds to a time."""


def cases() -> Iterator[Case]:
    for kind, depth in _DEPTHS.items():
        name = f"p99 of add u8 32x32 beside a flood of {kind} gemms"
        yield Case(name, functools.partial(_flooded, depth), rounds=3)


@contextlib.contextmanager
def _flooded(depth: int) -> Iterator[Match]:
    keys = {**os.environ, "TRANSOM_NAMED_KEYS": "greedy=greedy,modest:run=modest"}
    with (
        transom_server(keys) as url,
        Client(url, api_key="greedy", trust_env=False) as client,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as flooder,
    ):
        port, pixels = httpx.URL(url).port or 80, Tensor(np.full((32, 32), 7, np.uint8))
        a, b = (client.constant(np.ones(each, np.float32)) for each in ((256, depth), (depth, 256)))
        gemm = _request("greedy", f"gemm/run?a.ref={a.id}&b.ref={b.id}", b"")
        add = _request("modest", "add/run", msgpack.encode({"inputs": {"a": pixels, "b": pixels}}))
        rate = _OVERLOAD * 1000 / min(client.run("gemm", a, b).info.compute_ms for _ in range(20))
        flooder.submit(_send, port, add, 1, 0).result()  # its imports are not to be timed

        def idle() -> Sample:
            sent = _send(port, add, _SMALL_PER_SECOND, _SECONDS, patience=10)
            if set(sent.statuses) != {200}:
                raise WrongResultError(f"the small requests got {dict(sent.statuses)}")
            p50, p99 = np.percentile(sent.latencies, (50, 99)).tolist()
            times = {"p50_ms": p50, "p99_ms": p99, "sender_p99_ms": np.percentile(sent.delays, 99)}
            return Sample(p99, {name: float(seconds) * 1e3 for name, seconds in times.items()})

        def flooded() -> Sample:
            lasting = _FILLING_SECONDS + _SECONDS
            flood = flooder.submit(_send, port, gemm, rate, lasting)
            time.sleep(_FILLING_SECONDS)
            sample, (statuses, _, delays) = idle(), flood.result()
            if not statuses[200] or set(statuses) - {0, 200, 503}:
                raise WrongResultError(f"the flood got {dict(statuses)}")
            if max(delays) > lasting / 10:
                raise WrongResultError(f"the flood fell {max(delays):.1f} s behind its schedule")
            client.run("gemm", a, b)  # behind whatever is left of the flood
            rates = {"gemms_done_per_s": statuses[200], "gemms_refused_per_s": statuses[503]}
            return sample._replace(
                extras={**sample.extras, **{name: n / lasting for name, n in rates.items()}}
            )

        note = f"the flood is {rate:.0f} a second; no small request may fail"
        yield Match(Measured(flooded), {"idle": Measured(idle)}, note=note)


def _request(key: str, path: str, body: bytes) -> bytes:
    fields = f"Host: localhost\r\nAuthorization: Bearer {key}\r\nContent-Length: {len(body)}"
    return f"POST /v1/kernels/{path} HTTP/1.1\r\n{fields}\r\n\r\n".encode() + body


def _send(port: int, request: bytes, rate: float, seconds: float, patience: float = 0) -> _Sent:
    """Requests that leave on time, on a new connection if all others are waiting.

    wrk would slow down with the server, and asyncio would take a good part of a core from it.
    """
    sent, count = _Sent(Counter(), [], []), int(rate * seconds) + 1
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    free, room = dict[Any, _Reply](), bytearray(1 << 20)
    connection: Any
    with contextlib.ExitStack() as stack, selectors.DefaultSelector() as opened:
        begun = time.perf_counter()
        while (now := time.perf_counter()) < begun + seconds + patience or len(sent.delays) < count:
            due = begun + len(sent.delays) / rate
            if len(sent.delays) == count:
                if len(free) == len(opened.get_map()):
                    break
                due = begun + seconds + patience
            elif now >= due:
                if not free:
                    new = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
                    free[new] = opened.register(new, selectors.EVENT_READ, _Reply()).data
                connection, reply = free.popitem()
                reply.asked, reply.status = now, 0
                with contextlib.suppress(ConnectionError):  # reading finds it closed
                    connection.sendall(request)
                sent.delays.append(now - due)
            for key, _ in opened.select(due - now):
                connection, reply = key.fileobj, key.data
                if reply.read(connection, room):
                    sent.latencies.append(time.perf_counter() - reply.asked)
                    sent.statuses[reply.status] += 1
                    free[connection] = reply
                if reply.is_last:
                    free.pop(connection, None)
                    opened.unregister(connection)
                    connection.close()
    sent.statuses.update([0] * (count - sent.statuses.total()))
    return sent


class _Reply:
    """The latest on a connection."""

    def __init__(self) -> None:
        self.asked, self.status, self._missing = 0.0, 0, 0
        self.is_last = self._closes = False

    def read(self, connection: socket.socket, room: bytearray) -> bool:
        """Take what has come, and say whether that completes it. The head comes in one piece."""
        try:
            size = connection.recv_into(room)
        except ConnectionError:
            size = 0
        if size and not self.status:
            head = _LENGTH.search(room, 0, size)
            assert head is not None
            self.status, self._missing = int(room[9:12]), head.end() + int(head[1])
            self._closes = room.find(b"connection: close", 0, head.end()) > 0
        self._missing -= size
        self.is_last = not size or (self._closes and not self._missing)
        return bool(size) and not self._missing
