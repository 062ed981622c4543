"""The operators that ONNX Runtime's optimizer and quantizers put into transformers."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from transom.errors import UnsupportedModelError
from transom.graph.onnx.attention import attend, merge_heads, split_heads
from transom.graph.onnx.elementwise import gelu
from transom.graph.onnx.model import Operator, Size, require
from transom.graph.onnx.normalization import normalized
from transom.graph.onnx.products import multiplied
from transom.graph.onnx.rotary import rotated
from transom.graph.onnx.table import Only
from transom.graph.onnx.terms import Term, composed, compute, concatenate, elementwise, where

_SCORING: dict[str, Any] = {
    "num_heads": int,
    "scale": 0.0,
    "unidirectional": 0,
    "mask_filter_value": -10000.0,
}


def _plus(x: Term, term: Term | None) -> Term:
    return x + term if term else x


def _biased(x: Term, bias: Term | None) -> Term:
    """It stays a vector, which a product that makes `x` can take on."""
    return compute("add", x, bias, policy="wrap") if bias else x


def _filled(inputs: Sequence[Term | None], count: int) -> list[Term | None]:
    return [*inputs, *[None] * (count - len(inputs))]


def _cut(x: Term, axis: int, widths: Sequence[Size]) -> list[Term]:
    edges = itertools.accumulate(widths, initial=0)
    return [x.cut(axis, start, stop) for start, stop in itertools.pairwise(edges)]


@composed("com.microsoft.BiasGelu", (2, 2))
@composed("com.microsoft.FastGelu", (1, 2))
def bias_gelu(operator: Operator, x: Term, bias: Term | None = None) -> Term:
    return gelu(_biased(x, bias), by_tanh="Fast" in operator.op_type)


@composed("com.microsoft.QuickGelu", alpha=1.702)
def quick_gelu(operator: Operator, x: Term) -> Term:
    return elementwise("activation", x, function="silu", out=x.dtype, **operator.attributes)


@composed("com.microsoft.SkipLayerNormalization", (3, 5), epsilon=1e-12)
@composed("com.microsoft.SkipSimplifiedLayerNormalization", (3, 4), epsilon=1e-12)
def skip_normalization(
    operator: Operator, x: Term, skip: Term, gamma: Term, *rest: Term | None
) -> list[Term | None]:
    op = "rms" if "Simplified" in operator.op_type else "layer"
    beta, bias = _filled(rest if op == "layer" else (None, *rest), 2)
    total = _biased(x, bias) + skip
    out = normalized(total, gamma, beta, op, [total.ndim - 1], operator.attributes["epsilon"])
    return [out, None, None, total]


@composed("com.microsoft.EmbedLayerNormalization", (1, 9), epsilon=1e-12, mask_index_type=1)
def embed(operator: Operator, ids: Term, *rest: Term | None) -> list[Term]:
    kinds, words, positions, segments, gamma, beta, mask, places = _filled(rest, 8)
    if not words or not positions or (kinds and not segments):
        raise UnsupportedModelError("it lacks a table")
    total = words.take(ids, 0) + positions.take(places or ids.arange(ids.shape[1]), 0)
    total = _plus(total, kinds and segments and segments.take(kinds, 0))
    out = normalized(total, gamma, beta, "layer", [2], operator.attributes["epsilon"])
    is_token = mask.equals(1) if mask else ids.differs(ids)
    return [out, is_token.to(np.int32).reduce("sum", [1]), total]


@composed(
    "com.microsoft.FusedMatMul", (2, 2), alpha=1.0, transA=0, transB=0, transBatchA=0, transBatchB=0
)
def fused_matmul(operator: Operator, a: Term, b: Term) -> Term:
    def turned(x: Term, side: str) -> Term:
        x = x.moveaxis(0, -2) if operator.attributes[f"transBatch{side}"] else x
        return x.moveaxis(-1, -2) if operator.attributes[f"trans{side}"] and x.ndim > 1 else x

    out, alpha = multiplied(turned(a, "A"), turned(b, "B")), operator.attributes["alpha"]
    return out if alpha == 1 else out * alpha


@composed(
    "com.microsoft.MatMulNBits", (3, 6), K=int, N=int, bits=4, block_size=int, accuracy_level=0
)
def matmul_n_bits(
    operator: Operator,
    a: Term,
    b: Term,
    scales: Term,
    zeros: Term | None = None,
    groups: Term | None = None,
    bias: Term | None = None,
) -> Term:
    columns, depth, bits, size = (operator.attributes[k] for k in ("N", "K", "bits", "block_size"))
    require(groups is None, "g_idx is not supported", "quantize it without reordering")
    blocks = -(-depth // size)
    if zeros:
        require(zeros.dtype == np.uint8, "its zero points must be packed integers")
        zeros = zeros.reshape([columns, -1, 1])
        zeros = concatenate([zeros & 15, zeros >> 4], 2) if bits == 4 else zeros
        zeros = zeros.reshape([columns, -1])[:, :blocks]
    b, scales = b.reshape([columns, blocks, size * bits // 8]), scales.reshape([columns, blocks])
    return compute("gemm_blockwise", a, b, scales, zero_points=zeros, bias=bias, bits=bits)


@composed(
    "com.microsoft.Attention",
    (2, 6),
    **_SCORING,
    qkv_hidden_sizes=tuple,
    do_rotary=Only(0),
    past_present_share_buffer=Only(0),
    rotary_embedding_dim=0,
)
def projected_attention(
    operator: Operator,
    x: Term,
    weights: Term,
    bias: Term | None = None,
    mask: Term | None = None,
    past: Term | None = None,
    added: Term | None = None,
) -> list[Term]:
    widths = operator.attributes["qkv_hidden_sizes"] or [weights.shape[1] // 3] * 3
    parts = _cut(multiplied(x, weights, bias), 2, widths)
    q, k, v = (split_heads(each, operator.attributes["num_heads"]) for each in parts)
    if past:
        k, v = concatenate([past[0], k], 2), concatenate([past[1], v], 2)
    out = _scored(operator, q, k, v, mask, added)
    return [out, concatenate([k[None], v[None]], 0)] if x.context.uses(operator, 1) else [out]


@composed("com.microsoft.MultiHeadAttention", (3, 8), **_SCORING)
def multi_head_attention(
    operator: Operator, q: Term, k: Term, v: Term, *rest: Term | None
) -> list[Term]:
    bias, mask, added, past_keys, past_values = _filled(rest, 5)
    width = q.shape[-1]

    def in_heads(x: Term, start: Size, stop: Size | None, past: Term | None = None) -> Term:
        if x.ndim == 3:
            x = split_heads(_biased(x, bias and bias[start:stop]), operator.attributes["num_heads"])
        return concatenate([past, x], 2) if past else x

    k, v = in_heads(k, width, 2 * width, past_keys), in_heads(v, 2 * width, None, past_values)
    return [_scored(operator, in_heads(q, 0, width), k, v, mask, added), k, v]


def _scored(
    operator: Operator, q: Term, k: Term, v: Term, mask: Term | None, added: Term | None
) -> Term:
    """A mask is each entry's length, or ones and zeros as [B, S] or [B, L, S]."""
    attributes, keys = operator.attributes, k.shape[2]
    if mask:
        require(mask.ndim < 4, "masks of rank 4 are not supported")
        if mask.ndim == 1:
            kept = q.arange(keys, mask.dtype) < mask.reshape([q.shape[0], 1, 1, 1])
        else:
            kept = mask.reshape([mask.shape[0], *[1, 1, *mask.shape[1:]][-3:]]) > 0
        filling = max(attributes["mask_filter_value"], float(np.finfo(q.dtype).min))
        added = _plus(where(kept, q.like(0), filling), added)
    params = {"causal": True, "offset": keys - q.shape[2]} if attributes["unidirectional"] else {}
    return merge_heads(attend(q, k, v, added, scale=attributes["scale"] or None, **params))


