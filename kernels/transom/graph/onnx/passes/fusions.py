"""Layers, in the pieces that exporters cut them into."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from transom.graph.onnx import elementwise
from transom.graph.onnx.attention import attend
from transom.graph.onnx.context import is_quantized
from transom.graph.onnx.convolution import conv
from transom.graph.onnx.microsoft import matmul_n_bits
from transom.graph.onnx.model import Dequantized
from transom.graph.onnx.normalization import normalized
from transom.graph.onnx.passes.patterns import Fixed, Match, Op, Pattern, fusion
from transom.graph.onnx.products import multiplied
from transom.graph.onnx.reductions import peak_and_log_sum
from transom.graph.onnx.terms import Term, compute, where
from transom.graph.shape_rules import fill_wildcard
from transom.graph.sizes import Size, Sizes, maximum, minimum

_SWAMPING = -1e30
"""A score below this has no weight beside any real one."""


def _is_plain(x: Term) -> bool:
    """Whether it is f32 or f16, and not held in integers that a kernel of their own would take."""
    is_stored = isinstance(x.operand, Dequantized) or is_quantized(x.operand)
    return not is_stored and x.dtype in (np.float32, np.float16)


def _standardised(x: Pattern) -> Pattern:
    squares: Pattern = [Op("Pow", x, 2.0), Op("Mul", x, x)]
    root = Op("Sqrt", Op("Add", Op("ReduceMean", squares, label="variance"), Fixed("epsilon")))
    return [Op("Div", x, root), Op("Mul", x, [Op("Reciprocal", root), Op("Div", 1.0, root)])]


_STANDARDISED: Pattern = [
    _standardised(Op("Sub", "x", Op("ReduceMean", "x", label="mean"))),
    _standardised("x"),
]
_WEIGHTED = Op("Mul", _STANDARDISED, Fixed("weights"))


@fusion([Op("Add", _WEIGHTED, Fixed("bias")), _WEIGHTED, _STANDARDISED])
def normalization(match: Match) -> Term | None:
    x, epsilon = match["x"], _number(match, "epsilon")
    axes = {_reduced_axes(match, label) for label in ("variance", "mean") if label in match}
    if not _is_plain(x) or epsilon is None or len(axes) > 1 or not (chosen := axes.pop()):
        return None
    for factor in filter(None, map(match.get, ("weights", "bias"))):
        pairs = zip(range(x.ndim)[::-1], factor.shape[::-1], strict=False)
        if any(size not in (1, x.shape[axis]) for axis, size in pairs if axis not in chosen):
            return None  # it may broadcast x
    op = "layer" if "mean" in match else "rms"
    return normalized(x, match.get("weights"), match.get("bias"), op, chosen, epsilon)


def _reduced_axes(match: Match, label: str) -> tuple[int, ...]:
    """Those of a reduction that keeps its axes and names them, or else none."""
    attributes, (given, *_) = match.node(label).attributes, [*match.arguments(label), None]
    axes = given.constant("axes").tolist() if given else attributes["axes"]
    return tuple(sorted(map(match["x"].axis, axes))) if axes and attributes["keepdims"] else ()


def _gated(gate: Pattern) -> Pattern:
    """x * (1 + gate) / 2, multiplied in any order."""
    factor = Op("Add", gate, 1.0)
    return [
        Op("Mul", Op("Mul", "x", factor), 0.5),
        Op("Mul", Op("Mul", "x", 0.5), factor),
        Op("Mul", Op("Mul", factor, 0.5), "x"),
    ]


_ERF = Op("Erf", [Op("Div", "x", math.sqrt(2)), Op("Mul", "x", math.sqrt(0.5))])
_CUBE: Pattern = [Op("Pow", "x", 3.0), Op("Mul", "x", Op("Mul", "x", "x"))]
_CUBIC = Op("Mul", Op("Add", "x", Op("Mul", _CUBE, 0.044715)), math.sqrt(2 / math.pi))


@fusion(_gated([_ERF, Op("Tanh", _CUBIC, label="tanh")]))
def gelu(match: Match) -> Term | None:
    return elementwise.gelu(match["x"], by_tanh="tanh" in match) if _is_plain(match["x"]) else None


@fusion(Op("Add", Op("MatMul", "a", "b"), Fixed("bias")))
def biased_product(match: Match) -> Term | None:
    a, b, bias = match["a"], match["b"], match["bias"]
    is_vector = b.ndim == 2 and bias.shape == b.shape[1:]
    return multiplied(a, b, bias) if is_vector and all(map(_is_plain, (a, b, bias))) else None


@fusion(Op("Add", Op("com.microsoft.MatMulNBits", "a", label="product"), Fixed("bias")))
def biased_product_of_blocks(match: Match) -> Term | None:
    node, (b, scales, zeros, *rest) = match.node("product"), [*match.arguments("product"), None]
    if not (b and scales) or any(rest) or match["bias"].shape != (node.attributes["N"],):
        return None
    return matmul_n_bits(node, match["a"], b, scales, zeros, None, match["bias"])


_CONVOLUTION = Op("Conv", "x", label="convolution")


@fusion(Op("BatchNormalization", _CONVOLUTION, label="statistics"))
@fusion(Op("Add", Op("Mul", _CONVOLUTION, Fixed("factor")), Fixed("shift")))
def scaled_convolution(match: Match) -> Term | None:
    x, (weights, bias, *_) = match["x"], [*match.arguments("convolution"), None]
    if not weights or not _is_plain(x) or not _is_plain(weights) or x.dtype != np.float32:
        return None
    filters, channels = weights.constant("its weights"), weights.shape[0]
    if "statistics" in match:
        given = [each and each.constant("each statistic") for each in match.arguments("statistics")]
        scale, shift, mean, variance = np.array(given, np.float64).reshape(4, len(filters))
        factor = scale / np.sqrt(variance + match.root.attributes["epsilon"])
        shift = shift - mean * factor
    elif {each.shape[each.shape[0] == 1 :] for each in (match["factor"], match["shift"])} == {
        (channels, *[1] * (x.ndim - 2))
    }:
        factor, shift = (match[label].constant("it").ravel() for label in ("factor", "shift"))
    else:
        return None
    shift = shift + bias.constant("its bias") * factor if bias else shift
    folded = (filters.T * factor).T.astype(x.dtype), shift.astype(x.dtype)
    if not all(np.isfinite(each).all() for each in folded):
        return None
    node = replace(match.node("convolution"), outputs=match.root.outputs)  # to take on a clamp
    return Term(x.context, conv(x.context, node, x.operand, *folded))


def _scaled(x: Pattern, label: str) -> Pattern:
    return [Op("Mul", x, Fixed(f"{label} factor")), Op("Div", x, Fixed(f"{label} divisor")), x]


def _masked(scores: Pattern) -> Pattern:
    """The kernel takes one mask, and an addition cannot stand for Where: it keeps a NaN."""
    return [
        Op("Add", scores, "mask"),
        Op("Where", "kept", scores, Fixed("filling")),
        Op("Where", "dropped", Fixed("filling"), scores),
        scores,
    ]


def _cast(x: Pattern, label: str) -> Pattern:
    return [x, Op("Cast", x, label=f"{label} cast")]


_PRODUCT = Op("MatMul", _scaled("q", "q"), _scaled("keys", "keys"))
_SCORES = _scaled(_cast(_PRODUCT, "product"), "scores")
# Some models fold the heads into the batch, and unfold them to mask or to show the weights.
_MASKED: Pattern = [
    _masked(_SCORES),
    Op("Reshape", _masked(Op("Reshape", _SCORES, Fixed("unfolded"))), Fixed("folded")),
]
_SOFTMAX = Op("Softmax", _cast(_MASKED, "scores"), label="softmax")
_WEIGHTS: Pattern = [
    _SOFTMAX,
    Op("Where", Op("IsNaN", _SOFTMAX), Fixed("zero"), _SOFTMAX),
    Op("Where", "silent", Fixed("silence"), _cast(_SOFTMAX, "softmax")),  # as in ONNX's own body
    Op("Reshape", Op("Reshape", _SOFTMAX, Fixed("shown")), Fixed("hidden")),
]


@fusion(Op("MatMul", _cast(_WEIGHTS, "weights"), "v"))
def attention(match: Match) -> Term | None:
    q, k, v, scale = match["q"], match["keys"].moveaxis(-1, -2), match["v"], _scale(match)
    if scale is None or not all(_is_plain(x) and x.ndim == q.ndim > 2 for x in (q, k, v)):
        return None
    softmax, scores = match.node("softmax"), (*q.shape[:-1], k.shape[-2])
    axis, filling = softmax.attributes["axis"], _number(match, "filling", -math.inf)
    if (
        ((-1 if softmax.opset >= 13 else 1) if axis is None else axis) not in (-1, q.ndim - 1)
        or any(match.node(x).attributes["to"] != q.dtype for x in match.names if " cast" in x)
        or any(_number(match, label) != 0 for label in ("zero", "silence"))
        or ("silent" in match and match["silent"].shape[-1:] != (1,))
        or not (filling is not None and filling < _SWAMPING)
        or any(_shape(match, label, scores) != scores for label in ("folded", "hidden"))
    ):
        return None
    if "unfolded" not in match:
        return _silenced(match, _attended(match, q, k, v, scale))
    unfolded = _shape(match, "unfolded", scores)
    if unfolded[-2:] != scores[-2:] or any(x.shape[:-2] != scores[:-2] for x in (k, v)):
        return None
    q, k, v = (x.reshape([*unfolded[:-2], *x.shape[-2:]]) for x in (q, k, v))
    return _silenced(match, _attended(match, q, k, v, scale).reshape([*scores[:-1], v.shape[-1]]))


def _silenced(match: Match, out: Term) -> Term:
    """With zeros for the queries whose weights are all replaced by 0."""
    return where(match["silent"], 0, out) if "silent" in match else out


def _attended(match: Match, q: Term, k: Term, v: Term, scale: float) -> Term:
    mask = ~match["dropped"] if "dropped" in match else match.get("kept") or match.get("mask")
    mask = mask and (mask if mask.ndim else mask[None])
    q, k, v = _broadcast(q, k, v, mask)
    if mask and "mask" in match and "zero" not in match:
        # For a row of nothing but -inf Softmax gives NaN, and the kernel zeros unless it meets one.
        mask = mask + compute("softmax", mask) * 0
    out, keys = attend(q, k, v, mask, scale=scale), k.shape[-2]
    is_finite = _number(match, "filling") != -math.inf
    if not mask or "filling" not in match or ("zero" in match and not is_finite):
        return out
    # Where every score is replaced, Softmax gives equal weights, or NaN for -inf.
    seen = mask.to(np.float32).reduce("sum", [-1], keep=True)
    blind = seen < seen.like(minimum(keys, 1))
    if isinstance(blind.operand, np.ndarray) and not blind.operand.any():
        return out
    if not is_finite:
        return where(blind, math.nan, out)
    total = v.to(np.float32).reduce("sum", [-2], keep=True)
    return where(blind, (total / total.like(maximum(keys, 1))).to(out.dtype), out)


def _broadcast(q: Term, k: Term, v: Term, mask: Term | None) -> tuple[Term, Term, Term]:
    """Repeated where MatMul and Add would broadcast them and the kernel would not."""

    def spread(x: Term, axis: int, size: Size) -> Term:
        own = x.shape[axis]
        may_be_one = own == 1 if isinstance(own, int) else math.gcd(*own.terms.values()) == 1
        return x.expand([size, *[1] * (-1 - axis)]) if may_be_one and size not in (1, own) else x

    k, v = spread(k, -3, v.shape[-3]), spread(v, -3, k.shape[-3])
    q = spread(q, -3, k.shape[-3])
    for axis in range(-min(mask.ndim, q.ndim), -1) if mask else ():
        assert mask is not None
        # Nearly every model has an open batch and length in both, and is not to pay for a copy.
        if axis == -3 or any(isinstance(x.shape[axis], int) for x in (q, mask)):
            q = spread(q, axis, mask.shape[axis])
    return q, k, v


def _scale(match: Match) -> float | None:
    scale = 1.0
    for label in match.names:
        if label.endswith((" factor", " divisor")):
            if not (number := _number(match, label)):
                return None
            scale = scale * number if label.endswith("factor") else scale / number
    return scale if 1e-30 < abs(scale) < 1e30 else None


def _shape(match: Match, label: str, old: Sizes) -> Sizes:
    """What a Reshape makes of `old`, which stays as it is if the match has none."""
    if label not in match:
        return old
    wanted = match.context.sizes(match[label].operand, "its shape")
    filled = fill_wildcard(old, wanted) if -1 in wanted else wanted
    return tuple(-1 if size is None else size for size in filled)


def _number(match: Match, label: str, absent: float = 0) -> float | None:
    """The value of a single constant that adds no axes to what it meets."""
    if label not in match:
        return absent
    number: float | None = match[label].number
    return number if match[label].ndim <= 1 else None


_SHIFTED = Op("Sub", "x", Op("ReduceMax", "x", label="peak"), label="shifted")


@fusion(Op("Sub", _SHIFTED, Op("Log", Op("ReduceSum", Op("Exp", _SHIFTED), label="total"))))
def log_softmax(match: Match) -> Term | None:
    """Step by step, a nearly certain class would get a logarithm of exactly 0."""
    x, axes = match["x"], {_reduced_axes(match, label) for label in ("peak", "total")}
    if not x.is_float or len(axes) > 1 or not (chosen := axes.pop()):
        return None
    wide = x.to(np.promote_types(x.dtype, np.float32))
    peak, logarithm = peak_and_log_sum(wide, chosen)
    return (wide - peak - logarithm).to(x.dtype)
