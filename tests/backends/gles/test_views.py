"""Launches on views that start and end anywhere in a buffer, and the bytes around them."""

import itertools

import numpy as np
import pytest

from support.backends import CORE_KERNELS
from support.jobs import image, job_for
from support.samples import samples
from support.views import Placed, run_on_views
from transom.core.storage import dense_strides
from transom.ops.registry import KERNELS
from transom.runtime.agreement import difference, difference_from_reference
from transom.runtime.scheduler import prepare_job


@pytest.mark.parametrize("limits", ["device", "small_device"])
@pytest.mark.parametrize("kernel", CORE_KERNELS)
def test_any_views_give_the_reference_and_spare_their_neighbours(request, kernel, limits):
    device = request.getfixturevalue(limits)
    for draw, sample in samples(kernel, 60, budget=2000, target="gles"):
        job = prepare_job(KERNELS[kernel], sample)
        outputs = run_on_views(device, draw, job.plan.call, job.arrays)
        assert difference_from_reference(job.plan.call, job.arrays, outputs) is None, sample


def test_a_float_sum_is_the_same_in_any_view_and_under_any_limits(device, small_device):
    for draw, _ in samples("reduce", 12):
        x = draw.random.standard_normal((draw.size(300), 3, draw.size(12))).astype(np.float32)
        axis = draw.choice((0, 2, (0, 1), (0, 2), None))
        job = job_for("reduce", x, op="sum", axis=axis)
        [one], [other] = (run_on_views(d, draw, job.plan.call, [x]) for d in (device, small_device))
        assert difference(one, other) is None


def test_copies_between_every_pair_of_alignments(device):
    rows = image(16, 40)  # a pitch of 49 starts each row at another place in a vector
    for length, source_offset in itertools.product((1, 2, 5, 16, 17, 40), range(16)):
        values = rows[:, :length]
        source = Placed(device, values, (48, 1), source_offset)
        target = Placed(device, np.zeros_like(values), (49, 1), 0)
        call = job_for("concatenate", [values]).plan.call
        device.prepare(call).run([source.view], [target.view], [None])
        assert np.array_equal(target.read(), values)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
def test_rows_that_share_words_do_not_race(device, dtype):
    a, b = image(50_000, 3).astype(dtype), np.array([1, 2, 3], dtype)
    out = Placed(device, np.zeros_like(a), dense_strides(a.shape, a.itemsize), a.itemsize)
    call = job_for("add", a, b, policy="wrap").plan.call
    device.prepare(call).run([device.upload(a), device.upload(b)], [out.view], [None, None])
    assert np.array_equal(out.read(), a + b)
