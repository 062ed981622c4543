"""A prepared call, which is a request less its data, and a job, which is one run of it."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from transom.backends.device import Memos
from transom.core.info import Info
from transom.core.request import Request
from transom.core.storage import Array, DeviceArray, Memory
from transom.core.tensor import Tensor, wrap
from transom.errors import DeadlineExceededError, InvalidTensorError
from transom.ops.kernel import Kernel
from transom.runtime.options import Options
from transom.runtime.planner import Limits, Plan, check_request

if TYPE_CHECKING:
    from transom.runtime.scheduler.placement import RouteSet
    from transom.runtime.scheduler.route import Route


class Constraints(NamedTuple):
    """What decides a job's routes, besides its plan."""

    backend: str = "auto"
    device: str | None = None
    windows: int | None = None
    home: str | None = None
    """The device that holds its resident operands."""
    target_homes: frozenset[Memory] = frozenset()
    """The devices that hold outputs to fill."""
    constant_bytes: int = 0
    """Constants are sent to a device only once."""
    profile: bool = False


class PreparedCall:
    """A checked call without its data. It serves every job whose operands are like `arrays`."""

    __slots__ = ("constraints", "memory", "notes", "options", "plan", "routes", "settled")

    def __init__(
        self,
        plan: Plan,
        options: Options,
        notes: Sequence[str] = (),
        arrays: Sequence[Array] = (),
        memos: Memos = (),
        targets: Sequence[Array | None] = (),
    ) -> None:
        self.plan = plan
        self.options = options
        self.notes = notes
        filled = [target for target in targets if target is not None]
        homes = [a.memory if isinstance(a, DeviceArray) else None for a in (*filled, *arrays)]
        self.memory = homes[0] if len(set(homes)) == 1 else "mixed"
        """Where all its operands live; None is the host."""
        self.constraints = Constraints(
            options.backend,
            options.device,
            options.windows,
            next((home.id for home in homes if home is not None), None),
            frozenset(home for home in homes[: len(filled)] if home is not None),
            sum(array.nbytes for array, memo in zip(arrays, memos, strict=True) if memo),
            options.profile,
        )
        self.routes: RouteSet | None = None
        """Kept here by the scheduler that last ran it."""
        self.settled: Route | None = None
        """A route whose launch an in-process caller may repeat without the scheduler."""


def _admit_any(plan: Plan, backend: str) -> None:
    """Only a server has limits."""


class Job:
    """One run of a prepared call."""

    __slots__ = ("admit", "arrays", "caller", "deadline", "memos", "prepared", "targets")

    def __init__(
        self,
        prepared: PreparedCall,
        arrays: Sequence[Array],
        memos: Memos,
        targets: Sequence[Array | None] = (),
    ) -> None:
        self.prepared = prepared
        self.arrays = arrays
        self.memos = memos
        self.targets = targets
        """Per output, an array to fill or None for a new one. They must not overlap an input."""
        self.admit: Callable[[Plan, str], None] = _admit_any
        """Hears of each stage that is planned as the job runs, and where; raises to refuse it."""
        self.caller = ""
        """Whose it is. Callers get equal shares of the queue and of the devices' time."""
        timeout = prepared.options.timeout_ms
        self.deadline = math.inf if timeout is None else time.monotonic() + timeout / 1000
        """On the clock of `time.monotonic`; minus infinity once the job is cancelled."""

    @property
    def plan(self) -> Plan:
        return self.prepared.plan

    @property
    def options(self) -> Options:
        return self.prepared.options

    def results(self, outputs: Sequence[Array], info: Info) -> list[Tensor]:
        pairs = zip(self.plan.call.outputs, outputs, strict=True)
        return [wrap(spec, data, info) for spec, data in pairs]

    def cancel(self) -> None:
        """Stop the job before its next window; it then fails with `DeadlineExceededError`."""
        self.deadline = -math.inf

    def stop_reason(self) -> DeadlineExceededError | None:
        if time.monotonic() <= self.deadline:
            return None
        return stop_error(cancelled=self.deadline == -math.inf)

    def checkpoint(self) -> None:
        """Raise if the job should stop."""
        if (reason := self.stop_reason()) is not None:
            raise reason


def stop_error(*, cancelled: bool) -> DeadlineExceededError:
    if cancelled:
        return DeadlineExceededError("the job was cancelled")
    return DeadlineExceededError(
        "the job passed its deadline", "raise timeout_ms, or send less work at once"
    )


def prepare_job(
    kernel: Kernel[Any],
    request: Request,
    limits: Limits | None = None,
    targets: Sequence[Array | None] = (),
) -> Job:
    """The job for a request, or the error that validating it would report."""
    plan, operands, options, notes = check_request(kernel, request, limits)
    tensors = []
    for label, operand in operands.items():
        if not isinstance(operand, Tensor):
            raise InvalidTensorError(f"{label} has no data", "a spec is enough only to validate")
        tensors.append(operand)
    data = [t._data for t in tensors], [t._memo for t in tensors], targets
    return Job(PreparedCall(plan, options, notes, *data), *data)
