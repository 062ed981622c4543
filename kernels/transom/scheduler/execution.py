"""Running a launch on a device when its operands may live elsewhere."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from transom import memory
from transom.backends.device import Device, Launch, Memos
from transom.scheduler.job import Job
from transom.storage import Array, DeviceArray


def allocate_outputs(job: Job, home: Device | None = None) -> list[Array]:
    """The arrays that the job's results go to: the caller's, or new ones on `home` or the host."""
    allocate = memory.allocate if home is None else home.allocate
    specs = job.plan.call.outputs
    if job.targets is None:
        return [allocate(spec.shape, spec.dtype.dtype) for spec in specs]
    return [
        allocate(spec.shape, spec.dtype.dtype) if target is None else target
        for spec, target in zip(specs, job.targets, strict=True)
    ]


def launch_on(
    device: Device, launch: Launch, inputs: Sequence[Array], memos: Memos, outputs: Sequence[Any]
) -> int:
    """Fill `outputs`, which are the device's or the host's; returns the launch's windows."""
    arrays = list(map(device.fetch, inputs, memos))
    if device.is_host:
        return launch.run(arrays, outputs, memos)
    staged = [
        output if isinstance(output, DeviceArray) else device.allocate(output.shape, output.dtype)
        for output in outputs
    ]
    windows = launch.run(arrays, staged, memos)
    for result, output in zip(staged, outputs, strict=True):
        if isinstance(output, np.ndarray):
            device.download(result, output)
    return windows
