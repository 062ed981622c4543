"""With no option given, a result is the true value, rounded as its type requires, or is refused."""

import functools
import itertools
import math
import re
import zlib
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest

import transom
from support.backends import kernel_targets, run_on
from support.oracles.base import ORACLES, Extremes, Truth, real, scale_of
from support.samples import EFFORT, SEED
from transom.errors import UnsupportedBackendError
from transom.ops.registry import KERNELS
from transom.runtime.arguments import build_request

CAUSE = re.compile(r"overflow|does not fit|could pass 64 bits|is outside")
CASES_PER_KERNEL = 120
LEAST_PER_COMBINATION = 4


def combinations(kernel):
    """Each set of input types, with an output that has to be named and the choices of function."""
    found = {}
    for row in KERNELS[kernel].types:
        if "saturate" in row.when.get("policy", ["saturate"]):
            choices = {name: values for name, values in row.when.items() if name != "policy"}
            for chosen in itertools.product(*choices.values()):
                key = row.inputs, row.outputs[0] if row.on_request else None, chosen
                found[key] = dict(zip(choices, chosen, strict=True))
    return found


@functools.lru_cache(maxsize=1)
def cases(kernel):
    found, draw = combinations(kernel), Extremes([SEED, zlib.crc32(kernel.encode())])
    rounds = max(round(CASES_PER_KERNEL * EFFORT / len(found)), LEAST_PER_COMBINATION)
    drawn = []
    for (key, params), index in itertools.product(found.items(), range(rounds)):
        draw.is_tame = index == 0
        drawn.append((key, *ORACLES[kernel](draw, *key[:2], **params)))
    return drawn


def is_true(got, dtype, step, value, slack, overflows):
    """Whether `got` is `value`, within `slack` and the rounding of its type."""
    if not dtype.is_float:
        # Steps are counted in f32, which can tip a value that is nearly a tie.
        tipping = Fraction(256**dtype.itemsize, 2**21) if dtype.is_quantized else 0
        return abs(got - value) <= step * (Fraction(1, 2) + tipping) + slack
    info = np.finfo(dtype.dtype)
    if not math.isfinite(got):
        past_range = abs(value) + slack > Fraction(float(info.max))
        return overflows or (past_range and got == (math.inf if value > 0 else -math.inf))
    exponent = max(math.frexp(got)[1] - 1, info.minexp) if got else info.minexp
    return abs(Fraction(got) - value) <= Fraction(2) ** (exponent - info.nmant - 1) + slack


def faults(result, truth):
    assert result.shape == np.shape(truth.values)
    got = result.numpy().astype(object) if result.dtype.is_float else real(result)
    columns = (np.asarray(each).astype(object) for each in (got, scale_of(result), *truth))
    cells = zip(*(each.flat for each in np.broadcast_arrays(*columns)), strict=True)
    return [(got, *rest) for got, *rest in cells if not is_true(got, result.dtype, *rest)]


def test_every_kernel_has_an_oracle():
    assert set(ORACLES) == set(KERNELS)


@pytest.mark.parametrize(
    ("result", "value"),
    [
        (transom.Tensor([2**31 - 1], "s32"), 2**31),
        (transom.Tensor([255], "qasymm8", 0.1), 26),
        (transom.Tensor([2**24], "f32"), 2**24 + 2),
        (transom.Tensor([0], "f32"), Fraction(1, 2**149)),
        (transom.Tensor([math.inf], "f32"), 10**38),
        (transom.Tensor([math.nan], "f64"), 0),
    ],
)
def test_a_wrong_value_would_be_found(result, value):
    assert faults(result, Truth(np.array([value], object)))


@pytest.mark.parametrize(("kernel", "target"), sorted(kernel_targets(), key=lambda p: p.values))
def test_a_result_is_true_or_refused(kernel, target):
    answered, refused = Counter(), Counter()
    for key, arguments, *truths in cases(kernel):
        try:
            results = run_on(target, kernel, build_request(KERNELS[kernel], (), arguments)[0])
        except UnsupportedBackendError:
            assert target == "gles", arguments  # its shaders lack some types
        except transom.Error as error:
            if not (error.status == 422 and CAUSE.search(error.detail) and error.hint):
                raise AssertionError(arguments) from error
            refused[key] += 1
        else:
            answered[key] += 1
            for result, truth in zip(results, truths, strict=True):
                wrong = faults(result, truth)
                assert not wrong, f"{wrong[0]}\n{arguments}\n{result!r}"
    assert 2 * refused.total() < answered.total(), refused
    assert refused.keys() <= answered.keys()
