"""The base of kernels that take images of one channel."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from transom.core.dtypes import DType
from transom.core.spec import Shape, TensorSpec
from transom.core.tensor import Tensor
from transom.errors import IncompatibleShapesError
from transom.ops.hints import Role
from transom.ops.kernel import Input, ParamValues
from transom.ops.operation import Params
from transom.ops.sampling import Sampler
from transom.ops.vision.image import Image, OfImages

GRAY = Input(
    "x",
    "[H, W], [H, W, 1] or [N, H, W, 1]; or with the channel first, by layout.",
    role=Role.PIXELS,
)


class OfGray(OfImages[Params]):
    """Only an input of rank 4 is a batch."""

    inputs: tuple[Input, ...] = (GRAY,)
    fuses = False

    def image(self, x: TensorSpec, params: ParamValues) -> Image:
        image = super().image(x, params)
        channels = 1 if x.rank == 2 else x.shape[-3 if image.planar else -1]
        if channels != 1:
            raise IncompatibleShapesError(
                f"{self.name} takes gray images, but shape {list(x.shape)} has {channels} channels",
                gray_hint("x", channels, image.planar),
            )
        return image

    def sample_gray(self, draw: Sampler, least: Shape = (1, 1)) -> tuple[Shape, dict[str, Any]]:
        """A shape with at least so many rows and columns, and the params that give its layout."""
        batch = draw.choice((1, 1, 2, 3))
        height = draw.size(math.isqrt(2 * draw.budget // batch))
        sides = height, draw.size(draw.budget // (batch * height))
        plane = map(max, sides if draw.chance(0.8) else sides[::-1], least)
        full = batch * draw.chance(0.97), *plane, 1
        [shape], layout = self.sample_layout(draw, [draw.choice((full, full[1:], full[1:3]))])
        return shape, {"layout": layout}


def gray_hint(name: str, channels: int, planar: bool = False) -> str:
    if channels not in (3, 4):
        return "use [H, W], or [N, H, W, 1] for a batch"
    source = "rgb" if channels == 3 else "rgba"
    first = "transpose its channels to the end and " * planar
    return (
        f"{first}call convert_color with source={source} and target=gray first; "
        f"for a picture file give {name}.mode=gray"
    )


def as_batch(x: TensorSpec, planar: bool) -> Shape:
    """The [N, H, W, 1] that gray images can be viewed as."""
    image = Image(x.shape, planar)
    return math.prod(x.shape[: image.row_axis]), *image.plane, 1


def sample_pixels(draw: Sampler, shape: Shape) -> Tensor:
    """Noise, or blocks of one shade, which have the edges, corners and ties that noise lacks."""
    pixels = draw.tensor(DType.U8, shape).numpy()
    if draw.chance(0.6):
        side = draw.integer(2, 9)
        pixels = pixels[np.ix_(*(np.arange(size) // side for size in shape))]
        pixels ^= draw.random.integers(draw.choice((1, 4, 32)), size=shape, dtype=np.uint8)
    return Tensor(pixels)
