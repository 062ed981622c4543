"""The pool3d kernel."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from transom.core.request import OutputRequest, Request
from transom.core.spec import Box, TensorSpec
from transom.core.window import replace_axis
from transom.errors import IncompatibleShapesError, InvalidParamsError
from transom.ops.kernel import Acl, Input, ParamValues, Types
from transom.ops.nn.pooling import SIZE, STRIDE, Pool2d, count_footprints
from transom.ops.nn.sliding import PADDING_3D, Sliding, in_full
from transom.ops.operation import Call, Window
from transom.ops.sampling import Sampler
from transom.ops.vision.image import Image
from transom.ops.vision.layout import layout_param
from transom.ops.vision.stencil import Footprints

_MOST_CELLS = 1 << 48
"""Of a footprint with its padding, so that counts and sums fit 64 bits."""

_SIZE = replace(SIZE, doc="[depth, height, width]; by default the whole volume.", longest=3)
_STRIDE = replace(STRIDE, doc="[depth, vertical, horizontal]; by default size.", longest=3)
_LAYOUT = layout_param("dhwc")
_CHANGED = {param.name: param for param in (_SIZE, _STRIDE, PADDING_3D, _LAYOUT)}


class Pool3d(Pool2d):
    name = "pool3d"
    summary = "The maximum or the average of each footprint of a volume."
    arithmetic = """
        `pool2d` with a depth axis before the rows. In a sum of floats, each column of the footprint
        runs down one slice after another. A footprint has at most 2^48 cells.
        """
    inputs = (Input("x", "[N, D, H, W, C] or [D, H, W, C]; or with channels first, by layout."),)
    usual_layout = "dhwc"
    params = tuple(_CHANGED.get(param.name, param) for param in Pool2d.params)
    acl = Acl("NEPooling3dLayer", "24.11", extensions=("u8.", "Volumes without a batch axis."))
    example = {
        "inputs": {"x": {"dtype": "f32", "shape": [2, 1, 4, 1], "data": [1, 2, 3, 4, 5, 6, 7, 8]}},
        "params": {"op": "average", "size": [2, 1, 2]},
    }

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Footprints]:
        [x] = inputs
        if x.rank not in (4, 5):
            raise IncompatibleShapesError(
                f"pool3d takes volumes, not shape {list(x.shape)}",
                "use [N, D, H, W, C] or [D, H, W, C]",
            )
        image = Image(x.shape, self.layout([x], params) == "cdhw")
        axis = image.row_axis - 1
        whole = [max(side, 1) for side in x.shape[axis : axis + 3]]
        size = whole if params["size"] is None else in_full(_SIZE, params["size"])
        stride = size if params["stride"] is None else in_full(_STRIDE, params["stride"])
        padding = in_full(PADDING_3D, params["padding"])

        flat = {**params, "size": size[1:], "stride": stride[1:], "padding": padding[2:]}
        [out], plane = self.resolve(x, image, flat, outputs[0])
        depth = Sliding(size[0], stride[0], 1, *padding[:2])
        slices = count_footprints(depth, x.shape[axis], params["ceil_mode"])
        footprints = replace(plane, depth=depth)
        if footprints.cells > _MOST_CELLS:
            raise InvalidParamsError(
                f"a footprint of {size} has over 2^48 cells", "use a smaller size"
            )
        return [out.with_shape((*out.shape[:axis], slices, *out.shape[axis + 1 :]))], footprints

    def typical_calls(self) -> Iterator[Call[Footprints]]:
        """Its formulas are pool2d's."""
        return iter(())

    def window(self, call: Call[Footprints], box: Box) -> Window:
        params, x = call.params, call.inputs[0]
        assert params.depth
        axis = Image(x.shape, params.planar).row_axis - 1
        slices, depth = params.depth.restrict(box[axis], x.shape[axis])
        source, moved = self.source(call, box)
        return call.restrict(box, [replace_axis(source, axis, slices)], replace(moved, depth=depth))

    def stack(self, call: Call[Footprints], count: int, shared: Sequence[bool]) -> Call[Footprints]:
        return call.stacked(count)

    def sample(self, draw: Sampler, types: Types) -> Request:
        batch, channels = draw.choice((1, 1, 2, 3)), draw.choice((1, 3, 4, draw.size(70)))
        sides = tuple(
            draw.size(int((4 * draw.budget / batch / channels) ** (1 / 3))) for _ in "dhw"
        )
        layout = draw.choice((None, None, "ncdhw"))
        volume = (channels, *sides) if layout else (*sides, channels)
        shape = volume if draw.chance(0.2) else (batch * draw.chance(0.97), *volume)
        layout = layout or ("dhwc" if self._contradicts(shape) else None)
        return self.sample_pooling(draw, types, shape, sides, {"layout": layout})
