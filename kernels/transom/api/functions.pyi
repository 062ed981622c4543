# Generated from the kernel definitions by `make docs`.
# fmt: off
# ruff: noqa
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from numpy.typing import ArrayLike

from transom.core.dtypes import DTypeLike, HostArray
from transom.core.spec import Spec
from transom.core.tensor import Tensor

TensorLike: TypeAlias = Tensor | ArrayLike
OutputLike: TypeAlias = DTypeLike | Spec | Tensor | HostArray

__all__ = [
    "absolute_difference",
    "activation",
    "add",
    "add_weighted",
    "argmax_pool2d",
    "attention",
    "bitwise",
    "blur",
    "canny",
    "cast",
    "compare",
    "concatenate",
    "conv2d",
    "conv3d",
    "conv_transpose2d",
    "convert_color",
    "crop_resize",
    "cumsum",
    "decode_boxes",
    "depth_concatenate",
    "depthwise_conv2d",
    "dequantize",
    "divide",
    "equalize_histogram",
    "expand_dims",
    "fast_score",
    "fft",
    "filter2d",
    "find_points",
    "gather",
    "gemm",
    "gemm_blockwise",
    "gemmlowp",
    "gemmlowp_matrix_a_reduction",
    "gemmlowp_matrix_b_reduction",
    "gemmlowp_offset_contribution",
    "gemmlowp_output_stage",
    "grid_sample",
    "gru",
    "harris_score",
    "histogram",
    "hog",
    "integral_image",
    "lookup",
    "lstm",
    "lstm_quantized",
    "maximum",
    "minimum",
    "multiply",
    "non_max_suppression",
    "normalize",
    "optical_flow",
    "pad",
    "polar",
    "pool2d",
    "pool3d",
    "power",
    "prelu",
    "quantize",
    "quantize_dynamic",
    "rank_filter",
    "reduce",
    "remap",
    "reshape",
    "resize",
    "rnn",
    "roi_align",
    "roi_pool",
    "scatter",
    "slice",
    "sobel",
    "softmax",
    "squeeze",
    "subtract",
    "suppress_non_maxima",
    "threshold",
    "tile",
    "top_k",
    "transpose",
    "unary",
    "warp",
    "where",
]

