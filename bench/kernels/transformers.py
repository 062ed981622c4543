"""attention, named by heads x queries x keys x depth, and gemm_blockwise, by M x K x N.

The reference would take minutes at these sizes, so results are checked against f64 instead.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

import transom
from bench.harness import Case, Match, Timed
from bench.kernels.common import Shape, empty, label, random
from bench.peers import Array, Constant, OnnxOperator, pytorch

_HEADS, _DEPTH = 12, 64
_BLOCK = 32
_MICROSOFT = "com.microsoft"


def cases() -> Iterator[Case]:
    for queries, keys in ((128, 128), (512, 512), (1500, 1500), (1, 1024)):
        name = f"attention f32 {label((_HEADS, queries, keys, _DEPTH))}"
        yield Case(name, partial(attention, queries, keys), 1)
        yield Case(f"{name} views", partial(attention, queries, keys, views=True), 1)
    name = f"attention f32 {label((_HEADS, 512, 512, _DEPTH))} causal"
    yield Case(name, partial(attention, 512, 512, causal=True), 1)
    for sizes in ((1, 4096, 4096), (1, 768, 3072), (128, 4096, 4096), (128, 768, 3072)):
        yield Case(f"gemm_blockwise f32 4 bits {label(sizes)}", partial(blockwise, sizes), 1)


def attention(queries: int, keys: int, *, views: bool = False, causal: bool = False) -> Match:
    """With `views` the operands lie as [B, L, H, D], as a model's projections leave them."""
    torch, lengths = pytorch(), (queries, keys, keys)
    merged = [random((1, n, _HEADS * _DEPTH), "f32", seed) for seed, n in enumerate(lengths)]
    operands = [_by_head(x) if views else _dense(_by_head(x)) for x in merged]
    tensors = list(map(torch.from_numpy, operands))
    fused = partial(torch.nn.functional.scaled_dot_product_attention, is_causal=causal)
    expected = fused(*(x.double() for x in tensors)).float().numpy()
    within = partial(Timed, atol=1e-4)

    def onnxruntime(inputs: list[Array]) -> Timed:
        out = empty(merged[0].shape, np.float32)
        attributes: dict[str, Any] = {"num_heads": _HEADS, "unidirectional": int(causal)}
        call = OnnxOperator("MultiHeadAttention", inputs, out, domain=_MICROSOFT, **attributes)
        return within(call, _by_head)

    peers = {
        "torch": within(partial(fused, *tensors)),
        # Its queries always lie as [B, L, H * D]. Keys and values may lie either way.
        "onnxruntime": onnxruntime(merged if views else [merged[0], *operands[1:]]),
    }
    ours = partial(transom.attention, *operands, causal=causal)
    operations = 4 * _HEADS * queries * keys * _DEPTH // (1 + causal)
    return _match(ours, peers, expected, operands, operations, atol=1e-4)


def blockwise(sizes: Shape) -> Match:
    m, k, n = sizes
    a, b = random((m, k), "f32"), random((n, k // _BLOCK, _BLOCK // 2), "u8", 1)
    scales = random((n, k // _BLOCK), "f32", 2) / 64
    stored = np.stack([b & 15, b >> 4], axis=-1).reshape(*scales.shape, _BLOCK)
    expected = (a @ ((stored - 8.0) * scales[..., None]).reshape(n, k).T).astype(np.float32)
    attributes: dict[str, Any] = {"K": k, "N": n, "bits": 4, "block_size": _BLOCK}
    inputs, out = [a, Constant(b), Constant(scales)], empty((m, n), np.float32)
    peer = OnnxOperator(
        "MatMulNBits", inputs, out, domain=_MICROSOFT, accuracy_level=1, **attributes
    )
    ours = partial(transom.gemm_blockwise, a, transom.constant(b), transom.constant(scales))
    peers = {"onnxruntime": Timed(peer, atol=1e-3)}
    return _match(ours, peers, expected, [a, b, scales], 2 * math.prod(sizes), atol=1e-3)


def _by_head(merged: Array) -> Array:
    return merged.reshape(1, -1, _HEADS, _DEPTH).transpose(0, 2, 1, 3)


def _dense(view: Array) -> Array:
    copy = empty(view.shape, view.dtype)
    copy[...] = view
    return copy


def _match(
    ours: Callable[..., Any],
    peers: Mapping[str, Timed],
    expected: Array,
    operands: list[Array],
    operations: int,
    atol: float,
) -> Match:
    call = partial(ours, backend="cpu", out=transom.Tensor(empty(expected.shape, np.float32)))
    nbytes = sum(each.nbytes for each in (expected, *operands))
    return Match(Timed(call, atol=atol), peers, expected, nbytes, operations)
