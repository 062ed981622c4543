"""Element types and the names they go by."""

from __future__ import annotations

import re
from enum import Enum
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from transom.errors import InvalidTensorError, quote, suggest

HostArray: TypeAlias = npt.NDArray[Any]


class DType(Enum):
    """An element type. It equals its name and, unless it is quantized, its NumPy type.

    `numpy.dtype()` of it is its storage type. It is no `str`, because NumPy would read "u8" as
    eight bytes.
    """

    U8 = "u8", "uint8"
    S8 = "s8", "int8"
    U16 = "u16", "uint16"
    S16 = "s16", "int16"
    U32 = "u32", "uint32"
    S32 = "s32", "int32"
    S64 = "s64", "int64"
    F16 = "f16", "float16"
    F32 = "f32", "float32"
    F64 = "f64", "float64"
    QASYMM8 = "qasymm8", "uint8"
    QASYMM8_SIGNED = "qasymm8_signed", "int8"
    QSYMM8 = "qsymm8", "int8"
    QSYMM8_PER_CHANNEL = "qsymm8_per_channel", "int8"
    QSYMM16 = "qsymm16", "int16"
    QASYMM16 = "qasymm16", "uint16"

    _value_: str
    dtype: np.dtype[Any]
    """The storage type."""
    itemsize: int
    is_float: bool
    is_quantized: bool
    is_asymmetric: bool

    def __new__(cls, label: str, storage: str = "") -> DType:
        member = object.__new__(cls)
        member._value_ = label
        member.dtype = np.dtype(storage)
        member.itemsize = member.dtype.itemsize
        member.is_float = label.startswith("f")
        member.is_quantized = label.startswith("q")
        member.is_asymmetric = label.startswith("qasymm")
        return member

    def __eq__(self, other: object) -> bool:
        if type(other) is DType or other is None:
            return self is other
        if isinstance(other, str):
            return other == self._value_ or (not self.is_quantized and other == self.dtype.name)
        return isinstance(other, np.dtype | type) and not self.is_quantized and self.dtype == other

    def __hash__(self) -> int:
        return hash(self._value_)

    def __str__(self) -> str:
        return self._value_

    def __repr__(self) -> str:
        return f"DType.{self.name}"

    @property
    def bounds(self) -> tuple[int, int]:
        """The lowest and highest stored value of an integer or quantized type."""
        limits = np.iinfo(self.dtype)
        return int(limits.min), int(limits.max)

    def holds(self, other: DType) -> bool:
        """Whether both types are plain, and this one has every value of the other."""
        if self.is_quantized or other.is_quantized or (self, other) == (DType.F64, DType.S64):
            return False  # NumPy calls that last cast safe, though it rounds
        return bool(np.can_cast(other.dtype, self.dtype))


DTypeLike: TypeAlias = "DType | str | np.dtype[Any] | type[np.generic]"

_BY_NAME = {str(member): member for member in DType}
BY_STORAGE = {member.dtype: member for member in DType if not member.is_quantized}
"""The unquantized type that each native NumPy type stands for."""
NARROWER: dict[DType | None, DType] = {DType.S64: DType.S32, DType.F64: DType.F32}
"""What each 64-bit type is converted to where a kernel lacks it."""

_NUMPY_NAME = re.compile(r"[<>=|][biuf][1248]|u?int(8|16|32|64)|float(16|32|64)|bool")


def parse_storage(name: object) -> DType | np.dtype[Any]:
    """One of our types by its own name, or the NumPy type that `name` spells.

    The NumPy type may be one that only converts to ours: uint64, bool, big-endian.
    """
    if isinstance(name, DType | np.dtype):
        return name
    if isinstance(name, type) and issubclass(name, np.generic):
        return np.dtype(name)
    if not isinstance(name, str):
        raise InvalidTensorError(f"dtype must be a name, not {quote(name)}", "for example 'u8'")
    folded = name.strip().lower()
    if folded in _BY_NAME:
        return _BY_NAME[folded]
    if folded == "i8":
        raise InvalidTensorError(
            "dtype 'i8' is ambiguous: 8 bits to some, 8 bytes to NumPy",
            "write 's8' for 8 bits or 's64' for 64",
        )
    if _NUMPY_NAME.fullmatch(folded) and folded[1:] not in ("f1", "b2", "b4", "b8"):
        return np.dtype(folded)
    raise InvalidTensorError(f"unknown dtype {quote(name)}", suggest(name, _BY_NAME))


TEXT_HINT = "a model takes a sentence as the token ids that its tokenizer gives"


def nearest_dtype(storage: np.dtype[Any]) -> DType:
    """The type that values of a NumPy type become when the caller names none."""
    if storage.kind == "b":
        return DType.U8
    if storage.kind in "iu" and storage.itemsize == 8:
        return DType.S64
    native = storage.newbyteorder("=") if storage.kind in "iuf" else storage
    if native in BY_STORAGE:
        return BY_STORAGE[native]
    if storage.kind in "SU":
        raise InvalidTensorError("it holds text, not numbers", TEXT_HINT)
    raise InvalidTensorError(
        f"NumPy type {quote(str(storage))} is not supported",
        "give the parts as floats [..., 2], as fft takes them: np.stack([x.real, x.imag], -1)"
        if storage.kind == "c"
        else "convert the array to integers or to floats of up to 64 bits",
    )


def parse_dtype(name: object) -> DType:
    """The type that `name` stands for, in any spelling that requests may use."""
    parsed = parse_storage(name)
    return parsed if isinstance(parsed, DType) else nearest_dtype(parsed)
