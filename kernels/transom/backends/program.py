"""Making any call launchable on one device, whether the backend runs it whole or in steps."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from transom.backends.device import Device, Launch, Memos
from transom.backends.outline import Outline, outline_of
from transom.backends.steps import Compiler
from transom.core.storage import Array, DeviceArray, to_host
from transom.ops.indexing.movement import Reshape, plain_copy
from transom.ops.operation import Call, Limit, Program

NOTHING = Launch("empty", lambda inputs, outputs, memos: 1)


class SelfCompiling:
    """An operation made of others, which knows better than one program how to launch them."""

    def compile(self, device: Device, call: Call[Any]) -> Launch:
        """As `compile_call`."""
        raise NotImplementedError


def compile_call(device: Device, call: Call[Any]) -> Launch:
    """A launch for `call` on `device`, or `UnsupportedError`."""
    if isinstance(call.operation, SelfCompiling):
        return call.operation.compile(device, call)
    if not any(spec.size for spec in call.outputs):
        return _compile_empty(call)
    if call.params is None and isinstance(call.operation, Reshape):
        return _compile_reshape(device, call)
    program = None if device.takes_whole(call) else call.operation.lower(call)
    launch = device.prepare(call) if program is None else _compile_program(device, call, program)
    limit = call.operation.limit(call)
    return launch if limit is None else _limited(launch, limit)


def _limited(launch: Launch, limit: Limit) -> Launch:
    """A launch that checks an input first. A constant is checked once."""

    def run(inputs: Sequence[Any], outputs: Sequence[Any], memos: Memos) -> int:
        array, memo = inputs[limit.position], memos[limit.position]
        if memo is None:
            limit.check(to_host(array))
        else:
            memo.get(limit, lambda: limit.check(to_host(array)))
        return launch.run(inputs, outputs, memos)

    return launch._replace(run=run)


def compiler_for(device: Device, outline: Outline) -> Compiler:
    return Compiler(device, outline, functools.partial(compile_call, device))


def _compile_program(device: Device, call: Call[Any], program: Program) -> Launch:
    outline, filling = outline_of(call, program)
    return compiler_for(device, outline).compile(filling)


def _compile_empty(call: Call[Any]) -> Launch:
    """Nothing is computed, but an index out of range is still an error."""

    def run(inputs: Sequence[Any], outputs: Sequence[Any], memos: Memos) -> int:
        call.operation.check_values(call, lambda position: to_host(inputs[position]))
        return 1

    return NOTHING._replace(run=run)


def _compile_reshape(device: Device, call: Call[None]) -> Launch:
    """A copy, with whichever side is dense viewed in the other's shape."""
    source, target = call.inputs[0], call.output
    gather, scatter = (device.prepare(plain_copy(spec)) for spec in (source, target))

    def run(inputs: Sequence[Any], outputs: Sequence[Any], memos: Memos) -> int:
        x, out = inputs[0], outputs[0]
        if _is_dense(out):
            return gather.run([x], [out.reshape(source.shape)], [None])
        if not _is_dense(x):
            x = device.allocate(source.shape, source.dtype.dtype)
            gather.run(inputs, [x], [None])
        return scatter.run([x.reshape(target.shape)], outputs, [None])

    return Launch(gather.implementation, run)


def _is_dense(array: Array) -> bool:
    return array.is_dense if isinstance(array, DeviceArray) else array.flags.c_contiguous
