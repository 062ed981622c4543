"""Launches of kernels that move elements."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from transom import _native
from transom.backends.cpu.launches import BUILDERS, native_launch, rows_of
from transom.backends.device import Launch
from transom.core.spec import Box, TensorSpec
from transom.core.window import replace_axis, whole
from transom.ops.indexing.concatenate import Assemble, Placement, requantization
from transom.ops.indexing.extension import Extend, Extension
from transom.ops.indexing.movement import Copy, StridedCopy
from transom.ops.operation import Call


@BUILDERS.register(Assemble)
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
    return None if source.quantized_like(out) else rows_of(target, requantization(source, out))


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


@BUILDERS.register(Extend)
def _extend(target: _native.Target, call: Call[Extension]) -> Launch:
    axes = [_native.ExtendedAxis(*axis) for axis in call.params.axes(call.inputs[0])]
    return native_launch(target, call, _native.Extend(target, axes), call.params.mode)


@BUILDERS.register(Copy)
def _strided_copy(target: _native.Target, call: Call[StridedCopy]) -> Launch:
    copy = call.params
    kernel = _native.StridedCopy(target, copy.axes, copy.starts, copy.steps)
    return native_launch(target, call, kernel)
