"""The tensor: a spec and its data, on the host or on a device."""

from __future__ import annotations

import functools
import io
import os
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from transom.core.array_like import ArrayLike
from transom.core.cache import Memo
from transom.core.convert import convert
from transom.core.devices import find_device, shared_devices
from transom.core.dtypes import BY_STORAGE, TEXT_HINT, DType, DTypeLike, HostArray, parse_dtype
from transom.core.info import Info
from transom.core.locks import cached_property
from transom.core.mapped import Spool, pages_of
from transom.core.pixels import read_pixels
from transom.core.spec import Scale, ScaleLike, Shape, Spec, TensorSpec, complete
from transom.core.storage import Array, DeviceArray, to_host
from transom.errors import Error, InvalidTensorError, quote

HOST_DEVICE = "cpu:0"
_BOOL_NOTE = "bool converted to u8"


class Tensor(ArrayLike):
    """An array with a transom type and, if that is quantized, a scale and zero point.

    `data` is a NumPy array, a DLPack object, a buffer, a number or a nested list. Arrays are
    shared, not copied, unless their values need converting to `dtype`.
    """

    __slots__ = ("_info", "_memo", "_notes")

    _info: Info | tuple[Callable[[int, float], Info], int, float] | None
    """A tiny call leaves the arguments to make it from, which costs a fifth less."""
    _memo: Memo | None
    _notes: tuple[str, ...]

    def __init__(
        self,
        data: object,
        dtype: DTypeLike | None = None,
        scale: ScaleLike = None,
        zero_point: int | None = None,
        axis: int | None = None,
    ) -> None:
        self._info = self._memo = None
        if isinstance(data, Tensor) and dtype is None:
            dtype = data.spec.dtype
            scale = data.scale if scale is None else scale
            zero_point = data.zero_point if zero_point is None else zero_point
            axis = data.axis if axis is None else axis
        element = None if dtype is None else parse_dtype(dtype)
        array: Array
        if isinstance(data, Tensor) and element and element.dtype == data.spec.dtype.dtype:
            array, note = data._data, None  # relabelled where it is, on the host or a device
            self._memo = None if data._memo is None else Memo()
        else:
            literal = isinstance(data, list | tuple | int | float) and type(data) is not np.float64
            array = _as_array(data)
            if literal and not (element and element.is_float):
                _refuse_huge_integers(data, array)
            array, element, note = convert(array, element, literal=literal)
        self._data = array
        self._notes = () if note is None else (note,)
        if scale is None and zero_point is None and axis is None and not element.is_quantized:
            self.spec = plain_spec(array.dtype, array.shape)
        else:
            self.spec = complete(Spec(element, array.shape, scale, zero_point, axis))

    @property
    def info(self) -> Info | None:
        """How the job that made this tensor ran."""
        if isinstance(self._info, tuple):
            account, windows, ms = self._info
            self._info = account(windows, ms)
        return self._info

    @property
    def dtype(self) -> DType:
        return self.spec.dtype

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    @property
    def ndim(self) -> int:
        return self.spec.rank

    @property
    def size(self) -> int:
        return self.spec.size

    @property
    def nbytes(self) -> int:
        return self.spec.nbytes

    @property
    def scale(self) -> Scale:
        return self.spec.scale

    @property
    def zero_point(self) -> int:
        return self.spec.zero_point

    @property
    def axis(self) -> int | None:
        return self.spec.axis

    @property
    def device(self) -> str:
        """The id of the device that holds the data."""
        return self._data.memory.id if isinstance(self._data, DeviceArray) else HOST_DEVICE

    @property
    def _was_bool(self) -> bool:
        return isinstance(self, Booleans) or _BOOL_NOTE in self._notes

    def to(self, device: str) -> Tensor:
        """This tensor on `device`, where kernels then leave their results too."""
        if device == self.device:
            return self
        data = find_device(device, shared_devices).upload(to_host(self._data))
        return wrap(self.spec, data, self.info, self._memo and Memo(), self._notes)

    def to_dict(self) -> dict[str, Any]:
        """All but the data, as the wire formats write it."""
        return self.spec.to_dict()

    def _part(self, data: HostArray) -> Tensor:
        return wrap(self.spec.with_shape(data.shape), data)

    def __reduce__(self) -> tuple[Any, ...]:
        # Neither a device's buffer nor a memo means anything in another process.
        return wrap, (self.spec, to_host(self._data), self.info)

    def __repr__(self) -> str:
        values = np.array2string(self.numpy(), separator=", ", prefix="Tensor(")
        fields = {**self.to_dict(), "shape": self.shape, "device": self.device}
        return f"Tensor({values}, {', '.join(f'{k}={quote(v)}' for k, v in fields.items())})"


class Booleans(Tensor):
    """A model's bool output. Kernels take it as u8; NumPy and the wire formats see bool."""

    __slots__ = ()

    def __init__(self, tensor: Tensor) -> None:
        self.spec, self._data, self._info = tensor.spec, tensor._data, tensor._info
        self._memo, self._notes = None, ()

    @property
    def dtype(self) -> np.dtype[np.bool_]:  # type: ignore[override]  # `as_tensor` undoes it
        return np.dtype(np.bool_)

    def numpy(self) -> HostArray:
        return super().numpy().view(np.bool_)

    def to_dict(self) -> dict[str, Any]:
        return {**super().to_dict(), "dtype": "bool"}

    def __reduce__(self) -> tuple[Any, ...]:
        return Booleans, (wrap(self.spec, self._data, self.info),)


