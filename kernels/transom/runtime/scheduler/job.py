"""A job: a plan, one caller's data, and how the caller wants it run."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from transom.core.cache import Memo
from transom.core.request import Operand, Request
from transom.core.spec import TensorSpec, complete
from transom.core.storage import Array, DeviceArray
from transom.core.tensor import Number, Tensor
from transom.errors import DeadlineExceededError, Error, InvalidTensorError
from transom.ops.coercion import convert_operands, type_numbers
from transom.ops.kernel import Kernel
from transom.runtime import planner
from transom.runtime.options import Options, parse_options
from transom.runtime.planner import Limits, Plan


class Situation(NamedTuple):
    """What decides a job's routes, besides its plan."""

    backend: str = "auto"
    device: str | None = None
    windows: int | None = None
    home: str | None = None
    """The device that holds its resident operands."""
    kept_bytes: int = 0
    """The size of its constants, which are sent to a device only once."""

    @classmethod
    def of(cls, job: Job) -> Situation:
        options, home, kept_bytes = job.options, None, 0
        for array, memo in zip(job.arrays, job.memos, strict=True):
            if type(array) is DeviceArray:
                home = home or array.memory.id
            if memo is not None:
                kept_bytes += array.nbytes
        for target in job.targets or ():
            if type(target) is DeviceArray:
                home = target.memory.id
        return cls(options.backend, options.device, options.windows, home, kept_bytes)


class Job:
    """One run of a plan."""

    __slots__ = (
        "_cancelled",
        "arrays",
        "deadline",
        "memos",
        "notes",
        "options",
        "plan",
        "situation",
        "targets",
    )

    def __init__(
        self,
        plan: Plan,
        arrays: Sequence[Array],
        memos: Sequence[Memo | None],
        options: Options,
        notes: Sequence[str] = (),
    ) -> None:
        self.plan = plan
        self.arrays = arrays
        self.memos = memos
        self.options = options
        self.notes = notes
        self.targets: Sequence[Array | None] | None = None
        """Per output, an array to fill or None for a new one. They must not overlap an input."""
        self.situation: Situation | None = None
        """Set by a caller that already knows it."""
        timeout = options.timeout_ms
        self.deadline = math.inf if timeout is None else time.monotonic() + timeout / 1000
        """On the clock of `time.monotonic`."""
        self._cancelled = False

    def cancel(self) -> None:
        """Stop the job before its next window; it then fails with `DeadlineExceededError`."""
        self._cancelled = True

    def stop_reason(self) -> DeadlineExceededError | None:
        if self._cancelled:
            return DeadlineExceededError("the job was cancelled")
        if time.monotonic() > self.deadline:
            return DeadlineExceededError(
                "the job passed its deadline", "raise timeout_ms, or send less work at once"
            )
        return None

    def checkpoint(self) -> None:
        """Raise if the job should stop."""
        if (reason := self.stop_reason()) is not None:
            raise reason


class Checked(NamedTuple):
    """A request that passed every check that does not depend on the devices."""

    plan: Plan
    operands: dict[str, Operand]
    options: Options
    notes: list[str]


def check_request(kernel: Kernel[Any], request: Request, limits: Limits | None = None) -> Checked:
    """Plan a request, whose inputs may be specs, and convert its values as the plan needs."""
    options = parse_options(request.options)
    operands = planner.order_inputs(kernel, request.inputs)
    if Number in map(type, operands.values()):
        operands |= type_numbers(kernel, operands, *kernel.parse(request.params, request.outputs))
    specs = tuple(_spec_of(label, operand) for label, operand in operands.items())
    plan = planner.plan(kernel, specs, request.params, request.outputs)
    if limits is not None:
        plan.check(limits)
    notes = [*request.notes, *convert_operands(operands, plan.call.inputs)]
    return Checked(plan, operands, options, notes)


def prepare_job(kernel: Kernel[Any], request: Request, limits: Limits | None = None) -> Job:
    """The job for a request, or the error that validating it would report."""
    plan, operands, options, notes = check_request(kernel, request, limits)
    tensors = []
    for label, operand in operands.items():
        if not isinstance(operand, Tensor):
            raise InvalidTensorError(f"{label} has no data", "a spec is enough only to validate")
        tensors.append(operand)
    return Job(plan, [t._data for t in tensors], [t._memo for t in tensors], options, notes)


def _spec_of(label: str, operand: Operand) -> TensorSpec:
    try:
        return operand.spec if isinstance(operand, Tensor) else complete(operand)
    except Error as error:
        raise error.within(label) from None
