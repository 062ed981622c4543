"""Kernels that are only definitions, to show that the stencil and sample drivers need no more."""

import numpy as np
import pytest

from support.backends import TARGETS, backend_of, scheduler_for
from support.jobs import image
from transom import DType
from transom.ops.kernel import Types
from transom.ops.nn.pooling import Pool2d
from transom.ops.nn.sliding import slidings
from transom.ops.params import Choice, Integer
from transom.ops.rounding import ROUNDING
from transom.ops.vision.image import LAYOUT
from transom.ops.vision.resample import Resample, Resampling, Taps
from transom.ops.vision.stencil import MIN, SUM, Footprints, Stencil
from transom.runtime.python_calls import make_job

MODES = {"replicate": "edge", "reflect_101": "reflect"}
SHAPES = [(1, 1, 1), (2, 3, 5), (20, 31, 3), (5, 3000, 4)]


class Erode(Stencil):
    name, fold = "erode", MIN
    params = (Integer("size", ""), Choice("border", "", tuple(MODES)), ROUNDING, LAYOUT)
    types = (Types((DType.U8,), (DType.U8,)), Types((DType.S16,), (DType.S16,)))

    def infer(self, inputs, params, outputs):
        x, size = self.image(inputs[0], params), params["size"]
        rows, columns = slidings([size], [1], [1], [size // 2])
        footprints = Footprints(x.planar, rows, columns, self.fold, params["border"], params)
        return [outputs[0].resolve(x.shape)], footprints


class BoxBlur(Erode):
    name, fold = "box_blur", SUM
    finish = Pool2d.finish  # the build compiles the formulas of registered kernels only


class Tile(Resample):
    name = "tile"
    params = (LAYOUT,)
    types = Erode.types

    def infer(self, inputs, params, outputs):
        x = self.image(inputs[0], params)
        rows, columns = (Taps.at(np.arange(3 * side) % side, side) for side in x.plane)
        out = outputs[0].resolve(x.with_plane(*(3 * side for side in x.plane)))
        return [out], Resampling(x.planar, rows, columns, bilinear=False)


@pytest.fixture(params=[each for each in TARGETS if each != "gles"])
def check(request):
    def run(kernel, x, want, **params):
        for windows in (None, 7):
            arguments = {**params, "backend": backend_of(request.param), "windows": windows}
            [out] = scheduler_for(request.param).run(make_job(kernel, (x,), arguments))
            assert np.array_equal(out, want)

    return run


@pytest.mark.parametrize("border", MODES)
@pytest.mark.parametrize("size", [3, 13])
def test_stencils(check, border, size):
    for shape in SHAPES:
        x = image(*shape)
        padded = np.pad(x, [(size // 2,) * 2] * 2 + [(0, 0)], MODES[border])
        cells = np.lib.stride_tricks.sliding_window_view(padded, (size, size), (0, 1))
        check(BoxBlur(), x, np.rint(cells.mean((-2, -1))), size=size, border=border)
        lowest = cells.min((-2, -1)).astype(np.int16) - 99
        check(Erode(), x.astype(np.int16) - 99, lowest, size=size, border=border)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
def test_taps_in_any_order(check, dtype):
    for shape in SHAPES:
        x = image(*shape).astype(dtype)
        check(Tile(), x, np.tile(x, (3, 3, 1)))
