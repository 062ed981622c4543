"""Jobs past the limits on buffers, work groups and loops."""

import numpy as np
import pytest

import transom
from support.backends import CORE_KERNELS
from support.jobs import assert_right, image, job_for
from transom import Spec, Tensor
from transom.core.storage import to_host
from transom.errors import UnsupportedBackendError
from transom.runtime.scheduler import DevicePool, Scheduler


@pytest.fixture(scope="module")
def small_scheduler(small_device):
    scheduler = Scheduler(DevicePool({"gles": lambda: [small_device]}))
    yield scheduler
    scheduler.close()


def sums(*shape):
    return image(*shape).astype(np.int32) * 1001


LARGER_THAN_A_BUFFER = {
    "add": lambda: ((image(601, 503), image(503)), {}),
    "reduce": lambda: ((image(300_007),), {"op": "argmax"}),
    "integral_image": lambda: ((image(301, 333),), {}),
    "concatenate": lambda: (([image(401, 333), image(401, 335)],), {"axis": 1}),
    "depth_concatenate": lambda: (([image(2, 301, 333), image(1, 5, 7)],), {}),
    "gemmlowp": lambda: ((image(301, 43), image(43, 223), sums(223)), {}),
    "gemmlowp_matrix_a_reduction": lambda: ((image(5, 60_001),), {}),
    "gemmlowp_matrix_b_reduction": lambda: ((image(60_001, 5),), {}),
    "gemmlowp_offset_contribution": lambda: (
        (sums(301, 223), sums(301), sums(223)),
        {"k": 9, "a_zero_point": 3, "b_zero_point": -7},
    ),
    "gemmlowp_output_stage": lambda: (
        (sums(301, 223),),
        {"multiplier": 2**30 + 5, "shift": 9, "out": Spec("qasymm8", scale=1)},
    ),
}


@pytest.mark.parametrize("kernel", CORE_KERNELS)
def test_a_job_larger_than_a_buffer_runs_in_windows(small_scheduler, kernel):
    inputs, arguments = LARGER_THAN_A_BUFFER[kernel]()
    job = job_for(kernel, *inputs, **arguments, backend="gles")
    outputs = small_scheduler.run(job)
    assert outputs[0].info.windows > 1
    assert_right(job, outputs)


def test_what_no_window_can_hold_is_refused_with_the_limit(small_scheduler):
    job = job_for("integral_image", image(1, 70_000), backend="gles")
    for attempt in (
        lambda: small_scheduler.check(job.plan, job.options),
        lambda: small_scheduler.run(job),
    ):
        with pytest.raises(UnsupportedBackendError, match="buffers of 262,144"):
            attempt()


def test_a_resident_tensor_must_fit_a_buffer(small_device):
    values = image(small_device.buffer_bytes + 1)
    assert np.array_equal(to_host(small_device.upload(values[1:])), values[1:])
    with pytest.raises(MemoryError, match="holds 262,144"):
        small_device.upload(values)


def test_more_work_groups_than_one_dispatch_is_sure_to_have():
    row = image(1, 65_535 * 128 + 77)
    integral = transom.integral_image(Tensor(row).to("gles:0"))
    assert np.array_equal(integral, row.cumsum(axis=1))


def test_a_product_deeper_than_llvmpipe_loops_wraps_only_if_asked():
    depth = 70_001
    a = Tensor(np.full((1, depth), 255, np.uint8), "qasymm8", 1.0, 0)
    b = Tensor(np.full((depth, 1), -128, np.int8), "qasymm8_signed", 1.0, 127)
    assert transom.gemmlowp(a, b, backend="gles") == depth * 255 * -255
    assert transom.gemmlowp(a, b, out="s32", backend="gles") == depth * 255 * -255 + 2**32


def test_a_sum_longer_than_llvmpipe_loops():
    b = image(200_003, 2)
    assert np.array_equal(transom.gemmlowp_matrix_b_reduction(b, backend="gles"), b.sum(axis=0))
