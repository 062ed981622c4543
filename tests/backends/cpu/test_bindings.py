"""The extension checks operands itself, so that a fault in Python cannot become one in memory."""

import contextlib

import numpy as np
import pytest

from support.cpu import ISAS
from support.guard import guarded
from support.samples import samples
from transom import Tensor
from transom.backends.cpu import CpuDevice
from transom.backends.program import compile_call
from transom.core.request import Request
from transom.ops.registry import KERNELS
from transom.runtime.scheduler import prepare_job

DEVICE = CpuDevice(ISAS[-1], 1)


def misfits(array):
    """Arrays that are smaller than this one in each possible way, and end at a guard page."""
    for axis in range(array.ndim):
        yield guarded(array[(slice(None),) * axis + (slice(array.shape[axis] // 2),)])
    if array.ndim and array.size:
        yield guarded(array[0, ...])
    yield guarded(np.zeros(array.shape, np.uint8))


@pytest.mark.parametrize("kernel", KERNELS)
def test_an_operand_that_is_too_small_is_never_overrun(kernel):
    refusals = 0
    for _, request in samples(kernel, 8, budget=2000, every_type=True):
        job = prepare_job(KERNELS[kernel], request)
        run, inputs = compile_call(DEVICE, job.plan.call).run, len(job.arrays)
        operands = [*job.arrays, *(np.empty(s.shape, s.dtype.dtype) for s in job.plan.call.outputs)]
        for position, operand in enumerate(operands):
            for misfit in misfits(operand):
                changed = [*operands[:position], misfit, *operands[position + 1 :]]
                refusals += 1
                with contextlib.suppress(ValueError, IndexError):
                    run(changed[:inputs], changed[inputs:], job.memos)
                    refusals -= 1  # it broadcasts, or asks for a part of the result
    assert refusals


@pytest.mark.parametrize(
    ("kernel", "shapes", "misfit", "complaint"),
    [
        ("fft", {"x": (64, 16, 1)}, (64, 16, 0), "wrong shape"),
        ("gather", {"x": (3, 3), "indices": (2, 2, 2)}, (2, 2), "no axis of coordinates"),
    ],
)
def test_a_last_axis_that_is_missing_is_refused(kernel, shapes, misfit, complaint):
    arrays = {k: np.zeros(shape, "f4" if k == "x" else "i4") for k, shape in shapes.items()}
    params = {"form": "nd"} if kernel == "gather" else {}
    job = prepare_job(KERNELS[kernel], Request({k: Tensor(v) for k, v in arrays.items()}, params))
    *others, last = job.arrays
    inputs, out = [*others, guarded(np.zeros(misfit, last.dtype))], job.plan.call.output
    with pytest.raises(ValueError, match=complaint):
        compile_call(DEVICE, job.plan.call).run(inputs, [np.empty(out.shape, "f4")], job.memos)


def test_misfits_are_named():
    x = np.ones(40, np.uint8)
    call = prepare_job(KERNELS["add"], Request({"a": Tensor(x), "b": Tensor(x)})).plan.call
    run, out = DEVICE.prepare(call).run, np.empty_like(x)
    for inputs, outputs, complaint in (
        ([x], [out], "operand count"),
        ([x, x[:39]], [out], "does not broadcast"),
        ([x, x.astype(np.int16)], [out], "wrong type"),
        ([x, x], [np.broadcast_to(out, 40)], "read-only"),
        ([x, x], [out.reshape((1,) * 13 + (40,))], "too many axes"),
    ):
        with pytest.raises(ValueError, match=complaint):
            run(inputs, outputs, [])