def add(a: TensorLike, b: TensorLike, *, policy: Literal['saturate', 'wrap'] = 'saturate', rounding: Literal['acl', 'onnx'] = 'acl', out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Element-wise sum, with broadcasting.

    Args:
        a: The first operand.
        b: The second; shapes broadcast.
        policy: What an integer result does when it overflows.
        rounding: How a quantized output is rounded: as ACL does, or as ONNX does, once and with ties to even.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def reduce(x: TensorLike, *, op: Literal['sum', 'mean', 'sum_square', 'prod', 'min', 'max', 'argmin', 'argmax'], axis: int | Sequence[int] | str | None = None, keepdims: bool = False, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Sum, mean, sum of squares, product, extremes or their indices, over any axes.

    Args:
        x: The tensor to reduce.
        op: The reduction.
        axis: An axis, a list or all (the default). An index op takes one, or all for a flat index.
        keepdims: Keep reduced axes, with size 1.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def integral_image(x: TensorLike, *, layout: Literal['hwc', 'chw', 'nhwc', 'nchw'] | None = None, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Each pixel's sum over everything above and to the left of it.

    Args:
        x: An image [H, W], planes [..., H, W], or by layout [..., H, W, C].
        layout: Whether channels come last (hwc, nhwc) or first (chw, nchw). If left out it is chw, and a shape that looks like the other order is refused: one with 1, 3 or 4 in the other place, and sides of at least 16.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def concatenate(tensors: Sequence[TensorLike], *, axis: int = 0, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Joins tensors along an axis.

    Args:
        tensors: The tensors to join, in order.
        axis: The axis along which they follow each other.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def depth_concatenate(tensors: Sequence[TensorLike], *, layout: Literal['hwc', 'chw', 'nhwc', 'nchw'] | None = None, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Joins images along their channels, centring smaller planes.

    Args:
        tensors: [C, H, W] or [N, C, H, W]; or channels last, by layout.
        layout: Whether channels come last (hwc, nhwc) or first (chw, nchw). If left out it is chw, and a shape that looks like the other order is refused: one with 1, 3 or 4 in the other place, and sides of at least 16.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def gemmlowp(a: TensorLike, b: TensorLike, bias: TensorLike | None = None, *, transpose_b: bool = False, qmin: int | None = None, qmax: int | None = None, rounding: Literal['acl', 'onnx'] = 'acl', offset: float | Sequence[float] | None = None, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Exact 8-bit matrix product, to s32, s64, f32 or requantized 8 bits.

    Args:
        a: [..., M, K].
        b: [..., K, N]; batch axes broadcast, and per-channel scales run along N.
        bias: [N], added to the sums.
        transpose_b: b is stored as [..., N, K].
        qmin: The lowest stored value of a quantized output.
        qmax: The highest stored value of a quantized output.
        rounding: How a quantized output is rounded: as ACL does, or as ONNX does, once and with ties to even.
        offset: A real bias, which need not be a multiple of the inputs' scales: one, or one per channel.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def gemmlowp_matrix_a_reduction(a: TensorLike, *, scalar: int = 1, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Row sums of a product's left matrix.

    Args:
        a: [..., M, K].
        scalar: Multiplies each sum.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def gemmlowp_matrix_b_reduction(b: TensorLike, *, scalar: int = 1, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Column sums of a product's right matrix.

    Args:
        b: [..., K, N].
        scalar: Multiplies each sum.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def gemmlowp_offset_contribution(mm: TensorLike, a_row_sums: TensorLike, b_col_sums: TensorLike, *, k: int, a_zero_point: int, b_zero_point: int, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Corrects a product of stored values for the zero points.

    Args:
        mm: [..., M, N], the product of the stored values.
        a_row_sums: [..., M].
        b_col_sums: [N].
        k: The depth of the product.
        a_zero_point: a's zero point.
        b_zero_point: b's zero point.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def gemmlowp_output_stage(x: TensorLike, bias: TensorLike | None = None, *, multiplier: int | Sequence[int], shift: int | Sequence[int], qmin: int | None = None, qmax: int | None = None, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Requantizes sums by a fixed-point multiplier and a shift.

    Args:
        x: The sums.
        bias: One per index of the last axis.
        multiplier: A fraction of 2^31: one, or one per index of the last axis.
        shift: Places to the right, or to the left if negative; likewise.
        qmin: The lowest stored value of a quantized output.
        qmax: The highest stored value of a quantized output.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def subtract(a: TensorLike, b: TensorLike, *, policy: Literal['saturate', 'wrap'] = 'saturate', rounding: Literal['acl', 'onnx'] = 'acl', out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Element-wise difference, with broadcasting.

    Args:
        a: The first operand.
        b: The second; shapes broadcast.
        policy: What an integer result does when it overflows.
        rounding: How a quantized output is rounded: as ACL does, or as ONNX does, once and with ties to even.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def multiply(a: TensorLike, b: TensorLike, *, policy: Literal['saturate', 'wrap'] = 'saturate', rounding: Literal['acl', 'onnx'] = 'acl', out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Element-wise product, with broadcasting.

    Args:
        a: The first operand.
        b: The second; shapes broadcast.
        policy: What an integer result does when it overflows.
        rounding: How a quantized output is rounded: as ACL does, or as ONNX does, once and with ties to even.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def minimum(a: TensorLike, b: TensorLike, *, rounding: Literal['acl', 'onnx'] = 'acl', out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Element-wise minimum, with broadcasting.

    Args:
        a: The first operand.
        b: The second; shapes broadcast.
        rounding: How a quantized output is rounded: as ACL does, or as ONNX does, once and with ties to even.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def maximum(a: TensorLike, b: TensorLike, *, rounding: Literal['acl', 'onnx'] = 'acl', out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Element-wise maximum, with broadcasting.

    Args:
        a: The first operand.
        b: The second; shapes broadcast.
        rounding: How a quantized output is rounded: as ACL does, or as ONNX does, once and with ties to even.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def absolute_difference(a: TensorLike, b: TensorLike, *, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Element-wise distance, with broadcasting.

    Args:
        a: The first operand.
        b: The second; shapes broadcast.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def compare(a: TensorLike, b: TensorLike, *, op: Literal['eq', 'ne', 'lt', 'le', 'gt', 'ge'], out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Element-wise comparison to a mask of 255 and 0, with broadcasting.

    Args:
        a: The first operand.
        b: The second; shapes broadcast.
        op: The comparison.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

class TopKOutputs(NamedTuple):
    values: Tensor
    indices: Tensor

def top_k(x: TensorLike, *, k: int, axis: int = -1, largest: bool = True, values: OutputLike | None = None, indices: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> TopKOutputs:
    """The k largest or smallest values along an axis, in order, with their indices.

    Args:
        x: The values to choose from.
        k: How many to keep of each line.
        axis: The axis along which the lines run.
        largest: Keep the largest; false keeps the smallest.
        values: A dtype, a Spec, or an array or Tensor to fill.
        indices: A dtype, a Spec, or an array or Tensor to fill.
    """

def activation(x: TensorLike, *, function: Literal['relu', 'clamp', 'leaky_relu', 'hard_sigmoid', 'hard_swish', 'sigmoid', 'tanh', 'silu', 'gelu', 'gelu_tanh', 'elu', 'softplus', 'mish'], min: float | None = None, max: float | None = None, alpha: float | None = None, beta: float | None = None, rounding: Literal['acl', 'onnx'] = 'acl', out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """An activation function of each element, such as relu, gelu, sigmoid or silu.

    Args:
        x: The values.
        function: The function to apply.
        min: Clamp results to at least this real value.
        max: Clamp results to at most this real value.
        alpha: The slope: 0.01 for leaky_relu, 0.2 for hard_sigmoid, 1 for silu and elu.
        beta: The offset of hard_sigmoid: 0.5.
        rounding: How a quantized output is rounded: as ACL does, or as ONNX does, once and with ties to even.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def unary(x: TensorLike, *, function: Literal['abs', 'negative', 'sign', 'floor', 'ceil', 'round', 'sqrt', 'reciprocal', 'rsqrt', 'exp', 'log', 'erf', 'sin', 'cos'], out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """A mathematical function of each element, such as sqrt, exp, log, erf or sin.

    Args:
        x: The values.
        function: The function to apply.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def power(a: TensorLike, b: TensorLike, *, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Each element of a to the power of b's, with broadcasting.

    Args:
        a: The first operand.
        b: The second; shapes broadcast.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def divide(a: TensorLike, b: TensorLike, *, op: Literal['divide', 'floor_divide', 'fmod', 'mod'] = 'divide', out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Element-wise quotient or remainder, with broadcasting.

    Args:
        a: The first operand.
        b: The second; shapes broadcast.
        op: What to compute.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def bitwise(a: TensorLike, b: TensorLike | None = None, *, op: Literal['and', 'or', 'xor', 'not', 'left_shift', 'right_shift'], out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """And, or, xor, not and shifts of integers, with broadcasting.

    Args:
        a: The first operand.
        b: The second, or the count of a shift; none for `not`.
        op: The operation.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def where(condition: TensorLike, a: TensorLike, b: TensorLike, *, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """a where the condition is not 0 and b elsewhere, with broadcasting.

    Args:
        condition: A mask, such as compare gives.
        a: The values where it is not 0.
        b: The values where it is 0.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def prelu(x: TensorLike, slope: TensorLike, *, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """x where it is positive and x * slope elsewhere, with broadcasting.

    Args:
        x: The values.
        slope: Usually one for each channel.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def add_weighted(a: TensorLike, b: TensorLike, *, alpha: float, beta: float, gamma: float = 0.0, convention: Literal['opencv', 'acl'] = 'opencv', out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """a * alpha + b * beta + gamma, with broadcasting: a blend of two pictures.

    Args:
        a: The first operand.
        b: The second; shapes broadcast.
        alpha: The weight of a.
        beta: The weight of b.
        gamma: What is added to their sum.
        convention: Whose rounding and ties to follow.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def threshold(x: TensorLike, *, threshold: float, mode: Literal['binary', 'binary_inv', 'trunc', 'to_zero', 'to_zero_inv'] = 'binary', upper: float | None = None, true_value: float = 255.0, false_value: float = 0.0, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Sets, clips or clears the values above a threshold, or within a range.

    Args:
        x: The values, in any shape.
        threshold: The highest value that does not pass.
        mode: What the values become.
        upper: The highest value that passes, if any.
        true_value: What `binary` gives where x passes.
        false_value: What it gives elsewhere.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

class PolarOutputs(NamedTuple):
    magnitude: Tensor
    phase: Tensor

def polar(gx: TensorLike, gy: TensorLike, *, norm: Literal['l2', 'l1'] = 'l2', signed: bool = True, magnitude: OutputLike | None = None, phase: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> PolarOutputs:
    """The magnitude and the direction of gradients, such as sobel gives.

    Args:
        gx: The gradient along x.
        gy: That along y, in the same shape.
        norm: The magnitude's norm.
        signed: Whether opposite directions differ.
        magnitude: A dtype, a Spec, or an array or Tensor to fill.
        phase: A dtype, a Spec, or an array or Tensor to fill.
    """

def lookup(x: TensorLike, table: TensorLike, *, offset: int = 0, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Each value's entry in a table, such as a gamma curve.

    Args:
        x: The values, in any shape.
        table: [n], or [n, C] for x of [..., C].
        offset: The entry for 0.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def histogram(x: TensorLike, *, bins: int = 256, range: int | Sequence[int] = (0, 256), layout: Literal['hwc', 'chw', 'nhwc', 'nchw'] | None = None, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """How many pixels of each channel fall in each bin.

    Args:
        x: [N, H, W, C], [H, W, C] or [H, W]; or with channels first, by layout.
        bins: How many bins.
        range: [lo, hi]; hi itself is left out.
        layout: Whether channels come last (hwc, nhwc) or first (chw, nchw). If left out it is hwc, and a shape that looks like the other order is refused: one with 1, 3 or 4 in the other place, and sides of at least 16.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def equalize_histogram(x: TensorLike, *, convention: Literal['opencv', 'acl'] = 'opencv', layout: Literal['hwc', 'chw', 'nhwc', 'nchw'] | None = None, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Spreads each channel's values over 0 to 255, by how common they are.

    Args:
        x: [N, H, W, C], [H, W, C] or [H, W]; or with channels first, by layout.
        convention: Whose rounding and ties to follow.
        layout: Whether channels come last (hwc, nhwc) or first (chw, nchw). If left out it is hwc, and a shape that looks like the other order is refused: one with 1, 3 or 4 in the other place, and sides of at least 16.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def convert_color(x: TensorLike, *, source: Literal['rgb', 'bgr', 'rgba', 'bgra', 'gray', 'yuyv', 'uyvy', 'nv12', 'nv21', 'iyuv', 'yuv444'], target: Literal['rgb', 'bgr', 'rgba', 'bgra', 'gray', 'nv12', 'nv21', 'iyuv', 'yuv444'], convention: Literal['opencv', 'acl'] = 'opencv', layout: Literal['hwc', 'chw', 'nhwc', 'nchw'] | None = None, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Converts among RGB, gray and the YUV formats of cameras and video.

    Args:
        x: A frame in the source's shape, or a batch.
        source: The format of x.
        target: The output's.
        convention: Whose rounding and ties to follow.
        layout: Whether channels come last (hwc, nhwc) or first (chw, nchw). If left out it is hwc, and a shape that looks like the other order is refused: one with 1, 3 or 4 in the other place, and sides of at least 16.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def decode_boxes(anchors: TensorLike, deltas: TensorLike, *, divisors: float | Sequence[float] = (1.0, 1.0, 1.0, 1.0), max_log_size: float = 4.135167, offset: float = 0.0, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Anchor boxes, moved and scaled by a detector's deltas.

    Args:
        anchors: [..., 4].
        deltas: [..., 4]; shapes broadcast.
        divisors: Of dx, dy, dw and dh.
        max_log_size: The most that dw and dh count for.
        offset: 1 if a box includes its last pixel.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def quantize(x: TensorLike, *, rounding: Literal['acl', 'onnx'] = 'acl', out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """From f32 to a quantized type, or from one quantization to another.

    Args:
        x: Real values, or quantized ones to requantize.
        rounding: How a quantized output is rounded: as ACL does, or as ONNX does, once and with ties to even.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def dequantize(x: TensorLike, *, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """From a quantized type to f32.

    Args:
        x: Quantized values.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def cast(x: TensorLike, *, policy: Literal['saturate', 'wrap', 'refuse'] = 'saturate', out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """From one unquantized type to another.

    Args:
        x: The values to convert.
        policy: What an integer result does when it overflows.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def gemm(a: TensorLike, b: TensorLike, bias: TensorLike | None = None, *, transpose_b: bool = False, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Float matrix product with an optional bias.

    Args:
        a: [..., M, K].
        b: [..., K, N]; batch axes broadcast.
        bias: [N], added to the sums.
        transpose_b: b is stored as [..., N, K].
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def gemm_blockwise(a: TensorLike, b: TensorLike, scales: TensorLike, zero_points: TensorLike | None = None, bias: TensorLike | None = None, *, bits: int = 4, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Float matrix product with weights of 4 or 8 bits, scaled block by block.

    Args:
        a: [..., K].
        b: [N, blocks, bytes], the values of q.
        scales: [N, blocks].
        zero_points: [N, blocks], a byte each, below 2^bits; by default 2^(bits - 1).
        bias: [N], added to the sums.
        bits: The width of a weight: 4 or 8.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def attention(q: TensorLike, k: TensorLike, v: TensorLike, mask: TensorLike | None = None, *, scale: float | None = None, causal: bool = False, offset: int = 0, softcap: float | None = None, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Scaled dot-product attention, in memory that grows only with the length.

    Args:
        q: [..., Hq, L, D], the queries; batch axes broadcast.
        k: [..., Hk, S, D], the keys. Hk divides Hq. S is at most 2^20, and D 2^16.
        v: [..., Hk, S, E], the values. E is at most 2^16.
        mask: Broadcasts to [..., Hq, L, S].
        scale: The factor on the scores; by default 1 / sqrt(D).
        causal: Query i sees only the keys up to i + offset.
        offset: With `causal`, how many keys come first: S - L for a cache.
        softcap: A positive bound on the size of the scores.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def conv2d(x: TensorLike, weights: TensorLike, bias: TensorLike | None = None, *, stride: int | Sequence[int] = (1,), padding: int | Sequence[int] = (0,), dilation: int | Sequence[int] = (1,), min: float | None = None, max: float | None = None, qmin: int | None = None, qmax: int | None = None, rounding: Literal['acl', 'onnx'] = 'acl', offset: float | Sequence[float] | None = None, groups: int = 1, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Two-dimensional convolution, in floats or exact 8 bits.

    Args:
        x: [N, H, W, C].
        weights: [O, KH, KW, C / groups]; per-channel scales run along O.
        bias: [O], added to the sums.
        stride: [vertical, horizontal], or one for both.
        padding: [top, bottom, left, right], [vertical, horizontal] or one number for all sides.
        dilation: The distance between taps, likewise.
        min: Clamp results to at least this real value.
        max: Clamp results to at most this real value.
        qmin: The lowest stored value of a quantized output.
        qmax: The highest stored value of a quantized output.
        rounding: How a quantized output is rounded: as ACL does, or as ONNX does, once and with ties to even.
        offset: A real bias, which need not be a multiple of the inputs' scales: one, or one per channel.
        groups: Convolve this many runs of channels separately.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def depthwise_conv2d(x: TensorLike, weights: TensorLike, bias: TensorLike | None = None, *, stride: int | Sequence[int] = (1,), padding: int | Sequence[int] = (0,), dilation: int | Sequence[int] = (1,), min: float | None = None, max: float | None = None, qmin: int | None = None, qmax: int | None = None, rounding: Literal['acl', 'onnx'] = 'acl', offset: float | Sequence[float] | None = None, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Two-dimensional convolution of each channel by itself, in floats or exact 8 bits.

    Args:
        x: [N, H, W, C].
        weights: [KH, KW, C * M]; per-channel scales run along the last axis.
        bias: [C * M], added to the sums.
        stride: [vertical, horizontal], or one for both.
        padding: [top, bottom, left, right], [vertical, horizontal] or one number for all sides.
        dilation: The distance between taps, likewise.
        min: Clamp results to at least this real value.
        max: Clamp results to at most this real value.
        qmin: The lowest stored value of a quantized output.
        qmax: The highest stored value of a quantized output.
        rounding: How a quantized output is rounded: as ACL does, or as ONNX does, once and with ties to even.
        offset: A real bias, which need not be a multiple of the inputs' scales: one, or one per channel.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def conv_transpose2d(x: TensorLike, weights: TensorLike, bias: TensorLike | None = None, *, stride: int | Sequence[int] = (1,), padding: int | Sequence[int] = (0,), dilation: int | Sequence[int] = (1,), min: float | None = None, max: float | None = None, qmin: int | None = None, qmax: int | None = None, rounding: Literal['acl', 'onnx'] = 'acl', offset: float | Sequence[float] | None = None, groups: int = 1, output_padding: int | Sequence[int] = (0,), out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Transposed convolution, or deconvolution, in floats or exact 8 bits.

    Args:
        x: [N, H, W, C].
        weights: [O, KH, KW, C / groups]; per-channel scales run along O.
        bias: [O], added to the sums.
        stride: [vertical, horizontal], or one for both.
        padding: [top, bottom, left, right], [vertical, horizontal] or one number for all sides.
        dilation: The distance between taps, likewise.
        min: Clamp results to at least this real value.
        max: Clamp results to at most this real value.
        qmin: The lowest stored value of a quantized output.
        qmax: The highest stored value of a quantized output.
        rounding: How a quantized output is rounded: as ACL does, or as ONNX does, once and with ties to even.
        offset: A real bias, which need not be a multiple of the inputs' scales: one, or one per channel.
        groups: Convolve this many runs of channels separately.
        output_padding: Rows to add at the bottom and columns at the right, or one number for both.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def conv3d(x: TensorLike, weights: TensorLike, bias: TensorLike | None = None, *, stride: int | Sequence[int] = (1,), padding: int | Sequence[int] = (0,), dilation: int | Sequence[int] = (1,), min: float | None = None, max: float | None = None, qmin: int | None = None, qmax: int | None = None, rounding: Literal['acl', 'onnx'] = 'acl', offset: float | Sequence[float] | None = None, groups: int = 1, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Three-dimensional convolution, in floats or exact 8 bits.

    Args:
        x: [N, D, H, W, C].
        weights: [O, KD, KH, KW, C / groups]; per-channel scales run along O.
        bias: [O], added to the sums.
        stride: [depth, vertical, horizontal], or one for all.
        padding: [front, back, top, bottom, left, right], one number for each axis, or one for all sides.
        dilation: The distance between taps, as for stride.
        min: Clamp results to at least this real value.
        max: Clamp results to at most this real value.
        qmin: The lowest stored value of a quantized output.
        qmax: The highest stored value of a quantized output.
        rounding: How a quantized output is rounded: as ACL does, or as ONNX does, once and with ties to even.
        offset: A real bias, which need not be a multiple of the inputs' scales: one, or one per channel.
        groups: Convolve this many runs of channels separately.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def pool2d(x: TensorLike, *, op: Literal['max', 'average'], size: int | Sequence[int] | None = None, stride: int | Sequence[int] | None = None, padding: int | Sequence[int] = (0,), exclude_padding: bool = True, ceil_mode: bool = False, rounding: Literal['acl', 'onnx'] = 'acl', layout: Literal['hwc', 'chw', 'nhwc', 'nchw'] | None = None, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """The maximum or the average of each footprint of an image.

    Args:
        x: [N, H, W, C], [H, W, C] or [H, W]; or with channels first, by layout.
        op: What to take of each footprint.
        size: [height, width]; by default the whole plane.
        stride: [vertical, horizontal]; by default size.
        padding: [top, bottom, left, right], [vertical, horizontal] or one number for all sides.
        exclude_padding: An average does not count padding.
        ceil_mode: Keep a last footprint that overhangs the padded image.
        rounding: How a quantized output is rounded: as ACL does, or as ONNX does, once and with ties to even.
        layout: Whether channels come last (hwc, nhwc) or first (chw, nchw). If left out it is hwc, and a shape that looks like the other order is refused: one with 1, 3 or 4 in the other place, and sides of at least 16.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def pool3d(x: TensorLike, *, op: Literal['max', 'average'], size: int | Sequence[int] | None = None, stride: int | Sequence[int] | None = None, padding: int | Sequence[int] = (0,), exclude_padding: bool = True, ceil_mode: bool = False, rounding: Literal['acl', 'onnx'] = 'acl', layout: Literal['dhwc', 'cdhw', 'ndhwc', 'ncdhw'] | None = None, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """The maximum or the average of each footprint of a volume.

    Args:
        x: [N, D, H, W, C] or [D, H, W, C]; or with channels first, by layout.
        op: What to take of each footprint.
        size: [depth, height, width]; by default the whole volume.
        stride: [depth, vertical, horizontal]; by default size.
        padding: [front, back, top, bottom, left, right], one number for each axis, or one for all sides.
        exclude_padding: An average does not count padding.
        ceil_mode: Keep a last footprint that overhangs the padded image.
        rounding: How a quantized output is rounded: as ACL does, or as ONNX does, once and with ties to even.
        layout: Whether channels come last (dhwc, ndhwc) or first (cdhw, ncdhw). If left out it is dhwc, and a shape that looks like the other order is refused: one with 1, 3 or 4 in the other place, and sides of at least 16.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

class ArgmaxPool2DOutputs(NamedTuple):
    values: Tensor
    indices: Tensor

def argmax_pool2d(x: TensorLike, *, size: int | Sequence[int] | None = None, stride: int | Sequence[int] | None = None, padding: int | Sequence[int] = (0,), ceil_mode: bool = False, layout: Literal['hwc', 'chw', 'nhwc', 'nchw'] | None = None, values: OutputLike | None = None, indices: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> ArgmaxPool2DOutputs:
    """The largest cell of each footprint of an image, and where it lies.

    Args:
        x: [N, H, W, C], [H, W, C] or [H, W]; or with channels first, by layout.
        size: [height, width]; by default the whole plane.
        stride: [vertical, horizontal]; by default size.
        padding: [top, bottom, left, right], [vertical, horizontal] or one number for all sides.
        ceil_mode: Keep a last footprint that overhangs the padded image.
        layout: Whether channels come last (hwc, nhwc) or first (chw, nchw). If left out it is hwc, and a shape that looks like the other order is refused: one with 1, 3 or 4 in the other place, and sides of at least 16.
        values: A dtype, a Spec, or an array or Tensor to fill.
        indices: A dtype, a Spec, or an array or Tensor to fill.
    """

def softmax(x: TensorLike, *, axis: int = -1, beta: float = 1.0, log: bool = False, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Exponentials along an axis, scaled to sum to one.

    Args:
        x: The scores.
        axis: The axis along which the lines run.
        beta: A positive factor on the scores.
        log: Give the logarithms. Only for floats.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

class RnnOutputs(NamedTuple):
    out: Tensor
    h: Tensor

def rnn(x: TensorLike, weights: TensorLike, recurrent: TensorLike, bias: TensorLike | None = None, h0: TensorLike | None = None, lengths: TensorLike | None = None, *, function: Literal['tanh', 'relu', 'sigmoid'] = 'tanh', reverse: bool = False, out: OutputLike | None = None, h: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> RnnOutputs:
    """A simple recurrent layer.

    Args:
        x: [T, N, I]: T steps of N sequences.
        weights: W, [H, I].
        recurrent: R, [H, H].
        bias: [H].
        h0: [N, H], the first state.
        lengths: [N], from 0 to T. A row takes only the steps t < its length.
        function: The activation.
        reverse: Take the steps from the last to the first.
        out: A dtype, a Spec, or an array or Tensor to fill.
        h: A dtype, a Spec, or an array or Tensor to fill.
    """

class GruOutputs(NamedTuple):
    out: Tensor
    h: Tensor

def gru(x: TensorLike, weights: TensorLike, recurrent: TensorLike, bias: TensorLike | None = None, h0: TensorLike | None = None, lengths: TensorLike | None = None, recurrent_bias: TensorLike | None = None, *, reset_after: bool = True, reverse: bool = False, out: OutputLike | None = None, h: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> GruOutputs:
    """A layer of gated recurrent units.

    Args:
        x: [T, N, I]: T steps of N sequences.
        weights: W, [3 H, I].
        recurrent: R, [3 H, H].
        bias: [3 H].
        h0: [N, H], the first state.
        lengths: [N], from 0 to T. A row takes only the steps t < its length.
        recurrent_bias: [3 H].
        reset_after: Reset after the product, as PyTorch does.
        reverse: Take the steps from the last to the first.
        out: A dtype, a Spec, or an array or Tensor to fill.
        h: A dtype, a Spec, or an array or Tensor to fill.
    """

class LstmOutputs(NamedTuple):
    out: Tensor
    h: Tensor
    c: Tensor

def lstm(x: TensorLike, weights: TensorLike, recurrent: TensorLike, bias: TensorLike | None = None, h0: TensorLike | None = None, c0: TensorLike | None = None, lengths: TensorLike | None = None, peephole: TensorLike | None = None, norm: TensorLike | None = None, projection: TensorLike | None = None, projection_bias: TensorLike | None = None, *, coupled: bool = False, cell_clip: float | None = None, projection_clip: float | None = None, reverse: bool = False, out: OutputLike | None = None, h: OutputLike | None = None, c: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> LstmOutputs:
    """A layer of long short-term memory.

    Args:
        x: [T, N, I]: T steps of N sequences.
        weights: W, [4 H, I].
        recurrent: R, [4 H, P].
        bias: [4 H].
        h0: [N, P], the first state.
        c0: [N, H], the first cell state.
        lengths: [N], from 0 to T. A row takes only the steps t < its length.
        peephole: [3 H], for i, f and o.
        norm: [4 H], the gains of a layer norm of each gate.
        projection: [P, H]. Without it P is H.
        projection_bias: [P].
        coupled: The input gate is 1 - f.
        cell_clip: A positive limit on the size of c.
        projection_clip: A positive limit on the size of a projected h.
        reverse: Take the steps from the last to the first.
        out: A dtype, a Spec, or an array or Tensor to fill.
        h: A dtype, a Spec, or an array or Tensor to fill.
        c: A dtype, a Spec, or an array or Tensor to fill.
    """

class LstmQuantizedOutputs(NamedTuple):
    out: Tensor
    h: Tensor
    c: Tensor

def lstm_quantized(x: TensorLike, weights: TensorLike, recurrent: TensorLike, bias: TensorLike, h0: TensorLike, c0: TensorLike, lengths: TensorLike | None = None, peephole: TensorLike | None = None, norm: TensorLike | None = None, projection: TensorLike | None = None, projection_bias: TensorLike | None = None, *, gate_scales: float | Sequence[float] = (0.000244140625,), hidden_scale: float = 0.0078125, coupled: bool = False, cell_clip: float | None = None, reverse: bool = False, out: OutputLike | None = None, h: OutputLike | None = None, c: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> LstmQuantizedOutputs:
    """A layer of long short-term memory in 8- and 16-bit integers.

    Args:
        x: [T, N, I]: T steps of N sequences.
        weights: W, [4 H, I].
        recurrent: R, [4 H, P].
        bias: [4 H].
        h0: [N, P], the first state.
        c0: [N, H], the first cell state.
        lengths: [N], from 0 to T. A row takes only the steps t < its length.
        peephole: [3 H], for i, f and o.
        norm: [4 H], the gains of a layer norm of each gate.
        projection: [P, H]. Without it P is H.
        projection_bias: [P].
        gate_scales: The scale of z: one, or one for each gate.
        hidden_scale: The scale of what is projected.
        coupled: The input gate is 1 - f.
        cell_clip: A positive limit on the size of c.
        reverse: Take the steps from the last to the first.
        out: A dtype, a Spec, or an array or Tensor to fill.
        h: A dtype, a Spec, or an array or Tensor to fill.
        c: A dtype, a Spec, or an array or Tensor to fill.
    """

def fft(x: TensorLike, *, axis: int = -2, inverse: bool = False, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """The discrete Fourier transform along one axis, of any length.

    Args:
        x: The last axis is [real, imaginary], or [real]. The output has both.
        axis: The axis to transform; any but the last.
        inverse: From the spectrum back to the signal.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def normalize(x: TensorLike, weights: TensorLike | None = None, bias: TensorLike | None = None, *, op: Literal['layer', 'rms', 'l2'] = 'layer', axis: int | Sequence[int] | str = (-1,), epsilon: float | None = None, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Layer, RMS or L2 normalization over any axes, with weights and a bias.

    Args:
        x: The values.
        weights: Factors that broadcast to x.
        bias: Terms that broadcast to x.
        op: What to divide by.
        axis: An axis, a list or all.
        epsilon: By default 1e-5, and 1e-12 for l2.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def cumsum(x: TensorLike, *, axis: int = -1, exclusive: bool = False, reverse: bool = False, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Running sums along an axis.

    Args:
        x: The terms.
        axis: The axis along which the lines run.
        exclusive: Leave each element out of its own sum.
        reverse: Sum from the end of the axis.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

class QuantizeDynamicOutputs(NamedTuple):
    out: Tensor
    scale: Tensor
    zero_point: Tensor

def quantize_dynamic(x: TensorLike, *, out: OutputLike | None = None, scale: OutputLike | None = None, zero_point: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> QuantizeDynamicOutputs:
    """Floats to bytes, with a scale and zero point that are fitted to the values.

    Args:
        x: The values.
        out: A dtype, a Spec, or an array or Tensor to fill.
        scale: A dtype, a Spec, or an array or Tensor to fill.
        zero_point: A dtype, a Spec, or an array or Tensor to fill.
    """

def filter2d(x: TensorLike, weights: TensorLike, *, divisor: int = 1, border: Literal['reflect_101', 'replicate', 'constant'] = 'reflect_101', value: float = 0.0, convention: Literal['opencv', 'acl'] = 'opencv', layout: Literal['hwc', 'chw', 'nhwc', 'nchw'] | None = None, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """A weighted sum of each pixel's neighbourhood, in each channel.

    Args:
        x: [N, H, W, C], [H, W, C] or [H, W]; or with channels first, by layout.
        weights: [KH, KW], with sides up to 255.
        divisor: Of each sum.
        border: What lies outside the image: its mirror image `cb|abcd|cb`, its edge, or a constant.
        value: What a constant border holds.
        convention: Whose rounding and ties to follow.
        layout: Whether channels come last (hwc, nhwc) or first (chw, nchw). If left out it is hwc, and a shape that looks like the other order is refused: one with 1, 3 or 4 in the other place, and sides of at least 16.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def blur(x: TensorLike, *, kind: Literal['gaussian', 'box'] = 'gaussian', size: int | Sequence[int] | None = None, sigma: float = 0.0, stride: int = 1, border: Literal['reflect_101', 'replicate', 'constant'] = 'reflect_101', value: float = 0.0, convention: Literal['opencv', 'acl'] = 'opencv', layout: Literal['hwc', 'chw', 'nhwc', 'nchw'] | None = None, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """A Gaussian or box blur of each channel, which can also shrink the image.

    Args:
        x: [N, H, W, C], [H, W, C] or [H, W]; or with channels first, by layout.
        kind: The weights.
        size: The window's odd [height, width], or one for both. By default 3, or as sigma needs.
        sigma: A Gaussian's standard deviation; 0 derives it from size.
        stride: Keep one row and column of so many.
        border: What lies outside the image: its mirror image `cb|abcd|cb`, its edge, or a constant.
        value: What a constant border holds.
        convention: Whose rounding and ties to follow.
        layout: Whether channels come last (hwc, nhwc) or first (chw, nchw). If left out it is hwc, and a shape that looks like the other order is refused: one with 1, 3 or 4 in the other place, and sides of at least 16.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def sobel(x: TensorLike, *, dx: int = 0, dy: int = 0, size: int = 3, scharr: bool = False, border: Literal['reflect_101', 'replicate', 'constant'] = 'reflect_101', value: float = 0.0, layout: Literal['hwc', 'chw', 'nhwc', 'nchw'] | None = None, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """A smoothed first or second derivative of each channel.

    Args:
        x: [N, H, W, C], [H, W, C] or [H, W]; or with channels first, by layout.
        dx: The order of the derivative along a row.
        dy: The order of the derivative down a column.
        size: The window's side: 1, 3, 5 or 7.
        scharr: Scharr's weights, for one first derivative of size 3.
        border: What lies outside the image: its mirror image `cb|abcd|cb`, its edge, or a constant.
        value: What a constant border holds.
        layout: Whether channels come last (hwc, nhwc) or first (chw, nchw). If left out it is hwc, and a shape that looks like the other order is refused: one with 1, 3 or 4 in the other place, and sides of at least 16.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def rank_filter(x: TensorLike, mask: TensorLike | None = None, *, op: Literal['min', 'max', 'median'], size: int | Sequence[int] = (3,), border: Literal['reflect_101', 'replicate', 'constant'] | None = None, value: float | None = None, layout: Literal['hwc', 'chw', 'nhwc', 'nchw'] | None = None, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """The minimum (erosion), maximum (dilation) or median of each pixel's neighbourhood.

    Args:
        x: [N, H, W, C], [H, W, C] or [H, W]; or with channels first, by layout.
        mask: [KH, KW], with sides up to 255: the window's shape, in place of size.
        op: Which of the cells.
        size: The window's [height, width], or one for both.
        border: What lies outside the image: its mirror image `cb|abcd|cb`, its edge, or a constant.
        value: What a constant border holds: by default 0 for a median, and otherwise what never wins. Without a border, a median replicates and the others take this constant.
        layout: Whether channels come last (hwc, nhwc) or first (chw, nchw). If left out it is hwc, and a shape that looks like the other order is refused: one with 1, 3 or 4 in the other place, and sides of at least 16.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def resize(x: TensorLike, *, size: int | Sequence[int], interpolation: Literal['bilinear', 'nearest', 'bicubic', 'lanczos', 'box', 'area'] = 'bilinear', sampling: Literal['center', 'top_left'] = 'center', align_corners: bool = False, layout: Literal['hwc', 'chw', 'nhwc', 'nchw'] | None = None, antialias: bool = False, fit: Literal['stretch', 'within', 'cover', 'crop'] = 'stretch', alpha: bool = False, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Resizes an image. To shrink a picture, give antialias, lanczos or area.

    Args:
        x: [N, H, W, C], [H, W, C] or [H, W]; or with channels first, by layout.
        size: The output's [height, width], or one for both.
        interpolation: How to sample. The last four imply antialias.
        sampling: Where a pixel's value lies.
        align_corners: Map corners onto corners; needs top_left.
        layout: Whether channels come last (hwc, nhwc) or first (chw, nchw). If left out it is hwc, and a shape that looks like the other order is refused: one with 1, 3 or 4 in the other place, and sides of at least 16.
        antialias: Filter when shrinking, so that thin lines survive.
        fit: All but stretch keep the aspect: the largest image within size, the smallest that covers it, or that one cropped to size about its centre.
        alpha: The last channel is opacity: keep the colours of clear pixels out of the edges.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def remap(x: TensorLike, map_x: TensorLike, map_y: TensorLike, *, interpolation: Literal['bilinear', 'nearest'] = 'bilinear', border: Literal['reflect_101', 'replicate', 'constant'] = 'constant', value: float = 0.0, convention: Literal['opencv', 'opencv4', 'acl'] = 'opencv', layout: Literal['hwc', 'chw', 'nhwc', 'nchw'] | None = None, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Reads each output pixel at the position that two maps give.

    Args:
        x: [N, H, W, C], [H, W, C] or [H, W]; or with channels first, by layout.
        map_x: [OH, OW], or [N, OH, OW] for a batch: the column to read, in pixels.
        map_y: Likewise the row.
        interpolation: How to sample.
        border: What lies outside the image: its mirror image `cb|abcd|cb`, its edge, or a constant.
        value: What a constant border holds.
        convention: Whose rounding and ties to follow.
        layout: Whether channels come last (hwc, nhwc) or first (chw, nchw). If left out it is hwc, and a shape that looks like the other order is refused: one with 1, 3 or 4 in the other place, and sides of at least 16.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def warp(x: TensorLike, matrix: TensorLike, *, size: int | Sequence[int] | None = None, interpolation: Literal['bilinear', 'nearest'] = 'bilinear', border: Literal['reflect_101', 'replicate', 'constant'] = 'constant', value: float = 0.0, convention: Literal['opencv', 'acl'] = 'opencv', layout: Literal['hwc', 'chw', 'nhwc', 'nchw'] | None = None, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """An affine or perspective warp, by a matrix that maps the output to the input.

    Args:
        x: [N, H, W, C], [H, W, C] or [H, W]; or with channels first, by layout.
        matrix: [2, 3] or [3, 3]; for a batch also one for each image.
        size: The output's [height, width], or one for both. By default x's.
        interpolation: How to sample.
        border: What lies outside the image: its mirror image `cb|abcd|cb`, its edge, or a constant.
        value: What a constant border holds.
        convention: Whose rounding and ties to follow.
        layout: Whether channels come last (hwc, nhwc) or first (chw, nchw). If left out it is hwc, and a shape that looks like the other order is refused: one with 1, 3 or 4 in the other place, and sides of at least 16.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def grid_sample(x: TensorLike, grid: TensorLike, *, interpolation: Literal['bilinear', 'nearest'] = 'bilinear', border: Literal['constant', 'replicate'] = 'constant', align_corners: bool = False, layout: Literal['hwc', 'chw', 'nhwc', 'nchw'] | None = None, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Samples an image at the coordinates that a grid holds.

    Args:
        x: [N, H, W, C], [H, W, C] or [H, W]; or with channels first, by layout.
        grid: [N, OH, OW, 2], or [OH, OW, 2] for one image: x and y, from -1 to 1.
        interpolation: How to sample.
        border: What lies outside x.
        align_corners: -1 and 1 are the corner pixels' centres.
        layout: Whether channels come last (hwc, nhwc) or first (chw, nchw). If left out it is hwc, and a shape that looks like the other order is refused: one with 1, 3 or 4 in the other place, and sides of at least 16.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def roi_align(x: TensorLike, boxes: TensorLike, images: TensorLike | None = None, *, size: int | Sequence[int], spatial_scale: float = 1.0, samples: int = 0, aligned: bool = True, out_of_range: Literal['error', 'ignore'] = 'error', layout: Literal['hwc', 'chw', 'nhwc', 'nchw'] | None = None, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Averages bilinear samples in each cell of each box.

    Args:
        x: [N, H, W, C], [H, W, C] or [H, W]; or with channels first, by layout.
        boxes: [R, 4]: x1, y1, x2, y2. The output has a region for each.
        images: [R]: each box's place in x's batch; by default 0.
        size: The output's [height, width], or one for both.
        spatial_scale: x's pixels per unit of the boxes.
        samples: Along each side of a cell; 0 is one per pixel.
        aligned: Pixels' centres are at the halves, as in Detectron2.
        out_of_range: A box without an image, or with a scaled coordinate that is not within +-2^24, fails the call or gives real zero.
        layout: Whether channels come last (hwc, nhwc) or first (chw, nchw). If left out it is hwc, and a shape that looks like the other order is refused: one with 1, 3 or 4 in the other place, and sides of at least 16.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def roi_pool(x: TensorLike, boxes: TensorLike, images: TensorLike | None = None, *, size: int | Sequence[int], spatial_scale: float = 1.0, bins: Literal['overlapping', 'disjoint'] = 'overlapping', out_of_range: Literal['error', 'ignore'] = 'error', layout: Literal['hwc', 'chw', 'nhwc', 'nchw'] | None = None, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """The maximum of each cell of each box.

    Args:
        x: [N, H, W, C], [H, W, C] or [H, W]; or with channels first, by layout.
        boxes: [R, 4]: x1, y1, x2, y2. The output has a region for each.
        images: [R]: each box's place in x's batch; by default 0.
        size: The output's [height, width], or one for both.
        spatial_scale: x's pixels per unit of the boxes.
        bins: Cells as ONNX and torchvision have them, or as ACL does.
        out_of_range: A box without an image, or with a scaled coordinate that is not within +-2^24, fails the call or gives real zero.
        layout: Whether channels come last (hwc, nhwc) or first (chw, nchw). If left out it is hwc, and a shape that looks like the other order is refused: one with 1, 3 or 4 in the other place, and sides of at least 16.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def crop_resize(x: TensorLike, boxes: TensorLike, images: TensorLike | None = None, *, size: int | Sequence[int], interpolation: Literal['bilinear', 'nearest'] = 'bilinear', value: float = 0.0, out_of_range: Literal['error', 'ignore'] = 'error', layout: Literal['hwc', 'chw', 'nhwc', 'nchw'] | None = None, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Crops boxes, given as fractions of the image, and resizes each crop.

    Args:
        x: [N, H, W, C], [H, W, C] or [H, W]; or with channels first, by layout.
        boxes: [R, 4]: x1, y1, x2, y2. The output has a region for each.
        images: [R]: each box's place in x's batch; by default 0.
        size: The output's [height, width], or one for both.
        interpolation: How to sample.
        value: What lies beyond the crop and the image.
        out_of_range: A box without an image, or with a scaled coordinate that is not within +-2^24, fails the call or gives real zero.
        layout: Whether channels come last (hwc, nhwc) or first (chw, nchw). If left out it is hwc, and a shape that looks like the other order is refused: one with 1, 3 or 4 in the other place, and sides of at least 16.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def canny(x: TensorLike, *, low: float, high: float, size: int = 3, norm: Literal['l1', 'l2'] = 'l1', border: Literal['reflect_101', 'replicate', 'constant'] = 'replicate', value: float = 0.0, convention: Literal['opencv', 'acl'] = 'opencv', layout: Literal['hwc', 'chw', 'nhwc', 'nchw'] | None = None, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Canny's edges, as 255 on 0.

    Args:
        x: [H, W], [H, W, 1] or [N, H, W, 1]; or with the channel first, by layout.
        low: An edge's gradient is above it.
        high: Somewhere along an edge, the gradient is above it.
        size: The side of sobel's window: 3, 5 or 7.
        norm: How the two gradients are combined.
        border: What lies outside the image: its mirror image `cb|abcd|cb`, its edge, or a constant.
        value: What a constant border holds.
        convention: Whose rounding and ties to follow.
        layout: Whether channels come last (hwc, nhwc) or first (chw, nchw). If left out it is hwc, and a shape that looks like the other order is refused: one with 1, 3 or 4 in the other place, and sides of at least 16.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def fast_score(x: TensorLike, *, threshold: int = 10, layout: Literal['hwc', 'chw', 'nhwc', 'nchw'] | None = None, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """How strong a FAST-9 corner each pixel is.

    Args:
        x: [H, W], [H, W, 1] or [N, H, W, 1]; or with the channel first, by layout.
        threshold: The least score that is kept.
        layout: Whether channels come last (hwc, nhwc) or first (chw, nchw). If left out it is hwc, and a shape that looks like the other order is refused: one with 1, 3 or 4 in the other place, and sides of at least 16.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def harris_score(x: TensorLike, *, block: int = 3, size: int = 3, k: float = 0.03999999910593033, border: Literal['reflect_101', 'replicate', 'constant'] = 'reflect_101', layout: Literal['hwc', 'chw', 'nhwc', 'nchw'] | None = None, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """How strong a Harris corner each pixel is.

    Args:
        x: [H, W], [H, W, 1] or [N, H, W, 1]; or with the channel first, by layout.
        block: The side of the square that is summed.
        size: The side of sobel's window: 3, 5 or 7.
        k: How much an edge counts against a corner.
        border: What lies outside the image: its mirror image `cb|abcd|cb`, its edge, or a constant.
        layout: Whether channels come last (hwc, nhwc) or first (chw, nchw). If left out it is hwc, and a shape that looks like the other order is refused: one with 1, 3 or 4 in the other place, and sides of at least 16.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def suppress_non_maxima(x: TensorLike, *, ties: Literal['none', 'last', 'all'] = 'none', margin: int = 0, layout: Literal['hwc', 'chw', 'nhwc', 'nchw'] | None = None, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Keeps each channel's local maxima, and makes all else 0.

    Args:
        x: [N, H, W, C], [H, W, C] or [H, W]; or with channels first, by layout.
        ties: Which of equal neighbours stay.
        margin: How many pixels along each edge become 0.
        layout: Whether channels come last (hwc, nhwc) or first (chw, nchw). If left out it is hwc, and a shape that looks like the other order is refused: one with 1, 3 or 4 in the other place, and sides of at least 16.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

class FindPointsOutputs(NamedTuple):
    points: Tensor
    values: Tensor
    count: Tensor  # type: ignore[assignment]

def find_points(x: TensorLike, *, limit: int, threshold: float = 0.0, order: Literal['raster', 'strongest'] = 'raster', min_distance: float = 0.0, layout: Literal['hwc', 'chw', 'nhwc', 'nchw'] | None = None, points: OutputLike | None = None, values: OutputLike | None = None, count: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> FindPointsOutputs:
    """Lists the pixels that are above a threshold, such as corners.

    Args:
        x: [H, W], [H, W, 1] or [N, H, W, 1]; or with the channel first, by layout.
        limit: The most points to keep for each image.
        threshold: Values must be above it.
        order: Which pixels come first.
        min_distance: The least distance between two points, in pixels.
        layout: Whether channels come last (hwc, nhwc) or first (chw, nchw). If left out it is hwc, and a shape that looks like the other order is refused: one with 1, 3 or 4 in the other place, and sides of at least 16.
        points: A dtype, a Spec, or an array or Tensor to fill.
        values: A dtype, a Spec, or an array or Tensor to fill.
        count: A dtype, a Spec, or an array or Tensor to fill.
    """

def hog(x: TensorLike, *, cell: int | Sequence[int] = (8,), block: int | Sequence[int] = (2,), stride: int | Sequence[int] = (1,), bins: int = 9, signed: bool = False, norm: Literal['l2_hys', 'l2', 'l1_sqrt'] = 'l2_hys', clip: float = 0.20000000298023224, border: Literal['reflect_101', 'replicate', 'constant'] = 'replicate', value: float = 0.0, layout: Literal['hwc', 'chw', 'nhwc', 'nchw'] | None = None, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Histograms of oriented gradients, normalized in blocks.

    Args:
        x: [H, W], [H, W, 1] or [N, H, W, 1]; or with the channel first, by layout.
        cell: [height, width] in pixels, or one.
        block: [height, width] in cells, or one.
        stride: Between blocks, in cells.
        bins: Of each cell's histogram.
        signed: Whether opposite directions differ.
        norm: How a block is normalized.
        clip: The largest value after the first step of l2_hys.
        border: What lies outside the image: its mirror image `cb|abcd|cb`, its edge, or a constant.
        value: What a constant border holds.
        layout: Whether channels come last (hwc, nhwc) or first (chw, nchw). If left out it is hwc, and a shape that looks like the other order is refused: one with 1, 3 or 4 in the other place, and sides of at least 16.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

class OpticalFlowOutputs(NamedTuple):
    tracked: Tensor
    status: Tensor

def optical_flow(previous: TensorLike, current: TensorLike, points: TensorLike, guess: TensorLike | None = None, *, size: int = 21, levels: int = 4, iterations: int = 30, epsilon: float = 0.009999999776482582, min_eigenvalue: float = 9.999999747378752e-05, tracked: OutputLike | None = None, status: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> OpticalFlowOutputs:
    """Follows points from one frame to the next, by pyramidal Lucas-Kanade.

    Args:
        previous: A gray frame, [H, W] or [H, W, 1].
        current: The next one, in the same shape.
        points: [P, 2], as (column, row) in previous; as s32, find_points' own.
        guess: [P, 2]: where each may lie in current.
        size: The side of the patch that is matched.
        levels: The most levels of the pyramid, the frame included.
        iterations: The most steps on each level.
        epsilon: A step this short, in pixels, is the last.
        min_eigenvalue: Flatter patches are lost.
        tracked: A dtype, a Spec, or an array or Tensor to fill.
        status: A dtype, a Spec, or an array or Tensor to fill.
    """

def transpose(x: TensorLike, *, axes: int | Sequence[int] | None = None, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Reorders axes.

    Args:
        x: The tensor.
        axes: Each axis once; by default in reverse order.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def reshape(x: TensorLike, *, shape: int | Sequence[int], out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """The same elements, in row-major order, in another shape.

    Args:
        x: The tensor.
        shape: The new shape; one size may be -1.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def expand_dims(x: TensorLike, *, axis: int | Sequence[int], out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Adds axes of size 1.

    Args:
        x: The tensor.
        axis: Where the new axis goes, or a list of places.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def squeeze(x: TensorLike, *, axis: int | Sequence[int], out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Drops axes of size 1.

    Args:
        x: The tensor.
        axis: The axis to drop, or a list of them.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def slice(x: TensorLike, *, start: int | Sequence[int | None] | None = None, stop: int | Sequence[int | None] | None = None, step: int | Sequence[int | None] | None = None, out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """A block of a tensor, with optional steps.

    Args:
        x: The tensor.
        start: The first index on each axis.
        stop: The index before which each axis stops.
        step: The step on each axis; a negative one goes backwards.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def pad(x: TensorLike, *, widths: int | Sequence[int | Sequence[int]], value: float = 0, mode: Literal['constant', 'reflect', 'symmetric', 'edge', 'wrap'] = 'constant', out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Surrounds a tensor with a constant, or with its own elements.

    Args:
        x: The tensor.
        widths: [[before, after], ...], a pair per axis.
        value: The real value of a constant border.
        mode: What the border holds.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def tile(x: TensorLike, *, repeats: int | Sequence[int], out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """Repeats a tensor along its axes.

    Args:
        x: The tensor.
        repeats: How many copies lie along each axis.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def gather(x: TensorLike, indices: TensorLike, *, form: Literal['take', 'elements', 'nd'] = 'take', axis: int = 0, batch_dims: int = 0, out_of_range: Literal['error', 'ignore'] = 'error', out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """The elements or slices that some indices select.

    Args:
        x: The tensor to read.
        indices: Where to read it.
        form: How the indices address x.
        axis: The indexed axis, for take and elements.
        batch_dims: How many leading axes x and indices share.
        out_of_range: What an index outside its axis does.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

def scatter(x: TensorLike, indices: TensorLike, updates: TensorLike, *, form: Literal['nd', 'elements'] = 'nd', axis: int = 0, op: Literal['replace', 'add', 'subtract', 'multiply', 'min', 'max'] = 'replace', out_of_range: Literal['error', 'ignore'] = 'error', out: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> Tensor:
    """A copy of a tensor, with updates applied where some indices point.

    Args:
        x: The tensor to start from.
        indices: Where the updates go.
        updates: The values to apply, or a scalar for them all.
        form: How the indices address x, as in gather.
        axis: The indexed axis, for elements.
        op: What an update does to its element.
        out_of_range: What an index outside its axis does.
        out: A dtype, a Spec, or an array or Tensor to fill.
    """

class NonMaxSuppressionOutputs(NamedTuple):
    indices: Tensor
    count: Tensor  # type: ignore[assignment]

def non_max_suppression(boxes: TensorLike, scores: TensorLike, *, k: int, iou_threshold: float = 0.5, score_threshold: float | None = None, indices: OutputLike | None = None, count: OutputLike | None = None, backend: Literal['auto', 'cpu', 'opencl', 'gles', 'reference'] = 'auto', device: str | None = None, windows: int | None = None, priority: Literal['high', 'normal', 'low'] = 'normal', timeout_ms: float | None = None, profile: bool = False) -> NonMaxSuppressionOutputs:
    """The best boxes that do not overlap a better one too much.

    Args:
        boxes: [..., B, 4], as [x1, y1, x2, y2]; the corners may come in either order.
        scores: [..., B].
        k: The most boxes to keep for each line of scores.
        iou_threshold: The most overlap that is allowed, from 0 to 1.
        score_threshold: Scores must be above it; by default -inf.
        indices: A dtype, a Spec, or an array or Tensor to fill.
        count: A dtype, a Spec, or an array or Tensor to fill.
    """
