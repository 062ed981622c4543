"""The params `rounding` and `offset` of products, against values worked out on paper."""

import numpy as np
import pytest

import transom
from support.backends import TARGETS, run_on
from transom import Spec, Tensor
from transom.ops.registry import KERNELS
from transom.runtime.arguments import build_request

A = Tensor(np.int8([[1], [5], [9], [2], [6], [-2], [-6]]), "qasymm8_signed", 1)
ONE = Tensor(np.int8([[1]]), "qsymm8", 1)
QUARTERS = Spec("qasymm8_signed", scale=4, zero_point=1)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("arguments", "want"),
    [
        ({"out": QUARTERS}, [2, 3, 4, 2, 3, 0, -1]),
        ({"out": QUARTERS, "rounding": "onnx"}, [1, 2, 3, 1, 3, 1, -1]),
        ({"out": QUARTERS, "rounding": "onnx", "offset": 0.25}, [1, 2, 3, 2, 3, 1, 0]),
        ({"out": "f32", "offset": 0.25}, [1.25, 5.25, 9.25, 2.25, 6.25, -1.75, -5.75]),
    ],
)
def test_each_rounding(target, arguments, want):
    request, _ = build_request(KERNELS["gemmlowp"], (A, ONE), arguments)
    assert run_on(target, "gemmlowp", request)[0].numpy().ravel().tolist() == want


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"out": QUARTERS, "offset": 1}, "rounding=onnx"),
        ({"offset": 1}, "give a bias"),
        ({"out": "f32", "offset": [1, 2]}, "2 values"),
        ({"out": "f32", "offset": np.inf}, "finite"),
        (
            {"out": Spec("qasymm8_signed", scale=0.1), "rounding": "onnx", "offset": 1e38},
            "overflows",
        ),
    ],
)
def test_an_offset_that_cannot_apply_is_refused(arguments, words):
    assert words in str(transom.validate("gemmlowp", A, ONE, **arguments).error)
