"""What a caller can do about types that are refused, in words for an error's hint."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from transom.core.dtypes import DType


class Role(Enum):
    """What an input's numbers stand for, which decides how other types are best brought to it."""

    VALUES = auto()
    PIXELS = auto()
    INDICES = auto()
    MASK = auto()
    """Its integers say keep or drop, whatever their size."""
    CODES = auto()
    """Unsigned integers that stand for weights."""


class Conversion(NamedTuple):
    """Bringing one input to another type."""

    name: str
    source: DType
    target: DType
    role: Role = Role.VALUES

    @property
    def is_label(self) -> bool:
        """It only says that plain integers are quantized, at a scale that the caller must know."""
        return not self.source.is_quantized and self.source.dtype == self.target.dtype

    @property
    def is_possible(self) -> bool:
        """Scales for each channel would take more than a hint can say."""
        if self.role is Role.MASK and _is_integer(self.source) and self.target.is_float:
            return False  # floats are added, and drop nothing
        return self.is_label or self.target is not DType.QSYMM8_PER_CHANNEL

    @property
    def is_lossless(self) -> bool:
        real = DType.F32 if self.source.is_quantized else self.source
        return self.is_label or self.target.holds(real) or self._compares or self._offsets

    @property
    def _compares(self) -> bool:
        return self.role is Role.MASK and self.target is DType.U8

    @property
    def _offsets(self) -> bool:
        return self.role is Role.CODES and self.source is DType.S8

    @property
    def exact_range(self) -> str | None:
        """Which values survive, for integers, whose caller is likely to know their size."""
        if not _is_integer(self.source) or self.target.is_quantized:
            return None
        if self.target.is_float:
            return f"up to 2^{np.finfo(self.target.dtype).nmant + 1}"
        return "from {} to {}".format(*self.target.bounds)

    @property
    def remark(self) -> str | None:
        """What must be known for the step to give the result that was meant."""
        name, source, target, role = self
        if role is Role.CODES:
            return "signed codes and their zero points both need 2^(bits - 1) added"
        if role is Role.INDICES and source is DType.U8:
            return f"but if {name} is a mask, give the positions where it is set, from np.nonzero"
        if self._compares:
            return f"{name} then picks by whether each value is 0"
        is_pixels = source is DType.U16 or (role is Role.PIXELS and _is_integer(source))
        if is_pixels and target is DType.U8:
            return f"if {name} is a picture, first {_before_u8(source)}"
        if not (source.is_float and _is_integer(target)):
            return None
        if role is Role.PIXELS:
            return "cast drops fractions, so first scale {} to span {} to {}".format(
                name, *target.bounds
            )
        return "only integers are taken here, and cast drops fractions"

    def __str__(self) -> str:
        name, source, target, _ = self
        if self._compares:
            first = f"dequantize {name} to f32 and " * source.is_quantized
            return f"{first}compare {name} with 0 (op=ne) to make it u8"
        if self._offsets:
            return f"add 128 to {name} to make it u8"
        if self.is_label:
            return f"declare {name} as {target} with its scale"
        if not source.is_quantized and not target.is_quantized:
            return f"cast {name} to {target}"
        steps = []
        if source is not DType.F32:
            steps.append(f"{'dequantize' if source.is_quantized else 'cast'} {name} to f32")
        if target is not DType.F32:
            steps.append(f"{'quantize' if target.is_quantized else 'cast'} {name} to {target}")
        return " and ".join(steps)


class Remedy(NamedTuple):
    """Conversions of inputs, and output types to ask for, that together make a call valid."""

    conversions: Sequence[Conversion]
    outputs: Mapping[str, DType]
    clips: bool = False
    """The call that it leads to could saturate."""

    @property
    def cost(self) -> tuple[object, ...]:
        """Orders remedies: the least loss first, then the nearest to what the caller wrote."""
        lossy = [each.target for each in self.conversions if not each.is_lossless]
        return (
            sorted(((t.is_quantized, not t.is_float, -t.itemsize) for t in lossy), reverse=True),
            self.clips and not lossy,
            len(self.outputs),
            sum(each.is_label for each in self.conversions),
            len(self.conversions),
            sum(each.source.is_float != each.target.is_float for each in self.conversions),
            sum(each.target is DType.F16 for each in self.conversions),  # its results are coarse
            sum(each.target.itemsize for each in self.conversions),
            [-dtype.itemsize for dtype in self.outputs.values()],  # a named output may clip
        )

    def __str__(self) -> str:
        asks = [f"ask for {name} as {dtype}" for name, dtype in self.outputs.items()]
        steps = " and ".join([*map(str, self.conversions), *asks])
        lossy = [each for each in self.conversions if not each.is_lossless]
        remarks = [each.remark for each in self.conversions]
        if all(each.exact_range for each in lossy):
            remarks[:0] = (f"{each.target} is exact {each.exact_range}" for each in lossy)
        else:
            steps = f"no conversion keeps every value; if rounding or clipping will do, {steps}"
        return "; ".join(filter(None, dict.fromkeys([steps, *remarks])))


def say_missing(inputs: Sequence[str]) -> str:
    names = ", ".join(inputs)
    return f"inputs {names} are missing" if len(inputs) > 1 else f"input {names} is missing"


def way_to_picture(dtype: DType) -> str:
    """The steps from a result of this type to u8 that shows the same."""
    return f"{'dequantize it, ' * dtype.is_quantized}{_before_u8(dtype)}, then cast it to u8"


def _before_u8(dtype: DType) -> str:
    """A cast alone clips, which leaves a 16-bit picture white and half of all edges black."""
    if dtype is DType.U16:
        return "divide it by 257"
    scale = "multiply or divide it to span 0 to 255"
    if _is_integer(dtype) and dtype.bounds[0] == 0:
        return scale
    return f"run unary with function=abs if it is a gradient, and {scale}"


def _is_integer(dtype: DType) -> bool:
    return not dtype.is_float and not dtype.is_quantized
