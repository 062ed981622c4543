"""The memory of a real server process, under one large request and under overload."""

import collections
import contextlib
import http.client
import socket
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
import pytest

from support.monitoring import peak_above_idle
from support.server import serving_process, wait_until
from support.wire import ADD, assert_same, npy, output, packed

MIB = 1 << 20


@pytest.mark.parametrize("form", ["msgpack", "chunked", "npy"])
def test_a_large_add_takes_little_more_than_its_inputs_and_output(form):
    a = np.arange(8 * MIB, dtype=np.float32)
    arguments = {
        "msgpack": lambda: {"content": packed(a=a, b=a)},
        "chunked": lambda: {"content": [packed(a=a, b=a)]},
        "npy": lambda: {"files": {"a": npy(a), "b": npy(a)}},
    }[form]()
    with serving_process() as server, peak_above_idle(server) as peak:
        for _ in range(2):
            assert_same(output(server.http.post(ADD, **arguments)), a + a)
        assert 2 * a.nbytes < peak() <= 1.25 * 3 * a.nbytes


def test_a_slow_reader_gets_its_own_bytes_while_others_reuse_the_pool(server):
    def frames(seed):
        return np.random.default_rng(seed).integers(0, 128, (2, 12 * MIB), np.uint8)

    a, b = frames(0)
    others = packed(a=a[::-1], b=a)
    with contextlib.closing(http.client.HTTPConnection("localhost")) as slow:
        slow.sock = server.connect()
        slow.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 256 << 10)
        slow.request("POST", ADD, packed(a=a, b=b))
        reply, pieces = slow.getresponse(), []
        while piece := reply.read(2 * MIB):
            pieces.append(piece)
            assert server.http.post(ADD, content=others).status_code == 200
    assert msgspec.msgpack.decode(b"".join(pieces))["outputs"]["out"]["data"] == (a + b).tobytes()


def test_overload_is_shed_and_memory_stays_within_the_budget():
    """The budget has room for about four of these requests, and forty callers never pause."""
    budget, callers = 48 * MIB, 40
    frames = [np.full((2 * MIB + extra * 300_000), extra, np.uint8) for extra in range(4)]
    bodies = [packed(a=frame, b=frame) for frame in frames]
    statuses = collections.Counter()

    def call(server, index, until):
        with contextlib.closing(http.client.HTTPConnection("localhost")) as connection:
            connection.sock = server.connect()
            while time.monotonic() < until:
                connection.request("POST", ADD, bodies[index])
                reply = connection.getresponse()
                content = reply.read()
                statuses[reply.status] += 1
                if reply.status == 200:
                    data = msgspec.msgpack.decode(content)["outputs"]["out"]["data"]
                    assert data == (2 * frames[index]).tobytes()
                else:
                    assert (reply.status, reply.headers["retry-after"]) == (503, "1")

    with serving_process(f"--memory-budget={budget}") as server, peak_above_idle(server) as peak:
        until = time.monotonic() + 2
        with ThreadPoolExecutor(callers) as pool:
            calls = [pool.submit(call, server, index % 4, until) for index in range(callers)]
            wait_until(lambda: statuses[503] or all(each.done() for each in calls))
            assert server.http.get("/readyz").status_code == 200
            for each in calls:
                each.result()
        assert statuses[200] > 0
        assert statuses[503] > 0
        assert peak() <= budget


@pytest.mark.parametrize("form", ["chunked", "deflate"])
def test_bodies_of_unknown_size_stay_within_the_budget(form):
    budget, statuses = 64 * MIB, collections.Counter()
    frames = [np.random.default_rng(0).integers(0, 2, size * MIB, np.uint8) for size in (3, 5, 8)]
    bodies = [packed(a=frame, b=frame) for frame in frames]
    headers = {"content-encoding": "deflate"} if form == "deflate" else {}
    bodies = [zlib.compress(body, 1) if headers else [body] for body in bodies]

    def call(server, index):
        statuses[server.http.post(ADD, content=bodies[index % 3], headers=headers).status_code] += 1

    with serving_process(f"--memory-budget={budget}") as server, peak_above_idle(server) as peak:
        with ThreadPoolExecutor(12) as pool:
            list(pool.map(call, [server] * 48, range(48)))
        assert statuses[200] > 0
        assert statuses[200] + statuses[503] == 48
        assert peak() <= budget
