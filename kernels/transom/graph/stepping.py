"""Running a graph node by node, for shapes that may never come again.

A program fuses steps, shares buffers and replays without Python, but making one costs more than a
transformer's run. Here all that depends on the shapes comes from the nodes' bindings.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from transom.backends.deadlines import STEP_SECONDS, windows_to_last
from transom.backends.device import Device, Launch, Memos, UnsupportedError
from transom.backends.program import compile_call
from transom.core import memory
from transom.core.stopping import CHECKPOINT
from transom.core.storage import DeviceArray
from transom.core.window import Part, picker
from transom.errors import DeadlineExceededError, Error
from transom.graph.binding import Binding
from transom.graph.schedule import view_of_input
from transom.graph.structure import Node, Structure
from transom.ops.indexing.movement import Copy, Reshape
from transom.ops.operation import Call

_LONGEST_MEAN_SECONDS = 1e-3
"""With longer steps, fusing them saves more than making a program costs."""


class _Wire(NamedTuple):
    """Where a node's operands are. Slots hold the graph's inputs, its outputs, and the rest."""

    read: Callable[[Sequence[Any]], Sequence[Any]]
    first: int
    others: tuple[int, ...]
    done: tuple[int, ...]
    """The slots that no later node reads."""
    label: str


class _Ready(NamedTuple):
    """A binding on a device."""

    run: Callable[[Sequence[Any], Sequence[Any], Memos], int]
    allocators: tuple[Callable[[], Any], ...]
    view: Callable[[Any], Any] | None
    """Gives the output as a view of the input, or raises `ValueError`."""
    implementation: str
    windows: float


class Stepper:
    def __init__(self, structure: Structure, nodes: Sequence[Node]) -> None:
        ports = [*structure.inputs.values(), *structure.outputs.values()]
        values = [*ports, *structure.constants, *(v for node in nodes for v in node.outputs)]
        slots = {value: slot for slot, value in enumerate(dict.fromkeys(values))}
        self._constants = list(structure.constants.values())
        self._scratch = [None] * (len(slots) - len(ports) - len(self._constants))
        last = {v: index for index, node in enumerate(nodes) for v in node.inputs + node.outputs}
        self._wires = [
            _Wire(
                picker([slots[value] for value in node.inputs]),
                slots[node.outputs[0]],
                tuple(slots[value] for value in node.outputs[1:]),
                tuple(slots[v] for v in {*node.inputs, *node.outputs} if last[v] == index),
                node.label,
            )
            for index, node in enumerate(nodes)
        ]
        self._spans = _spans(nodes, last, set(structure.outputs.values()))

    def scratch_bytes(self, bindings: Sequence[Binding]) -> int:
        """At most what a run holds at once. A node that may or may not be a view counts in full."""
        changes = [0] * (len(bindings) + 1)
        for start, stop in self._spans:
            changes[start] += (nbytes := bindings[start].output_bytes)
            changes[stop] -= nbytes
        return max(itertools.accumulate(changes))

    def compile(self, device: Device, bindings: Sequence[Binding]) -> Launch | None:
        """A launch, unless the nodes are long enough to be worth a program."""
        distinct = {}
        for binding in dict.fromkeys(bindings):
            try:
                distinct[binding] = binding.compiled.get(device) or _prepare(device, binding)
            except UnsupportedError as error:
                label = self._wires[bindings.index(binding)].label
                raise UnsupportedError(f"{label}: {error}") from None
        steps = [distinct[binding] for binding in bindings]
        total = sum([step.windows for step in steps])
        unstoppable = max(each.windows for each in distinct.values()) if device.is_host else total
        if unstoppable > 1 or total * STEP_SECONDS > _LONGEST_MEAN_SECONDS * len(steps):
            return None
        names = (each.implementation for each in distinct.values() if each.view is None)
        return Launch("+".join(dict.fromkeys(names)), functools.partial(self._run, device, steps))

    def _run(
        self,
        device: Device,
        steps: Sequence[_Ready],
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        given_memos: Memos,
    ) -> int:
        constants = [each._data for each in self._constants]
        kept = [each._memo for each in self._constants]
        if not device.is_host or DeviceArray in map(type, constants):
            constants = list(map(device.fetch, constants, kept))
        arrays: list[Any] = [*inputs, *outputs, *constants, *self._scratch]
        memos = [*given_memos, *[None] * len(outputs), *kept, *self._scratch]
        checkpoint, widest = CHECKPOINT.get(), 1
        for (read, first, others, done, label), step in zip(self._wires, steps, strict=True):
            run, allocators, view, _, _ = step
            operands, out = read(arrays), arrays[first]
            if out is None and view is not None:
                try:
                    arrays[first] = view(operands[0])
                except ValueError:  # the axes to merge have gaps
                    view = None
            if out is not None or view is None:
                checkpoint()
                if out is None:
                    out = arrays[first] = allocators[0]()
                results = [out]
                for position, slot in enumerate(others, 1) if others else ():
                    if arrays[slot] is None:
                        arrays[slot] = allocators[position]()
                    results.append(arrays[slot])
                try:
                    if (windows := run(operands, results, read(memos))) > widest:
                        widest = windows
                except DeadlineExceededError:
                    raise
                except Error as error:
                    raise error.within_node(label) from None
            for slot in done:
                arrays[slot] = None
        return widest


def _prepare(device: Device, binding: Binding) -> _Ready:
    call = binding.call
    part = view_of_input(call, Part(0))
    launch = (
        compile_call(device, call) if part is None or not device.is_host else _lazy(device, call)
    )
    allocators = tuple(
        memory.allocator(spec.shape, spec.dtype.dtype)
        if device.is_host
        else functools.partial(device.allocate, spec.shape, spec.dtype.dtype)
        for spec in call.outputs
    )
    windows = windows_to_last(STEP_SECONDS, device, call)
    view = None if part is None else part.steps[0].view if part.steps else part.view
    ready = _Ready(launch.run, allocators, view, launch.implementation, windows)
    binding.compiled[device] = ready
    return ready


def _lazy(device: Device, call: Call[Any]) -> Launch:
    """For a copy that will probably be a view, and that the host never refuses."""
    compiled: list[Launch] = []

    def run(inputs: Sequence[Any], outputs: Sequence[Any], memos: Memos) -> int:
        if not compiled:
            compiled.append(compile_call(device, call))
        return compiled[0].run(inputs, outputs, memos)

    return Launch("", run)


def _spans(nodes: Sequence[Node], last: dict[int, int], results: set[int]) -> list[tuple[int, int]]:
    """For each node that may allocate, its index and the one before which all is released."""
    ends = dict(last)
    for node in reversed(nodes):
        if isinstance(node.kernel, Copy | Reshape):  # a view keeps its source
            ends[node.inputs[0]] = max(ends[node.inputs[0]], ends[node.outputs[0]])
    spans: list[tuple[int, int]] = []
    dense: set[int] = set()
    for index, node in enumerate(nodes):
        is_view = isinstance(node.kernel, Reshape) and node.inputs[0] in dense
        if is_view or not isinstance(node.kernel, Copy | Reshape):
            dense.update(node.outputs)
        if not is_view and not results.issuperset(node.outputs):
            spans.append((index, max(ends[value] for value in node.outputs) + 1))
    return spans
