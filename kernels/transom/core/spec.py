"""What a tensor is without its data: type, shape and quantization."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NoReturn, Self, TypeAlias

import numpy as np
import numpy.typing as npt

from transom.core.dtypes import DType, DTypeLike, parse_dtype
from transom.core.scalars import as_float, as_int, as_list, round_to_f32
from transom.errors import InvalidTensorError, quote

Shape: TypeAlias = tuple[int, ...]
Box: TypeAlias = tuple[range, ...]
"""A block of a tensor: one unit-step range per axis."""
Scale: TypeAlias = float | tuple[float, ...] | None
ScaleLike: TypeAlias = "float | Sequence[float] | npt.NDArray[Any] | None"

MAX_RANK = 8
MAX_ELEMENTS = 2**56
"""Keeps every byte count and offset far inside 64 bits."""
SMALLEST_SCALE = float(np.finfo(np.float32).smallest_normal)


class Spec:
    """A tensor's type, shape and quantization. Immutable and hashable.

    What the context supplies may be left out: an output needs no shape, and a dimension of a
    graph's input that takes any size is None.
    """

    __slots__ = ("_hash", "_inherits", "axis", "dtype", "scale", "shape", "zero_point")

    dtype: DType
    shape: tuple[int | None, ...] | None
    scale: Scale
    zero_point: int
    axis: int | None
    _hash: int
    _inherits: bool
    """It is quantized, and leaves both its scale and its zero point to the context."""

    def __init__(
        self,
        dtype: DTypeLike,
        shape: Sequence[int | None] | None = None,
        scale: ScaleLike = None,
        zero_point: int | None = None,
        axis: int | None = None,
    ) -> None:
        element = parse_dtype(dtype)
        dims = None if shape is None else parse_shape(shape)
        has_offset = zero_point is not None and as_int(zero_point) != 0
        if not element.is_quantized and (scale is not None or has_offset or axis is not None):
            raise InvalidTensorError(
                f"{element} is not quantized, so it has no scale, zero_point or axis",
                "name a quantized dtype, such as qasymm8",
            )
        if element is DType.QSYMM8_PER_CHANNEL:
            scales, channel_axis = _parse_channels(scale, axis, dims)
            self._fill(element, dims, scales, _parse_zero_point(zero_point, element), channel_axis)
            return
        if axis is not None:
            raise InvalidTensorError(
                f"{element} has one scale, so it has no axis", "use qsymm8_per_channel"
            )
        single = None if scale is None else parse_scale(scale)
        inherits = element.is_quantized and scale is None and zero_point is None
        self._fill(element, dims, single, _parse_zero_point(zero_point, element), None, inherits)

    def _fill(
        self,
        dtype: DType,
        shape: object,
        scale: Scale,
        zero_point: int,
        axis: int | None,
        inherits: bool = False,
    ) -> None:
        assign = object.__setattr__
        assign(self, "dtype", dtype)
        assign(self, "shape", shape)
        assign(self, "scale", scale)
        assign(self, "zero_point", zero_point)
        assign(self, "axis", axis)
        assign(self, "_inherits", inherits)
        assign(self, "_hash", hash((dtype, shape, scale, zero_point, axis)))

    def _fields(self) -> tuple[object, ...]:
        return (
            self.dtype,
            self.shape,
            self.scale,
            None if self._inherits else self.zero_point,
            self.axis,
        )

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a Spec cannot be changed")

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        return type(self), self._fields()

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and self._fields() == other._fields()

    def __repr__(self) -> str:
        fields = self.to_dict()
        head = [repr(fields.pop("dtype"))] + ([repr(self.shape)] if "shape" in fields else [])
        fields.pop("shape", None)
        return f"Spec({', '.join(head + [f'{k}={quote(v)}' for k, v in fields.items()])})"

    def to_dict(self) -> dict[str, Any]:
        """The spec as the wire formats write it."""
        fields: dict[str, Any] = {"dtype": str(self.dtype)}
        if self.shape is not None:
            fields["shape"] = list(self.shape)
        if isinstance(self.scale, tuple):
            fields.update(scale=list(self.scale), zero_point=0, axis=self.axis)
        elif self.scale is not None:
            fields.update(scale=self.scale, zero_point=self.zero_point)
        elif self.dtype.is_quantized and not self._inherits:
            fields["zero_point"] = self.zero_point
        return fields


class TensorSpec(Spec):
    """A complete spec: every dimension is known, and a quantized type has its scale.

    The constructor trusts its arguments; `complete` is the way in for a caller's.
    """

    __slots__ = ("nbytes", "size")

    shape: Shape
    size: int
    nbytes: int

    def __init__(
        self,
        dtype: DType,
        shape: Shape,
        scale: Scale = None,
        zero_point: int = 0,
        axis: int | None = None,
    ) -> None:
        self._fill(dtype, shape, scale, zero_point, axis)
        object.__setattr__(self, "size", math.prod(shape))
        object.__setattr__(self, "nbytes", self.size * dtype.itemsize)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def uniform_scale(self) -> float:
        """The one scale of a per-tensor type, and 1 for an unquantized one."""
        if isinstance(self.scale, tuple):
            raise TypeError("a per-channel spec has no single scale")
        return 1.0 if self.scale is None else self.scale

    @property
    def scales(self) -> npt.NDArray[np.float32]:
        """A scale per channel, or else the single one, as a vector."""
        scale = 1.0 if self.scale is None else self.scale
        return np.array(scale, np.float32, ndmin=1)

    def quantized_like(self, other: TensorSpec) -> bool:
        return self.scale == other.scale and self.zero_point == other.zero_point

    def with_shape(self, shape: Shape) -> TensorSpec:
        """The same elements in another shape; a channel axis keeps its distance from the end."""
        axis = None if self.axis is None else self.axis + len(shape) - self.rank
        return TensorSpec(self.dtype, shape, self.scale, self.zero_point, axis)

    def stacked(self, count: int, rank: int = 0) -> TensorSpec:
        """`count` of these along a new first axis, each padded with leading ones to `rank`."""
        return self.with_shape((count, *[1] * (rank - self.rank), *self.shape))

    def select(self, box: Box) -> TensorSpec:
        """The spec of a block, with the scales of its own channels."""
        scale = self.scale
        if isinstance(scale, tuple) and self.axis is not None:
            scale = scale[box[self.axis].start : box[self.axis].stop]
        return TensorSpec(self.dtype, tuple(map(len, box)), scale, self.zero_point, self.axis)


def complete(spec: Spec) -> TensorSpec:
    """`spec` as a `TensorSpec`, or the error that names what it lacks."""
    if isinstance(spec, TensorSpec):
        return spec
    if spec.shape is None or None in spec.shape:
        raise InvalidTensorError("the shape is missing or incomplete", "give every dimension")
    if spec.dtype.is_quantized and spec.scale is None:
        raise InvalidTensorError(
            f"{spec.dtype} needs a scale", "give scale, and zero_point unless it is 0"
        )
    shape = tuple(size for size in spec.shape if size is not None)
    return TensorSpec(spec.dtype, shape, spec.scale, spec.zero_point, spec.axis)


def parse_shape(value: object) -> tuple[int | None, ...]:
    """A caller's shape, checked; None stands for any size."""
    if type(value) is list and len(value) <= MAX_RANK:  # the usual case, on every request
        for dim in value:
            if type(dim) is not int or dim <= 0:
                break
        else:
            if math.prod(value) <= MAX_ELEMENTS:
                return tuple(value)
    dims = as_list(value)
    if dims is None and as_int(value) is not None:
        dims = [value]
    if dims is None:
        raise InvalidTensorError(f"shape must be a list of sizes, not {quote(value)}")
    if len(dims) > MAX_RANK:
        raise InvalidTensorError(f"rank {len(dims)} is above the limit of {MAX_RANK}")
    shape = tuple(as_int(dim) for dim in dims)
    for dim, size in zip(dims, shape, strict=True):
        if dim is not None and (size is None or size < 0):
            raise InvalidTensorError(
                f"shape {quote(value)} holds {quote(dim)}", "sizes are whole numbers from 0 up"
            )
    if not is_addressable(shape):
        raise InvalidTensorError(f"shape {quote(value)} has more than 2^56 elements")
    return shape


