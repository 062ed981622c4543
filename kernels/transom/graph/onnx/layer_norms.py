"""Layer and RMS normalization, and GELU."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from transom.graph.onnx import maths
from transom.graph.onnx.model import Operator, require
from transom.graph.onnx.terms import Term, composed, compute, elementwise

_SETTINGS = {"axis": -1, "epsilon": 1e-5, "stash_type": 1}
_DOUBLE = 11


@composed("LayerNormalization", (2, 3), widens=False, **_SETTINGS)
@composed("RMSNormalization SimplifiedLayerNormalization", (2, 2), widens=False, **_SETTINGS)
def layer_normalization(
    operator: Operator, x: Term, scale: Term, bias: Term | None = None
) -> list[Term]:
    axes, epsilon = (
        range(x.axis(operator.attributes["axis"]), x.ndim),
        operator.attributes["epsilon"],
    )
    op = "layer" if operator.op_type == "LayerNormalization" else "rms"
    fits_kernel = x.dtype == scale.dtype != np.float64
    if fits_kernel and not any(x.context.uses(operator, output) for output in (1, 2)):
        return [normalized(x, scale, bias, op, axes, epsilon)]
    wide = x.to(np.promote_types(x.dtype, np.float32))
    means = [wide.reduce("mean", axes, keep=True)] if op == "layer" else []
    centred = wide - means[0] if means else wide
    inverse = 1 / ((centred * centred).reduce("mean", axes, keep=True) + epsilon).sqrt()
    out = (centred * inverse).to(scale.dtype) * scale
    stashed = np.float64 if operator.attributes["stash_type"] == _DOUBLE else np.float32
    return [out if bias is None else out + bias, *(each.to(stashed) for each in (*means, inverse))]


def normalized(
    x: Term, weights: Term | None, bias: Term | None, op: str, axes: Sequence[int], epsilon: float
) -> Term:
    """By the kernel, in the layout that `x` has if the axis is the last one there."""
    order = x.order if tuple(axes) == x.order[-1:] else tuple(range(x.ndim))

    def stored(each: Term) -> Term:
        require(each.ndim <= x.ndim, "its weights or its bias have more axes than its input")
        return each[(None,) * (x.ndim - each.ndim)].transpose(order)

    terms = {"weights": weights and stored(weights), "bias": bias and stored(bias)}
    axis = sorted(map(order.index, axes))
    return compute("normalize", stored(x), op=op, axis=axis, epsilon=epsilon, **terms).untranspose(
        order
    )


@composed("Gelu com.microsoft.Gelu", approximate="none")
def gelu_(operator: Operator, x: Term) -> Term:
    approximate = operator.attributes["approximate"]
    require(approximate in ("none", "tanh"), "approximate must be none or tanh")
    return gelu(x, by_tanh=approximate == "tanh")


def gelu(x: Term, *, by_tanh: bool) -> Term:
    if x.dtype == np.float64 and by_tanh:
        return x * maths.sigmoid((x + x * x * x * 0.044715) * math.sqrt(8 / math.pi))
    return elementwise("activation", x, function="gelu_tanh" if by_tanh else "gelu", out=x.dtype)
