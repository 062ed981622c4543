"""The non_max_suppression kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest, Request
from transom.core.spec import Box, TensorSpec
from transom.core.stopping import checkpoint
from transom.core.tensor import Tensor
from transom.core.window import broadcast_source, whole
from transom.errors import IncompatibleShapesError, InvalidParamsError
from transom.ops.elementwise.base import broadcast_shapes
from transom.ops.kernel import Acl, Input, Kernel, ParamValues, Types
from transom.ops.operation import Call, Program, Window
from transom.ops.params import Integer, Real
from transom.ops.sampling import Sampler
from transom.ops.widening import widened

MAX_BOXES = 1 << 22
"""Ordering one line of scores cannot be stopped."""
_OPS_PER_PAIR = 12


@dataclass(frozen=True, slots=True)
class Thresholds:
    iou: float
    score: float


class NonMaxSuppression(Kernel[Thresholds]):
    name = "non_max_suppression"
    summary = "The best boxes that do not overlap a better one too much."
    arithmetic = f"""
        Boxes whose score is above `score_threshold` are visited best first, and among equal scores
        the lowest index first. One is kept unless `I / (A1 + A2 - I) > iou_threshold` with a box
        that is already kept, until there are k. A is width times height, and I is the overlap's
        area. A quotient of NaN suppresses nothing, and a score of NaN is never visited.

        Leading axes broadcast, so boxes [N, 1, B, 4] serve scores [N, classes, B]. B is at most
        {MAX_BOXES:,}. `indices` [..., k] lists the kept boxes in order, and `count` [...] says how
        many there are. The rest of `indices` is -1, which `gather` would read as the last box.
        """
    inputs = (
        Input("boxes", "[..., B, 4], as [x1, y1, x2, y2]; the corners may come in either order."),
        Input("scores", "[..., B]."),
    )
    params = (
        Integer("k", "The most boxes to keep for each line of scores.", 0, MAX_BOXES),
        Real("iou_threshold", "The most overlap that is allowed, from 0 to 1.", default=0.5),
        Real("score_threshold", "Scores must be above it; by default -inf.", False, default=None),
    )
    outputs = ("indices", "count")
    types = tuple(Types((t, t), (DType.S32, DType.S32)) for t in (DType.F32, DType.F16))
    acl = Acl(
        "CPPNonMaximumSuppression",
        "20.08",
        differences=("A score equal to the threshold is dropped, as in ONNX; ACL keeps it.",),
        extensions=("Leading axes, `count`, and f16.",),
    )
    example = {
        "inputs": {
            "boxes": {"dtype": "f32", "data": [[0, 0, 10, 10], [1, 1, 10, 10], [20, 0, 30, 10]]},
            "scores": {"dtype": "f32", "data": [0.8, 0.9, 0.3]},
        },
        "params": {"k": 3},
    }
    fuses = False

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Thresholds]:
        (boxes, scores), iou, score = inputs, params["iou_threshold"], params["score_threshold"]
        if not scores.rank or boxes.shape[-2:] != (scores.shape[-1], 4):
            raise IncompatibleShapesError(
                f"boxes has shape {list(boxes.shape)} and scores {list(scores.shape)}",
                "use [..., B, 4] and [..., B]",
            )
        if scores.shape[-1] > MAX_BOXES:
            raise IncompatibleShapesError(
                f"there are {scores.shape[-1]:,} boxes; the limit is {MAX_BOXES:,}",
                "choose the best ones with top_k and gather first",
            )
        if not 0 <= iou <= 1:
            raise InvalidParamsError(f"iou_threshold is {iou:g}", "use a fraction from 0 to 1")
        lines = broadcast_shapes(boxes.shape[:-2], scores.shape[:-1], "the leading axes")
        specs = outputs[0].resolve((*lines, params["k"])), outputs[1].resolve(lines)
        return specs, Thresholds(iou, -math.inf if score is None else score)

    def reference(self, call: Call[Thresholds], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        (*lines, k), length = call.output.shape, inputs[1].shape[-1]
        boxes = np.broadcast_to(inputs[0].astype(np.float32), (*lines, length, 4))
        scores = np.broadcast_to(inputs[1].astype(np.float32), (*lines, length))
        indices, count = np.full((*lines, k), -1, np.int32), np.zeros(lines, np.int32)
        for line in np.ndindex(*lines):
            checkpoint()
            kept = _keep(boxes[line], scores[line], k, call.params)
            indices[line][: len(kept)], count[line] = kept, len(kept)
        return [indices, count]

    def ops(self, call: Call[Thresholds]) -> int:
        """At worst, every box is compared with all that are kept before it."""
        length, k = call.inputs[1].shape[-1], call.output.shape[-1]
        most = min(k, length)
        pairs = most * length - most * (most + 1) // 2
        return call.outputs[1].size * (k + length * length.bit_length() + _OPS_PER_PAIR * pairs)

    def lower(self, call: Call[Thresholds]) -> Program | None:
        return widened(call, [DType.F32] * 2, [DType.S32] * 2)

    def window_axes(self, call: Call[Thresholds]) -> Sequence[int]:
        return range(call.output.rank - 1)

    def window(self, call: Call[Thresholds], box: Box) -> Window:
        sources = [
            broadcast_source(box[:-1], spec.shape[:-own]) + whole(spec.shape[-own:])
            for spec, own in zip(call.inputs, (2, 1), strict=True)
        ]
        return call.restrict(box, sources, other_outputs=[box[:-1]])

    def stack(self, call: Call[Thresholds], count: int, shared: Sequence[bool]) -> Call[Thresholds]:
        (boxes, scores), rank = call.inputs, call.output.rank
        boxes = boxes if shared[0] else boxes.stacked(count, rank + 1)
        outputs = tuple(spec.stacked(count) for spec in call.outputs)
        return Call(self, (boxes, scores.stacked(count, rank)), outputs, call.params)

    def sample(self, draw: Sampler, types: Types) -> Request:
        dtype, lines = types.inputs[0], draw.choice(((), (), (3,), (2, 3), (2, 1, 2), (0,)))
        length = draw.size(min(draw.budget // 8, 700)) * draw.chance(0.97)
        shape = (*draw.broadcastable(lines), length, 2)
        corners = draw.random.uniform(0, draw.choice((2, 10, 60)), shape)
        values = np.concatenate([corners, corners + draw.random.uniform(-2, 6, shape)], -1)
        values = values.round() if draw.chance(0.4) else values  # quotients that tie
        odd = draw.tensor(dtype, values.shape).numpy()
        is_odd = draw.random.random(values.shape) < draw.choice((0, 0, 0.05, 1))
        boxes = Tensor(np.where(is_odd, odd, values.astype(dtype.dtype)))
        scores = draw.tensor(dtype, (*(lines if draw.chance(0.8) else lines[1:]), length))
        params = {
            "k": draw.choice((0, 1, 5, 40, 40, draw.size(length), length + 1)),
            "iou_threshold": draw.choice((0, 0.1, 0.25, 0.5, 0.5, 1)),
            "score_threshold": draw.choice((None, None, 0, -1, 0.5)),
        }
        return Request({"boxes": boxes, "scores": scores}, params)


def _keep(boxes: HostArray, scores: HostArray, k: int, thresholds: Thresholds) -> list[int]:
    low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
    areas = (high - low).prod(-1)
    left = np.argsort(-scores, stable=True)
    left, kept = left[scores[left] > thresholds.score], list[int]()
    while len(left) and len(kept) < k:
        checkpoint()
        best, left = left[0], left[1:]
        kept.append(best)
        sides = np.minimum(high[left], high[best]) - np.maximum(low[left], low[best])
        overlaps = sides.clip(0).prod(-1)
        left = left[~(overlaps / (areas[left] + areas[best] - overlaps) > thresholds.iou)]
    return kept
