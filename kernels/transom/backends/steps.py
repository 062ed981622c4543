"""Compiling an outline's steps for a device, and running them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from transom.backends.deadlines import compile_step, part_memo
from transom.backends.device import Alike, Device, Launch, Memos, UnsupportedError
from transom.backends.outline import Filling, Join, Outline, View
from transom.backends.scratch import Layout, view_of
from transom.core.cache import Memo
from transom.core.info import PROFILE, NodeTime
from transom.core.reuse import Round, Rounds
from transom.core.spec import Shape, TensorSpec
from transom.core.stopping import CHECKPOINT, checkpoint
from transom.core.storage import DeviceArray
from transom.core.window import Part, picker
from transom.errors import DeadlineExceededError, Error
from transom.ops.operation import Call

_BYTE = np.dtype(np.uint8)
_MOST_FUSINGS = 8
_FEWEST_STEPS_TO_REPLAY = 3
_Compile: TypeAlias = Callable[[Call[Any]], Launch]


class Compiler:
    """Makes launches for one outline on one device. Each reuses what it can of the last."""

    def __init__(self, device: Device, outline: Outline, compile_call: _Compile) -> None:
        self._device, self._outline, self._compile_call = device, outline, compile_call
        self._fusings: list[_Steps] = []
        self._rounds = Rounds()

    def compile(self, filling: Filling) -> Launch:
        made = self._rounds.start()
        for steps in self._fusings:
            if (calls := steps.fused_calls(filling.calls, made)) is not None:
                break
        else:
            steps = _Steps(self._device, self._outline, calls := [*filling.calls], made)
            self._fusings = [steps, *self._fusings][:_MOST_FUSINGS]
        launch = steps.compile(filling._replace(calls=calls), self._compile_call, made)
        self._rounds.finish(made)
        return launch


class _Kind(NamedTuple):
    """Steps that differ only in where their operands lie, and in their constants."""

    views: Sequence[tuple[int, ...]]
    """Of each operand."""
    pick_views: Callable[[Sequence[View]], Sequence[View]]
    call: int
    label: str | None
    constants: list[Sequence[tuple[int, Any, Memo | None]]]


class _Ready(NamedTuple):
    alike: Alike
    viewers: Sequence[tuple[int, Callable[[Any], Any]]]
    """For the operands that are views, by position."""


class _Steps:
    """An outline as a device runs it, for all shapes that let it fuse the same steps."""

    def __init__(
        self, device: Device, outline: Outline, calls: list[Call[Any]], made: Round
    ) -> None:
        """It appends the fused calls to `calls`."""
        self._device = device
        self._joins: dict[Join, int | None] = {}

        def join(pair: Join) -> int | None:
            if pair not in self._joins:
                self._joins[pair] = len(calls) - 1 if self._join(calls, pair, made) else None
            return self._joins[pair]

        self._outline = outline = outline.fused(join)
        self._layout = Layout(outline)
        self._stored = [each._data for each in outline.constants]
        self._memos = [*[None] * outline.first_constant, *(x._memo for x in outline.constants)]
        self._is_in_place = device.is_host and DeviceArray not in map(type, self._stored)
        self._kinds: list[_Kind] = []
        self._wires: list[tuple[int, Callable[[Sequence[Any]], Sequence[Any]]]] = []
        tape = self._sort_steps()
        is_worth_it = self._is_in_place and len(tape) >= _FEWEST_STEPS_TO_REPLAY
        self._replay = device.replayer(tape) if is_worth_it else None

    def _join(self, calls: list[Call[Any]], pair: Join, made: Round) -> bool:
        given = calls[pair.first], calls[pair.second], pair.position, pair.is_dense
        if (fused := made.get(given, self._device.join, *given)) is not None:
            calls.append(fused)
        return fused is not None

    def _sort_steps(self) -> list[tuple[int, int, list[int]]]:
        """Finds the kinds, and returns the steps as `Device.replayer` takes them."""
        outline, first, tape = self._outline, self._outline.first_constant, []
        constants = dict(enumerate(zip(self._stored, self._memos[first:], strict=True), first))
        rooms = {operand: operand for operand in range(outline.first_scratch)}
        rooms |= {each: outline.first_scratch + at for each, at in self._layout.buffers.items()}
        kinds: dict[object, tuple[int, dict[object, int]]] = {}
        for call, inputs, outputs, label in outline.steps:
            checkpoint()
            operands, views = zip(*inputs, *outputs, strict=True)
            key = call, views, tuple(map(constants.__contains__, operands))
            if key not in kinds:
                kinds[key] = len(kinds), {}
                pick_views = picker([view for chain in views for view in chain])
                self._kinds.append(_Kind(views, pick_views, call, label, []))
            (kind, seen), own = kinds[key], tuple(filter(constants.__contains__, operands))
            if own not in seen:
                seen[own] = len(seen)
                found = [(at, *constants[x]) for at, x in enumerate(operands) if x in constants]
                self._kinds[kind].constants.append(found)
            self._wires.append((kind, picker(operands)))
            tape.append((kind, seen[own], [rooms.get(operand, -1) for operand in operands]))
        return tape

    def fused_calls(self, calls: Sequence[Call[Any]], made: Round) -> list[Call[Any]] | None:
        """These calls and then the fused ones, unless they fuse in another way."""
        extended, stop = list(calls), CHECKPOINT.get()
        for pair, fused in self._joins.items():
            stop()
            if self._join(extended, pair, made) != (fused is not None):
                return None
        return extended

    def compile(self, filling: Filling, compile_call: _Compile, made: Round) -> Launch:
        def prepare(kind: _Kind, call: Call[Any]) -> _Ready:
            try:
                launch, windows = made.get(call, compile_step, self._device, call, compile_call)
            except UnsupportedError as error:
                if kind.label is None:
                    raise
                raise UnsupportedError(f"{kind.label}: {error}") from None
            specs, parts, viewers = list(call.operands), [], []
            for position, chain in enumerate(kind.views):
                if chain:
                    specs[position] = filling.views[chain[0]].source
                    steps = tuple(step for view in chain for step in filling.views[view].steps)
                    parts.append(part := Part(position, steps))
                    viewers.append((position, _viewer(self._device, part)))
            return _Ready(Alike(call, launch, windows, specs, parts, kind.constants), viewers)

        kinds: list[_Ready] = []
        stop = CHECKPOINT.get()
        for kind in self._kinds:
            stop()
            call = filling.calls[kind.call]
            key = self, len(kinds), call, *kind.pick_views(filling.views)
            kinds.append(made.get(key, prepare, kind, call))
        alike = [each.alike for each in kinds]
        sizes = self._layout.sizes(filling.specs)
        run = functools.partial(self._run, kinds, alike, filling.specs, sizes, made)
        return Launch("+".join(dict.fromkeys([each.launch.implementation for each in alike])), run)

    def _run(
        self,
        kinds: Sequence[_Ready],
        alike: Sequence[Alike],
        specs: Sequence[TensorSpec],
        sizes: Sequence[int] | None,
        _kept_for_reuse: Round,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        given_memos: Memos,
    ) -> int:
        device, outline, layout, stop = self._device, self._outline, self._layout, CHECKPOINT.get()
        constants, memos = self._stored, [*given_memos, *self._memos[len(given_memos) :]]
        if not self._is_in_place:
            constants = list(map(device.fetch, constants, memos[outline.first_constant :]))
        arrays = [*inputs, *outputs, *[None] * len(outline.scratch), *constants]
        buffers = [device.allocate((size,), _BYTE) for size in sizes or ()]
        queued = 0.0  # in windows: what a device whose launches return early may still have to do

        def run_step(index: int) -> int:
            nonlocal queued
            stop()
            for operand in layout.uses[index]:
                if arrays[operand] is None:
                    spec = specs[outline.scratch[operand - outline.first_scratch]]
                    if sizes is None:
                        arrays[operand] = device.allocate(spec.shape, spec.dtype.dtype)
                    else:
                        arrays[operand] = view_of(buffers[layout.buffers[operand]], spec)
            kind, pick = self._wires[index]
            (step, viewers), operands, known = kinds[kind], pick(arrays), pick(memos)
            if viewers:
                operands, known = list(operands), list(known)
                for (position, view), part in zip(viewers, step.parts, strict=True):
                    operands[position] = view(operands[position])
                    known[position] = part_memo(known[position], part)
            count = len(step.call.inputs)
            try:
                windows = step.launch.run(operands[:count], operands[count:], known[:count])
            except Error as error:
                label = outline.steps[index].label
                if label is None or isinstance(error, DeadlineExceededError):
                    raise
                raise error.within_node(label) from None
            for operand in layout.last_uses[index]:
                arrays[operand] = None
            if (queued := queued + step.windows) > 1:
                device.synchronize()
                queued = 0
            return windows

        if (profile := PROFILE.get()) is not None and any(step.label for step in outline.steps):
            return self._profiled(run_step, alike, profile)
        if self._replay is None or sizes is None:
            return max(map(run_step, range(len(self._wires))), default=1)
        # What is derived from a constant is kept, which a recording for any input would not do.
        plain = [None if memo else array for array, memo in zip(inputs, given_memos, strict=True)]
        return self._replay(alike, plain, [*outputs, *buffers], run_step)

    def _profiled(
        self, run_step: Callable[[int], int], alike: Sequence[Alike], profile: list[NodeTime]
    ) -> int:
        widest = 1
        for index, step in enumerate(self._outline.steps):
            self._device.synchronize()
            started = perf_counter()
            widest = max(widest, run_step(index))
            self._device.synchronize()
            ms, kind = (perf_counter() - started) * 1000, alike[self._wires[index][0]]
            shape = list(kind.call.output.shape)
            profile.append(NodeTime(str(step.label), kind.launch.implementation, shape, ms))
        return widest


def _viewer(device: Device, part: Part) -> Callable[[Any], Any]:
    """Takes a part of an array. A device's layouts are worked out only once."""
    if device.is_host:
        return part.view

    @functools.lru_cache(maxsize=4)
    def layout(dtype: np.dtype[Any], shape: Shape, strides: Shape) -> DeviceArray:
        view: DeviceArray = part.view(DeviceArray(device, None, dtype, shape, strides))
        return view

    def view(whole: DeviceArray) -> DeviceArray:
        known = layout(whole.dtype, whole.shape, whole.strides)
        offset = whole.offset + known.offset
        return DeviceArray(
            whole.memory, whole.buffer, whole.dtype, known.shape, known.strides, offset
        )

    return view
