"""Quantized sums and requantization over every stored value, at scales that invite mistakes."""

import numpy as np
import pytest

from support.jobs import assert_right, job_for
from transom import DType, Spec, Tensor
from transom.runtime.scheduler import default_scheduler

SCALES = [
    (0.5, 0.25, 1.0),  # exact ties
    (0.1, 0.1, 0.2),  # ties that f32 rounding decides
    (0.05, 0.07, 0.1),
    (0.0123, 0.0456, 0.0789),
    (3.0, 1e-7, 2.0),  # b only breaks ties
    (1000.0, 1000.0, 0.01),  # nearly all saturate, but opposites cancel
    (30.1, 31.3, 1.0),  # the steepest for which 16-bit results are estimated
    (1e9, 1e9, 1.0),
    (3e38, 3e38, 3e38),  # products overflow, and the reciprocal is subnormal
    (1.2e-38, 1.3e-38, 1.5e-38),
    (1.2e-38, 1e-20, 1e20),
    (9.1e11, 8.3e11, 9.7e11),  # the largest for which 16-bit results are estimated
]


def every_value(dtype, scale, shift):
    low, high = dtype.bounds
    values = np.arange(low, high + 1).astype(dtype.dtype)
    return Tensor(values, dtype, scale, ((low + high) // 2 + shift) * dtype.is_asymmetric)


def check(kernel, *inputs, **arguments):
    job = job_for(kernel, *inputs, **arguments, backend="gles")
    assert_right(job, default_scheduler().run(job))


@pytest.mark.parametrize("dtype", [DType.QASYMM8, DType.QASYMM8_SIGNED, DType.QSYMM16], ids=str)
def test_sums(dtype):
    for a_scale, b_scale, scale in SCALES:
        a, b = every_value(dtype, a_scale, -30), every_value(dtype, b_scale, 41)
        values = a.numpy()[:, None] if dtype.itemsize == 1 else np.roll(a.numpy()[::-1], 2)
        a = Tensor(values, dtype, a.scale, a.zero_point)
        check("add", a, b, out=Spec(dtype, scale=scale, zero_point=7 * dtype.is_asymmetric))


@pytest.mark.parametrize("dtype", [DType.QASYMM8, DType.QSYMM8, DType.QASYMM16], ids=str)
def test_requantization(dtype):
    for *sources, scale in SCALES:
        tensors = [every_value(dtype, each, -30) for each in sources]
        out = Spec(dtype, scale=scale, zero_point=7 * dtype.is_asymmetric)
        check("concatenate", tensors, out=out)
