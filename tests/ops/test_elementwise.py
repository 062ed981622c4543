"""Element-wise corners that random samples seldom reach, on every backend."""

import operator

import numpy as np
import pytest

import transom
from support.backends import TARGETS, backend_of, run_on, scheduler_for
from transom import Tensor
from transom.backends.opencl import open_devices
from transom.backends.opencl.traits import Traits
from transom.backends.program import compile_call
from transom.core.request import OutputRequest, Request
from transom.core.storage import to_host
from transom.errors import OutOfRangeError
from transom.expr.language import fma, sqrt
from transom.ops.elementwise.base import Binary, alike
from transom.runtime.agreement import difference_from_reference

targets = pytest.mark.parametrize("target", [t for t in TARGETS if backend_of(t) != "gles"])


def run(target, kernel, *arrays, out=None, **params):
    names = "ab" if len(arrays) == 2 else "x"
    inputs = dict(zip(names, map(Tensor, arrays), strict=True))
    return run_on(target, kernel, Request(inputs, params, {"out": out or OutputRequest()}))[0]


@targets
@pytest.mark.parametrize("length", [1, 33, 70_001])
@pytest.mark.parametrize(
    ("kernel", "a", "b"),
    [
        ("add", np.int32(1), np.int64(2**63 - 1)),
        ("subtract", np.int64(-(2**63)), np.int32(1)),
        ("multiply", np.int32(-1), np.int64(-(2**63))),
        ("absolute_difference", np.int64(-1), np.int64(2**63 - 1)),
    ],
)
def test_a_result_past_s64_is_refused_with_its_operands(target, length, kernel, a, b):
    x, y = np.zeros(length, a.dtype), np.zeros(length, b.dtype)
    assert not run(target, kernel, x, y).numpy().any()
    x[-1], y[-1] = a, b
    with pytest.raises(OutOfRangeError, match=f"{kernel} of {a} and {b} does not fit s64"):
        run(target, kernel, x, y)


@targets
def test_f64_is_cast_to_f16_in_one_rounding(target):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float64)
    ties = (halves[:-1] + halves[1:]) / 2
    x = np.concatenate([ties, np.nextafter(ties, 0), -np.nextafter(ties, 1e9)])
    got = run(target, "cast", x, out=OutputRequest(transom.DType.F16))
    assert got.numpy().tobytes() == x.astype(np.float16).tobytes()


@targets
def test_onnx_rounding_divides(target):
    scale = np.float32(0.3)
    x = (np.arange(-128, 127, dtype=np.float32) + np.float32(0.5)) * scale
    out = OutputRequest(transom.DType.QASYMM8, float(scale), 129)
    expected = np.clip(np.rint(x / scale) + 129, 0, 255)
    assert np.array_equal(run(target, "quantize", x, out=out, rounding="onnx").numpy(), expected)
    assert not np.array_equal(run(target, "quantize", x, out=out).numpy(), expected)


def tame(x):
    """Any bits, as a float whose size is from 2^-31 to 2."""
    return (x.bits & -0x70000001 | 0x30000000).view(transom.DType.F32)


class Formula(Binary):
    name = "formula"
    types = alike(transom.DType.F32)

    def __init__(self, function):
        self.formula = lambda call, inputs: function(*inputs)

    formula = None


@pytest.mark.skipif("opencl" not in TARGETS, reason="opencl is not among TRANSOM_TEST_TARGETS")
@pytest.mark.parametrize(
    ("lacking", "function"),
    [
        ("exact_division", operator.truediv),
        ("exact_division", lambda a, b: sqrt(a)),
        ("fma", lambda a, b: fma(tame(a), tame(b), -(tame(a) * tame(b)) + tame(a) * 2**-30)),
        ("fma", lambda a, b: fma(tame(a), tame(b), tame(a.bits ^ b.bits))),
    ],
)
def test_what_a_device_lacks_is_done_in_plain_operations(lacking, function, monkeypatch):
    scheduler_for("opencl")
    device = open_devices()[0]
    device.executor.traits = device.executor.traits._replace(**{lacking: False})
    monkeypatch.setattr(Traits, "check", lambda *_: None)
    a, b = np.random.default_rng(0).integers(0, 2**32, (2, 400_000), np.uint32).view(np.float32)
    special = np.float32([0, -0.0, 1, -3, 1e-45, 4e-45, 2**-126, 2, 3e38, np.inf, -np.inf, np.nan])
    a[:144], b[:144] = np.repeat(special, 12), np.tile(special, 12)
    call = Formula(function).bind([Tensor(a).spec] * 2, {}, [OutputRequest()])
    out = device.allocate(a.shape, a.dtype)
    compile_call(device, call).run([device.upload(a), device.upload(b)], [out], [None, None])
    assert difference_from_reference(call, [a, b], [to_host(out)]) is None
