"""Paths that both GPU backends have, and that small random requests do not reach."""

from dataclasses import replace

import numpy as np
import pytest

from support.backends import TARGETS, scheduler_for
from support.jobs import assert_right, image, job_for
from support.samples import samples
from support.views import run_on_views
from transom import DType, Tensor
from transom.ops.registry import KERNELS
from transom.runtime.agreement import difference_from_reference
from transom.runtime.scheduler import prepare_job


@pytest.fixture(params=[each for each in TARGETS if each in ("opencl", "gles")])
def backend(request):
    return request.param


@pytest.mark.parametrize("earlier", [0, 1, 40])
def test_an_integral_band_continues_the_sums_above_it(backend, earlier):
    device = scheduler_for(backend).pool.find(f"{backend}:0")
    for draw, sample in samples("integral_image", 8, budget=3000):
        job = prepare_job(KERNELS["integral_image"], replace(sample, params={"layout": "chw"}))
        *batch, _, width = job.arrays[0].shape
        above = draw.tensor(DType.S64, (*batch, earlier, width))
        call = replace(job.plan.call, inputs=(*job.plan.call.inputs, above.spec))
        arrays = [*job.arrays, above.numpy()]
        outputs = run_on_views(device, draw, call, arrays)
        assert difference_from_reference(call, arrays, outputs) is None


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((3, 16), 1),
        ((5, 4112), 1),
        ((70, 1040), None),
        ((3, 70, 48), 1),
        ((4200, 32), 0),
        ((128, 2, 16), 0),
        ((70, 16, 1), 0),
    ],
)
def test_sums_of_bytes_in_aligned_vectors(backend, shape, axis, dtype):
    limits = np.iinfo(dtype)
    for x in image(*shape).view(dtype), np.full(shape, limits.max, dtype):
        stored = Tensor(x, "qasymm8_signed" if limits.min else "qasymm8", 0.1, 3)
        for values, op in (x, "sum"), (stored, "mean"):
            job = job_for("reduce", values, op=op, axis=axis, backend=backend)
            assert_right(job, scheduler_for(backend).run(job))
