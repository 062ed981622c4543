"""What keeps the library usable in a child that was forked while another thread worked."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")

SHARED_STATE = threading.RLock()
"""Guards short changes to whatever a forked child goes on using. A fork waits for it."""
os.register_at_fork(
    before=SHARED_STATE.acquire,
    after_in_parent=SHARED_STATE.release,
    after_in_child=SHARED_STATE.release,
)


class cached_property(Generic[Value]):  # noqa: N801
    """As Python 3.12's. That of 3.11 holds one lock for all instances while it computes."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        value: Value = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value
