"""What the capability routes say about kernels, derived from their definitions."""

from __future__ import annotations

import functools
import inspect
from typing import Any

from transom.core.devices import BACKENDS
from transom.errors import Error
from transom.ops.kernel import Kernel, Types
from transom.ops.params import REQUIRED, Param
from transom.ops.registry import KERNELS
from transom.ops.sampling import Sampler
from transom.runtime.planner import check_request, forget_plans
from transom.runtime.scheduler import Scheduler
from transom.runtime.verdict import support

_SAMPLE_ELEMENTS = 16


def summarise_kernels(scheduler: Scheduler) -> dict[str, Any]:
    """The reply of `/v1/kernels`."""
    kernels = []
    for kernel in KERNELS.values():
        usable = {backend for row in _backends_by_row(scheduler, kernel) for backend in row}
        backends = [backend for backend in BACKENDS if backend in usable]
        kernels.append({"name": kernel.name, "summary": kernel.summary, "backends": backends})
    return {"kernels": kernels}


def describe_kernel(scheduler: Scheduler, kernel: Kernel[Any]) -> dict[str, Any]:
    """The reply of `/v1/kernels/{name}`."""
    rows = zip(kernel.types, _backends_by_row(scheduler, kernel), strict=True)
    return {
        "name": kernel.name,
        "summary": kernel.summary,
        "arithmetic": arithmetic_text(kernel),
        "inputs": [
            {"name": name, "description": doc, "optional": optional, "variadic": variadic}
            for name, doc, optional, variadic, _ in kernel.inputs
        ],
        "params": [_describe_param(param) for param in kernel.params],
        "outputs": list(kernel.outputs),
        "types": [{**_describe_row(kernel, row), "backends": list(usable)} for row, usable in rows],
        "acl": {
            field: list(value) if isinstance(value, tuple) else value
            for field, value in kernel.acl._asdict().items()
        },
        "example": kernel.example,
    }


def arithmetic_text(kernel: Kernel[Any]) -> str:
    """The kernel's Markdown without the indentation of its place in a class body."""
    lines = kernel.arithmetic.rstrip().splitlines()
    if lines[0]:
        return inspect.cleandoc(kernel.arithmetic)
    return "\n".join(line.removeprefix(" " * 8) for line in lines[1:])


def _describe_param(param: Param) -> dict[str, Any]:
    return {"name": param.name, "required": param.default is REQUIRED, **param.schema()}


def _describe_row(kernel: Kernel[Any], row: Types) -> dict[str, Any]:
    names = [declared.name for declared in kernel.inputs]
    return {
        "inputs": dict(zip(names, map(str, row.inputs), strict=True)),
        "outputs": dict(zip(kernel.outputs, map(str, row.outputs), strict=True)),
        "when": {name: list(values) for name, values in row.when.items()},
        "promise": "exact",
    }


@functools.lru_cache(maxsize=2 * len(KERNELS))
def _backends_by_row(scheduler: Scheduler, kernel: Kernel[Any]) -> list[tuple[str, ...]]:
    rows = [_backends(scheduler, kernel, row) for row in kernel.types]
    forget_plans(kernel)  # no caller will want the samples'
    return rows


def _backends(scheduler: Scheduler, kernel: Kernel[Any], row: Types) -> tuple[str, ...]:
    """Asks the backends about a sample of the row, so that the table cannot drift from them."""
    for seed in range(100):
        plan = check_request(kernel, kernel.sample(Sampler(seed, _SAMPLE_ELEMENTS), row)).plan
        if plan.output_bytes:  # every backend takes a call with nothing to compute
            return tuple(b for b in BACKENDS if support(scheduler, plan, b)["supported"])
    raise Error(f"{kernel.name} draws only empty samples for {row}")
