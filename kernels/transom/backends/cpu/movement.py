"""Launches of kernels that move elements."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from transom import _native
from transom.backends.cpu.launches import Builder, native_launch, row_operation
from transom.backends.device import Launch
from transom.core.spec import Box, TensorSpec
from transom.core.window import replace_axis, whole
from transom.ops.arithmetic import reciprocal_scale
from transom.ops.indexing.concatenate import Placement
from transom.ops.indexing.movement import StridedCopy
from transom.ops.operation import Call


def _assemble(target: _native.Target, call: Call[Placement]) -> Launch:
    out, placement = call.output, call.params
    blocks = [
        _native.Block(offset, spec.shape, _conversion(target, spec, out))
        for offset, spec in zip(placement.offsets, call.inputs, strict=True)
    ]
    if placement.fill is not None:
        covered = [placement.box(i, spec.shape) for i, spec in enumerate(call.inputs) if spec.size]
        blocks += [
            _native.Block([span.start for span in gap], [len(span) for span in gap], None)
            for gap in _gaps(whole(out.shape), covered)
        ]
    fill = np.array(0 if placement.fill is None else placement.fill, out.dtype.dtype).tobytes()
    return native_launch(target, call, _native.Assemble(target, blocks, fill))


def _conversion(
    target: _native.Target, source: TensorSpec, out: TensorSpec
) -> _native.RowOperation | None:
    if source.quantized_like(out):
        return None
    floats = source.uniform_scale, reciprocal_scale(out), out.zero_point
    return row_operation(
        target, "requantize", [source.dtype], out.dtype, floats=floats, integers=[source.zero_point]
    )


def _gaps(box: Box, covered: Sequence[Box], axis: int = 0) -> Iterator[Box]:
    """Boxes that make up the rest of `box`, given ones that span it on the axes before `axis`."""
    if not covered:
        yield box
    elif axis < len(box):
        spans = [box[axis], *(each[axis] for each in covered)]
        edges = sorted({edge for span in spans for edge in (span.start, span.stop)})
        slabs: list[list[Box]] = [[] for _ in edges[1:]]
        for each in covered:
            first, last = (
                bisect.bisect_left(edges, e) for e in (each[axis].start, each[axis].stop)
            )
            for slab in slabs[first:last]:
                slab.append(each)
        for (start, stop), slab in zip(itertools.pairwise(edges), slabs, strict=True):
            yield from _gaps(replace_axis(box, axis, range(start, stop)), slab, axis + 1)


def _strided_copy(target: _native.Target, call: Call[StridedCopy]) -> Launch:
    copy = call.params
    kernel = _native.StridedCopy(target, copy.axes, copy.starts, copy.steps)
    return native_launch(target, call, kernel)


BUILDERS: Mapping[str, Builder] = {
    "concatenate": _assemble,
    "depth_concatenate": _assemble,
    "pad": _assemble,
    "transpose": _strided_copy,
    "slice": _strided_copy,
}
