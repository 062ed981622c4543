"""No caller takes all of the memory or of the threads, and a lone one has nearly all."""

import contextlib
import gzip
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.monitoring import head, host_scheduler
from support.server import serving, wait_until
from support.stored import ADD as SMALL
from support.stored import adder, post_graph, refusal_of, run_stored_graph, values_of
from support.wire import ADD, packed
from transom.core.memory import HostPool
from transom.core.stopping import CHECKPOINT, checkpoint
from transom.errors import OverloadedError
from transom.formats.allowance import Allowance
from transom.runtime import planner
from transom_service.inference import admission
from transom_service.inference.admission import Budget, Lease
from transom_service.store import library
from transom_service.store.graphs import GraphFile, read_model

MIB = 1 << 20
SLOW_SIZE = 1000


def add_of(nbytes):
    a = np.ones(nbytes // 2, np.uint8)
    return packed(a=a, b=a)


@pytest.fixture(scope="module")
def small():
    with serving(host_scheduler(), memory_budget="64MiB", body_timeout_seconds=600) as server:
        yield server
        wait_until(lambda: server.service.budget.used == 0, "every lease to end")


@pytest.mark.parametrize("path", [ADD, "/v1/tensors", "/v1/graphs", "/v2/models/add/infer"])
@pytest.mark.parametrize("sent", [0, 1000])
def test_a_declared_length_holds_no_memory(small, path, sent):
    service = small.service
    with contextlib.ExitStack() as stack:
        for _ in range(20):
            stack.enter_context(small.connect()).sendall(head(20 * MIB, path) + bytes(sent))
        wait_until(lambda: len(service.in_flight) == 20 and service.budget.used >= 20 * sent)
        assert service.budget.used <= 20 * sent * 20
        assert small.http.post(ADD, content=add_of(20 * MIB)).status_code == 200
    wait_until(lambda: not service.in_flight)


def test_unread_replies_leave_room_for_small_requests_of_the_same_caller(small):
    body = packed(a=np.zeros((3968, 1), np.uint8), b=np.zeros(4096, np.uint8))
    with contextlib.ExitStack() as stack:
        statuses = []
        for _ in range(6):
            (connection := stack.enter_context(small.connect())).sendall(head(len(body)) + body)
            statuses.append(int(connection.recv(12)[-3:]))
        assert statuses == [200] * 3 + [503] * 3
        assert small.http.post(ADD, json=SMALL).status_code == 200
    wait_until(lambda: not small.service.in_flight)


def test_uploads_that_cannot_all_fit_neither_wait_nor_all_fail(small):
    body, step = add_of(12 * MIB), MIB // 2
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(small.connect()) for _ in range(12)]
        for connection in connections:
            connection.sendall(head(len(body), extra="Accept: application/x-npy\r\n"))
        wait_until(lambda: len(small.service.in_flight) == len(connections))
        for start in range(0, len(body), step):
            for connection in connections:
                connection.sendall(body[start : start + step])
        statuses = [int(connection.recv(12)[-3:]) for connection in connections]
    assert set(statuses) == {200, 503}
    wait_until(lambda: not small.service.in_flight)


def fill(budget, caller, nbytes):
    """As many leases of this size as the caller gets."""
    leases = []
    with contextlib.suppress(OverloadedError):
        while True:
            (lease := Lease(budget, caller, 0, 0)).reserve(nbytes)
            leases.append(lease)
    return leases


def test_a_lone_caller_gets_nearly_all_and_a_second_one_its_half(monkeypatch):
    monkeypatch.setattr(admission, "_WANT_SECONDS", 10**6)
    budget = Budget(1000 * MIB, HostPool(0))
    greedy = fill(budget, "greedy", MIB)
    assert 950 < len(greedy) < 1000
    modest = fill(budget, "modest", MIB)
    assert 20 < len(modest) < 40
    assert not fill(budget, "third", 300 * MIB)
    for lease in (*greedy, *modest):
        lease.release()
    assert len(fill(budget, "greedy", MIB)) < 700 - len(modest), "it is back before the others"
    assert len(fill(budget, "third", 300 * MIB)) == 1


def test_what_a_caller_wanted_is_forgotten(monkeypatch):
    monkeypatch.setattr(admission, "_WANT_SECONDS", 0)
    budget = Budget(1000 * MIB, HostPool(0))
    fill(budget, "gone", 900 * MIB)[0].release()
    assert len(fill(budget, "greedy", MIB)) > 950


def test_two_callers_that_each_need_over_half_take_turns():
    budget = Budget(1000 * MIB, HostPool(0))
    for first, second in ("ab", "ba", "ab"):
        [lease] = fill(budget, first, 600 * MIB)
        assert not fill(budget, second, 600 * MIB)
        lease.release()


class Endless:
    """Work that keeps a core busy between checkpoints, until it is stopped or let go."""

    def __init__(self):
        self.let_go, self.running = threading.Event(), set()

    def __call__(self):
        self.running.add(threading.get_ident())
        try:
            while not self.let_go.wait(0.001):
                checkpoint()
                until = time.thread_time() + 0.002
                while time.thread_time() < until:
                    pass
        finally:
            self.running.remove(threading.get_ident())


@pytest.fixture
def endless(monkeypatch):
    """Planning for an input of `SLOW_SIZE` or more never ends."""
    work, make_plan = Endless(), planner._make_plan

    def plan_slowly(kernel, specs, *rest):
        if kernel.name == "graph" and specs[0].size >= SLOW_SIZE:
            work()
        return make_plan(kernel, specs, *rest)

    monkeypatch.setattr(planner, "_make_plan", plan_slowly)
    yield work
    work.let_go.set()


