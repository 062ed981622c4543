"""Making any call launchable on one device, whether the backend runs it whole or in steps."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy as np

from transom.backends.device import Device, Launch, Memos, UnsupportedError
from transom.cache import Memo
from transom.ops.movement import Reshape, plain_copy
from transom.ops.operation import Call, Program, Window
from transom.spec import Shape
from transom.storage import Array, DeviceArray
from transom.window import Part

CHECKPOINT: ContextVar[Callable[[], None] | None] = ContextVar("checkpoint", default=None)
"""Called between a program's phases; it raises if the job should stop."""
_Viewer: TypeAlias = Callable[[Sequence[Any]], Any]


def compile_call(device: Device, call: Call[Any]) -> Launch:
    """A launch for `call` on `device`, or `UnsupportedError`."""
    if not any(spec.size for spec in call.outputs):
        return Launch("empty", lambda inputs, outputs, memos: 1)
    if isinstance(call.operation, Reshape):
        return _compile_reshape(device, call)
    program = call.operation.lower(call)
    return device.prepare(call) if program is None else _compile_program(device, call, program)


def part_memo(memo: Memo | None, part: Part) -> Memo | None:
    """The memo for a part of an operand, if the operand is a constant."""
    return Memo(memo, part.steps) if memo is not None and part.steps else memo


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


def _viewer(device: Device, part: Part) -> _Viewer:
    """Picks a part from a program's arrays. A device's layouts are worked out only once."""
    if not part.steps:
        return operator.itemgetter(part.operand)
    if device.is_host:
        return lambda arrays: part.view(arrays[part.operand])

    @functools.lru_cache(maxsize=4)
    def layout(dtype: np.dtype[Any], shape: Shape, strides: Shape) -> DeviceArray:
        view: DeviceArray = part.view(DeviceArray(device, None, dtype, shape, strides))
        return view

    def view(arrays: Sequence[Any]) -> DeviceArray:
        whole = arrays[part.operand]
        known = layout(whole.dtype, whole.shape, whole.strides)
        offset = whole.offset + known.offset
        return DeviceArray(
            whole.memory, whole.buffer, whole.dtype, known.shape, known.strides, offset
        )

    return view


def _compile_window(
    device: Device, window: Window
) -> tuple[Launch, Window, list[_Viewer], list[_Viewer]]:
    inputs, outputs = (
        [_viewer(device, p) for p in parts] for parts in (window.inputs, window.outputs)
    )
    return compile_call(device, window.call), window, inputs, outputs


def _compile_program(device: Device, call: Call[Any], program: Program) -> Launch:
    first_scratch = len(call.inputs) + len(call.outputs)
    phases = []
    for index, phase in enumerate(program.phases):
        try:
            phases.append([_compile_window(device, window) for window in phase])
        except UnsupportedError as error:
            if not program.labels:
                raise
            raise UnsupportedError(f"{program.labels[index]}: {error}") from None
    born: list[list[int]] = [[] for _ in phases]
    dead: list[list[int]] = [[] for _ in phases]
    for operand, span in program.lifetimes(call).items():
        born[span[0]].append(operand)
        dead[span[-1]].append(operand)

    def run(inputs: Sequence[Any], outputs: Sequence[Any], memos: Memos) -> int:
        constants = [device.fetch(each._data, each._memo) for each in program.constants]
        arrays = [*inputs, *outputs, *[None] * len(program.scratch), *constants]
        known = [*memos, *[None] * (len(outputs) + len(program.scratch))]
        known += [each._memo for each in program.constants]
        checkpoint, widest = CHECKPOINT.get(), 1
        for steps, allocated, freed in zip(phases, born, dead, strict=True):
            if checkpoint is not None:
                checkpoint()
            for operand in allocated:
                spec = program.scratch[operand - first_scratch]
                arrays[operand] = device.allocate(spec.shape, spec.dtype.dtype)
            for launch, window, input_views, output_views in steps:
                windows = launch.run(
                    [view(arrays) for view in input_views],
                    [view(arrays) for view in output_views],
                    [part_memo(known[part.operand], part) for part in window.inputs],
                )
                widest = max(widest, windows)
            for operand in freed:
                arrays[operand] = None
        return widest

    names = dict.fromkeys(launch.implementation for steps in phases for launch, *_ in steps)
    return Launch("+".join(names), run)
