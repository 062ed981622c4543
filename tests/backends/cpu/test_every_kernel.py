"""What no kernel's bytes may depend on: threads, neighbouring memory, and the caller's state."""

from functools import partial

import numpy as np
import pytest

from support.cpu import ISAS, careless_float_mode, eager_device, launch
from support.guard import guarded
from support.samples import samples, scatter
from transom.backends.cpu import CpuDevice
from transom.backends.program import compile_call
from transom.ops.registry import KERNELS
from transom.runtime.agreement import difference
from transom.runtime.scheduler import prepare_job

pytestmark = pytest.mark.parametrize("kernel", KERNELS)


def assert_same(outputs, expected, request):
    for got, want in zip(outputs, expected, strict=True):
        problem = difference(got, want)
        assert problem is None, f"{problem}\n{request}"


def test_thread_counts_change_no_bit(kernel):
    for draw, request in samples(kernel, 10, budget=40_000):
        expected, windows = launch(CpuDevice(ISAS[-1], 1), kernel, request)
        assert windows == 1
        for threads in (1, 2, 3, 7, 64):
            place = partial(scatter, draw) if threads == 3 else np.asarray
            outputs, _ = launch(eager_device(ISAS[-1], threads), kernel, request, place)
            assert_same(outputs, expected, request)


@pytest.mark.parametrize("isa", ISAS)
def test_nothing_outside_an_operand_is_touched(kernel, isa):
    plain, eager = CpuDevice(isa, 1), eager_device(isa, 2)
    for _, request in samples(kernel, 30, budget=3000, every_type=True):
        expected, _ = launch(plain, kernel, request)
        for device, at_end in ((plain, True), (eager, True), (eager, False)):
            outputs, _ = launch(device, kernel, request, partial(guarded, at_end=at_end))
            assert_same(outputs, expected, request)


def test_the_callers_float_mode_changes_no_bit_and_is_kept(kernel):
    device, one, tiny = eager_device(ISAS[-1], 2), np.float32(1), np.float32(1e-30)
    for _, request in samples(kernel, 12, budget=3000, every_type=True):
        expected, _ = launch(device, kernel, request)
        job = prepare_job(KERNELS[kernel], request)
        run = compile_call(device, job.plan.call).run
        outputs = [np.empty_like(each) for each in expected]
        with careless_float_mode():
            run(job.arrays, outputs, job.memos)
            still_rounds_upwards = one + tiny > one
        assert still_rounds_upwards
        assert_same(outputs, expected, request)
