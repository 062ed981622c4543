"""The kernels that only graphs have, which turn open sizes into data."""

from __future__ import annotations

import itertools
import math
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from transom.backends.device import Device, Launch
from transom.backends.program import SelfCompiling, compile_call
from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest
from transom.core.spec import MAX_ELEMENTS, TensorSpec
from transom.errors import IncompatibleShapesError, InvalidParamsError
from transom.graph.view import View
from transom.ops.indexing.extension import Extension, Tile
from transom.ops.indexing.movement import plain_copy
from transom.ops.kernel import Kernel, ParamValues, Types
from transom.ops.operation import Call
from transom.ops.params import Integer, Integers
from transom.ops.registry import KERNELS, find_kernel

MAX_LISTED_SIZES = 64
_INT64 = -(2**63), 2**63 - 1


class _Listing(SelfCompiling, Kernel[Sequence[int]]):
    """A kernel without inputs, whose resolved params are its output's elements."""

    inputs = ()
    types = (Types((), (DType.S64,)),)

    def reference(
        self, call: Call[Sequence[int]], inputs: Sequence[HostArray]
    ) -> Sequence[HostArray]:
        numbers = call.params
        if isinstance(numbers, range):
            return [np.arange(len(numbers), dtype=np.int64) * numbers.step + numbers.start]
        return [np.array(numbers, np.int64).reshape(call.output.shape)]

    def table_bytes(self, call: Call[Sequence[int]]) -> int:
        return call.output.nbytes

    def compile(self, device: Device, call: Call[Sequence[int]]) -> Launch:
        [numbers], copy = self.reference(call, ()), compile_call(device, plain_copy(call.output))
        return Launch(
            copy.implementation,
            lambda _, outputs, __: copy.run([device.fetch(numbers)], outputs, [None]),
        )


class SizesKernel(_Listing):
    name = "sizes"
    params = (
        Integers("values", "The elements.", *_INT64, MAX_LISTED_SIZES),
        Integers("shape", "By default a vector.", 0, MAX_LISTED_SIZES, default=None),
    )

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Sequence[int]]:
        values = params["values"]
        shape = (len(values),) if params["shape"] is None else params["shape"]
        if math.prod(shape) != len(values):
            raise InvalidParamsError(f"{len(values)} values do not fill shape {list(shape)}")
        return [TensorSpec(DType.S64, shape)], values


class Arange(_Listing):
    name = "arange"
    params = (
        Integer("start", "The first number.", *_INT64, default=0),
        Integer("stop", "The number before which it stops.", *_INT64),
        Integer("step", "The distance between two numbers.", *_INT64, default=1),
    )

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Sequence[int]]:
        if not params["step"]:
            raise InvalidParamsError("a step of 0 goes nowhere", "use 1 to count upwards")
        numbers = range(params["start"], params["stop"], params["step"])
        if numbers[MAX_ELEMENTS:]:
            raise InvalidParamsError("the range has over 2^56 elements")
        return [TensorSpec(DType.S64, (len(numbers),))], numbers


class Broadcast(Tile):
    """`tile` of the axes of size 1, whichever those turn out to be."""

    name = "broadcast"
    params = (Integers("shape", "The shape to broadcast against.", 0, MAX_ELEMENTS),)

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Extension]:
        own, shape = inputs[0].shape, params["shape"]
        pairs = list(itertools.zip_longest(own[::-1], shape[::-1], fillvalue=1))[::-1]
        if any(m != n and 1 not in (m, n) for m, n in pairs):
            raise IncompatibleShapesError(f"shapes {list(own)} and {list(shape)} do not broadcast")
        repeats = tuple(n if m == 1 else 1 for m, n in pairs)
        return super().infer(inputs, {"repeats": repeats}, outputs)


NODE_KERNELS: Mapping[str, Kernel[Any]] = ChainMap(
    {kernel.name: kernel for kernel in (SizesKernel(), Arange(), Broadcast(), View())},
    cast(dict[str, Kernel[Any]], KERNELS),
)
"""All that a node can name."""


def find_node_kernel(name: str) -> Kernel[Any]:
    return NODE_KERNELS.get(name) or find_kernel(name)
