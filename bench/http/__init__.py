"""A u8 add over HTTP: the server against its floor and Triton, and the client against httpx.

Models and a flood follow, from their own modules.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import random
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import httpx
import numpy as np

from bench import machine
from bench.harness import OURS, Case, Match, Measured, Timed, WrongResultError
from bench.http import models, sharing, triton
from bench.http.load import CONNECTIONS, Post, peer_server, shared_server, wrk
from transom import Tensor
from transom.core.dtypes import HostArray
from transom.core.mapped import slices
from transom.core.spec import Shape
from transom.formats import msgpack
from transom_client import Client
from transom_client.wire import SLICE_BYTES

_PATH = "/v1/kernels/add/run"
_HEADERS = {"Content-Type": "application/msgpack"}
_SHARE_OF_FLOOR = {(32, 32): 0.7, (1080, 1920): 0.75, (4096, 4096): 0.6}
_LARGE_BYTES = 1 << 20
_CHANGING_SHAPES = list(itertools.product(range(1, 73), range(1, 61)))
"""4,320, about 32x32 on average. The largest cache on a request's path has 4,096 entries."""


def cases() -> Iterator[Case]:
    for shape, share in _SHARE_OF_FLOOR.items():
        size = "x".join(map(str, shape))
        yield Case(f"wrk add u8 {size}", functools.partial(_servers, shape), share, "floor", 3)
    changing = functools.partial(_servers, (32, 32), _CHANGING_SHAPES)
    yield Case("wrk add u8, a new shape on every request", changing, 0.5, "floor", 3)
    for shape in list(_SHARE_OF_FLOOR)[1:]:
        size = "x".join(map(str, shape))
        yield Case(f"client add u8 {size}", functools.partial(_clients, shape), 0.9, rounds=40)
    yield from models.cases()
    yield from sharing.cases()


def _frames(shape: Shape) -> tuple[HostArray, HostArray, HostArray]:
    """Two frames, and their saturating sum."""
    a, b = np.random.default_rng(0).integers(0, 256, (2, *shape), np.uint8)
    return a, b, np.minimum(a.astype(np.int16) + b, 255).astype(np.uint8)


def _add_request(url: str, a: HostArray, b: HostArray) -> Post:
    return Post(url + _PATH, msgpack.encode({"inputs": {"a": Tensor(a), "b": Tensor(b)}}), _HEADERS)


@contextlib.contextmanager
def _servers(shape: Shape, in_turn: Sequence[Shape] = ()) -> Iterator[Match]:
    """With shapes `in_turn`, those make the load; the floor still answers with one of `shape`."""
    a, b, expected = _frames(shape)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        posts = {OURS: _add_request(shared_server(), a, b)}
        (folder / "reply").write_bytes(posts[OURS].send().content)
        url = stack.enter_context(peer_server("bench.http.floor", folder / "reply"))
        posts["floor"] = posts[OURS]._replace(url=url + _PATH)
        note = f"{CONNECTIONS} connections"
        if in_turn:
            note += f"; {len(in_turn):,} shapes in turn, more than any cache holds"
        elif python := triton.interpreter():
            url = stack.enter_context(triton.serving(python, folder, machine.threads()))
            posts["Triton"] = triton.add_request(url, a, b)
            note += "; the target against Triton is 2.3" if a.nbytes > _LARGE_BYTES else ""
        else:
            note += "; set TRITON_PYTHON to add Triton (see bench/http/triton.py)"
        for name, post in posts.items():
            if not post.send().content.endswith(expected.tobytes()):
                raise WrongResultError(f"{name} did not answer with the sum")
        seconds = 2 if a.nbytes < 4 * _LARGE_BYTES else 4
        bodies = [_add_request(url, *_frames(each)[:2]).body for each in in_turn]
        random.Random(0).shuffle(bodies)
        loads = {
            name: Measured(wrk(post, seconds, folder / name, bodies))
            for name, post in posts.items()
        }
        yield Match(loads.pop(OURS), loads, nbytes=3 * a.nbytes, note=note)


@contextlib.contextmanager
def _clients(shape: Shape) -> Iterator[Match]:
    """Both call a real server. httpx streams a body that is ready, and discards the reply."""
    a, b, expected = _frames(shape)
    url = shared_server()
    with Client(url, trust_env=False) as client, httpx.Client(trust_env=False) as http:
        post = _add_request(url, a, b)
        headers = {**post.headers, "Content-Length": str(len(post.body))}
        pieces = [bytes(piece) for piece in slices([post.body], SLICE_BYTES)]

        def bare() -> None:
            with http.stream("POST", post.url, content=pieces, headers=headers) as reply:
                for _ in reply.raise_for_status().iter_raw():
                    pass

        ours = Timed(lambda: client.run("add", a, b))
        yield Match(ours, {"bare httpx": Timed(bare, read=None)}, expected, 3 * a.nbytes)
