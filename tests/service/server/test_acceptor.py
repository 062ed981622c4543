"""Workers share the connections of one port evenly."""

import asyncio
import contextlib
import socket

from transom_service.run_directory import Seat
from transom_service.server import acceptor


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.001)


@contextlib.asynccontextmanager
async def workers(root, seats, running):
    """The shared counts, and a function that opens connections, with some of the seats taken."""
    transports = []

    class Held(asyncio.Protocol):
        def connection_made(self, transport):
            transports.append(transport)

        def connection_lost(self, exc):
            self.on_lost()

    with socket.create_server(("127.0.0.1", 0)) as listener, contextlib.ExitStack() as stack:
        counts = [Seat(root).connection_counts(seats) for _ in running]
        acceptors = [
            acceptor.Acceptor(stack.enter_context(listener.dup()), Held, mapped, index)
            for mapped, index in zip(counts, running, strict=True)
        ]
        tasks = [asyncio.create_task(each.run()) for each in acceptors]

        async def connect(count):
            total, address = len(transports) + count, listener.getsockname()
            for _ in range(count):
                stack.enter_context(socket.create_connection(address))
            await until(lambda: len(transports) == total)
            return transports[-count:]

        yield counts[0], connect
        for transport in transports:
            transport.close()
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


def test_a_new_connection_goes_to_the_worker_with_the_fewest(tmp_path, monkeypatch):
    async def scenario():
        async with workers(tmp_path, 3, running=[0, 1, 2]) as (counts, connect):
            first = await connect(9)
            assert counts.tolist() == [3, 3, 3]
            for transport in first[:4]:
                transport.close()
            await until(lambda: sum(counts) == 5)
            await connect(7)
            assert counts.tolist() == [4, 4, 4]

    monkeypatch.setattr(acceptor, "_PATIENCE_SECONDS", 10**9)
    asyncio.run(scenario())


def test_a_worker_that_takes_none_holds_nobody_up(tmp_path):
    async def scenario():
        async with workers(tmp_path, 2, running=[1]) as (counts, connect):
            await connect(20)
            assert counts.tolist() == [0, 20]

    asyncio.run(scenario())
