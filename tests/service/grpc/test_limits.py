"""Keys, memory, slow and vanishing callers, and the limit on connections."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import hpack
import numpy as np
import pytest

from support.devices import Gate, Rigged
from support.grpc_calls import (
    DATA,
    END_HEADERS,
    END_STREAM,
    HEADERS,
    INFER,
    PREFACE,
    SERVICE,
    arrays_of,
    channel_to,
    connect,
    frame,
    inferring,
    opening,
    prefixed,
    refused,
    request_of,
    wait_for_close,
)
from support.monitoring import host_scheduler, metric, peak_above_idle
from support.server import PATIENCE, serving, serving_process, wait_until
from transom.backends import reference
from transom.runtime.scheduler import DevicePool, Scheduler

MIB = 1 << 20


def add_of(nbytes, **parameters):
    a = np.ones(nbytes // 2, np.uint8)
    return request_of("add", {"a": a, "b": a}, parameters)


def rejections(server, code):
    return metric(server.http, "transom_rejections_total", code=code)


@contextlib.contextmanager
def served(scheduler=None, **settings):
    with serving(scheduler or host_scheduler(), grpc_port=0, **settings) as server:
        with channel_to(server) as channel:
            yield server, channel
        wait_until(lambda: server.service.budget.used == 0, "every lease to end")


def test_the_key_is_checked_before_the_message_is_read():
    def never():
        done.wait(PATIENCE)
        yield from ()

    with served(named_keys="app:run=secret") as (_, channel):
        done = threading.Event()
        with refused("UNAUTHENTICATED", "unauthorized", "needs a key"):
            channel.stream_unary(INFER)(never())
        done.set()
        with refused("UNAUTHENTICATED", "unauthorized", "is wrong"):
            inferring(channel)(add_of(2), metadata=[("authorization", "Bearer guess")])
        assert channel.unary_unary(f"{SERVICE}/ServerReady")(b"") == b"\x08\x01"
        metadata = [("authorization", "Bearer secret"), ("transom-stream", "forged:1")]
        assert arrays_of(inferring(channel)(add_of(2), metadata=metadata))[0] == 2


def test_a_message_that_is_too_large_is_refused_early_and_its_channel_lives_on():
    with served(max_body_bytes="4MiB", memory_budget="8MiB") as (server, channel):
        infer = inferring(channel)
        with refused("RESOURCE_EXHAUSTED", "body_too_large", "limit of 4,194,304 bytes"):
            infer(add_of(6 * MIB))
        with refused("RESOURCE_EXHAUSTED", "body_too_large", "once decompressed"):
            infer(add_of(64 * MIB), compression=grpc.Compression.Gzip)
        with refused("RESOURCE_EXHAUSTED", "body_too_large", "bytes of memory"):
            infer(add_of(3 * MIB))
        assert (arrays_of(infer(add_of(MIB)))[0] == 2).all()
        with connect(server, PREFACE + opening(1) + frame(DATA, 0, 1, prefixed(b"", 1 << 30))):
            wait_until(lambda: rejections(server, "body_too_large") == 4, "the refusal")


def test_memory_follows_what_has_arrived():
    with served(memory_budget="8MiB", body_timeout_seconds=PATIENCE) as (server, channel):
        budget = server.service.budget
        with connect(server) as connection:
            for stream in range(1, 41, 2):
                start = prefixed(bytes(1000), 2 * MIB)
                connection.sendall(opening(stream) + frame(DATA, 0, stream, start))
            wait_until(lambda: budget.used == 20 * 3 * 1000, "the pieces to be charged")
            assert arrays_of(inferring(channel)(add_of(MIB)))


def test_many_large_calls_stay_within_the_budget():
    budget, request = 256 * MIB, add_of(24 * MIB).SerializeToString()

    def call(_):
        with channel_to(server) as channel:
            try:
                return "OK" if (arrays_of(inferring(channel)(request))[0] == 2).all() else "wrong"
            except grpc.RpcError as error:
                return error.code().name

    flags = f"--memory-budget={budget}", "--log-level=error"
    with serving_process(*flags, grpc=True) as server, peak_above_idle(server) as peak:
        assert call(0) == "OK"
        with ThreadPoolExecutor(16) as callers:
            assert set(callers.map(call, range(32))) <= {"OK", "UNAVAILABLE"}
        assert peak() <= budget


def test_a_request_may_come_a_byte_at_a_time():
    message = prefixed(add_of(4).SerializeToString())
    pieces = frame(DATA, 0, 1, message[:2]), frame(DATA, 0, 1, message[2:]), frame(DATA, 1, 1)
    with served() as (server, _), connect(server, b"") as connection:
        for byte in PREFACE + opening(1) + b"".join(pieces):
            connection.sendall(bytes([byte]))
            server.http.get("/healthz")  # so that the server reads each by itself
        reply = b""
        while b"\x32\x02\x02\x02" not in reply:  # its raw contents
            reply += (piece := connection.recv(4096))
            assert piece


@pytest.mark.parametrize("huffman", [False, True])
@pytest.mark.parametrize("path", [INFER.encode(), b"/infere\xf9ce"])
def test_a_path_that_is_no_text_ends_only_its_connection(path, huffman):
    fields = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "localhost"}
    fields |= {"content-type": "application/grpc", "te": "trailers"}
    block, padded, priority, continuation = hpack.Encoder().encode(fields, huffman), 8, 32, 9
    call = frame(HEADERS, padded | priority, 1, b"\3" + bytes(5) + block[:9] + bytes(3))
    call += frame(continuation, END_HEADERS, 1, block[9:])
    call += frame(DATA, END_STREAM, 1, prefixed(add_of(4).SerializeToString()))
    with served() as (server, channel):
        inferring(channel)(add_of(4))
        with connect(server, PREFACE + call) as connection, contextlib.suppress(ConnectionError):
            reply = b""
            while b"\x32\x02\x02\x02" not in reply and (piece := connection.recv(4096)):
                reply += piece
        assert (b"\x32\x02\x02\x02" in reply) == path.isascii()
        assert arrays_of(inferring(channel)(add_of(4)))[0].tolist() == [2, 2]


def test_stalled_callers_are_let_go():
    large = request_of("pad", {"x": np.ones(1, np.uint8)}, {"widths": 4 * MIB})
    with served(body_timeout_seconds=0.3, header_timeout_seconds=0.3) as (server, _):
        with connect(server, PREFACE[:5]) as silent:
            wait_for_close(silent)
        with connect(server, PREFACE + opening(1) + frame(DATA, 0, 1, prefixed(b"a", 9))):
            wait_until(lambda: rejections(server, "body_timeout") == 1, "the refusal")
        asking = opening(1) + frame(DATA, END_STREAM, 1, prefixed(large.SerializeToString()))
        with connect(server, PREFACE + asking) as deaf:  # it never widens its window
            wait_for_close(deaf)
            assert metric(server.http, "transom_compute_seconds_count", kernel="pad") == 1


@pytest.mark.parametrize("ending", ["cancel", "deadline"])
def test_a_job_stops_when_its_call_does(ending):
    [device] = map(Rigged, reference.open_devices())
    scheduler = Scheduler(DevicePool({"reference": lambda: [device]}))
    scheduler.pool.warm_up()
    device.launched.clear()
    device.before_launch = gate = Gate()
    with served(scheduler) as (server, channel):
        request = add_of(64, backend="reference", windows=32)
        call = inferring(channel).future(request, timeout=0.5 if ending == "deadline" else None)
        if ending == "cancel":
            assert gate.arrivals.acquire(timeout=PATIENCE)
            call.cancel()
        wait_until(lambda: call.done() and not server.service.in_flight, "the call to end")
        gate.opened.set()
    assert len(device.launched) <= 1


def test_at_the_limit_idle_connections_give_way_and_busy_ones_do_not():
    with served(max_connections=2) as (server, channel), contextlib.ExitStack() as stack:
        busy = stack.enter_context(connect(server, PREFACE + opening(1)))
        wait_until(lambda: len(server.service.in_flight) == 1, "the call")
        idle = stack.enter_context(connect(server))
        assert idle.recv(1)
        assert arrays_of(inferring(channel)(add_of(2)))
        wait_for_close(idle)
        busy.sendall(frame(DATA, END_STREAM, 1, prefixed(add_of(2).SerializeToString())))
        wait_until(lambda: metric(server.http, "transom_compute_seconds_count") == 2, "its job")


def test_replies_to_cancelled_calls_are_not_kept():
    row = np.zeros((1, 800), np.uint8)
    request = request_of("add", {"a": row, "b": row.T})
    with serving_process(grpc=True) as server, channel_to(server) as channel:
        infer = inferring(channel)

        def resident_after(calls):
            for index in range(calls):
                call = infer.future(request)
                time.sleep(index % 8 / 1000)
                call.cancel()
            infer(request)
            return server.memory("VmRSS")

        before = resident_after(200)
        assert resident_after(600) - before < 32 << 20  # of replies that make 366 MiB
