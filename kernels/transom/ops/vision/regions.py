"""The base of kernels in which each output pixel finds for itself where to read an image."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from transom.core.dtypes import HostArray
from transom.core.spec import Box, Shape, TensorSpec
from transom.core.window import Part
from transom.errors import IncompatibleShapesError
from transom.ops.arithmetic import f32
from transom.ops.indexing.movement import plain_copy
from transom.ops.kernel import ParamValues
from transom.ops.nn.sliding import batched
from transom.ops.operation import Call, Program, Window
from transom.ops.vision.image import Image, OfImages
from transom.ops.vision.resample import Taps, blend, weighted

NHWC = "nhwc"
FAR = 1 << 24
"""From here on f32 cannot tell every two pixels apart."""
_MANY_CHANNELS = 16


@dataclass(frozen=True, eq=False, slots=True)
class Regions:
    axes: str
    """x's, as letters of NHWC. Backends get no other order, but any strides."""


Resolved = TypeVar("Resolved", bound=Regions)


class RegionKernel(OfImages[Resolved]):
    """Each [OH, OW, C] region of its outputs is read from one image of x."""

    fuses = False

    @abstractmethod
    def operand_axes(self, call: Call[Resolved]) -> Sequence[str]:
        """The axes of each input and output, or "" for one that is no image."""

    @abstractmethod
    def fill(
        self, call: Call[Resolved], inputs: Sequence[HostArray], outputs: Sequence[HostArray]
    ) -> None:
        """The reference, for images that are NHWC."""

    def reference(self, call: Call[Resolved], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        outputs = [np.empty(spec.shape, spec.dtype.dtype) for spec in call.outputs]
        arrays, (plain, reads, writes) = [*inputs, *outputs], self.as_nhwc(call)
        if call.output.size:
            self.fill(plain, *([p.view(arrays[p.operand]) for p in ps] for ps in (reads, writes)))
        else:
            self.check_values(call, inputs.__getitem__)
        return outputs

    def lower(self, call: Call[Resolved]) -> Program | None:
        if call.params.axes == NHWC:
            return None
        step = self.as_nhwc(call)
        x, is_planar = step.call.inputs[0], call.params.axes.endswith("w")
        if not is_planar or x.shape[3] < _MANY_CHANNELS or x.size > 2 * call.output.size:
            return Program(((step,),))
        # x is read several times over, which goes much faster with each pixel's channels together.
        packed = Part(len(call.inputs) + len(call.outputs))
        packing = Window(plain_copy(x), step.inputs[:1], (packed,))
        return Program(((packing,), (step._replace(inputs=(packed, *step.inputs[1:])),)), (x,))

    def traffic(self, call: Call[Resolved]) -> int:
        """A few small regions read little of a large image."""
        x = call.inputs[0]
        return call.nbytes - max(x.size - self.ops(call), 0) * x.dtype.itemsize

    def stack(self, call: Call[Resolved], count: int, shared: Sequence[bool]) -> Call[Resolved]:
        """For a kernel whose operands all have x's batch axis, or all lack it."""
        if "n" not in call.params.axes:
            return call.stacked(count, replace(call.params, axes="n" + call.params.axes))
        inputs, outputs = ([batched(s, count) for s in ss] for ss in (call.inputs, call.outputs))
        return replace(call, inputs=tuple(inputs), outputs=tuple(outputs))

    def sampled_image(self, x: TensorSpec, params: ParamValues, far: int = FAR) -> Image:
        """x, if positions in f32 can reach each of its pixels."""
        image = self.image(x, params)
        if not all(0 < side <= far for side in image.plane):
            height, width = image.plane
            raise IncompatibleShapesError(
                f"a {height}x{width} image cannot be sampled",
                f"height and width must be from 1 to 2^{far.bit_length() - 1}",
            )
        return image

    def as_nhwc(self, call: Call[Resolved]) -> Window:
        specs, count = [*call.inputs, *call.outputs], len(call.inputs)
        parts = list(map(Part, range(len(specs))))
        for number, (spec, axes) in enumerate(zip(specs, self.operand_axes(call), strict=True)):
            if axes and axes != NHWC:
                whole = axes + "".join(axis for axis in NHWC if axis not in axes)
                shape, order = (*spec.shape, 1, 1)[:4], tuple(map(whole.index, NHWC))
                parts[number] = Part(number).reshape(shape).transpose(order)
                specs[number] = spec.with_shape(tuple(shape[axis] for axis in order))
        params = replace(call.params, axes=NHWC)
        plain = Call(self, tuple(specs[:count]), tuple(specs[count:]), params)
        return Window(plain, tuple(parts[:count]), tuple(parts[count:]))


def axes_of(image: Image) -> str:
    return ("nchw" if image.planar else NHWC)[-len(image.shape) :]


def block(axes: str, shape: Shape, spans: Mapping[str, range], cut: str) -> Box:
    """The spans of the axes that are `cut`, and the whole of the others."""
    return tuple(spans[a] if a in cut else range(n) for a, n in zip(axes, shape, strict=True))


def taps_at(positions: HostArray) -> Taps:
    """The pixels on either side of positions, inside the image or not."""
    whole = np.floor(positions)
    return Taps(first := whole.astype(np.int32), first + 1, positions - whole)


def pick(image: HostArray, rows: HostArray, columns: HostArray, outside: float = 0) -> HostArray:
    """The pixels of an [H, W, C] image at indices that broadcast together, in f32."""
    row, column = rows.clip(0, image.shape[0] - 1), columns.clip(0, image.shape[1] - 1)
    inside = (row == rows) & (column == columns)
    return np.where(inside[..., None], image[row, column].astype(f32), f32(outside))


def interpolate(image: HostArray, rows: Taps, columns: Taps, outside: float = 0) -> HostArray:
    """Likewise, the bilinear blends at taps."""
    return blend(
        [
            (pick(image, row, column, outside), (down * across)[..., None])
            for row, down in weighted(rows)
            for column, across in weighted(columns)
        ]
    )
