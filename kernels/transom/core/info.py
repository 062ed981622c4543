"""The account of how a job ran."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple


class NodeTime(NamedTuple):
    """A row of a profile."""

    node: str
    implementation: str
    shape: list[int]
    """Of its first output."""
    ms: float


PROFILE: ContextVar[list[NodeTime] | None] = ContextVar("profile", default=None)
"""Where a graph notes its nodes' times, if the job that this thread works on asks for them."""


@dataclass(slots=True, eq=False)
class Info(Mapping[str, Any]):
    """What really ran. Fields read as attributes or, as on the wire, by key."""

    backend: str
    devices: list[str]
    implementation: str
    windows: int
    batch_size: int
    queue_ms: float
    compute_ms: float
    notes: list[str] = field(default_factory=list)
    profile: list[NodeTime] | None = None
    """Only if the option of that name is set; it is no key otherwise."""
    graph: str | None = None
    """The id of the graph that a server ran. It too is no key otherwise."""

    @classmethod
    def from_dict(cls, account: Mapping[str, Any]) -> Info:
        """The account in a reply, less any field that a later release has added."""
        info = cls(*(account[name] for name in _USUAL_NAMES))
        info.graph = account.get("graph")
        if "profile" in account:
            info.profile = [NodeTime(*map(row.get, NodeTime._fields)) for row in account["profile"]]
        return info

    def to_dict(self) -> dict[str, Any]:
        """The account as replies write it."""
        account: dict[str, Any] = {
            "backend": self.backend,
            "devices": self.devices,
            "implementation": self.implementation,
            "windows": self.windows,
            "batch_size": self.batch_size,
            "queue_ms": self.queue_ms,
            "compute_ms": self.compute_ms,
            "notes": self.notes,
        }
        if self.profile is not None:
            account["profile"] = [row._asdict() for row in self.profile]
        if self.graph is not None:
            account["graph"] = self.graph
        return account

    def __getitem__(self, key: str) -> Any:
        if key not in self._names:
            raise KeyError(key)
        return getattr(self, key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    @property
    def _names(self) -> tuple[str, ...]:
        if self.profile is None and self.graph is None:
            return _USUAL_NAMES
        return *_USUAL_NAMES, *(name for name in _RARE_NAMES if getattr(self, name) is not None)


_RARE_NAMES = ("profile", "graph")
_USUAL_NAMES = tuple(each.name for each in fields(Info) if each.name not in _RARE_NAMES)
