"""A device like Adreno, which flushes subnormals and has no fma, f64 or exact division."""

import numpy as np
import pytest

from support.jobs import assert_right, job_for
from support.samples import samples
from transom import Spec, Tensor
from transom.backends.opencl import open_devices, programs
from transom.errors import UnsupportedBackendError
from transom.ops.registry import KERNELS
from transom.runtime.scheduler import DevicePool, Scheduler


@pytest.fixture(scope="module")
def weak():
    """The compiler really flushes, and a call of `fma` or `sqrt` would give wrong results."""
    device = open_devices("portable")[0]
    lacking = dict.fromkeys(("subnormals", "fma", "f64", "exact_division"), False)
    device.executor.traits = device.executor.traits._replace(**lacking)
    options, text_of = programs._options, programs.text_of
    unfused = "#undef fma\n#define fma(a, b, c) ((a) * (b) + (c))\n"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(programs, "_options", lambda *a: [*options(*a), "-cl-denorms-are-zero"])
        patch.setattr(programs, "text_of", lambda kernel: unfused + text_of(kernel))
        scheduler = Scheduler(DevicePool({"opencl": lambda: [device]}))
        yield scheduler
        scheduler.close()


def check(scheduler, kernel, *inputs, **arguments):
    job = job_for(kernel, *inputs, **arguments, backend="opencl")
    assert_right(job, scheduler.run(job))


@pytest.mark.parametrize("kernel", KERNELS)
def test_what_it_does_not_refuse_is_exact(weak, kernel):
    ran = 0
    for _, request in samples(kernel, 6, budget=500):
        outputs = {
            n: Spec(o.dtype, None, o.scale, o.zero_point)
            for n, o in request.outputs.items()
            if o.dtype
        }
        try:
            check(weak, kernel, **request.inputs, **request.params, **outputs)
            ran += 1
        except UnsupportedBackendError:
            assert any(each.dtype.is_float for each in [*flat(request), *outputs.values()]), request
    assert ran or all(any(t.is_float for t in row.inputs) for row in KERNELS[kernel].types)


def flat(request):
    return [
        x for each in request.inputs.values() for x in (each if isinstance(each, list) else [each])
    ]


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
