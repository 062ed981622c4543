"""Any value in any place of a request gives a job or one of our errors, and quickly."""

import contextlib
import copy

import msgpack
import msgpack_numpy
import numpy as np
import pytest

from transom.errors import Error
from transom.formats.allowance import Allowance
from transom.formats.bodies import Body, read_request
from transom.formats.tensors import FIELD_NAMES
from transom.ops.registry import KERNELS
from transom.runtime.options import OPTION_NAMES
from transom.runtime.planner import Limits
from transom.runtime.scheduler import prepare_job

ENDLESS = {b"nd": True, b"type": "<i8", b"shape": [2**40, 0], b"data": b""}
VALUES = [
    *(None, True, -1, 0, 2**63, 0.5, float("nan"), "", "NaN", "[[", "é,1", b"", bytes(300)),
    *([], {}, [None], [[]], [{}], ["x"], [1, [2]], {1: 2}, {"data": {}}, msgpack.Timestamp(1)),
    *(np.arange(2), np.ones((2, 200)), np.array(1.0), np.True_, [np.arange(2)], ENDLESS, [ENDLESS]),
]


def places(kernel):
    first = kernel.inputs[0]
    tensor = ("inputs", first.name, *[0] * first.variadic)
    yield from (("inputs",), ("params",), ("outputs",), ("options",), tensor[:2], tensor)
    yield from (("params", param.name) for param in kernel.params)
    if kernel.name in ("add", "concatenate"):
        yield from ((*tensor, field) for field in FIELD_NAMES)
        yield from (("outputs", "out", field) for field in FIELD_NAMES)
        yield from (("options", option) for option in OPTION_NAMES)


@pytest.mark.parametrize("name", KERNELS)
def test_no_value_raises_a_foreign_exception(name):
    kernel = KERNELS[name]
    for *path, last in places(kernel):
        for value in VALUES:
            holder = document = copy.deepcopy(kernel.example)
            for key in path:
                holder = holder[key] if isinstance(key, int) else holder.setdefault(key, {})
            holder[last] = value
            body = Body.of(memoryview(msgpack.packb(document, default=msgpack_numpy.encode)))
            with contextlib.suppress(Error):
                request, refs = read_request(kernel, body, [], Allowance())
                assert refs or prepare_job(kernel, request, Limits()).arrays, (path, last, value)
