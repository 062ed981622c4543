"""For each operation, the function that records its launches. Importing a module registers it."""

from __future__ import annotations

import importlib
import pkgutil
from typing import Any, cast

from transom.backends.opencl.recorders import elementwise, products, stencil, tiles
from transom.backends.opencl.source import DECLARED, EntryPoint
from transom.backends.opencl.traits import Traits
from transom.core.dtypes import DType
from transom.ops.linalg.matmul import Matmul
from transom.ops.nn.convolution import Conv2d
from transom.ops.operation import Call
from transom.ops.registry import KERNELS
from transom.ops.vision.stencil import Stencil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

_USUAL_FILES = ("copy", "reduce_floats", "reduce", "depthwise", "sample", "softmax")
_USUAL_MAPS = ("add", "quantize", "dequantize")
_USUAL_TYPES = {DType.U8, DType.S8, DType.F32}


def usual_kernels(traits: Traits) -> list[EntryPoint]:
    """The few that most models need, for a warm-up. The rest are built when first used."""
    written = (kernel for file in _USUAL_FILES for kernel in DECLARED if kernel.file == file)
    codes = dict.fromkeys(each.code for name in _USUAL_MAPS for each in KERNELS[name].formulas())
    usual = [code for code in codes if _USUAL_TYPES.issuperset((code.output, *code.inputs))]
    pools = cast(Stencil, KERNELS["pool2d"]).typical_calls()
    folds = dict.fromkeys(stencil.stencil_kernel(call)[0] for call in pools)
    return [*written, *tiles.kernels(traits), *folds, *map(elementwise.map_kernel, usual)]


def implementation(call: Call[Any], traits: Traits) -> str:
    """What `info` calls the code that runs `call`."""
    name, dtype = call.operation.name, (call.inputs or call.outputs)[0].dtype
    in_tiles = isinstance(call.operation, Matmul | Conv2d) and not products.is_depthwise(call)
    path = traits.path if in_tiles and not dtype.is_float else "portable"
    return f"{name}_{dtype}_{path}"