def shapes_agree(a: Sequence[int | None] | None, b: Sequence[int | None] | None) -> bool:
    """Whether two shapes can be the same, where a size of None stands for any."""
    a, b = a or (), b or ()
    if len(a) != len(b):
        return False
    for m, n in zip(a, b, strict=True):  # noqa: SIM110 - a graph may have dozens of inputs to check
        if m != n and m is not None and n is not None:
            return False
    return True


def is_addressable(shape: Sequence[int | None]) -> bool:
    """Whether strides fit, which a zero dimension does not guarantee for the others."""
    return math.prod(filter(None, shape)) <= MAX_ELEMENTS


def parse_scale(value: object) -> float:
    """A caller's scale, rounded to f32."""
    number = as_float(value)
    if number is None:
        raise InvalidTensorError(
            f"scale must be a number, not {quote(value)}",
            "only qsymm8_per_channel takes a list of scales",
        )
    scale = round_to_f32(number)
    if not SMALLEST_SCALE <= scale < math.inf:
        raise InvalidTensorError(
            f"scale {number!r} is not a positive, normal f32", "use 1.2e-38 to 3.4e38"
        )
    return scale


def _parse_zero_point(value: object, dtype: DType) -> int:
    zero_point = 0 if value is None else as_int(value)
    if zero_point is None:
        raise InvalidTensorError(f"zero_point must be a whole number, not {quote(value)}")
    if zero_point and not dtype.is_asymmetric:
        raise InvalidTensorError(
            f"{dtype} is symmetric, so its zero_point is 0, not {quote(zero_point)}",
            "use qasymm8, qasymm8_signed or qasymm16",
        )
    if zero_point and not dtype.bounds[0] <= zero_point <= dtype.bounds[1]:
        low, high = dtype.bounds
        raise InvalidTensorError(
            f"zero_point {quote(zero_point)} is outside {dtype}'s range",
            f"use {low} to {high}; a value means scale * (stored - zero_point)",
        )
    return zero_point


