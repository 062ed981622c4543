"""Running kernels in this process."""

from __future__ import annotations

import functools
from typing import Any

from transom.arguments import build_request, pack_results
from transom.errors import Error
from transom.registry import find_kernel
from transom.scheduler import Scheduler, prepare_job
from transom.tensor import Tensor
from transom.verdict import Verdict, judge


@functools.cache
def default_scheduler() -> Scheduler:
    """The scheduler of in-process calls, started on first use."""
    return Scheduler()


def run(kernel: str, /, *inputs: Any, **arguments: Any) -> Any:
    """Run a kernel by name. Inputs, params, outputs and options are all keywords."""
    definition = find_kernel(kernel)
    request, targets = build_request(definition, inputs, arguments)
    job = prepare_job(definition, request)
    job.targets = [target._data for target in targets.values()] or None
    return pack_results(definition.outputs, default_scheduler().run(job))


def validate(kernel: str, /, *inputs: Any, **arguments: Any) -> Verdict:
    """Say whether `run` would succeed with these arguments; specs may stand for the inputs."""
    try:
        definition = find_kernel(kernel)
        request, _ = build_request(definition, inputs, arguments)
    except Error as error:
        return Verdict(False, error=error)
    return judge(default_scheduler(), definition, request)


def devices() -> dict[str, Any]:
    """The devices of every backend, and why the absent backends are absent."""
    return default_scheduler().pool.describe()


def synchronize() -> None:
    """Wait for every call on resident tensors to finish."""
    for opened in list(default_scheduler().pool._devices.values()):
        for device in opened:
            device.synchronize()


Tensor._find_memory = lambda device_id: default_scheduler().pool.find(device_id)
