"""Running kernels in this process."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from transom import recipes
from transom.arguments import build_request, pack_results
from transom.errors import Error
from transom.ops.kernel import Kernel
from transom.registry import find_kernel
from transom.scheduler import DevicePool, Job, Scheduler, prepare_job
from transom.scheduler.pool import default_opener
from transom.scheduler.results import run_trifle
from transom.storage import Array, DeviceArray, to_host
from transom.tensor import Tensor
from transom.verdict import Verdict, judge

_inherited_drivers = False


@functools.cache
def default_scheduler() -> Scheduler:
    """The scheduler of in-process calls, made on first use."""
    if _inherited_drivers:
        return Scheduler(DevicePool({name: default_opener(name) for name in ("cpu", "reference")}))
    return Scheduler()


def run(kernel: str, /, *inputs: Any, **arguments: Any) -> Any:
    """Run a kernel by name. Inputs, params, outputs and options are all keywords."""
    return call_kernel(find_kernel(kernel), inputs, arguments)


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
    default_scheduler().pool.synchronize()


def call_kernel(kernel: Kernel[Any], positional: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Run a kernel on Python arguments."""
    scheduler = default_scheduler()
    key, data = recipes.dissect(kernel, positional, keywords)
    recipe = recipes.find(key)
    if recipe is None or recipe.scheduler is not scheduler:
        job = _checked_job(kernel, positional, keywords, memorable=key is not None)
    else:
        arrays, memos, targets = recipe.operands(data)
        if targets is not None:
            arrays = _apart_from(targets, arrays)
        if recipe.trifling_route is not None:
            return run_trifle(recipe.trifling_route, arrays, memos, targets[0] if targets else None)
        job = Job(recipe.plan, arrays, memos, recipe.options)
        job.situation, job.targets = recipe.situation, targets
    return pack_results(kernel.outputs, scheduler.run(job))


def _checked_job(
    kernel: Kernel[Any], positional: Sequence[Any], keywords: Mapping[str, Any], memorable: bool
) -> Job:
    if memorable:
        positional = [recipes.distinct(value) for value in positional]
        keywords = {name: recipes.distinct(value) for name, value in keywords.items()}
    request, targets = build_request(kernel, positional, keywords)
    job = prepare_job(kernel, request)
    if targets:
        job.targets = [targets[name]._data if name in targets else None for name in kernel.outputs]
    if memorable:
        key, data = recipes.dissect(kernel, positional, keywords)
        recipes.remember(key, data, job, default_scheduler())
    job.arrays = _apart_from(job.targets or (), list(job.arrays))
    return job


def _apart_from(targets: Sequence[Array | None], arrays: list[Array]) -> list[Array]:
    """The inputs, with a copy in place of any that a target may overlap."""
    for target in targets:
        for array in arrays:
            if type(array) is DeviceArray:
                overlaps = type(target) is DeviceArray and target.buffer is array.buffer
            else:
                overlaps = type(target) is np.ndarray and np.may_share_memory(array, target)
            if overlaps:
                copy = np.array(to_host(array))
                arrays = [copy if each is array else each for each in arrays]
    return arrays


def _restart_after_fork() -> None:
    """A child has none of the parent's threads, and a GPU driver that the parent opened hangs."""
    global _inherited_drivers
    if default_scheduler.cache_info().currsize:
        _inherited_drivers |= default_scheduler().pool.has_opened_drivers
        default_scheduler.cache_clear()


os.register_at_fork(after_in_child=_restart_after_fork)
Tensor._find_memory = lambda device_id: default_scheduler().pool.find(device_id)
