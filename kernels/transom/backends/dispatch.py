"""A backend's code for each class of operation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from transom.backends.device import UnsupportedError
from transom.ops.operation import Operation

Function = TypeVar("Function")


class Implementations(Generic[Function]):
    """An operation gets the function of its nearest class, so a driver serves all its kind."""

    def __init__(self, backend: str) -> None:
        self._backend = backend
        self._by_class: dict[type[Any], Function] = {}

    def register(self, *classes: type[Any]) -> Callable[[Function], Function]:
        def add(function: Function) -> Function:
            self._by_class.update(dict.fromkeys(classes, function))
            return function

        return add

    def find(self, operation: Operation[Any]) -> Function:
        for kind in type(operation).__mro__:
            if kind in self._by_class:
                return self._by_class[kind]
        raise UnsupportedError(f"the {self._backend} backend has no {operation.name}")
