"""What every kernel promises on every backend, over the definitions' own random requests."""

import numpy as np
import pytest

import transom
from support.backends import backend_of, kernel_targets, repeated_job, run_on, scheduler_for
from support.samples import assert_matches_reference, map_inputs, samples, scatter, scattered
from transom.runtime.agreement import difference

pytestmark = pytest.mark.parametrize(("kernel", "target"), kernel_targets())


def assert_same_bytes(outputs, expected, request):
    for got, want in zip(outputs, expected, strict=True):
        problem = difference(got.numpy(), want.numpy())
        assert problem is None, f"{problem}\n{request}\n{got.info}"


def test_every_type_combination_matches_the_reference(kernel, target):
    for _, request in samples(kernel, 120, every_type=True, target=target):
        assert_matches_reference(kernel, request, run_on(target, kernel, request))


def test_large_shapes_match_the_reference(kernel, target):
    for _, request in samples(kernel, 12, budget=300_000, target=target):
        assert_matches_reference(kernel, request, run_on(target, kernel, request))


@pytest.mark.parametrize(("count", "budget"), [(50, 3000), (5, 200_000)])
def test_strides_change_no_bit(kernel, target, count, budget):
    for draw, request in samples(kernel, count, budget, target=target):
        strided = run_on(target, kernel, scattered(draw, request))
        assert_same_bytes(strided, run_on(target, kernel, request), request)


@pytest.mark.parametrize(("count", "budget"), [(8, 2000), (3, 150_000)])
def test_windows_change_no_bit(kernel, target, count, budget):
    for _, request in samples(kernel, count, budget, target=target):
        expected = run_on(target, kernel, request)
        for windows in (1, 2, 7, 64):
            outputs = run_on(target, kernel, request, windows=windows)
            assert outputs[0].info.windows <= windows + 1  # a short last chunk is a window more
            assert_same_bytes(outputs, expected, request)


def test_constants_change_no_bit(kernel, target):
    for _, request in samples(kernel, 10, budget=5000, target=target):
        expected, frozen = run_on(target, kernel, request), map_inputs(request, transom.constant)
        for windows in (None, None, 3):
            assert_same_bytes(run_on(target, kernel, frozen, windows=windows), expected, request)


def test_strided_outputs_are_filled_and_their_gaps_untouched(kernel, target):
    for draw, request in samples(kernel, 25, budget=2500, target=target):
        expected = run_on(target, kernel, request)
        job = repeated_job(kernel, request, backend=backend_of(target))
        job.targets = [scatter(draw, np.ones_like(each.numpy())) for each in expected]
        backing = [each.base.copy() for each in job.targets]
        assert_same_bytes(scheduler_for(target).run(job), expected, request)
        for filled, before in zip(job.targets, backing, strict=True):
            filled[...] = 1
            assert np.array_equal(filled.base, before)
