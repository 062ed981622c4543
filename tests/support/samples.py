"""Seeded requests from the definitions' own samplers, in awkward memory layouts."""

import itertools
import os
import zlib
from dataclasses import replace

import numpy as np

from transom.core.tensor import wrap
from transom.ops.registry import KERNELS
from transom.ops.sampling import Sampler
from transom.runtime.agreement import difference_from_reference
from transom.runtime.scheduler import prepare_job

SEED = int(os.environ.get("TRANSOM_TEST_SEED", "0"))
EFFORT = float(os.environ.get("TRANSOM_TEST_EFFORT", "1"))
"""Scales the number of samples: below 1 under emulation, above it for a long hunt."""


def beyond_gles(kernel, request):
    """Whether gles refuses a sample of one of its kernels, for lack of a type or a shader."""
    if kernel not in ("add", "reduce"):
        return False
    dtypes = [tensor.dtype for tensor in request.inputs.values()]
    onnx_16 = request.params.get("rounding") == "onnx" and "qsymm16" in dtypes
    return onnx_16 or any(dtype.itemsize == 8 for dtype in dtypes)


def samples(kernel, count, budget=4096, every_type=False, target="cpu"):
    """Pairs of a sampler and its request, going round the kernel's type table."""
    definition, name_seed = KERNELS[kernel], zlib.crc32(kernel.encode())
    rows = np.random.default_rng([SEED, name_seed, budget]).permutation(len(definition.types))
    left = max(round(count * EFFORT), len(rows) if every_type else 1)
    for index in itertools.count():
        draw = Sampler([SEED, name_seed, budget, index], budget)
        request = definition.sample(draw, definition.types[rows[index % len(rows)]])
        if target != "gles" or not beyond_gles(kernel, request):
            yield draw, request
            if (left := left - 1) == 0:
                return


def scatter(draw, array):
    """The same values in memory that is padded, stepped, reversed, transposed or unaligned."""
    order = draw.random.permutation(array.ndim) if draw.chance(0.3) else np.arange(array.ndim)
    steps = [1] * array.ndim
    padding = [0] * array.ndim
    for axis in draw.random.permutation(array.ndim)[:2]:
        steps[axis], padding[axis] = draw.choice((1, 1, 1, 2, -1)), draw.choice((0, 1, 3))
    sizes = [array.shape[axis] for axis in order]
    room = [n * abs(step) + pad for n, step, pad in zip(sizes, steps, padding, strict=True)]
    offset = draw.choice((0, 0, 1))
    raw = np.full(offset + int(np.prod(room)) * array.itemsize, 0xA5, np.uint8)
    view = np.ndarray(room, array.dtype, raw, offset)
    view = view[..., *(slice(None, None, step) for step in steps)][..., *map(slice, sizes)]
    view = view.transpose(np.argsort(order))
    view[...] = array
    return view


def map_inputs(request, change):
    """The request with `change` applied to each input tensor."""
    inputs = {
        name: [change(each) for each in value] if isinstance(value, list) else change(value)
        for name, value in request.inputs.items()
    }
    return replace(request, inputs=inputs)


def scattered(draw, request):
    return map_inputs(request, lambda tensor: wrap(tensor.spec, scatter(draw, tensor.numpy())))


def assert_matches_reference(kernel, request, outputs):
    job = prepare_job(KERNELS[kernel], request)
    problem = difference_from_reference(job.plan.call, job.arrays, [o.numpy() for o in outputs])
    assert problem is None, f"{problem}\n{request}\n{outputs[0].info}"
    assert tuple(output.spec for output in outputs) == job.plan.call.outputs
