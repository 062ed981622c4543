"""Validation: whether a request would run, and what it would give."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from transom.core.devices import BACKENDS
from transom.core.request import Request
from transom.core.spec import Spec
from transom.core.storage import Array
from transom.errors import Error, UnsupportedBackendError
from transom.ops.kernel import Kernel
from transom.runtime.options import Options
from transom.runtime.planner import Checked, Limits, Plan, check_request
from transom.runtime.scheduler import Scheduler


@dataclass(frozen=True)
class Verdict:
    """The answer of `validate`. It is true when the request is valid."""

    valid: bool
    outputs: Mapping[str, Spec] = field(default_factory=dict)
    backends: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """For each backend: `supported`, and if it is not, `reason`."""
    cost: Mapping[str, int] = field(default_factory=dict)
    promise: str | None = None
    notes: tuple[str, ...] = ()
    error: Error | None = None
    """What running the request would raise."""

    def __bool__(self) -> bool:
        return self.valid

    def to_dict(self) -> dict[str, Any]:
        """The verdict as the validate route writes it."""
        if self.error is not None:
            return {"valid": False, "error": self.error.to_problem()}
        return {
            "valid": True,
            "outputs": {name: spec.to_dict() for name, spec in self.outputs.items()},
            "backends": self.backends,
            "cost": self.cost,
            "promise": self.promise,
            "notes": list(self.notes),
        }

    @classmethod
    def from_dict(cls, reply: Mapping[str, Any]) -> Verdict:
        if not reply["valid"]:
            return cls(False, error=Error.from_problem(reply["error"]))
        outputs = {name: Spec(**fields) for name, fields in reply["outputs"].items()}
        notes = tuple(reply["notes"])
        return cls(True, outputs, reply["backends"], reply["cost"], reply["promise"], notes)


def judge(
    scheduler: Scheduler,
    kernel: Kernel[Any],
    request: Request,
    limits: Limits | None = None,
    targets: Sequence[Array] = (),
) -> Verdict:
    """The verdict on a request, by the same checks that running it makes."""
    try:
        return approve(scheduler, check_request(kernel, request, limits), targets)
    except Error as error:
        return Verdict(False, error=error)


def approve(scheduler: Scheduler, checked: Checked, targets: Sequence[Array] = ()) -> Verdict:
    """The verdict that a request is valid, unless no device that it allows can run it."""
    plan, _, options, notes = checked
    scheduler.check(plan, options, targets)
    return Verdict(
        True,
        outputs=dict(zip(plan.kernel.outputs, plan.outputs, strict=True)),
        backends={backend: support(scheduler, plan, backend, targets) for backend in BACKENDS},
        cost={"ops": plan.ops, "bytes": plan.traffic},
        promise="exact",
        notes=tuple(notes),
    )


def support(
    scheduler: Scheduler, plan: Plan, backend: str, targets: Sequence[Array] = ()
) -> dict[str, Any]:
    """Whether `backend` runs the plan here, and if not, why."""
    try:
        scheduler.check(plan, Options(backend), targets)
    except UnsupportedBackendError as error:
        return {"supported": False, "reason": error.detail}
    return {"supported": True}
