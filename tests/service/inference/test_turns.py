"""A flood delays another caller by a few of its requests, however many there are."""

import asyncio
import contextlib
import threading

import httpx
import pytest

from support.monitoring import ADD_BODY, head, host_scheduler, read_reply
from support.server import PATIENCE, serving, wait_until
from transom_service.http import gate
from transom_service.http.app import create_app
from transom_service.inference.turns import STARTS_A_TURN, Turns
from transom_service.settings import TEMPORARY_STORE, Settings

FLOOD = 40 * STARTS_A_TURN
KEYS = "greedy=greedy,modest=modest"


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
        serving(host_scheduler(), named_keys=KEYS) as server,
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


def test_past_the_limit_of_connections_only_the_caller_that_floods_is_refused():
    settings = Settings(named_keys=KEYS, store=TEMPORARY_STORE, warm_up=False)
    app = create_app(settings, host_scheduler())

    async def status_of(key, is_flooded):
        async def past_limit(scope, receive, send):
            flood = range(FLOOD * is_flooded)
            turns = [app.state.service.turns.join("greedy") for _ in flood]
            await app({**scope, "state": {gate.PAST_LIMIT: 1}}, receive, send)
            await asyncio.gather(*filter(None, turns))

        async with httpx.AsyncClient(transport=httpx.ASGITransport(past_limit)) as http:
            reply = await http.get(
                "http://localhost/v2", headers={"authorization": f"Bearer {key}"}
            )
        return reply.status_code

    async def statuses():
        asks = ("modest", True), ("greedy", True), ("modest", False)
        async with app.state.service.running():
            return [await status_of(*ask) for ask in asks]

    assert asyncio.run(statuses()) == [200, 503, 503]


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
