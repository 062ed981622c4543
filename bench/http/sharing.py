"""One key's small requests, while another key sends ten times what the server can do."""

from __future__ import annotations

import asyncio
import contextlib
import multiprocessing
import os
import re
import resource
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

import httpx
import numpy as np

from bench.harness import Case, Match, Measured, Sample, WrongResultError
from bench.http.load import started
from transom import Tensor
from transom.formats import msgpack
from transom_client import Client

_OVERLOAD = 10
_SMALL_PER_SECOND = 200
_SECONDS = 3.0
_FILLING_SECONDS = 2.5
"""Before the small requests start, so that they meet a full queue."""
_LENGTH = re.compile(rb"content-length: (\d+)")

_Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


def cases() -> Iterator[Case]:
    yield Case("p99 of add u8 32x32 beside a flood of gemms", _flooded, rounds=3)


@contextlib.contextmanager
def _flooded() -> Iterator[Match]:
    command = [sys.executable, "-m", "transom_service", "serve", "--store=:temporary:"]
    keys = {**os.environ, "TRANSOM_NAMED_KEYS": "greedy=greedy,modest:run=modest"}
    with (
        started(lambda port: [*command, f"--port={port}"], "/readyz", keys) as url,
        Client(url, api_key="greedy", trust_env=False) as client,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as flooder,
    ):
        port, pixels = httpx.URL(url).port or 80, Tensor(np.full((32, 32), 7, np.uint8))
        a, b = (
            client.constant(np.ones(shape, np.float32)) for shape in ((256, 32768), (32768, 256))
        )
        gemm = _request("greedy", f"gemm/run?a.ref={a.id}&b.ref={b.id}", b"")
        add = _request("modest", "add/run", msgpack.encode({"inputs": {"a": pixels, "b": pixels}}))
        capacity = 1000 / min(client.run("gemm", a, b).info.compute_ms for _ in range(20))
        flooder.submit(_send, port, add, 1, 0).result()  # its imports are not to be timed

        def idle() -> Sample:
            statuses, seconds = _send(port, add, _SMALL_PER_SECOND, _SECONDS, patience=10)
            if set(statuses) != {200}:
                raise WrongResultError(f"the small requests got {dict(statuses)}")
            p50, p99 = np.percentile(seconds, (50, 99)).tolist()
            return Sample(p99, {"p50_ms": p50 * 1e3, "p99_ms": p99 * 1e3})

        def flooded() -> Sample:
            lasting = _FILLING_SECONDS + _SECONDS
            flood = flooder.submit(_send, port, gemm, _OVERLOAD * capacity, lasting)
            time.sleep(_FILLING_SECONDS)
            sample, (statuses, _) = idle(), flood.result()
            if not statuses[200] or set(statuses) - {0, 200, 503}:
                raise WrongResultError(f"the flood got {dict(statuses)}")
            client.run("gemm", a, b)  # behind whatever is left of the flood
            rates = {"gemms_done_per_s": statuses[200], "gemms_refused_per_s": statuses[503]}
            return sample._replace(
                extras={**sample.extras, **{name: n / lasting for name, n in rates.items()}}
            )

        note = f"the flood is {_OVERLOAD * capacity:.0f} a second; no small request may fail"
        yield Match(Measured(flooded), {"idle": Measured(idle)}, note=note)


def _request(key: str, path: str, body: bytes) -> bytes:
    fields = f"Host: localhost\r\nAuthorization: Bearer {key}\r\nContent-Length: {len(body)}"
    return f"POST /v1/kernels/{path} HTTP/1.1\r\n{fields}\r\n\r\n".encode() + body


def _send(
    port: int, request: bytes, rate: float, seconds: float, patience: float = 0.5
) -> tuple[Counter[int], list[float]]:
    """The statuses and the latencies of requests that leave on time, whatever became of the last.

    wrk would slow down with the server.
    What is unanswered `patience` seconds after the end counts as 0.
    """
    statuses, latencies = Counter[int](), list[float]()
    free: list[_Stream] = []
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    async def call() -> None:
        sent = time.perf_counter()
        reader, writer = free.pop() if free else await asyncio.open_connection("127.0.0.1", port)
        try:
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(_LENGTH.findall(head)[0]))
        except BaseException:
            writer.close()
            raise
        latencies.append(time.perf_counter() - sent)
        statuses[int(head[9:12])] += 1
        free.append((reader, writer))

    async def send_all() -> None:
        begun, calls = time.perf_counter(), []
        for index in range(int(rate * seconds) + 1):
            await asyncio.sleep(begun + index / rate - time.perf_counter())
            calls.append(asyncio.create_task(call()))
        answered, waiting = await asyncio.wait(calls, timeout=patience)
        for each in answered:
            each.result()
        statuses.update([0] * len(waiting))
        for _, writer in free:
            writer.close()

    asyncio.run(send_all())
    return statuses, latencies
