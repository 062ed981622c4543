"""A device like Adreno, which flushes subnormals and has no fma, f64 or exact division."""

import numpy as np
import pytest

from bench import networks
from support.samples import samples
from support.weak_devices import assert_exact_or_refused, check, without
from transom import Spec, Tensor
from transom.core.request import Request
from transom.graph import import_onnx
from transom.ops.registry import KERNELS
from transom.runtime.scheduler import prepare_job


@pytest.fixture(scope="module")
def weak():
    with without("subnormals", "fma", "f64", "exact_division") as scheduler:
        yield scheduler


@pytest.mark.parametrize("kernel", KERNELS)
def test_what_it_does_not_refuse_is_exact(weak, kernel):
    for _, request in samples(kernel, 6, budget=500):
        assert_exact_or_refused(weak, kernel, request)


def test_plain_f16_arithmetic_runs(weak):
    x = np.arange(0, 2**16, 257, np.uint16).view(np.float16)
    for kernel in ("add", "multiply", "divide"):
        check(weak, kernel, x[:, None], x)
    check(weak, "reduce", x[:100], op="mean")


def test_an_int8_network_runs(weak):
    images = networks.images(8, 32)
    model = networks.quantized(networks.float_model("ResNet-18", 32, "dynamo", 0.25), images)
    graph, feeds = import_onnx(model), {networks.INPUT: Tensor(images[:1])}
    [got] = weak.run(prepare_job(graph.kernel, Request(feeds, options={"backend": "opencl"})))
    assert got.info.backend == "opencl"
    assert np.array_equal(got, graph.run(feeds, backend="cpu")[networks.OUTPUT])


@pytest.mark.parametrize("rounding", ["acl", "onnx"])
@pytest.mark.parametrize("kernel", ["add", "subtract"])
def test_quantized_sums_of_every_pair_are_exact(weak, kernel, rounding):
    random, stored = np.random.default_rng(0), np.arange(256, dtype=np.uint8)
    for scales in [(0.1, 0.1, 0.2), (0.3, 0.1, 0.2), *2 ** random.uniform(-8, 0, (20, 3))]:
        a, b = (
            Tensor(stored[:, None], "qasymm8", scales[0], 7),
            Tensor(stored, "qasymm8", scales[1], 130),
        )
        check(weak, kernel, a, b, rounding=rounding, out=Spec("qasymm8", None, scales[2], 100))


@pytest.mark.parametrize("rounding", ["acl", "onnx"])
def test_the_ends_of_an_int8_model_run(weak, rounding):
    x = np.random.default_rng(0).integers(0, 2**32, 50_000, np.uint32).view(np.float32)
    x[:600] = (np.arange(600) - 300) * np.float32(0.15)
    check(weak, "quantize", x, rounding=rounding, out=Spec("qasymm8", None, 0.3, 101))
    check(weak, "dequantize", Tensor(np.arange(256, dtype=np.uint8), "qasymm8", 1e-9, 3))


def test_a_quantized_product_passes_through_the_subnormals(weak):
    x = np.random.default_rng(0).integers(1, 256, (500, 84), np.uint8)
    x[:, ::2] = x[:, ::2] % 3 + 1  # these are multiplied together first, to about 2^-132
    for factors in (x, x[:, ::2]):
        check(weak, "reduce", Tensor(factors, "qasymm8", 1 / 16, 0), op="prod", axis=1)


def test_subnormals_are_ordered_by_their_bits(weak):
    x = np.float32([0, -0.0, 1e-45, -1e-45, 3e-45, -1e-40, 1, np.nan])
    check(weak, "minimum", x[:, None], x)
    check(weak, "activation", x, function="relu")
    for op in ("lt", "eq", "ge"):
        check(weak, "compare", x[:, None], x, op=op)
