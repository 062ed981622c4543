"""Running kernels in this process."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from transom.errors import Error
from transom.ops.kernel import Kernel
from transom.ops.registry import find_kernel
from transom.runtime.arguments import build_request, pack_results
from transom.runtime.python_calls import make_job, with_shortcuts
from transom.runtime.scheduler import default_scheduler
from transom.runtime.verdict import Verdict, judge


@functools.cache
def runner(kernel: Kernel[Any]) -> Callable[..., Any]:
    """The function that runs a kernel on Python arguments."""

    def function(*inputs: Any, **arguments: Any) -> Any:
        results = default_scheduler().run(make_job(kernel, inputs, arguments))
        return results[0] if len(results) == 1 else pack_results(kernel.outputs, results)

    function.__name__ = function.__qualname__ = kernel.name
    return with_shortcuts(kernel, function)


def run(kernel: str, /, *inputs: Any, **arguments: Any) -> Any:
    """Run a kernel by name. Inputs, params, outputs and options are all keywords."""
    return runner(find_kernel(kernel))(*inputs, **arguments)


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
