"""Every public kernel, by name."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from transom.errors import UnknownKernelError, quote, suggest
from transom.ops import concatenate, elementwise, gemmlowp, gemmlowp_stages, integral_image, reduce
from transom.ops.kernel import Kernel

_DEFINITIONS: tuple[Kernel[Any], ...] = (
    elementwise.Add(),
    reduce.Reduce(),
    integral_image.IntegralImage(),
    concatenate.Concatenate(),
    concatenate.DepthConcatenate(),
    gemmlowp.Gemmlowp(),
    gemmlowp_stages.MatrixAReduction(),
    gemmlowp_stages.MatrixBReduction(),
    gemmlowp_stages.OffsetContribution(),
    gemmlowp_stages.OutputStageKernel(),
)

KERNELS: Mapping[str, Kernel[Any]] = {kernel.name: kernel for kernel in _DEFINITIONS}


def find_kernel(name: str) -> Kernel[Any]:
    """The kernel of this name, in any letter case."""
    kernel = KERNELS.get(name) or KERNELS.get(str(name).lower())
    if kernel is None:
        raise UnknownKernelError(f"no kernel is called {quote(name)}", suggest(name, KERNELS))
    return kernel
