"""The launches of one call on one set of layouts: recorded once, then replayed for any data."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol, TypeAlias, cast

import numpy as np
import numpy.typing as npt

from transom.backends.device import Memos
from transom.backends.dispatch import Implementations
from transom.backends.opencl.buffers import Block, BufferPool
from transom.backends.opencl.executor import Executor, Step
from transom.backends.opencl.layout import View, ceil_div
from transom.backends.opencl.source import EntryPoint
from transom.core.cache import Memo
from transom.core.dtypes import HostArray
from transom.core.spec import Shape
from transom.core.stopping import checkpoint
from transom.core.storage import DeviceArray, Memory, to_host
from transom.ops.operation import Call

Views: TypeAlias = Sequence[View]
Recorder: TypeAlias = Callable[["Script", Call[Any], Views, Views], None]
"""Records a call, given the views of its inputs and of its outputs."""
RECORDERS: Implementations[Recorder] = Implementations("opencl")


class Machine(Hashable, Protocol):
    """What a script needs of its device."""

    pool: BufferPool
    executor: Executor

    def upload(self, source: HostArray) -> DeviceArray: ...


class Script:
    """Slots number the buffers: the call's operands first, then those that the script supplies."""

    def __init__(self, machine: Machine, operands: int, *, is_sliced: bool = False) -> None:
        self.traits = machine.executor.traits
        self._machine = machine
        self._operands = operands
        self._is_sliced = is_sliced
        self._run = machine.executor.run_in_slices if is_sliced else machine.executor.run
        self._supplies: list[Callable[[Sequence[Block], Memos], Block]] = []
        self._steps: list[Step] = []
        self.fault: View | None = None
        self.waits = False
        """A launch returns only when its work is done, so that a deadline is seen in time."""
        self._loop: tuple[int, View] | None = None

    def replay(self, blocks: list[Block], memos: Memos) -> None:
        """Queue the launches on these operands. `blocks` grows by what the script supplies."""
        for supply in self._supplies:
            blocks.append(supply(blocks, memos))
        if self._steps:
            self._run(self._steps, blocks)
        if self._loop is not None:
            first, flag = self._loop
            while self.is_set(flag, blocks):
                checkpoint()
                blocks[flag.slot] = self._new_flag()
                self._run(self._steps[first:], blocks)

    def is_set(self, flag: View, blocks: Sequence[Block]) -> bool:
        """Waits for a replay's launches, and reads one of its flags."""
        memory = cast(Memory, self._machine)
        return bool(to_host(DeviceArray.dense(memory, blocks[flag.slot], (), flag.dtype)))

    def launch(
        self, kernel: EntryPoint, groups: int, buffers: Sequence[View | None], /, **fields: Any
    ) -> None:
        """A launch of `groups` groups, with these fields in the kernel's struct."""
        slots = [None if view is None else view.slot for view in buffers]
        if groups:
            self._steps.append(self._machine.executor.step(kernel, groups, slots, fields))

    def launch_items(
        self, kernel: EntryPoint, items: int, buffers: Sequence[View | None], /, **fields: Any
    ) -> None:
        """A launch of at least `items` work-items."""
        if items:
            self.launch(kernel, ceil_div(items, self.group_size(kernel)), buffers, **fields)

    def group_size(self, kernel: EntryPoint) -> int:
        """How many work-items the kernel's groups have on this device."""
        return self._machine.executor.built(kernel).group_size

    def scratch(self, shape: Shape, dtype: npt.DTypeLike) -> View:
        """A dense array that lasts for one replay."""
        view, take = self._next_view(shape, dtype), self._machine.pool.take
        nbytes = view.size * view.dtype.itemsize
        self._supplies.append(lambda blocks, memos: take(nbytes))
        return view

    def table(self, values: HostArray) -> View:
        """Constants of the call, uploaded when first needed and kept while the cache has room."""
        view, memo, machine = self._next_view(values.shape, values.dtype), Memo(), self._machine
        self._supplies.append(lambda *_: memo.get("table", lambda: machine.upload(values).buffer))
        return view

    def fault_flag(self) -> View:
        """A uint that kernels set if the data has no result. The launch then waits to read it."""
        if self.fault is None:
            self.fault = self._flag()
        return self.fault

    def repeat_from_here(self) -> View:
        """A uint that the remaining launches set to be run again. The job can stop before that."""
        self._loop = len(self._steps), self._flag()
        return self._loop[1]

    def derived(
        self,
        source: View,
        key: Hashable,
        shape: Shape,
        dtype: npt.DTypeLike,
        record: Callable[[Script, View, View], None],
    ) -> View:
        """What `record(script, source, target)` makes of an input: once, if that is a constant.

        `key` names whatever else the result depends on, beside the input's data and `shape`.
        """
        view, machine = self._next_view(shape, dtype), self._machine
        making = Script(machine, 2, is_sliced=self._is_sliced)
        record(making, source._replace(slot=0), view._replace(slot=1))
        nbytes, entry = view.size * view.dtype.itemsize, (machine, key, shape)

        def supply(blocks: Sequence[Block], memos: Memos) -> Block:
            def make() -> Block:
                target = machine.pool.take(nbytes)
                making.replay([blocks[source.slot], target], ())
                return target

            memo = memos[source.slot]
            return make() if memo is None else memo.get(entry, make)

        self._supplies.append(supply)
        return view

    def _flag(self) -> View:
        view = self._next_view((), np.uint32)
        self._supplies.append(lambda *_: self._new_flag())
        return view

    def _new_flag(self) -> Block:
        block: Block = self._machine.upload(np.zeros((), np.uint32)).buffer
        return block

    def _next_view(self, shape: Shape, dtype: npt.DTypeLike) -> View:
        return View.dense(self._operands + len(self._supplies), np.dtype(dtype), shape)
