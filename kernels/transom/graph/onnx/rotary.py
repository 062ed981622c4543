"""Rotary embeddings."""

from __future__ import annotations

import numpy as np

from transom.graph.onnx.attention import SWAP_HEADS, merge_heads, split_heads
from transom.graph.onnx.model import Operator, Size
from transom.graph.onnx.terms import Term, composed, concatenate


@composed("RotaryEmbedding", (3, 4), interleaved=0, num_heads=0, rotary_embedding_dim=0)
def rotary_embedding(
    operator: Operator, x: Term, cos: Term, sin: Term, places: Term | None = None
) -> Term:
    if places:
        cos, sin = cos.take(places, 0), sin.take(places, 0)
    return rotated(x, cos, sin, **operator.attributes)


def rotated(
    x: Term,
    cos: Term,
    sin: Term,
    interleaved: int,
    num_heads: Size = 0,
    rotary_embedding_dim: Size = 0,
) -> Term:
    """`cos` and `sin` are [B, L, pairs]."""
    if x.ndim == 3:
        heads = split_heads(x, num_heads)
        return merge_heads(rotated(heads, cos, sin, interleaved, 0, rotary_embedding_dim))
    x = x.transpose(SWAP_HEADS)  # back to the layout of the projection that made it
    *outer, depth = x.shape
    turned = rotary_embedding_dim or depth
    # The two members of a pair get an axis of their own, so that a reversal swaps them.
    axis, way = (4, 1) if interleaved else (3, -1)
    pairs = x if turned == depth else x.cut(3, 0, turned)
    pairs = pairs.reshape([*outer, *[turned // 2, 2][::way]])
    cos, sin = (each.reshape([*each.shape[:2], 1, *[turned // 2, 1][::way]]) for each in (cos, sin))
    signed = sin * sin.like(np.array([-1, 1])).along(axis, 5)
    out = (pairs * cos + pairs.cut(axis, None, None, -1) * signed).reshape([*outer, turned])
    out = out if turned == depth else concatenate([out, x.cut(3, turned, None)], 3)
    return out.transpose(SWAP_HEADS)
