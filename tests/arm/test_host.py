"""The code that runs is Arm code, of the instruction set that run.py expects of this CPU."""

import io
import json
import os
import platform

import numpy as np

import transom
from support.server import serving_process

ISA = os.environ["TRANSOM_TEST_ISA"]


def test_the_expected_isa_is_chosen():
    assert platform.machine() == "aarch64"
    [cpu] = [device for device in transom.devices()["devices"] if device["backend"] == "cpu"]
    assert cpu["isa"] == ISA


def test_lanes_are_neon():
    x = np.full(100, 200, np.uint8)
    total = transom.add(x, x, backend="cpu")
    assert total.info.implementation.endswith("_neon")
    assert total.tolist() == [255] * 100


def test_a_product_over_http_is_exact_and_uses_the_isa():
    generator = np.random.default_rng(0)
    a = generator.integers(0, 256, (37, 70), np.uint8)
    b = generator.integers(-128, 128, (70, 29), np.int8)
    np.savez(body := io.BytesIO(), a=a, b=b)
    with serving_process() as server:
        reply = server.http.post("/v1/kernels/gemmlowp/run?backend=cpu", content=body.getvalue())
    assert reply.status_code == 200, reply.text
    assert np.array_equal(np.load(io.BytesIO(reply.content)), a.astype(int) @ b.astype(int))
    implementation = json.loads(reply.headers["Transom-Info"])["implementation"]
    assert implementation.replace("-", "_").endswith(ISA.replace("-", "_"))
