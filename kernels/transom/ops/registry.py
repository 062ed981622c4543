"""Every public kernel, by name."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from transom.errors import UnknownKernelError, quote, suggest
from transom.expr.formula import Code
from transom.ops.elementwise import (
    absolute_difference,
    activation,
    binary,
    bitwise,
    compare,
    conversion,
    divide,
    selection,
    unary,
)
from transom.ops.indexing import concatenate, extension, gather, movement, pad, scatter, suppression
from transom.ops.kernel import Kernel
from transom.ops.linalg import blockwise, fft, gemm, gemmlowp, gemmlowp_stages
from transom.ops.nn import (
    argmax_pool,
    attention,
    conv3d,
    conv_transpose,
    convolution,
    normalize,
    pool3d,
    pooling,
    quantize_dynamic,
    softmax,
)
from transom.ops.params import Choice
from transom.ops.recurrent import floats, quantized
from transom.ops.reduce import cumsum, top_k
from transom.ops.reduce import kernel as reduce
from transom.ops.vision import (
    add_weighted,
    box_decoding,
    color,
    crop_resize,
    grid_sample,
    histogram,
    integral_image,
    linear_filters,
    lookup,
    polar,
    rank_filter,
    remap,
    resize,
    roi_align,
    roi_pool,
    threshold,
)
from transom.ops.vision.features import canny, fast, flow, harris, hog, maxima, points

_DEFINITIONS: tuple[Kernel[Any], ...] = (
    binary.Add(),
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
    binary.Extremum(largest=False),
    binary.Extremum(largest=True),
    absolute_difference.AbsoluteDifference(),
    compare.Compare(),
    top_k.TopK(),
    activation.ActivationKernel(),
    unary.Unary(),
    unary.Power(),
    divide.Divide(),
    bitwise.Bitwise(),
    selection.Where(),
    selection.Prelu(),
    add_weighted.AddWeighted(),
    threshold.Threshold(),
    polar.Polar(),
    lookup.Lookup(),
    histogram.Histogram(),
    histogram.EqualizeHistogram(),
    color.ConvertColor(),
    box_decoding.DecodeBoxes(),
    conversion.Quantize(),
    conversion.Dequantize(),
    conversion.Cast(),
    gemm.Gemm(),
    blockwise.GemmBlockwise(),
    attention.Attention(),
    convolution.CONV2D,
    convolution.DepthwiseConv2d(),
    conv_transpose.ConvTranspose2d(),
    conv3d.Conv3d(),
    pooling.Pool2d(),
    pool3d.Pool3d(),
    argmax_pool.ArgmaxPool2d(),
    softmax.Softmax(),
    floats.Rnn(),
    floats.Gru(),
    floats.Lstm(),
    quantized.LstmQuantized(),
    fft.Fft(),
    normalize.Normalize(),
    cumsum.Cumsum(),
    quantize_dynamic.QuantizeDynamic(),
    linear_filters.Filter2d(),
    linear_filters.Blur(),
    linear_filters.Sobel(),
    rank_filter.RankFilter(),
    resize.Resize(),
    remap.Remap(),
    remap.Warp(),
    grid_sample.GridSample(),
    roi_align.RoiAlign(),
    roi_pool.RoiPool(),
    crop_resize.CropResize(),
    canny.Canny(),
    fast.FastScore(),
    harris.HarrisScore(),
    maxima.SuppressNonMaxima(),
    points.FindPoints(),
    hog.Hog(),
    flow.OpticalFlow(),
    movement.Transpose(),
    movement.Reshape(),
    movement.ExpandDims(),
    movement.Squeeze(),
    movement.Slice(),
    pad.Pad(),
    extension.Tile(),
    gather.Gather(),
    scatter.Scatter(),
    suppression.NonMaxSuppression(),
)

KERNELS: Mapping[str, Kernel[Any]] = {kernel.name: kernel for kernel in _DEFINITIONS}
_VARIANTS = ("function", "op", "kind")


def find_kernel(name: str) -> Kernel[Any]:
    """The kernel of this name, in any letter case."""
    kernel = KERNELS.get(name) or KERNELS.get(str(name).lower())
    if kernel is None:
        raise UnknownKernelError(f"no kernel is called {quote(name)}", _suggest(name))
    return kernel


def _suggest(name: str) -> str:
    """Elsewhere relu and median_blur are kernels, and here they are the values of params."""
    value = str(name).lower().removesuffix("_blur").removesuffix("_filter")
    ways = [
        f"{kernel.name} with {param.name}={value}"
        for kernel in _DEFINITIONS
        for param in kernel.params
        if isinstance(param, Choice) and param.name in _VARIANTS and value in param.choices
    ]
    return f"did you mean {' or '.join(ways)}?" if ways else suggest(name, KERNELS)


def formulas_by_kernel() -> dict[str, list[Code]]:
    """The code of every formula, listed under the first kernel that has it."""
    owners: dict[Code, str] = {}
    for kernel in _DEFINITIONS:
        for formula in kernel.formulas():
            owners.setdefault(formula.code, kernel.name)
    return {name: [code for code in owners if owners[code] == name] for name in owners.values()}
