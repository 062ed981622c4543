"""The key and the arrays of a body, so that a request like an earlier one finds its prepared call.

msgpack and npy give the length of their data beforehand and never look inside it. So a body whose
other bytes are all the same reads the same, and decoding and checking it again, which costs more
than a small kernel does, can be skipped.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from transom.backends.device import Memos
from transom.core.dtypes import HostArray
from transom.core.spec import Shape
from transom.core.storage import to_host
from transom.formats.bodies import Body
from transom.formats.media import Format
from transom.ops.kernel import Kernel
from transom.runtime.planner import CALLS, Limits, cache_call
from transom.runtime.scheduler.job import Job, PreparedCall

_MOST_KEPT_BYTES = 4096


class _View(NamedTuple):
    """An input that lies in the body."""

    shape: Shape
    dtype: np.dtype[Any]
    offset: int
    strides: Shape


class _Entry(NamedTuple):
    prepared: PreparedCall
    frame: list[tuple[slice, bytes]]
    """Every run of the body outside its views."""
    inputs: list[_View | HostArray]
    """An array is one that was copied or converted, and so follows from the frame."""
    memos: Memos


def _key(kernel: Kernel[Any], limits: Limits, query: bytes, body: Body) -> Hashable:
    return kernel, limits, query, body.format, len(body.data)


def recall(kernel: Kernel[Any], limits: Limits, query: bytes, body: Body) -> Job | None:
    """The job for a request, if one just like it has been checked."""
    entry: _Entry | None = CALLS.get(_key(kernel, limits, query, body))
    if entry is None:
        return None
    data = body.data
    for run, expected in entry.frame:
        if data[run].tobytes() != expected:
            return None
    arrays = [
        np.ndarray(each.shape, each.dtype, data, each.offset, each.strides)
        if isinstance(each, _View)
        else each
        for each in entry.inputs
    ]
    return Job(entry.prepared, arrays, entry.memos)


def remember(limits: Limits, query: bytes, body: Body, job: Job) -> None:
    """Cache the call of a request that names no stored tensor."""
    if body.format not in (Format.MSGPACK, Format.NPY, Format.RAW) or not body.data:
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
        frame = [(run, body.data[run].tobytes()) for run in runs]
        key = _key(job.plan.kernel, limits, query, body)
        cache_call(key, _Entry(job.prepared, frame, inputs, job.memos), job.plan)
