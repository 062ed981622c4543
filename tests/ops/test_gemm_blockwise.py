"""gemm_blockwise is gemm on weights that are never widened in memory."""

import numpy as np
import pytest

import transom
from support.backends import TARGETS, run_on
from transom.core.cache import Memo
from transom.core.request import Request
from transom.errors import IncompatibleShapesError, InvalidParamsError
from transom.runtime.agreement import difference

on_every_target = pytest.mark.parametrize("target", [t for t in TARGETS if t != "gles"])


def operands(rows, depth, columns, values=32, bits=4):
    random, blocks = np.random.default_rng(0), (columns, -(-depth // values))
    return {
        "a": random.standard_normal((rows, depth), np.float32),
        "b": random.integers(0, 256, (*blocks, values * bits // 8), np.uint8),
        "scales": random.standard_normal(blocks, np.float32),
        "zero_points": random.integers(0, 2**bits, blocks, np.uint8),
        "bias": random.standard_normal(columns, np.float32),
    }


def multiply(target, inputs, **params):
    request = Request({name: transom.Tensor(x) for name, x in inputs.items()}, params)
    return run_on(target, "gemm_blockwise", request)[0].numpy()


@on_every_target
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("sizes", [(1, 4500, 70, 32), (3, 777, 65, 24), (260, 20, 300, 16)])
def test_it_has_the_bits_of_gemm(target, sizes, bits):
    inputs = operands(*sizes, bits)
    digits = np.unpackbits(inputs["b"], axis=-1, bitorder="little")
    stored = digits.reshape(*digits.shape[:2], -1, bits) @ 2 ** np.arange(bits)
    steps = (stored - inputs["zero_points"][..., None]).astype(np.float32)
    weights = (steps * inputs["scales"][..., None]).reshape(sizes[2], -1)[:, : sizes[1]]
    expected = transom.gemm(inputs["a"], weights.T, inputs["bias"], backend="reference")
    assert difference(multiply(target, inputs, bits=bits), expected.numpy()) is None


@on_every_target
@pytest.mark.parametrize("rows", [1, 9])
def test_the_rest_of_the_last_block_takes_no_part(target, rows):
    inputs = {
        "a": np.ones((rows, 3), np.float32),
        "b": np.array([[[0x88, 0xF8, 0xFF, 0xFF]]], np.uint8),  # the unused weights overflow
        "scales": np.array([[3e38]], np.float32),
    }
    assert multiply(target, inputs).tolist() == [[0]] * rows


def test_constant_weights_are_packed_once_and_at_their_own_size(monkeypatch):
    packed, get = {}, Memo.get

    def noting(self, key, derive):
        value = get(self, key, derive)
        packed[id(value)] = value
        return value

    monkeypatch.setattr(Memo, "get", noting)
    inputs = operands(9, 512, 128)
    weights = {name: transom.constant(inputs[name]) for name in ("b", "scales", "zero_points")}
    for rows in (1, 9):
        transom.gemm_blockwise(inputs["a"][:rows], **weights, backend="cpu")
    assert sum(x.nbytes for x in packed.values()) == sum(x.nbytes for x in weights.values())


@pytest.mark.parametrize(
    ("name", "shape", "cause"),
    [
        ("a", (1, 65), "2 blocks of 32"),
        ("b", (3, 32), "b has"),
        ("b", (3, 2, 3), "blocks of 6 values"),
        ("scales", (6,), "scales has shape"),
        ("zero_points", (3, 1), "zero_points has shape"),
        ("bias", (2,), "bias has shape"),
    ],
)
def test_a_wrong_shape_is_named(name, shape, cause):
    inputs = operands(1, 64, 3)
    with pytest.raises(IncompatibleShapesError, match=cause):
        transom.gemm_blockwise(**inputs | {name: np.resize(inputs[name], shape)})


def test_other_widths_are_refused():
    with pytest.raises(InvalidParamsError, match="4 or 8"):
        transom.gemm_blockwise(**operands(1, 64, 3), bits=6)
