"""A short cut for requests that differ from an earlier one only in their tensors' bytes.

msgpack and npy give the length of their data beforehand and never look inside it. So a body whose
other bytes are all the same reads the same, and decoding and checking it again, which costs more
than a small kernel does, can be skipped.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from transom.core.cache import BoundedCache
from transom.core.dtypes import HostArray
from transom.core.spec import Shape
from transom.core.storage import to_host
from transom.formats.bodies import Body
from transom.formats.media import Format
from transom.ops.kernel import Kernel
from transom.runtime.scheduler import Job
from transom.runtime.scheduler.job import Situation

_CAPACITY_BYTES = 8 << 20
"""Counts the plans too, which a pattern keeps alive after the planner has dropped them."""
_MOST_KEPT_BYTES = 4096


class _View(NamedTuple):
    """An input that lies in the body."""

    shape: Shape
    dtype: np.dtype[Any]
    offset: int
    strides: Shape


class _Pattern(NamedTuple):
    frame: list[tuple[slice, bytes]]
    """Every run of the body outside its views."""
    inputs: list[_View | HostArray]
    """An array is one that was copied or converted, and so follows from the frame."""
    model: Job
    """The job without its arrays."""


class Repeats:
    """The patterns of recent requests. A kernel's pattern keeps that kernel alive."""

    def __init__(self) -> None:
        self._patterns: BoundedCache[_Pattern] = BoundedCache(_CAPACITY_BYTES)

    def recall(self, kernel: Kernel[Any], query: bytes, body: Body) -> Job | None:
        """The job for a request, if one just like it has been checked."""
        pattern, data = self._patterns.get(_key(kernel, query, body)), body.data
        if pattern is None:
            return None
        for run, expected in pattern.frame:
            if data[run].tobytes() != expected:
                return None
        arrays = [
            np.ndarray(each.shape, each.dtype, data, each.offset, each.strides)
            if isinstance(each, _View)
            else each
            for each in pattern.inputs
        ]
        model = pattern.model
        job = Job(model.plan, arrays, model.memos, model.options, model.notes)
        job.situation = model.situation
        return job

    def learn(self, kernel: Kernel[Any], query: bytes, body: Body, job: Job) -> None:
        """Remember the job of a request that names no stored tensor."""
        if body.format not in (Format.MSGPACK, Format.NPY) or not body.data:
            return
        origin, _ = byte_bounds(np.frombuffer(body.data, np.uint8))
        inputs: list[_View | HostArray] = []
        spans, kept = [], len(query)
        for array in map(to_host, job.arrays):
            start, stop = (address - origin for address in byte_bounds(array))
            if 0 <= start <= stop <= len(body.data):
                inputs.append(_View(array.shape, array.dtype, start, array.strides))
                spans.append((start, stop))
                kept += max(array.nbytes - (stop - start), 0)  # overlapping strides need admitting
            else:
                inputs.append(array)
                kept += array.nbytes
        edges = [0, *(edge for span in sorted(spans) for edge in span), len(body.data)]
        runs = list(map(slice, edges[::2], edges[1::2]))
        if kept + sum(run.stop - run.start for run in runs) <= _MOST_KEPT_BYTES:
            model = Job(job.plan, (), job.memos, job.options, job.notes)
            model.situation = Situation.of(job)
            frame = [(run, body.data[run].tobytes()) for run in runs]
            weight = job.plan.weight + _MOST_KEPT_BYTES
            self._patterns.put(_key(kernel, query, body), _Pattern(frame, inputs, model), weight)


def _key(kernel: Kernel[Any], query: bytes, body: Body) -> Hashable:
    return kernel, query, body.format, len(body.data)
