"""Limits, the memory budget, deadlines and disconnects, on a device that tests can hold up."""

import contextlib
import gzip
import http.client
import json
import select
import socket
import struct
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
import pytest

from support.devices import Gate, Rigged
from support.server import serving, wait_until
from support.wire import ADD, assert_same, fields, npz, output, packed, problem
from transom.backends import reference
from transom.core.control_groups import memory_limit
from transom.runtime.scheduler import DevicePool, Scheduler
from transom_service.server.connection import Connection
from transom_service.settings import Settings

MIB = 1 << 20
SMALL = np.arange(6, dtype=np.uint8)
NPY = {"accept": "application/x-npy"}
HELD = f"{ADD}?backend=reference&windows=32"
"""Too many windows for the job to run on the event loop."""


def add_of(nbytes):
    a = np.ones(nbytes // 2, np.uint8)
    return packed(a=a, b=a)


def start_post(server, length, body=b"", path=ADD):
    connection = server.connect()
    head = f"POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {length}\r\n\r\n"
    connection.sendall(head.encode() + body)
    return connection


def read_problem(connection):
    with http.client.HTTPResponse(connection) as reply:
        reply.begin()
        return json.loads(reply.read())["code"], reply.headers


@pytest.fixture(scope="module")
def strict():
    limits = {"max_list_bytes": "64KiB", "max_output_bytes": MIB, "max_ops": 10**7}
    with serving(max_body_bytes="4MiB", memory_budget="16MiB", **limits) as server:
        yield server
        wait_until(lambda: server.service.budget.used == 0, "every lease to end")


@contextlib.contextmanager
def held(**settings):
    """A server whose one device runs nothing until the gate is opened."""
    [device] = map(Rigged, reference.open_devices())
    scheduler = Scheduler(DevicePool({"reference": lambda: [device]}))
    scheduler.pool.warm_up()  # a device runs a few jobs as it joins
    device.launched.clear()
    device.before_launch = gate = Gate()
    with serving(scheduler, **settings) as server:
        try:
            yield server, device, gate
        finally:
            gate.opened.set()
        wait_until(lambda: server.service.budget.used == 0, "every lease to end")


def test_a_declared_length_is_refused_before_the_body_is_sent(strict):
    with start_post(strict, 5 * MIB) as connection:
        assert read_problem(connection)[0] == "body_too_large"


def test_a_chunked_body_is_refused_as_it_passes_the_limit(strict):
    chunks = (bytes(MIB) for _ in range(6))
    problem(strict.http.post(ADD, content=chunks), "body_too_large", "4,194,304")


def test_bombs_are_refused_without_being_inflated_into_memory(strict):
    zeros = np.zeros(8 * MIB, np.uint8)
    bombs = [
        {"content": gzip.compress(zeros), "headers": {"content-encoding": "gzip"}},
        {"content": npz(zeros, save=np.savez_compressed)},
    ]
    tracemalloc.start()
    try:
        for bomb in bombs:
            problem(strict.http.post(ADD, **bomb), "body_too_large", "decompressed")
        assert tracemalloc.get_traced_memory()[1] < 2 * MIB
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("encode", [msgspec.msgpack.encode, msgspec.json.encode])
@pytest.mark.parametrize(
    "data",
    [[1] * 100_000, [[1] * 400] * 400, [{}] * 100_000, dict.fromkeys(map(str, range(50_000)))],
    ids=["flat", "nested", "maps", "keys"],
)
def test_lists_have_a_lower_limit_than_bytes(strict, encode, data):
    listed = encode({"inputs": {"a": {"data": data}, "b": 1}})
    problem(strict.http.post(ADD, content=listed), "body_too_large", "lists", "bin")
    a = fields(np.ones(200_000, np.uint8))
    as_bytes = encode({"inputs": {"a": a, "b": a}})
    assert output(strict.http.post(ADD, content=as_bytes, headers=NPY)).sum() == 400_000


def test_outputs_and_work_have_limits(strict):
    problem(strict.http.post(ADD, content=add_of(3 * MIB)), "output_too_large", "1,048,576")
    square = np.ones((300, 300), np.float32)
    reply = strict.http.post("/v1/kernels/gemm/run", content=npz(square, square))
    problem(reply, "work_too_large", "10,000,000")


def test_what_could_never_fit_the_budget_is_not_told_to_retry():
    column, row = np.zeros((2048, 1), np.uint8), np.zeros(2048, np.uint8)
    with serving(memory_budget="2MiB") as server:
        problem(server.http.post(ADD, content=add_of(3 * MIB)), "body_too_large", "memory_budget")
        refusal = problem(server.http.post(ADD, content=npz(column, row)), "output_too_large")
        verdict = server.http.post("/v1/kernels/add/validate", content=npz(column, row))
        assert verdict.json()["error"] == refusal


def test_a_full_budget_sheds_before_the_body_and_recovers(strict):
    budget = strict.service.budget
    with start_post(strict, 4 * MIB, bytes(MIB)), start_post(strict, 3 * MIB, bytes(MIB)):
        wait_until(lambda: budget.used > 14 * MIB)
        with start_post(strict, 2 * MIB) as third:
            code, headers = read_problem(third)
        assert (code, headers["retry-after"]) == ("overloaded", "1")
        assert_same(output(strict.http.post(ADD, content=npz(SMALL, SMALL))), 2 * SMALL)
    wait_until(lambda: budget.used == 0)
    assert strict.http.post(ADD, content=add_of(2 * MIB)).status_code == 200


def test_a_body_that_stalls_or_trickles_times_out():
    with serving(body_timeout_seconds=0.3) as server:
        with start_post(server, MIB, b"\x81") as stalled:
            assert read_problem(stalled)[0] == "body_timeout"
        with start_post(server, MIB) as trickling:
            while not select.select([trickling], [], [], 0.02)[0]:
                trickling.sendall(b"x")
            assert read_problem(trickling)[0] == "body_timeout"
        wait_until(lambda: server.service.budget.used == 0)


@pytest.mark.parametrize("protocol", [Connection, "httptools", "h11"])
def test_large_bodies_sent_back_to_back_each_get_their_answer(protocol):
    frames = [np.full(size, size % 100, np.uint8) for size in (700_001, 3, 70_002, 900_004)]
    head = f"POST {ADD} HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n".encode()
    stream = b"".join(head % len(body) + body for body in (npz(a, a) for a in frames))
    with (
        serving(protocol=protocol) as server,
        server.connect() as connection,
        connection.makefile("rb") as replies,
        ThreadPoolExecutor(1) as sender,
    ):
        sender.submit(connection.sendall, stream)
        for frame in frames:
            assert replies.readline() == b"HTTP/1.1 200 OK\r\n"
            length = int(http.client.parse_headers(replies)["content-length"])
            assert replies.read(length).endswith((2 * frame).tobytes())


@pytest.mark.parametrize("reset", [False, True])
def test_a_body_that_is_cut_short_never_runs_on_stale_memory(reset):
    body = add_of(2 * MIB)
    with serving() as server:
        service, submitted = server.service, []
        service.scheduler.start = submitted.append
        with start_post(server, len(body), body[:-1]) as connection:
            wait_until(lambda: service.budget.used)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))
        wait_until(lambda: service.budget.used == 0)
        assert not submitted


