"""Requests a step or two from a valid one: most are wrong, and the rest are unusual."""

from dataclasses import replace

import numpy as np

from transom import DType, Tensor
from transom.core.request import OutputRequest

WHOLE_NUMBERS = (0, 1, 2, 3, -1, -2, 7, -9, 255, 256, 65537, 2**31 - 1, -(2**31), 2**31, 2**63)
REALS = (0.0, -0.0, 0.5, -3.5, 1e-45, 1e-30, 3e38, -3e38, 1e39, np.inf, -np.inf, np.nan)
JUNK = (None, True, "", "all", "1,2", "[[1,0]]", [], [[]], {}, [None], b"1")
SCALES = (1.2e-38, 1e-30, 1e-12, 1 / 255, 1.0, 1e12, 1e30, 3.4e38)


def mutate(draw, kernel, request):
    for _ in range(draw.choice((1, 1, 1, 2, 3))):
        change = draw.choice((_change_input, _change_input, _change_param, _change_output))
        request = change(draw, kernel, request)
    return request


def _change_input(draw, kernel, request):
    name = draw.choice(list(request.inputs))
    value = request.inputs[name]
    if isinstance(value, list) and value and draw.chance(0.9):
        at = draw.integer(0, len(value) - 1)
        value = [*value[:at], _change_tensor(draw, value[at]), *value[at + 1 :]]
    else:
        usable = isinstance(value, Tensor) and draw.chance(0.95)
        value = _change_tensor(draw, value) if usable else draw.choice((None, []))
    return replace(request, inputs={**request.inputs, name: value})


def _change_tensor(draw, tensor):
    shape, dtype, what = list(tensor.shape), tensor.dtype, draw.integer(0, 4)
    if what == 0 and isinstance(tensor.scale, float):
        return Tensor(tensor, scale=draw.choice(SCALES))
    if what == 1:
        dtype = draw.choice([each for each in DType if each is not DType.S64])
    elif what == 2 and len(shape) < 8:
        shape.insert(draw.integer(0, len(shape)), draw.choice((0, 1, 1, 2)))
    elif what == 3 and shape:
        del shape[draw.integer(0, len(shape) - 1)]
    elif shape:
        axis = draw.integer(0, len(shape) - 1)
        shape[axis] = draw.choice((0, 0, 1, 1, shape[axis] + 1, 2 * shape[axis]))
    if dtype is DType.QSYMM8_PER_CHANNEL and not shape:
        dtype = DType.QSYMM8
    axis = draw.integer(0, max(len(shape) - 1, 0))
    return draw.tensor(dtype, tuple(shape), axis=axis, tame=True)


def _change_param(draw, kernel, request):
    if not kernel.params:
        return request
    param = draw.choice(kernel.params)
    known = request.params.get(param.name)
    numbers = [
        draw.choice(WHOLE_NUMBERS[: draw.choice((4, 15))]) for _ in range(draw.integer(1, 5))
    ]
    if isinstance(known, list) and known and draw.chance(0.6):
        value = [*known]
        at = draw.integer(0, len(known) - 1)
        value[at] = [numbers[0], numbers[-1]] if isinstance(known[at], list) else numbers[0]
    else:
        choices = getattr(param, "choices", REALS)
        value = draw.choice((numbers[0], numbers, draw.choice(choices), draw.choice(JUNK)))
    return replace(request, params={**request.params, param.name: value})


def _change_output(draw, kernel, request):
    name = draw.choice(kernel.outputs)
    known = request.outputs.get(name, OutputRequest())
    wanted = draw.choice(
        (
            OutputRequest(),
            draw.output(draw.choice(list(DType))),
            known._replace(scale=float(np.float32(draw.choice(SCALES)))),
            known._replace(scale=None),
            known._replace(zero_point=draw.choice(WHOLE_NUMBERS)),
            known._replace(shape=draw.shape()),
        )
    )
    return replace(request, outputs={**request.outputs, name: wanted})
