"""Running a launch on a device when its operands may live elsewhere."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from transom.backends.device import Device, Launch, Memos
from transom.core import memory
from transom.core.storage import Array, DeviceArray, to_host
from transom.runtime.scheduler.job import Job


def allocate_outputs(job: Job, home: Device | None = None) -> list[Array]:
    """The arrays that the job's results go to: the caller's, or new ones on `home` or the host."""
    allocate = memory.allocate if home is None else home.allocate
    outputs: list[Array] = []
    for spec in job.plan.call.outputs:
        target = None if job.targets is None else job.targets[len(outputs)]
        outputs.append(allocate(spec.shape, spec.dtype.dtype) if target is None else target)
    return outputs


def launch_on(
    device: Device, launch: Launch, inputs: Sequence[Array], memos: Memos, outputs: Sequence[Any]
) -> int:
    """Fill `outputs`, which are the device's or the host's; returns the launch's windows."""
    if device.is_host:
        resident = DeviceArray in map(type, inputs)
        return launch.run(list(map(to_host, inputs)) if resident else inputs, outputs, memos)
    arrays = list(map(device.fetch, inputs, memos))
    staged = [
        output if isinstance(output, DeviceArray) else device.allocate(output.shape, output.dtype)
        for output in outputs
    ]
    windows = launch.run(arrays, staged, memos)
    for result, output in zip(staged, outputs, strict=True):
        if isinstance(output, np.ndarray):
            device.download(result, output)
    return windows
