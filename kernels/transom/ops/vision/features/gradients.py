"""The base of kernels that start from the gradients of gray images."""

from __future__ import annotations

from dataclasses import dataclass

from transom.core.dtypes import DType
from transom.core.spec import TensorSpec
from transom.ops.kernel import ParamValues
from transom.ops.params import Integer
from transom.ops.pipeline import Pipeline, Steps, Value
from transom.ops.vision.borders import Border
from transom.ops.vision.features.gray import OfGray
from transom.ops.vision.linear_filters import Sobel

LARGEST_GRADIENT = {3: 4 * 255, 5: 48 * 255, 7: 640 * 255}
"""For each size of sobel."""
_SOBEL = Sobel()


@dataclass(frozen=True)
class _SobelSize(Integer):
    def parse(self, value: object) -> int:
        if (size := super().parse(value)) not in LARGEST_GRADIENT:
            raise self.refuse(value, "3, 5 or 7")
        return size


SOBEL_SIZE = _SobelSize("size", "The side of sobel's window: 3, 5 or 7.", 3, 7, default=3)


class GrayPipeline(Pipeline[ParamValues], OfGray[ParamValues]):
    def resolve(self, x: TensorSpec, params: ParamValues) -> ParamValues:
        """The params with `planar` added, and `border` as a `Border`."""
        border = Border.of(params["border"], params.get("value", 0), DType.U8)
        return {**params, "planar": self.image(x, params).planar, "border": border}


def gradients(steps: Steps, x: Value, size: int, border: Border) -> list[Value]:
    """gx and gy of [N, H, W, 1] images, in a type that holds them."""
    params = {"size": size, "border": border.kind, "value": border.value, "layout": "hwc"}
    return [steps.apply(_SOBEL, x, **params, **{order: 1})[0] for order in ("dx", "dy")]