def _parse_channels(
    scale: object, axis: object, shape: tuple[int | None, ...] | None
) -> tuple[tuple[float, ...], int]:
    channel_axis = as_int(axis)
    if scale is None or channel_axis is None:
        raise InvalidTensorError(
            "qsymm8_per_channel needs a list of scales and their axis", "give scale and axis"
        )
    listed = as_list(scale)
    scales = _parse_scales([scale] if listed is None else listed)
    if shape is None:
        return scales, channel_axis
    if not -len(shape) <= channel_axis < len(shape):
        raise InvalidTensorError(f"axis {quote(axis)} is outside shape {list(shape)}")
    if shape[channel_axis] != len(scales):
        raise InvalidTensorError(
            f"{len(scales)} scales do not match axis {channel_axis} of shape {list(shape)}",
            "give one scale per channel",
        )
    return scales, channel_axis % len(shape)


def _parse_scales(values: Sequence[object]) -> tuple[float, ...]:
    if all(type(value) is float for value in values):  # the usual case, for thousands at once
        with np.errstate(over="ignore"):
            rounded = np.array(values, np.float32)
        if np.all((rounded >= SMALLEST_SCALE) & np.isfinite(rounded)):
            return tuple(rounded.tolist())
    return tuple(parse_scale(value) for value in values)
