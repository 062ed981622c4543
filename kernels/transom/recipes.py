"""A short cut for repeated in-process calls, whose checking would cost more than small kernels do.

A call's arguments are reduced to a key that holds all but the tensors' data. The first call with a
key is checked in full; later ones only put their data in the places that it found.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from transom.cache import Memo
from transom.dtypes import DType
from transom.ops.kernel import Kernel
from transom.options import Options
from transom.planner import Plan
from transom.scheduler import Job, Scheduler
from transom.scheduler.job import Situation
from transom.scheduler.route import Route
from transom.spec import Spec, TensorSpec
from transom.storage import Array
from transom.tensor import Tensor, wrap

Data: TypeAlias = list[tuple[Array, Memo | None]]
"""The arrays among a call's arguments, in the order in which they were written."""
Operands: TypeAlias = tuple[list[Array], list[Memo | None], list[Array | None] | None]
"""A job's arrays, memos and targets."""

_MOST_RECIPES = 256
_HEAVIEST_PLAN_BYTES = 256 << 10
"""A recipe keeps its plan alive after the planner has dropped it."""
_LONGEST_LIST = 64
_PLAIN_KINDS = frozenset({str, int, bool, type(None), DType, Spec, TensorSpec})


class Recipe(NamedTuple):
    """A checked call, with the positions of its inputs and targets among its arguments' data."""

    plan: Plan
    options: Options
    situation: Situation
    inputs: tuple[int, ...]
    targets: tuple[int | None, ...] | None
    scheduler: Scheduler
    trifling_route: Route | None
    """It leads to a device of `scheduler`, so another scheduler must not take it."""

    def operands(self, data: Data) -> Operands:
        arrays, memos = [], []
        for position in self.inputs:
            array, memo = data[position]
            arrays.append(array)
            memos.append(memo)
        if self.targets is None:
            return arrays, memos, None
        return arrays, memos, [None if at is None else data[at][0] for at in self.targets]


class _NoKeyError(Exception):
    """An argument is of a kind that only the full check understands."""


_RECIPES: dict[Hashable, Recipe] = {}
find = _RECIPES.get


def dissect(
    kernel: Kernel[Any], positional: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[Hashable, Data]:
    """The call's key, which is None if it has none, and its data."""
    data: Data = []
    key: list[Hashable] = [kernel, len(positional)]
    try:
        for value in positional:
            if type(value) is np.ndarray:  # spelt out, as the call would cost more than this
                data.append((value, None))
                key.append((value.dtype, value.shape))
            else:
                key.append(_token(value, data))
        for name, value in keywords.items():
            key += name, _token(value, data)
            if data and name.lower() in kernel.outputs:
                key.append(_is_writable(*data[-1]))
    except _NoKeyError:
        return None, data
    return tuple(key), data


def distinct(value: Any) -> Any:
    """An argument whose arrays are new views, so that one given twice can be told apart."""
    if type(value) is np.ndarray:
        return value.view()
    if type(value) is Tensor:
        data = value._data
        view = data.view() if isinstance(data, np.ndarray) else dataclasses.replace(data)
        return wrap(value.spec, view, None, value._memo)
    return [distinct(element) for element in value] if type(value) in (tuple, list) else value


def remember(key: Hashable, data: Data, job: Job, scheduler: Scheduler) -> None:
    """Keep the way from `data` to `job`, if it only rearranged the arrays."""
    positions = {id(array): position for position, (array, _) in enumerate(data)}
    used = [*job.arrays, *(target for target in job.targets or () if target is not None)]
    if job.notes or sorted(map(id, used)) != sorted(positions):
        return
    if job.plan.weight > _HEAVIEST_PLAN_BYTES:
        return
    if len(_RECIPES) >= _MOST_RECIPES:
        _RECIPES.clear()
    inputs = tuple(positions[id(array)] for array in job.arrays)
    targets = tuple(positions.get(id(target)) for target in job.targets or ())
    _RECIPES[key] = Recipe(
        job.plan,
        job.options,
        Situation.of(job),
        inputs,
        targets or None,
        scheduler,
        scheduler.trifling_route(job),
    )


def _token(value: Any, data: Data, nested: bool = False) -> Hashable:
    kind: Any = type(value)
    if kind is np.ndarray:
        data.append((value, None))
        return value.dtype, value.shape
    if kind is Tensor and not value._notes:
        data.append((value._data, value._memo))
        return Tensor, value.spec, value.device, value._memo is None
    if kind in _PLAIN_KINDS:
        return kind, value  # with the kind, since True equals 1 and yet is no axis
    if kind is float:
        return kind, value.hex()  # -0.0 equals 0.0, but clamps differently
    if (kind is tuple or kind is list) and len(value) <= _LONGEST_LIST and not nested:
        return list, *[_token(element, data, nested=True) for element in value]
    raise _NoKeyError


def _is_writable(array: Array, memo: Memo | None) -> bool:
    return memo is None and (not isinstance(array, np.ndarray) or array.flags.writeable)
