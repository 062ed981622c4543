"""Scaled dot-product attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import Operand, OutputRequest, Request
from transom.core.scalars import round_to_f32
from transom.core.spec import Box, Shape, TensorSpec
from transom.core.stopping import checkpoint
from transom.core.tensor import Tensor
from transom.core.window import broadcast_source, tile
from transom.errors import IncompatibleShapesError, InvalidParamsError
from transom.expr.evaluation import apply, fma
from transom.expr.maths import exp_of_negative, tanh
from transom.ops.arithmetic import f32
from transom.ops.elementwise.base import broadcast_shapes
from transom.ops.hints import Role
from transom.ops.kernel import Acl, Input, Kernel, ParamValues, Types
from transom.ops.linalg.gemm import sample_factors, sample_slabs
from transom.ops.linalg.slabs import matrix_product, slabs
from transom.ops.operation import Call, Window, stack_broadcast
from transom.ops.params import Boolean, Integer, Real
from transom.ops.sampling import Sampler
from transom.ops.summation import line_sum

_LEAST_SCORES_AT_ONCE = 2048
_SOFTMAX_OPS = 8
MAX_KEYS, MAX_DEPTH = 1 << 20, 1 << 16
"""One query's work is held in memory whole, and cannot be stopped."""


@dataclass(frozen=True, eq=False, slots=True)
class Scoring:
    scale: float
    softcap: float
    """0 for none."""
    offset: int
    """Query i sees the keys up to i + offset. It lies from -L to S, and is S unless causal."""


