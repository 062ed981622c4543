"""A u8 add over HTTP: the server against its floor and Triton, and the client against httpx."""

from __future__ import annotations

import contextlib
import functools
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import httpx
import numpy as np

from bench import machine
from bench.harness import OURS, Case, Match, Measured, Timed, WrongResultError
from bench.http import sharing, triton
from bench.http.load import CONNECTIONS, Post, started, wrk
from transom import Tensor
from transom.core.dtypes import HostArray
from transom.core.mapped import slices
from transom.core.spec import Shape
from transom.formats import msgpack
from transom_client import Client
from transom_client.wire import SLICE_BYTES

_PATH = "/v1/kernels/add/run"
_HEADERS = {"Content-Type": "application/msgpack"}
_SHARE_OF_FLOOR = {(32, 32): 0.5, (1080, 1920): 0.75, (4096, 4096): 0.6}
_LARGE_BYTES = 1 << 20


def cases() -> Iterator[Case]:
    for shape, share in _SHARE_OF_FLOOR.items():
        size = "x".join(map(str, shape))
        yield Case(f"wrk add u8 {size}", functools.partial(_servers, shape), share, "floor", 5)
    for shape in list(_SHARE_OF_FLOOR)[1:]:
        size = "x".join(map(str, shape))
        yield Case(f"client add u8 {size}", functools.partial(_clients, shape), 0.9, rounds=40)
    yield from sharing.cases()


def _frames(shape: Shape) -> tuple[HostArray, HostArray, HostArray]:
    """Two frames, and their saturating sum."""
    a, b = np.random.default_rng(0).integers(0, 256, (2, *shape), np.uint8)
    return a, b, np.minimum(a.astype(np.int16) + b, 255).astype(np.uint8)


def _transom() -> contextlib.AbstractContextManager[str]:
    command = [sys.executable, "-m", "transom_service", "serve", "--store=:temporary:"]
    return started(lambda port: [*command, f"--port={port}"], "/readyz")


def _add_request(url: str, a: HostArray, b: HostArray) -> Post:
    return Post(url + _PATH, msgpack.encode({"inputs": {"a": Tensor(a), "b": Tensor(b)}}), _HEADERS)


@contextlib.contextmanager
def _servers(shape: Shape) -> Iterator[Match]:
    a, b, expected = _frames(shape)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        posts = {OURS: _add_request(stack.enter_context(_transom()), a, b)}
        (folder / "reply").write_bytes(posts[OURS].send().content)
        floor = [sys.executable, "-m", "bench.http.floor"]
        url = stack.enter_context(started(lambda port: [*floor, port, folder / "reply"], "/docs"))
        posts["floor"] = posts[OURS]._replace(url=url + _PATH)
        note = f"{CONNECTIONS} connections"
        if python := triton.interpreter():
            url = stack.enter_context(triton.serving(python, folder, machine.threads()))
            posts["Triton"] = triton.add_request(url, a, b)
            note += "; the target against Triton is 2.3" if a.nbytes > _LARGE_BYTES else ""
        else:
            note += "; set TRITON_PYTHON to add Triton (see bench/http/triton.py)"
        for name, post in posts.items():
            if not post.send().content.endswith(expected.tobytes()):
                raise WrongResultError(f"{name} did not answer with the sum")
        seconds = 2 if a.nbytes < 4 * _LARGE_BYTES else 4
        loads = {name: Measured(wrk(post, seconds, folder / name)) for name, post in posts.items()}
        yield Match(loads.pop(OURS), loads, nbytes=3 * a.nbytes, note=note)


@contextlib.contextmanager
def _clients(shape: Shape) -> Iterator[Match]:
    """Both call a real server. httpx streams a body that is ready, and discards the reply."""
    a, b, expected = _frames(shape)
    with (
        _transom() as url,
        Client(url, trust_env=False) as client,
        httpx.Client(trust_env=False) as http,
    ):
        post = _add_request(url, a, b)
        headers = {**post.headers, "Content-Length": str(len(post.body))}
        pieces = [bytes(piece) for piece in slices([post.body], SLICE_BYTES)]

        def bare() -> None:
            with http.stream("POST", post.url, content=pieces, headers=headers) as reply:
                for _ in reply.raise_for_status().iter_raw():
                    pass

        ours = Timed(lambda: client.run("add", a, b))
        yield Match(ours, {"bare httpx": Timed(bare, read=None)}, expected, 3 * a.nbytes)
