"""`transom check`: every kernel on every device, against the reference computed here."""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from transom.core.spec import Spec
from transom.core.tensor import Tensor
from transom.errors import (
    DeviceFailedError,
    Error,
    UnsupportedBackendError,
    quote,
    suggest,
)
from transom.ops.kernel import Kernel, Types
from transom.ops.registry import KERNELS, find_kernel
from transom.ops.sampling import Sampler
from transom.runtime.agreement import difference_from_reference
from transom.runtime.scheduler import Job, prepare_job

_SMALL_ELEMENTS = 4096
_LARGE_ELEMENTS = 200_000
"""Enough for several threads and cache blocks."""
_LARGE_CASES = 2


class Host(Protocol):
    """What is checked: the `transom` module, or a client of a server."""

    def run(self, kernel: str, /, *inputs: Any, **arguments: Any) -> Any: ...

    def devices(self) -> dict[str, Any]: ...


class Case(NamedTuple):
    """A seeded request, in the Python API's terms and as the job that the reference is given."""

    types: Types
    arguments: dict[str, Any]
    job: Job


@dataclass
class Tally:
    """How one device did on one kernel."""

    passed: int = 0
    refusals: list[str] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)

    @property
    def total(self) -> int:
        return self.passed + len(self.refusals) + len(self.differences)


@dataclass
class Report:
    devices: dict[str, str]
    """Names by id."""
    unavailable: dict[str, str]
    tallies: dict[tuple[str, str], Tally] = field(default_factory=dict)
    """By kernel and device."""
    digest: Any = field(default_factory=hashlib.sha256)
    """Of each case's distinct results, so it does not depend on how many devices gave them."""

    @property
    def ok(self) -> bool:
        """A check in which nothing ran proves nothing, so it fails too."""
        tallies = self.tallies.values()
        return any(t.passed for t in tallies) and not any(t.differences for t in tallies)


def check(
    host: Host,
    kernels: Sequence[str] = (),
    devices: Sequence[str] = (),
    seed: int = 0,
    on_progress: Callable[[str, float], None] = lambda kernel, share: None,
) -> Report:
    """Check the named kernels on the named devices, or else all of them."""
    named = {find_kernel(name) for name in kernels or KERNELS}
    definitions = [kernel for kernel in KERNELS.values() if kernel in named]  # in any order given
    listed = host.devices()
    names = {d["id"]: d["name"] for d in listed["devices"] if d["backend"] != "reference"}
    for device in devices:
        if device not in names:
            raise UnsupportedBackendError(f"no device is {quote(device)}", suggest(device, names))
    report = Report({device: names[device] for device in devices or names}, listed["unavailable"])
    total, done = sum(len(kernel.types) + _LARGE_CASES for kernel in definitions), 0
    for kernel in definitions:
        for case in _cases(kernel, seed):
            on_progress(kernel.name, done / total)
            results = {
                _try(host, device, case, report.tallies.setdefault((kernel.name, device), Tally()))
                for device in report.devices
            }
            report.digest.update(b"".join(sorted(results)))
            done += 1
    return report


def _cases(kernel: Kernel[Any], seed: int) -> Iterator[Case]:
    """A small case for each row of the type table, then a few large ones."""
    for index, row in enumerate([*kernel.types, *[None] * _LARGE_CASES]):
        budget = _LARGE_ELEMENTS if row is None else _SMALL_ELEMENTS
        draw = Sampler([seed, zlib.crc32(kernel.name.encode()), index], budget)
        types = row or draw.choice(kernel.types)
        while True:
            request = kernel.sample(draw, types)
            job = prepare_job(kernel, request)
            if job.plan.output_bytes:  # an empty result would pass whatever the device does
                break
        outputs = {
            name: Spec(spec.dtype, None, spec.scale, spec.zero_point, spec.axis)
            for name, spec in zip(kernel.outputs, job.plan.call.outputs, strict=True)
            if name in request.outputs
        }
        windows = draw.choice((None, None, 3))
        yield Case(types, {**request.inputs, **request.params, **outputs, "windows": windows}, job)


def _try(host: Host, device: str, case: Case, tally: Tally) -> bytes:
    """Count how the device does on a case, and return a hash of its results, if it has any."""
    outputs: Sequence[Tensor] = ()
    try:
        result = host.run(case.job.plan.kernel.name, **case.arguments, device=device)
    except UnsupportedBackendError as error:
        tally.refusals.append(error.detail)
        return b""
    except Error as error:
        if error.status in (401, 503) and not isinstance(error, DeviceFailedError):
            raise  # it says nothing about the device
        fault: str | None = f"{error.code}: {error.detail}"
    else:
        outputs = [result] if isinstance(result, Tensor) else list(result)
        fault = _fault(device, case.job, outputs)
    if fault is None:
        tally.passed += 1
    else:
        shapes = ", ".join(str(list(spec.shape)) for spec in case.job.plan.call.inputs)
        tally.differences.append(f"{case.types} on {shapes}: {fault}")
    return hashlib.sha256(b"".join(map(_canonical_bytes, outputs))).digest()


def _canonical_bytes(output: Tensor) -> bytes:
    """With all NaNs alike, since their sign and payload are left open."""
    values = output.numpy()
    return (
        np.where(np.isnan(values), np.nan, values) if output.dtype.is_float else values
    ).tobytes()


def _fault(device: str, job: Job, outputs: Sequence[Tensor]) -> str | None:
    call, info = job.plan.call, outputs[0].info
    if info is None or info.devices != [device]:
        return f"it ran on {info and info.devices}"
    if (specs := tuple(output.spec for output in outputs)) != call.outputs:
        return f"{specs} instead of {call.outputs}"
    inputs: Any = job.arrays
    return difference_from_reference(call, inputs, [output.numpy() for output in outputs])