@composed(
    "com.microsoft.RotaryEmbedding",
    (4, 4),
    interleaved=0,
    num_heads=0,
    rotary_embedding_dim=0,
    scale=Only(1.0),
    is_packed_batching=Only(0),
)
def rotary_embedding(operator: Operator, x: Term, places: Term, cos: Term, sin: Term) -> Term:
    if places.ndim < 2:  # the first position alone
        places = x.arange(x.shape[-2]) + places.reshape([1, 1])
    turned, interleaved = 2 * cos.shape[1], operator.attributes["interleaved"]
    heads = operator.attributes["num_heads"] or x.shape[-1] // turned
    return rotated(x, cos.take(places, 0), sin.take(places, 0), interleaved, heads, turned)


@composed(
    "com.microsoft.GroupQueryAttention",
    (1, 9),
    num_heads=int,
    kv_num_heads=int,
    scale=0.0,
    softcap=0.0,
    local_window_size=-1,
    do_rotary=0,
    rotary_interleaved=0,
    smooth_softmax=Only(0),
)
def group_query_attention(operator: Operator, q: Term, *rest: Term | None) -> list[Term]:
    k, v, past_keys, past_values, last, _, cos, sin = _filled(rest, 8)
    if not last:
        raise UnsupportedModelError("it lacks seqlens_k")
    attributes, (batch, length, _) = operator.attributes, q.shape
    heads, shared = attributes["num_heads"], attributes["kv_num_heads"]
    if k and v:
        q, k, v = split_heads(q, heads), split_heads(k, shared), split_heads(v, shared)
    else:
        q, k, v = _cut(split_heads(q, heads + 2 * shared), 1, [heads, shared, shared])
    # An entry's new tokens end at `last`, unless they are its first and are padded.
    start = (last.to(np.int64).reshape([batch, 1]) - (length - 1)).maximum(0)
    places = start + q.arange(length)
    if attributes["do_rotary"] and cos and sin:
        angles = cos.take(places, 0), sin.take(places, 0), attributes["rotary_interleaved"]
        q, k = (rotated(each, *angles, 0, 2 * cos.shape[1]) for each in (q, k))
    if past_keys and past_values:
        k, v = _appended(past_keys, k, start), _appended(past_values, v, start)
    behind, window = (
        places[:, None, :, None] - q.arange(k.shape[2]),
        attributes["local_window_size"],
    )
    mask = (behind >= 0) & (behind < window) if window >= 0 else behind >= 0
    params = {name: attributes[name] or None for name in ("scale", "softcap")}
    return [merge_heads(attend(q, k, v, mask, **params)), k, v]


def _appended(past: Term, new: Term, start: Term) -> Term:
    """A cache that has grown by `new`, which follows the first `start` tokens of each entry."""
    both = concatenate([past, new], 2)
    place = both.arange(both.shape[2])
    sources = where(place < start, place, place - start + past.shape[2]).minimum(both.shape[2] - 1)
    return compute("gather", both, sources, axis=2, batch_dims=1)
