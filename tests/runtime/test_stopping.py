"""However odd its shapes, a job passes checkpoints often enough to free its device in time."""

import threading

import numpy as np
import pytest

import transom
from support.backends import TARGETS, kernel_targets, scheduler_for
from support.extremes import extreme_requests, longest_stretch
from support.jobs import job_for
from support.samples import EFFORT
from support.server import wait_until
from transom.core.request import OutputRequest, Request
from transom.ops.registry import KERNELS
from transom.runtime.scheduler import route

MOST_UNITS = 8
"""Some 200 to 400 ms. A job without checkpoints takes hundreds."""


def assert_stops(target, kernel, request, **options):
    """A first run may fault in a gigabyte, and each may get as far as a new OpenCL program."""
    units, runs = (2, 3) if target == "cpu" else (8, 5)
    tries = (longest_stretch(target, kernel, request, units, **options) for _ in range(runs))
    assert any(stretch < MOST_UNITS for stretch in tries), request


def repeated(dtype, *shape):
    values = np.broadcast_to(np.ones((), dtype), shape)
    return transom.Tensor(values, *(("qasymm8", 0.5) if dtype == "u1" else ()))


ALONG_A_LINE = {"softmax": {}, "normalize": {}, "cumsum": {}, "top_k": {"k": 9}}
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
    **{
        f"{kernel} of one line of 2^{bits}": (kernel, {"x": repeated("f4", 1 << bits)}, params)
        for kernel, params in ALONG_A_LINE.items()
        for bits in (23, 27)
    },
    **{
        f"the sum of one column of 2^{bits}": (
            "gemmlowp_matrix_b_reduction",
            {"b": repeated("i1", 1 << bits, 1)},
            {},
        )
        for bits in (25, 28)
    },
    "a transposed convolution of many phases": (
        "conv_transpose2d",
        {"x": repeated("f4", 32, 64, 64, 64), "weights": repeated("f4", 7, 64, 64, 64)},
        {"stride": 9},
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


def test_whoever_submits_a_long_job_does_not_wait_for_its_windows_to_be_cut(monkeypatch):
    """In a server that is the event loop."""
    threads, cut = [], route.split_to_fit
    monkeypatch.setattr(
        route, "split_to_fit", lambda *a: threads.append(threading.current_thread()) or cut(*a)
    )
    job = job_for("gemm", *[repeated("f4", 1 << 14, 1 << 16), repeated("f4", 1 << 16, 1 << 12)])
    scheduler = scheduler_for("cpu")
    future = scheduler.submit(job)
    wait_until(lambda: threads)
    job.cancel()
    assert isinstance(future.exception(), transom.errors.DeadlineExceededError)
    assert threading.current_thread() not in threads
