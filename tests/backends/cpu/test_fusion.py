"""A product that does the steps after it gives the bits of the separate steps."""

import numpy as np
import pytest

import transom
from support.cpu import ISAS, eager_device
from transom import Spec
from transom.backends import deadlines, reference
from transom.backends.program import compile_call
from transom.core.request import Request
from transom.runtime.agreement import difference
from transom.runtime.scheduler import prepare_job

PRODUCTS = {
    "gemm": ("gemm", (35, 35), {}),
    "batched gemm": ("gemm", (6, 35, 35), {}),
    "conv2d": ("conv2d", (35, 3, 3, 35), {"padding": 1}),
    "grouped conv2d": ("conv2d", (35, 1, 3, 7), {"padding": [0, 1], "groups": 5}),
    "depthwise_conv2d": ("depthwise_conv2d", (5, 5, 35), {"padding": 2}),
    "thin depthwise_conv2d": ("depthwise_conv2d", (3, 3, 3), {"padding": 1}),
}
STEPS = {
    "add": lambda ops, y, other: ops.add(other, y),
    "add_a_row": lambda ops, y, other: ops.add(y, np.ones(y.spec.shape[-1], np.float32)),
    "double": lambda ops, y, other: ops.add(y, y),
    "relu": lambda ops, y, other: ops.activation(y, function="relu"),
    "clamp": lambda ops, y, other: ops.activation(y, function="clamp", min=-3, max=-0.0),
    "silu": lambda ops, y, other: ops.activation(y, function="silu"),
    "steep_silu": lambda ops, y, other: ops.activation(y, function="silu", alpha=2),
    "sigmoid": lambda ops, y, other: ops.activation(y, function="sigmoid"),
}
FUSED = ["add", "relu", "clamp", "silu", "sigmoid", "add relu", "add clamp silu"]
LAST_APART = ["add_a_row", "double", "steep_silu", "relu add", "add add", "silu relu", "relu clamp"]


def awkward(*shape):
    random = np.random.default_rng(shape)
    values = random.standard_normal(shape, np.float32) * random.choice([1, 30], shape[-2])[:, None]
    values.flat[random.choice(values.size, 4)] = np.inf, -np.inf, np.nan, -0.0
    return values.astype(np.float32)


def kernels_that_ran(
    isa, product, steps, *, infinite_weight=False, also_returned=False, biased=True
):
    """Having checked the result."""
    kernel, shape, params = PRODUCTS[product]
    random, channels = np.random.default_rng(0), 3 if "thin" in product else 35
    x, weights = awkward(2, 6, 9, channels), random.standard_normal(shape, np.float32)
    weights.flat[0] = np.inf if infinite_weight else 1
    ops = transom.GraphBuilder()
    given = ops.input("x", Spec("f32", x.shape))
    other = ops.multiply(given, 0.5)
    bias = random.standard_normal(channels, np.float32) if biased else None
    y = sums = ops.apply(kernel, given, weights, bias, **params)
    for step in steps.split():
        y = STEPS[step](ops, y, other)
    graph = ops.finish({"y": ops.multiply(y, 1.0)} | ({"sums": sums} if also_returned else {}))
    job = prepare_job(graph.kernel, Request({"x": transom.Tensor(x)}))
    launch = compile_call(eager_device(isa, 3), job.plan.call)
    outputs = [np.empty(spec.shape, np.float32) for spec in job.plan.call.outputs]
    launch.run(job.arrays, outputs, job.memos)
    for got, want in zip(outputs, reference.evaluate(job.plan.call, job.arrays), strict=True):
        assert difference(got, want) is None
    return {name.split("_f32")[0] for name in launch.implementation.split("+")} - {"multiply"}


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("product", PRODUCTS)
def test_steps_are_fused(isa, product):
    for steps in FUSED:
        assert kernels_that_ran(isa, product, steps) == {PRODUCTS[product][0]}, steps


@pytest.mark.parametrize("steps", LAST_APART)
def test_a_step_that_the_product_cannot_do_stays_apart(steps):
    assert len(kernels_that_ran(ISAS[-1], "conv2d", steps)) == 2


@pytest.mark.parametrize("product", ["gemm", "batched gemm"])
def test_a_product_without_a_bias_takes_a_row_for_one(product):
    assert kernels_that_ran(ISAS[-1], product, "add_a_row add relu", biased=False) == {"gemm"}
    assert kernels_that_ran(ISAS[-1], product, "add_a_row") == {"gemm", "add"}


def test_sums_that_are_read_elsewhere_are_kept():
    assert kernels_that_ran(ISAS[-1], "gemm", "relu", also_returned=True) == {"gemm", "activation"}


@pytest.mark.parametrize("product", PRODUCTS)
def test_fused_steps_survive_windows_and_infinite_weights(product, monkeypatch):
    monkeypatch.setattr(deadlines, "_LARGEST_WINDOW_ELEMENTS", 100)
    assert len(kernels_that_ran(ISAS[-1], product, "add silu", infinite_weight=True)) == 1


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("factors", [(), (35,)])
@pytest.mark.parametrize(
    ("kernel", "shape", "params"),
    [
        ("gemmlowp", (35, 35), {}),
        ("conv2d", (35, 3, 3, 35), {}),
        ("conv2d", (35, 1, 3, 7), {"groups": 5}),
        ("conv2d", (35, 3, 3, 1), {"groups": 35}),
    ],
)
def test_integer_sums_take_a_later_factor_and_term(
    isa, factors, kernel, shape, params, monkeypatch
):
    monkeypatch.setattr(deadlines, "_LARGEST_WINDOW_ELEMENTS", 20)
    random, ops = np.random.default_rng(0), transom.GraphBuilder()
    x, weights = (
        transom.Tensor(random.integers(0, 256, each, np.uint8), "qasymm8", 1.0)
        for each in ((1, 4, 5, 35), shape)
    )
    sums = ops.apply(kernel, ops.input("x", x.spec), weights, out="f32", **params)
    factor = ops.unary(random.random(factors, np.float32), function="sqrt")  # a step in between
    y = ops.add(awkward(1, 35), ops.multiply(sums, factor))
    job = prepare_job(ops.finish({"y": y}).kernel, Request({"x": x}))
    launch = compile_call(eager_device(isa, 3), job.plan.call)
    got = np.empty(y.spec.shape, np.float32)
    launch.run(job.arrays, [got], job.memos)
    assert difference(got, *reference.evaluate(job.plan.call, job.arrays)) is None
    assert "multiply" not in launch.implementation
    assert "add" not in launch.implementation
