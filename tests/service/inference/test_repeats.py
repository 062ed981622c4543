"""Requests that resemble earlier ones skip the checks, and must still get their own answers."""

import json
import random

import numpy as np
import pytest

from support.wire import ADD, assert_same, fields, npy, output, packed
from transom.ops.registry import KERNELS
from transom.runtime.planner import forget_plans
from transom_service.inference import prepare

RANDOM = np.random.default_rng(0)


def frame(shape=(16, 32), dtype=np.uint8):
    return RANDOM.integers(0, 100, shape).astype(dtype)


@pytest.fixture
def decoded(monkeypatch):
    """Grows by one for each request that is decoded in full. The cache starts empty."""
    for kernel in KERNELS.values():
        forget_plans(kernel)
    calls, read_request = [], prepare.read_request
    monkeypatch.setattr(prepare, "read_request", lambda *a: calls.append(1) or read_request(*a))
    return calls


def test_new_data_in_a_known_frame_is_not_decoded_again(server, decoded):
    for _ in range(3):
        a, b, padded = frame(), frame(), frame((16, 40))
        assert_same(output(server.http.post(ADD, content=packed(b=b, a=a))), a + b)
        pitched = fields(padded, shape=[16, 32], strides=[40, 1], data=padded.tobytes()[:-8])
        body = packed(a=pitched, b={"dtype": "u8", "data": [7]})
        assert_same(output(server.http.post(ADD, content=body)), padded[:, :32] + 7)
        reply = server.http.post("/v1/kernels/transpose/run?axes=1,0", content=npy(a.T))
        assert_same(output(reply), a)
    assert len(decoded) == 3


def test_converted_data_is_never_taken_from_an_earlier_request(server):
    for _ in range(3):
        a = frame(40, np.uint64)
        reply = server.http.post("/v1/kernels/reduce/run?op=sum&axis=0", content=npy(a))
        assert output(reply).item() == a.sum()
        assert json.loads(reply.headers["transom-info"])["notes"] == ["x: uint64 converted to s64"]


def test_any_changed_byte_gives_what_a_fresh_server_would(server, decoded):
    def answer(body):
        reply = server.http.post(ADD, content=body, headers={"accept": "application/x-npy"})
        return reply.content, reply.headers.get("transom-output")

    quantized = {"dtype": "qasymm8", "scale": 0.5, "zero_point": 3}
    a, b = fields(frame((2, 130)), **quantized), fields(frame(1), **quantized)
    original, draw = packed({"outputs": {"out": {"scale": 2}}}, a=a, b=b), random.Random(0)
    in_data = range(start := original.index(a["data"]), start + len(a["data"]))
    for position in [p for p in range(len(original)) if p not in in_data[2:-2]]:
        changed = bytearray(original)
        changed[position] ^= 1 << draw.randrange(3)
        forget_plans(KERNELS["add"])
        fresh = answer(bytes(changed))
        answer(original)
        before = len(decoded)
        assert answer(bytes(changed)) == fresh, position
        if position in in_data:
            assert len(decoded) == before


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2)])
def test_scalars_and_empty_files_repeat(server, shape, decoded):
    for value in range(3):
        a = np.full(shape, value, np.int16)
        reply = server.http.post("/v1/kernels/cast/run?out=s32", content=npy(a))
        assert_same(output(reply), a.astype(np.int32))
    assert len(decoded) == 1


def test_heavy_plans_are_not_kept_twice(server, decoded):
    paths = [f"/v1/kernels/resize/run?size=1,{(1 << 18) - less}" for less in (0, 1, 0)]
    for path in paths:
        assert server.http.post(path, content=npy(frame((1, 1)))).status_code == 200
    assert len(decoded) == 3
