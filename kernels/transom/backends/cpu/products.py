"""Launches of matrix products and convolutions, each posed as the native product of gemm/."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from transom import _native
from transom.backends.cpu.fusion import NO_EPILOGUE, Epilogue, Fused, FusedProduct
from transom.backends.cpu.launches import BUILDERS, for_any_shape, implementation, storage
from transom.backends.cpu.multiplier import Multiplier, float_rows_class
from transom.backends.cpu.padding import skipping_padding
from transom.backends.cpu.product_methods import Problem, available_methods, methods_for_depthwise
from transom.backends.cpu.replay import NativeCall, Resolving
from transom.backends.device import Launch, Memos
from transom.core.dtypes import DType, HostArray
from transom.core.spec import Shape, TensorSpec
from transom.ops.linalg.gemmlowp import IntegerProduct
from transom.ops.linalg.matmul import Matmul, Product
from transom.ops.linalg.output_stage import FloatStage, Stage
from transom.ops.nn.convolution import Conv2d, Convolution, DepthwiseConv2d
from transom.ops.operation import Call


@BUILDERS.register(FusedProduct)
def _fused_product(target: _native.Target, call: Call[Fused]) -> Launch:
    product, epilogue = call.params
    build: Callable[..., Launch] = BUILDERS.find(product.operation)
    return build(target, product, epilogue)


@BUILDERS.register(Matmul)
def _matmul(
    target: _native.Target, call: Call[Product], epilogue: Epilogue = NO_EPILOGUE
) -> Launch:
    (a, b), out, key = call.inputs[:2], call.output, None
    if a.dtype.is_float and b.rank == 2 and out.rank <= 4:
        rows = float_rows_class(out.size // out.shape[-1])
        # By repr, in which -0.0 is not 0.0.
        key = call.operation, a.dtype, b, out.dtype, call.params.transpose_b, repr(epilogue), rows
    return for_any_shape(key, _new_matmul, target, call, epilogue)


def _new_matmul(target: _native.Target, call: Call[Product], epilogue: Epilogue) -> Launch:
    (a, b), out, params = call.inputs[:2], call.output, call.params
    config = product_config(
        call, params.stage if isinstance(params, IntegerProduct) else None, epilogue
    )
    batch = _BatchLayout(out.shape[:-2], b.shape[:-2])
    entries, columns = math.prod(b.shape[:-2]), out.shape[-1]
    multiplier = Multiplier(
        target,
        config,
        Problem(a, b, entries, out.size // (entries * columns), a.shape[-1], columns),
        lambda array: batch.weights(array.mT if params.transpose_b else array),
        layout=(params.transpose_b, batch.b_shape),
    )
    return _launch(target, call, epilogue, multiplier, None if batch.is_plain else batch.images)


def _launch(
    target: _native.Target,
    call: Call[Any],
    epilogue: Epilogue,
    multiplier: Multiplier,
    as_images: Callable[[HostArray], HostArray] | None,
) -> Launch:
    """`as_images` views the first input, any addend and the output, unless they will do."""
    name = implementation(call, target.isa)
    if as_images is None:
        return Launch(name, Resolving(multiplier.resolve))

    def resolve(
        inputs: Sequence[HostArray], outputs: Sequence[HostArray], memos: Memos
    ) -> NativeCall:
        operands = [as_images(inputs[0]), *inputs[1:]]
        if epilogue.has_addend:
            operands[-1] = as_images(inputs[-1])
        return multiplier.resolve(operands, [as_images(outputs[0])], memos)

    return Launch(name, Resolving(resolve))


class _BatchLayout:
    """Views of batched matrices as batches of images, whose pixels are the matrices' rows.

    The axes along which `b` is shared go last. Two of them then become the images' own leading
    axes, so that their rows make one tall product.
    """

    def __init__(self, shape: Shape, b_shape: Shape) -> None:
        self._rank = len(shape) + 2
        b_sizes = (1,) * (len(shape) - len(b_shape)) + b_shape
        own = [axis for axis, size in enumerate(b_sizes) if size > 1]
        shared = sorted(set(range(len(shape))) - set(own), key=shape.__getitem__)
        self._order = (*own, *shared, -2, -1)
        self._fillers = max(2 - len(shared), 0)
        self.is_plain = not own and len(shape) <= 2
        self.b_shape = (*(shape[axis] for axis in own), *[1] * (len(shared) - 2))

    def images(self, array: HostArray) -> HostArray:
        ordered = array[(None,) * (self._rank - array.ndim)].transpose(self._order)
        return ordered[..., *[None] * self._fillers, :, :]

    def weights(self, array: HostArray) -> HostArray:
        return array.reshape(*self.b_shape, *array.shape[-2:])


@BUILDERS.register(Conv2d)
@skipping_padding
def _conv2d(target: _native.Target, call: Call[Convolution], epilogue: Epilogue) -> Launch:
    (x, weights), out, params = call.inputs[:2], call.output, call.params
    if weights.shape[3] == 1:
        return _depthwise(target, call, epilogue, lambda array: array.reshape(len(array), -1).T)
    groups, taps = params.groups, math.prod(weights.shape[1:3])
    depth = taps * weights.shape[3]
    columns, rows = out.shape[3] // groups, math.prod(out.shape[:3])
    is_plain_3x3 = params.rows[:3] == params.columns[:3] == (3, 1, 1)
    plane = (out.shape[1], out.shape[2]) if is_plain_3x3 else None
    config = _convolution_config(call, epilogue)
    config.grouped = True
    multiplier = Multiplier(
        target,
        config,
        Problem(x, weights, groups, rows, depth, columns, taps, plane),
        lambda array: array.reshape(groups, columns, depth).mT,
        layout=(groups, taps),
    )

    def by_group(array: HostArray) -> HostArray:
        split = array.reshape(*array.shape[:3], groups, array.shape[3] // groups)
        return split.transpose(3, 0, 1, 2, 4)

    return _launch(target, call, epilogue, multiplier, None if groups == 1 else by_group)


@BUILDERS.register(DepthwiseConv2d)
@skipping_padding
def _depthwise_conv2d(
    target: _native.Target, call: Call[Convolution], epilogue: Epilogue
) -> Launch:
    return _depthwise(target, call, epilogue, lambda array: array.reshape(-1, array.shape[2]))


def _depthwise(
    target: _native.Target,
    call: Call[Convolution],
    epilogue: Epilogue,
    as_matrix: Callable[[HostArray], HostArray],
) -> Launch:
    """`as_matrix` views the weights as [taps, output channels]."""
    config, is_fused = _convolution_config(call, epilogue), epilogue != NO_EPILOGUE
    if_dense, otherwise = (
        _native.Multiply(target, method, config, False)
        for method in methods_for_depthwise(call, is_fused, available_methods(target))
    )

    def resolve(
        inputs: Sequence[HostArray], outputs: Sequence[HostArray], memos: Memos
    ) -> NativeCall:
        x, weights, *others = inputs
        kernel = if_dense if x.strides[3] == x.itemsize else otherwise
        return NativeCall(kernel, (x, as_matrix(weights), *others), outputs)

    return Launch(implementation(call, target.isa), Resolving(resolve))


def _convolution_config(call: Call[Convolution], epilogue: Epilogue) -> _native.ProductConfig:
    params = call.params
    config = product_config(call, params.stage, epilogue)
    config.vertical, config.horizontal = (
        _native.Taps(axis.size, axis.stride, axis.dilation, axis.before)
        for axis in (params.rows, params.columns)
    )
    if (params.low, params.high) != (-math.inf, math.inf):  # then the epilogue has no clamp
        config.least, config.greatest = params.low, params.high
    return config


def product_config(
    call: Call[Any], stage: Stage | None = None, epilogue: Epilogue = NO_EPILOGUE
) -> _native.ProductConfig:
    config = _native.ProductConfig()
    config.output = storage(call.output.dtype)
    config.input_encoding, config.weight_encoding = map(_encoding, call.inputs[:2])
    config.has_addend, config.least, config.greatest, activation, vectors = epilogue
    config.stage_inputs = len(vectors)
    config.activation = _native.Activation[activation]
    if stage is not None:
        config.in_floats = isinstance(stage, FloatStage)
        config.factors, config.terms = stage.table().T.tolist()
        config.zero_point, config.low, config.high = stage.zero_point, stage.low, stage.high
    return config


def _encoding(spec: TensorSpec) -> _native.Encoding:
    if spec.dtype.is_float:
        return _native.Encoding(0, 0, is_half=spec.dtype is DType.F16)
    flip = -spec.dtype.bounds[0]
    return _native.Encoding(flip, spec.zero_point + flip)
