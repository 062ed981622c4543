"""The clients behave as the library does, and ride out a server's passing troubles."""

import asyncio
import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest

import transom
from support.samples import samples, scattered
from support.server import free_port, serving
from support.wire import assert_same
from transom import Spec, Tensor
from transom.errors import OverloadedError
from transom.ops.registry import KERNELS
from transom_client import AsyncClient, Client, UnreachableError, clients

A = np.arange(6, dtype=np.uint8).reshape(2, 3)


@pytest.fixture(scope="module")
def client(server):
    with Client(server.url) as connected:
        yield connected


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr(clients, "sleep", taken.append)
    return taken


class Flaky(httpx.HTTPTransport):
    """Gives these replies and failures first, and then reaches the server."""

    def __init__(self, *troubles):
        super().__init__(verify=False)
        self.troubles = list(troubles)

    def handle_request(self, request):
        if not self.troubles:
            return super().handle_request(request)
        request.read()
        if isinstance(trouble := self.troubles.pop(0), Exception):
            raise trouble
        return trouble


def overloaded():
    headers = {"content-type": "application/problem+json", "retry-after": "1"}
    return httpx.Response(503, json=OverloadedError("full").to_problem(), headers=headers)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("options", [{}, {"http1": True}], ids=["plain", "httpx"])
def test_forked_children_get_their_own_replies(server, options):
    def count_from(start):
        assert (client._http is parents) == (start == 0)  # crossed replies take luck to show
        for number in range(start, start + 20):
            assert client.run("add", np.int32([number]), np.int32([1])).tolist() == [number + 1]

    fork = multiprocessing.get_context("fork")
    children = [fork.Process(target=count_from, args=(start,)) for start in (100, 200)]
    with Client(server.url, retries=0, **options) as client:
        parents = client._http
        count_from(0)
        for child in children:
            child.start()
        for child in children:
            child.join()
        assert [child.exitcode for child in children] == [0, 0]
        count_from(0)


@pytest.mark.parametrize("kernel", KERNELS)
def test_results_and_verdicts_are_the_librarys(client, kernel):
    for draw, request in samples(kernel, 4):
        arguments = {**scattered(draw, request).inputs, **request.params, **request.outputs}
        got, want = client.run(kernel, **arguments), transom.run(kernel, **arguments)
        assert type(got) is type(want)
        pairs = [(got, want)] if isinstance(want, Tensor) else zip(got, want, strict=True)
        for remote, local in pairs:
            assert remote.spec == local.spec
            assert_same(remote.numpy(), local.numpy())
        assert client.validate(kernel, **arguments, backend="reference").outputs == {
            name: each.spec
            for name, each in zip(
                KERNELS[kernel].outputs, [want] if isinstance(want, Tensor) else want, strict=True
            )
        }


@pytest.mark.parametrize(
    ("kernel", "arguments"),
    [
        ("ad", {}),
        ("add", {"a": A}),
        ("add", {"a": A, "b": A.T}),
        ("add", {"a": A, "b": 0.5}),
        ("add", {"a": A, "b": A, "polcy": "wrap"}),
        ("add", {"a": A, "b": A, "policy": object}),
        ("add", {"a": A, "b": A, "windows": 2**70}),
        ("add", {"a": A, "b": A, "out": np.empty(2, np.uint8)}),
        ("add", {"a": [2**40], "b": [1], "out": "s32"}),
        ("concatenate", {"tensors": [], "axis": 0}),
    ],
)
def test_errors_are_the_librarys(client, kernel, arguments):
    with pytest.raises(transom.Error) as local:
        transom.run(kernel, **arguments)
    with pytest.raises(type(local.value)) as remote:
        client.run(kernel, **arguments)
    if local.value.code == "unknown_kernel":  # only a server has stored graphs to point to
        local.value.hint += " (for a stored graph: call graph(name).run(inputs))"
    assert remote.value.to_problem() == local.value.to_problem()
    assert client.validate(kernel, **arguments).error.to_problem() == local.value.to_problem()


@pytest.mark.parametrize("size", [3, 5_001, 100_001])
def test_outputs_are_aligned_and_writable(client, size):
    values, indices = client.run("top_k", np.arange(2.0 * size).reshape(size, 2), k=np.int64(1))
    assert_same(values.numpy()[:, 0], np.arange(1.0, 2 * size, 2))
    for tensor in (values, indices):
        assert tensor.numpy().flags.aligned
        assert tensor.numpy().flags.writeable


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_a_large_output_is_not_copied_out_of_the_reply(client, dtype):
    a = np.ones(200_001, dtype)
    out = client.run("add", a, a).numpy()
    assert_same(out, a + a)
    assert out.flags.writeable
    assert not out.flags.owndata


def test_an_out_array_is_filled(client):
    out = np.zeros((3, 2), np.int16).T
    assert np.shares_memory(client.run("add", A, A, out=out).numpy(), out)
    assert_same(out, 2 * A.astype(np.int16))


def test_questions_are_answered(client):
    assert client.validate("add", a=Spec("u8", (2, 3)), b=Spec("u8", (3,))).valid
    assert [kernel["name"] for kernel in client.kernels()["kernels"]] == list(KERNELS)
    assert client.describe("add")["outputs"] == ["out"]
    assert client.devices()["devices"][0]["id"] == "cpu:0"


