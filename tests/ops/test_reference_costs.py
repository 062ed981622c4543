"""The reference backend keeps to the memory that a server charges for it, and can be stopped."""

import tracemalloc

import numpy as np
import pytest

import transom
from support.jobs import job_for
from support.samples import samples
from transom.backends import reference
from transom.errors import DeadlineExceededError
from transom.ops.registry import KERNELS
from transom.runtime.scheduler import prepare_job

OVERHEAD_BYTES = 256 << 10


def ones(*shape):
    return np.broadcast_to(np.float32(1), shape)


def assert_within_its_charge(job):
    tracemalloc.start()
    try:
        reference.evaluate(job.plan.call, job.arrays)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak <= reference.working_bytes(job.plan.call) + OVERHEAD_BYTES, job.plan.call


@pytest.mark.parametrize("kernel", KERNELS)
def test_working_memory(kernel):
    for _, request in samples(kernel, 6, budget=40_000):
        assert_within_its_charge(prepare_job(KERNELS[kernel], request))


def test_a_pool_whose_padding_turns_a_row_into_a_column():
    padding = [999, 999, 0, 0]
    job = job_for("pool2d", ones(1, 1000), op="average", size=1000, stride=1, padding=padding)
    assert_within_its_charge(job)


@pytest.mark.parametrize(
    ("kernel", "inputs", "params"),
    [("conv2d", [ones(1, 2000, 2000, 1)] * 2, {}), ("pool2d", [ones(1, 4_000_000)], {"op": "max"})],
)
def test_one_output_of_millions_of_steps_stops_at_its_deadline(kernel, inputs, params):
    with pytest.raises(DeadlineExceededError) as stopped:
        transom.run(kernel, *inputs, **params, backend="reference", timeout_ms=200)
    assert "reference" in [entry.name for entry in stopped.traceback]
