"""What a device can do, and which calls it therefore has to refuse."""

from __future__ import annotations

from typing import Any, NamedTuple

from transom.backends.device import UnsupportedError
from transom.ops.needs import Needs
from transom.ops.operation import Call

PRODUCT_PATHS = ("wgmma", "mma", "dp4a", "arm-dot", "khr-dot", "portable")
"""The ways to run 8-bit products, fastest first."""

_NEEDED = {
    "subnormals": (Needs.SUBNORMALS, "it flushes subnormal floats to zero, which {} has to keep"),
    "f16_subnormals": (Needs.F16_SUBNORMALS, "it may flush f16 subnormals, which {} has to keep"),
    "f64": (Needs.F64, "it has no f64, which this {} computes in"),
    "fma": (Needs.FMA, "it has no fused multiply-add, which this {} needs"),
}


class Traits(NamedTuple):
    path: str
    paths: tuple[str, ...]
    is_cpu: bool
    subnormals: bool
    f16_subnormals: bool
    fma: bool
    f64: bool
    exact_division: bool
    compute_units: int
    largest_group: int

    @property
    def has_tensor_cores(self) -> bool:
        return self.path in ("wgmma", "mma")

    def check(self, call: Call[Any]) -> None:
        """Raise `UnsupportedError` if the device's floats cannot give the defined bits."""
        for trait, (need, lack) in _NEEDED.items():
            if not getattr(self, trait) and need in call.operation.needs(call):
                raise UnsupportedError(lack.format(call.operation.name))