def test_concurrent_callers_each_get_their_own_answer(server, client):
    def arguments(index):
        scale = 1 + index
        a = Tensor(np.full(50_000, index, np.uint8), "qasymm8", scale=scale)
        return {"a": a, "b": a if index % 8 else A, "out": Spec("qasymm8", scale=scale)}

    def attempt(index):
        try:
            return client.run("add", **arguments(index))
        except transom.Error as error:
            return error

    async def gather():
        async with AsyncClient(server.url) as waiting:
            calls = [waiting.run("add", **arguments(index)) for index in range(32)]
            return await asyncio.gather(*calls, return_exceptions=True)

    with ThreadPoolExecutor(32) as threads:
        by_threads = list(threads.map(attempt, range(32)))
    for results in (by_threads, asyncio.run(gather())):
        for index, result in enumerate(results):
            if index % 8:
                assert (result.scale, set(result.tolist())) == (1 + index, {2 * index})
            else:
                assert result.code == "unsupported_types"


def test_passing_troubles_are_retried_after_growing_pauses(server, pauses):
    dropped = httpx.RemoteProtocolError("closed")
    transport = Flaky(dropped, httpx.WriteError("reset"), httpx.Response(502), overloaded())
    with Client(server.url, transport=transport) as client:
        assert_same(client.run("add", A, A).numpy(), A + A)
    for pause, least in zip(pauses, (0.1, 0.2, 0.4, 1), strict=True):
        assert least <= pause <= 1.5 * least


def test_retries_end_with_the_last_error(server, pauses):
    transport = Flaky(overloaded(), overloaded())
    with Client(server.url, retries=1, transport=transport) as c, pytest.raises(OverloadedError):
        c.run("add", A, A)
    with Client(f"127.0.0.1:{free_port()}") as c, pytest.raises(UnreachableError, match="serve"):
        c.devices()
    assert len(pauses) == 1 + 4


@pytest.mark.parametrize("trouble", [httpx.ReadTimeout(""), httpx.Response(413, html="<h1>")])
def test_other_troubles_are_not_retried(server, trouble):
    with Client(server.url, transport=Flaky(trouble)) as client, pytest.raises(UnreachableError):
        client.run("add", A, A)


def test_the_key_and_a_path_prefix_are_sent():
    def answer(request):
        assert (request.url.path, request.headers["authorization"]) == ("/x/v1/devices", "Bearer k")
        return httpx.Response(200, content=b"\x80", headers={"content-type": "application/msgpack"})

    with Client("http://localhost/x/", "k", transport=httpx.MockTransport(answer)) as client:
        assert client.devices() == {}


def test_importing_starts_no_thread_and_opens_no_device():
    script = (
        "import sys, threading, transom_client; transom_client.Client();"
        "heavy = {'pyopencl', 'transom.backends.cpu', 'fastapi'};"
        "print(threading.active_count(), heavy & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1 set()\n"


@pytest.mark.parametrize("kind", [Client, AsyncClient])
@pytest.mark.parametrize(
    ("url", "key", "subject"),
    [
        *(
            (url, None, "URL")
            for url in ("", "localhost:x", "ftp://localhost", "localhost?k=secret")
        ),
        *(("localhost", key, "key") for key in ("secret\nsecret", b"secret")),
    ],
)
def test_a_wrong_url_or_key_is_refused_at_once_and_not_repeated(kind, url, key, subject):
    with pytest.raises(transom.errors.InvalidParamsError, match=subject) as refusal:
        kind(url, key)
    assert "secret" not in str(refusal.value)


def test_any_key_that_a_server_takes_can_be_sent():
    with (
        serving(api_keys="cl\u00e9") as server,
        Client(httpx.URL(server.url), "cl\u00e9\n") as client,
    ):
        assert client.run("add", A, A, timeout_ms=10**30).tolist() == (A + A).tolist()


def test_a_cancelled_call_leaves_the_async_client_usable(server):
    async def cancel_and_go_on():
        large = np.ones(8 << 20, np.uint8)
        async with AsyncClient(server.url) as client:
            for turns in (1, 10, 30, 100):
                call = asyncio.ensure_future(client.run("add", large, large))
                for _ in range(turns):
                    await asyncio.sleep(0)
                call.cancel()
                await asyncio.gather(call, return_exceptions=True)
                assert_same((await client.run("add", A, A)).numpy(), A + A)

    asyncio.run(cancel_and_go_on())


def test_a_refusal_is_read_although_the_body_could_not_be_sent():
    large = np.zeros(32 << 20, np.uint8)
    with (
        serving(max_body_bytes=1 << 20) as small,
        Client(small.url, retries=0) as client,
        pytest.raises(transom.errors.BodyTooLargeError),
    ):
        client.run("add", large, 1)


def test_bools_and_one_element_tensors_mean_what_they_do_in_process(client):
    assert client.run("bitwise", np.array([True, False]), op="not").tolist() == [0, 255]
    assert client.run("slice", np.arange(3), stop=transom.add(1, 1)).tolist() == [0, 1]
