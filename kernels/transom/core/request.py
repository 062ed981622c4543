"""A request as callers make it, by name and before any checking against a kernel."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from transom.core.dtypes import DType, parse_dtype
from transom.core.scalars import as_int, as_list
from transom.core.spec import Scale, Shape, Spec, TensorSpec, complete, parse_scale, parse_shape
from transom.core.tensor import Tensor
from transom.errors import Error, InvalidParamsError, InvalidTensorError, quote

Operand: TypeAlias = Tensor | Spec
"""An input. A spec is enough to validate, but not to run."""


class OutputRequest(NamedTuple):
    """What the caller said about an output; the kernel infers the rest."""

    dtype: DType | None = None
    scale: Scale = None
    zero_point: int | None = None
    shape: tuple[int | None, ...] | None = None
    axis: int | None = None
    """That of a per-channel output's scales."""
    is_default: bool = False
    """Set for `Kernel.infer`: the caller named no dtype, so this one is the type table's."""

    @classmethod
    def parse(
        cls,
        dtype: object = None,
        scale: object = None,
        zero_point: object = None,
        shape: object = None,
        axis: object = None,
    ) -> OutputRequest:
        """An output request from a caller's raw values."""
        if axis is not None or (as_list(scale) is not None and dtype is not None):
            fields: Any = dtype or DType.QSYMM8_PER_CHANNEL, shape, scale, zero_point, axis
            return cls.like(Spec(*fields))
        if zero_point is not None and as_int(zero_point) is None:
            raise InvalidTensorError(f"zero_point must be a whole number, not {quote(zero_point)}")
        return cls(
            None if dtype is None else parse_dtype(dtype),
            None if scale is None else parse_scale(scale),
            as_int(zero_point),
            None if shape is None else parse_shape(shape),
        )

    @classmethod
    def like(cls, spec: Spec) -> OutputRequest:
        """The request for whatever `spec` states."""
        return cls(spec.dtype, spec.scale, spec.to_dict().get("zero_point"), spec.shape, spec.axis)

    def to_dict(self) -> dict[str, Any]:
        """What it states, as the wire formats write it."""
        dtype = self.dtype and str(self.dtype)
        fields: dict[str, Any] = {
            "dtype": dtype,
            "scale": self.scale,
            "zero_point": self.zero_point,
        }
        fields |= {"shape": self.shape, "axis": self.axis}
        return {name: value for name, value in fields.items() if value is not None}

    def resolve(self, shape: Shape, default: TensorSpec | None = None) -> TensorSpec:
        """The output's spec. Without a scale it takes `default`'s, if their types agree."""
        assert self.dtype is not None, "the type table settles the dtype first"
        scale, zero_point = self.scale, self.zero_point
        if not self.dtype.is_quantized and scale is zero_point is self.axis is None:
            return TensorSpec(self.dtype, shape)
        if self.dtype.is_quantized and scale is None:
            if default is None or default.dtype is not self.dtype:
                raise InvalidParamsError(
                    f"a {self.dtype} output needs a scale",
                    "give the output's scale, and its zero_point unless that is 0",
                )
            scale = default.uniform_scale
            zero_point = default.zero_point if zero_point is None else zero_point
        try:
            dims = () if self.axis is None else shape
            checked = complete(Spec(self.dtype, dims, scale, zero_point, self.axis))
        except Error as error:
            raise error.within("the output") from None
        return checked.with_shape(shape)

    def resolve_unchanged(self, shape: Shape, source: TensorSpec) -> TensorSpec:
        """The spec of an output that has to keep its input's quantization."""
        spec = self.resolve(shape, source)
        if spec.dtype.is_quantized and not spec.quantized_like(source):
            raise InvalidParamsError(
                "this kernel's output keeps its input's scale and zero point",
                "leave them out, and run quantize afterwards to change them",
            )
        return spec


@dataclass(slots=True)
class Request:
    """Inputs, params, outputs and options by name. A value of None counts as absent."""

    inputs: Mapping[str, Operand | list[Operand] | None]
    params: Mapping[str, Any] = field(default_factory=dict)
    outputs: Mapping[str, OutputRequest] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)
