"""The account of how a job ran."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Any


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

    @classmethod
    def from_dict(cls, account: Mapping[str, Any]) -> Info:
        """The account in a reply, less any field that a later release has added."""
        return cls(*(account[name] for name in _FIELD_NAMES))

    def to_dict(self) -> dict[str, Any]:
        """The account as replies write it."""
        return {name: getattr(self, name) for name in _FIELD_NAMES}

    def __getitem__(self, key: str) -> Any:
        if key not in _FIELD_NAMES:
            raise KeyError(key)
        return getattr(self, key)

    def __iter__(self) -> Iterator[str]:
        return iter(_FIELD_NAMES)

    def __len__(self) -> int:
        return len(_FIELD_NAMES)


_FIELD_NAMES = tuple(each.name for each in fields(Info))
