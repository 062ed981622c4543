"""From a Python call's arguments to its job. Checking them would cost more than a small kernel.

So the arguments are reduced to a key that holds everything but the arrays' data. The first call
with a key is checked in full, and later ones put their arrays into the call that it prepared.
Once a short call's route is settled, native code repeats it without the scheduler.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from transom import _native
from transom.core import memory
from transom.core.cache import Memo
from transom.core.dtypes import DType
from transom.core.request import OutputRequest, Request
from transom.core.spec import Spec, TensorSpec
from transom.core.storage import DeviceArray, to_host
from transom.core.tensor import Tensor, wrap
from transom.core.window import picker
from transom.ops.kernel import Kernel
from transom.runtime.arguments import build_request
from transom.runtime.planner import CALLS, cache_call
from transom.runtime.scheduler.job import Job, PreparedCall, prepare_job

Reader: TypeAlias = Callable[
    [Kernel[Any], Sequence[Any], Mapping[str, Any]], tuple[Request, Mapping[str, Tensor]]
]
"""Gives the request that some arguments make, and the outputs that they ask to have filled."""

_PLAIN_KINDS = frozenset({bool, type(None), DType, Spec, TensorSpec, OutputRequest})
_KEYS = _native.CallKeys(np.ndarray, Tensor, _PLAIN_KINDS, CALLS.entries)
_SHORTCUT_USES = 1023
"""The call after these goes through the scheduler, which times it and may place it elsewhere."""


def with_shortcuts(kernel: Kernel[Any], function: Callable[..., Any]) -> Callable[..., Any]:
    """A stand-in for `function`, which leaves to it only the calls that have no shortcut."""
    native: Any = _native.KernelFunction(_KEYS, kernel, function)
    return functools.update_wrapper(native, function)


@dataclasses.dataclass(slots=True)
class _Entry:
    """A prepared call, and where its operands lie among the arguments' arrays."""

    prepared: PreparedCall
    inputs: list[int]
    pick_inputs: Callable[[Sequence[Any]], Sequence[Any]]
    targets: list[int]
    fixed: tuple[Any, ...]
    """What follows from the key and comes after the arrays: numbers, and None for no target."""
    fixed_memos: tuple[Memo | None, ...]
    shortcut: _native.Shortcut | None = None

    def renew_shortcut(self) -> None:
        route = self.prepared.settled
        if route is None:
            self.shortcut = None
            return
        run = route.launch.run
        owner = getattr(getattr(run, "unchecked", run), "__self__", None)
        self.shortcut = _native.Shortcut(
            run,
            owner if isinstance(owner, _native.Kernel) else None,
            route.allocators[0],
            route.plan.call.output,
            functools.partial(route.account, self.prepared.notes),
            self.inputs,
            self.targets[0] if self.targets else -1,
            self.fixed[:-1],
            self.fixed_memos,
            _SHORTCUT_USES,
        )


def make_job(
    kernel: Kernel[Any],
    positional: Sequence[Any],
    keywords: dict[str, Any],
    read: Reader = build_request,
) -> Job:
    """The job for a call, or the error that validating it would report."""
    reading: Any = _KEYS.read(kernel, positional, keywords)
    if reading is None:
        return _copy_overlaps(_check(kernel, positional, keywords, read))
    key, arrays, memos = reading
    entry: _Entry | None = CALLS.get(key)
    if entry is not None:
        entry.renew_shortcut()
        arrays += entry.fixed
        memos += entry.fixed_memos
        job = Job(entry.prepared, entry.pick_inputs(arrays), entry.pick_inputs(memos))
        if not entry.targets:
            return job
        job.targets = targets = [arrays[at] for at in entry.targets]
        if all(each.flags.writeable for each in targets if type(each) is np.ndarray):
            return _copy_overlaps(job)  # otherwise the full check words the refusal
    positional, keywords = _distinct(tuple(positional)), _distinct(keywords)
    job = _check(kernel, positional, keywords, read)
    reading = _KEYS.read(kernel, positional, keywords)
    _remember(key, reading[1], job)
    return _copy_overlaps(job)


def _check(
    kernel: Kernel[Any], positional: Sequence[Any], keywords: Mapping[str, Any], read: Reader
) -> Job:
    request, targets = read(kernel, positional, keywords)
    filled = [targets[name]._data if name in targets else None for name in kernel.outputs]
    return prepare_job(kernel, request, targets=filled if targets else ())


def _distinct(value: Any) -> Any:
    """Arguments whose arrays are new views, so that one given twice can be told apart."""
    if type(value) is np.ndarray:
        return value.view()
    if type(value) is Tensor:
        data = value._data
        view = data.view() if isinstance(data, np.ndarray) else dataclasses.replace(data)
        return wrap(value.spec, view, None, value._memo, value._notes)
    if type(value) is dict:
        return {name: _distinct(each) for name, each in value.items()}
    return type(value)(map(_distinct, value)) if type(value) in (tuple, list) else value


def _remember(key: Hashable, arrays: tuple[Any, ...], job: Job) -> None:
    """Cache the call, unless it converted an array: that depends on the values, every time."""
    given = set(map(id, arrays))
    if not given.issubset(map(id, (*job.arrays, *job.targets))):
        return
    made = [index for index, array in enumerate(job.arrays) if id(array) not in given]
    fixed, memos = (*(job.arrays[i] for i in made), None), tuple(job.memos[i] for i in made)
    positions = {id(array): position for position, array in enumerate(arrays + fixed)}
    inputs, targets = ([positions[id(a)] for a in each] for each in (job.arrays, job.targets))
    cache_call(key, _Entry(job.prepared, inputs, picker(inputs), targets, fixed, memos), job.plan)


def _copy_overlaps(job: Job) -> Job:
    """The job, with a copy in place of each input that one of its targets may overlap."""
    for target in job.targets:
        for array in job.arrays:
            if isinstance(array, DeviceArray):
                if type(target) is not DeviceArray or target.buffer is not array.buffer:
                    continue
                copy = array.memory.upload(to_host(array))
            elif type(target) is np.ndarray and np.may_share_memory(array, target):
                copy = memory.allocate(array.shape, array.dtype)
                np.copyto(copy, array)
            else:
                continue
            job.arrays = [copy if each is array else each for each in job.arrays]
    return job
