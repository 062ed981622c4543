"""Running kernels in this process."""

from __future__ import annotations

import functools
import os
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from transom.api import recipes
from transom.api.arguments import build_request, pack_results
from transom.core.cache import Memo
from transom.core.storage import Array
from transom.core.tensor import Tensor
from transom.errors import Error
from transom.ops.kernel import Kernel
from transom.ops.registry import find_kernel
from transom.runtime.scheduler import DevicePool, Scheduler, prepare_job
from transom.runtime.scheduler.pool import default_opener
from transom.runtime.verdict import Verdict, judge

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
        request, targets = build_request(definition, inputs, arguments)
    except Error as error:
        return Verdict(False, error=error)
    filled = [target._data for target in targets.values()]
    return judge(default_scheduler(), definition, request, targets=filled)


def devices() -> dict[str, Any]:
    """The devices of every backend, and why the absent backends are absent."""
    return default_scheduler().pool.describe()


def synchronize() -> None:
    """Wait for every call on resident tensors to finish."""
    default_scheduler().pool.synchronize()


def call_kernel(kernel: Kernel[Any], positional: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Run a kernel on Python arguments."""
    tokens: list[Hashable] = [kernel, len(positional), len(keywords), *keywords]
    arrays: list[Array] = []
    memos: list[Memo | None] = []
    if not recipes.dissect((*positional, *keywords.values()), tokens, arrays, memos):
        return _check_and_run(kernel, positional, keywords, None)
    key = tuple(tokens)
    recipe = recipes.find(key)
    if recipe is not None and recipe.scheduler is default_scheduler():
        results = recipe.run(arrays, memos)
        if results is not None:
            return results
    return _check_and_run(kernel, positional, keywords, key)


def _check_and_run(
    kernel: Kernel[Any], positional: Sequence[Any], keywords: Mapping[str, Any], key: Hashable
) -> Any:
    """Check a call in full, and leave a recipe for it if it has a key."""
    scheduler = default_scheduler()
    if key is not None:
        positional = [recipes.distinct(value) for value in positional]
        keywords = {name: recipes.distinct(value) for name, value in keywords.items()}
    request, targets = build_request(kernel, positional, keywords)
    job = prepare_job(kernel, request)
    if targets:
        job.targets = [targets[name]._data if name in targets else None for name in kernel.outputs]
    if key is not None:
        recipes.remember(key, (*positional, *keywords.values()), job, scheduler)
    for target in targets.values():
        job.arrays = recipes.apart_from(target._data, job.arrays)
    return pack_results(kernel.outputs, scheduler.run(job))


def _restart_after_fork() -> None:
    """A child has none of the parent's threads, and a GPU driver that the parent opened hangs."""
    global _inherited_drivers
    if default_scheduler.cache_info().currsize:
        _inherited_drivers |= default_scheduler().pool.has_opened_drivers
        default_scheduler.cache_clear()


os.register_at_fork(after_in_child=_restart_after_fork)
Tensor._find_memory = lambda device_id: default_scheduler().pool.find(device_id)