class Attention(Kernel[Scoring]):
    name = "attention"
    summary = "Scaled dot-product attention, in memory that grows only with the length."
    arithmetic = """
            t   = (q k^T) * scale,  then  softcap * tanh(t / softcap),  then the mask
            p   = e * (1 / sum of e),  where e = exp(t - max t) along the keys
            out = p v

        Head i of q reads head i // (Hq / Hk) of k and v. A float mask is added to t, and a u8 mask
        gives -inf where it is 0. With `causal`, so does every key j > i + offset for query i. A row
        of nothing but -inf gives zeros. A key whose p is 0 takes no part, even if its v is not
        finite. f16 is widened to f32, and the output is rounded once. A mask that is written
        as a list of whole numbers is u8.

        Both products are summed as `gemm` sums, and e as `softmax` sums. So a query's bits are the
        same alone, in any batch, with masked keys appended, and from a cache or in one pass.

        For finite inputs a result is within 2^-22 * ((D + 2) * T + S + 200) * max |v|, where T is
        the largest scale * sum |q k|.
        """
    inputs = (
        Input("q", "[..., Hq, L, D], the queries; batch axes broadcast."),
        Input("k", "[..., Hk, S, D], the keys. Hk divides Hq. S is at most 2^20, and D 2^16."),
        Input("v", "[..., Hk, S, E], the values. E is at most 2^16."),
        Input("mask", "Broadcasts to [..., Hq, L, S].", optional=True, role=Role.MASK),
    )
    params = (
        Real("scale", "The factor on the scores; by default 1 / sqrt(D).", default=None),
        Boolean("causal", "Query i sees only the keys up to i + offset.", default=False),
        Integer("offset", "With `causal`, how many keys come first: S - L for a cache.", default=0),
        Real("softcap", "A positive bound on the size of the scores.", default=None),
    )
    types = tuple(
        Types((dtype, dtype, dtype, mask), (dtype,))
        for dtype in (DType.F32, DType.F16)
        for mask in dict.fromkeys((dtype, DType.F32, DType.U8))
    )
    acl = Acl(
        "NEMatMul, NESoftmaxLayer",
        "24.11",
        extensions=("ACL has no fused attention; this is ONNX's `Attention`.",),
    )
    example = {
        "inputs": {
            "q": {"dtype": "f32", "data": [[[1, 0], [0, 1]]]},
            "k": {"dtype": "f32", "data": [[[1, 0], [0, 1]]]},
            "v": {"dtype": "f32", "data": [[[10], [20]]]},
        },
        "params": {"causal": True},
    }

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Scoring]:
        q, k, v = (spec.shape for spec in inputs[:3])
        _check_heads(q, k, v)
        batch = broadcast_shapes(
            broadcast_shapes(q[:-3], k[:-3], "batch axes"), v[:-3], "batch axes"
        )
        (heads, queries, depth), keys = q[-3:], k[-2]
        if keys > MAX_KEYS or max(depth, v[-1]) > MAX_DEPTH:
            raise IncompatibleShapesError(
                f"k {list(k)} and v {list(v)} are past the limits of {MAX_KEYS:,} keys and a "
                f"depth of {MAX_DEPTH:,}"
            )
        for mask in inputs[3:]:
            _check_mask(mask.shape, (*batch, heads, queries, keys))
        scale, softcap = params["scale"], params["softcap"]
        if softcap is not None and softcap <= 0:
            raise InvalidParamsError(
                f"softcap must be above 0, not {softcap:g}", "for no cap, leave it out"
            )
        if params["offset"] and not params["causal"]:
            raise InvalidParamsError(
                "offset has no effect without causal", "give causal=true, or leave offset out"
            )
        scoring = Scoring(
            round_to_f32(1 / math.sqrt(max(depth, 1))) if scale is None else scale,
            softcap or 0.0,
            min(max(params["offset"], -queries), keys) if params["causal"] else keys,
        )
        return [outputs[0].resolve((*batch, heads, queries, v[-1]))], scoring

    def reference(self, call: Call[Scoring], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        out = np.empty(call.output.shape, call.output.dtype.dtype)
        if not out.size:
            return [out]
        q, k, v, *masks = inputs
        *batch, heads, queries, _ = out.shape
        keys, group = k.shape[-2], heads // k.shape[-3]
        q, k, v = (np.broadcast_to(x, (*batch, *x.shape[-3:])) for x in (q, k, v))
        masks = [np.broadcast_to(mask, (*batch, heads, queries, keys)) for mask in masks]
        room = max(sum(spec.size for spec in call.inputs) // 4, _LEAST_SCORES_AT_ONCE)
        height = max(room // max(keys, 1), 1)
        for *entry, head in np.ndindex(*batch, heads):
            shared = (*entry, head // group)
            for top in range(0, queries, height):
                checkpoint()
                rows = (*entry, head, slice(top, top + height))
                t = _scores(call.params, top, q[rows], k[shared], [mask[rows] for mask in masks])
                out[rows] = _blend(_softmax(t), v[shared])
        return [out]

    def ops(self, call: Call[Scoring]) -> int:
        (queries, value_depth), (keys, depth) = call.output.shape[-2:], call.inputs[1].shape[-2:]
        seen = _pairs_up_to(queries + call.params.offset, keys) - _pairs_up_to(
            call.params.offset, keys
        )
        scores = math.prod(call.output.shape[:-2]) * seen if value_depth else 0
        return scores * (2 * (depth + value_depth) + _SOFTMAX_OPS) + call.output.size

    def window_axes(self, call: Call[Scoring]) -> Sequence[int]:
        *batch, heads, queries, _ = range(call.output.rank)
        # An arbitrary cut would leave uneven groups of heads.
        is_grouped = call.inputs[1].shape[-3] not in (1, call.output.shape[heads])
        return (*batch, queries) if is_grouped else (*batch, heads, queries)

    def windows(self, call: Call[Scoring], count: int) -> list[Window]:
        """Each has whole groups of heads, or a part of one group."""
        *batch, heads, queries, value_depth = call.output.shape
        groups = call.inputs[1].shape[-3]
        group = heads // max(groups, 1)
        boxes = tile((*batch, groups, group, queries), count, range(call.output.rank))
        if len(boxes) == 1:
            return [call.as_window()]
        windows = []
        for *entries, shared, members, rows in boxes:
            own = range(shared.start * group + members.start, shared[-1] * group + members.stop)
            windows.append(self.window(call, (*entries, own, rows, range(value_depth))))
        return windows

    def window(self, call: Call[Scoring], box: Box) -> Window:
        q, k, v, *masks = (spec.shape for spec in call.inputs)
        batch, heads, queries, keys = box[:-3], box[-3], box[-2], range(k[-2])
        group = q[-3] // k[-3] if q[-3] else 1
        shared = range(heads.start // group, -(-heads.stop // group))
        sources = [
            (*broadcast_source(batch, q[:-3]), heads, queries, range(q[-1])),
            *((*broadcast_source(batch, x[:-3]), shared, keys, range(x[-1])) for x in (k, v)),
            *(broadcast_source((*box[:-1], keys), mask) for mask in masks),
        ]
        offset = min(max(call.params.offset + queries.start, -len(queries)), len(keys))
        return call.restrict(box, sources, replace(call.params, offset=offset))

    def stack(self, call: Call[Scoring], count: int, shared: Sequence[bool]) -> Call[Scoring]:
        return stack_broadcast(call, count, shared)

    def sample(self, draw: Sampler, types: Types) -> Request:
        batch = tuple(draw.integer(1, 2) for _ in range(draw.choice((0, 1, 1, 2))))
        shared, group = draw.choice((1, 1, 2, 3)), draw.choice((1, 1, 2, 3))
        side = math.isqrt(draw.budget // (math.prod(batch) * shared * group)) + 1
        queries, keys = draw.choice((1, draw.size(side), draw.size(side))), draw.size(side)
        depth, value_depth = (draw.size(min(side, 80)) * draw.chance(0.98) for _ in range(2))
        if draw.budget > 1000 and draw.chance(0.15):
            batch, shared, queries, long = (), 1, min(queries, 13), sample_slabs(draw)
            keys, depth = draw.choice(((long, min(depth, 9)), (min(keys, 9), long)))
        elif draw.chance(0.1):  # a token of a decoder
            queries, keys, depth = 1, draw.size(5 * side), draw.choice((16, 32))
        keys *= draw.chance(0.98)
        heads = shared * group
        ends = (heads, queries, depth), (shared, keys, depth), (shared, keys, value_depth)
        leads = batch, *(draw.choice((batch, batch, draw.broadcastable(batch))) for _ in "kv")
        inputs: dict[str, Operand] = {
            name: sample_factors(draw, types.inputs[0], (*lead, *end))
            for name, lead, end in zip("qkv", leads, ends, strict=True)
        }
        if types.inputs[3] is not types.inputs[0] or draw.chance(0.5):
            shape = draw.broadcastable((*batch, heads, queries, keys))
            inputs["mask"] = _sample_mask(draw, types.inputs[3], shape)
        causal = draw.chance(0.5)
        offset = draw.choice((0, keys - queries, draw.integer(-queries - 1, keys + 1)))
        params = {
            "scale": draw.choice((None, None, 0.3, -1, 8)),
            "causal": causal,
            "offset": offset * causal,
            "softcap": draw.choice((None, None, None, 1.5, 30)),
        }
        return Request(inputs, params)


def _check_heads(q: Shape, k: Shape, v: Shape) -> None:
    if min(len(q), len(k), len(v)) < 3:
        problem = "need an axis of heads each"
    elif q[-1] != k[-1]:
        problem = f"differ in D: {q[-1]} and {k[-1]}"
    elif k[-3:-1] != v[-3:-1]:
        problem = "differ in the heads or the length of k and v"
    elif q[-3] % k[-3] if k[-3] else q[-3]:
        problem = f"have Hq = {q[-3]}, which is no multiple of Hk = {k[-3]}"
    else:
        return
    raise IncompatibleShapesError(
        f"q {list(q)}, k {list(k)} and v {list(v)} {problem}",
        "q is [..., Hq, L, D], k is [..., Hk, S, D] and v is [..., Hk, S, E]",
    )


def _check_mask(mask: Shape, scores: Shape) -> None:
    sizes = zip(reversed(mask), reversed(scores), strict=False)
    if len(mask) > len(scores) or any(own not in (1, size) for own, size in sizes):
        raise IncompatibleShapesError(
            f"mask {list(mask)} does not broadcast to the scores, {list(scores)}",
            "a mask of each entry's keys has the shape [..., 1, 1, S]",
        )


def _pairs_up_to(rows: int, keys: int) -> int:
    """The sum of min(i, keys) for i from 1 to `rows`."""
    rising = min(max(rows, 0), keys)
    return rising * (rising + 1) // 2 + max(rows - keys, 0) * keys


def _scores(
    params: Scoring, top: int, q: HostArray, k: HostArray, masks: Sequence[HostArray]
) -> HostArray:
    t = matrix_product(q, k.T) * f32(params.scale)
    if cap := f32(params.softcap):
        t = cap * apply(tanh, t / cap, output=DType.F32)
    for mask in masks:
        t = np.where(mask, t, f32(-np.inf)) if mask.dtype == np.uint8 else t + mask
    return np.where(np.tri(len(q), len(k), top + params.offset, dtype=bool), t, f32(-np.inf))


def _softmax(t: HostArray) -> HostArray:
    highest = t.max(axis=-1, keepdims=True, initial=-np.inf)
    e = apply(exp_of_negative, t - np.where(highest == -np.inf, f32(0), highest), output=DType.F32)
    sums = line_sum(e, keepdims=True)
    return e * np.where(sums == 0, f32(0), 1 / sums)


def _blend(p: HostArray, v: HostArray) -> HostArray:
    total = np.zeros((len(p), v.shape[1]), f32)
    for slab in slabs(len(v)):
        sums = np.zeros_like(total)
        for weights, values in zip(p.T[slab, :, None], v[slab], strict=True):
            checkpoint()
            sums = np.where(weights == 0, sums, fma(weights, values, sums))
        total += sums
    return total


def _sample_mask(draw: Sampler, dtype: DType, shape: Shape) -> Tensor:
    is_kept = draw.random.random(shape) < draw.choice((0.3, 0.9))
    values = draw.tensor(dtype, shape, tame=draw.chance(0.9)).numpy()
    excluded = draw.choice((-np.inf, np.finfo(dtype.dtype).min)) if dtype.is_float else 0
    return Tensor(np.where(is_kept, values, dtype.dtype.type(excluded)), dtype)
