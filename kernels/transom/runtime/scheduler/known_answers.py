"""The check that a device passes before it joins the pool, and again before it returns to it.

The answers are written out, and each case aims at a fault that real drivers have.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from transom.backends.device import Device, UnsupportedError
from transom.backends.program import compile_call
from transom.core.dtypes import DType
from transom.core.request import OutputRequest, Request
from transom.core.tensor import Tensor
from transom.ops.registry import KERNELS
from transom.runtime.agreement import difference
from transom.runtime.scheduler.job import prepare_job


class _Case(NamedTuple):
    subject: str
    kernel: str
    request: Request
    answer: list[float]


def _cases() -> list[_Case]:
    tiny = 2.0**-149
    halves = Tensor([1, 3, 5, 255], "qasymm8", 0.5), Tensor([0, 0, 0, 255], "qasymm8", 1.0)
    return [
        _Case(
            "saturation",
            "add",
            Request({"a": Tensor([1, 200, 255], "u8"), "b": Tensor([2, 100, 0], "u8")}),
            [3, 255, 255],
        ),
        _Case(
            "subnormal numbers",
            "add",
            Request({"a": Tensor([tiny, 1.5], "f32"), "b": Tensor([2 * tiny, 0.25], "f32")}),
            [3 * tiny, 1.75],
        ),
        _Case(
            "rounding ties to even",
            "add",
            Request({"a": halves[0], "b": halves[1]}, {}, {"out": OutputRequest(DType.QASYMM8, 1)}),
            [0, 2, 2, 255],
        ),
        _Case(
            "products wider than 16 bits",
            "gemmlowp",
            Request({"a": Tensor([[255, 255]], "u8"), "b": Tensor([[127, -128]] * 2, "s8")}),
            [64770, -65280],
        ),
    ]


def find_fault(device: Device) -> str | None:
    """What is wrong with the device, or None if it gives every answer that it does not refuse."""
    for subject, kernel, request, answer in _cases():
        job = prepare_job(KERNELS[kernel], request)
        out = job.plan.call.output
        want = np.array(answer, out.dtype.dtype).reshape(out.shape)
        got = np.ones_like(want)
        try:
            device.run(compile_call(device, job.plan.call), job.arrays, [got], job.memos)
        except UnsupportedError:
            continue  # it refuses such jobs too
        except Exception as error:  # drivers raise types of their own
            return f"the check of {subject} raised {type(error).__name__}: {error}"
        if (wrong := difference(got, want)) is not None:
            return f"the check of {subject} failed: {wrong}"
    return None