@pytest.fixture(scope="module")
def graph(small):
    return post_graph(small.http, adder({"dtype": "u8", "data": 1}))


@pytest.mark.parametrize("action", ["run", "validate"])
@pytest.mark.parametrize("in_query", [True, False])
def test_the_deadline_stops_planning(small, graph, endless, action, in_query):
    x, path = np.zeros(SLOW_SIZE, np.uint8), f"/v1/graphs/{graph}/{action}"
    body = packed(None if in_query else {"options": {"timeout_ms": 50}}, x=x)
    reply = small.http.post(path + "?timeout_ms=50" * in_query, content=body)
    assert refusal_of(reply) == (504, "deadline_exceeded")
    wait_until(lambda: not endless.running and not small.service.budget.used)


@pytest.mark.parametrize("compressed", [False, True])
def test_the_deadline_stops_decoding(small, monkeypatch, compressed):
    work = Endless()
    module = "compression" if compressed else "json_steps"
    monkeypatch.setattr(f"transom.formats.{module}.checkpoint", work)
    body = b'{"inputs": {"b": 1, "a": [%s0]}}' % (b"0," * 300_000)
    reply = small.http.post(
        f"{ADD}?timeout_ms=50",
        content=gzip.compress(body) if compressed else body,
        headers={"content-encoding": "gzip" if compressed else "identity"},
    )
    assert refusal_of(reply) == (504, "deadline_exceeded")
    wait_until(lambda: not work.running and not small.service.budget.used)


def test_long_planning_holds_up_neither_prepared_graphs_nor_short_planning(small, graph, endless):
    def run(size):
        return values_of(run_stored_graph(small.http, graph, [1] * size))

    def run_as_json():
        x = {"dtype": "u8", "data": [1, 2]}
        return small.http.post(f"/v1/graphs/{graph}/run", json={"inputs": {"x": x}}).status_code

    assert run_as_json() == 200
    with ThreadPoolExecutor(7) as callers:
        slow = [callers.submit(run, SLOW_SIZE + 1 + extra) for extra in range(7)]
        wait_until(lambda: len(small.service.in_flight) == 7 and endless.running)
        assert run(5) == [2] * 5
        with pytest.MonkeyPatch.context() as patch:
            patch.delattr(small.service, "threads")
            assert run_as_json() == 200
        wait_until(lambda: len(endless.running) == 2, "the rest to make way")
        endless.let_go.set()
        assert [len(each.result()) - SLOW_SIZE for each in slow] == list(range(1, 8))


def test_validating_graphs_takes_two_threads_of_a_key_and_only_while_it_waits(monkeypatch):
    work = Endless()
    monkeypatch.setattr(library, "read_model", lambda *_: work())
    keys = {"named_keys": "a=first,b=second", "deadline_seconds": 600}
    with serving(host_scheduler(), **keys) as server, contextlib.ExitStack() as stack:
        stack.callback(work.let_go.set)

        def validate(key):
            connection = stack.enter_context(server.connect())
            extra = f"Authorization: Bearer {key}\r\n"
            connection.sendall(head(2, "/v1/graphs/validate", extra) + b"{}")
            return connection

        lane = server.service.threads._long
        connections = [validate("first") for _ in range(5)]
        wait_until(lambda: len(lane.waiting.get("a", ())) == 3)
        connections.append(validate("second"))
        wait_until(lambda: lane.running == {"a": 2, "b": 1} and len(work.running) == 3)
        for connection in connections:
            connection.close()
        wait_until(lambda: not (work.running or lane.waiting or server.service.budget.used))


def test_wrapping_a_stored_graph_can_stop_at_every_node():
    def read(description, stored):
        source = GraphFile.of(memoryview(json.dumps(description).encode()))
        return read_model(source, lambda *_: stored, Allowance(), 1000)

    def node(source, result):
        return {"kernel": "add", "inputs": {"a": source, "b": "v0"}, "outputs": {"out": result}}

    inputs, steps = {"v0": {"dtype": "f32", "shape": [None]}}, []
    chain = [node(f"v{index}", f"v{index + 1}") for index in range(50)]
    inner = read({"inputs": inputs, "nodes": chain, "outputs": ["v50"]}, {})
    wrapper = {"graph": inner.id, "inputs": {"v0": "v0"}, "outputs": {"v50": "y"}}
    token = CHECKPOINT.set(lambda: steps.append(None))
    try:
        read({"inputs": inputs, "nodes": [wrapper], "outputs": ["y"]}, {inner.id: inner})
    finally:
        CHECKPOINT.reset(token)
    assert len(steps) >= 2 * len(chain), "once as it is copied, and once for the id"


@pytest.mark.parametrize(
    ("path", "step", "body"),
    [
        (ADD, "transom.formats.json.slices", b'{"inputs": {"a": "%s"}}' % (b"A" * MIB)),
        (
            "/v2/models/add/infer",
            "transom.core.long_list.LongList.__del__",
            b'{"inputs": [{"name": "a", "datatype": "UINT8", "shape": [300001], "data": [%s0]}]}'
            % (b"0," * 300_000),
        ),
    ],
    ids=["scanning text", "freeing lists"],
)
def test_the_event_loop_never_goes_through_a_long_body(server, monkeypatch, path, step, body):
    threads = []
    monkeypatch.setattr(step, lambda *_: threads.append(threading.current_thread().name) or ())
    assert server.http.post(path, content=body).status_code == 422
    assert threads
    assert all(name.startswith("transom-codec") for name in threads)
