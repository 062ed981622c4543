"""For each operation, the function that records its launches."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from transom.backends.opencl.recorders import (
    assemble,
    elementwise,
    images,
    integral_image,
    lines,
    movement,
    products,
    reduce,
    tiles,
)
from transom.backends.opencl.script import Recorder
from transom.backends.opencl.source import Kernel
from transom.backends.opencl.traits import Traits
from transom.ops.operation import Call

RECORDERS: Mapping[str, Recorder] = {
    **assemble.RECORDERS,
    **elementwise.RECORDERS,
    **images.RECORDERS,
    **integral_image.RECORDERS,
    **lines.RECORDERS,
    **movement.RECORDERS,
    **products.RECORDERS,
    **reduce.RECORDERS,
}


def all_kernels(traits: Traits) -> list[Kernel]:
    """Every kernel that a recorder may launch on such a device, those of the core ones first."""
    return [
        *elementwise.KERNELS,
        *movement.KERNELS,
        *reduce.KERNELS,
        *integral_image.KERNELS,
        *tiles.kernels(traits),
        *images.KERNELS,
        *lines.KERNELS,
    ]


def implementation(call: Call[Any], traits: Traits) -> str:
    """What `info` calls the code that runs `call`."""
    name, dtype = call.operation.name, (call.inputs or call.outputs)[0].dtype
    path = traits.path if name in products.RECORDERS and not dtype.is_float else "portable"
    return f"{name}_{dtype}_{path}"
