"""Which end of an image's shape holds its channels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from transom.core.spec import Shape, Spec, TensorSpec
from transom.errors import IncompatibleShapesError
from transom.ops.kernel import Kernel, ParamValues
from transom.ops.operation import Params
from transom.ops.params import Choice
from transom.ops.sampling import Sampler

_USUAL_CHANNELS = (1, 3, 4)
_LEAST_PLAIN_SIDE = 16
"""A smaller one could well be a side of a network's feature map, or its channels."""


@dataclass(frozen=True)
class Layout(Choice):
    """The rank shows whether there is a batch, so nhwc parses as hwc, and nchw as chw."""

    def parse(self, value: object) -> str:
        return super().parse(value).removeprefix("n")


def _layouts(usual: str) -> tuple[str, str]:
    """With channels last, and first."""
    return usual.strip("c") + "c", "c" + usual.strip("c")


def layout_param(usual: str) -> Choice:
    """Its default is None, so that a layout that was named is never refused."""
    last, first = _layouts(usual)
    doc = (
        f"Whether channels come last ({last}, n{last}) or first ({first}, n{first}). If left out "
        f"it is {usual}, and a shape that looks like the other order is refused: one with 1, 3 or "
        f"4 in the other place, and sides of at least {_LEAST_PLAIN_SIDE}."
    )
    return Layout("layout", doc, (last, first, f"n{last}", f"n{first}"), default=None)


class HasLayout(Kernel[Params]):
    """A kernel of images. Its params include `layout_param(usual_layout)`."""

    usual_layout: str

    def layout(self, images: Sequence[Spec | TensorSpec], params: ParamValues) -> str:
        """Such as hwc or chw. A size that is still open shows nothing."""
        if params["layout"] is not None:
            return str(params["layout"])
        for shape in (list(image.shape or ()) for image in images):
            if self._contradicts(shape):
                last, first = _layouts(self.usual_layout)
                other, end = (first, "first") if self.usual_layout == last else (last, "last")
                raise IncompatibleShapesError(
                    f"shape {shape} seems to have its channels {end}, but without a layout "
                    f"{self.name} takes {self.usual_layout}".replace("None", "null"),
                    f"give layout={other}, or layout={self.usual_layout} if that is what it is",
                )
        return self.usual_layout

    def trial_params(self, inputs: Sequence[Spec], params: ParamValues) -> ParamValues:
        return {**params, "layout": self.layout(inputs, params)}

    def sample_layout(
        self, draw: Sampler, shapes: Sequence[Shape]
    ) -> tuple[list[Shape], str | None]:
        """Shapes of the usual layout in either one, and the param that goes with them."""
        is_last = self.usual_layout == "hwc"
        if draw.chance(0.3):
            order = (-1, -3, -2) if is_last else (-2, -1, -3)
            moved = [(*s[:-3], *(s[i] for i in order)) if len(s) > 2 else s for s in shapes]
            return moved, "nchw" if is_last else "nhwc"
        return list(shapes), self.usual_layout if any(map(self._contradicts, shapes)) else None

    def _contradicts(self, shape: Sequence[int | None]) -> bool:
        if len(shape) < len(self.usual_layout):
            return False
        axes = shape[-len(self.usual_layout) :]
        channels, *sides = axes if self.usual_layout.endswith("c") else axes[::-1]
        return channels in _USUAL_CHANNELS and all((n or 0) >= _LEAST_PLAIN_SIDE for n in sides)
