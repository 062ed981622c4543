"""Launching on device views that start and end anywhere in a buffer."""

import numpy as np

from support.jobs import image
from transom.backends.program import compile_call
from transom.core.storage import DeviceArray, dense_strides, to_host

_MOST_BYTES = 200_000
"""Gaps multiply over many short axes, and some tests' devices have small buffers."""


class Placed:
    """An array amid noise in one buffer, with the same layout on the host and the device."""

    def __init__(self, device, values, strides, offset):
        reach = sum(max(n - 1, 0) * step for n, step in zip(values.shape, strides, strict=True))
        self.bytes = image(offset + reach + values.itemsize + 19)
        self.host = np.ndarray(values.shape, values.dtype, self.bytes, offset, strides)
        self.host[...] = values
        self._whole = device.upload(self.bytes)
        layout = values.dtype, values.shape, strides, offset
        self.view = DeviceArray(device, self._whole.buffer, *layout)

    def read(self):
        """The view's values, having checked that no other byte has changed."""
        self.host[...] = to_host(self.view)
        assert np.array_equal(to_host(self._whole), self.bytes)
        return self.host


def place_anywhere(device, draw, values):
    order = draw.random.permutation(values.ndim) if draw.chance(0.2) else range(values.ndim)
    strides, stride = [0] * values.ndim, values.itemsize * draw.choice((1, 1, 1, 1, 3))
    for axis in reversed(order):
        strides[axis] = stride
        gap = draw.choice((0, 0, 1, 5))
        stride = stride * max(values.shape[axis], 1) + values.itemsize * gap
    if stride > _MOST_BYTES:
        strides = dense_strides(values.shape, values.itemsize)
    return Placed(device, values, tuple(strides), values.itemsize * draw.integer(0, 17))


def run_on_views(device, draw, call, arrays):
    inputs = [place_anywhere(device, draw, array) for array in arrays]
    blanks = [np.ones(spec.shape, spec.dtype.dtype) for spec in call.outputs]
    outputs = [place_anywhere(device, draw, blank) for blank in blanks]
    views = [[each.view for each in group] for group in (inputs, outputs)]
    compile_call(device, call).run(*views, [None] * len(inputs))
    return [output.read() for output in outputs]
