"""No bytes, however damaged, get anything but a result or a clear refusal."""

import contextlib
import gc
import gzip
import os
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from support.fuzzing import SECONDS, SMALL_LIMITS, application, assert_survives, seeds
from support.grpc_calls import (
    DATA,
    END_STREAM,
    INFER,
    SERVICE,
    arrays_of,
    channel_to,
    connect,
    frame,
    inferring,
    opening,
    prefixed,
    request_of,
)
from support.monitoring import host_scheduler, metric
from support.samples import EFFORT, SEED
from support.server import serving, wait_until
from transom.formats import json, msgpack, npy
from transom.formats.allowance import Allowance

SPLICES = (
    b"\xff" * 4,
    b"\0" * 4,
    b"-1",
    b"1e999",
    b"9" * 20,
    b"null",
    b"[",
    b"\xc3",
    b"\xdd\xff",
    b"%ff",
)


def damage(draw, data, donors):
    data = bytearray(data)
    for _ in range(draw.choice((1, 1, 2, 4))):
        at, donor = draw.randrange(1, len(data) + 1), draw.choice(donors)
        borrowed = donor[draw.randrange(len(donor)) :][: draw.randrange(24)]
        piece = draw.choice((draw.randbytes(1), draw.randbytes(1), draw.choice(SPLICES), borrowed))
        data[at : at + draw.choice((len(piece), len(piece), 0, 1, 9999))] = piece
    return bytes(data)


def test_damaged_requests():
    draw, valid = random.Random(SEED), list(seeds())
    with application() as send:
        for data in valid:
            status, body = send(data)
            assert status in (200, 204), (data, body)
            assert b'"valid":false' not in body, (data, body)
        damaged = (damage(draw, data, valid) for data in valid * round(40 * EFFORT))
        assert {assert_survives(send, data) for data in damaged} >= {200, 400, 422}


def test_damaged_grpc_connections(caplog):
    """Whatever a connection says, it ends without a failure and gives its memory back."""
    draw, x = random.Random(SEED), np.arange(600, dtype=np.uint8)
    request = request_of("add", {"a": x, "b": x})
    message = prefixed(request.SerializeToString())
    calls = [
        opening(1) + frame(DATA, 0, 1, message[:9]) + opening(3, f"{SERVICE}/ServerReady"),
        frame(DATA, END_STREAM, 3, prefixed(b"")) + frame(DATA, END_STREAM, 1, message[9:]),
        opening(5, **{"grpc-timeout": "9S", "grpc-encoding": "gzip"}),
        frame(DATA, END_STREAM, 5, b"\1" + prefixed(gzip.compress(message[5:], mtime=0))[1:]),
    ]
    deadline, turns = time.monotonic() + SECONDS, 0
    with serving(host_scheduler(), grpc_port=0, **SMALL_LIMITS) as server:
        while (turns := turns + 1) < 200 * EFFORT or time.monotonic() < deadline:
            with connect(server) as connection, contextlib.suppress(ConnectionError, TimeoutError):
                connection.sendall(damage(draw, b"".join(calls), calls))
                connection.settimeout(draw.choice((0.001, 0.02)))
                for _ in range(3):
                    connection.recv(1 << 16)
        with channel_to(server) as channel:
            assert np.array_equal(arrays_of(inferring(channel)(request))[0], x + np.minimum(x, ~x))
        service = server.service
        wait_until(lambda: not (service.in_flight or service.budget.used), "the calls to end")
        assert metric(server.http, "transom_requests_total", route=INFER) > 1
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []


if SECONDS:  # its course depends on timing, so it has no short form

    def test_under_atheris(tmp_path):
        pytest.importorskip("atheris", reason="atheris has no wheel for this platform")
        for index, data in enumerate(seeds()):
            (tmp_path / f"seed-{index}").write_bytes(data)
        here = Path(__file__).parent
        limits = (
            f"-max_total_time={SECONDS:.0f}",
            "-timeout=20",
            "-rss_limit_mb=2048",
            "-max_len=65536",
        )
        paths = os.pathsep.join(filter(None, [str(here.parent), os.environ.get("PYTHONPATH")]))
        subprocess.run(
            [
                sys.executable,
                here / "under_atheris.py",
                tmp_path,
                *limits,
                f"-artifact_prefix={tmp_path}/",
            ],
            env={**os.environ, "PYTHONPATH": paths},
            check=True,
        )
        found = [path for path in tmp_path.iterdir() if not path.name.startswith("seed-")]
        assert found, "no input reached new code, so coverage guided nothing"


@pytest.mark.parametrize("codec", [json, msgpack])
def test_decoding_many_lists_does_not_keep_waking_the_collector(codec):
    def collections():
        return sum(generation["collections"] for generation in gc.get_stats())

    body = memoryview(codec.encode([[]] * 200_000))
    before = collections()
    assert len(codec.decode(body, Allowance())) == 200_000
    assert collections() - before <= 2 * (len(body) // (64 << 10) + 2)  # two after each step
    assert gc.isenabled()


def test_npy_headers_are_read_on_many_threads_at_once():
    class Litter:
        """Its finalizer lets the collector switch threads in the middle of a parser's C code."""

        def __init__(self):
            self.cycle = self

        def __del__(self):
            time.sleep(0)

    def read(size, depth=0):
        if depth < size % 7:
            return read(size, depth + 1)
        file = memoryview(b"".join(npy.encode(np.empty((size, 0), np.uint8))))
        Litter()
        return npy.decode(file, Allowance()).shape

    thresholds = gc.get_threshold()
    gc.set_threshold(5, 1000, 1000)
    try:
        with ThreadPoolExecutor(4) as threads:
            assert list(threads.map(read, range(1000))) == [(size, 0) for size in range(1000)]
    finally:
        gc.set_threshold(*thresholds)
