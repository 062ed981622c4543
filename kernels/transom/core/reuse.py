"""Work that is done again for each new shape, most of whose parts come out as they did before."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Result = TypeVar("Result")


class Round:
    """The parts that one go at the work has made, or has taken over from the one before."""

    def __init__(self, earlier: Round | None = None) -> None:
        self.parts: dict[Hashable, Any] = {}
        self.earlier: dict[Hashable, Any] = earlier.parts if earlier else {}

    def get(self, key: Hashable, make: Callable[..., Result], *arguments: object) -> Result:
        """`make(*arguments)`, unless either round has a part under `key`."""
        part: Any = self.parts.get(key, self)
        if part is self:
            part = self.earlier.get(key, self)
            part = self.parts[key] = make(*arguments) if part is self else part
        result: Result = part
        return result


class Rounds:
    """Knows the latest round for as long as a plan holds it, so it takes no memory of its own."""

    def __init__(self) -> None:
        self._latest: Callable[[], Round | None] = lambda: None

    def start(self) -> Round:
        return Round(self._latest())

    def finish(self, latest: Round) -> None:
        latest.earlier = {}
        self._latest = weakref.ref(latest)
