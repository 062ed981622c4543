"""A short cut for repeated in-process calls, whose checking would cost more than small kernels do.

A call's arguments are reduced to a key that holds all but the tensors' data. The first call with a
key is checked in full; later ones only put their data in the places that it found.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from transom.api.arguments import pack_results
from transom.core import memory
from transom.core.cache import Memo
from transom.core.dtypes import DType
from transom.core.spec import Spec, TensorSpec
from transom.core.storage import Array, DeviceArray, to_host
from transom.core.tensor import Tensor, wrap
from transom.core.window import picker
from transom.runtime.scheduler import Job, Scheduler
from transom.runtime.scheduler.express import Express
from transom.runtime.scheduler.job import Situation

_MOST_RECIPES = 256
_HEAVIEST_PLAN_BYTES = 256 << 10
"""A recipe keeps its plan alive after the planner has dropped it."""
_LONGEST_LIST = 64
_PLAIN_KINDS = frozenset({int, bool, type(None), DType, Spec, TensorSpec})


class Recipe:
    """A checked call, with the positions of its inputs and targets among its arguments' arrays."""

    __slots__ = (
        "_express",
        "_inputs",
        "_options",
        "_plan",
        "_situation",
        "_targets",
        "scheduler",
    )

    def __init__(self, job: Job, positions: dict[int, int], scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self._plan = job.plan
        self._options = job.options
        self._situation = Situation.of(job)
        self._inputs = picker([positions[id(array)] for array in job.arrays])
        self._targets = tuple(positions.get(id(target)) for target in job.targets or ())
        self._express: Express | None = None

    def run(self, arrays: Sequence[Array], memos: Sequence[Memo | None]) -> Any:
        """The call's results, or None if it has to be checked in full to say what is wrong."""
        inputs, targets = self._inputs(arrays), []
        for position in self._targets:
            target = None if position is None else arrays[position]
            if target is not None:
                if type(target) is np.ndarray and not target.flags.writeable:
                    return None
                inputs = apart_from(target, inputs)
            targets.append(target)
        memos = self._inputs(memos)
        if self._express is not None:
            result = self._express.run(inputs, memos, targets[0] if targets else None)
            if result is not None:
                return result
        job = Job(self._plan, inputs, memos, self._options)
        job.situation, job.targets = self._situation, targets or None
        results = self.scheduler.run(job)
        self._express = self.scheduler.express_for(job)
        return pack_results(self._plan.kernel.outputs, results)


_RECIPES: dict[Hashable, Recipe] = {}
find = _RECIPES.get


def dissect(
    values: Iterable[Any],
    key: list[Hashable],
    arrays: list[Array],
    memos: list[Memo | None],
    nested: bool = False,
) -> bool:
    """Add arguments to a key, and their data to the lists. False if only a full check will do."""
    for value in values:
        kind: Any = type(value)
        if kind is np.ndarray:
            key.append((value.dtype, value.shape))
            arrays.append(value)
            memos.append(None)
        elif kind is str:
            key.append(value)
        elif kind is Tensor and not value._notes:
            data = value._data
            home = data.memory if type(data) is DeviceArray else None
            key.append((value.spec, home, value._memo is None))
            arrays.append(data)
            memos.append(value._memo)
        elif kind in _PLAIN_KINDS:
            key.append((kind, value))  # with the kind, since True equals 1 and yet is no axis
        elif kind is float:
            key.append((kind, value.hex()))  # -0.0 equals 0.0, but clamps differently
        elif (kind is tuple or kind is list) and len(value) <= _LONGEST_LIST and not nested:
            key.append((list, len(value)))
            if not dissect(value, key, arrays, memos, nested=True):
                return False
        else:
            return False
    return True


def distinct(value: Any) -> Any:
    """An argument whose arrays are new views, so that one given twice can be told apart."""
    if type(value) is np.ndarray:
        return value.view()
    if type(value) is Tensor:
        data = value._data
        view = data.view() if isinstance(data, np.ndarray) else dataclasses.replace(data)
        return wrap(value.spec, view, None, value._memo)
    return [distinct(element) for element in value] if type(value) in (tuple, list) else value


def remember(key: Hashable, values: Iterable[Any], job: Job, scheduler: Scheduler) -> None:
    """Keep the way from a call's `distinct` arguments to `job`, if it only rearranged arrays."""
    arrays: list[Array] = []
    dissect(values, [], arrays, [])
    positions = {id(array): position for position, array in enumerate(arrays)}
    used = [*job.arrays, *(target for target in job.targets or () if target is not None)]
    if job.notes or sorted(map(id, used)) != sorted(positions):
        return
    if job.plan.weight > _HEAVIEST_PLAN_BYTES:
        return
    if len(_RECIPES) >= _MOST_RECIPES:
        _RECIPES.clear()
    _RECIPES[key] = Recipe(job, positions, scheduler)


def apart_from(target: Array, inputs: Sequence[Array]) -> Sequence[Array]:
    """The inputs, with a copy in place of any that the target may overlap."""
    for array in inputs:
        if isinstance(array, DeviceArray):
            if type(target) is DeviceArray and target.buffer is array.buffer:
                copy = array.memory.upload(to_host(array))
                inputs = [copy if each is array else each for each in inputs]
        elif type(target) is np.ndarray and np.may_share_memory(array, target):
            copy = memory.allocate(array.shape, array.dtype)
            np.copyto(copy, array)
            inputs = [copy if each is array else each for each in inputs]
    return inputs
