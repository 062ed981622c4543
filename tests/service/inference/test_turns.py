"""A flood delays another caller by a few of its requests, however many there are."""

import asyncio
import contextlib
import threading

import pytest

from support.monitoring import ADD_BODY, head, host_scheduler, read_reply
from support.server import PATIENCE, serving, wait_until
from transom_service.http import gate
from transom_service.inference.turns import STARTS_A_TURN, Turns

FLOOD = 40 * STARTS_A_TURN


@contextlib.contextmanager
def loop_held(loop):
    """Whatever is sent meanwhile reaches the server in one turn."""
    held, released = threading.Event(), threading.Event()
    loop.call_soon_threadsafe(lambda: (held.set(), released.wait(PATIENCE)))
    assert held.wait(PATIENCE)
    try:
        yield
    finally:
        released.set()


@pytest.mark.parametrize(("kernel", "status"), [("add", 200), ("nothing", 404)])
def test_a_request_behind_a_flood_is_answered_among_its_first(monkeypatch, kernel, status):
    answered, loops = [], set()

    def keep(service, record, is_monitoring):
        answered.append(record.key)
        loops.add(asyncio.get_running_loop())

    def send(connection, key, kernel):
        fields = f"Authorization: Bearer {key}\r\n"
        connection.sendall(head(path=f"/v1/kernels/{kernel}/run", extra=fields) + ADD_BODY)

    monkeypatch.setattr(gate, "keep", keep)
    with (
        serving(host_scheduler(), named_keys="greedy=greedy,modest=modest") as server,
        contextlib.ExitStack() as stack,
    ):
        *flood, modest = (stack.enter_context(server.connect()) for _ in range(FLOOD + 1))
        for connection in (*flood, modest):
            send(connection, "modest", "add")
            assert read_reply(connection)[0] == 200
        wait_until(lambda: len(answered) == FLOOD + 1)
        answered.clear()
        with loop_held(loops.pop()):
            for connection in flood:
                send(connection, "greedy", kernel)
            send(modest, "modest", "add")
        assert read_reply(modest)[0] == 200
        assert [read_reply(connection)[0] for connection in flood] == [status] * FLOOD
    assert answered.index("modest") <= 2 * STARTS_A_TURN


def test_a_callers_requests_begin_in_order_and_a_cancelled_one_holds_up_none():
    async def flood():
        turns, begun = Turns(), []

        async def request(number):
            if turn := turns.join("greedy"):
                await turn
            begun.append(number)

        tasks = [asyncio.create_task(request(number)) for number in range(FLOOD)]
        await asyncio.sleep(0)
        assert len(begun) == STARTS_A_TURN
        tasks.pop().cancel()
        tasks.pop(STARTS_A_TURN).cancel()
        await asyncio.wait_for(asyncio.gather(*tasks), PATIENCE)
        return begun

    assert asyncio.run(flood()) == [n for n in range(FLOOD - 1) if n != STARTS_A_TURN]
