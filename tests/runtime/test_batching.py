"""Waiting jobs of one plan share a launch, and each still gets its own answer."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import transom
from support.backends import kernel_targets, run_on, scheduler_for
from support.devices import PATIENCE_SECONDS
from support.jobs import add_job, assert_right, image, job_for, occupy
from support.samples import map_inputs, samples
from support.server import wait_until
from transom.core.spec import MAX_RANK
from transom.core.tensor import wrap
from transom.ops.registry import KERNELS
from transom.runtime.agreement import difference
from transom.runtime.scheduler import prepare_job
from transom.runtime.scheduler.batching import run_batch


def test_a_lone_job_does_not_wait_for_company(rig):
    scheduler, _ = rig()
    [out] = scheduler.submit(add_job()).result(PATIENCE_SECONDS)
    assert out.info.batch_size == 1


def test_32_callers_with_their_own_data_params_and_scales(rig):
    scheduler, device = rig()
    gate = occupy(scheduler, device)

    def call(caller):
        a, b = image(2, 5, 13, seed=caller)
        if caller % 8 == 7:
            b = b[:, :4]
        if caller % 2:
            a, b = (transom.Tensor(x, "qasymm8", 0.5 + caller % 4, 3) for x in (a, b))
        job = job_for("add", a, b, policy=("wrap", "saturate")[caller % 4 == 0], backend="opencl")
        assert_right(job, outputs := scheduler.run(job))
        return outputs[0]

    with ThreadPoolExecutor(32) as callers:
        futures = [callers.submit(call, caller) for caller in range(32)]
        wait_until(lambda: scheduler.waiting == 28)
        gate.opened.set()
    for caller, future in enumerate(futures):
        if caller % 8 == 7:
            assert future.exception().code == "incompatible_shapes"
        else:
            assert future.result().info.batch_size == (4 if caller % 4 == 3 else 8)
            assert future.result().numpy().base is None  # no view reaches another's result


def test_jobs_with_different_constants_are_not_joined(rig):
    scheduler, device = rig()
    weights = [transom.constant(image(8, 4, seed=seed)) for seed in (1, 2)]
    gate = occupy(scheduler, device)
    jobs = [
        job_for("gemmlowp", image(2, 8, seed=i), weights[i % 2], backend="opencl") for i in range(6)
    ]
    futures = [scheduler.submit(job) for job in jobs]
    gate.opened.set()
    for job, future in zip(jobs, futures, strict=True):
        assert_right(job, outputs := future.result(PATIENCE_SECONDS))
        assert outputs[0].info.batch_size == 3


@pytest.mark.parametrize(("kernel", "target"), kernel_targets())
def test_batching_changes_no_bit(kernel, target):
    scheduler = scheduler_for(target)
    for draw, request in samples(kernel, 12, budget=600, target=target):
        shared = map_inputs(request, lambda t, d=draw: transom.constant(t) if d.chance(0.5) else t)

        def vary(tensor, draw=draw):
            if tensor._memo is not None:
                return tensor
            shuffled = draw.random.permutation(tensor.numpy().ravel())
            return wrap(tensor.spec, np.reshape(shuffled, tensor.shape))

        options = {"backend": target.partition("/")[0]}
        requests = [replace(map_inputs(shared, vary), options=options) for _ in range(3)]
        jobs = [prepare_job(KERNELS[kernel], each) for each in requests]
        call = jobs[0].plan.call
        if max(spec.rank for spec in call.inputs + call.outputs) >= MAX_RANK:
            continue
        batch = run_batch(scheduler._place(jobs[0]), jobs, [0] * 3)
        for each, outputs in zip(requests, batch, strict=True) if batch else ():
            for got, alone in zip(outputs, run_on(target, kernel, each), strict=True):
                assert difference(got.numpy(), alone.numpy()) is None, each
