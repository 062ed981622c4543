"""Every public kernel, by name."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from transom.errors import UnknownKernelError, quote, suggest
from transom.ops.elementwise import activation, binary, conversion
from transom.ops.elementwise import base as elementwise
from transom.ops.indexing import concatenate, movement
from transom.ops.kernel import Kernel
from transom.ops.linalg import gemm, gemmlowp, gemmlowp_stages
from transom.ops.nn import along_axis, convolution, pooling
from transom.ops.reduce import kernel as reduce
from transom.ops.vision import integral_image, resize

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
    binary.Subtract(),
    binary.Multiply(),
    binary.MINIMUM,
    binary.MAXIMUM,
    binary.Compare(),
    along_axis.TopK(),
    activation.ActivationKernel(),
    conversion.Quantize(),
    conversion.Dequantize(),
    conversion.Cast(),
    gemm.Gemm(),
    convolution.Conv2d(),
    convolution.DepthwiseConv2d(),
    pooling.Pool2d(),
    along_axis.Softmax(),
    resize.Resize(),
    movement.Transpose(),
    movement.Reshape(),
    movement.Slice(),
    movement.Pad(),
)

KERNELS: Mapping[str, Kernel[Any]] = {kernel.name: kernel for kernel in _DEFINITIONS}


def find_kernel(name: str) -> Kernel[Any]:
    """The kernel of this name, in any letter case."""
    kernel = KERNELS.get(name) or KERNELS.get(str(name).lower())
    if kernel is None:
        raise UnknownKernelError(f"no kernel is called {quote(name)}", suggest(name, KERNELS))
    return kernel