def test_a_reader_that_stalls_gives_its_memory_back():
    body = packed(a=np.zeros((8192, 1), np.uint8), b=np.zeros(8192, np.uint8))
    with (
        serving(body_timeout_seconds=1) as server,
        start_post(server, len(body), body) as connection,
    ):
        assert connection.recv(12) == b"HTTP/1.1 200"
        wait_until(lambda: server.service.budget.used == 0)


def test_a_disconnect_cancels_the_job_which_keeps_its_memory_until_it_stops():
    body = add_of(MIB)
    with held() as (server, device, gate):
        service, submitted = server.service, []
        start = service.scheduler.start
        service.scheduler.start = lambda job: submitted.append(job) or start(job)
        with start_post(server, len(body), body, HELD):
            gate.wait_for_launch()
        wait_until(submitted[0].stop_reason)
        assert service.budget.used >= 1.5 * MIB
        gate.opened.set()
        wait_until(lambda: service.budget.used == 0)
        assert len(device.launched) < 32


@pytest.mark.parametrize(
    ("settings", "timeout_ms"),
    [({}, 50), ({"deadline_seconds": 0.05}, 10**9)],
    ids=["own", "server's"],
)
def test_a_deadline_is_answered_even_while_the_device_is_stuck(settings, timeout_ms):
    with held(**settings) as (server, _, _):
        reply = server.http.post(f"{HELD}&timeout_ms={timeout_ms}", content=add_of(64))
        problem(reply, "deadline_exceeded", "timeout_ms")


def test_a_full_queue_sheds_while_health_routes_answer():
    with held(max_waiting=2) as (server, device, gate), ThreadPoolExecutor(8) as callers:
        scheduler, replies, started = server.service.scheduler, [], []
        device.before_launch = lambda call: (started.append(call), gate(call))
        while scheduler.waiting < 2:
            body = add_of((2 + len(replies)) * MIB)
            replies.append(
                callers.submit(server.http.post, f"{ADD}?backend=reference", content=body)
            )
            wait_until(lambda: len(started) + scheduler.waiting >= len(replies))
        with start_post(server, 100) as connection:
            assert read_problem(connection)[0] == "overloaded"
        assert [server.http.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]
        gate.opened.set()
        assert [reply.result().status_code for reply in replies] == [200] * len(replies)


def test_readiness_waits_for_the_warm_up():
    [device] = map(Rigged, reference.open_devices())
    gate = Gate()
    device.warm_up = lambda: gate(None)
    with serving(Scheduler(DevicePool({"reference": lambda: [device]})), warm_up=True) as server:
        gate.wait_for_launch()
        assert [server.http.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 503]
        gate.opened.set()
        wait_until(lambda: server.http.get("/readyz").status_code == 200)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": 5 * MIB}),
        ("0::/pod/box", {"pod/box/memory.max": "max", "pod/memory.max": 5 * MIB}),
        ("4:memory:/docker/x\n1:cpu:/", {"memory/memory.limit_in_bytes": 5 * MIB}),
    ],
)
def test_the_memory_limit_comes_from_control_groups(tmp_path, membership, files):
    named = {f"sys/fs/cgroup/{name}": value for name, value in files.items()}
    for name, value in {"proc/self/cgroup": membership, **named}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
    assert memory_limit(tmp_path) == 5 * MIB


def test_workers_share_half_the_memory_limit():
    assert Settings(workers=2).worker_budget_bytes == memory_limit() // 4


def test_the_reference_backend_is_charged_for_its_wide_intermediates(strict):
    body = add_of(MIB // 4)
    assert strict.http.post(ADD, content=body).status_code == 200
    reply = strict.http.post(f"{ADD}?backend=reference", content=body)
    refusal = problem(reply, "output_too_large", "reference backend")
    verdict = strict.http.post("/v1/kernels/add/validate?backend=reference", content=body)
    assert verdict.json() == {"valid": False, "error": refusal}
