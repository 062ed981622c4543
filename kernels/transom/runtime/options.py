"""Options: how a job is to be run, as opposed to what it computes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from transom.core.devices import BACKENDS
from transom.errors import InvalidParamsError
from transom.ops.params import Boolean, Choice, Integer, Param, Real, parse_named

PRIORITIES = ("high", "normal", "low")
MAX_WINDOWS = 4096


@dataclass(frozen=True)
class _DeviceId(Param):
    pattern = f"^({'|'.join(BACKENDS)}):[0-9]{{1,3}}$"

    def parse(self, value: object) -> str:
        if isinstance(value, str) and re.fullmatch(self.pattern, value.lower()):
            return value.lower()
        raise self.refuse(value, "an id such as 'opencl:0'", "the device list gives the ids")

    def value_schema(self) -> dict[str, Any]:
        return {"type": "string", "pattern": self.pattern}


@dataclass(frozen=True)
class _Duration(Real):
    def parse(self, value: object) -> float:
        duration = super().parse(value)
        if duration <= 0:
            raise self.refuse(value, "above 0")
        return duration

    def value_schema(self) -> dict[str, Any]:
        return {"type": "number", "exclusiveMinimum": 0}


OPTIONS: tuple[Param, ...] = (
    Choice(
        "backend",
        "A named backend runs the job or refuses it; it never falls back.",
        ("auto", *BACKENDS),
        default="auto",
    ),
    _DeviceId("device", "One device, by its id.", default=None),
    Integer(
        "windows",
        "Split into this many windows, or as many as the shape allows.",
        1,
        MAX_WINDOWS,
        default=None,
    ),
    Choice("priority", "The job's place in the queue.", PRIORITIES, default="normal"),
    _Duration("timeout_ms", "The job's deadline, queueing included.", default=None),
    Boolean("profile", "Time each node of a graph, and list the times in `info`.", default=False),
)
OPTION_NAMES = frozenset(option.name for option in OPTIONS)


class Options(NamedTuple):
    backend: str = "auto"
    device: str | None = None
    windows: int | None = None
    priority: str = "normal"
    timeout_ms: float | None = None
    profile: bool = False


DEFAULT_OPTIONS = Options()


def parse_options(given: Mapping[str, Any]) -> Options:
    """Checked options. Naming a device names its backend too."""
    if not given:
        return DEFAULT_OPTIONS
    options = Options(**parse_named("option", OPTIONS, given))
    if options.device is None:
        return options
    backend = options.device.partition(":")[0]
    if options.backend not in ("auto", backend):
        raise InvalidParamsError(
            f"device {options.device} does not belong to backend {options.backend}",
            "give one of the two",
        )
    return options._replace(backend=backend)
