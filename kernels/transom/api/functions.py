"""One function per kernel, made from its definition. `functions.pyi` holds their types."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from transom.api.calls import runner
from transom.api.signatures import docstring_of, signature_of
from transom.ops.kernel import Kernel
from transom.ops.registry import KERNELS


def _function_for(kernel: Kernel[Any]) -> Callable[..., Any]:
    function = runner(kernel)
    function.__module__, function.__doc__ = __name__, docstring_of(kernel)
    function.__dict__["__signature__"] = signature_of(kernel)
    return function


__all__ = list(KERNELS)
globals().update({name: _function_for(kernel) for name, kernel in KERNELS.items()})
