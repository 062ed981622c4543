"""However odd its shapes, a job passes checkpoints often enough to free its device in time."""

import numpy as np
import pytest

import transom
from support.backends import TARGETS, kernel_targets
from support.extremes import extreme_requests, longest_stretch
from support.samples import EFFORT
from transom.core.request import OutputRequest, Request
from transom.ops.registry import KERNELS

MOST_UNITS = 8
"""Some 200 to 400 ms. A job without checkpoints takes hundreds."""


def assert_stops(target, kernel, request, **options):
    """A first run may also compile an OpenCL program, or fault in a gigabyte."""
    units = 2 if target == "cpu" else 8
    tries = (longest_stretch(target, kernel, request, units, **options) for _ in range(3))
    assert any(stretch < MOST_UNITS for stretch in tries), request


def repeated(dtype, *shape):
    values = np.broadcast_to(np.ones((), dtype), shape)
    return transom.Tensor(values, *(("qasymm8", 0.5) if dtype == "u1" else ()))


NAMED = {
    "one pixel under a huge filter": (
        "conv2d",
        {"x": repeated("f4", 1, 1, 1, 1), "weights": repeated("f4", 1, 11000, 11000, 1)},
        {"padding": 5550},
    ),
    "one quantized pixel under a huge filter": (
        "conv2d",
        {"x": repeated("u1", 1, 1, 1, 1), "weights": repeated("u1", 1, 16384, 16384, 1)},
        {"padding": 8250},
    ),
    "one pixel in a huge window": (
        "pool2d",
        {"x": repeated("u1", 1, 1)},
        {"op": "average", "size": 16384, "stride": 1, "padding": 16383},
    ),
    "a huge batch of tiny products": (
        "gemm",
        {"a": repeated("f4", 1 << 27, 1, 1), "b": repeated("f4", 1 << 27, 1, 1)},
        {},
    ),
    "a product of one long row": (
        "gemm",
        {"a": repeated("f4", 1, 1), "b": repeated("f4", 1, 10**8)},
        {},
    ),
}


@pytest.mark.parametrize("options", [{}, {"windows": 1}], ids=["", "whole"])
@pytest.mark.parametrize("target", [target for target in TARGETS if target in ("cpu", "opencl")])
@pytest.mark.parametrize("name", NAMED)
def test_thin_shapes_that_estimates_miss(name, target, options):
    kernel, inputs, params = NAMED[name]
    quantized = next(iter(inputs.values())).dtype.is_quantized
    outputs = {"out": OutputRequest(transom.DType.QASYMM8, 0.5)} if quantized else {}
    assert_stops(target, kernel, Request(inputs, params, outputs), **options)


@pytest.mark.parametrize(
    ("kernel", "target"),
    [
        each
        for each in kernel_targets(KERNELS)
        # OpenCL compiles a program for nearly each of them, so it joins only in a long hunt.
        if each.values[1] == "cpu" or (each.values[1] == "opencl" and EFFORT > 1)
    ],
)
def test_every_kernel_at_extreme_shapes(kernel, target):
    requests = list(extreme_requests(kernel, max(round(4 * EFFORT), 1)))
    assert requests
    for request in requests:
        assert_stops(target, kernel, request)
