"""Python's calling convention for kernels, shared by the in-process API and the client."""

from __future__ import annotations

import functools
from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from transom.core.dtypes import BY_STORAGE
from transom.core.request import Operand, OutputRequest, Request
from transom.core.spec import Spec
from transom.core.tensor import Tensor, as_tensor, plain_spec, wrap
from transom.errors import Error, InvalidParamsError, InvalidTensorError, UnknownFieldError
from transom.ops.kernel import Kernel
from transom.ops.params import match_names
from transom.runtime.options import OPTION_NAMES


def as_operand(value: object) -> Operand:
    if type(value) is np.ndarray and value.dtype in BY_STORAGE:  # the usual case
        return wrap(plain_spec(value.dtype, value.shape), value)
    return value if isinstance(value, Spec) else as_tensor(value)


def build_request(
    kernel: Kernel[Any],
    positional: Sequence[object],
    keywords: Mapping[str, object],
    read: Callable[[object], Operand] = as_operand,
) -> tuple[Request, dict[str, Tensor]]:
    """The request that a call's arguments make, and the outputs that it asks to have filled."""
    input_names = [declared.name for declared in kernel.inputs]
    param_names = [param.name for param in kernel.params]
    named = match_names(
        "argument", [*input_names, *param_names, *kernel.outputs, *OPTION_NAMES], keywords
    )
    if len(positional) > len(input_names):
        raise UnknownFieldError(
            f"{kernel.name} takes {', '.join(input_names)}, not {len(positional)} inputs",
            "pass params by keyword, and a variadic input as one list",
        )
    for name, value in zip(input_names, positional, strict=False):
        if name in named:
            raise InvalidParamsError(f"input {name} is given twice", "give it once")
        named[name] = value

    inputs: dict[str, Operand | list[Operand]] = {}
    outputs, targets = {}, {}
    for name, _, _, variadic, _ in kernel.inputs:
        if (value := named.get(name)) is None:
            continue
        if variadic and isinstance(value, list | tuple):
            inputs[name] = [_within(f"{name}.{i}", read, each) for i, each in enumerate(value)]
        else:
            inputs[name] = _within(name, read, value)
    for name in kernel.outputs:
        if name in named:
            outputs[name], target = _within(name, read_output, named[name])
            if target is not None:
                targets[name] = target
            if isinstance(named[name], np.ndarray):
                outputs[name] = _as_storage(kernel, inputs, outputs[name])
    params = {name: named[name] for name in param_names if name in named}
    options = {name: value for name, value in named.items() if name in OPTION_NAMES}
    return Request(inputs, params, outputs, options), targets


def read_output(value: object) -> tuple[OutputRequest, Tensor | None]:
    """What an `out` argument asks for, and the tensor to fill if it is one."""
    if isinstance(value, OutputRequest):
        return value, None
    if isinstance(value, Spec):
        return OutputRequest.like(value), None
    if not isinstance(value, Tensor | np.ndarray) and not hasattr(value, "__dlpack__"):
        return OutputRequest.parse(value), None
    target = value if isinstance(value, Tensor) else Tensor(value)
    data = target._data
    converted = isinstance(value, np.ndarray) and value.dtype != data.dtype
    if converted or (target is not value and target._notes):
        raise InvalidTensorError(
            "an array of this type cannot be filled", "use the output's own type, in native order"
        )
    if target._memo is not None or (isinstance(data, np.ndarray) and not data.flags.writeable):
        raise InvalidTensorError("it is read-only", "pass a writable array")
    return OutputRequest.like(target.spec), target


def _as_storage(
    kernel: Kernel[Any], inputs: Mapping[str, Operand | list[Operand]], wanted: OutputRequest
) -> OutputRequest:
    """A NumPy array has no quantized type, so as an output it may take the first input's."""
    first = next(iter(inputs.values()), None)
    first = first[0] if isinstance(first, list) and first else first
    if not isinstance(first, Tensor | Spec) or wanted.dtype is None:
        return wanted
    offered = {row.outputs[0] for row in kernel.types if row.inputs[0] is first.dtype}
    stores = first.dtype in offered and first.dtype.dtype == wanted.dtype.dtype
    return wanted._replace(dtype=first.dtype) if stores and wanted.dtype not in offered else wanted


def pack_results(names: tuple[str, ...], tensors: Sequence[object]) -> Any:
    """The one output, or a named tuple of several."""
    return tensors[0] if len(tensors) == 1 else _result_type(names)(*tensors)


@functools.cache
def _result_type(names: tuple[str, ...]) -> Any:
    def reduce(outputs: tuple[object, ...]) -> tuple[object, ...]:
        return pack_results, (names, tuple(outputs))  # pickle could not import the type

    bases = (namedtuple("Outputs", names),)  # noqa: PYI024 - the fields are known only at run time
    return type("Outputs", bases, {"__slots__": (), "__reduce__": reduce})


def _within(label: str, read: Callable[[object], Any], value: object) -> Any:
    try:
        return read(value)
    except Error as error:
        raise error.within(label) from None
