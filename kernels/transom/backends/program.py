"""Making any call launchable on one device, whether the backend runs it whole or in steps."""

from __future__ import annotations

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from time import perf_counter
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from transom.backends.deadlines import STEP_SECONDS, StepCompiler, part_memo, windows_to_last
from transom.backends.device import Arguments, Device, Launch, Memos, UnsupportedError
from transom.backends.scratch import Scratch, lay_out, view_of
from transom.core.info import PROFILE, NodeTime
from transom.core.spec import Shape
from transom.core.stopping import CHECKPOINT
from transom.core.storage import Array, DeviceArray, to_host
from transom.core.window import Part, picker
from transom.errors import DeadlineExceededError, Error
from transom.ops.indexing.movement import Reshape, plain_copy
from transom.ops.operation import Call, Limit, Program, Window

_BYTE = np.dtype(np.uint8)
_NOTHING = Launch("empty", lambda inputs, outputs, memos: 1)
_Viewer: TypeAlias = Callable[[Sequence[Any]], Any]


class SelfCompiling(ABC):
    """An operation made of others, which knows better than one program how to launch them."""

    @abstractmethod
    def compile(self, device: Device, call: Call[Any]) -> Launch:
        """As `compile_call`."""


def compile_call(device: Device, call: Call[Any]) -> Launch:
    """A launch for `call` on `device`, or `UnsupportedError`."""
    if isinstance(call.operation, SelfCompiling):
        return call.operation.compile(device, call)
    if not any(spec.size for spec in call.outputs):
        return _compile_empty(call)
    if isinstance(call.operation, Reshape):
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


def compile_program(device: Device, call: Call[Any]) -> Launch:
    """A launch for the program that `call` lowers to."""
    program = call.operation.lower(call)
    if program is None or not any(spec.size for spec in call.outputs):
        return _NOTHING
    return _compile_program(device, call, program)


def _compile_empty(call: Call[Any]) -> Launch:
    """Nothing is computed, but an index out of range is still an error."""

    def run(inputs: Sequence[Any], outputs: Sequence[Any], memos: Memos) -> int:
        call.operation.check_values(call, lambda position: to_host(inputs[position]))
        return 1

    return _NOTHING._replace(run=run)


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
        return itemgetter(part.operand)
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


class _Step(NamedTuple):
    """A window, with as much as possible worked out before the first run."""

    launch: Launch
    window: Window
    inputs: _Viewer
    outputs: _Viewer
    memos: Memos | None
    """None if it reads an input of the program, which may be a constant on one run only."""


class _Phase(NamedTuple):
    steps: list[_Step]
    new: list[Scratch]
    """The scratch that it is the first to use."""
    done: list[int]
    """The operands that it is the last to use."""
    label: str | None


def _compile_program(device: Device, call: Call[Any], program: Program) -> Launch:
    program = device.fuse(call, program)
    first_constant = len(call.inputs) + len(call.outputs) + len(program.scratch)
    known = [*[None] * first_constant, *(each._memo for each in program.constants)]
    compiled, compiler = [], StepCompiler(device, compile_call)
    for index, phase in enumerate(program.phases):
        try:
            compiled.append(
                [_compile_step(compiler, each, len(call.inputs), known) for each in phase]
            )
        except UnsupportedError as error:
            if not program.labels:
                raise
            raise UnsupportedError(f"{program.labels[index]}: {error}") from None
    sizes, first_uses, last_uses = lay_out(program, call)
    unallocated = [None] * len(program.scratch)
    stored = [each._data for each in program.constants]
    in_place = device.is_host and not any(isinstance(each, DeviceArray) for each in stored)
    labels = program.labels or [None] * len(compiled)
    phases = unchained = list(map(_Phase, compiled, first_uses, last_uses, labels))
    if in_place and sizes:
        ports = len(call.inputs) + len(call.outputs)
        phases = _chained(device, phases, ports, [*[None] * first_constant, *stored])

    def run(inputs: Sequence[Any], outputs: Sequence[Any], memos: Memos) -> int:
        constants = stored if in_place else map(device.fetch, stored, known[first_constant:])
        current = [*memos, *known[len(memos) :]]
        buffers = [device.allocate((size,), _BYTE) for size in sizes]
        arrays = [*inputs, *outputs, *unallocated, *constants, buffers]
        checkpoint, widest = CHECKPOINT.get(), 1
        profile = PROFILE.get() if program.labels else None
        for steps, new, done, label in (
            phases if profile is None else _timed(device, unchained, profile)
        ):
            checkpoint()
            for operand, shape, dtype, buffer in new:
                if buffer is None:
                    arrays[operand] = device.allocate(shape, dtype)
                else:
                    arrays[operand] = view_of(buffers[buffer], shape, dtype)
            for launch, window, reads, writes, remembered in steps:
                step_memos = _memos(window, current) if remembered is None else remembered
                try:
                    windows = launch.run(reads(arrays), writes(arrays), step_memos)
                except Error as error:
                    if label is None or isinstance(error, DeadlineExceededError):
                        raise
                    raise error.within_node(label) from None
                if windows > widest:
                    widest = windows
            for operand in done:
                arrays[operand] = None
        return widest

    names = dict.fromkeys(step.launch.implementation for steps in compiled for step in steps)
    return Launch("+".join(names), run)


