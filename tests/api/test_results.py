"""A result stands where a NumPy array would."""

import gc
import operator

import numpy as np
import pytest
from PIL import Image

import transom
from support.backends import TARGETS, scheduler_for
from transom import Tensor

IMAGE = np.arange(24, dtype=np.uint8).reshape(2, 4, 3) * 11
QUANTIZED = Tensor(IMAGE, "qasymm8", 0.5, 3)


@pytest.fixture(params=[name for name in ("cpu", "opencl") if name in TARGETS])
def result(request):
    scheduler_for(request.param)
    return transom.maximum(Tensor(IMAGE).to(f"{request.param}:0"), 0)


def same(got, want):
    assert type(got) is type(want)
    np.testing.assert_array_equal(got, want, strict=True)


def test_truth_is_the_value():
    assert not transom.compare(1, 2, op="gt")
    assert transom.compare(2, 1, op="gt")
    assert transom.reduce(IMAGE, op="max") == 253
    assert transom.reduce(IMAGE, op="max") != 255
    with pytest.raises(ValueError, match="ambiguous"):
        bool(Tensor(IMAGE))


@pytest.mark.parametrize("name", ["eq", "ne", "lt", "le", "gt", "ge", "add", "mul", "and_"])
def test_operators_give_what_numpy_gives(result, name):
    apply = getattr(operator, name)
    for other in (110, IMAGE[0], [0, 11, 22], result):
        plain = IMAGE if other is result else other
        same(apply(result, other), apply(IMAGE, plain))
        same(apply(other, result), apply(plain, IMAGE))


def test_it_is_a_sequence(result):
    assert len(result) == 2
    for key in (1, (0, 1, 2), (..., 0), (slice(None, None, -1), None), IMAGE > 100, [1, 0]):
        same(result[key], IMAGE[key])
    same(np.stack(list(result)), IMAGE)
    assert 253 in result
    assert 254 not in result
    for use in (len, iter):
        with pytest.raises(TypeError):
            use(Tensor(1))


def test_one_number_is_an_index_and_can_be_formatted():
    assert "abc"[Tensor(1)] == "b"
    assert f"{Tensor(0.25):.1%}" == "25.0%"
    assert Tensor([[7]]).item() == 7
    with pytest.raises(TypeError):
        range(Tensor(1.0))


@pytest.mark.parametrize("function", [np.sum, np.mean, np.argmax, np.sqrt, np.sort, np.unique])
def test_numpy_functions_take_it(result, function):
    same(function(result), function(IMAGE))


def test_numpy_writes_only_where_the_tensor_would_change(result):
    if result.device == "cpu:0":
        np.subtract(result, IMAGE, out=result)
        assert not result.numpy().any()
    else:
        with pytest.raises(TypeError, match="device"):
            result += 1


def test_an_array_outlives_the_tensor_that_it_was_read_from(result):
    class OnlyTheInterface:
        __array_interface__ = result.__array_interface__

    arrays = np.asarray(transom.maximum(result, 0)), np.asarray(OnlyTheInterface())
    gc.collect()
    transom.minimum(result, 0).numpy()
    for array in arrays:
        same(array, IMAGE)


def test_pillow_takes_it(result):
    same(np.asarray(Image.fromarray(result)), IMAGE)
    same(np.asarray(Image.fromarray(Tensor(IMAGE[:, ::2, 0]))), IMAGE[:, ::2, 0])


def test_repr_shows_the_values_and_stays_short():
    assert repr(Tensor([1, 2], "qasymm8", 0.5)) == (
        "Tensor([1, 2], dtype='qasymm8', shape=(2,), scale=0.5, zero_point=0, device='cpu:0')"
    )
    assert len(repr(Tensor(np.zeros((1000, 1000))))) < 500


def test_it_hashes_by_identity():
    first, second = Tensor(IMAGE), Tensor(IMAGE)
    assert {first: 1, second: 2}[first] == 1


@pytest.mark.parametrize(
    "use",
    [
        lambda q: q == 0,
        lambda q: q > QUANTIZED,
        lambda q: operator.le(IMAGE, q),
        lambda q: q[0, 0, 0] != 0,
        lambda q: bool(q[0, 0, 0]),
        lambda q: 0 in q,
        lambda q: q * 2,
        np.max,
    ],
)
def test_stored_integers_do_not_pass_for_real_values(use):
    with pytest.raises(TypeError, match="dequantize"):
        use(QUANTIZED)


def test_a_part_of_a_quantized_tensor_keeps_its_scale():
    real = transom.dequantize(QUANTIZED)
    same(transom.dequantize(QUANTIZED[1, 1:]).numpy(), real[1, 1:])
    assert [row.scale for row in QUANTIZED] == [0.5, 0.5]
    same(np.asarray(QUANTIZED), IMAGE)
    with pytest.raises(TypeError, match="scales"):
        Tensor([[1, 2]], "qsymm8_per_channel", [1, 2], axis=1)[0]
