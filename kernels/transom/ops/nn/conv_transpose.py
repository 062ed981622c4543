"""The transposed convolution, as one `conv2d` for each phase of its stride."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, cast

from transom.core.dtypes import HostArray
from transom.core.request import Request
from transom.core.spec import Shape
from transom.core.stopping import checkpoint
from transom.core.tensor import Tensor
from transom.core.window import Part
from transom.errors import IncompatibleShapesError, InvalidParamsError
from transom.ops.kernel import Acl, ParamValues, Types
from transom.ops.nn.convolution import CONV2D, Convolution, Convolve, without_terms
from transom.ops.nn.sliding import MAX_STEP, Sliding, pair
from transom.ops.operation import Call, Program
from transom.ops.params import INT32_MAX, Integers
from transom.ops.sampling import Sampler

MOST_PHASES = 4096
"""Each is a launch to plan."""


class Phase(NamedTuple):
    """The outputs that the same taps reach, and the convolution that gives them."""

    outputs: range
    taps: range
    inputs: range
    sliding: Sliding


class Spreading(Sliding):
    """A sliding in reverse: input i adds to output `i * stride + t * dilation - before`.

    Taps count from the filter's far end, so that later taps read later inputs here too.
    """

    __slots__ = ()

    @property
    def period(self) -> int:
        """The distance between taps that reach the same outputs."""
        return self.stride // math.gcd(self.stride, self.dilation)

    def positions(self, length: int, ceil: bool = False) -> int:
        full = (length - 1) * self.stride + self.extent
        count = full - self.before - self.after
        if max(full, count) + self.stride > INT32_MAX:
            raise IncompatibleShapesError(
                f"an output side of {max(full, count):,} is too long",
                "keep height and width below 2^31",
            )
        if count < 1:
            raise IncompatibleShapesError(
                f"the padding leaves nothing of an output side of {full}",
                "padding is cut from the output; give less, and x as [N, H, W, C]",
            )
        return count

    def restrict(self, outputs: range, length: int) -> tuple[range, Sliding]:
        first = -((self.extent - 1 - outputs.start - self.before) // self.stride)
        end = (outputs.stop - 1 + self.before) // self.stride + 1
        start, stop = (min(max(index, 0), length) for index in (first, end))
        before = self.before + outputs.start - start * self.stride
        return range(start, stop), self._replace(before=before)

    def reach(self, tap: int, length: int, outputs: int) -> tuple[range, range]:
        written, read = super().reach(self.size - 1 - tap, outputs, length)
        return read, written

    def phases(self, length: int, outputs: int) -> Iterator[Phase]:
        """Those that have outputs. With a short filter, some outputs are in none."""
        dilation = self.dilation * self.period // self.stride
        for last in range(self.size)[::-1][: self.period]:
            before, first = divmod(last * self.dilation - self.before, self.stride)
            written, taps = range(first, outputs, self.stride), range(last, -1, -self.period)
            if written:
                sliding = Sliding(len(taps), 1, dilation, before, after=INT32_MAX)
                yield Phase(written, taps, *sliding.restrict(range(len(written)), length))


class ConvTranspose2d(Convolve):
    name = "conv_transpose2d"
    summary = "Transposed convolution, or deconvolution, in floats or exact 8 bits."
    arithmetic = f"""
        Input row y times tap i adds to output row `y * stride + i * dilation - top`, and columns
        likewise. So `padding` is cut from the output, and OH, which must be positive, is

            (H - 1) * stride + (KH - 1) * dilation + 1 - top - bottom + output_padding

        Types, sums, bias and clamps are those of `conv2d`. An output's terms go in the order of
        the pixels that they read, and no zero between the pixels is multiplied.
        min(KH, vertical stride) * min(KW, horizontal stride) is at most {MOST_PHASES:,}.
        """
    inputs = CONV2D.inputs
    params = (
        *CONV2D.params,
        Integers(
            "output_padding",
            "Rows to add at the bottom and columns at the right, or one number for both.",
            0,
            MAX_STEP,
            2,
            default=(0,),
        ),
    )
    types = CONV2D.types
    channel_axis = 0
    acl = Acl(
        "NEDeconvolutionLayer",
        "24.11",
        CONV2D.acl.differences,
        ("dilation.", "output_padding.", *CONV2D.acl.extensions),
    )
    example = {
        "inputs": {
            "x": {"dtype": "f32", "shape": [1, 1, 2, 1], "data": [1, 10]},
            "weights": {"dtype": "f32", "shape": [1, 1, 3, 1], "data": [1, 2, 3]},
        },
        "params": {"stride": 2},
    }

    def filter_geometry(self, x: Shape, weights: Shape, params: ParamValues) -> tuple[Shape, int]:
        each = "each group of " if params["groups"] > 1 else ""
        reordering = (
            f"transpose an [N, C, H, W] x with axes [0, 2, 3, 1], and {each}"
            "PyTorch's or ONNX's [C, O, KH, KW] weights with axes [1, 2, 3, 0]"
        )
        return CONV2D.filter_geometry(x, weights, params, reordering)

    def sample_filter(self, draw: Sampler, size: Shape) -> tuple[int, Shape, dict[str, int]]:
        return CONV2D.sample_filter(draw, size)

    def filters(self, weights: HostArray, groups: int) -> HostArray:
        return CONV2D.filters(weights, groups)[::-1, ::-1]

    def axes(self, size: Shape, params: ParamValues) -> tuple[Sliding, Sliding]:
        more = pair("output_padding", params["output_padding"])
        rows, columns = (
            Spreading(*axis._replace(after=axis.after - extra))
            for axis, extra in zip(super().axes(size, params), more, strict=True)
        )
        if math.prod(min(axis.size, axis.stride) for axis in (rows, columns)) > MOST_PHASES:
            raise InvalidParamsError(
                f"a filter of {list(size)} at stride {[rows.stride, columns.stride]} has over "
                f"{MOST_PHASES:,} phases",
                "enlarge the image in two steps",
            )
        return rows, columns

    def ops(self, call: Call[Convolution]) -> int:
        taps = math.prod(-(-axis.size // axis.period) for axis in _spreadings(call))
        return call.output.size * 2 * taps * max(call.inputs[1].shape[3], 1)

    def lower(self, call: Call[Convolution]) -> Program:
        (images, height, width, channels), out = call.inputs[0].shape, call.output
        if not out.size:
            return Program(())
        (rows, columns), filters = _spreadings(call), range(out.shape[3])
        windows = []
        for down, across in itertools.product(
            rows.phases(height, out.shape[1]), columns.phases(width, out.shape[2])
        ):
            checkpoint()
            box = range(images), down.outputs, across.outputs, filters
            sources = [
                (range(images), down.inputs, across.inputs, range(channels)),
                (filters, down.taps, across.taps, range(call.inputs[1].shape[3])),
                (filters,),
            ]
            params = replace(call.params, rows=down.sliding, columns=across.sliding)
            windows.append(replace(call, operation=CONV2D).restrict(box, sources, params))
        if sum(window.call.output.size for window in windows) == out.size:
            return Program((tuple(windows),))
        blank = without_terms(call.inputs, out, call.params, Part(0), Part(len(call.inputs)))
        return Program(((blank,), tuple(windows)))

    def sample(self, draw: Sampler, types: Types) -> Request:
        request = super().sample(draw.scaled(1 / 4), types)
        params: dict[str, Any] = {**request.params}
        if draw.chance(0.3):
            params["stride"] = [draw.choice((2, 3, 4, 6)), draw.choice((1, 2, 4))]
        params["output_padding"] = [draw.choice((0, 0, 0, 1, 3)) for _ in range(2)]
        x, weights = (cast(Tensor, request.inputs[name]).shape for name in ("x", "weights"))
        for axis, length in zip(self.axes(weights[1:3], params), x[1:3], strict=True):
            if (length - 1) * axis.stride + axis.extent <= axis.before + axis.after:
                params["padding"] = [0]
        return replace(request, params=params)


def _spreadings(call: Call[Convolution]) -> tuple[Spreading, Spreading]:
    return Spreading(*call.params.rows), Spreading(*call.params.columns)
