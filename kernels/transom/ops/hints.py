"""What a caller can do about types that are refused, in words for an error's hint."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from transom.core.dtypes import DType


class Conversion(NamedTuple):
    """Bringing one input to another type."""

    name: str
    source: DType
    target: DType

    @property
    def is_label(self) -> bool:
        """It only says that plain integers are quantized, at a scale that the caller must know."""
        return not self.source.is_quantized and self.source.dtype == self.target.dtype

    @property
    def is_possible(self) -> bool:
        """Scales for each channel would take more than a hint can say."""
        return self.is_label or self.target is not DType.QSYMM8_PER_CHANNEL

    @property
    def is_lossless(self) -> bool:
        real = DType.F32 if self.source.is_quantized else self.source
        return self.is_label or self.target.holds(real)

    def __str__(self) -> str:
        name, source, target = self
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
        if all(each.is_lossless for each in self.conversions):
            return steps
        for name, source, target in self.conversions:
            if source.is_float and not target.is_float and not target.is_quantized:
                low, high = target.bounds
                steps += f"; cast drops fractions, so first scale {name} to span {low} to {high}"
        return f"no conversion keeps every value; if rounding or clipping will do, {steps}"