def _timed(device: Device, phases: Sequence[_Phase], profile: list[NodeTime]) -> Iterator[_Phase]:
    """The phases, noting how long the caller takes over each."""
    for phase in phases:
        device.synchronize()
        started = perf_counter()
        yield phase
        device.synchronize()
        ms, step = (perf_counter() - started) * 1000, phase.steps[0]
        shape = list(step.window.call.output.shape)
        profile.append(NodeTime(str(phase.label), step.launch.implementation, shape, ms))


def _chained(device: Device, phases: list[_Phase], ports: int, fixed: list[Any]) -> list[_Phase]:
    """The phases, with each stretch that the device can chain made into one.

    Such steps use none of the first `ports` operands. `fixed` has the constants in their places.
    """
    stretches: list[list[_Phase]] = []
    work = math.inf
    for phase in phases:
        is_inner = all(device.can_chain(step.launch) for step in phase.steps)
        is_inner = is_inner and min(_operands([phase]), default=0) >= ports
        calls = (step.window.call for step in phase.steps)
        own = sum(windows_to_last(STEP_SECONDS, device, c) for c in calls) if is_inner else math.inf
        work += own
        if work > 1:  # a job can stop only between launches
            stretches.append([])
            work = own
        stretches[-1].append(phase)
    scratch = {each.operand: each for phase in phases for each in phase.new}
    viewed = _operands([stretch[0] for stretch in stretches if len(stretch) == 1])

    def chain(stretch: list[_Phase]) -> _Phase:
        steps = [step for phase in stretch for step in phase.steps]
        used = [scratch[operand] for operand in _operands(stretch) if operand in scratch]

        def arguments(buffers: Sequence[Any]) -> list[Arguments]:
            arrays = fixed.copy()
            for operand, shape, dtype, buffer in used:
                arrays[operand] = view_of(buffers[cast(int, buffer)], shape, dtype)
            return [(step.inputs(arrays), step.outputs(arrays), step.memos or ()) for step in steps]

        launch = device.chain([step.launch for step in steps], arguments)
        new = [each for phase in stretch for each in phase.new if each.operand in viewed]
        return _Phase(
            [_Step(launch, steps[0].window, picker([]), itemgetter(-1), ())], new, [], None
        )

    return [stretch[0] if len(stretch) == 1 else chain(stretch) for stretch in stretches]


def _operands(phases: Sequence[_Phase]) -> set[int]:
    windows = (step.window for phase in phases for step in phase.steps)
    return {part.operand for window in windows for part in window.inputs + window.outputs}


def _compile_step(compiler: StepCompiler, window: Window, input_count: int, known: Memos) -> _Step:
    CHECKPOINT.get()()  # a program can have many thousands of steps
    reads_an_input = any(part.operand < input_count for part in window.inputs)
    return _Step(
        compiler.compile(window.call),
        window,
        _picker(compiler.device, window.inputs),
        _picker(compiler.device, window.outputs),
        None if reads_an_input else _memos(window, known),
    )


def _picker(device: Device, parts: Sequence[Part]) -> _Viewer:
    """Picks several parts. Where none is a view, no Python runs."""
    if any(part.steps for part in parts):
        viewers = [_viewer(device, part) for part in parts]
        return lambda arrays: [view(arrays) for view in viewers]
    return picker([part.operand for part in parts])


def _memos(window: Window, by_operand: Memos) -> Memos:
    return [part_memo(by_operand[part.operand], part) for part in window.inputs]