class Untyped(Tensor):
    """A number or list that was written without a type, and takes one from the call that it is in.

    Wherever there is no such call, it is a tensor of s64 or f64.
    """

    def __init__(self, values: float | HostArray) -> None:
        self.number = None if isinstance(values, np.ndarray) else values
        """As it was written, unless it is a list."""
        try:
            is_huge = isinstance(values, int) and not -(2**63) <= values < 2**63
            data = np.asarray(float(values) if is_huge else values)
        except OverflowError:
            raise InvalidTensorError(f"{quote(values)} does not fit any type") from None
        self.spec, self._data, self._notes = plain_spec(data.dtype, data.shape), data, ()
        self._info = self._memo = None
        self.is_whole = is_huge or data.dtype.kind == "i"
        self.forms: dict[Hashable, Tensor | None] = {}
        """What it is in each type that was tried."""

    @cached_property
    def bounds(self) -> tuple[float, float]:
        data = self.numpy()
        return (data.min().item(), data.max().item()) if data.size else (0, 0)


def wrap(
    spec: TensorSpec,
    data: Array,
    info: Info | None = None,
    memo: Memo | None = None,
    notes: tuple[str, ...] = (),
) -> Tensor:
    """A tensor over data that is known to match `spec`. A `memo` promises it will not change."""
    tensor = Tensor.__new__(Tensor)
    tensor.spec = spec
    tensor._data = data
    tensor._info = info
    tensor._memo = memo
    tensor._notes = notes
    return tensor


def as_tensor(value: object) -> Tensor:
    if isinstance(value, Booleans):
        return wrap(value.spec, value._data, notes=(_BOOL_NOTE,))
    if isinstance(value, Tensor):
        return value
    if type(value) is int or type(value) is float:
        return Untyped(value)
    tensor, leaf = Tensor(value), value
    while isinstance(leaf, list | tuple | range):
        leaf = leaf[0] if leaf else 0
    is_bare = type(leaf) in (int, float, bool) and tensor.dtype.itemsize == 8
    return Untyped(tensor.numpy()) if is_bare else tensor


def constant(tensor: object) -> Tensor:
    """A read-only copy whose packed forms and device copies are made once and then reused."""
    source = as_tensor(tensor)
    if source._memo is not None:
        return source
    # On a cache line, since kernels such as gather read it where it is.
    block = np.empty(source.spec.nbytes + 64, np.uint8)
    data: HostArray = np.ndarray(source.shape, source.dtype.dtype, block, -block.ctypes.data % 64)
    data[...] = source.numpy()
    block.flags.writeable = data.flags.writeable = False
    frozen = wrap(source.spec, data, memo=Memo(), notes=source._notes)
    return frozen.to(source.device)


def spooled_constant(source: Tensor, spool: Spool) -> Tensor:
    """As `constant`, but in the spool if that takes it: packing it then adds no memory."""
    if source._memo is not None or source.device != HOST_DEVICE or not spool.takes(source.nbytes):
        return constant(source)
    data = spool.keep_array(source.numpy())
    memo = Memo(pages=pages_of(data), nbytes=data.nbytes)
    return wrap(source.spec, data, memo=memo, notes=source._notes)


@functools.lru_cache(maxsize=4096)
def plain_spec(storage: np.dtype[Any], shape: Shape) -> TensorSpec:
    """The spec of an unquantized array; cached, since every call needs one per input."""
    return complete(Spec(BY_STORAGE[storage], shape))


def _as_array(data: Any) -> HostArray:
    if isinstance(data, np.ma.MaskedArray):
        raise InvalidTensorError("a masked array has no values under its mask", "call .filled()")
    if isinstance(data, str | os.PathLike | io.IOBase):
        raise InvalidTensorError(
            f"{quote(data)} is not a tensor",
            "read a file with PIL.Image.open or numpy.load"
            + f"; {TEXT_HINT}" * isinstance(data, str),
        )
    try:
        if hasattr(data, "getbands"):  # a Pillow image
            return read_pixels(data)
        if isinstance(data, np.ndarray | Tensor) or not hasattr(data, "__dlpack__"):
            return np.asarray(memoryview(data) if isinstance(data, bytes) else data)
        return np.from_dlpack(data.detach() if getattr(data, "requires_grad", False) else data)
    except Error:
        raise
    except (BufferError, OSError, RuntimeError, TypeError, ValueError) as error:
        if "inhomogeneous" in str(error):
            raise InvalidTensorError(
                "data is ragged: its rows differ in length", "give every row the same length"
            ) from None
        raise InvalidTensorError(
            f"{type(data).__name__} cannot be read as a tensor: {quote(str(error))}",
            "its file is incomplete, damaged or closed: get it whole, and keep it open until here"
            if hasattr(data, "getbands")
            else "pass a rectangular array of numbers in host memory",
        ) from error


def _refuse_huge_integers(data: object, array: HostArray) -> None:
    """NumPy makes floats of a list whose integers fit neither int64 nor uint64 alone."""
    if array.dtype.kind == "f" and array.size and array.max() >= np.float64(2**63):
        values = np.array(data, object).ravel()
        if all(isinstance(value, int) for value in values):
            raise InvalidTensorError(
                f"value {values.max()} does not fit s64", "write it as a float"
            )
