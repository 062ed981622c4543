"""Attention."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from transom.errors import UnsupportedModelError
from transom.graph.builder import Value
from transom.graph.onnx import maths
from transom.graph.onnx.context import Context
from transom.graph.onnx.model import Operator, Size, require
from transom.graph.onnx.products import multiplied
from transom.graph.onnx.terms import Term, composed, concatenate, where

SWAP_HEADS = (0, 2, 1, 3)


def split_heads(x: Term, heads: Size | None) -> Term:
    """[B, L, H * D] as [B, H, L, D]."""
    batch, length, width = x.shape
    if heads is None or heads == 0:
        raise UnsupportedModelError("with inputs of rank 3 it needs the number of heads")
    return x.reshape([batch, length, heads, width // heads]).transpose(SWAP_HEADS)


def merge_heads(x: Term) -> Term:
    batch, heads, length, depth = x.shape
    return x.transpose(SWAP_HEADS).reshape([batch, length, heads * depth])


def attend(q: Term, k: Term, v: Term, mask: Term | None, **params: Any) -> Term:
    """The kernel, on the keys and values as they were before a model repeated their heads."""
    context = q.context
    keys, values = context.plain(k.operand), context.plain(v.operand)
    shared = [_unrepeated(context, each) for each in (keys, values)]
    if shared[0] and shared[1] and shared[0].shape[1] == shared[1].shape[1]:
        keys, values = shared[0], shared[1]
    inputs = context.plain(q.operand), keys, values, mask and context.plain(mask.operand)
    return Term(context, context.live(context.apply("attention", *inputs, **params)))


def _unrepeated(context: Context, x: Any) -> Value | None:
    """[B, H, S, D], if `x` is that with each head repeated."""
    steps = context.history(x, "reshape", "broadcast", "reshape")
    if steps is None or [len(step.source.shape) for step in steps] != [5, 5, 4]:
        return None
    wide, narrow, source = (step.source for step in steps)
    (batch, heads, length, depth), group = source.shape, wide.shape[2]
    if narrow.shape != (batch, heads, 1, length, depth) or x.shape[1::2] != (heads * group, depth):
        return None
    # A model may take B and S from other inputs. The reshape, which is a view, checks them.
    asked = [*[1] * 5, *steps[1].arguments["shape"]][-5:]
    if x.shape[::2] not in (wide.shape[::3], tuple(asked[::3])):
        return None
    shared: Value = context.apply("reshape", source, shape=[x.shape[0], heads, x.shape[2], depth])
    return shared


@composed(
    "Attention",
    (3, 7),
    is_causal=0,
    kv_num_heads=int,
    q_num_heads=int,
    qk_matmul_output_mode=0,
    scale=float,
    softcap=0.0,
    softmax_precision=int,
    left_window_size=-1,
    right_window_size=-1,
)
def attention(
    operator: Operator,
    q: Term,
    k: Term,
    v: Term,
    mask: Term | None = None,
    past_keys: Term | None = None,
    past_values: Term | None = None,
    lengths: Term | None = None,
) -> list[Term | None]:
    attributes, rank, mode = (
        operator.attributes,
        q.ndim,
        operator.attributes["qk_matmul_output_mode"],
    )
    require(rank in (3, 4) and k.ndim == v.ndim == rank, "its inputs' rank must be 3 or 4")
    require((past_keys is None) == (past_values is None), "it needs both caches or neither")
    require(past_keys is None or lengths is None, "a cache excludes nonpad_kv_seqlen")
    require(0 <= mode <= 3, "qk_matmul_output_mode must be from 0 to 3")
    if rank == 3:
        q = split_heads(q, attributes["q_num_heads"])
        k, v = (split_heads(each, attributes["kv_num_heads"]) for each in (k, v))
    offset: Size = 0
    if past_keys and past_values:
        offset = past_keys.shape[2]
        k, v = concatenate([past_keys, k], 2), concatenate([past_values, v], 2)
    shows_scores = q.context.uses(operator, 3)
    in_steps = shows_scores or not q.dtype == v.dtype != np.float64
    left, right = attributes["left_window_size"], attributes["right_window_size"]
    causal = bool(attributes["is_causal"]) and lengths is None and not in_steps
    right = 0 if attributes["is_causal"] and not causal else right
    conditions = _within(q, k.shape[2], offset, lengths, left, right)
    mask = _joint_mask(mask and _widened(mask, k.shape[2]), conditions, q.dtype)
    params = {"scale": attributes["scale"], "softcap": max(attributes["softcap"], 0) or None}
    if in_steps:
        *stages, out = _in_steps(q, k, v, mask, **params)
    else:
        out = attend(q, k, v, mask, causal=causal, offset=offset if causal else 0, **params)
    scores = stages[mode].to(q.dtype) if shows_scores else None
    return [merge_heads(out) if rank == 3 else out, k, v, scores]


def _within(
    q: Term, keys: Size, offset: Size, lengths: Term | None, left: int, right: int
) -> list[Term]:
    """The conditions under which a query sees a key. A window's side is -1 if it has no end."""
    if lengths is None and max(left, right) < 0:
        return []
    key, queries = q.arange(keys), q.shape[2]
    ends = lengths and lengths[:, None, None, None]
    query = q.arange(queries)[:, None] + (offset if ends is None else ends - queries)
    return [
        *([key < ends] if ends else []),
        *([query - key <= left] if left >= 0 else []),
        *([key - query <= right] if right >= 0 else []),
    ]


def _widened(mask: Term, keys: Size) -> Term:
    """A mask that stops short of the last key excludes the rest."""
    if not mask.ndim or mask.shape[-1] == keys:
        return mask
    widths = [*[(0, 0)] * (mask.ndim - 1), (0, keys - mask.shape[-1])]
    return mask.pad(widths, -math.inf if mask.is_float else 0)


def _joint_mask(mask: Term | None, conditions: Sequence[Term], dtype: np.dtype[Any]) -> Term | None:
    if mask and mask.dtype == np.bool_:
        return functools.reduce(Term.__and__, conditions, mask)
    if not conditions:
        return mask and mask.to(dtype)
    allowed = functools.reduce(Term.__and__, conditions)
    return where(allowed, mask.to(dtype), -math.inf) if mask else allowed


def _in_steps(
    q: Term, k: Term, v: Term, mask: Term | None, scale: float | None, softcap: float | None
) -> list[Term]:
    """The scores when scaled, capped, masked and made weights, and then the result."""
    dtype, (_, heads, _, depth) = np.promote_types(q.dtype, np.float32), q.shape

    def repeated(x: Term) -> Term:
        batch, shared, keys, width = x.shape
        copies = x.to(dtype)[:, :, None].expand([heads // shared, 1, 1])
        return copies.reshape([batch, heads, keys, width])

    if scale is None:
        scale = 1 / math.sqrt(max(q.context.fixed(depth, "the size of a head"), 1))
    scaled = multiplied(q.to(dtype), repeated(k).moveaxis(2, 3)) * scale
    masked = capped = maths.tanh(scaled / softcap) * softcap if softcap else scaled
    if mask:
        masked = capped + mask.to(dtype) if mask.is_float else where(mask, capped, -math.inf)
    powers = maths.exp(masked - masked.reduce("max", [3], keep=True))
    weights = where(masked.equals(-math.inf), 0, powers / powers.reduce("sum", [3], keep=True))
    return [scaled, capped, masked, weights, multiplied(weights, repeated(v)).to(q.dtype)]
