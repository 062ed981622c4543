"""From a Python call's arguments to its job. Checking them would cost more than a small kernel.

So the arguments are reduced to a key that holds everything but the arrays' data. The first call
with a key is checked in full, and later ones put their arrays into the call that it prepared.
"""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from transom.core import memory
from transom.core.cache import Memo
from transom.core.dtypes import DType
from transom.core.request import OutputRequest, Request
from transom.core.spec import Spec, TensorSpec
from transom.core.storage import Array, DeviceArray, to_host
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

_LONGEST_KEY = 256
_may_share_memory = inspect.unwrap(np.may_share_memory)
"""Without NumPy's dispatch, which costs more than the check."""
_PLAIN_KINDS = frozenset({bool, type(None), DType, Spec, TensorSpec, OutputRequest})


@dataclasses.dataclass(frozen=True, slots=True)
class _Entry:
    """A prepared call, and where its operands lie among the arguments' arrays."""

    prepared: PreparedCall
    pick_inputs: Callable[[Sequence[Any]], Sequence[Any]] | None
    """None if the arrays are the inputs as they stand."""
    pick_targets: Callable[[Sequence[Any]], Sequence[Any]] | None
    fixed: list[Any]
    """What follows from the key and comes after the arrays: numbers, and None for no target."""
    fixed_memos: list[Memo | None]
    fills_one_on_host: bool


def make_job(
    kernel: Kernel[Any],
    positional: Sequence[Any],
    keywords: Mapping[str, Any],
    read: Reader = build_request,
) -> Job:
    """The job for a call, or the error that validating it would report."""
    tokens: list[Hashable] = [kernel]
    arrays: list[Array] = []
    memos: list[Memo | None] = []
    values = positional
    if keywords:
        tokens.append((len(positional), *keywords))
        values = (*positional, *keywords.values())
    if not _add_to_key(values, tokens, arrays, memos):
        return _copy_overlaps(_check(kernel, positional, keywords, read))
    key = tuple(tokens)
    entry: _Entry | None = CALLS.get(key)
    if entry is not None:
        if entry.pick_inputs is None:
            return Job(entry.prepared, arrays, memos)
        arrays += entry.fixed
        memos += entry.fixed_memos
        if entry.pick_targets is None:
            return Job(entry.prepared, entry.pick_inputs(arrays), entry.pick_inputs(memos))
        inputs, targets = entry.pick_inputs(arrays), entry.pick_targets(arrays)
        job = Job(entry.prepared, inputs, entry.pick_inputs(memos), targets)
        target = targets[0]
        if entry.fills_one_on_host and target.flags.writeable:  # the usual case
            for array in inputs:
                if _may_share_memory(array, target):
                    return _copy_overlaps(job)
            return job
        if all(each.flags.writeable for each in targets if type(each) is np.ndarray):
            return _copy_overlaps(job)  # otherwise the full check words the refusal
    positional, keywords = _distinct(tuple(positional)), _distinct(dict(keywords))
    job = _check(kernel, positional, keywords, read)
    _remember(key, (*positional, *keywords.values()), job)
    return _copy_overlaps(job)


def _check(
    kernel: Kernel[Any], positional: Sequence[Any], keywords: Mapping[str, Any], read: Reader
) -> Job:
    request, targets = read(kernel, positional, keywords)
    filled = [targets[name]._data if name in targets else None for name in kernel.outputs]
    return prepare_job(kernel, request, targets=filled if targets else ())


def _add_to_key(
    values: Iterable[Any], key: list[Hashable], arrays: list[Array], memos: list[Memo | None]
) -> bool:
    """Add arguments to a key, and their data to the lists. False if no key can stand for them."""
    for value in values:
        kind: Any = type(value)
        if kind is np.ndarray:
            key.append(value.dtype)  # flat, since a nested tuple is slower to hash and compare
            key.append(value.shape)
            arrays.append(value)
            memos.append(None)
        elif kind is str or kind is int:
            key.append(value)
        elif kind is Tensor:
            data = value._data
            key.append(value.spec)
            if type(data) is DeviceArray or value._memo or value._notes:
                key.append((getattr(data, "memory", None), value._memo is None, value._notes))
            arrays.append(data)
            memos.append(value._memo)
        elif kind in _PLAIN_KINDS:
            key.append((kind, value))  # with the kind, since True equals 1 and yet is no axis
        elif kind is float:
            key.append((kind, value.hex()))  # -0.0 equals 0.0, but clamps differently
        elif kind in (tuple, list, dict) and len(key) + len(value) <= _LONGEST_KEY:
            key.append((dict, *value) if kind is dict else (list, len(value)))
            if not _add_to_key(value.values() if kind is dict else value, key, arrays, memos):
                return False
        else:
            return False
    return True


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


def _remember(key: Hashable, values: Iterable[Any], job: Job) -> None:
    """Cache the call, unless it converted an array: that depends on the values, every time."""
    arrays: list[Array] = []
    _add_to_key(values, [], arrays, [])
    given = set(map(id, arrays))
    if not given.issubset(map(id, (*job.arrays, *job.targets))):
        return
    made = [index for index, array in enumerate(job.arrays) if id(array) not in given]
    fixed, memos = [*(job.arrays[i] for i in made), None], [job.memos[i] for i in made]
    positions = {id(array): position for position, array in enumerate(arrays + fixed)}
    inputs, targets = ([positions[id(a)] for a in each] for each in (job.arrays, job.targets))
    pick_inputs = None if inputs == list(range(len(arrays))) else picker(inputs)
    pick_targets = picker(targets) if targets else None
    on_host = len(targets) == 1 and job.prepared.memory is None
    entry = _Entry(job.prepared, pick_inputs, pick_targets, fixed, memos, on_host)
    cache_call(key, entry, job.plan)


def _copy_overlaps(job: Job) -> Job:
    """The job, with a copy in place of each input that one of its targets may overlap."""
    for target in job.targets:
        for array in job.arrays:
            if isinstance(array, DeviceArray):
                if type(target) is not DeviceArray or target.buffer is not array.buffer:
                    continue
                copy = array.memory.upload(to_host(array))
            elif type(target) is np.ndarray and _may_share_memory(array, target):
                copy = memory.allocate(array.shape, array.dtype)
                np.copyto(copy, array)
            else:
                continue
            job.arrays = [copy if each is array else each for each in job.arrays]
    return job
